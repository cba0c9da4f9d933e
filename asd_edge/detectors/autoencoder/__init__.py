"""The DCASE 2020 baseline and Chen et al.'s residual autoencoders."""

"""The PyTorch modules that all detectors share: front end, signal checks and layers."""

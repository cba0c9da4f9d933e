"""Lopez et al.'s x-vector network. Its recipe is `asd_edge.training.recipes.xvector`."""

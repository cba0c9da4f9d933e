"""Recipes, the training loop and checkpoints."""

from asd_edge.training.run import train

__all__ = ["train"]

"""Tensor shapes that export as constants."""

from torch import Tensor


def get_static_shape(tensor: Tensor) -> tuple[int, ...]:
    """Return the sizes after the batch axis as plain integers, which export as constants.

    Sizes taken from `tensor.shape` export as Shape nodes, which a GPU engine leaves to the CPU.
    """
    return tuple(int(size) for size in tensor.shape[1:])

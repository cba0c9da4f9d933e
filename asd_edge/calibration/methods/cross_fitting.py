"""Cross-fitting: each window is evaluated against parameters that were fitted without its fold."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio.samples import Floats

Indices = NDArray[np.int64]
BoolMask = NDArray[np.bool_]
Parameters = TypeVar("Parameters")

NO_FOLD = -1
"""The fold of a window that is never held out."""


def cross_fit(
    folds_by_machine: Sequence[Indices],
    fold_count: int,
    fit: Callable[[list[BoolMask]], Parameters],
    evaluate: Callable[[Parameters, int, BoolMask], Floats],
    value_shape: tuple[int, ...] = (),
) -> list[Floats]:
    """Return each machine's held-out values, of shape (windows, *value_shape).

    Args:
        folds_by_machine: Each window's fold, below `fold_count`. `NO_FOLD` gives a value of NaN.
        fold_count: The number of rounds. Each holds out one fold of every machine.
        fit: From each machine's held-out mask to parameters fitted to the other windows.
        evaluate: From (parameters, machine index, held-out mask) to those windows' values.
        value_shape: The shape of one window's value.
    """
    values = [np.full((len(folds), *value_shape), np.nan, np.float32) for folds in folds_by_machine]
    for round_index in range(fold_count):
        # Offset by the machine's index, so that no round holds out every machine's largest fold.
        held_out_masks = [
            folds == (round_index + machine_index) % fold_count
            for machine_index, folds in enumerate(folds_by_machine)
        ]
        parameters = fit(held_out_masks)
        for machine_index, mask in enumerate(held_out_masks):
            if mask.any():
                values[machine_index][mask] = evaluate(parameters, machine_index, mask)
    return values


def assign_folds_by_group_count(
    group_indices: Indices, eligible_mask: BoolMask, fold_count: int
) -> Indices:
    """Return each window's fold: consecutive runs with about equal numbers of eligible groups.

    A group with no window in `eligible_mask` gets `NO_FOLD`.
    """
    folds = np.full(len(group_indices), NO_FOLD)
    eligible_groups = np.unique(group_indices[eligible_mask])
    for fold, fold_groups in enumerate(np.array_split(eligible_groups, fold_count)):
        folds[np.isin(group_indices, fold_groups)] = fold
    return folds


def assign_folds_by_window_count(group_indices: Indices, fold_count: int) -> Indices:
    """Return each window's fold: consecutive runs with about equal numbers of windows.

    No group is split, so a fold may be empty. `group_indices` must increase with time.
    """
    _, inverse, group_sizes = np.unique(group_indices, return_inverse=True, return_counts=True)
    midpoints = (np.cumsum(group_sizes) - group_sizes / 2) / len(group_indices)
    return np.asarray((midpoints * fold_count).astype(np.int64)[inverse])

"""Partitioning a machine's windows into operating modes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from asd_edge.audio.decibels import DB_PER_LOG
from asd_edge.calibration.methods.cross_fitting import Indices
from asd_edge.detectors.compact.feature_layout import FeatureGroup
from asd_edge.detectors.compact.fitting.band_blocks import compute_fine_directions
from asd_edge.detectors.compact.fitting.clustering import propose_partitions
from asd_edge.detectors.compact.fitting.contamination import find_brief_mode
from asd_edge.detectors.compact.fitting.context import FitContext
from asd_edge.detectors.compact.fitting.features import CompactTrainingWindows
from asd_edge.detectors.compact.fitting.held_out import CrossFitter, assign_stratified_folds
from asd_edge.detectors.compact.fitting.labelled_windows import LabelledWindows


def discover_modes(
    windows: CompactTrainingWindows, cross_fitter: CrossFitter, max_mode_count: int
) -> LabelledWindows:
    """Return `windows`, labelled with the partition that generalises best."""
    unlabelled = LabelledWindows.from_training_windows(windows)
    candidates = [
        replace(unlabelled, mode_indices=mode_indices)
        for mode_indices in _propose_mode_indices(windows, cross_fitter.context, max_mode_count)
    ]
    return _select_partition(candidates, cross_fitter) if len(candidates) > 1 else unlabelled


def _propose_mode_indices(
    windows: CompactTrainingWindows, context: FitContext, max_mode_count: int
) -> list[Indices]:
    # Overlapping windows are not clustered, so that they cannot form a mode.
    _, first_indices, inverse = np.unique(
        windows.window_indices, return_index=True, return_inverse=True
    )
    features = windows.features[first_indices]
    tones = features[:, None, context.layout.group_slices[FeatureGroup.TONE]] / DB_PER_LOG
    blocks = np.hstack([context.mode_templates.extract_blocks(features), tones])
    points = compute_fine_directions(blocks, context.config)
    min_mode_size = max(2, math.ceil(context.config.min_mode_seconds / context.window_seconds))
    partitions = propose_partitions(points, max_mode_count, min_mode_size)
    return [labels[inverse] for labels in partitions]


def _select_partition(
    candidates: Sequence[LabelledWindows], cross_fitter: CrossFitter
) -> LabelledWindows:
    """Return the candidate of lowest penalised held-out distance."""
    mode_penalty = cross_fitter.context.config.mode_penalty

    def compute_cost(windows: LabelledWindows) -> float:
        folds = assign_stratified_folds(windows)
        (distances,) = cross_fitter.compute_fold_distances([windows], [folds])
        # A brief mode will be rejected. Its penalty would favour merging a fault into a real mode.
        has_brief_mode = find_brief_mode(windows, cross_fitter.context) is not None
        mode_count = len(windows.mode_masks) - has_brief_mode
        return float(distances.mean()) + mode_penalty * math.log(mode_count)

    return min(candidates, key=compute_cost)

"""Splitting each machine's normal clips into contiguous blocks for cross-validation."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from asd_edge.calibration.speed_groups import group_by_speed
from asd_edge.datasets.layouts import Clip
from asd_edge.datasets.speeds import find_speeds
from asd_edge.errors import ConfigError, DataError
from asd_edge.evaluation.grouping import group_by

DEFAULT_FOLDS = 5


@dataclass(frozen=True)
class Fold:
    index: int
    train: list[Clip]
    """The normal clips of every other block."""
    test: list[Clip]
    """This block's normal clips, and every anomalous one."""


def split_folds(clips: Iterable[Clip], folds: int = DEFAULT_FOLDS) -> list[Fold]:
    """Return `folds` folds of the labelled `clips`, ignoring any existing train/test split.

    Blocks are contiguous because consecutive clips are correlated: a shuffle would inflate the
    metrics. Each speed is split on its own, so that no fold lacks one.
    """
    if folds < 2:
        raise ConfigError(f"cross-validation needs at least 2 folds, not {folds}")
    clips_by_label = group_by(clips, lambda clip: clip.label)
    machines = group_by(clips_by_label.get("normal", []), lambda clip: clip.machine)
    if (max_clip_count := max(map(len, machines.values()), default=0)) < folds:
        raise DataError(
            f"{folds} folds need {folds} normal clips of a machine, not {max_clip_count}"
        )
    assignments: list[tuple[int, Clip]] = []
    for machine in sorted(machines):
        machine_clips = sorted(machines[machine], key=lambda clip: (clip.name, clip.path))
        speed_masks = group_by_speed(find_speeds([clip.path for clip in machine_clips]))
        for offset, mask in enumerate(speed_masks):  # The offset spreads speeds with few clips.
            for index, block in enumerate(np.array_split(np.flatnonzero(mask), folds), offset):
                assignments += [(index % folds, machine_clips[position]) for position in block]
    return [
        Fold(
            fold_index,
            [replace(clip, is_test=False) for block, clip in assignments if block != fold_index],
            [
                replace(clip, is_test=True)
                for clip in [clip for block, clip in assignments if block == fold_index]
                + clips_by_label.get("anomalous", [])
            ],
        )
        for fold_index in range(folds)
    ]

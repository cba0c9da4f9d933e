"""The slots of a `reference` row: each learnt mode, and each gap between two learnt speeds.

The speed is in an arbitrary unit, so the rpm within a gap is unknown. A gap's slot therefore
accepts each spectral line anywhere between its frequencies at the two learnt speeds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.detectors.compact.feature_layout import FeatureGroup
from asd_edge.detectors.compact.fitting.masks import NO_LIMIT_DB, Masks
from asd_edge.detectors.compact.fitting.mode_templates import ModeTemplates
from asd_edge.detectors.compact.fitting.parameters import MachineParameters
from asd_edge.detectors.compact.speed_ratio import SpeedComparator
from asd_edge.limits import MIN_NORMAL_WINDOWS
from asd_edge.shared_constants import MAX_SPEED
from asd_edge.speeds import widen_speed_range

ALL_SPEEDS = (-2 * MAX_SPEED, 2 * MAX_SPEED)
_RESONANT_GROUPS = (
    FeatureGroup.LEVEL,
    FeatureGroup.IMPACTS,
    FeatureGroup.VIBRATION,
    FeatureGroup.TONE,
    FeatureGroup.SQUEAL,
)
# These spectra end at 500 Hz. A higher line aliases into any bin, this far below the strongest.
_ALIAS_DROPS_DB = {FeatureGroup.IMPACTS: 15, FeatureGroup.VIBRATION: 45}


class Slot(NamedTuple):
    """What the graph compares a window with. The first three are as in `ModeParameters`."""

    mean: Floats
    centre: float
    limit: float
    baselines: Floats
    """The value at which each feature bin scores 0."""
    speed_range: tuple[float, float]
    """The speeds at which the slot applies."""
    is_sparse: bool = False
    """Whether its speed has too few windows to show their variation. A gap then extends over it."""


@dataclass(frozen=True)
class SlotBuilder:
    masks: Masks
    mode_templates: ModeTemplates
    comparator: SpeedComparator
    distance_margin: float

    def build_slots(self, parameters: MachineParameters, whitening: Floats) -> list[Slot]:
        """Return the slots of a machine. Without speeds, they are its modes in order."""
        speed_ranges = sorted({mode.speed_range or ALL_SPEEDS for mode in parameters.modes})
        groups = [self._build_group(parameters, speed_range) for speed_range in speed_ranges]
        while sum(map(len, groups)) + len(_find_gaps(groups)) > self.comparator.layout.modes:
            # The nearest speeds share one slot, since they lose the least sensitivity.
            spans = [
                high[0].speed_range[1] / low[0].speed_range[0] for low, high in pairwise(groups)
            ]
            index = int(np.argmin(spans or [0]))
            pair = groups[index : index + 2]
            groups[index : index + 2] = [[self._blend_groups(pair[0], pair[-1], whitening)]]
        gap_slots = [
            self._blend_groups(low, high, whitening)._replace(
                speed_range=(
                    low[0].speed_range[0 if low[0].is_sparse else 1],
                    high[0].speed_range[1 if high[0].is_sparse else 0],
                )
            )
            for low, high in _find_gaps(groups)
        ]
        return [*(slot for group in groups for slot in group), *gap_slots]

    def _build_group(
        self, parameters: MachineParameters, speed_range: tuple[float, float]
    ) -> list[Slot]:
        """Return a slot for each mode that was learnt at `speed_range`."""
        modes = tuple(m for m in parameters.modes if (m.speed_range or ALL_SPEEDS) == speed_range)
        baselines = self.masks.compute_baselines(replace(parameters, modes=modes))
        is_sparse = sum(mode.window_count for mode in modes) < MIN_NORMAL_WINDOWS
        return [
            Slot(
                mode.mean, mode.centre, mode.limit, row, widen_speed_range(*speed_range), is_sparse
            )
            for mode, row in zip(modes, baselines, strict=True)
        ]

    def _blend_groups(
        self, slower: Sequence[Slot], faster: Sequence[Slot], whitening: Floats
    ) -> Slot:
        """Return one slot that covers both groups, and every speed between them."""
        slots = [*slower, *faster]
        means = [np.mean([slot.mean for slot in group], axis=0) for group in (slower, faster)]
        ratio = self.comparator.estimate_gap_ratio(*means)
        baselines = np.max(
            [
                *(self._sweep_lines(slot.baselines, 1, ratio) for slot in slower),
                *(self._sweep_lines(slot.baselines, 1 / ratio, 1) for slot in faster),
            ],
            axis=0,
        )
        self._widen_baselines(baselines)

        # Only what the two speeds share is certain to match between them.
        features = np.stack([slot.mean for slot in slots])
        distance = float(self.mode_templates.compute_distances(features, means, whitening).max())
        widest = max(slots, key=lambda slot: slot.limit)
        limit = max(widest.limit, distance + self.distance_margin)
        speeds = [speed for slot in slots for speed in slot.speed_range]
        centre = limit - (widest.limit - widest.centre)
        return Slot(np.mean(means, axis=0), centre, limit, baselines, (min(speeds), max(speeds)))

    def _widen_baselines(self, baselines: Floats) -> None:
        """Raise `baselines` in place, for what a moving line does that no learnt speed shows."""
        layout = self.comparator.layout
        views = {g: baselines[s].reshape(layout.shapes[g]) for g, s in layout.group_slices.items()}
        # It passes through resonances.
        for group in _RESONANT_GROUPS:
            views[group] += self.masks.min_margins[layout.group_slices[group].start]
        # It leaves any frequency, and passes through that of the mains.
        views[FeatureGroup.MISSING_LINE][:] = views[FeatureGroup.HUM][:] = NO_LIMIT_DB
        # It leaves a band, whose level then varies as that of noise does.
        knock = views[FeatureGroup.KNOCK]
        knock[:] = knock.clip(np.median(knock))
        for group, drop_db in _ALIAS_DROPS_DB.items():
            views[group][:] = views[group].clip(views[group].max(axis=1, keepdims=True) - drop_db)

    def _sweep_lines(self, baselines: Floats, min_ratio: float, max_ratio: float) -> Floats:
        """Return the maximum of `baselines` over the speeds from `min_ratio` to `max_ratio`."""
        layout, swept = self.comparator.layout, baselines.copy()
        for group, hz in self.comparator.line_frequencies.items():
            ratios, bins = hz[:, None] / hz, layout.group_slices[group]
            is_reached = (min_ratio <= ratios) & (ratios <= max_ratio)
            rows = baselines[bins].reshape(-1, 1, len(hz))
            swept[bins] = np.where(is_reached, rows, -np.inf).max(axis=2).ravel()
        return swept


def _find_gaps(groups: Sequence[list[Slot]]) -> list[tuple[list[Slot], list[Slot]]]:
    """Return the groups on both sides of each range of speeds that none covers."""
    gaps, highest = [], groups[0]
    for group in groups[1:]:
        if highest[0].speed_range[1] < group[0].speed_range[0]:
            gaps.append((highest, group))
        highest = max(highest, group, key=lambda slots: slots[0].speed_range[1])
    return gaps

"""Masks, as in vibration monitoring: each feature bin's normal maximum, plus a margin."""

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.detectors.compact.feature_layout import (
    RATE_STEPS,
    FeatureGroup,
    FeatureLayout,
    compute_noise_prominence_db,
)
from asd_edge.detectors.compact.fitting.config import LIMIT_SCORE, CompactFitConfig
from asd_edge.detectors.compact.fitting.parameters import (
    MachineParameters,
    ModeParameters,
    Variation,
)

MASK_TENSORS = ("bin_weights", "gate_offsets")
NO_LIMIT_DB = 1000
# In bins, for a change of speed. An envelope's lines also have sidebands.
_DILATION = {
    FeatureGroup.IMPACTS: 3,
    FeatureGroup.VIBRATION: 1,
    FeatureGroup.TONE: 1,
    FeatureGroup.SQUEAL: 1,
}
# An exceedance in one bin makes another likely within this fraction of its group's range.
_EXCEEDANCE_RADIUS = 0.15
# A line is watched if it is always this far above the peaks of noise. It can be missing only below
# twice this, since its step may still hold a weaker line of another machine.
_STRONG_LINE_DB = 3
# Where a mode has no line, its mask is at most this far above the lowest of all modes.
_HIDDEN_LINE_DB = 3
# So high that, in any unit of speed, a mode scores either far below 0 or far above any threshold.
_SPEED_WEIGHT = 1e12


class Masks:
    """Computes masks and margins. All values are in dB, with feature bins on the last axis."""

    def __init__(
        self, layout: FeatureLayout, config: CompactFitConfig, window_seconds: float
    ) -> None:
        self._layout, self._config, slices = layout, config, layout.group_slices
        self._vibration = slices[FeatureGroup.VIBRATION]
        self._missing = slices[FeatureGroup.MISSING_LINE]
        self._noise_fractions = np.r_[slices[FeatureGroup.FLOOR], slices[FeatureGroup.HUM]]
        self.min_margins = np.full(layout.feature_bins.stop, config.margin_db, np.float32)
        self.min_margins[slices[FeatureGroup.KNOCK]] = config.knock_margin_db
        self.min_margins[slices[FeatureGroup.OVERLOAD]] = config.saturation_margin_db
        self.min_margins[self._noise_fractions] = config.saturation_margin_db
        self.min_margins[self._missing] = config.missing_line_margin_db
        self._scored_ranges = config.scored_margin_fraction * self.min_margins
        # A stop gives the same reading for minutes, so weaker evidence may count towards an alarm.
        self._scored_ranges[self._missing] = (
            config.missing_line_margin_db - self._scored_ranges[self._missing]
        )
        self.weights = np.asarray(LIMIT_SCORE / self._scored_ranges, np.float32)
        """Each bin's score per dB."""
        self.weights[slices[FeatureGroup.SPEED]] = _SPEED_WEIGHT

        noise_db = compute_noise_prominence_db(window_seconds)
        self._gate_offsets = np.full_like(self.min_margins, NO_LIMIT_DB)
        self._gate_offsets[self._vibration] = -noise_db
        self._gate_offsets[self._missing] = noise_db + 2 * _STRONG_LINE_DB
        # Broadband measures, which background noise moves no further than was observed.
        self._is_moved_by_background = np.arange(len(self.weights)) >= slices[FeatureGroup.HUM].stop
        self._is_moved_by_background[self._missing] = False

    @property
    def constants(self) -> dict[str, Floats]:
        """The values of the graph's `MASK_TENSORS`."""
        values = (
            self.weights,
            np.asarray(
                self._layout.gate_gains * self._gate_offsets + self._scored_ranges, np.float32
            ),
        )
        return dict(zip(MASK_TENSORS, values, strict=True))

    def compute_maxima(self, features: Floats) -> Floats:
        """Return the `bin_maxima` of a mode with `features`."""
        return np.asarray(features[:, : self._layout.line_gates.stop].max(axis=0))

    def build_masks(self, bin_maxima: Floats) -> Floats:
        """Return the masks without their margins, from the (modes, columns) maxima of a machine."""
        masks = self._dilate_groups(bin_maxima, _DILATION)
        floor_db = self._config.max_noise_fraction_db - self._config.saturation_margin_db
        masks[:, self._noise_fractions] = masks[:, self._noise_fractions].clip(floor_db)
        gates = self._compute_gates(bin_maxima)
        # Wind in one mode raises its mask, under which a later line would pass in calm weather.
        vibration = masks[:, self._vibration]
        has_line = (
            _dilate_rows(gates[:, self._vibration], _DILATION[FeatureGroup.VIBRATION])
            > _STRONG_LINE_DB
        )
        capped = np.minimum(vibration, vibration.min(axis=0) + _HIDDEN_LINE_DB)
        masks[:, self._vibration] = np.where(has_line, vibration, capped)
        # Only a line that every window of every mode has is certainly the machine's.
        # The adjacent bins must have it too, so that a change of speed leaves it in this one.
        worst_gates = _dilate_rows(gates[:, self._missing].max(axis=0), 1)
        masks[:, self._missing][:, worst_gates > _STRONG_LINE_DB] = NO_LIMIT_DB
        return masks

    def compute_exceedances(self, features: Floats, masks: Floats) -> Floats:
        """Return how far each bin of `features` is above `masks`, as far as its gate is open."""
        excess_db = features[..., self._layout.feature_bins] - masks
        return np.asarray(np.minimum(excess_db, self._compute_gates(features)))

    def compute_exceedance_rms(self, exceedances: Floats) -> Floats:
        """Return each bin's RMS of the nearby positive `exceedances`, which are (windows, bins)."""
        radii = {
            group: round(_EXCEEDANCE_RADIUS * bin_count)
            for group, (_, bin_count) in self._layout.shapes.items()
        }
        dilated = self._dilate_groups(exceedances.clip(0), radii)
        return np.asarray(np.sqrt((dilated**2).mean(axis=0)))

    def compute_margins(
        self,
        mode: ModeParameters,
        variation: Variation,
        line_radius: int = _DILATION[FeatureGroup.VIBRATION],
    ) -> Floats:
        """Return how far each bin's limit lies above the mask of `mode`.

        The margins of `vibration` are smaller within `line_radius` bins of a line.
        """
        config, slices = self._config, self._layout.group_slices
        min_margins = self.min_margins * config.get_margin_factor(variation.is_single_recording)
        growth = config.background_factor * variation.background_mad_db
        growth *= (10 / mode.window_count) ** 0.5
        margins = min_margins * (1 + growth * self._is_moved_by_background)
        level = slices[FeatureGroup.LEVEL]
        margins[level] = mode.mean[level] + config.level_range_db - mode.bin_maxima[level]
        margins = np.maximum(margins, config.exceedance_factor * variation.exceedance_rms)
        prominence = mode.mean[self._layout.line_gates][:RATE_STEPS].clip(0)
        margins[self._vibration] -= config.line_fraction * _dilate_rows(prominence, line_radius)
        return np.asarray(np.maximum(margins, min_margins), np.float32)

    def compute_baselines(self, machine: MachineParameters) -> Floats:
        """Return the value at which each bin scores 0, as (modes, bins)."""
        masks = self.build_masks(np.stack([mode.bin_maxima for mode in machine.modes]))
        margins = [self.compute_margins(mode, machine.variation) for mode in machine.modes]
        return np.asarray(masks + margins - self._scored_ranges, np.float32)

    def _compute_gates(self, features: Floats) -> Floats:
        """Return how far each bin's gate is open. At 0, it caps the score at the limit."""
        return np.asarray(features[..., self._layout.gate_columns] + self._gate_offsets)

    def _dilate_groups(self, values: Floats, radii: dict[FeatureGroup, int]) -> Floats:
        """Return the feature bins of `values`, which are (rows, columns), dilated by `radii`."""
        parts = []
        for group, group_slice in self._layout.group_slices.items():
            rows = values[:, group_slice].reshape(-1, *self._layout.shapes[group])
            parts.append(_dilate_rows(rows, radii.get(group, 0)).reshape(len(values), -1))
        return np.hstack(parts)


def _dilate_rows(values: Floats, radius: int) -> Floats:
    """Return the moving maximum along the last axis."""
    maxima = values.copy()
    for _ in range(radius):
        pair_maxima = np.maximum(maxima[..., 1:], maxima[..., :-1])
        maxima[..., 1:] = pair_maxima
        maxima[..., :-1] = np.maximum(maxima[..., :-1], pair_maxima)
    return maxima

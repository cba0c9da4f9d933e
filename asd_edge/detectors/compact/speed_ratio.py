"""Estimating the ratio of two shaft speeds from how far the spectral lines have moved."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio.decibels import DB_PER_LOG
from asd_edge.audio.samples import Floats
from asd_edge.detectors.compact.feature_layout import (
    RATE_STEPS,
    SPEEDS,
    STATISTIC_BLOCKS,
    FeatureGroup,
    FeatureLayout,
    build_smoothing_matrix,
    compute_rate_steps_hz,
)

Float64Array = NDArray[np.float64]
_CHANGE_RATIOS, _GAP_RATIOS = np.geomspace(0.6, 1.6, 200), np.geomspace(1, 4, 95)
# The minimum correlation at the best ratio, and its minimum gain over those of an unchanged speed.
# The rates have few peaks, which correlate more by chance.
_MIN_BAND_MATCH, _MIN_RATE_MATCH = (0.35, 0.1), (0.7, 0.4)
_RATE_GROUPS = [FeatureGroup.IMPACTS, FeatureGroup.VIBRATION]


@dataclass(frozen=True)
class SpeedComparator:
    """Compares the `features` of windows, or the means of modes."""

    layout: FeatureLayout
    band_hz: Floats

    @cached_property
    def line_frequencies(self) -> dict[FeatureGroup, Floats]:
        """The frequency of each bin, for the groups whose peaks move with the speed."""
        rate_hz = compute_rate_steps_hz(self.layout.sample_rate)
        return {
            FeatureGroup.IMPACTS: rate_hz,
            FeatureGroup.VIBRATION: rate_hz,
            FeatureGroup.TONE: self.band_hz,
            FeatureGroup.SQUEAL: self.band_hz,
            FeatureGroup.HISS: self.band_hz[2::4],
            FeatureGroup.LEAK: self.band_hz[2::4],
        }

    def estimate_gap_ratio(self, slower: Floats, faster: Floats) -> float:
        """Return the larger of the ratios that the rates and the tones show.

        Where resonances outweigh the lines, one of the two gives 1.
        """
        correlations = [
            self._correlate_peaks(groups, slower, faster, _GAP_RATIOS)
            for groups in (_RATE_GROUPS, [FeatureGroup.TONE])
        ]
        return float(_GAP_RATIOS[np.argmax(correlations, axis=1).max()])

    def detect_change(self, normal: Floats, observed: Floats) -> float | None:
        """Return the speed of `observed` over that of `normal`, or None if it is unchanged."""
        high_pass = np.eye(self.layout.bands) - build_smoothing_matrix(self.layout.bands, 6)
        normal_fine, observed_fine = (
            self.select_band_features(features) @ high_pass for features in (normal, observed)
        )
        correlations = np.array(
            [
                _correlate_rows(warp_to_speed(normal_fine, self.band_hz, ratio), observed_fine)
                for ratio in _CHANGE_RATIOS
            ]
        )
        # The bands resolve the ratio more finely, unless resonances outweigh their lines.
        return _select_changed_ratio(correlations, *_MIN_BAND_MATCH) or _select_changed_ratio(
            self._correlate_peaks(_RATE_GROUPS, normal, observed, _CHANGE_RATIOS), *_MIN_RATE_MATCH
        )

    def select_band_features(self, features: Floats) -> Floats:
        """Return the (rows, bands) features that shift with speed: band statistics and tones."""
        blocks = features[self.layout.band_statistics].reshape(self.layout.blocks, -1)
        tones = features[self.layout.group_slices[FeatureGroup.TONE]] / DB_PER_LOG
        return np.vstack([blocks[: len(STATISTIC_BLOCKS)], tones])

    def _correlate_peaks(
        self, groups: list[FeatureGroup], first: Floats, second: Floats, ratios: Float64Array
    ) -> Float64Array:
        """Return, for each of `ratios`, how well the peaks of `first` then match `second`'s."""
        hz = self.line_frequencies[groups[0]]
        peaks = [
            np.stack([self._extract_peaks(features, group) for group in groups])
            for features in (first, second)
        ]
        # Each moves half of the way, so that interpolation smooths both alike.
        return np.array(
            [
                _correlate_rows(
                    warp_to_speed(peaks[0], hz, ratio**0.5) ** 2,
                    warp_to_speed(peaks[1], hz, ratio**-0.5) ** 2,
                )
                for ratio in ratios
            ]
        )

    def _extract_peaks(self, features: Floats, group: FeatureGroup) -> Floats:
        """Return each bin's prominence in dB above the group's median, or 0 below it."""
        layout = self.layout
        values = features[layout.group_slices[group]].reshape(layout.shapes[group]).mean(axis=0)
        if group is FeatureGroup.VIBRATION and layout.line_gates.stop > layout.line_gates.start:
            values = features[layout.line_gates][:RATE_STEPS]
        return np.asarray((values - np.median(values)).clip(0))


def warp_to_speed(
    rows: NDArray[np.floating], hz: NDArray[np.floating], speed: float
) -> Float64Array:
    """Return `rows`, sampled at `hz`, with all frequencies multiplied by `speed`."""
    return np.array([np.interp(hz / speed, hz, row) for row in rows])


def _select_changed_ratio(
    correlations: Float64Array, min_correlation: float, min_gain: float
) -> float | None:
    """Return the best of `_CHANGE_RATIOS`, or None if its correlation is insignificant."""
    is_unchanged = (min(SPEEDS) <= _CHANGE_RATIOS) & (max(SPEEDS) >= _CHANGE_RATIOS)
    minimum = max(min_correlation, correlations[is_unchanged].max() + min_gain)
    return float(_CHANGE_RATIOS[correlations.argmax()]) if correlations.max() > minimum else None


def _correlate_rows(first: Float64Array, second: Float64Array) -> float:
    """Return the mean cosine between corresponding rows."""
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(((first * second).sum(axis=1) / (norms + 1e-12)).mean())

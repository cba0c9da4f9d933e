"""One machine's usable windows, as the input of a fit method."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio.samples import Floats
from asd_edge.calibration.sensor_filter import compute_operating_level
from asd_edge.calibration.window_filter import Observation, Window, stack_signal_levels
from asd_edge.model_file.layout import SignalLevels
from asd_edge.model_file.model import MachineStats

Item = TypeVar("Item")
MAX_TRAINING_WINDOWS = 2000
"""A machine with more windows is fitted to this many, sampled evenly."""
MAX_DIGESTS = 2000
# Limits on the RMS difference between duplicates, in log power. Noise alone gives several times
# _MAX_DUPLICATE_RMS. Steady tones that mask the noise leave little peak excess, so the difference
# must also be within a fraction of that excess.
_MAX_DUPLICATE_RMS, _MAX_DUPLICATE_FRACTION = 0.03, 0.05
_PURE_TONE_PEAK_EXCESS = 0.01


class CommonFeatures(Protocol):
    """The fields that every fit method extracts from a window."""

    @property
    def features(self) -> Floats:
        """The graph's `features` output."""

    @property
    def profile(self) -> Floats:
        """The result of `compute_band_profile`."""


@dataclass(frozen=True)
class TrainingWindows(Generic[Observation]):
    windows: list[Window[Observation]]
    """In chronological order."""
    given_reference: Floats | None = None
    """The machine's reference, if the recipe supplies it and none is fitted."""

    @classmethod
    def from_windows(
        cls, windows: Sequence[Window[Observation]], given_reference: Floats | None = None
    ) -> "TrainingWindows[Observation]":
        """Drop all but the last of duplicate `windows`, whatever their gain or file format."""
        if not windows:
            return cls([], given_reference)
        profiles = np.stack(
            [cast(CommonFeatures, window.observation).profile for window in windows]
        )
        is_kept = ~_has_later_duplicate(profiles, [w.is_tail for w in windows]) | _is_pure_tone(
            profiles
        )
        return cls(list(itertools.compress(windows, is_kept)), given_reference)

    @property
    def observations(self) -> list[Observation]:
        return [window.observation for window in self.windows]

    @property
    def window_indices(self) -> NDArray[np.int64]:
        return np.array([window.window_index for window in self.windows])

    @property
    def features(self) -> Floats:
        return np.stack([cast(CommonFeatures, item).features for item in self.observations])

    @property
    def levels_db(self) -> Floats:
        return np.array([window.signal.level_db for window in self.windows], np.float32)

    @property
    def speeds(self) -> list[float | None]:
        return [window.speed for window in self.windows]

    @property
    def speed_range(self) -> tuple[float, float] | None:
        """The lowest and highest speed, or None if the windows have none."""
        speeds = [speed for speed in self.speeds if speed is not None]
        return (min(speeds), max(speeds)) if speeds else None

    def select(self, selection_mask: NDArray[np.bool_]) -> "TrainingWindows[Observation]":
        return replace(self, windows=list(itertools.compress(self.windows, selection_mask)))

    def compute_stats(
        self,
        existing_stats: MachineStats | None,
        *,
        window_count: int,
        held_out_window_count: int,
        mode_count: int,
        arrays: dict[str, Floats],
    ) -> MachineStats:
        """Return stats with the given counts and `arrays`, and these windows' levels and digests.

        The levels and digests are merged with those of `existing_stats`.
        """
        signals = SignalLevels.stack_columns([window.signal for window in self.windows])
        min_levels, max_level_db = np.min(signals, axis=1), float(signals.level_db.max())
        operating_level_db = compute_operating_level(stack_signal_levels(self.windows))
        digests = tuple(window.digest for window in self.windows)
        if existing_stats is not None:
            min_levels, max_level_db = (
                np.minimum(min_levels, existing_stats.min_levels),
                max(max_level_db, existing_stats.max_level_db),
            )
            operating_level_db, digests = (
                max(operating_level_db, existing_stats.operating_level_db),
                existing_stats.digests + digests,
            )
        return MachineStats(
            window_count=window_count,
            held_out_window_count=held_out_window_count,
            mode_count=mode_count,
            min_levels=SignalLevels(*min_levels.tolist()),
            max_level_db=max_level_db,
            operating_level_db=operating_level_db,
            digests=digests[-MAX_DIGESTS:],
            arrays=arrays,
        )


def sample_evenly(items: list[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` evenly spaced `items`, in order."""
    if len(items) <= max_count:
        return items
    return [items[index * len(items) // max_count] for index in range(max_count)]


def merge_stats(stats: MachineStats, other: MachineStats) -> MachineStats:
    """Return `stats` with the levels and digests of `other` added. Shared windows count once."""
    digests = tuple(dict.fromkeys(other.digests + stats.digests))
    return replace(
        stats,
        window_count=stats.window_count
        + min(len(set(other.digests) - set(stats.digests)), other.window_count),
        min_levels=SignalLevels(*map(min, stats.min_levels, other.min_levels)),
        max_level_db=max(stats.max_level_db, other.max_level_db),
        operating_level_db=max(stats.operating_level_db, other.operating_level_db),
        digests=digests[-MAX_DIGESTS:],
    )


def mask_non_overlapping(window_indices: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return a mask of the first window with each index. It excludes tails, which overlap."""
    return np.asarray(np.diff(window_indices, prepend=-1) != 0)


def _has_later_duplicate(profiles: Floats, is_tail: list[bool]) -> NDArray[np.bool_]:
    """Return a mask of the windows whose profile matches that of a later window.

    A window's own tail does not count, since it may be only a few samples later.
    """
    has_tail = [*is_tail[1:], False]
    # Each band's peak over its mean, which is invariant to gain and filtering. Only the lower half
    # of the bands is compared, since codecs and resamplers alter the rest.
    peak_excess = (profiles[:, 1] - profiles[:, 0])[:, : profiles.shape[2] // 2]
    min_squared_errors = [
        np.square(peak_excess[index + 1 + has_tail[index] :] - row).mean(axis=1).min(initial=np.inf)
        for index, row in enumerate(peak_excess)
    ]
    tolerances = np.minimum(_MAX_DUPLICATE_RMS, _MAX_DUPLICATE_FRACTION * peak_excess.mean(axis=1))
    return np.asarray(np.sqrt(min_squared_errors) < tolerances)


def _is_pure_tone(profiles: Floats) -> NDArray[np.bool_]:
    """Return a mask of the windows of a steady tone, which are identical but not duplicates."""
    loudest_band = profiles[np.arange(len(profiles)), :, profiles[:, 0].argmax(axis=1)]
    return np.asarray(loudest_band[:, 1] - loudest_band[:, 0] < _PURE_TONE_PEAK_EXCESS)

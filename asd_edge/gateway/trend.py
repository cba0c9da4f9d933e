"""Detects a rise in the score that is too slow, or still too small, to raise an alarm."""

from collections import deque
from collections.abc import Iterable
from statistics import median

import numpy as np

from asd_edge.gateway.events import EventKind

SECONDS_PER_HOUR = 3600
MAX_HISTORY_HOURS = 60 * 24
# Two days, so that the older half holds every time of day.
_MIN_HISTORY_HOURS = 48
# A gap between two hours counts as at most this many, and as one if the clock went back. So an hour
# with a wrong clock, or one before a long shutdown, does not become the whole baseline.
_MAX_GAP_HOURS = 12
# The median of twelve hours ignores background noise that lasts under six.
_RECENT_HOURS, _MIN_HOUR_COUNT = 12, 3
# The rise is measured from a high quantile of the earlier hours, because the load is cyclic.
_BASELINE_QUANTILE = 0.9
_RAISE_DELTA, _CLEAR_DELTA = 1.0, 0.5


def floor_to_hour(timestamp: float) -> int:
    """Return the start of the hour that contains `timestamp`. Both are Unix times."""
    return int(timestamp // SECONDS_PER_HOUR) * SECONDS_PER_HOUR


class TrendDetector:
    """Compares the median scores of the last hours with those of the older half of its history.

    Args:
        hourly_scores: (Unix time of the start, median score) of each past hour, oldest first.
        is_active: Whether the trend warning was active after the last of them.
    """

    def __init__(
        self, hourly_scores: Iterable[tuple[int, float]] = (), is_active: bool = False
    ) -> None:
        self.is_active = is_active
        self.baseline_score = self.recent_score = float("nan")
        """The two scores of the last comparison."""
        self._hourly_scores = deque(hourly_scores, maxlen=MAX_HISTORY_HOURS)
        self._current_hour = 0
        self._current_scores: list[float] = []

    def add_score(self, timestamp: float, score: float) -> EventKind | None:
        """Add a window's score. The first of an hour may return a raised or cleared event."""
        event = None
        if floor_to_hour(timestamp) != self._current_hour:
            if self._current_scores:
                self._hourly_scores.append((self._current_hour, median(self._current_scores)))
                event = self.update_warning()
            self._current_hour, self._current_scores = floor_to_hour(timestamp), []
        self._current_scores.append(score)
        return event

    def update_warning(self) -> EventKind | None:
        """Apply the rule to the finished hours, of which there must be one or more."""
        starts, medians = np.array(self._hourly_scores).T
        gap_hours = np.clip(np.diff(starts) / SECONDS_PER_HOUR, 1, _MAX_GAP_HOURS)
        age_hours = gap_hours.sum() - np.cumsum([0, *gap_hours])
        baseline_medians = medians[age_hours >= age_hours.max() / 2]
        if age_hours.max() < _MIN_HISTORY_HOURS or len(baseline_medians) < _MIN_HOUR_COUNT:
            return None
        recent_count = max(int(np.sum(age_hours < _RECENT_HOURS)), _MIN_HOUR_COUNT)
        self.recent_score = float(np.median(medians[-recent_count:]))
        self.baseline_score = float(np.quantile(baseline_medians, _BASELINE_QUANTILE))
        was_active = self.is_active
        min_delta = _CLEAR_DELTA if was_active else _RAISE_DELTA
        self.is_active = self.recent_score - self.baseline_score >= min_delta
        if self.is_active == was_active:
            return None
        return EventKind.TREND_RAISED if self.is_active else EventKind.TREND_CLEARED

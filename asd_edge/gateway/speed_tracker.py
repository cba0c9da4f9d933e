"""Gives each window of a stream the speeds that were set while it was recorded.

cmake/src/speed_tracker.c has the same rule.
"""

import math

from asd_edge.shared_constants import RUN_TIME_TOLERANCE_SECONDS
from asd_edge.speeds import WindowSpeed

_Range = tuple[float, float]
_EMPTY, _UNKNOWN = (math.inf, -math.inf), (-math.inf, math.inf)


class SpeedTracker:
    """The range of speeds in the current window, in constant memory. Times are seconds of audio.

    A resampler delays a window, so the last change may already belong to the next one.
    """

    def __init__(self) -> None:
        self._speed = self._previous_speed = _UNKNOWN
        self.reset_time()

    def reset_time(self) -> None:
        """Begin the next window at 0 s, at the current speed."""
        self._changed_at, self._window_start = -math.inf, 0.0
        self._earlier_speeds = self._last_window_speeds = _EMPTY

    def set_speed(self, speed: float | None, time: float) -> None:
        """Record that the speed is `speed` from `time` on. None is an unknown speed."""
        if (new_speed := _UNKNOWN if speed is None else (speed, speed)) == self._speed:
            return
        if time > max(self._changed_at, self._window_start) + RUN_TIME_TOLERANCE_SECONDS:
            self._earlier_speeds = _join_ranges(self._earlier_speeds, self._speed)
            self._previous_speed, self._changed_at = self._speed, time
        self._speed = new_speed

    def end_window(self, end: float, is_overlapping: bool) -> WindowSpeed | None:
        """Return the speed of the window that ends at `end`, or None if any of it is unknown."""
        speeds = self._earlier_speeds
        if self._changed_at < end - RUN_TIME_TOLERANCE_SECONDS:
            speeds = _join_ranges(speeds, self._speed)
        if is_overlapping:
            speeds = _join_ranges(speeds, self._last_window_speeds)
        is_change_later = self._changed_at > end + RUN_TIME_TOLERANCE_SECONDS
        self._earlier_speeds = self._previous_speed if is_change_later else _EMPTY
        self._last_window_speeds, self._window_start = speeds, end
        low, high = speeds
        return WindowSpeed((low + high) / 2, high - low) if math.isfinite(high - low) else None


def _join_ranges(first: _Range, second: _Range) -> _Range:
    return min(first[0], second[0]), max(first[1], second[1])

"""The span of time that a report covers."""

import time
from datetime import date, datetime, timedelta
from typing import NamedTuple

from asd_edge.durations import parse_duration
from asd_edge.errors import ConfigError

_DEFAULT_LENGTH = "7d"
_MAX_DAYS = 3660


class Period(NamedTuple):
    """From the Unix time `since`, up to and excluding `until`."""

    since: float
    until: float

    @property
    def seconds(self) -> float:
        return self.until - self.since

    def compute_overlap(self, start: float, end: float | None) -> float:
        """Return the seconds of the period from `start` to `end`. None is an open end."""
        return max(min(self.until, self.until if end is None else end) - max(self.since, start), 0)


def parse_period(since: str | None, until: str | None, length: str | None) -> Period:
    """Return the period of the options --since, --until and --period. It never ends in the future.

    A date as `until` includes that day. Without `since`, the default `length` is a week.
    """
    if since and until and length:
        raise ConfigError("give at most two of --since, --until and --period")
    seconds, now = parse_duration(length or _DEFAULT_LENGTH), time.time()
    end = _parse_time(until, "--until", is_end=True) if until else now
    start = _parse_time(since, "--since", is_end=False) if since else end - seconds
    period = Period(start, min(start + seconds if since and length else end, now))
    if period.seconds < 1:
        raise ConfigError("the period must start in the past, and before it ends")
    if period.seconds > _MAX_DAYS * 86_400 or period.since < 0:
        raise ConfigError(f"the period must start after 1970, and be at most {_MAX_DAYS} days long")
    return period


def _parse_time(text: str, option: str, is_end: bool) -> float:
    try:
        if len(text) == len("2025-05-01"):
            day = date.fromisoformat(text) + timedelta(days=is_end)
            return datetime(day.year, day.month, day.day).timestamp()
        return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError, OSError):
        raise ConfigError(
            f"{option} must be a date or a time such as 2025-05-01 or 2025-05-01T06:00, "
            f"not {text!r}"
        ) from None

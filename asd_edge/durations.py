"""Parse and format durations such as `45m`."""

import re

from asd_edge.errors import ConfigError

_SECONDS_PER_UNIT = {"d": 86_400, "h": 3600, "min": 60, "m": 60, "s": 1}


def parse_duration(text: str) -> float:
    """Return the seconds in `text`, such as `45m`, `8h` or `1.5d`."""
    pattern = rf"(\d+(?:\.\d+)?) *({'|'.join(_SECONDS_PER_UNIT)})"
    if not (match := re.fullmatch(pattern, text.strip().lower())):
        raise ConfigError(f"{text!r} is not a length of time, such as 90s, 45m, 8h or 3d")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit that gives a value of at least 2."""
    unit = next(
        (unit for unit, unit_seconds in _SECONDS_PER_UNIT.items() if seconds >= 2 * unit_seconds),
        "s",
    )
    return f"{round(seconds / _SECONDS_PER_UNIT[unit], 1):g} {unit}"

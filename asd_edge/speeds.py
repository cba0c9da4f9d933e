"""A machine's speed during a window, in the user's unit. It need not be proportional to rpm."""

from numbers import Real
from typing import NamedTuple

from asd_edge.errors import ConfigError
from asd_edge.shared_constants import MAX_SPEED

SPEED_TOLERANCE = 0.015
"""Speeds within this fraction of each other count as one, since a motor's slip varies with load."""


class WindowSpeed(NamedTuple):
    value: float
    """The middle of the speeds during the window."""
    change: float = 0
    """The highest of them minus the lowest."""

    @property
    def is_ramp(self) -> bool:
        return self.change > 2 * SPEED_TOLERANCE * self.value


def check_speed(speed: object) -> float | None:
    """Return `speed` as a float or None, or raise a `ConfigError` if it is no valid number."""
    if speed is None:
        return None
    if isinstance(speed, bool) or not isinstance(speed, Real) or not abs(speed) <= MAX_SPEED:  # type: ignore[operator]
        raise ConfigError(f"speed must be a finite number up to {MAX_SPEED:,}, not {speed!r}")
    return float(speed)


def to_window_speed(speed: object) -> WindowSpeed | None:
    """Return the `WindowSpeed` of a constant `speed`, or None if it is None."""
    value = check_speed(speed)
    return None if value is None else WindowSpeed(value)


def widen_speed_range(low: float, high: float) -> tuple[float, float]:
    """Return the speeds that count as equal to one from `low` to `high`."""
    return low * (1 - SPEED_TOLERANCE), high * (1 + SPEED_TOLERANCE)


def is_standstill(speed: float, top_speed: float) -> bool:
    """Return whether `speed` is 0, allowing for the offset of an analogue signal."""
    return speed <= SPEED_TOLERANCE * top_speed


def format_speed_range(low: float, high: float) -> str:
    return f"{low:g}" if f"{low:g}" == f"{high:g}" else f"{low:g} to {high:g}"

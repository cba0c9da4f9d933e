"""Determine a table's sample rate from its time column, its metadata or an option."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio.tables.columns import Column
from asd_edge.errors import AudioError
from asd_edge.limits import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE

RATE_NAME = r"sampl(?:e|ing)[ _]?(?:rate|freq(?:uency)?)|abtastrate|fs|sr|odr"
"""A regular expression for the names under which loggers store a sample rate."""
MIN_PLAUSIBLE_RATE = MIN_SAMPLE_RATE / 2
"""A lower number is not a sample rate in Hz: it is in another unit, or belongs to a trend log."""
_SECONDS_BY_UNIT = {
    re.compile(rf"(?<![^\W_])({names})(?![^\W_])", re.IGNORECASE): seconds
    for names, seconds in [
        ("ms|msecs?|millis|millisec(ond)?s?", 1e-3),
        ("[µμu]s|[µμu]secs?|micros|microsec(ond)?s?", 1e-6),
        ("ns|nanos|nanosec(ond)?s?", 1e-9),
        ("s|sec(ond)?s?", 1.0),
        ("min(ute)?s?", 60.0),
        ("h|hrs?|hours?", 3600.0),
    ]
}
_SECONDS_PER_DAY = 86_400
_RATE_TOLERANCE = 0.02
# An interval between timestamps may be off by the larger of these, plus a fraction of its length.
_JITTER_SECONDS, _JITTER_STEPS, _DRIFT_FRACTION = 0.002, 5, 0.002
_MIN_DISTINCT_TIMESTAMPS = 20


@dataclass(frozen=True)
class TimeAxis:
    """A time column in a known unit, and the sample rate that its leading rows give."""

    column: Column
    seconds_per_unit: float
    sample_rate: float
    jitter_seconds: float

    def check_continuity(self, row_indices: NDArray[np.int64], times: NDArray[np.float64]) -> None:
        """Raise AudioError unless `times`, those of `row_indices`, advance at `sample_rate`."""
        expected_seconds = np.diff(row_indices) / self.sample_rate
        errors = _compute_steps(self.column, times) * self.seconds_per_unit - expected_seconds
        is_continuous = np.abs(errors) <= self.jitter_seconds + _DRIFT_FRACTION * expected_seconds
        if not is_continuous.all():
            index = int(is_continuous.argmin())
            raise AudioError(
                f"the time column {self.column.name!r} jumps by {errors[index]:.3g} s near data "
                f"row {row_indices[index + 1] + 1}. Split the file at the gap or, if the samples "
                "are contiguous, give their sample rate with --rate"
            )


def resolve_sample_rate(
    columns: Sequence[Column], declared_rate: float | None, requested_rate: float | None
) -> tuple[int, TimeAxis | None]:
    """Return the sample rate in Hz, and the time axis that the rows must follow, if any.

    `declared_rate` is from the file's metadata, and `requested_rate` from `TableOptions.rate`.
    """
    time_axis = find_time_axis(columns)
    if time_axis and not requested_rate:
        _check_head_continuity(time_axis)
    stated_rate = time_axis.sample_rate if time_axis else declared_rate
    if requested_rate:
        if stated_rate and abs(stated_rate / requested_rate - 1) > _RATE_TOLERANCE:
            raise AudioError(
                f"--rate is {requested_rate:g} Hz, but the file states {stated_rate:g} Hz"
            )
        return round(requested_rate), None
    if not stated_rate:
        time_names = [column.name for column in columns if column.is_time]
        reason = (
            f"the column {time_names[0]!r} has no time unit, or is too coarse or invalid"
            if time_names
            else "the file states none"
        )
        raise AudioError(f"the sample rate is unknown: {reason}. Give it in Hz with --rate")
    return max(round(stated_rate), 1), time_axis


def find_time_axis(columns: Sequence[Column]) -> TimeAxis | None:
    """Return the axis of the time column with the finest resolution that gives a sample rate."""
    axes = filter(None, (_fit_time_axis(column) for column in columns if column.is_time))
    return min(axes, key=lambda axis: axis.jitter_seconds, default=None)


def _fit_time_axis(column: Column) -> TimeAxis | None:
    steps = _compute_steps(column, column.head)
    if not np.isfinite(steps).all() or (steps > 0).sum() < _MIN_DISTINCT_TIMESTAMPS:
        return None
    resolution = float(np.median(steps[steps > 0]))
    # Leave gaps out of the fit, so that `check_continuity` reports the gap's own row.
    is_regular = np.abs(steps) <= _JITTER_STEPS * resolution
    times = np.cumsum(np.r_[0, steps[is_regular]])
    row_indices = np.arange(len(times))
    period, intercept = np.polyfit(row_indices, times, 1)
    seconds_per_unit = 1.0 if column.is_clock else _find_time_unit(column.base_name, period)
    if period <= 0 or seconds_per_unit is None:
        return None
    rate = float(1 / (period * seconds_per_unit))
    # Timestamps are rounded, so take the roundest rate that is within the error of the fit.
    rate_error = rate * np.std(times - intercept - period * row_indices) / times[-1] / 4
    rounded_rates = (round(rate, digits) for digits in (-3, -2, -1, 0))
    rate = next((rounded for rounded in rounded_rates if abs(rounded - rate) <= rate_error), rate)
    jitter_seconds = max(_JITTER_SECONDS, _JITTER_STEPS * resolution * seconds_per_unit)
    return TimeAxis(column, seconds_per_unit, rate, jitter_seconds)


def _find_time_unit(name: str, period: float) -> float | None:
    """Return the seconds per unit of a time column whose rows are `period` units apart."""
    for pattern, seconds in _SECONDS_BY_UNIT.items():
        if pattern.search(name):
            return seconds
    # With no unit in `name`, it is seconds only if milliseconds would exceed the highest rate.
    return 1.0 if period < 1000 / MAX_SAMPLE_RATE else None


def _compute_steps(column: Column, times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the differences of `times`. A time of day wraps around at midnight."""
    return np.diff(np.unwrap(times, period=_SECONDS_PER_DAY) if column.is_clock else times)


def _check_head_continuity(time_axis: TimeAxis) -> None:
    head = time_axis.column.head
    time_axis.check_continuity(np.arange(len(head)), head)

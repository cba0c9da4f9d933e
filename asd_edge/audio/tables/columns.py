"""Classify the columns of a table, and select those that hold the signal."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asd_edge.errors import AudioError

HEAD_ROWS = 2048
"""The number of leading rows from which columns are classified and the sample rate is estimated."""
MIN_ROWS = 100
"""A table or variable with fewer rows is metadata."""
_MAX_LISTED_NAMES = 20
_TIME_NAME = re.compile(
    r"\W*(t|ts|time\w*|elapsed\w*|zeit\w*|temps|tiempo|x_value|[mµμun]?s|(milli|micro)?sec(ond)?s?"
    r"|millis|micros|t_\w+)(?!\w)",
    re.IGNORECASE,
)
_UNIT_SUFFIX = re.compile(r"\s*[(\[].*")


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    """The header or variable name, or else the 1-based column number. `/` separates groups."""
    index: int
    head: NDArray[np.float64]
    """The first `HEAD_ROWS` values."""
    is_clock: bool = False
    """Whether the values are dates or times of day, converted to seconds."""

    @property
    def base_name(self) -> str:
        """`name` without its groups. A `/` inside a unit, as in `[m/s2]`, starts no group."""
        return self.name[_UNIT_SUFFIX.sub("", self.name).rfind("/") + 1 :]

    @property
    def is_monotonic(self) -> bool:
        return bool(self.head[-1] > self.head[0] and (self.head[1:] >= self.head[:-1]).all())

    @property
    def is_time(self) -> bool:
        """Whether it holds timestamps. The name does not suffice: `X097_DE_time` is a signal."""
        if self.is_clock:
            return True
        is_increasing, is_decreasing = (
            self.head[1:] > self.head[:-1],
            self.head[1:] < self.head[:-1],
        )
        if _TIME_NAME.match(self.base_name) or "time" in self.base_name.lower():
            # A few steps against the trend are a defect of the timestamps, which `timing` reports.
            low_count, high_count = sorted([is_increasing.sum(), is_decreasing.sum()])
            return bool(high_count > 20 * low_count)
        return self.index == 0 and bool(is_increasing.all())

    @property
    def is_signal(self) -> bool:
        """Whether it may hold samples, unlike a timestamp or a row counter."""
        return not (self.is_time or self.is_monotonic)


def select_columns(columns: Sequence[Column], requested_names: str | None) -> list[Column]:
    """Return the columns that `TableOptions.column` names, or else the only signal or x, y, z."""
    signals = [column for column in columns if column.is_signal]
    if not signals:
        raise AudioError("the table has no column of samples, only timestamps or counters")
    if requested_names:
        is_one_name = any(column.name == requested_names for column in signals)
        patterns = [requested_names] if is_one_name else requested_names.split(",")
        return [_find_column(signals, pattern.strip()) for pattern in patterns]
    if len(signals) > 1:
        if axes := _find_axes(signals):
            return axes
        raise AudioError(
            f"the table has {len(signals)} signals; choose with --column among "
            f"{_format_names(signals)}"
        )
    return signals


def _find_axes(columns: Sequence[Column]) -> list[Column]:
    """Return the three columns whose names differ only in x, y and z, if no other three do."""
    by_name = {column.name.lower(): column for column in columns}
    candidates = [
        [by_name.get(name[:index] + axis + name[index + 1 :]) for axis in "xyz"]
        for name in by_name
        for index, character in enumerate(name)
        if character == "x"
    ]
    triples = [axes for candidate in candidates if len(axes := [*filter(None, candidate)]) == 3]
    return triples[0] if len(triples) == 1 else []


def _find_column(columns: Sequence[Column], pattern: str) -> Column:
    """Return the one column that `pattern` matches, with or without its groups and unit."""
    regex = re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern))), re.IGNORECASE)
    matches = [column for column in columns if column.name == pattern] or [
        column
        for column in columns
        if any(
            regex.fullmatch(name) or regex.fullmatch(_UNIT_SUFFIX.sub("", name))
            # In `Accel(1) [g]`, the parentheses hold an array index.
            for name in (column.name, column.base_name, column.name.partition(" [")[0])
        )
    ]
    if len(matches) != 1:
        raise AudioError(
            f"the column name {pattern!r} matches {len(matches)} signals; choose with --column "
            f"among {_format_names(matches or columns)}"
        )
    return matches[0]


def _format_names(columns: Sequence[Column]) -> str:
    names = ", ".join(repr(column.name) for column in columns[:_MAX_LISTED_NAMES])
    omitted_count = len(columns) - _MAX_LISTED_NAMES
    return f"{names} and {omitted_count} more" if omitted_count > 0 else names

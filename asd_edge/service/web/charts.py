"""The geometry of the charts, in percent of their size. The templates draw them as SVG."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median

TimeSeries = Sequence[tuple[float, float | None]]
"""(time, value). None breaks the line."""

_SCORE_TICKS = (-5, 0, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 10_000)
_MIN_TICK_DISTANCE = 9
_LEVEL_STEP_DB = 10
_MAX_GAP_STEPS = 3
_MAX_CLOCK_DAYS, _MAX_DAY_LINES = 2, 100


@dataclass(frozen=True)
class ChartScale:
    """Maps Unix times from `since` to `until`, and values from `low` to `high`, to percentages."""

    since: float
    until: float
    low: float
    high: float
    transform: Callable[[float], float] = float
    tick_step: float | None = None
    """The distance between the ticks of a linear scale."""

    @classmethod
    def from_scores(
        cls, since: float, until: float, scores: Iterable[float | None]
    ) -> "ChartScale":
        """Return a scale that is linear near the threshold, and logarithmic for high `scores`."""
        valid_scores = [score for score in scores if score is not None]
        return cls(
            since,
            until,
            min([-1.0, *valid_scores]),
            1.25 * max([4.0, *valid_scores]),
            _compress_score,
        )

    @classmethod
    def from_levels(
        cls, since: float, until: float, levels: Iterable[float | None]
    ) -> "ChartScale":
        """Return a linear scale around `levels`, in dB, with ends at multiples of 10 dB."""
        valid_levels = [level for level in levels if level is not None] or [-30]
        return cls._from_steps(since, until, valid_levels, _LEVEL_STEP_DB)

    @classmethod
    def from_speeds(cls, since: float, until: float, speeds: Sequence[float]) -> "ChartScale":
        """Return a linear scale around `speeds`, in any unit, with ends at round numbers."""
        spread = max(max(speeds) - min(speeds), max(speeds) / 10) or 1
        return cls._from_steps(since, until, speeds, 10 ** math.floor(math.log10(spread)))

    @classmethod
    def _from_steps(
        cls, since: float, until: float, values: Sequence[float], step: float
    ) -> "ChartScale":
        low, high = math.floor(min(values) / step - 0.3), math.ceil(max(values) / step + 0.3)
        low = max(low, 0) if min(values) >= 0 else low
        return cls(since, until, low * step, high * step, tick_step=step)

    def to_x(self, time: float) -> float:
        """Return the Unix time `time` as a percentage of the width, clamped to 0 to 100."""
        return round(min(max(100 * (time - self.since) / (self.until - self.since), 0), 100), 2)

    def to_y(self, value: float) -> float:
        """Return `value` as a percentage of the height, from the top."""
        low, high = self.transform(self.low), self.transform(self.high)
        return round(100 * (high - self.transform(value)) / (high - low), 1)

    def build_path(self, values: TimeSeries) -> str:
        """Return the SVG path of `values`, with breaks at None and at gaps in time."""
        steps = [later - earlier for (earlier, _), (later, _) in itertools.pairwise(values)]
        max_gap_seconds = _MAX_GAP_STEPS * median(steps) if steps else 0
        path, previous_time = [], -math.inf
        for time, value in values:
            if value is not None:
                coordinates = f"{self.to_x(time):g} {self.to_y(value):g}"
                # A subpath starts with a zero-length line, so that a single point shows as a dot.
                path.append(
                    f"L{coordinates}"
                    if time - previous_time <= max_gap_seconds
                    else f"M{coordinates}h0"
                )
            previous_time = -math.inf if value is None else time
        return "".join(path)

    def compute_value_ticks(self) -> list[tuple[float, float]]:
        """Return (y in percent, value) for each tick of the vertical axis."""
        values: Sequence[float] = _SCORE_TICKS
        min_distance = _MIN_TICK_DISTANCE
        if step := self.tick_step:  # These charts are less than half as high.
            values = [i * step for i in range(round(self.low / step), round(self.high / step) + 1)]
            min_distance *= 2
        ticks: list[tuple[float, float]] = []
        for value in values:
            is_far_enough = not ticks or ticks[-1][0] - self.to_y(value) > min_distance
            if self.low <= value <= self.high and is_far_enough:
                ticks.append((self.to_y(value), value))
        return ticks

    def compute_time_ticks(self) -> list[tuple[float, str]]:
        """Return (x in percent, label) away from both ends. A date stands mid-way in its day."""
        days = (self.until - self.since) / 86_400
        if days > _MAX_DAY_LINES:
            ticks = [(month.replace(day=16), f"{month:%b}") for month in self._list_months()[::2]]
        elif days > _MAX_CLOCK_DAYS:
            is_week = days < 10
            ticks = [
                (day.replace(hour=12), f"{day:%a} {day.day}" if is_week else f"{day.day} {day:%b}")
                for day in self._list_days()
                if is_week or day.weekday() == 0
            ]
        else:
            step_minutes = 15 if days < 0.5 else 360
            offsets = [timedelta(minutes=minutes) for minutes in range(0, 1440, step_minutes)]
            times = [day + offset for day in self._list_days() for offset in offsets]
            ticks = [(tick_time, f"{tick_time:%H:%M}") for tick_time in times]
        positions = [(self.to_x(tick_time.timestamp()), label) for tick_time, label in ticks]
        return [(x, label) for x, label in positions if 3 < x < 96]

    def compute_day_lines(self) -> list[tuple[float, list[str]]]:
        """Return (x in percent, labels) for each midnight or, over a long span, each month's first.

        The labels are the dates before and after it, unless the time ticks already give them.
        """
        days, lines = (self.until - self.since) / 86_400, []
        for midnight in self._list_months() if days > _MAX_DAY_LINES else self._list_days():
            dates = (midnight - timedelta(days=1), midnight) if days <= _MAX_CLOCK_DAYS else ()
            if 0 < (x := self.to_x(midnight.timestamp())) < 100:
                lines.append((x, [f"{date:%a} {date.day} {date:%b}" for date in dates]))
        return lines

    def _list_days(self) -> list[datetime]:
        """Return the local midnight that starts each day of the span."""
        first, last = (datetime.fromtimestamp(t).toordinal() for t in (self.since, self.until))
        return [datetime.fromordinal(day) for day in range(first, last + 1)]

    def _list_months(self) -> list[datetime]:
        return sorted({day.replace(day=1) for day in self._list_days()})


def _compress_score(score: float) -> float:
    return math.asinh(score / 3)

"""The text on a machine's charts: why each gap has no score, and each point's values."""

import itertools
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from asd_edge.gateway.trend import SECONDS_PER_HOUR
from asd_edge.service.history import Point
from asd_edge.service.web.charts import ChartScale
from asd_edge.service.web.conditions import LABELS
from asd_edge.service.web.context import Period
from asd_edge.service.web.number_format import format_number, format_quantity
from asd_edge.service.web.time_format import format_time
from asd_edge.status import SILENT_DB, SPEED_STATUSES

_NOT_RECORDED = "Not recorded"
_MIN_GAP_STEPS = 2
_REASONS = {None: "No verdict", "stalled": "No sound"} | {
    status: LABELS[status] for status in ("off", "starting", "learning", "unheard")
}
_REASONS |= {status.value: status.value.replace("_", " ").capitalize() for status in SPEED_STATUSES}


class Gap(NamedTuple):
    since: float
    until: float
    reason: str


def find_gaps(
    points: Sequence[Point],
    period: Period,
    step_seconds: float,
    find_statuses: Callable[[list[tuple[float, float]]], list[str | None]],
) -> list[Gap]:
    """Return the parts of `period` without a score, in order.

    Args:
        points: The machine's series.
        period: The span of the chart.
        step_seconds: The time that one of `points` stands for, unless windows are further apart.
        find_statuses: Returns the status of a window in each (since, until), if one is stored.
    """
    spacings = [
        b.start - a.start for a, b in itertools.pairwise(points) if a.start % SECONDS_PER_HOUR
    ]
    step_seconds = max(step_seconds, median(spacings) if len(spacings) > 2 else 0)
    unrecorded, unscored, covered_until = [], [], period.since
    for point in points:
        is_hourly = point.start % SECONDS_PER_HOUR == 0
        seconds = max(step_seconds, SECONDS_PER_HOUR if is_hourly else 0)
        if point.start - covered_until > _MIN_GAP_STEPS * seconds:
            unrecorded.append(Gap(covered_until, point.start, _NOT_RECORDED))
        covered_until = point.start + seconds
        if point.score is None:
            unscored.append((point.start, covered_until))
    if period.until - covered_until > _MIN_GAP_STEPS * step_seconds:
        unrecorded.append(Gap(covered_until, period.until, _NOT_RECORDED))
    parts = [
        Gap(*span, _REASONS.get(status, LABELS["sensor"]))
        for span, status in zip(unscored, find_statuses(unscored), strict=True)
    ]
    gaps: list[Gap] = []
    for gap in sorted(parts + unrecorded):
        if gaps and gaps[-1].reason == gap.reason and gap.since - gaps[-1].until < step_seconds / 2:
            gap = gap._replace(since=gaps.pop().since)
        gaps.append(gap)
    return gaps


def build_readouts(
    points: Sequence[Point], gaps: Sequence[Gap], scale: ChartScale
) -> list[tuple[float, float, str]]:
    """Return (left, right, text) for each scored point and each gap, with x in percent."""
    readouts = [
        (
            scale.to_x(since),
            scale.to_x(until),
            f"{reason}\n{format_time(since)} to {format_time(until)}",
        )
        for since, until, reason in gaps
    ]
    for point in points:
        if point.score is not None:
            lines = [
                format_time(point.start),
                f"Score {format_number(point.score)}, highest {format_number(point.max_score)}",
            ]
            if point.level_db is not None and point.level_db > SILENT_DB:
                lines.append(f"Level {format_number(point.level_db, 0)} dBFS")
            if point.speed is not None:
                lines.append(f"Speed {format_quantity(point.speed)}")
            readouts.append((x := scale.to_x(point.start), x, "\n".join(lines)))
    return readouts

"""Reads what one gateway's history holds about a period."""

import sqlite3
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from asd_edge.errors import DataError
from asd_edge.gateway.events import EventKind
from asd_edge.gateway.trend import MAX_HISTORY_HOURS, SECONDS_PER_HOUR, TrendDetector
from asd_edge.service.history.database import (
    decode_event,
    detect_corrupt_rows,
    open_snapshot,
)
from asd_edge.service.history.records import Alarm, Point, read_alarms, read_machine_state
from asd_edge.service.history.timeline import TimelineEntry, read_entries
from asd_edge.service.period_report import coverage
from asd_edge.service.period_report.coverage import Coverage
from asd_edge.service.period_report.period import Period
from asd_edge.service.reports import Event


class Interval(NamedTuple):
    """A condition from the event `raised` until the Unix time `end`, which is None if open."""

    raised: Event
    end: float | None


@dataclass(frozen=True)
class MachineSummary:
    gateway: str
    name: str
    is_watched: bool
    hours: list[Point]
    coverage: Coverage
    unjudged_status: str | None
    """The commonest status of the stored windows that have no verdict."""
    muted_seconds: float
    alarms: list[tuple[Alarm, list[TimelineEntry]]]
    """Those that were active at any time in the period, each with its timeline."""
    trend_warnings: list[Interval]
    rise: tuple[float, float] | None
    """(baseline score, recent score), if the trend rule holds at the end of the period."""
    model_versions: list[str]
    """Those that were in use during the period, oldest first."""

    @property
    def anomalous_fraction(self) -> float:
        return self.coverage.anomalous_seconds / (self.coverage.judged_seconds or 1)


def read_machine_summaries(gateway: str, path: Path, period: Period) -> list[MachineSummary]:
    """Return a summary of each machine that `gateway` watches, or that has data in `period`.

    `path` is its history file.
    """
    if not path.is_file():
        raise DataError(
            f"there is no history at {path}. A gateway writes one once it watches a live source"
        )
    try:
        with open_snapshot(path) as database, detect_corrupt_rows(database):
            return _read_summaries(database, gateway, period)
    except (sqlite3.Error, OSError) as error:
        raise DataError(f"cannot use {path}: {error}") from error


def _read_summaries(
    database: sqlite3.Connection, gateway: str, period: Period
) -> list[MachineSummary]:
    hours = coverage.read_hours(database, period)
    status_counts = coverage.count_unjudged_statuses(database, period)
    mutes = _read_intervals(database, EventKind.MUTED, EventKind.UNMUTED, period)
    trends = _read_intervals(database, EventKind.TREND_RAISED, EventKind.TREND_CLEARED, period)
    alarms = defaultdict(list)
    for alarm in read_alarms(database, "coalesce(cleared_at >= ?, 1) AND raised_at < ?", *period):
        alarms[alarm.machine].append((alarm, read_entries(database, alarm.id)))

    summaries = []
    query = "SELECT number, name, is_watched FROM machines ORDER BY number"
    for number, name, is_watched in database.execute(query).fetchall():
        query = "SELECT since, version FROM models WHERE machine = ? ORDER BY since"
        models = database.execute(query, [number]).fetchall()
        is_added_later = models and models[0][0] >= period.until
        if not (hours[number] or alarms[name]) and (is_added_later or not is_watched):
            continue
        earlier_versions = [version for since, version in models if since <= period.since]
        later_versions = [
            version for since, version in models if period.since < since < period.until
        ]
        scale_since = read_machine_state(database, name).trend_since
        if scale_since >= period.until:  # The history keeps only the latest change of scale.
            scale_since = max((since for since, _ in models if since < period.until), default=0)
        summaries.append(
            MachineSummary(
                gateway=gateway,
                name=name,
                is_watched=bool(is_watched),
                hours=hours[number],
                coverage=coverage.compute_coverage(database, number, hours[number], period),
                unjudged_status=next((s for s, _ in status_counts[number].most_common(1)), None),
                muted_seconds=sum(
                    period.compute_overlap(m.raised.time, m.end) for m in mutes[name]
                ),
                alarms=alarms[name],
                trend_warnings=trends[name],
                rise=_find_rise(database, number, scale_since, period),
                model_versions=earlier_versions[-1:] + later_versions,
            )
        )
    return summaries


def _read_intervals(
    database: sqlite3.Connection, start_kind: EventKind, end_kind: EventKind, period: Period
) -> dict[str, list[Interval]]:
    """Return the intervals between two kinds of event that overlap `period`, by machine name."""
    intervals: dict[str, list[Interval]] = defaultdict(list)
    query = "SELECT machine, line FROM events WHERE kind IN (?, ?) AND time < ? ORDER BY number"
    for name, event_json in database.execute(
        query, (start_kind.value, end_kind.value, period.until)
    ):
        event, earlier = decode_event(event_json), intervals[name]
        if earlier and (earlier[-1].end is None or earlier[-1].end > event.time):
            earlier[-1] = earlier[-1]._replace(end=event.time)
        if event.kind is start_kind:
            earlier.append(Interval(event, event.until))
    for items in intervals.values():
        items[:] = [item for item in items if period.compute_overlap(item.raised.time, item.end)]
    return intervals


def _find_rise(
    database: sqlite3.Connection, number: int, scale_since: float, period: Period
) -> tuple[float, float] | None:
    """Apply the gateway's trend rule to the hours from `scale_since` to the end of `period`."""
    query = """SELECT start, score FROM hours WHERE machine = ? AND start >= ? AND start <= ?
        AND score IS NOT NULL ORDER BY start DESC LIMIT ?"""
    values = number, scale_since, period.until - SECONDS_PER_HOUR, MAX_HISTORY_HOURS
    hourly_scores = database.execute(query, values).fetchall()[::-1]
    if not hourly_scores or hourly_scores[-1][0] < period.since:
        return None
    detector = TrendDetector(hourly_scores)
    detector.update_warning()
    return (detector.baseline_score, detector.recent_score) if detector.is_active else None

"""Each machine's hours in a period, and how much of them had a verdict."""

import bisect
import itertools
import sqlite3
from collections import Counter, defaultdict
from statistics import median
from typing import NamedTuple

from asd_edge.gateway.trend import SECONDS_PER_HOUR, floor_to_hour
from asd_edge.service.history.records import Point
from asd_edge.service.history.retention import find_last_hour, summarize_windows
from asd_edge.service.period_report.period import Period

_SPACING_SAMPLE_COUNT = 200


class Coverage(NamedTuple):
    judged_seconds: float
    anomalous_seconds: float
    no_verdict_seconds: float
    """The rest of the period has no window at all."""


def read_hours(database: sqlite3.Connection, period: Period) -> dict[int, list[Point]]:
    """Return each hour that overlaps `period`, by machine number, with the counts inside it.

    The first and the last hour, and one that is not aggregated yet, come from `windows`. If those
    are pruned, the hour's counts are scaled to its overlap.
    """
    points: dict[tuple[int, float], Point] = {}
    query = """SELECT machine, start, windows, anomalous, no_verdict, score, max_score, threshold,
        level_db FROM hours WHERE start >= ? AND start < ?"""
    for number, start, *values in database.execute(
        query, (floor_to_hour(period.since), period.until)
    ):
        fraction = period.compute_overlap(start, start + SECONDS_PER_HOUR) / SECONDS_PER_HOUR
        values[:3] = (round(count * fraction) for count in values[:3])
        points[number, start] = Point(start, *values)

    oldest = database.execute("SELECT rowid, time FROM windows ORDER BY rowid").fetchone()
    query = """SELECT status, score, threshold, level_db, machine, time FROM windows
        WHERE time >= ? AND time < ?"""
    for hour in {*map(floor_to_hour, period), *find_last_hour(database)} if oldest else ():
        is_pruned = oldest[0] > 1 and oldest[1] > hour
        rows_by_machine = defaultdict(list)
        for row in database.execute(query, (hour, hour + SECONDS_PER_HOUR)):
            rows_by_machine[row[-2]].append(row)
        for number, all_rows in rows_by_machine.items():
            if not (is_pruned and (number, hour) in points):
                points.pop((number, hour), None)
                if rows := [row for row in all_rows if period.since <= row[-1] < period.until]:
                    points[number, hour] = Point(hour, *summarize_windows(rows))

    hours_by_machine = defaultdict(list)
    for (number, _), point in sorted(points.items()):
        hours_by_machine[number].append(point)
    return hours_by_machine


def compute_coverage(
    database: sqlite3.Connection, number: int, hours: list[Point], period: Period
) -> Coverage:
    """Return the seconds of audio in `hours`, those of the machine `number`."""
    query = "SELECT since, window_seconds FROM models WHERE machine = ? ORDER BY since"
    models = database.execute(query, [number]).fetchall()
    model_times, estimated_seconds = [since for since, _ in models], None
    judged = anomalous = no_verdict = 0.0
    for hour in hours:
        index = bisect.bisect(model_times, hour.start + SECONDS_PER_HOUR) - 1
        if index < 0 or (window_seconds := models[index][1]) is None:
            estimated_seconds = estimated_seconds or _estimate_window_seconds(
                database, number, hours
            )
            window_seconds = estimated_seconds
        # Windows overlap after a restart of the source, and a pipe can be faster than real time.
        max_seconds = period.compute_overlap(hour.start, hour.start + SECONDS_PER_HOUR)
        window_seconds = min(window_seconds, max_seconds / max(hour.windows, 1))
        judged += (hour.windows - hour.no_verdict) * window_seconds
        anomalous += hour.anomalous * window_seconds
        no_verdict += hour.no_verdict * window_seconds
    return Coverage(judged, anomalous, no_verdict)


def count_unjudged_statuses(
    database: sqlite3.Connection, period: Period
) -> dict[int, Counter[str]]:
    """Return the number of stored windows of each status that is no verdict, by machine number."""
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    query = """SELECT machine, status, count(*) FROM windows
        WHERE time >= ? AND time < ? AND score IS NULL GROUP BY machine, status"""
    for number, status, count in database.execute(query, period):
        counts[number][status] = count
    return counts


def _estimate_window_seconds(
    database: sqlite3.Connection, number: int, hours: list[Point]
) -> float:
    """Return the window length of a model for which an earlier release stored none."""
    query = "SELECT time FROM windows WHERE machine = ? ORDER BY rowid LIMIT ?"
    times = [time for (time,) in database.execute(query, (number, _SPACING_SAMPLE_COUNT))]
    spacings = [later - earlier for earlier, later in itertools.pairwise(times) if later > earlier]
    if spacings:
        return float(median(spacings))
    return SECONDS_PER_HOUR / max(1, *(hour.windows for hour in hours))

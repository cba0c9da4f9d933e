"""Reads the history."""

import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from statistics import median
from typing import Any

from asd_edge.gateway.trend import SECONDS_PER_HOUR, floor_to_hour
from asd_edge.service.history.connection import HistoryConnector
from asd_edge.service.history.database import decode_event
from asd_edge.service.history.paging import Page, PageRequest, select_page
from asd_edge.service.history.records import (
    ALARM_COLUMNS,
    Alarm,
    MachineRecord,
    Point,
    decode_alarm,
    find_alarm,
    find_machine,
    read_alarms,
    read_machine_state,
)
from asd_edge.service.history.retention import summarize_windows
from asd_edge.service.history.timeline import IS_ANSWERED_SQL, TimelineEntry, read_entries
from asd_edge.service.reports import Event
from asd_edge.service.state import ModelChange

_MAX_WINDOW_QUERY_SECONDS = 2 * 86_400
_WINDOWS_QUERY = """SELECT status, score, threshold, level_db, time, speed FROM windows
    WHERE time >= ? AND time <= ? AND machine = ?"""


class HistoryQueries(HistoryConnector):
    """The methods of `History` that change nothing."""

    def machines(self) -> list[MachineRecord]:
        """Return the machines that the gateway watched when it last started."""
        with self._open_database() as database:
            query = "SELECT name, machine_id, latest FROM machines WHERE is_watched ORDER BY number"
            return [
                MachineRecord(
                    name, machine_id, read_machine_state(database, name), json.loads(latest)
                )
                for name, machine_id, latest in database.execute(query).fetchall()
            ]

    def series(self, machine: str, since: float, until: float, points: int = 500) -> list[Point]:
        """Return a machine's scores and levels over time.

        Args:
            machine: The machine's name.
            since: The start of the span.
            until: The end of the span.
            points: The approximate maximum count. Where only hours are kept, there are fewer.

        Returns:
            A point for each step of time that has windows, in order.
        """
        step_seconds = max((until - since) / points, 1e-3)
        with self._open_database() as database:
            number = find_machine(database, machine)[0]
            # Points before `split_time` come from `hours`, and later ones from `windows`.
            # Pruning goes by arrival, and a wrong clock can give a later window any time.
            oldest, newest = database.execute(
                """SELECT (SELECT time FROM windows ORDER BY rowid LIMIT 1),
                (SELECT time FROM windows ORDER BY rowid DESC LIMIT 1)"""
            ).fetchone()
            if oldest is None:
                split_time = math.inf
            elif until - since > _MAX_WINDOW_QUERY_SECONDS:
                split_time = floor_to_hour(newest)
            else:
                is_unpruned = database.execute("SELECT min(rowid) = 1 FROM windows").fetchone()[0]
                split_time = floor_to_hour(oldest) + (0 if is_unpruned else SECONDS_PER_HOUR)
            hours = database.execute(
                """SELECT min(start), sum(windows), sum(anomalous), sum(no_verdict), avg(score),
                max(max_score), avg(threshold), avg(level_db) FROM hours
                WHERE machine = ?1 AND start > ?2 - ?5 AND start < ?3
                GROUP BY CAST((start - ?2 + ?5) / ?4 AS INTEGER) ORDER BY 1""",
                (number, since, min(split_time, until), step_seconds, SECONDS_PER_HOUR),
            ).fetchall()
            rows_by_step = defaultdict(list)
            for row in database.execute(
                f"{_WINDOWS_QUERY} ORDER BY time",
                (max(split_time, since), until, number),
            ):
                rows_by_step[(row[4] - since) // step_seconds].append(row)
        return [Point(*row) for row in hours] + list(map(_build_point, rows_by_step.values()))

    def has_all_windows(self, since: float) -> bool:
        """Return whether no window from `since` on has been pruned."""
        with self._open_database() as database:
            oldest = database.execute("SELECT rowid, time FROM windows ORDER BY rowid").fetchone()
            return not oldest or oldest[0] == 1 or oldest[1] <= since

    def read_windows(self, machine: str, since: float, until: float) -> list[tuple[str, Point]]:
        """Return (status, point) for each stored window of `machine` in the span, in order."""
        with self._open_database() as database:
            query = f"{_WINDOWS_QUERY} ORDER BY time"
            rows = database.execute(query, (since, until, find_machine(database, machine)[0]))
            return [_decode_window(row) for row in rows]

    def read_window_page(self, machine: str, request: PageRequest) -> Page[tuple[str, Point]]:
        """Return a page of (status, point) for the stored windows of `machine`, oldest first."""
        query = """SELECT status, score, threshold, level_db, time AS end_time, speed, time,
            rowid AS number FROM windows WHERE machine = ?"""
        with self._open_database() as database:
            page = select_page(database, query, [find_machine(database, machine)[0]], request)
        return Page([_decode_window(row) for row in page.items], page.next_cursor)

    def read_hour_page(self, machine: str, request: PageRequest) -> Page[Point]:
        """Return a page of the finished hours of `machine`, oldest first."""
        query = f"""SELECT {", ".join(Point._fields[:-1])}, start AS time, 0 AS number FROM hours
            WHERE machine = ?"""
        with self._open_database() as database:
            page = select_page(database, query, [find_machine(database, machine)[0]], request)
        return Page([Point(*row[:-2]) for row in page.items], page.next_cursor)

    def find_statuses(self, machine: str, spans: Iterable[tuple[float, float]]) -> list[str | None]:
        """Return the status of the first window in each (since, until), or None if it is pruned."""
        with self._open_database() as database:
            number, query = (
                find_machine(database, machine)[0],
                f"{_WINDOWS_QUERY} ORDER BY time LIMIT 1",
            )
            rows = [database.execute(query, (*span, number)).fetchone() for span in spans]
            return [row and row[0] for row in rows]

    def hourly_scores(self, since: float) -> dict[str, list[tuple[float, float | None]]]:
        """Return (start, median score) of each finished hour from `since` on, by machine name."""
        with self._open_database() as database:
            query = "SELECT start, score FROM hours WHERE machine = ? AND start >= ? ORDER BY start"
            return {
                name: database.execute(query, (number, since)).fetchall()
                for number, name in database.execute("SELECT number, name FROM machines").fetchall()
            }

    def events(
        self, machine: str | None = None, since: float = 0, limit: int = 1000
    ) -> list[Event]:
        """Return up to `limit` events from `since` on, newest first; by default of all machines."""
        with self._open_database() as database:
            where, values = _build_machine_filter(database, machine)
            query = f"SELECT line FROM events WHERE {where} time >= ? ORDER BY number DESC LIMIT ?"
            return [
                decode_event(row[0]) for row in database.execute(query, [*values, since, limit])
            ]

    def models(self, machine: str) -> list[ModelChange]:
        """Return the models that have scored `machine`, oldest first."""
        with self._open_database() as database:
            query = "SELECT since, version, path, engine FROM models WHERE machine = ?"
            rows = database.execute(query, [find_machine(database, machine)[0]])
            return [ModelChange(*row) for row in rows]

    def alarms(
        self,
        machine: str | None = None,
        since: float = 0,
        limit: int = 1000,
        *,
        only_unanswered: bool = False,
    ) -> list[Alarm]:
        """Return up to `limit` alarms active at or after `since`: active ones, then the newest."""
        with self._open_database() as database:
            where, values = _build_machine_filter(database, machine)
            where += " coalesce(cleared_at >= ?, 1)"
            where += f" AND NOT {IS_ANSWERED_SQL}" if only_unanswered else ""
            order = "cleared_at IS NOT NULL, raised_at DESC"
            return read_alarms(database, f"{where} ORDER BY {order} LIMIT ?", *values, since, limit)

    def read_alarm_page(
        self,
        request: PageRequest,
        machine: str | None = None,
        is_active: bool | None = None,
        is_answered: bool | None = None,
    ) -> Page[Alarm]:
        """Return a page of alarms by `raised_at`, newest first. A filter of None passes all."""
        with self._open_database() as database:
            where, values = _build_machine_filter(database, machine)
            query = f"""SELECT {ALARM_COLUMNS}, raised_at AS time, rowid AS number FROM alarms
                WHERE {where} coalesce((cleared_at IS NULL) = ?, 1)
                AND coalesce({IS_ANSWERED_SQL} = ?, 1)"""
            page = select_page(
                database, query, [*values, is_active, is_answered], request, is_newest_first=True
            )
            return Page([decode_alarm(row[:-2]) for row in page.items], page.next_cursor)

    def alarm(self, alarm_id: str) -> Alarm:
        """Return the alarm `alarm_id`, or raise a `DataError`."""
        with self._open_database() as database:
            return find_alarm(database, alarm_id)

    def count_unanswered(self) -> int:
        """Return the number of alarms, active or cleared, on which no operator has acted."""
        with self._open_database() as database:
            query = f"SELECT count(*) FROM alarms WHERE NOT {IS_ANSWERED_SQL}"
            return int(database.execute(query).fetchone()[0])

    def read_timeline(self, alarm_id: str) -> list[TimelineEntry]:
        """Return all that has happened to the alarm, oldest first."""
        return self.read_timelines([self.alarm(alarm_id)])[0]

    def read_timelines(self, alarms: Iterable[Alarm]) -> list[list[TimelineEntry]]:
        """Return the timeline of each of `alarms`."""
        with self._open_database() as database:
            return [
                [TimelineEntry("raised", alarm.raised_at, False), *read_entries(database, alarm.id)]
                for alarm in alarms
            ]


def _decode_window(row: tuple[Any, ...]) -> tuple[str, Point]:
    """Decode a row that starts with the columns of `_WINDOWS_QUERY`."""
    return row[0], _build_point([row])


def _build_point(rows: list[Any]) -> Point:
    """Return the summary of `rows`, which start with the columns of `_WINDOWS_QUERY`."""
    speeds = [row[5] for row in rows if row[5] is not None]
    return Point(rows[0][4], *summarize_windows(rows), median(speeds) if speeds else None)


def _build_machine_filter(database: sqlite3.Connection, name: str | None) -> tuple[str, list[str]]:
    """Return (SQL prefix, parameters) that select the machine `name`, or all if it is None."""
    return ("", []) if name is None else ("machine = ? AND", [find_machine(database, name)[1]])

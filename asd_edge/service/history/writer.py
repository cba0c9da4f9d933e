"""Writes windows, events and machine snapshots to the history, one batch per transaction."""

import json
import sqlite3
import time
from collections import deque
from collections.abc import Mapping, Sequence

from asd_edge.gateway.trend import floor_to_hour
from asd_edge.service.history import retention
from asd_edge.service.history.database import begin_transaction, insert_alarm, insert_event
from asd_edge.service.history.fleet_changes import store_new_names
from asd_edge.service.reports import Event, Report, WindowReport, to_finite_or_none
from asd_edge.service.state import MachineSnapshot

_URGENT_WINDOW_COUNT = 20_000
_MAX_BATCH_ITEMS = 100_000
_WindowRow = tuple[str, float, str, float | None, float, float | None, float | None]


class WriteBatch:
    """Data that is not written yet. Beyond `_MAX_BATCH_ITEMS` of a kind, the oldest is dropped."""

    def __init__(self) -> None:
        self.window_rows: deque[_WindowRow] = deque(maxlen=_MAX_BATCH_ITEMS)
        """The columns of `windows`, with the machine's name in place of its number."""
        self.events: deque[Event] = deque(maxlen=_MAX_BATCH_ITEMS)
        self.delivery_acks: deque[tuple[str, str]] = deque(maxlen=_MAX_BATCH_ITEMS)
        """(destination, event ID)"""
        self.latest_windows: dict[str, WindowReport] = {}

    @property
    def is_urgent(self) -> bool:
        """Whether to write now. Windows alone are batched, to limit the wear on an SD card."""
        has_many_windows = len(self.window_rows) >= _URGENT_WINDOW_COUNT
        return bool(self.events or self.delivery_acks) or has_many_windows

    def add_report(self, report: Report) -> None:
        if isinstance(report, Event):
            self.events.append(report)
            return
        reading = report.reading
        score, level_db = to_finite_or_none(reading.score), to_finite_or_none(reading.level_db)
        values = reading.status.value, score, reading.threshold, level_db, reading.speed
        self.window_rows.append((report.machine, report.time, *values))
        self.latest_windows[report.machine] = report

    def extend(self, newer: "WriteBatch") -> None:
        self.window_rows += newer.window_rows
        self.events += newer.events
        self.delivery_acks += newer.delivery_acks
        self.latest_windows |= newer.latest_windows


class HistoryWriter:
    """Holds the unwritten data, and what it must remember between transactions."""

    def __init__(self) -> None:
        self.batch = WriteBatch()
        """The data to write. A write that fails leaves it unchanged."""
        self.new_names: Mapping[str, str] = {}
        """The machines that the next write renames, by old name."""
        self._machine_numbers: dict[str, int] = {}
        self._unaggregated_hours: set[int] = set()

    def write_batch(
        self,
        database: sqlite3.Connection,
        snapshots: Mapping[str, MachineSnapshot],
        destinations: Sequence[str],
        *,
        is_new_connection: bool,
        is_last: bool,
    ) -> None:
        """Write `batch` and `snapshots` in one transaction.

        Args:
            database: The open history.
            snapshots: The state of each machine after `batch`, by name.
            destinations: The names of the outputs that have an outbox.
            is_new_connection: Whether to register the machines, their active alarms and
                `destinations` first. The file may be a new one.
            is_last: Whether to aggregate the current hour too.
        """
        batch = self.batch
        with begin_transaction(database):
            if is_new_connection:
                self._register_gateway(database, snapshots, destinations)
            rows = [(self._machine_numbers[row[0]], *row[1:]) for row in batch.window_rows]
            database.executemany("INSERT INTO windows VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
            retention.merge_into_hours(database, rows)
            for event in batch.events:
                insert_event(database, event)
            database.executemany(
                "DELETE FROM outbox WHERE destination = ? AND event = ?", batch.delivery_acks
            )
            self._write_snapshots(database, snapshots)
            hours = self._unaggregated_hours | {floor_to_hour(row[1]) for row in batch.window_rows}
            unfinished_hours = set() if is_last else hours & {floor_to_hour(time.time())}
            if hours != unfinished_hours:
                retention.aggregate_hours(database, hours - unfinished_hours)
                retention.prune_rows(database)
        self.batch, self._unaggregated_hours = WriteBatch(), unfinished_hours
        self.new_names = {}

    def _register_gateway(
        self,
        database: sqlite3.Connection,
        snapshots: Mapping[str, MachineSnapshot],
        destinations: Sequence[str],
    ) -> None:
        store_new_names(database, self.new_names)
        database.execute("UPDATE machines SET is_watched = 0")
        for name, snapshot in snapshots.items():
            database.execute(
                """INSERT INTO machines VALUES (NULL, ?1, ?2, 1, ?3, NULL, 'null')
                ON CONFLICT (name) DO UPDATE SET machine_id = ?2, is_watched = 1""",
                (name, snapshot.machine_id, snapshot.state.muted_until),
            )
            if snapshot.active_alarm:
                insert_alarm(database, snapshot.active_alarm)
        self._machine_numbers = dict(database.execute("SELECT name, number FROM machines"))
        database.execute("DELETE FROM destinations")
        database.executemany("INSERT INTO destinations VALUES (?)", zip(destinations))
        # A gateway that was killed did not aggregate its last hour.
        retention.aggregate_hours(database, retention.find_last_hour(database))

    def _write_snapshots(
        self, database: sqlite3.Connection, snapshots: Mapping[str, MachineSnapshot]
    ) -> None:
        for name, snapshot in snapshots.items():
            number, latest = self._machine_numbers[name], self.batch.latest_windows.get(name)
            state_json = json.dumps(snapshot.state.to_record())
            database.execute(
                "UPDATE machines SET state = ?, latest = coalesce(?, latest) WHERE number = ?",
                (state_json, latest and json.dumps(latest.to_record()), number),
            )
            database.execute(
                """INSERT INTO models SELECT ?1, ?2, ?3, ?4, ?5, ?6 WHERE ?3 IS NOT
                (SELECT version FROM models WHERE machine = ?1 ORDER BY rowid DESC)""",
                (number, *snapshot.model, snapshot.window_seconds),
            )
            database.execute(  # For a row of an earlier schema.
                """UPDATE models SET window_seconds = ?
                WHERE machine = ? AND version = ? AND window_seconds IS NULL""",
                (snapshot.window_seconds, number, snapshot.model.version),
            )

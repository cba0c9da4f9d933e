"""Reads what a gateway needs from the history in order to resume."""

import sqlite3
import time
from collections import defaultdict
from typing import NamedTuple

from asd_edge.gateway.trend import floor_to_hour
from asd_edge.service.history.database import decode_event, detect_corrupt_rows
from asd_edge.service.history.records import decode_raised_event, read_machine_state
from asd_edge.service.reports import Event
from asd_edge.service.state import SavedMachine


class SavedHistory(NamedTuple):
    machines: dict[str, SavedMachine]
    undelivered_events: dict[str, list[Event]]
    """By the name of the output, oldest first."""
    last_event_number: int
    """`machines` includes the effect of every command up to this row of `events`."""


def load_history(database: sqlite3.Connection) -> SavedHistory:
    """Return the previous run's state. Raises `sqlite3.DatabaseError` if a row is corrupt."""
    machines, undelivered_events = {}, defaultdict(list)
    with detect_corrupt_rows(database):
        database.execute("BEGIN")  # One read transaction, so that no concurrent command is lost.
        query = "SELECT machine, line FROM alarms WHERE cleared_at IS NULL"
        active_alarms = [decode_raised_event(*row) for row in database.execute(query)]
        for number, name in database.execute("SELECT number, name FROM machines").fetchall():
            state = read_machine_state(database, name)
            # Hours after the current one count too, since the clock may not be set yet.
            hourly_scores = database.execute(
                """SELECT start, score FROM hours WHERE machine = ? AND start >= ? AND start != ?
                AND score IS NOT NULL ORDER BY start""",
                (number, state.trend_since, floor_to_hour(time.time())),
            ).fetchall()
            raised_events = [raised for raised in active_alarms if raised.machine == name]
            machines[name] = SavedMachine(state, raised_events, hourly_scores)
        query = "SELECT destination, line FROM outbox JOIN events ON id = event ORDER BY number"
        for destination, event_json in database.execute(query):
            undelivered_events[destination].append(decode_event(event_json))
        query = "SELECT coalesce(max(number), 0) FROM events"
        (last_event_number,) = database.execute(query).fetchone()
    return SavedHistory(machines, undelivered_events, last_event_number)

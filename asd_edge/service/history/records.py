"""The history's alarms, machines and points, and their lookup in an open database."""

import json
import sqlite3
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from asd_edge.errors import AsdEdgeError, NotFoundError
from asd_edge.names import require_name
from asd_edge.service.history.database import decode_event
from asd_edge.service.history.timeline import IS_ANSWERED_SQL
from asd_edge.service.reports import Event, Record, format_iso_time
from asd_edge.service.state import MachineState

_EVENT_ONLY_KEYS = ("time", "event", "id", "alarm_id")
ALARM_COLUMNS = f"""id, machine, raised_at, cleared_at, acknowledged_at, label, note, taught, line,
    {IS_ANSWERED_SQL}"""
Label = Literal["real", "false"]


@dataclass(frozen=True)
class Alarm:
    id: str
    machine: str
    raised_at: float
    cleared_at: float | None
    acknowledged_at: float | None
    label: Label | None
    note: str | None
    """The latest. `History.read_timeline` has them all."""
    taught: str | None
    """The ID of the undo step that enrolled this alarm's audio as normal."""
    raised: Event
    """The `alarm_raised` event, with the score, explanation, clip and model version."""
    is_answered: bool
    """Whether an operator has acted on it in any way."""

    def to_record(self) -> Record:
        times = {
            "raised_at": self.raised_at,
            "cleared_at": self.cleared_at,
            "acknowledged_at": self.acknowledged_at,
        }
        details = {k: v for k, v in self.raised.to_record().items() if k not in _EVENT_ONLY_KEYS}
        return {
            "id": self.id,
            **{name: time and format_iso_time(time) for name, time in times.items()},
            "label": self.label,
            "note": self.note,
            **details,
        }


@dataclass(frozen=True)
class MachineRecord:
    name: str
    machine_id: str
    state: MachineState
    latest: Record | None
    """The record of its last stored window. While the gateway runs, it is up to a minute old."""


class Point(NamedTuple):
    """The window counts from the Unix time `start` on. `score` and `level_db` are medians."""

    start: float
    windows: int
    anomalous: int
    no_verdict: int
    score: float | None
    max_score: float | None
    threshold: float | None
    level_db: float | None
    speed: float | None = None
    """A median too. Hours have none."""


def read_alarms(database: sqlite3.Connection, where: str, *values: object) -> list[Alarm]:
    """Return the alarms that match the SQL condition `where`, with the parameters `values`."""
    rows = database.execute(f"SELECT {ALARM_COLUMNS} FROM alarms WHERE {where}", values)
    return [decode_alarm(row) for row in rows]


def decode_alarm(row: tuple[Any, ...]) -> Alarm:
    """Decode a row of `ALARM_COLUMNS`."""
    fields: Any = (*row[:-2], decode_raised_event(row[1], row[-2]), bool(row[-1]))
    return Alarm(*fields)


def decode_raised_event(machine: str, event_json: str) -> Event:
    """Return an `alarm_raised` event with the current name `machine`, which may be a new one."""
    return replace(decode_event(event_json), machine=machine)


def read_machine_state(database: sqlite3.Connection, name: str) -> MachineState:
    """Return the stored state of the machine `name`, with later operator commands applied."""
    state_json, muted_until, alarm_id = database.execute(
        """SELECT state, muted_until,
        (SELECT id FROM alarms WHERE machine = name AND cleared_at IS NULL)
        FROM machines WHERE name = ?""",
        [name],
    ).fetchone()
    return MachineState.from_record(json.loads(state_json), alarm_id, muted_until)


def find_alarm(database: sqlite3.Connection, alarm_id: str) -> Alarm:
    if not (alarms := read_alarms(database, "id = ?", alarm_id.strip().lower())):
        raise NotFoundError(f"there is no alarm {alarm_id!r}")
    return alarms[0]


def find_machine(database: sqlite3.Connection, name: str) -> tuple[int, str, str, float | None]:
    """Return (number, name, machine ID, end of its mute) of the machine that `name` matches."""
    query = "SELECT number, name, machine_id, muted_until FROM machines"
    rows_by_name: dict[str, tuple[int, str, str, float | None]]
    rows_by_name = {row[1]: row for row in database.execute(query)}
    try:
        return rows_by_name[require_name(name, rows_by_name, "machine")]
    except AsdEdgeError as error:
        raise NotFoundError(*error.args) from None

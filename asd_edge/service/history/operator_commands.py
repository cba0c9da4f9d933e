"""Stores operator commands and signals, which `command_inbox` delivers to the gateway."""

import sqlite3
import sys
import time

from asd_edge.errors import ConfigError
from asd_edge.gateway.events import EventKind
from asd_edge.service.history.connection import HistoryConnector
from asd_edge.service.history.database import insert_event
from asd_edge.service.history.records import Alarm, Label, find_alarm, find_machine, read_alarms
from asd_edge.service.history.timeline import (
    EntryKind,
    TimelineEntry,
    append_entry,
    normalize_author,
    read_entries,
)
from asd_edge.service.reports import Event
from asd_edge.service.signals.base import SignalKind

MAX_MUTE_SECONDS = 90 * 86_400
MAX_NOTE_LENGTH = 10_000


class OperatorCommands(HistoryConnector):
    """The methods of `History` that write."""

    def acknowledge(self, alarm_id: str, author: str | None = None) -> None:
        """Record that an operator has seen the alarm. It stays active."""
        with self._open_transaction() as database:
            if (alarm := find_alarm(database, alarm_id)).acknowledged_at is None:
                _insert_alarm_command(database, alarm, EventKind.ALARM_ACKNOWLEDGED, None, author)

    def clear(self, alarm_id: str, author: str | None = None) -> None:
        """Clear the alarm. A fault that persists raises a new one."""
        with self._open_transaction() as database:
            if (alarm := find_alarm(database, alarm_id)).cleared_at is None:
                kind = EventKind.ALARM_CLEARED
                _insert_alarm_command(database, alarm, kind, "cleared by hand", author)

    def set_note(self, alarm_id: str, note: str, author: str | None = None) -> None:
        """Make `note` the alarm's latest. Earlier notes stay in its timeline."""
        if len(note) > MAX_NOTE_LENGTH:
            raise ConfigError(f"note has {len(note)} characters; the limit is {MAX_NOTE_LENGTH}")
        text = note.encode(errors="replace").decode() or None
        with self._open_transaction() as database:
            alarm = find_alarm(database, alarm_id)
            database.execute("UPDATE alarms SET note = ? WHERE id = ?", (text, alarm.id))
            entries = read_entries(database, alarm.id)
            notes = [entry for entry in entries if entry.kind == "note"]
            latest = (notes[-1].text, notes[-1].author) if notes else None
            if text and (text, normalize_author(author)) != latest:  # As after a double click.
                _record_action(database, alarm, "note", author, text)

    def set_label(self, alarm_id: str, label: Label | None, author: str | None = None) -> None:
        """Label the alarm as a real fault or a false positive. This changes no model."""
        if label not in ("real", "false", None):
            raise ConfigError(f"label must be real or false, not {label!r}")
        with self._open_transaction() as database:
            if (alarm := find_alarm(database, alarm_id)).label != label:
                statement = "UPDATE alarms SET label = ?, taught = NULL WHERE id = ?"
                database.execute(statement, (label, alarm.id))
                _record_action(database, alarm, "labelled", author, label)

    def set_taught(self, alarm_id: str, change: str, author: str | None = None) -> None:
        """Record that the undo step with the ID `change` enrolled the alarm's audio."""
        with self._open_transaction() as database:
            alarm = find_alarm(database, alarm_id)
            database.execute("UPDATE alarms SET taught = ? WHERE id = ?", (change, alarm.id))
            _record_action(database, alarm, "taught", author)

    def reset_taught(self, change: str, author: str | None = None) -> None:
        """Unlabel the alarm that the undone step `change` came from, if there is one."""
        with self._open_transaction() as database:
            alarms = read_alarms(database, "taught = ?", change)
            reset = "UPDATE alarms SET taught = NULL, label = NULL WHERE taught = ?"
            database.execute(reset, [change])
            for alarm in alarms:
                _record_action(database, alarm, "undone", author)

    def mute(self, machine: str, until: float, author: str | None = None) -> None:
        """Make `machine` raise and clear nothing before the time `until`. It is still scored."""
        if not 0 < (seconds := until - time.time()) <= MAX_MUTE_SECONDS:
            raise ConfigError(
                f"a mute must end within the next {MAX_MUTE_SECONDS // 86_400} days, not in "
                f"{seconds / 86_400:.4g} days"
            )
        self._set_mute(machine, until, author)

    def unmute(self, machine: str, author: str | None = None) -> None:
        self._set_mute(machine, None, author)

    def set_running(self, machine: str, is_running: bool) -> None:
        """Set the running signal of `machine`. False expires after an hour unless it is repeated.

        The gateway ignores it if the config names a source for that signal, as in `set_speed`.
        """
        self._set_signal(machine, "running", float(is_running))

    def set_speed(self, machine: str, speed: float | None) -> None:
        """Set the speed of `machine`, None if unknown. It lasts for `speed_timeout_seconds`.

        The gateway ignores it if the config names a source for that signal, which
        `MachineSettings.get_signal_key` tells.
        """
        if speed is not None and not 0 <= speed <= sys.float_info.max:
            raise ConfigError(f"speed must be a finite number of at least 0, not {speed!r}")
        self._set_signal(machine, "speed", None if speed is None else float(speed))

    def _set_signal(self, machine: str, kind: SignalKind, value: float | None) -> None:
        with self._open_database() as database:
            # No fsync for each update, which would wear an SD card. A lost value is only stale.
            database.execute("PRAGMA synchronous = NORMAL")
            row = find_machine(database, machine)[0], kind, value, time.time()
            database.execute("INSERT OR REPLACE INTO signals VALUES (NULL, ?, ?, ?, ?)", row)

    def _set_mute(self, machine: str, until: float | None, author: str | None) -> None:
        with self._open_transaction() as database:
            _, name, machine_id, muted_until = find_machine(database, machine)
            if until != muted_until:
                kind = EventKind.UNMUTED if until is None else EventKind.MUTED
                event = Event(kind, time.time(), machine=name, machine_id=machine_id, until=until)
                insert_event(database, event, is_command=True, author=author)


def _record_action(
    database: sqlite3.Connection,
    alarm: Alarm,
    kind: EntryKind,
    author: str | None,
    text: str | None = None,
) -> None:
    append_entry(database, alarm.id, TimelineEntry(kind, time.time(), True, author, text))


def _insert_alarm_command(
    database: sqlite3.Connection,
    alarm: Alarm,
    kind: EventKind,
    message: str | None,
    author: str | None,
) -> None:
    event = Event(
        kind,
        time.time(),
        machine=alarm.machine,
        machine_id=alarm.raised.machine_id,
        path=alarm.raised.path,
        alarm_id=alarm.id,
        message=message,
    )
    insert_event(database, event, is_command=True, author=author)

"""The SQLite file and its tables. Times are Unix times."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from asd_edge.errors import DataError
from asd_edge.gateway.events import EventKind
from asd_edge.service.history.timeline import EntryKind, TimelineEntry, append_entry
from asd_edge.service.reports import Event, format_iso_time
from asd_edge.storage import create_file

FILE_NAME = "history.sqlite"

# Step n takes a file from schema version n to n + 1. A released step never changes.
_MIGRATIONS = (
    (
        """CREATE TABLE machines (
            number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, machine_id TEXT,
            is_watched INTEGER, muted_until REAL, state TEXT, latest TEXT)""",
        """CREATE TABLE models (
            machine INTEGER, since REAL, version TEXT, path TEXT, engine TEXT)""",
        # In the order of arrival, so that a write touches few pages.
        """CREATE TABLE windows (
            machine INTEGER, time REAL, status TEXT, score REAL, threshold REAL, level_db REAL)""",
        "CREATE INDEX windows_by_time ON windows (time)",
        """CREATE TABLE hours (
            machine INTEGER, start INTEGER, windows INTEGER, anomalous INTEGER, no_verdict INTEGER,
            score REAL, max_score REAL, threshold REAL, level_db REAL,
            PRIMARY KEY (machine, start)) WITHOUT ROWID""",
        """CREATE TABLE events (
            number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, time REAL,
            machine TEXT, kind TEXT, is_by_hand INTEGER, line TEXT)""",
        "CREATE INDEX events_by_machine ON events (machine, time)",
        """CREATE TABLE alarms (
            id TEXT PRIMARY KEY, machine TEXT, raised_at REAL, cleared_at REAL,
            acknowledged_at REAL, label TEXT, note TEXT, taught TEXT, line TEXT)""",
        "CREATE INDEX alarms_by_machine ON alarms (machine, raised_at)",
        "CREATE TABLE destinations (name TEXT PRIMARY KEY)",
        """CREATE TABLE outbox (
            destination TEXT, event TEXT, PRIMARY KEY (destination, event)) WITHOUT ROWID""",
    ),
    # The timeline. The columns of `alarms` remain as the state after its last entry.
    (
        """CREATE TABLE timeline (
            number INTEGER PRIMARY KEY, alarm TEXT NOT NULL, kind TEXT NOT NULL, time REAL,
            is_by_hand INTEGER, author TEXT, text TEXT)""",
        "CREATE INDEX timeline_by_alarm ON timeline (alarm, is_by_hand)",
        """INSERT INTO timeline (alarm, kind, time, is_by_hand, text)
        SELECT id, 'acknowledged', acknowledged_at AS time, 1, NULL
            FROM alarms WHERE acknowledged_at IS NOT NULL
        UNION ALL SELECT id, 'cleared', cleared_at,
            (SELECT is_by_hand FROM events
                WHERE machine = alarms.machine AND time = cleared_at AND kind = 'alarm_cleared'),
            NULL FROM alarms WHERE cleared_at IS NOT NULL
        UNION ALL SELECT alarms.id, kind, time, is_by_hand,
            CASE WHEN json_valid(events.line) THEN json_extract(events.line, '$.until') END
            FROM alarms JOIN events USING (machine) WHERE kind IN ('muted', 'unmuted')
            AND time >= raised_at AND time <= coalesce(cleared_at, 1e99)
        ORDER BY time""",
        """INSERT INTO timeline (alarm, kind, is_by_hand, text)
        SELECT id, 'labelled', 1, label FROM alarms WHERE label IS NOT NULL
        UNION ALL SELECT id, 'taught', 1, NULL FROM alarms WHERE taught IS NOT NULL
        UNION ALL SELECT id, 'note', 1, note FROM alarms WHERE note IS NOT NULL""",
    ),
    # The latest value of each signal that a command has set. Each update gets a new `number`.
    (
        """CREATE TABLE signals (
            number INTEGER PRIMARY KEY AUTOINCREMENT, machine INTEGER, kind TEXT, value REAL,
            time REAL, UNIQUE (machine, kind))""",
    ),
    ("ALTER TABLE windows ADD COLUMN speed REAL",),
    ("ALTER TABLE models ADD COLUMN window_seconds REAL",),
)
SCHEMA_VERSION = len(_MIGRATIONS)


def open_database(state_dir: Path, timeout_seconds: float) -> sqlite3.Connection:
    """Open or create the history, and migrate it. `timeout_seconds` limits a wait for a lock."""
    path = state_dir / FILE_NAME
    if not path.exists():
        create_file(path)
    database = sqlite3.connect(path, timeout=timeout_seconds, isolation_level=None)
    try:
        version = _check_schema_version(database, path)
        # With a write-ahead log, a reader never blocks the gateway.
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute("PRAGMA journal_size_limit = 8000000")
        if version < SCHEMA_VERSION:
            _migrate_database(database)
    except BaseException:
        database.close()
        raise
    return database


def open_database_for_reading(state_dir: Path, timeout_seconds: float) -> sqlite3.Connection:
    """Like `open_database`, but also on a full or read-only disk, where WAL mode fails.

    There the file is not migrated, so query only the tables of schema version 1.
    """
    try:
        return open_database(state_dir, timeout_seconds)
    except sqlite3.OperationalError:
        path = (state_dir / FILE_NAME).absolute()
        if not path.exists() or _has_pending_log(path):
            raise
        database = sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True, isolation_level=None)
        if not 1 <= _read_schema_version(database) <= SCHEMA_VERSION:
            database.close()
            raise
        return database


@contextmanager
def open_snapshot(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield one consistent state of the history file `path`, with the current schema.

    The file is not migrated, so it may be read-only, or in use by a gateway of an earlier release.
    """
    with ExitStack() as stack:

        def connect(uri: str) -> sqlite3.Connection:
            connection = sqlite3.connect(uri, uri=True, isolation_level=None)
            return stack.enter_context(closing(connection))

        try:
            # Not `ro`, which leaves WAL files behind that the gateway's user may not own.
            database = connect(f"{path.absolute().as_uri()}?mode=rw")
            version = _check_schema_version(database, path)
        except sqlite3.OperationalError:  # WAL mode needs a writable directory.
            if _has_pending_log(path):
                raise
            database = connect(f"{path.absolute().as_uri()}?immutable=1")
            version = _check_schema_version(database, path)
        if version == 0:
            raise DataError(f"{path} is not a gateway's history")
        if version < SCHEMA_VERSION:
            source, database = database, connect("")  # A temporary file.
            source.backup(database)
            _migrate_database(database)
        database.execute("BEGIN")
        yield database


@contextmanager
def begin_transaction(database: sqlite3.Connection) -> Iterator[None]:
    """Take the write lock at once. Commit on leaving the context, or roll back on an error."""
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield


@contextmanager
def detect_corrupt_rows(database: sqlite3.Connection) -> Iterator[None]:
    """Convert a failure to decode a row into `sqlite3.DatabaseError`. SQLite has no checksums."""
    # SQLite's own decoding would raise OperationalError, like a full disk.
    database.text_factory = bytes.decode
    try:
        yield
    except (ValueError, LookupError, TypeError) as error:
        raise sqlite3.DatabaseError(f"a row is damaged ({error})") from error


def insert_event(
    database: sqlite3.Connection, event: Event, is_command: bool = False, author: str | None = None
) -> None:
    """Store `event`, add it to each destination's outbox, and apply it to its alarm or machine.

    `author` is the name of the operator who gave the command, for the alarm's timeline.
    """

    def record_entry(alarm_id: str | None, kind: EntryKind, text: str | None = None) -> None:
        assert alarm_id
        append_entry(database, alarm_id, TimelineEntry(kind, event.time, is_command, author, text))

    database.execute(
        "INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)",
        (event.id, event.time, event.machine, event.kind.value, is_command, _encode_event(event)),
    )
    database.execute("INSERT OR IGNORE INTO outbox SELECT name, ? FROM destinations", [event.id])
    match event.kind:
        case EventKind.ALARM_RAISED:
            insert_alarm(database, event)
        case EventKind.ALARM_CLEARED:
            statement = "UPDATE alarms SET cleared_at = ? WHERE id = ? AND cleared_at IS NULL"
            if database.execute(statement, (event.time, event.alarm_id)).rowcount:
                # The message of an event with a window describes that window, not the clearing.
                has_reason = not is_command and event.start is None
                record_entry(event.alarm_id, "cleared", event.message if has_reason else None)
        case EventKind.ALARM_ACKNOWLEDGED:
            statement = "UPDATE alarms SET acknowledged_at = ? WHERE id = ?"
            database.execute(statement, (event.time, event.alarm_id))
            record_entry(event.alarm_id, "acknowledged")
        case EventKind.MUTED | EventKind.UNMUTED:
            statement = "UPDATE machines SET muted_until = ? WHERE name = ?"
            database.execute(statement, (event.until, event.machine))
            query = "SELECT id FROM alarms WHERE machine = ? AND cleared_at IS NULL"
            for (alarm_id,) in database.execute(query, [event.machine]).fetchall():
                if event.until is None:
                    record_entry(alarm_id, "unmuted")
                else:
                    record_entry(alarm_id, "muted", format_iso_time(event.until))


def insert_alarm(database: sqlite3.Connection, raised: Event) -> None:
    """Store the alarm of the `alarm_raised` event `raised`, unless it is already stored."""
    database.execute(
        "INSERT OR IGNORE INTO alarms (id, machine, raised_at, line) VALUES (?, ?, ?, ?)",
        (raised.alarm_id, raised.machine, raised.time, _encode_event(raised)),
    )


def decode_event(event_json: str) -> Event:
    return Event.from_record(json.loads(event_json))


def _encode_event(event: Event) -> str:
    return json.dumps(event.to_record(), separators=(",", ":"))


def _has_pending_log(path: Path) -> bool:
    """Return whether the file `path` is stale without its write-ahead log."""
    wal_path = path.with_name(f"{path.name}-wal")
    return wal_path.exists() and wal_path.stat().st_size > 0


def _migrate_database(database: sqlite3.Connection) -> None:
    with begin_transaction(database):
        for step in _MIGRATIONS[_read_schema_version(database) :]:
            for statement in step:
                database.execute(statement)
        database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def _check_schema_version(database: sqlite3.Connection, path: Path) -> int:
    """Return the schema version, or raise a `DataError` if it is of a later release."""
    if (version := _read_schema_version(database)) > SCHEMA_VERSION:
        raise DataError(
            f"{path} has schema version {version}, from a later release of asd-edge; "
            f"this one reads up to {SCHEMA_VERSION}, so upgrade to use it"
        )
    return version


def _read_schema_version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])

"""The gateway's output: a report for each window, and one for each event."""

import math
import secrets
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from asd_edge.gateway.events import EventKind
from asd_edge.gateway.stream import Reading
from asd_edge.schema import NUMBER, TEXT, Codec, Key, Schema, allow_null, make_list_codec

Record = dict[str, Any]
"""A report as a JSON object, with ISO 8601 times. The report itself has Unix times."""


@dataclass(frozen=True, slots=True)
class WindowReport:
    """One window of the machine named `machine`. `time` is the Unix time of its end."""

    time: float
    machine: str
    path: str
    reading: Reading
    seconds: float
    """The length of the window."""
    sample_rate: int
    """The rate of `reading.samples`, in Hz."""
    muted: bool
    progress: float | None = None
    """From 0 to 1, during the machine's learning period."""
    has_speed_range: bool = False
    """Whether the machine's scores depend on `reading.speed`."""
    model_version: str | None = None
    """None until the machine has been learnt."""

    def to_record(self) -> Record:
        reading = self.reading
        return {
            "time": format_iso_time(self.time),
            "machine": self.machine,
            "machine_id": reading.machine_id,
            "path": self.path,
            "start": reading.start,
            "score": to_finite_or_none(reading.score),
            "threshold": reading.threshold,
            "status": reading.status.value,
            "alarm": reading.alarm,
            "warning": reading.warning,
            "muted": self.muted,
            "level_db": to_finite_or_none(reading.level_db),
            "speed": reading.speed,
            "message": reading.message,
            "model_version": self.model_version,
        } | ({} if self.progress is None else {"progress": round(self.progress, 4)})


@dataclass(frozen=True, slots=True)
class Event:
    """A field that does not apply to `kind` is None.

    The record omits such fields, except `message`, and `score` if `start` is set.
    """

    kind: EventKind
    time: float
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    """Unchanged when a delivery is retried."""
    machine: str | None = None
    machine_id: str | None = None
    path: str | None = None
    start: float | None = None
    score: float | None = None
    threshold: float | None = None
    speed: float | None = None
    alarm_id: str | None = None
    explanation: tuple[str, ...] | None = None
    clip: str | None = None
    model_version: str | None = None
    until: float | None = None
    """The end of a mute."""
    message: str | None = None

    def to_record(self) -> Record:
        nullable_keys = {"message", "score"} if self.start is not None else {"message"}
        record = EVENT_RECORD.encode(self)
        return {
            key: value for key, value in record.items() if value is not None or key in nullable_keys
        }

    @classmethod
    def from_record(cls, record: Record) -> "Event":
        return cls(**EVENT_RECORD.decode(record, allow_unknown=True))


Report = WindowReport | Event


def format_iso_time(time: float) -> str:
    """Return the Unix time `time` in ISO 8601, in UTC and with milliseconds."""
    return datetime.fromtimestamp(round(time, 3), timezone.utc).isoformat(timespec="milliseconds")


def to_finite_or_none(value: float) -> float | None:
    """Return `value`, or None if it is NaN or infinite, which JSON cannot represent."""
    return value if math.isfinite(value) else None


_TIME = Codec(lambda text: datetime.fromisoformat(text).timestamp(), format_iso_time)
# The keys of an event's JSON, in the outputs and in the history's columns `line`.
EVENT_RECORD = Schema(
    time=Key("time", _TIME),
    kind=Key("event", Codec(EventKind, str)),
    id=Key("id", TEXT),
    machine=Key("machine", TEXT, is_optional=True),
    machine_id=Key("machine_id", TEXT, is_optional=True),
    path=Key("path", TEXT, is_optional=True),
    start=Key("start", NUMBER, is_optional=True),
    score=Key("score", allow_null(NUMBER), is_optional=True),
    threshold=Key("threshold", NUMBER, is_optional=True),
    speed=Key("speed", NUMBER, is_optional=True),
    alarm_id=Key("alarm_id", TEXT, is_optional=True),
    explanation=Key("explanation", make_list_codec(TEXT), is_optional=True),
    clip=Key("clip", TEXT, is_optional=True),
    model_version=Key("model_version", TEXT, is_optional=True),
    until=Key("until", _TIME, is_optional=True),
    message=Key("message", allow_null(TEXT)),
)

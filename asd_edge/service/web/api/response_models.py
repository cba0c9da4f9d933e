"""The responses of the API. Their field names are public, and those of the gateway's JSON lines."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from asd_edge.gateway.run_tracker import PauseStatus
from asd_edge.service.history.records import Label
from asd_edge.service.history.timeline import EntryKind
from asd_edge.service.reports import format_iso_time
from asd_edge.status import Status

_Time = Annotated[
    str,
    BeforeValidator(lambda time: time if isinstance(time, str) else format_iso_time(time)),
    Field(json_schema_extra={"format": "date-time"}),
]
_Score = Annotated[float | None, Field(description="Null if there is no verdict.")]
_NextCursor = Annotated[
    str | None, Field(description="The `cursor` of the next page. Null on the last page.")
]


class _ResponseModel(BaseModel):
    model_config = ConfigDict(defer_build=True, protected_namespaces=())  # For `model_version`.


class Error(_ResponseModel):
    error: str


class Health(_ResponseModel):
    status: Literal["ok"]
    version: str
    machine_count: int


class Window(_ResponseModel):
    time: _Time
    status: Status | PauseStatus
    score: _Score
    threshold: float | None
    level_db: float | None
    speed: float | None
    message: str | None
    progress: float | None = Field(None, description="From 0 to 1, during a learning period.")


class Velocity(_ResponseModel):
    rms_mm_s: float = Field(description="From 10 to 1,000 Hz, over the last window.")
    zone: Literal["A", "B", "C", "D"] | None


class Machine(_ResponseModel):
    name: str
    machine_id: str
    axis: Literal["x", "y", "z"] | None
    condition: str = Field(description="The first of `conditions`.")
    conditions: list[str] = Field(description="As on the page, most severe first.")
    alarm: bool
    warning: bool
    alarm_id: str | None
    muted_until: _Time | None
    latest: Window | None = Field(description="The last window. Null before the first.")
    source_error: str | None
    running: bool
    speed: float | None
    speed_error: str | None
    velocity: Velocity | None
    model_version: str
    engine: str


class MachineList(_ResponseModel):
    machines: list[Machine]


class HistoryPoint(_ResponseModel):
    time: _Time = Field(description="The end of the window, or the start of the hour.")
    status: Status | PauseStatus | None = Field(description="Null for an hour.")
    windows: int
    anomalous: int
    no_verdict: int
    score: _Score
    max_score: _Score
    threshold: float | None
    level_db: float | None
    speed: float | None = Field(description="Null for an hour.")


class HistoryPage(_ResponseModel):
    points: list[HistoryPoint]
    next_cursor: _NextCursor


class Alarm(_ResponseModel):
    id: str
    machine: str
    machine_id: str | None = None
    active: bool
    answered: bool = Field(description="Whether an operator has acted on it in any way.")
    raised_at: _Time
    acknowledged_at: _Time | None
    cleared_at: _Time | None
    label: Label | None
    note: str | None = Field(description="The latest. The timeline has them all.")
    score: _Score = None
    threshold: float | None = None
    speed: float | None = None
    explanation: list[str] = []
    model_version: str | None = None


class AlarmPage(_ResponseModel):
    alarms: list[Alarm]
    next_cursor: _NextCursor


class TimelineEntry(_ResponseModel):
    kind: EntryKind
    time: _Time | None = Field(description="Null for a note or label that 0.2.0 stored.")
    by_hand: bool | None
    author: str | None
    text: str | None = Field(description="The note, the label, a mute's end, or why it cleared.")


class Timeline(_ResponseModel):
    entries: list[TimelineEntry]


class ClipResult(_ResponseModel):
    machine_id: str = Field(description="For a three-axis sensor, that of the worst axis.")
    status: Status
    score: _Score
    threshold: float
    message: str | None
    start: float = Field(description="The start of the worst window in the clip, in seconds.")
    model_version: str
    level_db: float | None
    speed: float | None

"""The queries and bodies of the API. Their field names are public."""

import math
import re
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from asd_edge import limits
from asd_edge.service.history.operator_commands import MAX_MUTE_SECONDS, MAX_NOTE_LENGTH
from asd_edge.service.history.paging import CURSOR_PATTERN, PageRequest
from asd_edge.service.history.timeline import MAX_AUTHOR_LENGTH
from asd_edge.shared_constants import MAX_SPEED

MAX_PAGE_ITEMS = 1000
_UNIX_TIME_PATTERN = "^[0-9]{1,10}([.][0-9]+)?$"


def _normalize_time(text: str) -> str:
    if not (re.match(_UNIX_TIME_PATTERN, text) or "T" in text.upper()):
        raise ValueError("expected a Unix time, or one such as 2025-01-31T08:00:00Z")
    return text.replace(" ", "+")  # The unescaped + of a UTC offset arrives as a space.


_QueryTime = Annotated[
    AwareDatetime,
    BeforeValidator(_normalize_time),
    WithJsonSchema(
        {"type": "string", "anyOf": [{"format": "date-time"}, {"pattern": _UNIX_TIME_PATTERN}]}
    ),
]


class _RequestModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class PageQuery(_RequestModel):
    since: _QueryTime | None = Field(
        None, description="The earliest time, in ISO 8601 with an offset, or as a Unix time."
    )
    until: _QueryTime | None = Field(None, description="The end of the span, which it excludes.")
    limit: int = Field(100, ge=1, le=MAX_PAGE_ITEMS, description="The maximum item count.")
    cursor: str | None = Field(
        None, pattern=CURSOR_PATTERN, description="The `next_cursor` of the previous page."
    )

    def to_page_request(self) -> PageRequest:
        since = self.since.timestamp() if self.since else -math.inf
        until = self.until.timestamp() if self.until else math.inf
        return PageRequest(self.limit, since, until, self.cursor)


class HistoryQuery(PageQuery):
    resolution: Literal["window", "hour"] = Field("window", description="What one point covers.")


class AlarmQuery(PageQuery):
    machine: str | None = Field(None, description="Only the alarms of the machine of this name.")
    active: bool | None = Field(None, description="Only active alarms, or only cleared ones.")
    answered: bool | None = Field(None, description="Only answered alarms, or only unanswered.")


class ScoreQuery(_RequestModel):
    speed: float | None = Field(
        None, ge=0, le=MAX_SPEED, description="The speed during the clip, in the model's unit."
    )
    channel: int | None = Field(
        None, ge=0, lt=limits.MAX_CHANNELS, description="The channel. By default the model's."
    )
    rate: float | None = Field(
        None, ge=1, le=limits.MAX_SAMPLE_RATE, description="The rate of a table that states none."
    )
    column: str | None = Field(None, description="The column of a table. By default the model's.")


class Command(_RequestModel):
    author: str | None = Field(
        None, max_length=MAX_AUTHOR_LENGTH, description="The name for the alarm's timeline."
    )


class NoteCommand(Command):
    note: str = Field(pattern=r"\S", max_length=MAX_NOTE_LENGTH)


class MuteCommand(Command):
    seconds: float = Field(ge=1, le=MAX_MUTE_SECONDS, description="The mute's duration from now.")


class RunningSignal(_RequestModel):
    running: bool


class SpeedSignal(_RequestModel):
    speed: float | None = Field(
        ge=0, le=MAX_SPEED, description="Null if unknown. `speed_scale` applies to it."
    )

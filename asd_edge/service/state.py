"""The per-machine state that survives a restart, its stored keys, and its default directory."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from asd_edge.gateway.alarms import AlarmState
from asd_edge.schema import BOOLEAN, NUMBER, TABLE, TEXT, Codec, Key, Schema
from asd_edge.service.reports import Event

_MACHINE_STATE_RECORD = Schema(
    alarms=Key(
        "alarms",
        Codec(lambda stored: AlarmState.from_dict(TABLE.decode(stored)), AlarmState.to_dict),
    ),
    trend=Key("trend", BOOLEAN),
    trend_since=Key("trend_since", NUMBER),
    scale=Key("scale", TEXT),
)


@dataclass(frozen=True)
class MachineState:
    """A copy of one machine's alarm state. Times are Unix times."""

    alarms: AlarmState = field(default_factory=AlarmState)
    alarm_id: str | None = None
    muted_until: float | None = None
    trend: bool = False
    """Whether the trend warning is active."""
    trend_since: float = 0.0
    """When `scale` last changed. Earlier scores are not comparable with current ones."""
    scale: str = ""
    """The machine's entry in `LiveModel.scale_ids`."""

    def list_active_conditions(self) -> list[str]:
        """Return the names of the active conditions, such as `alarm` and `trend`."""
        names = [
            event.value.removesuffix("_cleared") for event in self.alarms.list_clearing_events()
        ]
        return [*names, "trend"] if self.trend else names

    def to_record(self) -> dict[str, Any]:
        """Return the stored JSON. `alarm_id` and `muted_until` are columns that commands change."""
        return _MACHINE_STATE_RECORD.encode(self)

    @classmethod
    def from_record(
        cls, record: dict[str, Any], alarm_id: str | None, muted_until: float | None
    ) -> "MachineState":
        """Decode `record`. The alarm is active if and only if `alarm_id` is set."""
        fields = _MACHINE_STATE_RECORD.decode(record)
        state = cls(alarm_id=alarm_id, muted_until=muted_until, **fields)
        alarms = state.alarms
        if alarms.alarm and not alarm_id:  # An operator cleared it after `record` was stored.
            alarms.clear_alarm()
        alarms.alarm = alarm_id is not None
        return state


class ModelChange(NamedTuple):
    """A model that scored a machine from the Unix time `since` on."""

    since: float
    version: str
    path: str
    engine: str


class MachineSnapshot(NamedTuple):
    """What the history stores about a machine."""

    machine_id: str
    state: MachineState
    active_alarm: Event | None
    """Its `alarm_raised` event, from which a replacement for a damaged file is filled."""
    model: ModelChange
    window_seconds: float | None = None


class SavedMachine(NamedTuple):
    """What the previous run stored about a machine."""

    state: MachineState
    active_alarms: list[Event]
    """The `alarm_raised` events of its uncleared alarms, oldest first. Normally at most one."""
    hourly_scores: list[tuple[int, float]]
    """(Unix time of the hour's start, median score) for each hour since `state.trend_since`."""


def get_default_state_dir(config_path: Path) -> Path:
    """Return systemd's state directory, or else a per-user one that is unique to `config_path`."""
    if systemd_directories := os.environ.get("STATE_DIRECTORY"):
        return Path(systemd_directories.partition(":")[0])
    digest = hashlib.sha256(os.fsencode(config_path.resolve())).hexdigest()[:8]
    return platformdirs.user_state_path("asd-edge") / f"{config_path.stem}-{digest}"

"""The JSON lines that the gateway sends to the web process, and the state built from them."""

import json
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from asd_edge.errors import ModelError, NotFoundError
from asd_edge.model_file.axes import split_axis_id
from asd_edge.model_file.encoding import read_model
from asd_edge.model_file.model import Model
from asd_edge.names import match_name
from asd_edge.service.history import Point
from asd_edge.service.reports import Record

STALE_SECONDS = 10
RECENT_SECONDS = 300
_COMMAND_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class SiteConfig:
    """The first line: the settings of the web process."""

    state_dir: str
    title: str
    address: str
    password: str | None
    token: str | None
    """Set if and only if `password` is None."""
    api_token: str


@dataclass(frozen=True)
class LiveMachine:
    """One machine's live state. Each later line has one for every machine."""

    name: str
    machine_id: str
    axis: str | None
    """`x`, `y` or `z` if the machine is an axis of a three-axis sensor."""
    model: str
    model_version: str
    engine: str
    gpu_fallback_reason: str | None
    active_conditions: list[str]
    """As returned by `MachineState.list_active_conditions`."""
    alarm_id: str | None
    muted_until: float | None
    latest: Record | None
    """The record of the last window."""
    has_ended: bool
    """Whether the machine's source has ended."""
    source_error: str | None
    """Why the source was lost, until it is restored."""
    level_db: float | None
    peak_db: float | None
    """With `level_db`: in dBFS, over the last 0.25 s. None if no audio is arriving."""
    is_running: bool
    speed: float | None
    speed_error: str | None
    """With `is_running` and `speed`: as in `SignalState`."""
    signal_keys: dict[str, str | None]
    """By kind of signal: the config key that sets it, or None if commands do."""
    speed_range: tuple[float, float] | None
    """The speeds that get a verdict, or None if the machine was learnt without speeds."""
    rpm_scale: float
    orders: dict[str, float]
    """Each part's repetitions per turn of the shaft."""
    velocity: dict[str, Any] | None = None
    """As returned by `VelocityMeter.measure`."""

    @property
    def is_learning(self) -> bool:
        return "progress" in (self.latest or {})

    @property
    def sensor_name(self) -> str:
        """The name without the suffix of an axis."""
        return split_axis_id(self.name)[0] if self.axis else self.name

    def read_model(self) -> Model | None:
        """Return the model, or None if its file is missing or damaged."""
        try:
            return read_model(self.model)
        except ModelError:
            return None


class LiveState:
    """The gateway's last update, and each machine's recent windows."""

    def __init__(self) -> None:
        self.machines: dict[str, LiveMachine] = {}
        self.history_error: str | None = None
        self.time = time.time()
        self._received_at = time.monotonic()
        self._expected_mutes: dict[str, tuple[float | None, float]] = {}
        """(`muted_until`, monotonic deadline) by name, until the gateway reports the command."""
        self._lock = threading.Lock()
        self._recent_points: dict[str, deque[Point]] = defaultdict(
            lambda: deque(maxlen=RECENT_SECONDS)
        )

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self._received_at > STALE_SECONDS

    def apply_update(self, line: bytes) -> None:
        update: dict[str, Any] = json.loads(line)
        machines = {values["name"]: LiveMachine(**values) for values in update["machines"]}
        for name, machine in machines.items():
            previous = self.machines.get(name)
            if machine.latest and machine.latest != (previous and previous.latest):
                self._recent_points[name].append(_to_point(machine.latest))
        with self._lock:
            for name, (until, deadline) in list(self._expected_mutes.items()):
                is_applied = abs((machines[name].muted_until or 0) - (until or 0)) < 1
                if is_applied or time.monotonic() > deadline:
                    del self._expected_mutes[name]
                else:
                    machines[name] = replace(machines[name], muted_until=until)
            self.machines, self.history_error = machines, update["history_error"]
        self.time, self._received_at = time.time(), time.monotonic()

    def expect_mute(self, name: str, until: float | None) -> None:
        """Show a stored mute or unmute at once. The gateway reports it up to two seconds later."""
        with self._lock:
            self._expected_mutes[name] = until, time.monotonic() + _COMMAND_TIMEOUT_SECONDS
            self.machines = self.machines | {name: replace(self.machines[name], muted_until=until)}

    def get_machine(self, name: str) -> LiveMachine:
        if (match := match_name(name, self.machines)) is None:
            raise NotFoundError(f"this gateway does not watch a machine called {name!r}")
        return self.machines[match]

    def get_machine_or_axis(self, name: str) -> LiveMachine:
        """Return the machine `name` or, if it is a three-axis sensor, its first axis."""
        axes = [] if match_name(name, self.machines) else self.list_axes(name)
        return axes[0] if axes else self.get_machine(name)

    def list_axes(self, sensor_name: str) -> list[LiveMachine]:
        """Return the axes of the three-axis sensor `sensor_name`, or none if it is no such."""
        return [m for m in self.machines.values() if m.axis and m.sensor_name == sensor_name]

    def get_recent_points(self, name: str, since: float) -> list[Point]:
        """Return the windows of the machine `name` after the Unix time `since`."""
        return [point for point in self._recent_points[name].copy() if point.start > since]


def _to_point(record: Record) -> Point:
    timestamp, score = datetime.fromisoformat(record["time"]).timestamp(), record["score"]
    counts = 1, int(record["status"] == "anomalous"), int(score is None)
    values = record["threshold"], record["level_db"], record["speed"]
    return Point(timestamp, *counts, score, score, *values)

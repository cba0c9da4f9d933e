"""One watched machine: its source, its model, and the readings that they produce."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from asd_edge.gateway.events import EventKind
from asd_edge.gateway.stream import PendingWindow, Reading, WindowStream
from asd_edge.runtime.results import Result
from asd_edge.service.models import LiveModel
from asd_edge.service.reports import Event
from asd_edge.service.settings import MachineSettings
from asd_edge.service.signals.machine_signals import MachineSignals
from asd_edge.service.sources.base import SegmentStart, Source
from asd_edge.service.sources.reader import MissingWindow, SourceReader
from asd_edge.speeds import WindowSpeed, format_speed_range, is_standstill
from asd_edge.status import Status


class MachineInfo(NamedTuple):
    """A machine's identity and current model."""

    name: str
    machine_id: str
    path: str
    """The source or, for a window of past recordings, its file."""
    is_live: bool
    """False if the source is past recordings."""
    model: LiveModel
    grace_seconds: float = 0
    orders: Mapping[str, float] | None = None
    rpm_scale: float = 1

    def create_event(self, kind: EventKind, timestamp: float, **fields: Any) -> Event:
        """Return an event of this machine at the Unix time `timestamp`, with further `fields`."""
        return Event(
            kind, timestamp, machine=self.name, machine_id=self.machine_id, path=self.path, **fields
        )


class Observation(NamedTuple):
    """A window's reading before the alarm rule is applied."""

    machine: MachineInfo
    timestamp: float
    """The Unix time of the window's end."""
    reading: Reading
    is_overlapping: bool = False
    """Whether the window repeats part of the previous one."""
    learning_progress: float | None = None
    """From 0 to 1 during a learning session, otherwise None."""


class MachineMonitor:
    """Converts one machine's source into observations. It has no alarm or learning state."""

    def __init__(self, settings: MachineSettings, model: LiveModel, source: Source) -> None:
        self.settings, self.model, self.source = settings, model, source
        self.stream = WindowStream(
            model.scorer,
            settings.id,
            sample_rate=source.sample_rate,
            channels=source.channels,
            channel=settings.channel,
            grace_seconds=settings.grace_seconds,
        )
        self.reader = SourceReader(source, self.stream, settings.stall_seconds)
        self.name = settings.name or self.stream.machine_id
        self.is_live = settings.kind != "recordings"
        self._part_orders = settings.part_orders
        self.signals = MachineSignals(settings, self.name)
        # The latest, since the signal can be valid again by the end of the window.
        self._speed_error = (
            "give it a speed_file, a speed_topic or another speed signal"
            if self.is_live
            else "list the recording in a speeds.csv"
        )

    def poll_signals(self) -> None:
        """Pass the machine's current signals to its stream."""
        state = self.signals.poll()
        self.stream.set_running(state.is_running)
        self.reader.set_speed(state.speed)
        self._speed_error = state.speed_error or self._speed_error

    def get_info(self, segment: SegmentStart | None = None) -> MachineInfo:
        """Return the machine's description, with the path of `segment` or else of the source."""
        path = segment.path if segment else self.source.path
        return MachineInfo(
            self.name,
            self.stream.machine_id,
            path,
            self.is_live,
            self.model,
            self.settings.grace_seconds,
            self._part_orders,
            self.settings.rpm_scale,
        )

    def observe_window(
        self, segment: SegmentStart, pending: PendingWindow, result: Result
    ) -> Observation:
        """Return the observation of the window `pending` of `segment`, which scored `result`."""
        message = segment.diagnostics.annotate_message(
            self._add_speed_details(result, pending.speed)
        )
        if message != result.message:
            result = replace(result, message=message)
        reading = self.stream.build_reading(pending, result)
        return self._build_observation(segment, reading, pending.window.is_overlapping)

    def observe_missing_window(self, segment: SegmentStart, missing: MissingWindow) -> Observation:
        """Return the observation of a window of `segment` whose audio did not arrive."""
        reading = self.stream.build_missing_reading(missing.status, missing.message)
        return self._build_observation(segment, reading, is_overlapping=False)

    def _add_speed_details(self, result: Result, speed: WindowSpeed | None) -> str | None:
        """Return the message of `result`, with the cause if its speed allowed no verdict."""
        if result.status is Status.SPEED_UNKNOWN:
            return f"the speed is unknown: {self._speed_error}"
        speed_range = self.stream.scorer.get_speed_range(result.machine_id)
        if not (result.status is Status.SPEED_OUT_OF_RANGE and speed and speed_range):
            return result.message
        if is_standstill(speed.value, speed_range[1]):
            return (
                f"the speed is {speed.value:g}: the machine has stopped, or its speed signal has "
                "failed. If it stops in normal operation, give it a running signal"
            )
        advice = ", and is changing" if speed.is_ramp else "; if that is normal, enrol its audio"
        return f"{result.message} ({speed.value:g}, not {format_speed_range(*speed_range)}){advice}"

    def _build_observation(
        self, segment: SegmentStart, reading: Reading, is_overlapping: bool
    ) -> Observation:
        if segment.recorded_at is None:
            timestamp = time.time()
        else:
            timestamp = segment.recorded_at + reading.start + self.stream.scorer.window_seconds
        return Observation(self.get_info(segment), timestamp, reading, is_overlapping)

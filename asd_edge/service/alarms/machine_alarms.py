"""One machine's part of the `AlarmManager`."""

import math
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from asd_edge.durations import format_duration
from asd_edge.gateway.alarms import AlarmRule, AlarmState, AlarmStateMachine
from asd_edge.gateway.events import EventKind
from asd_edge.gateway.stream import Reading, apply_alarm_rule
from asd_edge.gateway.trend import TrendDetector
from asd_edge.service.alarms.explanation import explain_reading
from asd_edge.service.alarms.mute import Mute
from asd_edge.service.alarms.peers import PeerMachines
from asd_edge.service.models import is_same_scale
from asd_edge.service.monitor import MachineInfo, Observation
from asd_edge.service.reports import Event, Report, WindowReport, to_finite_or_none
from asd_edge.service.state import MachineState, SavedMachine
from asd_edge.status import Status

ClipPathFactory = Callable[[str, float, bool], str]
"""Maps (machine name, Unix time, whether the source is live) to the path of an alarm's clip."""

# Longer than a holiday weekend. Recordings that are further apart are treated as independent.
_MAX_RECORDING_GAP_SECONDS = 7 * 86_400


class MachineAlarms:
    """One machine's alarm state, trend and mute. Only `AlarmManager` uses it."""

    def __init__(
        self, rule: AlarmRule, create_clip_path: ClipPathFactory | None, peers: PeerMachines
    ) -> None:
        self.active_alarm: Event | None = None
        """The `alarm_raised` event of the active alarm."""
        self._state_machine = AlarmStateMachine(rule)
        self._create_clip_path = create_clip_path
        self._peers = peers
        self._mute = Mute()
        self._trend = TrendDetector()
        self._trend_since = time.time()
        self._scale_id = ""  # Set by the first `expire_state`, which precedes the first window.
        self._previous_trend: tuple[str, TrendDetector, float] | None = None
        self._last_window_time = math.inf
        self._last_observed_at: float | None = None  # On the monotonic clock.
        self._last_flagged_reading: Reading | None = None

    @property
    def _alarm_id(self) -> str | None:
        active_alarm = self.active_alarm  # Read once, since `get_state` runs on other threads.
        return active_alarm.alarm_id if active_alarm else None

    def get_state(self) -> MachineState:
        return MachineState(
            alarms=replace(self._state_machine.state),
            alarm_id=self._alarm_id,
            muted_until=self._mute.until,
            trend=self._trend.is_active,
            trend_since=self._trend_since,
            scale=self._scale_id,
        )

    def restore_state(self, saved: SavedMachine) -> list[Event]:
        """Adopt `saved`, and return the events that clear its superseded alarms.

        If the history was unreadable at the start, an alarm may have been raised since. That
        alarm and the current state then take precedence.
        """
        if not self.active_alarm:
            state = saved.state
            self.active_alarm = next(iter(saved.active_alarms), None)
            self._state_machine.state = replace(state.alarms)
            self._mute = Mute(state.muted_until)
            self._trend = TrendDetector(saved.hourly_scores, state.trend)
            self._trend_since, self._scale_id = state.trend_since, state.scale
        return [
            Event(
                EventKind.ALARM_CLEARED,
                time.time(),
                machine=raised.machine,
                alarm_id=raised.alarm_id,
                message="a later alarm stands in its place",
            )
            for raised in saved.active_alarms
            if raised.alarm_id != self._alarm_id
        ]

    def apply_command(self, command: Event) -> None:
        """Apply a clear, mute or unmute. An acknowledgement changes only the history."""
        if command.kind is EventKind.ALARM_CLEARED and command.alarm_id == self._alarm_id:
            self._state_machine.clear()
            self.active_alarm = None
        elif command.kind in (EventKind.MUTED, EventKind.UNMUTED):
            self._mute = Mute(command.until)

    def expire_state(self, machine: MachineInfo, now: float) -> Iterator[Event]:
        """Apply the Unix time `now` and the current model of `machine`."""
        self._peers.add_machine(machine)
        if kind := self._mute.update(now):
            yield machine.create_event(kind, now, until=self._mute.until)
        yield from self._select_trend(machine, now)
        yield from self._detect_missing_observations(machine, now)

    def process_observation(self, observation: Observation) -> Iterator[Report]:
        """Yield the events of a gap before the window, the window's report, then its events."""
        machine, timestamp = observation.machine, observation.timestamp
        self._last_observed_at = time.monotonic()
        self._state_machine.grace_seconds = machine.grace_seconds
        if observation.reading.samples is not None:
            gap_seconds = timestamp - self._last_window_time
            if not machine.is_live and gap_seconds > _MAX_RECORDING_GAP_SECONDS:
                yield from self._reset_after_gap(machine)
            self._last_window_time = timestamp

        scorer, is_muted = machine.model.scorer, self._mute.is_active
        reading = apply_alarm_rule(
            self._state_machine,
            observation.reading,
            scorer.window_seconds,
            is_muted=is_muted,
            is_overlapping=observation.is_overlapping,
        )
        self._peers.add_reading(machine, reading)
        yield WindowReport(
            timestamp,
            machine.name,
            machine.path,
            reading,
            scorer.window_seconds,
            scorer.sample_rate,
            is_muted,
            observation.learning_progress,
            machine.machine_id in scorer.model.speed_ranges,
            None if machine.model.is_placeholder else machine.model.version,
        )
        if reading.status in (Status.ANOMALOUS, Status.CLIPPED):
            self._last_flagged_reading = reading
        elif not reading.warning and not self._state_machine.state.evidence:
            self._last_flagged_reading = None

        kinds = list(reading.events)
        if math.isfinite(reading.score) and not is_muted:
            kinds += filter(None, [self._trend.add_score(timestamp, reading.score)])
        for kind in kinds:
            event = machine.create_event(
                kind,
                timestamp,
                start=reading.start,
                score=to_finite_or_none(reading.score),
                threshold=reading.threshold,
                speed=reading.speed,
                **self._build_event_fields(kind, machine, timestamp, reading),
            )
            if kind.is_alarm_event:
                self.active_alarm = event if kind is EventKind.ALARM_RAISED else None
            yield event

    def _select_trend(self, machine: MachineInfo, now: float) -> Iterator[Event]:
        """Start a new trend if the model was replaced, or resume that of the model before it."""
        scale_id, was_active = machine.model.scale_ids[machine.machine_id], self._trend.is_active
        if not is_same_scale(self._scale_id, scale_id):
            previous = self._previous_trend
            self._previous_trend = self._scale_id, self._trend, self._trend_since
            if previous and is_same_scale(previous[0], scale_id):
                _, self._trend, self._trend_since = previous
            else:
                self._trend, self._trend_since = TrendDetector(), now
            self._trend.is_active = False  # The next hour raises it again if it still applies.
            if was_active:
                message = "a new model has changed the scores"
                yield machine.create_event(EventKind.TREND_CLEARED, now, message=message)
        self._scale_id = scale_id

    def _detect_missing_observations(self, machine: MachineInfo, now: float) -> Iterator[Event]:
        """Raise `unjudged` if a live source gives no window at all, as after the end of stdin."""
        if self._last_observed_at is None or self._mute.is_active or not machine.is_live:
            self._last_observed_at = time.monotonic()
        seconds, state = time.monotonic() - self._last_observed_at, self._state_machine.state
        if seconds >= self._state_machine.max_unjudged_seconds and not state.unjudged:
            state.unjudged = True
            message = f"its source has delivered no window for {format_duration(seconds)}"
            yield machine.create_event(EventKind.UNJUDGED_RAISED, now, message=message)

    def _build_event_fields(
        self, kind: EventKind, machine: MachineInfo, timestamp: float, reading: Reading
    ) -> dict[str, Any]:
        """Return the fields of `Event` that depend on `kind`."""
        match kind:
            case EventKind.ALARM_RAISED:
                create_path = self._create_clip_path
                return self._build_explanation_fields(machine, reading) | {
                    "alarm_id": secrets.token_hex(5),
                    "clip": create_path and create_path(machine.name, timestamp, machine.is_live),
                    "model_version": machine.model.version,
                }
            case EventKind.ALARM_CLEARED:
                return {"alarm_id": self._alarm_id}
            case EventKind.WARNING_RAISED:
                return self._build_explanation_fields(machine, reading)
            case EventKind.TREND_RAISED:
                old, new = self._trend.baseline_score, self._trend.recent_score
                return {"message": f"the median score has risen from {old:.1f} to {new:.1f}"}
            case EventKind.UNJUDGED_RAISED:
                duration = format_duration(self._state_machine.max_unjudged_seconds)
                reason = reading.message or "each of its windows holds a start or a stop"
                message = f"it has run for {duration} without a verdict. Last window: {reason}"
                return {"message": message}
            case EventKind.SENSOR_TROUBLE_RAISED | EventKind.UNHEARD_RAISED if reading.message:
                phrases = reading.message, *self._peers.describe_swap(machine, reading)
                return {"message": "; ".join(phrases)}
            case _:
                return {"message": reading.message}

    def _build_explanation_fields(self, machine: MachineInfo, reading: Reading) -> dict[str, Any]:
        # The window that raises an alarm may itself be normal, so prefer the last flagged one.
        reading = self._last_flagged_reading or reading
        explanation = self._peers.describe_swap(machine, reading) + explain_reading(
            machine, reading
        )
        return {"explanation": explanation, "message": "; ".join(explanation)}

    def _reset_after_gap(self, machine: MachineInfo) -> Iterator[Event]:
        for kind in self._state_machine.state.list_clearing_events():
            yield machine.create_event(
                kind,
                self._last_window_time,
                alarm_id=self._alarm_id if kind.is_alarm_event else None,
                message="the recordings break off here for over a week",
            )
        self._state_machine.state, self.active_alarm = AlarmState(), None

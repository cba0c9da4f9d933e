"""Converts window scores into alarms. Only anomalies that persist or recur raise one.

cmake/src/alarms.c has the same rule. asd_edge/shared_constants.conf explains the constants.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from asd_edge.config import check_range
from asd_edge.errors import ConfigError
from asd_edge.gateway.events import EventKind
from asd_edge.gateway.run_tracker import PauseStatus
from asd_edge.schema import BOOLEAN, NUMBER, Key, Schema
from asd_edge.shared_constants import (
    CLEAR_PENALTY,
    DEBOUNCE_SECONDS,
    DECAY_RATE,
    DEFAULT_CLEAR_SECONDS,
    DEFAULT_RAISE_SECONDS,
    MAX_ALARM_SECONDS,
    MIN_SUSPECT_SCORE,
    RECURRENCE_CLEAR_FACTOR,
    RECURRENCE_PAUSE_DIVISOR,
    RECURRENCE_RAISE_FACTOR,
    SUSPECT_MARGIN,
    UNJUDGED_SECONDS,
    WARNING_FRACTION,
    WEIGHT_PER_SCORE,
)
from asd_edge.status import Status, is_flagged

_REMOVED_KEYS = ("raise_after", "within", "clear_after", "clear_margin")
# A fault can be loud enough to clip.
_SCORED_STATUSES = (Status.NORMAL, Status.ANOMALOUS, Status.CLIPPED)
# The keys of `AlarmState.to_dict`, which the history stores too. The first release lacked some.
ALARM_STATE_RECORD = Schema(
    evidence=Key("evidence", NUMBER),
    calm=Key("calm", NUMBER),
    sensor_trouble_seconds=Key("sensor_trouble_seconds", NUMBER),
    unheard_seconds=Key("unheard_seconds", NUMBER),
    warning=Key("warning", BOOLEAN),
    alarm=Key("alarm", BOOLEAN),
    sensor_trouble=Key("sensor_trouble", BOOLEAN),
    unheard=Key("unheard", BOOLEAN),
    unjudged=Key("unjudged", BOOLEAN, is_optional=True),
    is_recurring=Key("recurring", BOOLEAN, is_optional=True),
    recurrence_seconds=Key("recurrence_seconds", NUMBER, is_optional=True),
    recurrence_recovery_seconds=Key("recurrence_recovery_seconds", NUMBER, is_optional=True),
)


@dataclass(frozen=True, kw_only=True)
class AlarmRule:
    """When an alarm is raised and cleared.

    Args:
        raise_seconds: Accumulated anomalous audio that raises an alarm. Half raises a warning.
        clear_seconds: Accumulated normal audio that clears both.
    """

    raise_seconds: float = DEFAULT_RAISE_SECONDS
    clear_seconds: float = DEFAULT_CLEAR_SECONDS

    def __new__(cls, *args: object, **kwargs: object) -> "AlarmRule":
        # The positional arguments were the removed keys, in that order.
        reject_removed_keys([*_REMOVED_KEYS[: len(args)], *kwargs])
        return super().__new__(cls)

    def __post_init__(self) -> None:
        check_range(self, 1, MAX_ALARM_SECONDS, "raise_seconds", "clear_seconds")


def reject_removed_keys(keys: Iterable[str]) -> None:
    """Raise a `ConfigError` with the upgrade step if `keys` has one of the window-counting rule."""
    if removed_keys := [key for key in keys if key in _REMOVED_KEYS]:
        raise ConfigError(
            f"the alarm rule that counts windows was removed, so delete {', '.join(removed_keys)}. "
            f"Use the defaults, or set raise_seconds ({DEFAULT_RAISE_SECONDS:g}) and clear_seconds "
            f"({DEFAULT_CLEAR_SECONDS:g}) by name; raise_after or clear_after times the window "
            "length in seconds gives a similar delay"
        )


@dataclass
class AlarmState:
    """The state to save so that alarms survive a restart.

    Attributes:
        evidence: The clamped cumulative sum of anomalous audio, in seconds.
        calm: The clear timer: accumulated normal audio, in seconds.
        sensor_trouble_seconds: The debounce timer of `sensor_trouble`.
        unheard_seconds: The debounce timer of `unheard`.
        warning: Whether the warning is active.
        alarm: Whether the alarm is active.
        sensor_trouble: Whether a sensor fault has persisted.
        unheard: Whether the sensor works, but has persistently not detected the machine.
        unjudged: Whether the machine has run for long without a verdict.
        is_recurring: Whether the fault has paused and returned, so that its alarm clears later.
        recurrence_seconds: The flagged audio, summed across pauses.
        recurrence_recovery_seconds: The timer that resets the previous two.
    """

    evidence: float = 0.0
    calm: float = 0.0
    sensor_trouble_seconds: float = 0.0
    unheard_seconds: float = 0.0
    warning: bool = False
    alarm: bool = False
    sensor_trouble: bool = False
    unheard: bool = False
    unjudged: bool = False
    is_recurring: bool = False
    recurrence_seconds: float = 0.0
    recurrence_recovery_seconds: float = 0.0

    def to_dict(self) -> dict[str, Any]:
        """Return the state as JSON values, which `from_dict` of any later release accepts."""
        return ALARM_STATE_RECORD.encode(self)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "AlarmState":
        """Return the state that `to_dict` gave as `values`, or raise an `AsdEdgeError`."""
        if not isinstance(values, dict):
            raise ConfigError(f"an alarm state must be a dict, not {type(values).__name__}")
        fields = ALARM_STATE_RECORD.decode(values)
        return cls(**{name: value for name, value in fields.items() if value is not None})

    def clear_alarm(self) -> None:
        """Clear the alarm, and reset all evidence of a fault."""
        self.alarm = self.is_recurring = False
        self.evidence = self.calm = 0.0
        self.recurrence_seconds = self.recurrence_recovery_seconds = 0.0

    def list_clearing_events(self) -> list[EventKind]:
        """Return the `*_cleared` event of each active condition."""
        return [cleared for is_active, _, cleared in _list_conditions(self) if is_active]


def _list_conditions(state: AlarmState) -> list[tuple[bool, EventKind, EventKind]]:
    """Return (is active, event on raising, event on clearing) for each condition of `state`."""
    return [
        (state.warning, EventKind.WARNING_RAISED, EventKind.WARNING_CLEARED),
        (state.alarm, EventKind.ALARM_RAISED, EventKind.ALARM_CLEARED),
        (state.sensor_trouble, EventKind.SENSOR_TROUBLE_RAISED, EventKind.SENSOR_TROUBLE_CLEARED),
        (state.unheard, EventKind.UNHEARD_RAISED, EventKind.UNHEARD_CLEARED),
        (state.unjudged, EventKind.UNJUDGED_RAISED, EventKind.UNJUDGED_CLEARED),
    ]


class AlarmStateMachine:
    """Updates one machine's `AlarmState`.

    Args:
        rule: When an alarm is raised and cleared.
        state: The state to start from.
        grace_seconds: The machine's grace period, which delays the condition `unjudged`.
    """

    def __init__(
        self, rule: AlarmRule, state: AlarmState | None = None, grace_seconds: float = 0
    ) -> None:
        self.state = state or AlarmState()
        self.grace_seconds = grace_seconds
        self._rule = rule
        self._unjudged_seconds = 0.0
        self._may_be_stopped = self._has_verdict_since_event = False
        self._deferred_window: tuple[float, float, float] | None = None

    @property
    def max_unjudged_seconds(self) -> float:
        return self.grace_seconds + UNJUDGED_SECONDS

    def update(
        self,
        status: Status | PauseStatus,
        score: float,
        threshold: float,
        seconds: float,
        is_steady: bool = True,
    ) -> tuple[EventKind, ...]:
        """Apply one window, and return the events that it causes.

        Args:
            status: The window's status.
            score: Its score, or its concealed score. Infinite if it has neither.
            threshold: The score above which it is flagged.
            seconds: Its length.
            is_steady: False if its level changes, as at a start or a stop.
        """
        state = self.state
        previous_flags = [is_active for is_active, _, _ in _list_conditions(state)]
        if status is PauseStatus.STALLED:  # A source that delivers nothing is a sensor fault.
            status = Status.SILENT
        elif status is PauseStatus.LEARNING:  # The sensor works, and no anomaly can be detected.
            status, score = Status.NORMAL, 0.0

        if status is not PauseStatus.OFF:
            self._unjudged_seconds += seconds
        if _has_score(status, score):
            self._apply_score(score, threshold, seconds, is_steady)
            self._may_be_stopped = False
        else:
            self._deferred_window = None
            self._may_be_stopped = status is not PauseStatus.STARTING
        if isinstance(status, Status):
            self._debounce_status(status, seconds)
        # The event of either condition gives the reason, but only until the next verdict. The stops
        # of a machine that cycles keep one active, and must not mask a microphone that then fails.
        if not (state.sensor_trouble or state.unheard):
            self._has_verdict_since_event = False
        elif not self._has_verdict_since_event:
            self._unjudged_seconds = 0.0
        state.unjudged |= self._unjudged_seconds >= self.max_unjudged_seconds
        return tuple(
            raised if is_active else cleared
            for (is_active, raised, cleared), was_active in zip(
                _list_conditions(state), previous_flags, strict=True
            )
            if is_active != was_active
        )

    def clear(self) -> None:
        """Clear the alarm, and reset all evidence of a fault."""
        self.state.clear_alarm()
        self._deferred_window = None

    def _debounce_status(self, status: Status, seconds: float) -> None:
        state, is_sensor_fault = self.state, status.is_sensor_fault or status is Status.ERROR
        state.sensor_trouble_seconds, state.sensor_trouble = _debounce(
            state.sensor_trouble_seconds + (seconds if is_sensor_fault else -seconds),
            state.sensor_trouble,
        )
        if not is_sensor_fault:
            state.unheard_seconds, state.unheard = _debounce(
                state.unheard_seconds + (seconds if status is Status.UNHEARD else -seconds),
                state.unheard,
            )

    def _apply_score(self, score: float, threshold: float, seconds: float, is_steady: bool) -> None:
        """Accumulate a score, unless its window may hold a start or a stop, which is no fault.

        Such a window is dropped after a stop. Otherwise it is deferred, and is dropped if the
        next window has no score.
        """
        if deferred_window := self._deferred_window:
            self._deferred_window = None
            self._accumulate_score(*deferred_window)
        if is_steady or _compute_weight(score, threshold) <= 0:
            self._accumulate_score(score, threshold, seconds)
        elif not self._may_be_stopped:
            self._deferred_window = score, threshold, seconds

    def _accumulate_score(self, score: float, threshold: float, seconds: float) -> None:
        """Update the evidence, the clear timers, the warning and the alarm with one window."""
        state, rule = self.state, self._rule
        state.unjudged, self._unjudged_seconds = False, 0.0
        self._has_verdict_since_event = True
        weight, is_anomalous = _compute_weight(score, threshold), is_flagged(score, threshold)
        self._accumulate_recurrence(is_anomalous, weight, seconds)
        state.evidence = _clamp(0, state.evidence + weight * seconds, rule.raise_seconds)
        recovery_weight = -CLEAR_PENALTY if is_anomalous else 1 - 2 * max(weight, 0)
        state.calm = _clamp(0, state.calm + recovery_weight * seconds, rule.clear_seconds)

        if state.recurrence_seconds >= RECURRENCE_RAISE_FACTOR * rule.raise_seconds:
            state.warning = state.alarm = state.is_recurring = True
        has_recovered = state.calm >= rule.clear_seconds or not (state.evidence or state.alarm)
        if has_recovered and not (state.alarm and state.is_recurring):
            state.warning = state.alarm = False
            state.evidence = state.calm = 0.0
        state.warning |= state.evidence >= WARNING_FRACTION * rule.raise_seconds
        state.alarm |= state.evidence >= rule.raise_seconds

    def _accumulate_recurrence(self, is_anomalous: bool, weight: float, seconds: float) -> None:
        state, rule = self.state, self._rule
        if is_anomalous and not state.alarm:  # So a fault that never pauses is not recurring.
            warning_seconds = WARNING_FRACTION * rule.raise_seconds
            if state.recurrence_recovery_seconds >= rule.clear_seconds / RECURRENCE_PAUSE_DIVISOR:
                state.is_recurring |= state.warning or state.recurrence_seconds >= warning_seconds
            if state.evidence and not state.calm:  # An isolated false positive does not count.
                state.recurrence_seconds += seconds
        # As with `evidence`, a fault accumulates only if it is present over a fifth of the time.
        recovery_weight = -1 / DECAY_RATE if is_anomalous else 1 - max(weight, 0)
        recovery_seconds = max(0, state.recurrence_recovery_seconds + recovery_weight * seconds)
        if recovery_seconds >= RECURRENCE_CLEAR_FACTOR * rule.clear_seconds:
            state.is_recurring, state.recurrence_seconds = False, 0.0
        state.recurrence_recovery_seconds = recovery_seconds if state.recurrence_seconds else 0.0


def _compute_weight(score: float, threshold: float) -> float:
    """Return the seconds that one second with `score` adds to `evidence`."""
    min_suspect_score = max(threshold - SUSPECT_MARGIN, min(MIN_SUSPECT_SCORE, threshold))
    return _clamp(-DECAY_RATE, (score - min_suspect_score) * WEIGHT_PER_SCORE, 1)


def _has_score(status: Status | PauseStatus, score: float) -> bool:
    """Return whether a window counts for or against an alarm.

    A sensor fault counts if it has a concealed score. Otherwise nothing would offset the false
    positives among such windows.
    """
    is_sensor_fault = isinstance(status, Status) and status.is_sensor_fault
    return status in _SCORED_STATUSES or (is_sensor_fault and math.isfinite(score))


def is_suspect(status: Status | PauseStatus, score: float, threshold: float) -> bool:
    """Return whether a window adds to `evidence`. Only then does its steadiness matter."""
    return _has_score(status, score) and _compute_weight(score, threshold) > 0


def _debounce(seconds: float, is_active: bool) -> tuple[float, bool]:
    """Return (`seconds` clamped to its range, whether the condition is active).

    It becomes active when `seconds` reaches its maximum, and inactive when it is back at 0.
    """
    is_active = seconds > 0 if is_active else seconds >= DEBOUNCE_SECONDS
    return _clamp(0, seconds, DEBOUNCE_SECONDS), is_active


def _clamp(low: float, value: float, high: float) -> float:
    return float(max(low, min(value, high)))

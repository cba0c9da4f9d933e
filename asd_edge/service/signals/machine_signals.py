"""One machine's running and speed signals. No failure of either can hide a fault."""

import logging
import math
import time
from contextlib import suppress
from typing import NamedTuple

from asd_edge.durations import format_duration
from asd_edge.service.settings import MachineSettings
from asd_edge.service.settings.plc import PlcAddress
from asd_edge.service.signals.base import SignalError, SignalKind, SignalSource
from asd_edge.service.signals.command_source import CommandSource, SignalCommand
from asd_edge.service.signals.file_source import FileSource
from asd_edge.service.signals.plc_source import PlcSource
from asd_edge.service.signals.topic_source import TopicSource
from asd_edge.shared_constants import MAX_SPEED

OFF_COMMAND_TIMEOUT_SECONDS = 3600
"""How long an "off" that was set by a command stays valid, since its sender may have died."""
_OFF_VALUES = ("off", "false", "stopped")
_WARNING_DELAY_SECONDS = 5  # A connection takes a moment to deliver its first value.
_log = logging.getLogger(__name__)


class SignalState(NamedTuple):
    """The signals of a machine at one moment."""

    is_running: bool = True
    """False only for a valid "off"."""
    speed: float | None = None
    """None if it is missing, stale or invalid."""
    speed_error: str | None = None
    """Why `speed` is None, unless the machine has never had a speed signal."""


class MachineSignals:
    """Reads and validates the signals of the machine `name`. `poll` is for the scoring thread."""

    def __init__(self, settings: MachineSettings, name: str) -> None:
        self.state = SignalState(speed=settings.speed)
        """The result of the last `poll`. Any thread may read it."""
        self.sources = {"running": _create_source(settings, "running")}
        """By kind. A fixed `speed` has none."""
        if settings.speed is None:
            self.sources["speed"] = _create_source(settings, "speed")
        self._settings, self._name = settings, name
        self._has_speed_signal = bool(settings.get_signal_key("speed"))
        self._warn_at: dict[SignalKind, float] = {}  # For each failing signal.

    def apply_command(self, command: SignalCommand) -> None:
        """Apply `command` from any thread, unless the config names a source for its signal."""
        if isinstance(source := self.sources.get(command.kind), CommandSource):
            source.apply_command(command)
            self._has_speed_signal |= command.kind == "speed"

    def poll(self) -> SignalState:
        """Read the sources without blocking, and return the new `state`."""
        is_running, speed, speed_error = True, self._settings.speed, None
        try:
            is_running = self._read_running()
            self._warn_at.pop("running", None)
        except SignalError as error:
            self._record_failure("running", error, "counts as running")
        try:
            if self._has_speed_signal and speed is None:
                speed = self._read_speed()
                self._warn_at.pop("speed", None)
        except SignalError as error:
            speed_error = self._record_failure("speed", error, "has no speed")
        self.state = SignalState(is_running, speed, speed_error)
        return self.state

    def _read_running(self) -> bool:
        source = self.sources["running"]
        text, updated_at = source.read_value()
        is_running = _parse_running(text)
        if not is_running and isinstance(source, CommandSource):
            _check_age(updated_at, OFF_COMMAND_TIMEOUT_SECONDS)
        return is_running

    def _read_speed(self) -> float:
        text, updated_at = self.sources["speed"].read_value()
        if timeout_seconds := self._settings.speed_timeout_seconds:
            _check_age(updated_at, timeout_seconds, " (speed_timeout_seconds)")
        with suppress(ValueError):
            # Drives report the reverse direction as a negative speed.
            if (speed := abs(float(text)) * self._settings.speed_scale) <= MAX_SPEED:
                return speed
        raise SignalError(f"holds {text!r}; expected one finite number up to {MAX_SPEED:,}")

    def _record_failure(self, kind: SignalKind, error: SignalError, consequence: str) -> str:
        """Log `error` once if it persists, and return its message."""
        message, now = f"{self.sources[kind].description} {error}", time.monotonic()
        if now >= self._warn_at.setdefault(kind, now + _WARNING_DELAY_SECONDS):
            _log.warning("%s, so %s %s", message, self._name, consequence)
            self._warn_at[kind] = math.inf
        return message


def _create_source(settings: MachineSettings, kind: SignalKind) -> SignalSource:
    if not (key := settings.get_signal_key(kind)):
        return CommandSource(kind)
    address = getattr(settings, key)
    if key.endswith("_file"):
        return FileSource(f"{key} {address}", address)
    if key.endswith("_plc"):
        return PlcSource(f"{key} {address}", PlcAddress.from_text(address))
    return TopicSource(f"{key} {address}", address, kind)


def _parse_running(text: str) -> bool:
    """Return False only for an explicit "off" value, so that a broken signal hides no fault."""
    try:
        return float(text) != 0
    except ValueError:
        return text.lower() not in _OFF_VALUES


def _check_age(updated_at: float, timeout_seconds: float, hint: str = "") -> None:
    if time.monotonic() - updated_at > timeout_seconds:
        raise SignalError(f"has had no update for {format_duration(timeout_seconds)}{hint}")

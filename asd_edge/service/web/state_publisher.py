"""Starts the web process, and sends it the gateway's live state twice a second."""

import json
import logging
import math
import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import asd_edge
from asd_edge.errors import ConfigError
from asd_edge.gateway.events import EventKind
from asd_edge.model_file.axes import AXES, split_axis_id
from asd_edge.service.alarms.manager import AlarmManager
from asd_edge.service.monitor import MachineMonitor
from asd_edge.service.outputs.background import BackgroundOutput, DeliveryError
from asd_edge.service.reports import Event, Record, Report
from asd_edge.service.settings import GatewaySettings
from asd_edge.service.web.access_token import API_TOKEN_FILE, format_login_url, load_or_create_token
from asd_edge.service.web.live import LiveMachine, SiteConfig
from asd_edge.service.web.velocity_meter import VelocityMeter

_log = logging.getLogger(__name__)
_PUBLISH_INTERVAL_SECONDS = 0.5
_MAX_SMALL_FLEET_SIZE = 20  # Above it the interval doubles, since each machine's level costs CPU.
_RESTART_SECONDS = 5
_MIN_AMPLITUDE = 1e-6  # Silence is shown as -120 dB.


class StatePublisher(BackgroundOutput[list[LiveMachine]]):
    """The output behind `[page]`. It owns the listening socket, and restarts the process."""

    def __init__(
        self,
        settings: GatewaySettings,
        monitors: Sequence[MachineMonitor],
        alarm_manager: AlarmManager,
    ) -> None:
        page = settings.page
        assert page
        assert settings.state_dir
        for module in ("flask", "waitress", "matplotlib"):  # Only the other process loads them.
            if not find_spec(module):
                raise ConfigError('[page] needs the extra `page`, as in pip install ".[page]"')
        title, state_dir = page.title or socket.gethostname(), os.path.abspath(settings.state_dir)
        password = page.read_password()
        token = None if password else load_or_create_token(Path(state_dir))
        api_token = load_or_create_token(Path(state_dir), API_TOKEN_FILE)
        self._site = SiteConfig(state_dir, title, page.address, password, token, api_token)
        try:
            family = socket.AF_INET6 if ":" in page.host else socket.AF_INET
            self._socket = socket.create_server((page.host, page.port), family=family)
        except OSError as error:
            address = f"{page.host}:{page.port}"
            raise ConfigError(f"cannot serve the page on {address}: {error.strerror}") from error
        self._monitors, self._alarm_manager = monitors, alarm_manager
        self._latest_records: dict[str, Record] = {}
        self._history_error: str | None = None
        self._source_errors: dict[str | None, str | None] = {}
        self._velocity_meters = {
            m.name: VelocityMeter(m.settings.velocity) for m in monitors if m.settings.velocity
        }
        self._publish_at = 0.0
        self._start_process()
        super().__init__("the page's updates", max_backlog=1)
        _log.info("the page is at %s", format_login_url(page.address, token))
        _log.info("the API's bearer token is in %s", os.path.join(state_dir, API_TOKEN_FILE))

    @property
    def is_backlogged(self) -> bool:
        return False

    def write(self, report: Report) -> None:
        if not isinstance(report, Event):
            self._latest_records[report.machine] = record = report.to_record()
            if "progress" in record:  # The threshold is that of the placeholder model.
                record["threshold"] = None
            if meter := self._velocity_meters.get(report.machine):
                meter.window = report
        elif report.kind is EventKind.SOURCE_LOST:
            self._source_errors[report.machine] = report.message
        elif report.kind is EventKind.SOURCE_RESTORED:
            self._source_errors.pop(report.machine, None)
        elif report.kind in (EventKind.HISTORY_FAILED, EventKind.HISTORY_RESTORED):
            has_failed = report.kind is EventKind.HISTORY_FAILED
            self._history_error = report.message if has_failed else None

    def publish_state(self) -> None:
        """Send the state if it is due. Call it from the scoring loop, so a hang shows as stale."""
        if time.monotonic() >= self._publish_at:
            is_large_fleet = len(self._monitors) > _MAX_SMALL_FLEET_SIZE
            self._publish_at = time.monotonic() + _PUBLISH_INTERVAL_SECONDS * (1 + is_large_fleet)
            self.submit([self._describe_machine(monitor) for monitor in self._monitors])

    def deliver(self, item: list[LiveMachine]) -> None:
        machines = [vars(self._add_velocity(machine)) for machine in item]
        line = _encode_line({"machines": machines, "history_error": self._history_error})
        try:
            has_ended = self._process.poll() is not None
            if has_ended and time.monotonic() >= self._restart_at and self._socket.fileno() >= 0:
                self._start_process()
            self._write_line(line)
        except OSError as error:
            raise DeliveryError("the page's process has ended, and is started again") from error

    def record_drop(self, reason: str | None) -> None:
        """Do nothing: each update replaces the previous one."""

    def close(self) -> None:
        super().close()
        self._socket.close()
        self._process.kill()
        self._process.wait()

    def _start_process(self) -> None:
        self._restart_at, descriptor = time.monotonic() + _RESTART_SECONDS, self._socket.fileno()
        self._process = subprocess.Popen(
            [sys.executable, "-m", __package__, str(descriptor)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[descriptor],
            cwd=Path(asd_edge.__file__).parents[1],  # `-m` searches the working directory first.
        )
        self._write_line(_encode_line(vars(self._site)))  # Not as arguments, which `ps` shows.

    def _write_line(self, line: bytes) -> None:
        assert self._process.stdin
        while line:
            line = line[os.write(self._process.stdin.fileno(), line) :]

    def _add_velocity(self, machine: LiveMachine) -> LiveMachine:
        meter = self._velocity_meters.get(machine.name)
        is_audio_arriving = machine.level_db is not None
        return (
            replace(machine, velocity=meter.measure()) if meter and is_audio_arriving else machine
        )

    def _describe_machine(self, monitor: MachineMonitor) -> LiveMachine:
        state, stream = self._alarm_manager.get_state(monitor.name), monitor.stream
        latest = self._latest_records.get(monitor.name)
        level_db = peak_db = None
        source_error = self._source_errors.get(monitor.name)
        is_stalled = monitor.reader.has_ended or (latest and latest["status"] == "stalled")
        if not (is_stalled or source_error) and (samples := stream.latest_sound()) is not None:
            samples = samples / stream.scorer.model.spec.full_scale
            level_db, peak_db = _to_decibels(np.std(samples)), _to_decibels(np.abs(samples).max())
        channel = split_axis_id(stream.machine_id)[1] if stream.scorer.model.spec.has_axes else None
        signals = monitor.signals.state
        return LiveMachine(
            name=monitor.name,
            machine_id=stream.machine_id,
            axis=None if channel is None else AXES[channel],
            model=os.path.abspath(monitor.model.path),
            model_version=monitor.model.version,
            engine=stream.scorer.engine,
            gpu_fallback_reason=stream.scorer.backend.gpu_fallback_reason,
            active_conditions=state.list_active_conditions(),
            alarm_id=state.alarm_id,
            muted_until=state.muted_until,
            latest=latest,
            has_ended=monitor.reader.has_ended,
            source_error=source_error,
            level_db=level_db,
            peak_db=peak_db,
            is_running=signals.is_running,
            speed=signals.speed,
            speed_error=signals.speed_error,
            rpm_scale=monitor.settings.rpm_scale,
            orders=monitor.settings.part_orders,
            speed_range=stream.scorer.model.speed_ranges.get(stream.machine_id),
            signal_keys={
                kind: monitor.settings.get_signal_key(kind) for kind in ("running", "speed")
            },
        )


def _to_decibels(amplitude: np.floating) -> float:
    return 20 * math.log10(max(_MIN_AMPLITUDE, float(amplitude)))


def _encode_line(values: object) -> bytes:
    return json.dumps(values).encode() + b"\n"

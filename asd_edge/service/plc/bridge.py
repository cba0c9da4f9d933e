"""The gateway's end of the PLC process."""

import logging
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import asd_edge
from asd_edge.errors import ConfigError
from asd_edge.gateway.events import EventKind
from asd_edge.service.alarms.manager import AlarmManager
from asd_edge.service.monitor import MachineMonitor
from asd_edge.service.outputs.background import BackgroundOutput, DeliveryError
from asd_edge.service.plc.messages import MachineTags, PollResult, StateUpdate, WorkerConfig
from asd_edge.service.plc.modbus_slots import assign_slots
from asd_edge.service.reports import Event, Report, WindowReport
from asd_edge.service.settings import GatewaySettings
from asd_edge.service.signals.plc_source import PlcSource

_PUBLISH_INTERVAL_SECONDS = 1
_RESTART_INTERVAL_SECONDS = 5
_ENDED_MESSAGE = "the process of Modbus and OPC UA has ended"
_log = logging.getLogger(__name__)


class PlcBridge(BackgroundOutput[StateUpdate]):
    """Serves the state of the live `monitors`, and feeds `sources`.

    Raises:
        ConfigError: A server cannot start, a certificate is invalid, or an extra is missing.
    """

    def __init__(
        self,
        settings: GatewaySettings,
        monitors: Sequence[MachineMonitor],
        alarm_manager: AlarmManager,
        sources: Sequence[PlcSource],
    ) -> None:
        self._config = _build_worker_config(settings, monitors, sources)
        self._monitors, self._alarm_manager, self._sources = monitors, alarm_manager, sources
        self._window_tags = {monitor.name: MachineTags() for monitor in monitors}
        self._started_at = self._publish_at = time.monotonic()
        self._start_process()
        super().__init__("PLC updates", max_backlog=1)
        if modbus := self._config.modbus:
            slots = ", ".join(f"{n!r} in {slot}" for n, slot in self._config.modbus_slots.items())
            _log.info("Modbus TCP is on %s:%d; the slots are %s", modbus.host, modbus.port, slots)
        if opcua := self._config.opcua:
            _log.info("OPC UA is on %s:%d", opcua.host, opcua.port)

    @property
    def is_backlogged(self) -> bool:
        return False

    def write(self, report: Report) -> None:
        if isinstance(report, WindowReport) and report.machine in self._window_tags:
            reading = report.reading
            self._window_tags[report.machine] = MachineTags(
                reading.status.value,
                reading.score if reading.status in ("normal", "anomalous") else None,
                reading.threshold if report.progress is None else None,  # Not the placeholder's.
                reading.speed,
                report.time,
            )
        elif isinstance(report, Event):
            self._publish_at = 0
            if report.kind is EventKind.SOURCE_LOST and report.machine in self._window_tags:
                tags = self._window_tags[report.machine]
                self._window_tags[report.machine] = tags.discard_window()

    def publish_state(self) -> None:
        """Queue an update if one is due. Call it in each iteration of the scoring loop."""
        if (now := time.monotonic()) >= self._publish_at:
            self._publish_at = now + _PUBLISH_INTERVAL_SECONDS
            machines = {monitor.name: self._build_tags(monitor) for monitor in self._monitors}
            self.submit(StateUpdate(int(now - self._started_at), machines))

    def deliver(self, item: StateUpdate) -> None:
        if self._process.poll() is not None and time.monotonic() >= self._restart_at:
            with suppress(ConfigError, OSError):  # Sending then fails, and reports it.
                self._start_process()
        try:
            self._connection.send(item)
        except OSError as error:
            raise DeliveryError(f"{self._error_message}; restarting it") from error

    def record_drop(self, reason: str | None) -> None:
        """Do nothing: each update replaces the previous one."""

    def close(self) -> None:
        super().close()
        self._process.kill()
        self._process.wait()

    def _build_tags(self, monitor: MachineMonitor) -> MachineTags:
        state, tags = self._alarm_manager.get_state(monitor.name), self._window_tags[monitor.name]
        conditions = state.list_active_conditions() + (["muted"] if state.muted_until else [])
        tags = tags._replace(conditions=frozenset(conditions))
        # A stalled source gives windows too, so only a scoring loop that hung exceeds it.
        max_age_seconds = 2 * monitor.stream.scorer.window_seconds + monitor.settings.stall_seconds
        is_outdated = time.time() - (tags.time or 0) > max_age_seconds
        return tags.discard_window() if monitor.reader.has_ended or is_outdated else tags

    def _start_process(self) -> None:
        """Start the process, and wait until its servers listen."""
        self._restart_at = time.monotonic() + _RESTART_INTERVAL_SECONDS
        self._connection, worker_connection = Pipe()
        with worker_connection:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __package__, str(worker_connection.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[worker_connection.fileno()],
                cwd=Path(asd_edge.__file__).parents[1],  # `-m` searches there first.
                start_new_session=True,  # Ctrl-C is for the gateway, which then ends it.
            )
        try:
            self._connection.send(self._config)
            error_message = self._connection.recv()
        except (EOFError, OSError):
            error_message = _ENDED_MESSAGE
        self._error_message = error_message or _ENDED_MESSAGE
        if error_message:
            self._process.kill()
            self._process.wait()
            raise ConfigError(error_message)
        threading.Thread(target=self._receive_results, args=[self._connection], daemon=True).start()

    def _receive_results(self, connection: Connection) -> None:
        with suppress(EOFError, OSError):
            while True:
                apply_poll_result(connection.recv(), self._sources)


def apply_poll_result(result: PollResult, sources: Sequence[PlcSource]) -> None:
    """Update those of `sources` that are on the PLC of `result`."""
    for source in sources:
        if source.address.plc_name == result.plc_name:
            source.connection_error = result.connection_error
            if isinstance(value := result.values.get(source.address.address), str):
                source.set_error(value)
            elif value:
                source.set_value(value)


def _build_worker_config(
    settings: GatewaySettings, monitors: Sequence[MachineMonitor], sources: Sequence[PlcSource]
) -> WorkerConfig:
    plcs_by_name, addresses_by_plc = {plc.name: plc for plc in settings.plc}, defaultdict(list)
    for plc_name, address in sorted({source.address for source in sources}):
        addresses_by_plc[plcs_by_name[plc_name]].append(address)
    modbus, opcua = (settings.modbus, settings.opcua) if monitors else (None, None)
    for is_used, module, extra in (
        (modbus or any(plc.is_modbus for plc in addresses_by_plc), "pymodbus", "modbus"),
        (opcua or not all(plc.is_modbus for plc in addresses_by_plc), "asyncua", "opcua"),
    ):
        if is_used and not find_spec(module):  # Only the other process imports it.
            raise ConfigError(
                f'the config needs the extra `{extra}`, as in pip install ".[{extra}]"'
            )
    requested_slots = {monitor.name: monitor.settings.modbus_slot for monitor in monitors}
    slots = assign_slots(requested_slots, settings.state_dir) if modbus else {}
    return WorkerConfig(modbus, opcua, list(requested_slots), slots, dict(addresses_by_plc))

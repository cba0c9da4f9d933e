"""Prometheus metrics by machine."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from asd_edge.errors import ConfigError
from asd_edge.gateway.events import EventKind
from asd_edge.gateway.stream import PauseStatus
from asd_edge.service.alarms.manager import AlarmManager
from asd_edge.service.monitor import MachineMonitor
from asd_edge.service.outputs.base import Output
from asd_edge.service.reports import Event, Report
from asd_edge.service.settings import MetricsSettings
from asd_edge.status import Status

_STATUSES = [status.value for status in (*Status, *PauseStatus)]
_GAUGES = {
    "score": "The last window's score. NaN where it had no verdict.",
    "threshold": "The score above which a window is anomalous.",
    "level_db": "The last window's RMS level, relative to full scale.",
    "speed": "The last window's speed. NaN where it was unknown.",
}
_CONDITIONS = {
    "alarm": "1 while an alarm is active.",
    "warning": "1 while a warning is active.",
    "sensor_trouble": "1 while a persistent sensor fault is active.",
    "unheard": "1 while the machine is persistently not detected.",
    "unjudged": "1 while the machine has run for long without a verdict.",
    "trend": "1 while the warning of a rising trend is active.",
    "muted": "1 while the machine is muted.",
    "gpu_missed": "1 if it is scored on the CPU, although the gateway has a GPU.",
}


class _ModelCollector(Collector):
    """Reads each machine's model at each scrape, so that a replaced version leaves no series."""

    def __init__(self, monitors: Sequence[MachineMonitor]) -> None:
        self._monitors = monitors

    def collect(self) -> Iterator[GaugeMetricFamily]:
        labels = ["machine", "version", "fit_version"]
        family = GaugeMetricFamily("asd_edge_model_info", "1 for the model in use.", labels=labels)
        for monitor in self._monitors:
            if not (model := monitor.model).is_placeholder:
                family.add_metric([monitor.name, model.version, model.fit_version], 1)
        yield family


class MetricsOutput(Output):
    def __init__(
        self,
        settings: MetricsSettings,
        monitors: Sequence[MachineMonitor],
        alarm_manager: AlarmManager,
        outputs: Mapping[str, Output],
    ) -> None:
        registry = CollectorRegistry()  # The global one belongs to the host application.
        ProcessCollector(registry=registry)
        registry.register(_ModelCollector(monitors))
        gauge = partial(Gauge, namespace="asd_edge", registry=registry)
        counter = partial(Counter, namespace="asd_edge", registry=registry)
        self._gauges = {
            name: gauge(name, help_text, ["machine"]) for name, help_text in _GAUGES.items()
        }
        self._time = gauge("last_window_timestamp_seconds", "When it ended.", ["machine"])
        self._status = gauge("status", "1 for the last window's status.", ["machine", "status"])
        self._last_statuses: dict[str, Status | PauseStatus] = {}
        self._windows = counter("windows", "Windows by status.", ["machine", "status"])
        self._events = counter("events", "Events by kind.", ["machine", "event"])
        dropped = gauge("output_lost", "Lines or clips that an output has lost.", ["output"])
        pending = gauge("output_waiting_events", "Events that it has yet to deliver.", ["output"])
        for name, output in outputs.items():
            pending.labels(name).set_function(partial(getattr, output, "pending_event_count"))
            dropped.labels(name).set_function(partial(getattr, output, "dropped_count"))
        self._history_failing = gauge("history_failing", "1 while it cannot be written.")
        for name, help_text in _CONDITIONS.items():
            condition = gauge(name, help_text, ["machine"])
            for monitor in monitors:  # Read at each scrape, so that it is correct after a restart.
                get_value = partial(_is_condition_active, alarm_manager, monitor, name)
                condition.labels(monitor.name).set_function(get_value)
        # A counter that first appears at 1 shows no increase, so each one starts at 0.
        machines = [monitor.name for monitor in monitors]
        for kind in EventKind:
            for machine in [""] if kind.is_gateway_event else machines:
                self._events.labels(machine, kind.value)
        for machine in machines:
            for status in _STATUSES:
                self._windows.labels(machine, status)
        try:
            self._server, _ = start_http_server(settings.port, settings.host, registry)
        except OSError as error:
            address = f"{settings.host}:{settings.port}"
            raise ConfigError(f"cannot serve metrics on {address}: {error.strerror}") from error

    def write(self, report: Report) -> None:
        if isinstance(report, Event):
            self._events.labels(report.machine or "", report.kind.value).inc()
            if report.kind in (EventKind.HISTORY_FAILED, EventKind.HISTORY_RESTORED):
                self._history_failing.set(report.kind is EventKind.HISTORY_FAILED)
            return
        machine, reading = report.machine, report.reading
        for name, gauge in self._gauges.items():
            value = getattr(reading, name)
            gauge.labels(machine).set(
                value if value is not None and math.isfinite(value) else math.nan
            )
        if reading.status is not self._last_statuses.get(machine):
            self._last_statuses[machine] = reading.status
            for status in _STATUSES:
                self._status.labels(machine, status).set(status == reading.status)
        self._time.labels(machine).set(report.time)
        self._windows.labels(machine, reading.status.value).inc()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def _is_condition_active(alarm_manager: AlarmManager, monitor: MachineMonitor, name: str) -> bool:
    """Return the value of the gauge `name`, a key of `_CONDITIONS`, for `monitor`."""
    if name == "gpu_missed":
        return bool(monitor.stream.scorer.backend.gpu_fallback_reason)
    state = alarm_manager.get_state(monitor.name)
    return bool(state.muted_until) if name == "muted" else name in state.list_active_conditions()

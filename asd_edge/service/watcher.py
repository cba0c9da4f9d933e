"""The scoring loop, which takes every machine's audio from its source to reports."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence

from asd_edge.errors import AsdEdgeError, ConfigError
from asd_edge.gateway.events import EventKind
from asd_edge.gateway.stream import score_pending_windows
from asd_edge.model_file.versions import compute_model_version
from asd_edge.names import match_name
from asd_edge.service.alarms.manager import AlarmManager
from asd_edge.service.dispatcher import Dispatcher
from asd_edge.service.fleet import build_fleet
from asd_edge.service.models import LiveModel, switch_scorer
from asd_edge.service.monitor import MachineMonitor, Observation
from asd_edge.service.outputs.clips import ClipPathGenerator
from asd_edge.service.reports import Event, Report
from asd_edge.service.settings import GatewaySettings
from asd_edge.service.sources.backlog import release_free_memory
from asd_edge.service.sources.reader import MissingWindow, SourceWindow
from asd_edge.service.state import MachineSnapshot
from asd_edge.status import Status

# Windows that end within one tick share a batch.
# Each tick polls every machine, so a larger fleet has longer ticks, up to the maximum.
_MIN_TICK_SECONDS, _MAX_TICK_SECONDS, _TICK_SECONDS_PER_MACHINE = 0.1, 0.5, 0.01
_HOUSEKEEPING_SECONDS = 0.5
_log = logging.getLogger(__name__)


class Watcher:
    """Loads the machines of `settings`, and scores their sources."""

    def __init__(self, settings: GatewaySettings) -> None:
        if not settings.machine:
            raise ConfigError("there is no machine to watch; add a [[machine]] table")
        self.monitors, self._learning_sessions, resolutions = build_fleet(settings)
        self._startup_events = [
            _create_model_event(
                path, message, None if is_rejected else compute_model_version(model)
            )
            for path, (model, message, is_rejected) in resolutions.items()
            if message
        ]
        for event in self._startup_events:
            _log.warning("%s was replaced. %s", event.path, event.message)
        self.alarm_manager = AlarmManager(
            {m.name: (m.settings.alarm or settings.alarm).to_rule() for m in self.monitors},
            ClipPathGenerator(settings.clips).create_path if settings.clips else None,
        )
        self.had_errors = False
        """Whether any window had the status `error`."""
        self.is_stopping = False
        self._had_backlog = False

    @property
    def models(self) -> dict[str, LiveModel]:
        """The models in use, by path, without the placeholders."""
        monitors = [m for m in self.monitors if m.name not in self._learning_sessions]
        return {monitor.model.path: monitor.model for monitor in monitors}

    def stop(self) -> None:
        """Make `run` score the buffered audio and return. Safe in a signal handler."""
        self.is_stopping = True

    def request_reload(self) -> None:
        """Reload the models even if their files are unchanged. Safe in a signal handler."""
        for model in self.models.values():
            model.request_reload()

    def take_snapshots(self) -> dict[str, MachineSnapshot]:
        """Return a snapshot of each machine with a live source, by name."""
        return {
            monitor.name: self.alarm_manager.take_snapshot(monitor.get_info())
            for monitor in self.monitors
            if monitor.is_live
        }

    def run(self, dispatcher: Dispatcher, on_tick: Callable[[], None] = lambda: None) -> None:
        """Score until every source has ended, or until `stop`.

        Args:
            dispatcher: Receives the reports.
            on_tick: Called in each iteration of the loop.
        """
        try:
            for monitor in self.monitors:
                monitor.reader.start()
            dispatcher.send_reports(self._startup_events)
            self._run_loop(dispatcher, on_tick)
        finally:
            for monitor in self.monitors:
                monitor.source.stop()
            for monitor in self.monitors:
                monitor.source.join()
            for session in self._learning_sessions.values():
                session.close()

    def _run_loop(self, dispatcher: Dispatcher, on_tick: Callable[[], None]) -> None:
        housekeeping_at, tick_seconds = 0.0, _TICK_SECONDS_PER_MACHINE * len(self.monitors)
        tick_seconds = min(max(tick_seconds, _MIN_TICK_SECONDS), _MAX_TICK_SECONDS)
        while monitors := [m for m in self.monitors if not m.reader.has_ended]:
            on_tick()
            if time.monotonic() >= housekeeping_at:
                housekeeping_at = time.monotonic() + _HOUSEKEEPING_SECONDS
                dispatcher.sync_history()
                self._release_backlog_memory()
                dispatcher.send_to_outputs(self.alarm_manager.apply_commands())
                dispatcher.send_reports([*self._refresh_models(), *self._refresh_machines()])
            for monitor in monitors:
                if self.is_stopping:
                    monitor.source.stop()
                monitor.poll_signals()
            if not self.is_stopping and dispatcher.is_backlogged:
                monitors = [m for m in monitors if not m.source.can_wait]
            dispatcher.send_reports(self._process_sources(monitors))
            self._had_backlog |= any(m.source.has_backlog for m in monitors)
            dispatcher.send_to_outputs(self.alarm_manager.apply_commands())
            if not any(m.reader.is_busy or m.reader.has_ended for m in monitors):
                time.sleep(tick_seconds)

    def _release_backlog_memory(self) -> None:
        if self._had_backlog and not any(m.source.has_backlog for m in self.monitors):
            self._had_backlog = False
            release_free_memory()

    def _refresh_models(self) -> Iterator[Event]:
        for path, model in self.models.items():
            try:
                if model.refresh([m.stream for m in self.monitors if m.model is model]):
                    yield _create_model_event(path, model.merge_summary, model.version)
            except AsdEdgeError as error:
                yield _create_model_event(path, str(error), None)

    def _refresh_machines(self) -> Iterator[Event]:
        for monitor in self.monitors:
            yield from self._finish_learning(monitor, should_block=False)
            yield from self.alarm_manager.expire_state(monitor.get_info())

    def _process_sources(self, monitors: Sequence[MachineMonitor]) -> list[Report]:
        """Read the sources of `monitors`, score their windows in batches, and return reports."""
        items = [(m, segment, item) for m in monitors for segment, item in m.reader.read_items()]
        results = score_pending_windows(
            [(m.stream, item.pending) for m, _, item in items if isinstance(item, SourceWindow)]
        )
        scored_by_placeholder = set(self._learning_sessions)
        reports: list[Report] = []
        for monitor, segment, item in items:
            if isinstance(item, SourceWindow):
                pending, result = next(results)
                if session := self._learning_sessions.get(monitor.name):
                    result = session.discard_verdict(result, pending.speed)
                elif monitor.name in scored_by_placeholder:  # It finished during this batch.
                    pending, result = next(score_pending_windows([(monitor.stream, pending)]))
                if item.packet_loss:
                    result = item.packet_loss.annotate_result(result)
                observation = monitor.observe_window(segment, pending, result)
                reports += self._process_observation(observation)
            elif isinstance(item, MissingWindow):
                reports += self._process_observation(monitor.observe_missing_window(segment, item))
            else:
                machine = monitor.get_info(segment)
                reports.append(machine.create_event(item.kind, time.time(), message=item.message))
            # Block if the source can wait, so that all its audio after the period gets a verdict.
            reports += self._finish_learning(monitor, should_block=monitor.source.can_wait)
        return reports

    def _process_observation(self, observation: Observation) -> list[Report]:
        self.had_errors |= observation.reading.status is Status.ERROR
        reports: list[Report] = []
        if session := self._learning_sessions.get(observation.machine.name):
            reports += session.add_window(observation)
            observation = session.add_progress(observation)
        return reports + self.alarm_manager.process_observation(observation)

    def _finish_learning(self, monitor: MachineMonitor, should_block: bool) -> list[Event]:
        """If the machine's fit has finished, switch it and its model's other machines to it."""
        if not (session := self._learning_sessions.get(monitor.name)):
            return []
        try:
            if not (outcome := session.take_outcome(should_block)):
                return []
            model, current = outcome.model, self.models.get(outcome.model.path)
            if current and match_name(monitor.stream.machine_id, current.scorer.machine_ids):
                model = current
            affected = [m for m in self.monitors if m is monitor or m.model is current]
            switch_scorer([m.stream for m in affected], model.scorer)
        except AsdEdgeError as error:
            return session.report_delay(monitor.get_info(), error)
        for affected_monitor in affected:
            affected_monitor.model = model
        del self._learning_sessions[monitor.name]
        return [session.finish(monitor.get_info(), outcome.summary)]


def _create_model_event(path: str, message: str | None, version: str | None) -> Event:
    """Return `model_loaded` for the model `version`, or `model_rejected` if that is None."""
    if version is None:
        message = f"{message}. The old model goes on"
        return Event(EventKind.MODEL_REJECTED, time.time(), path=path, message=message)
    kind = EventKind.MODEL_LOADED
    return Event(kind, time.time(), path=path, model_version=version, message=message)

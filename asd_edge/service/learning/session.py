"""One machine's learning period: its progress, and the model that is fitted at its end."""

import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from asd_edge.calibration.graph_template import GraphTemplate
from asd_edge.commissioning.online_fit import fit_machine_online
from asd_edge.durations import format_duration
from asd_edge.errors import AsdEdgeError, ConfigError
from asd_edge.gateway.events import EventKind
from asd_edge.gateway.stream import PauseStatus
from asd_edge.limits import MIN_NORMAL_SECONDS
from asd_edge.runtime.results import Result, set_unscored_status
from asd_edge.service.learning.sample import Sample
from asd_edge.service.models import LiveModel
from asd_edge.service.monitor import MachineInfo, Observation
from asd_edge.service.reports import Event
from asd_edge.speeds import WindowSpeed, format_speed_range
from asd_edge.status import Status

_RETRY_FRACTION = 0.02  # Of the period, added after a failed fit.
_COUNTED_STATUSES = Status.NORMAL, PauseStatus.OFF, PauseStatus.STARTING
_FIT_LOCK = threading.Lock()  # One fit at a time, so peak memory does not grow with the machines.


class FitOutcome(NamedTuple):
    model: LiveModel
    """The reloaded model file, which now has the machine."""
    summary: str


class LearningSession:
    """Samples a machine's audio for a period, then adds the machine to a model file.

    Until then a placeholder model scores the machine, and detects only sensor faults.

    Args:
        machine_id: The machine to add.
        model_path: The model file, which need not exist.
        graph_template: The graph that extracts the machine's features.
        period_seconds: The length of the period. Time with a sensor fault does not count.
        sample: Stores the sampled windows.
        load_model: Loads the file at `model_path`. It is called on another thread.
        is_resumable: Whether the next run continues an unfinished period.
        speed_key: The config key of the machine's speed signal, or None if it has none.
    """

    def __init__(
        self,
        machine_id: str,
        model_path: str,
        graph_template: GraphTemplate,
        period_seconds: float,
        sample: Sample,
        load_model: Callable[[], LiveModel],
        is_resumable: bool,
        speed_key: str | None = None,
    ) -> None:
        directory = next(path for path in Path(model_path).resolve().parents if path.exists())
        if not os.access(directory, os.W_OK):  # Fail now, and not at the end of the period.
            raise ConfigError(f"cannot learn {machine_id}, since {directory} is not writable")
        sample.reset_if_rate_below(graph_template.spec.sample_rate)
        self._machine_id, self._model_path = machine_id, Path(model_path)
        self._graph_template, self._sample, self._load_model = graph_template, sample, load_model
        self._period_seconds = self._fit_at_seconds = period_seconds
        self._is_resumable = is_resumable
        # A fixed `speed` only names parts. Learning it would make every later clip need one.
        self._uses_speeds = speed_key != "speed" and graph_template.spec.speed_column is not None
        self._needs_speeds = self._uses_speeds and speed_key is not None
        self._fit_future: Future[FitOutcome] | None = None
        self._last_delay_message: str | None = None

    def discard_verdict(self, result: Result, speed: WindowSpeed | None) -> Result:
        """Return `result` as normal if its window can be learnt. The placeholder is unfitted."""
        if not result.status.is_verdict:
            return result
        if speed is None and self._needs_speeds:
            return set_unscored_status(result, Status.SPEED_UNKNOWN)
        if speed and self._uses_speeds and speed.is_ramp:
            return set_unscored_status(result, Status.SPEED_CHANGING)
        return replace(result, status=Status.NORMAL, score=0)

    def add_window(self, observation: Observation) -> list[Event]:
        """Count a window towards the period, and offer it to the sample if the machine ran.

        Returns:
            A `learning_delayed` event if the sample cannot be written.
        """
        reading, spec = observation.reading, self._graph_template.spec
        is_counted = reading.status in _COUNTED_STATUSES and not observation.is_overlapping
        if not is_counted or reading.samples is None or self._fit_future:
            return []
        try:
            if reading.status is Status.NORMAL:
                speed = reading.speed if self._uses_speeds else None
                self._sample.offer_window(reading.samples, spec.sample_rate, spec.full_scale, speed)
            self._sample.add_seconds(spec.window_seconds)
        except (AsdEdgeError, OSError) as error:
            return self.report_delay(observation.machine, error)
        if self._sample.seconds >= self._fit_at_seconds:
            self._fit_future = Future()
            threading.Thread(target=self._fit_model, args=[self._fit_future], daemon=True).start()
        return []

    def add_progress(self, observation: Observation) -> Observation:
        """Return `observation` with the progress, and with the status `learning` for `normal`."""
        reading, progress = observation.reading, min(self._sample.seconds / self._period_seconds, 1)
        if reading.status is Status.NORMAL:
            remaining = format_duration(max(self._fit_at_seconds - self._sample.seconds, 0))
            message = f"learning what is normal: {math.floor(100 * progress)}%, {remaining} left"
            reading = replace(reading, status=PauseStatus.LEARNING, score=math.inf, message=message)
        return observation._replace(reading=reading, learning_progress=progress)

    def take_outcome(self, should_block: bool) -> FitOutcome | None:
        """Return the outcome of the fit, or None if none has finished.

        Args:
            should_block: Whether to wait for a fit that is in progress.

        Raises:
            AsdEdgeError: The fit failed. The period is extended, and the fit is then retried.
        """
        if self._fit_future is None or not (should_block or self._fit_future.done()):
            return None
        future, self._fit_future = self._fit_future, None
        retry_seconds = max(_RETRY_FRACTION * self._period_seconds, MIN_NORMAL_SECONDS)
        self._fit_at_seconds = self._sample.seconds + retry_seconds
        return future.result()

    def report_delay(self, machine: MachineInfo, error: Exception) -> list[Event]:
        """Return a `learning_delayed` event for `error`, unless it repeats the previous one."""
        if (message := f"{error}. Learning goes on") == self._last_delay_message:
            return []
        self._last_delay_message = message
        return [machine.create_event(EventKind.LEARNING_DELAYED, time.time(), message=message)]

    def finish(self, machine: MachineInfo, summary: str) -> Event:
        """Finish the sample, and return `learning_finished`. `machine` has the new model."""
        self._sample.finish()
        if speed_range := machine.model.scorer.get_speed_range(machine.machine_id):
            summary += f". It covers the speeds {format_speed_range(*speed_range)}"
        elif self._needs_speeds:
            summary += ". Warning: most of the sample had no speed, so speeds were not learnt"
        return machine.create_event(
            EventKind.LEARNING_FINISHED,
            time.time(),
            message=summary,
            model_version=machine.model.version,
        )

    def close(self) -> None:
        """Store the progress of an unfinished period for the next run, or else end the period."""
        if self._is_resumable:
            with suppress(AsdEdgeError):  # The periodic save is at most a minute old.
                self._sample.save_progress()
        else:
            self._sample.finish()

    def _fit_model(self, future: "Future[FitOutcome]") -> None:
        try:
            with _FIT_LOCK:
                paths = self._sample.select_training_paths()
                summary = fit_machine_online(
                    self._model_path, self._machine_id, paths, self._graph_template
                )
                future.set_result(FitOutcome(self._load_model(), summary))
        except Exception as error:  # No failure here may stop the scoring of other machines.
            future.set_exception(AsdEdgeError(str(error)))

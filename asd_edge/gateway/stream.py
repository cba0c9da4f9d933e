"""Live audio as readings and alarms."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from asd_edge.audio.diagnostics import DecodeDiagnostics, explain_low_level
from asd_edge.audio.samples import AudioFormat, Floats
from asd_edge.errors import ConfigError, ModelError
from asd_edge.gateway.alarms import AlarmRule, AlarmState, AlarmStateMachine, is_suspect
from asd_edge.gateway.events import EventKind
from asd_edge.gateway.run_locator import STOPPED_STATUSES, RunLocator, has_steady_level
from asd_edge.gateway.run_tracker import PauseStatus as PauseStatus
from asd_edge.gateway.run_tracker import RunTracker
from asd_edge.gateway.speed_tracker import SpeedTracker
from asd_edge.gateway.window_buffer import AudioChunk, LiveWindow, WindowBuffer
from asd_edge.limits import MAX_ENGINE_BATCH
from asd_edge.model_file.axes import select_axis
from asd_edge.runtime.diagnosis import needs_diagnosis
from asd_edge.runtime.results import Result, mark_stuck
from asd_edge.runtime.scorer import Scorer
from asd_edge.shared_constants import (
    DEBOUNCE_SECONDS,
    DEFAULT_GRACE_SECONDS,
    MIN_SUSPECT_SCORE,
)
from asd_edge.speeds import WindowSpeed, check_speed
from asd_edge.status import Status

_DEFAULT_RULE = AlarmRule()
_PAUSE_MESSAGES = {
    PauseStatus.OFF: "the machine is off",
    PauseStatus.STARTING: "the machine is in its grace period after a start",
    PauseStatus.STALLED: "the source delivers no sound",
}


@dataclass(frozen=True, slots=True)
class Reading:
    """One window of a stream. The fields up to `level_db` are those of a `Result`."""

    machine_id: str
    score: float
    threshold: float
    status: Status | PauseStatus
    message: str | None
    start: float
    level_db: float
    alarm: bool = False
    """Whether an alarm is active after this window."""
    warning: bool = False
    """Whether a warning is active. It is raised before an alarm, and cleared with it."""
    events: tuple[EventKind, ...] = ()
    """The conditions that this window raised or cleared."""
    samples: Floats | None = field(default=None, repr=False, compare=False)
    """The window's audio at the model's sample rate, or None if none arrived."""
    concealed_score: float | None = None
    """As in `Result`. The alarm rule uses it, even if the status is a sensor fault."""
    speed: float | None = None
    """The middle of the speeds that were set during the window. None if any part had none."""

    @property
    def event(self) -> EventKind | None:
        """`alarm_raised` or `alarm_cleared` if this window caused it, otherwise None."""
        return next((event for event in self.events if event.is_alarm_event), None)


class PendingWindow(NamedTuple):
    """A window that is not scored yet. If `pause` is set, it will get no verdict."""

    window: LiveWindow
    pause: PauseStatus | None
    speed: WindowSpeed | None = None


class WindowStream:
    """Cuts one machine's live audio into windows, and converts their results into readings.

    It has no alarm state: `Stream` adds that for applications, and the service keeps it in its
    `AlarmManager`. The arguments are those of `Stream`.
    """

    def __init__(
        self,
        scorer: Scorer,
        machine_id: str | None = None,
        *,
        sample_rate: float,
        channels: int = 1,
        channel: int | None = None,
        grace_seconds: float = DEFAULT_GRACE_SECONDS,
    ) -> None:
        self.scorer, self.machine_id = scorer, scorer.resolve_id(machine_id)
        self._source_format = sample_rate, channels
        self._audio_format = resolve_audio_format(scorer, channel, self.machine_id)
        self._buffer = self._create_buffer()
        self._run_tracker = RunTracker(grace_seconds)
        self._speed_tracker = SpeedTracker()
        self._run_locator = RunLocator(scorer.sample_rate)
        self._search_seconds = 0.0  # The audio after a dropout that is still to be searched.
        self.diagnostics = DecodeDiagnostics()
        """What the decoder of the chunks has found, such as a lossy codec."""

    def set_running(self, running: bool) -> None:
        """Set whether the machine is running, from the next sample on."""
        if self._run_tracker.set_running(running, self._buffer.seconds, self.scorer.window_seconds):
            self._buffer.request_boundary()

    def set_speed(self, speed: float | None) -> None:
        """Set the machine's speed from the next sample on. Pass None once the signal is stale."""
        self._speed_tracker.set_speed(check_speed(speed), self._buffer.seconds)

    def latest_sound(self) -> Floats | None:
        """Return the last 0.25 s of audio or less, for a level meter; None before the first."""
        return self._buffer.get_latest_audio()

    def use(self, scorer: Scorer) -> None:
        """Switch to `scorer` without losing audio. Raises if it is incompatible."""
        self.check_compatible(scorer)
        self.scorer, self.machine_id = scorer, scorer.resolve_id(self.machine_id)
        self._buffer.set_window(scorer.model.spec.window_samples)

    def check_compatible(self, scorer: Scorer) -> None:
        """Raise an `AsdEdgeError` if this stream cannot switch to `scorer`."""
        for name in ("machine_type", "sample_rate", "channel"):
            old, new = getattr(self.scorer.model.spec, name), getattr(scorer.model.spec, name)
            if old != new:
                label = name.replace("_", " ")
                raise ModelError(f"its {label} is {new}, not {old}; that change takes a restart")
        scorer.resolve_id(self.machine_id)
        audio_format = resolve_audio_format(scorer, self._audio_format.channel, self.machine_id)
        audio_format.check_source(*self._source_format)

    def set_source(self, sample_rate: float, channels: int) -> None:
        """Change the sample rate (Hz) and channel count of the chunks. Flush the windows first."""
        self._source_format = sample_rate, channels
        self._buffer = self._create_buffer()

    def cut_windows(self, chunk: AudioChunk) -> list[PendingWindow]:
        """Return the windows that `chunk` completes, for `score_pending_windows`."""
        return self._mark_pauses(self._buffer.push(chunk))

    def flush_windows(self) -> list[PendingWindow]:
        """Return the windows of the buffered audio. Later windows start at 0 s again."""
        windows = self._mark_pauses(self._buffer.flush())
        self._run_tracker.move_origin(self._buffer.seconds)
        self._speed_tracker.reset_time()
        self._buffer = self._create_buffer()
        return windows

    def align_to_run(
        self, scorer: Scorer, pending: PendingWindow, result: Result
    ) -> tuple[PendingWindow, Result]:
        """Return `pending` and its `result`, or else those of a short run that ends within it."""
        window, pause, _ = pending
        if not pause and (run := self._run_locator.find_run(window)):
            (run_result,) = scorer.score_raw_windows(
                [run.samples], [self.machine_id], [pending.speed]
            )
            if run_result.status not in STOPPED_STATUSES:
                self._run_locator = RunLocator(scorer.sample_rate)
                return pending._replace(window=run), run_result
        self._run_locator.record_window(window, (pause or result.status) in STOPPED_STATUSES)
        return pending, result

    def diagnose_window(self, scorer: Scorer, pending: PendingWindow, result: Result) -> Result:
        """Return the `result` that `scorer` gave `pending`, after a search for signal defects."""
        window, pause, _ = pending
        # A normal window can add to an alarm, or hold a fault that ongoing dropouts hide.
        is_suspect_normal = (
            result.status is Status.NORMAL
            and (result.score > MIN_SUSPECT_SCORE or self._search_seconds > 0)
            and not window.is_repeated
        )
        if not pause and (is_suspect_normal or needs_diagnosis(result.status, window.is_repeated)):
            change = pending.speed.change if pending.speed else 0
            diagnosis = scorer.diagnoser.diagnose(result, window.samples, window.clues, change)
            result = diagnosis.result
            self._search_seconds -= scorer.window_seconds
            if diagnosis.has_dropouts:
                self._search_seconds = DEBOUNCE_SECONDS
        return result

    def build_reading(self, pending: PendingWindow, result: Result) -> Reading:
        """Return the reading of `pending`, which scored `result`, with its alarm fields unset."""
        window, pause, _ = pending
        if window.is_repeated:
            result = mark_stuck(result)
        message = explain_low_level(result.message, window.clues.excerpt)
        return Reading(
            machine_id=self.machine_id,
            score=math.inf if pause else result.score,
            threshold=result.threshold,
            status=pause or result.status,
            message=_PAUSE_MESSAGES[pause] if pause else message,
            start=window.start,
            level_db=result.level_db,
            samples=window.samples,
            concealed_score=result.concealed_score,
            speed=result.speed,
        )

    def build_missing_reading(
        self, status: Status | PauseStatus, message: str | None = None
    ) -> Reading:
        """Return the reading of a window whose audio did not arrive, without alarm fields."""
        return Reading(
            machine_id=self.machine_id,
            score=math.inf,
            threshold=self.scorer.model.machines[self.machine_id].threshold,
            status=status,
            message=_PAUSE_MESSAGES[status] if isinstance(status, PauseStatus) else message,
            start=self._buffer.seconds,
            level_db=math.nan,
        )

    def _create_buffer(self) -> WindowBuffer:
        window_samples = self.scorer.model.spec.window_samples
        return WindowBuffer(self._audio_format, window_samples, *self._source_format)

    def _mark_pauses(self, windows: list[LiveWindow]) -> list[PendingWindow]:
        get_status, seconds = self._run_tracker.get_pause_status, self.scorer.window_seconds
        return [
            PendingWindow(
                self._add_decoder_clues(window),
                get_status(window.start, seconds),
                self._speed_tracker.end_window(window.start + seconds, window.is_overlapping),
            )
            for window in windows
        ]

    def _add_decoder_clues(self, window: LiveWindow) -> LiveWindow:
        clues = self.diagnostics.get_clues(self._audio_format.channel)
        if clues.excerpt is None:  # Otherwise the decoder may have resampled the chunks.
            clues = window.clues._replace(is_lossy=clues.is_lossy)
        return window._replace(clues=clues)


class Stream(WindowStream):
    """One machine's live audio, as readings and alarms. Use it from one thread at a time.

    Args:
        scorer: The model. Streams may share it.
        machine_id: The machine. Optional if the model has only one.
        sample_rate: The sample rate of the chunks, in Hz.
        channels: The channel count of the chunks.
        channel: The index of the channel to score. By default, the scorer's.
        alarm: When an alarm is raised and cleared.
        grace_seconds: The duration of audio that gets no verdict after `set_running(True)`. It is
            shortened if it would leave a machine's runs unjudged.
    """

    def __init__(
        self,
        scorer: Scorer,
        machine_id: str | None = None,
        *,
        sample_rate: float,
        channels: int = 1,
        channel: int | None = None,
        alarm: AlarmRule = _DEFAULT_RULE,
        grace_seconds: float = DEFAULT_GRACE_SECONDS,
    ) -> None:
        super().__init__(
            scorer,
            machine_id,
            sample_rate=sample_rate,
            channels=channels,
            channel=channel,
            grace_seconds=grace_seconds,
        )
        self.muted = False
        """While True, windows are scored, but raise and clear nothing."""
        self._state_machine = AlarmStateMachine(alarm, grace_seconds=grace_seconds)

    def feed(self, chunk: AudioChunk) -> list[Reading]:
        """Add audio.

        Args:
            chunk: An array, or 16-bit little-endian PCM that may be split at any byte. A
                memoryview of another format is read as an array.

        Returns:
            A reading for each window that `chunk` completes.
        """
        windows = self._buffer.push(chunk)
        return self._process_windows(self._mark_pauses(windows)) if windows else []

    def finish(self) -> list[Reading]:
        """End the audio, or mark a gap in it. Later windows start at 0 s; the alarm state is kept.

        Returns:
            The readings of the buffered audio.
        """
        return self._process_windows(self.flush_windows())

    @property
    def state(self) -> AlarmState:
        """A copy of the alarm state. Assign a saved one to resume after a restart."""
        return replace(self._state_machine.state)

    @state.setter
    def state(self, state: AlarmState) -> None:
        self._state_machine.state = replace(state)

    def clear_alarm(self) -> None:
        """Clear the alarm and reset its evidence. A fault that persists raises a new alarm."""
        self._state_machine.clear()

    def record_missing_window(
        self, status: Status | PauseStatus, message: str | None = None
    ) -> Reading:
        """Update the alarm state for a window whose audio did not arrive; return its reading."""
        return self._apply_alarm_rule(self.build_missing_reading(status, message), False)

    def _process_windows(self, windows: list[PendingWindow]) -> list[Reading]:
        scored_windows = _score_batches(self.scorer, [(self, pending) for pending in windows])
        return [
            self._apply_alarm_rule(
                self.build_reading(pending, result), pending.window.is_overlapping
            )
            for pending, result in scored_windows
        ]

    def _apply_alarm_rule(self, reading: Reading, is_overlapping: bool) -> Reading:
        return apply_alarm_rule(
            self._state_machine,
            reading,
            self.scorer.window_seconds,
            is_muted=self.muted,
            is_overlapping=is_overlapping,
        )


def apply_alarm_rule(
    state_machine: AlarmStateMachine,
    reading: Reading,
    window_seconds: float,
    *,
    is_muted: bool,
    is_overlapping: bool,
) -> Reading:
    """Update `state_machine` with `reading`, and return the reading with its alarm fields set.

    The state is unchanged if the machine is muted, or if the window overlaps the previous one,
    which would count a transient twice.
    """
    events: tuple[EventKind, ...] = ()
    if not (is_muted or is_overlapping):
        score = reading.score if reading.concealed_score is None else reading.concealed_score
        outcome, samples = (reading.status, score, reading.threshold), reading.samples
        is_steady = samples is None or not is_suspect(*outcome) or has_steady_level(samples)
        events = state_machine.update(*outcome, window_seconds, is_steady)
    state = state_machine.state
    return replace(reading, alarm=state.alarm, warning=state.warning, events=events)


def score_pending_windows(
    windows: Sequence[tuple[WindowStream, PendingWindow]],
) -> Iterator[tuple[PendingWindow, Result]]:
    """Return each of `windows`, after `align_to_run`, and its result. They share batches."""
    # Read now, because a stream may switch models before the iterator is consumed.
    scorers = [stream.scorer for stream, _ in windows]
    results = {
        scorer: _score_batches(scorer, [pair for pair in windows if pair[0].scorer is scorer])
        for scorer in set(scorers)
    }
    return (next(results[scorer]) for scorer in scorers)


def resolve_audio_format(
    scorer: Scorer, channel: int | None, machine_id: str | None
) -> AudioFormat:
    """Return the audio format of one machine or axis. `channel` replaces its own unless None."""
    machine_id = scorer.resolve_id(machine_id)
    if axis_ids := scorer.model.axis_ids_by_sensor.get(machine_id):
        raise ConfigError(f"a stream scores one axis; give one of the IDs {', '.join(axis_ids)}")
    audio_format = select_axis(scorer.audio_format, machine_id)
    return audio_format if channel is None else replace(audio_format, channel=channel)


def _score_batches(
    scorer: Scorer, windows: Sequence[tuple[WindowStream, PendingWindow]]
) -> Iterator[tuple[PendingWindow, Result]]:
    for start_index in range(0, len(windows), MAX_ENGINE_BATCH):
        batch = windows[start_index : start_index + MAX_ENGINE_BATCH]
        results = scorer.score_raw_windows(
            [pending.window.samples for _, pending in batch],
            [stream.machine_id for stream, _ in batch],
            [pending.speed for _, pending in batch],
        )
        for (stream, pending), result in zip(batch, results, strict=True):
            aligned, aligned_result = stream.align_to_run(scorer, pending, result)
            yield aligned, stream.diagnose_window(scorer, aligned, aligned_result)

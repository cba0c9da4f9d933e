"""`Scorer`, the Python API for scoring audio."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asd_edge import limits
from asd_edge.audio.diagnostics import DecodeDiagnostics, SourceClues
from asd_edge.audio.files import AnyPath
from asd_edge.audio.samples import AudioFormat, Floats, Samples
from asd_edge.audio.stuck_buffer import StuckBufferDetector
from asd_edge.audio.tables.options import NO_TABLE_OPTIONS, TableOptions
from asd_edge.audio.windows import cut_unconverted_windows
from asd_edge.engines.loader import Engine, EngineOptions
from asd_edge.engines.process_local import ProcessLocalEngine
from asd_edge.errors import AsdEdgeError, AudioError, ClipTooLongError, ModelError
from asd_edge.model_file.axes import UNSELECTED_CHANNEL, require_all_axes, select_axis
from asd_edge.model_file.encoding import read_model, read_model_from_memory
from asd_edge.model_file.model import Model
from asd_edge.names import require_name
from asd_edge.parallel import check_worker_count, map_prefetched
from asd_edge.runtime.diagnosis import Diagnoser, needs_diagnosis
from asd_edge.runtime.results import (
    Result,
    create_error_result,
    mark_stuck,
    read_result,
    select_worst_result,
)
from asd_edge.shared_constants import DEFAULT_MAX_BATCH
from asd_edge.speeds import WindowSpeed, to_window_speed
from asd_edge.status import Status

AudioInput = AnyPath | NDArray[Any]
_TOO_LONG_MESSAGE = (
    f"one result covers at most {limits.MAX_CLIP_SECONDS} s; use score_windows for more"
)


class _Clip(NamedTuple):
    clip_index: int
    audio: AudioInput
    sample_rate: float | None
    speed: WindowSpeed | None


class _Window(NamedTuple):
    clip_index: int
    machine_id: str
    speed: WindowSpeed | None
    start: int
    samples: Samples
    diagnostics: DecodeDiagnostics = DecodeDiagnostics()
    is_repeated: bool = False
    clues: SourceClues | None = None
    """None if the window is not to be diagnosed."""


class Scorer:
    """Scores audio with an exported model. One instance may be shared between threads.

    It may also be pickled or inherited by a fork. The other process opens its own engine.

    Args:
        path: The model file, or its bytes.
        engine: `trt`, `cuda` or `cpu`, which never fall back, or `auto` for the first that works.
        threads: CPU threads per call. The default is 1 for a small model and all cores otherwise.
        channel: The channel index for multichannel input. The default is stored in the model.
        table: The sample rate and column of CSV, MAT, NPY and TDMS files.
        max_batch: The maximum number of windows per GPU run.
        device: The index of the GPU.
        cache_dir: The directory for TensorRT engines. The default is the user's cache directory.
        cuda_graph: Replay each batch size as a CUDA graph, if it is verified correct and faster.
        diagnose: Search flagged windows for dropouts, a lossy codec and a wrong channel count.
    """

    def __init__(
        self,
        path: AnyPath | bytes | bytearray | memoryview,
        engine: str = "auto",
        threads: int | None = None,
        *,
        channel: int | None = None,
        table: TableOptions = NO_TABLE_OPTIONS,
        max_batch: int = DEFAULT_MAX_BATCH,
        device: int = 0,
        cache_dir: AnyPath | None = None,
        cuda_graph: bool = True,
        diagnose: bool = True,
    ) -> None:
        cache_directory = None if cache_dir is None else Path(cache_dir)
        options = EngineOptions(threads, max_batch, device, cache_directory, cuda_graph)
        if isinstance(path, bytes | bytearray | memoryview):
            self.model: Model = read_model_from_memory(path)
        else:
            self.model = read_model(path)
        self.audio_format = self.model.spec.audio_format.with_table(table)
        if channel is not None:
            self.audio_format = replace(self.audio_format, channel=channel)
        self._engine = ProcessLocalEngine(self.model, engine, options)
        self._engine.get_engine()  # So that a failure is raised here.
        self.diagnoser = Diagnoser(self.model, self._engine, diagnose)

    def with_model(self, model: Model) -> "Scorer":
        """Return a scorer of `model`, an update of this one's model, that shares this engine."""
        if (model.graph, model.spec) != (self.model.graph, self.model.spec):
            raise ModelError("the updated model has another graph or input format")
        scorer = copy.copy(self)
        scorer.model, scorer.diagnoser = model, replace(self.diagnoser, model=model)
        return scorer

    @property
    def backend(self) -> Engine:
        return self._engine.get_engine()

    @property
    def engine(self) -> str:
        """The engine in use: `trt`, `cuda` or `cpu`."""
        return self.backend.name

    @property
    def engine_notes(self) -> dict[str, str]:
        """The reason why `auto` skipped each faster engine, by engine name."""
        return dict(self.backend.skip_reasons)

    @property
    def machine_ids(self) -> list[str]:
        return list(self.model.machines)

    @property
    def sample_rate(self) -> int:
        return self.model.spec.sample_rate

    @property
    def window_seconds(self) -> float:
        return self.model.spec.window_seconds

    def get_speed_range(self, machine_id: str | None = None) -> tuple[float, float] | None:
        """Return the lowest and highest speed that gets a verdict, or None without speeds."""
        return self.model.speed_ranges.get(self.model.expand_axes(self.resolve_id(machine_id))[0])

    def resolve_id(self, machine_id: str | None) -> str:
        """Return the model's spelling of `machine_id`, which may be None with only one machine."""
        if machine_id is not None:
            return require_name(machine_id, self.model.accepted_ids, "machine ID")
        if len(sensor_ids := self.model.sensor_ids) > 1:
            raise AsdEdgeError(f"name the machine ID; the model has {', '.join(sensor_ids)}")
        return sensor_ids[0]

    def score(
        self,
        audio: AudioInput,
        machine_id: str | None = None,
        *,
        sample_rate: float | None = None,
        speed: float | None = None,
    ) -> Result:
        """Score a file or an array. A clip longer than the window gets its worst window's result.

        Args:
            audio: A path, or samples as (frames,) or (frames, channels).
            machine_id: The machine that was recorded. Optional if the model has one machine.
            sample_rate: The sample rate of an array, in Hz.
            speed: The machine's speed, in the unit that it was learnt with. A machine that was
                learnt without speeds ignores it.

        Returns:
            The result. A sensor fault is reported in its `status`, and does not raise.

        Raises:
            AudioError: The input cannot be scored.
        """
        clip = _Clip(0, audio, sample_rate, to_window_speed(speed))
        windows = self._read_clip_windows(clip, self.resolve_id(machine_id))
        result = select_worst_result([result for _, result in self._run_engine(windows)])
        if result.status is Status.ERROR:
            raise AudioError(result.message)
        return result

    def score_batch(
        self,
        clips: Sequence[AudioInput] | NDArray[Any],
        machine_ids: Sequence[str] | str | None = None,
        *,
        sample_rate: float | None = None,
        speed: Iterable[float | None] | float | None = None,
    ) -> list[Result]:
        """Score many clips, in as few runs as the engine allows.

        Args:
            clips: Paths or arrays, or one array with a clip in each row.
            machine_ids: One ID for all the clips, or one for each.
            sample_rate: The sample rate of the arrays, in Hz.
            speed: One speed for all the clips, or one for each.

        Returns:
            One result for each clip, in order. A clip that cannot be scored has the status `error`.
        """
        if isinstance(clips, str) or not isinstance(clips, Sequence | np.ndarray):
            raise AudioError(f"score_batch takes a list of clips, not {type(clips).__name__}")
        if len(clips) > limits.MAX_BATCH_CLIPS:
            raise AudioError(
                f"a batch holds at most {limits.MAX_BATCH_CLIPS} clips, not {len(clips)}"
            )
        if isinstance(machine_ids, str) or not isinstance(machine_ids, Iterable):
            resolved_ids = [self.resolve_id(machine_ids)] * len(clips)
        else:
            resolved_ids = [self.resolve_id(machine_id) for machine_id in machine_ids]
        if len(resolved_ids) != len(clips):
            raise AsdEdgeError(f"there are {len(clips)} clips and {len(resolved_ids)} machine IDs")
        speeds = list(speed) if isinstance(speed, Iterable) else [speed] * len(clips)
        if len(speeds) != len(clips):
            raise AsdEdgeError(f"there are {len(clips)} clips and {len(speeds)} speeds")
        return [
            self.build_error_result(machine_id, outcome)
            if isinstance(outcome, AudioError)
            else outcome
            for machine_id, outcome in zip(
                resolved_ids,
                self.try_score_clips(clips, resolved_ids, speeds, sample_rate),
                strict=True,
            )
        ]

    def try_score_clips(
        self,
        clips: Sequence[AudioInput] | NDArray[Any],
        machine_ids: Sequence[str],
        speeds: Sequence[float | None],
        sample_rate: float | None = None,
    ) -> list[Result | AudioError]:
        """Return each clip's result or read error. `machine_ids` must come from `resolve_id`."""
        results: list[list[Result]] = [[] for _ in machine_ids]
        errors: dict[int, AudioError] = {}

        def iter_all_windows() -> Iterator[_Window]:
            for index, machine_id in enumerate(machine_ids):
                clip = _Clip(index, clips[index], sample_rate, to_window_speed(speeds[index]))
                try:
                    yield from self._read_clip_windows(clip, machine_id)
                except AudioError as error:
                    # Copy the error, since its traceback keeps the clip's samples in memory.
                    errors[index] = type(error)(*error.args)

        for index, result in self._run_engine(iter_all_windows()):
            results[index].append(result)
        return [
            errors.get(index) or select_worst_result(clip_results)
            for index, clip_results in enumerate(results)
        ]

    def build_error_result(self, machine_id: str, error: AudioError) -> Result:
        machine = self.model.machines[self.model.expand_axes(machine_id)[0]]
        return create_error_result(machine_id, machine.threshold, str(error))

    def score_windows(
        self,
        audio: AudioInput,
        machine_id: str | None = None,
        *,
        sample_rate: float | None = None,
        speed: float | None = None,
        workers: int | None = 1,
    ) -> Iterator[Result]:
        """Score a recording of any length in constant memory, in chronological order.

        Args:
            audio: A path, or samples as (frames,) or (frames, channels).
            machine_id: The machine that was recorded. Optional if the model has one machine.
            sample_rate: The sample rate of an array, in Hz.
            speed: The machine's speed, in the unit that it was learnt with. A machine that was
                learnt without speeds ignores it.
            workers: The windows to score at once, or None for one per core, up to 8. It applies
                only if the CPU engine uses one thread per call.

        Returns:
            One result for each window. The last window ends with the recording.
        """
        check_worker_count(workers)
        machine_id = self.resolve_id(machine_id)
        windows = self._iter_windows(
            _Clip(0, audio, sample_rate, to_window_speed(speed)), machine_id
        )
        axis_count = len(self.model.expand_axes(machine_id))
        if workers != 1 and self.backend.details.get("threads") == 1:
            rows = self._run_engine_in_threads(windows, axis_count, workers)
        else:
            rows = self._run_engine(windows)
        results = (result for _, result in rows)
        # `zip` takes one result for each axis from the same iterator.
        by_window = zip(*[results] * axis_count, strict=True)
        return (select_worst_result(list(axis_results)) for axis_results in by_window)

    def score_raw_windows(
        self,
        windows: Sequence[Floats],
        machine_ids: Sequence[str],
        speeds: Sequence[WindowSpeed | None] = (),
    ) -> list[Result]:
        """Score complete `windows` at the model's sample rate, with no repair or diagnosis."""
        rows = zip(machine_ids, speeds or [None] * len(windows), windows, strict=True)
        raw_windows = (
            _Window(0, self.resolve_id(machine_id), speed, 0, samples)
            for machine_id, speed, samples in rows
        )
        return [result for _, result in self._run_engine(raw_windows)]

    def _iter_windows(self, clip: _Clip, machine_id: str) -> Iterator[_Window]:
        """Return the windows of `audio` in order. The axes of a three-axis sensor alternate."""
        axis_ids, audio_format = self.model.axis_ids_by_sensor.get(machine_id), self.audio_format
        if not axis_ids:
            return self._iter_channel_windows(clip, machine_id, audio_format)
        if audio_format.channel != UNSELECTED_CHANNEL:
            raise AudioError(f"--channel needs the ID of one axis, such as {axis_ids[0]}")
        audio_format = require_all_axes(audio_format)
        by_axis = [self._iter_channel_windows(clip, axis_id, audio_format) for axis_id in axis_ids]
        return itertools.chain.from_iterable(zip(*by_axis, strict=False))

    def _iter_channel_windows(
        self, clip: _Clip, machine_id: str, audio_format: AudioFormat
    ) -> Iterator[_Window]:
        audio_format = select_axis(audio_format, machine_id)
        diagnostics, window_samples = DecodeDiagnostics(), self.model.spec.window_samples
        windows = cut_unconverted_windows(
            clip.audio, clip.sample_rate, audio_format, window_samples, diagnostics
        )
        is_repeated = StuckBufferDetector(self.sample_rate).is_repeated
        get_clues, channel = diagnostics.get_clues, audio_format.channel
        return (
            _Window(
                clip.clip_index,
                machine_id,
                clip.speed,
                *window,
                diagnostics,
                is_repeated(*window),
                get_clues(channel),
            )
            for window in windows
        )

    def _read_clip_windows(self, clip: _Clip, machine_id: str) -> list[_Window]:
        windows = []
        for window in self._iter_windows(clip, machine_id):
            if window.start + len(window.samples) > limits.MAX_CLIP_SECONDS * self.sample_rate:
                raise ClipTooLongError(_TOO_LONG_MESSAGE)
            windows.append(window)
        return windows

    def _run_engine_in_threads(
        self, windows: Iterator[_Window], axis_count: int, workers: int | None
    ) -> Iterator[tuple[int, Result]]:
        # Starting a thread costs more than a clip of one window saves.
        yield from self._run_engine(itertools.islice(windows, axis_count))
        # The decoder runs ahead, so each window keeps the warnings that it had when it was cut.
        batches = ([w._replace(diagnostics=copy.copy(w.diagnostics))] for w in windows)
        yield from map_prefetched(lambda batch: next(self._run_engine(batch)), batches, workers)

    def _run_engine(self, windows: Iterable[_Window]) -> Iterator[tuple[int, Result]]:
        remaining, machines, engine = iter(windows), self.model.machines, self.backend
        while batch := list(itertools.islice(remaining, engine.pipeline_size)):
            scores, details = engine.score(
                [window.samples for window in batch],
                [self.model.get_reference(window.machine_id, window.speed) for window in batch],
            )
            for window, score, row in zip(batch, scores.tolist(), details.tolist(), strict=True):
                threshold = machines[window.machine_id].threshold
                start = window.start / self.sample_rate
                speed = window.speed.value if window.speed else None
                result = read_result(window.machine_id, threshold, start, score, row, speed)
                if window.clues and needs_diagnosis(result.status, window.is_repeated):
                    result = self.diagnoser.diagnose(result, window.samples, window.clues).result
                if window.is_repeated:
                    result = mark_stuck(result)
                message = window.diagnostics.annotate_message(result.message)
                if message != result.message:
                    result = replace(result, message=message)
                yield window.clip_index, result

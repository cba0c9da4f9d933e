"""Benchmark a model on an engine. Needs only the runtime dependencies."""

import platform
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from asd_edge import __version__
from asd_edge.audio.files import AnyPath
from asd_edge.audio.samples import Floats
from asd_edge.engines.loader import ENGINES
from asd_edge.errors import EngineError
from asd_edge.runtime.scorer import Scorer

_MIN_RUNS = 5


@dataclass(frozen=True)
class Timing:
    """The speed of one engine. The fields are those of `BenchReport`."""

    load_ms: float
    runs: int
    latency_ms: dict[str, float]
    clips_per_second: dict[int, float]
    execution_paths: dict[int, str]


@dataclass(frozen=True)
class BenchReport:
    model: str
    window_seconds: float
    engine: str
    engine_notes: dict[str, str]
    device: str
    engine_details: dict[str, object]
    versions: dict[str, str]
    load_ms: float
    """The time to read the file, start the engine and score the first clip."""
    runs: int
    latency_ms: dict[str, float]
    """Percentiles of `Scorer.score`, from samples in memory to result."""
    clips_per_second: dict[int, float]
    """The throughput of `Scorer.score_batch`, by batch size."""
    execution_paths: dict[int, str]
    """By batch size: `CUDA graph`, `IO binding` or `plain run`, with the reason for a fallback."""
    peak_memory_mb: float | None
    """The process's peak resident memory, on Linux only. Excludes a discrete GPU's memory."""
    max_score_difference_from_cpu: float
    same_statuses_as_cpu: bool
    stored_answer_error: dict[str, float]
    """The maximum error of the probe's spectrum and features against those stored at export."""
    engines: dict[str, Timing]
    """The timing of this engine, and of each working one that follows it in `ENGINES`."""


def run_benchmark(
    path: AnyPath,
    engine: str = "auto",
    threads: int | None = None,
    batch_sizes: Sequence[int] = (1, 4, 16),
    seconds: float = 2,
    cuda_graph: bool = True,
) -> BenchReport:
    """Time a model on synthetic tones in noise.

    Args:
        path: The model file.
        engine: The engine to report on. Those that `auto` tries after it are also timed.
        threads: CPU threads for one call, or None for the model's default.
        batch_sizes: The batch sizes whose throughput is timed. The largest is the `max_batch`.
        seconds: How long to time each engine's latency, and again its throughput.
        cuda_graph: Let a GPU replay each batch size as a CUDA graph.

    Returns:
        Speed, memory, agreement with the CPU, and the engine that was used.
    """

    def open_and_time(name: str) -> tuple[Scorer, Timing]:
        start = time.perf_counter()
        # The tones are anomalous, and are to take the time of normal audio.
        opened = Scorer(
            path, name, threads, max_batch=max(batch_sizes), cuda_graph=cuda_graph, diagnose=False
        )
        return opened, _time_scorer(opened, start, batch_sizes, seconds)

    scorer, timing = open_and_time(engine)
    peak_memory_mb = read_peak_resident_mb()  # Before the other engines add to it.
    timings, engine_notes, cpu_scorer = {scorer.engine: timing}, scorer.engine_notes, scorer
    for name in ENGINES[ENGINES.index(scorer.engine) + 1 :]:
        try:
            cpu_scorer, timings[name] = open_and_time(name)  # The CPU comes last.
        except EngineError as error:
            if name == "cpu":
                raise
            engine_notes[name] = str(error)
    clips = _synthesize_clips(scorer)
    engine_results, cpu_results = (
        _score_batch(each_scorer, clips, len(clips)) for each_scorer in (scorer, cpu_scorer)
    )
    pairs = list(zip(engine_results, cpu_results, strict=True))
    details = dict(scorer.backend.details)
    return BenchReport(
        model=str(path),
        window_seconds=scorer.window_seconds,
        engine=scorer.engine,
        engine_notes=engine_notes,
        device=str(details.pop("name", get_cpu_name())),
        versions={
            "asd-edge": __version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            **{key: str(details.pop(key)) for key in ("onnxruntime", "tensorrt") if key in details},
        },
        engine_details=details,
        **vars(timing),
        peak_memory_mb=peak_memory_mb,
        max_score_difference_from_cpu=max(abs(a[0] - b[0]) if a != b else 0.0 for a, b in pairs),
        same_statuses_as_cpu=all(a[1] == b[1] for a, b in pairs),
        stored_answer_error=vars(scorer.backend.measure_probe_errors(scorer.model)),
        engines=timings,
    )


def _time_scorer(
    scorer: Scorer, load_start_time: float, batch_sizes: Sequence[int], seconds: float
) -> Timing:
    machine_id, sample_rate = scorer.machine_ids[0], scorer.sample_rate
    tone = np.resize(scorer.model.probe.loop, scorer.model.spec.window_samples)
    speed = scorer.model.get_example_speed(machine_id)
    scorer.score(tone, machine_id, sample_rate=sample_rate, speed=speed)
    load_seconds = time.perf_counter() - load_start_time
    clips = _synthesize_clips(scorer)

    def measure_throughput(batch_size: int) -> float:
        durations = _measure_durations(
            lambda: _score_batch(scorer, clips, batch_size), seconds / len(batch_sizes), 1
        )
        return batch_size / float(np.mean(durations))

    durations = _measure_durations(
        lambda: scorer.score(clips[0], machine_id, sample_rate=sample_rate, speed=speed),
        seconds,
        _MIN_RUNS,
    )
    return Timing(
        load_ms=1000 * load_seconds,
        runs=len(durations),
        latency_ms={
            f"p{percentile}": 1000 * float(np.percentile(durations, percentile))
            for percentile in (50, 95, 99)
        },
        clips_per_second={batch_size: measure_throughput(batch_size) for batch_size in batch_sizes},
        execution_paths={
            batch_size: str(scorer.backend.get_execution_path(batch_size))
            for batch_size in batch_sizes
        },
    )


def _synthesize_clips(scorer: Scorer) -> list[Floats]:
    """Return four clips: the model's probe tone at levels 20 dB apart, plus noise."""
    tone = np.resize(scorer.model.probe.loop, scorer.model.spec.window_samples)
    noise = np.random.default_rng(0).standard_normal((4, len(tone)), dtype=np.float32)
    noise *= scorer.model.spec.full_scale
    return [tone / 10**index + 0.01 * row for index, row in enumerate(noise)]


def _score_batch(scorer: Scorer, clips: list[Floats], batch_size: int) -> list[tuple[float, str]]:
    batch = list(islice(cycle(clips), batch_size))
    machine_ids = list(islice(cycle(scorer.machine_ids), batch_size))
    speeds = map(scorer.model.get_example_speed, machine_ids)
    results = scorer.score_batch(batch, machine_ids, sample_rate=scorer.sample_rate, speed=speeds)
    return [(result.score, result.status) for result in results]


def get_cpu_name() -> str:
    return _read_proc_field("cpuinfo", "model name") or platform.processor() or platform.machine()


def read_peak_resident_mb() -> float | None:
    # getrusage would include the peak of the process that started this one.
    peak = _read_proc_field("self/status", "VmHWM")
    return int(peak.split()[0]) * 1024 / 1e6 if peak else None


def _measure_durations(call: Callable[[], object], seconds: float, min_runs: int) -> list[float]:
    """Return the duration in seconds of each `call`, repeated for `seconds` and `min_runs`."""
    call()  # Warm up: a new batch size makes an engine plan and allocate.
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(durations) < min_runs:
        call()
        durations.append(time.perf_counter() - start)
    return durations


def _read_proc_field(file: str, name: str) -> str | None:
    path = Path("/proc", file)
    match = re.search(rf"^{name}\s*:\s*(.+)", path.read_text(), re.M) if path.exists() else None
    return match[1] if match else None

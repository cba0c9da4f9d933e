"""Selects, for each batch size, the fastest execution path that agrees with a plain run."""

import logging
import threading
import timeit
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from asd_edge.audio.samples import Floats, Samples
from asd_edge.engines import sessions
from asd_edge.engines.runners import Runner, create_plain_runner
from asd_edge.engines.staging import Launch, StagingBuffers
from asd_edge.errors import EngineError
from asd_edge.model_file.layout import Reference
from asd_edge.shared_constants import (
    CAPTURE_ATTEMPTS,
    MAX_GRAPH_SECONDS,
    MIN_GRAPH_SPEEDUP,
    PATH_CHECK_STEPS,
    PATH_TIMED_RUNS,
    PATH_TOLERANCE,
    RUNS_BEFORE_CAPTURE,
)

CUDA_GRAPH, IO_BINDING, PLAIN_RUN = "CUDA graph", "IO binding", "plain run"
_log = logging.getLogger(__name__)


class ExecutionPath(NamedTuple):
    name: str
    fallback_reason: str | None = None
    """Why the next faster path is not used."""
    launch: Launch | None = None
    """None for a plain run."""

    def __str__(self) -> str:
        return f"{self.name} ({self.fallback_reason})" if self.fallback_reason else self.name


class GpuRunner:
    """A `Runner` on staging buffers. Batches are padded to a power of two, to bound the graphs.

    Args:
        session: A session that has passed the check of the stored answer.
        buffers: The staging buffers for that session's tensors.
        create_stream_session: Returns a new session on the stream with the given handle. None
            disables CUDA graphs.
        window: A valid window, from which the checks derive their input.
        reference: A valid reference, likewise.
    """

    def __init__(
        self,
        session: Any,
        buffers: StagingBuffers,
        create_stream_session: Callable[[int], Any] | None,
        window: Floats,
        reference: Floats,
    ) -> None:
        self._session, self._buffers = session, buffers
        self._create_stream_session = create_stream_session
        self._run_plain = create_plain_runner(session, buffers.max_batch)
        self._check_window, self._check_references = window, (reference, reference + np.float32(1))
        self._lock = threading.Lock()
        self._paths: dict[int, ExecutionPath] = {}

    def __call__(self, windows: Sequence[Samples], references: Sequence[Reference]) -> list[Floats]:
        count, max_batch = len(windows), self._buffers.max_batch
        with self._lock:
            paths = [self._get_path(count - start) for start in range(0, count, max_batch)]
            launches = [path.launch for path in paths if path.launch]
            if len(launches) == len(paths):
                return self._buffers.run(launches, windows, references)
        return self._run_plain(windows, references)

    def get_path(self, window_count: int) -> ExecutionPath:
        """Return the path of a batch of `window_count` windows. The first call selects it."""
        with self._lock:
            return self._get_path(window_count)

    def _get_path(self, window_count: int) -> ExecutionPath:
        batch_size = min(1 << (window_count - 1).bit_length(), self._buffers.max_batch)
        if batch_size not in self._paths:
            if not sessions.GPU_SETUP_LOCK.acquire(timeout=sessions.GPU_SETUP_TIMEOUT_SECONDS):
                return ExecutionPath(PLAIN_RUN, "another thread is building an engine")
            try:
                self._paths[batch_size] = self._select_path(batch_size)
            finally:
                sessions.GPU_SETUP_LOCK.release()
        return self._paths[batch_size]

    def _select_path(self, batch_size: int) -> ExecutionPath:
        # Whatever a faster path raises, the slower one has already passed its check.
        try:
            bound = self._bind_session(batch_size)
            bound_seconds = self._check_and_time(bound, batch_size)
        except Exception as error:
            return _fall_back(ExecutionPath(PLAIN_RUN), IO_BINDING, batch_size, error)
        if self._create_stream_session is None:
            return ExecutionPath(IO_BINDING, "cuda_graph is off", bound)
        if bound_seconds > MAX_GRAPH_SECONDS:
            return ExecutionPath(
                IO_BINDING, f"a run is too long to gain from a {CUDA_GRAPH}", bound
            )
        try:
            replay = self._capture_new_session(self._create_stream_session, batch_size)
            replay_seconds = self._check_and_time(replay, batch_size)
        except Exception as error:
            return _fall_back(ExecutionPath(IO_BINDING, None, bound), CUDA_GRAPH, batch_size, error)
        if bound_seconds < MIN_GRAPH_SPEEDUP * replay_seconds:
            return ExecutionPath(IO_BINDING, f"the {CUDA_GRAPH} is no faster", bound)
        return ExecutionPath(CUDA_GRAPH, None, replay)

    def _bind_session(self, batch_size: int) -> Launch:
        session, stream = self._session, self._buffers.stream
        binding = self._buffers.create_binding(session, batch_size)

        def launch() -> None:
            stream.synchronize()  # The session has a stream of its own, and waits for that one.
            session.run_with_iobinding(binding)

        return launch

    def _capture_new_session(
        self, create_session: Callable[[int], Any], batch_size: int, attempt: int = 1
    ) -> Launch:
        try:
            return self._capture_session(create_session(self._buffers.stream.handle), batch_size)
        except Exception:
            # The CUDA runtime keeps a failed call's error for the thread's next kernel to report.
            with suppress(Exception):
                self._run_plain([self._check_window], self._check_references[:1])
            if attempt == CAPTURE_ATTEMPTS:
                raise
        return self._capture_new_session(create_session, batch_size, attempt + 1)

    def _capture_session(self, session: Any, batch_size: int) -> Launch:
        """Return the replay of one run of `session`, which must never run again.

        Another run could free or reuse the memory whose addresses the graph has recorded.
        """
        options = sessions.import_onnxruntime().RunOptions()
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        options.add_run_config_entry("gpu_graph_id", "-1")  # See `providers.add_stream_option`.
        binding = self._buffers.create_binding(session, batch_size)
        enqueue_run = partial(session.run_with_iobinding, binding, options)
        with self._buffers.stream:
            for _ in range(RUNS_BEFORE_CAPTURE):
                enqueue_run()
                self._buffers.stream.synchronize()
            return self._buffers.stream.capture_graph(enqueue_run)

    def _check_and_time(self, launch: Launch, batch_size: int) -> float:
        """Return the seconds of the fastest `launch`. Raise if it differs from a plain run."""
        run: Runner = partial(self._buffers.run, [launch])
        check_runner(run, self._run_plain, self._check_window, self._check_references, batch_size)

        def launch_and_wait() -> None:
            launch()
            self._buffers.stream.synchronize()

        with self._buffers.stream:
            return min(timeit.repeat(launch_and_wait, number=1, repeat=PATH_TIMED_RUNS))


def check_runner(
    runner: Runner, plain: Runner, window: Floats, references: Sequence[Floats], batch_size: int
) -> None:
    """Raise if `runner` differs from `plain` on batches derived from `window` and `references`.

    Inputs differ between neighbouring rows and between runs, since a faulty binding or replay
    returns a stale or misplaced answer with no error.
    """
    noise = np.random.default_rng(0).standard_normal(window.shape, dtype=np.float32)
    variants = [
        (window / np.float32(step + 1) + noise * np.float32(0.01 * step), references[step % 2])
        for step in range(PATH_CHECK_STEPS + 1)
    ]
    for step in range(PATH_CHECK_STEPS):
        rows = [variants[(step + row) % len(variants)] for row in range(batch_size)]
        inputs = [row[0] for row in rows], [row[1] for row in rows]
        for actual, expected in zip(runner(*inputs), plain(*inputs), strict=True):
            if not np.allclose(actual, expected, rtol=PATH_TOLERANCE, atol=PATH_TOLERANCE):
                difference = np.abs(actual - expected).max()
                raise EngineError(f"its results differ from a plain run's by {difference:.3g}")


def _fall_back(path: ExecutionPath, failed: str, size: int, error: Exception) -> ExecutionPath:
    path = path._replace(fallback_reason=f"the {failed} failed: {error}")
    _log.warning("batches of %d use: %s", size, path)
    return path

"""A stand-in for `CudaStream` in host memory, to count and time what the host does for a GPU.

It shows nothing about a GPU. Work is executed only when the host waits for it, which is the latest
that CUDA allows, so reusing a buffer too early gives wrong results.
"""

import ctypes
from collections import Counter, deque
from functools import partial

import numpy as np

from asd_edge.engines import probe, sessions
from asd_edge.engines.gpu_runner import GpuRunner
from asd_edge.engines.staging import StagingBuffers


class SimulatedStream:
    memory_type, device_index, handle = "cpu", 0, 0

    def __init__(self):
        self.uploaded_bytes = Counter()
        """The total, by the size of one upload."""
        self.is_executing = True
        """If False, copies and graphs are dropped, which leaves the host's own time."""
        self._queue, self._captured = deque(), None
        self._host_arrays, self._device_arrays = [], []

    def __enter__(self):
        pass

    def __exit__(self, *exception):
        pass

    def allocate_host(self, *shape):
        self._host_arrays.append(np.full(shape, np.nan, np.float32))
        return self._host_arrays[-1]

    def allocate_device(self, byte_count):
        self._device_arrays.append(np.full(byte_count // 4, np.nan, np.float32))
        return self._device_arrays[-1].ctypes.data

    def enqueue(self, work):
        (self._queue if self._captured is None else self._captured).append(work)

    def enqueue_copy(self, target, source, byte_count):
        if self.is_executing:
            if not self.is_on_device(source):
                self.uploaded_bytes[byte_count] += byte_count
            self.enqueue(partial(ctypes.memmove, target, source, byte_count))

    def is_on_device(self, address):
        return any(0 <= address - array.ctypes.data < array.nbytes for array in self._device_arrays)

    def create_event(self):
        return lambda: None

    def record_event(self, event):
        self.enqueue(event)

    def wait_for_event(self, event):
        while event in self._queue:
            self._queue.popleft()()

    def synchronize(self):
        while self._queue:
            self._queue.popleft()()

    def capture_graph(self, enqueue_work):
        graph = self._captured = []
        try:
            enqueue_work()
        finally:
            self._captured = None
        return lambda: self._queue.extend(graph if self.is_executing else ())


class StreamSession:
    """A CPU session whose bound runs are enqueued on `stream`, as with `user_compute_stream`."""

    def __init__(self, graph, stream):
        self._session, self._stream = sessions.create_session(graph), stream
        self.io_binding = self._session.io_binding

    def run_with_iobinding(self, binding, options):
        self._stream.enqueue(partial(self._session.run_with_iobinding, binding, options))


def attach_simulated_gpu(scorer, max_batch, stream=None):
    """Route the CPU `scorer` through a GPU's staging buffers and paths. Return the stream."""
    stream, engine, model = stream or SimulatedStream(), scorer.backend, scorer.model
    engine.batch_size = max_batch
    engine.runner = GpuRunner(
        engine.session,
        StagingBuffers(stream, engine.session, max_batch),
        lambda handle: StreamSession(model.graph, stream),
        probe.build_probe_window(model.probe.loop, model.spec.window_samples)[0],
        model.get_example_reference()[0],
    )
    return stream

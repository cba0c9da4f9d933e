"""One CUDA stream with its memory, events and graphs, through NVIDIA's `cuda-bindings`."""

import ctypes
import importlib
import math
import os
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.engines import nvidia, wheels
from asd_edge.errors import EngineError


class CudaStream:
    """An ordered queue of work on the GPU `device_index`. Addresses are integers.

    Call its methods inside `with stream:`, which makes the GPU's context current on the thread.
    All that it allocates is released when it is garbage collected.
    """

    memory_type = "cuda"
    """ONNX Runtime's name for the memory that `allocate_device` returns."""

    def __init__(self, device_index: int) -> None:
        try:
            self._driver = driver = importlib.import_module("cuda.bindings.driver")
        except ImportError as error:
            driver_cuda_major = nvidia.find_gpu(device_index).driver_cuda_version[0]
            requirement = wheels.get_cuda_bindings_requirement(driver_cuda_major)
            raise EngineError(f'{error}; run `pip install "{requirement}"`') from error
        self.device_index = device_index
        self._resources = ExitStack()
        _call(driver.cuInit, 0)
        device = _call(driver.cuDeviceGet, device_index)
        # ONNX Runtime uses the primary context too, so both see the same memory.
        self._context = _call(driver.cuDevicePrimaryCtxRetain, device)
        with self:
            # Non-blocking, so that the application's default stream cannot invalidate a capture.
            flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
            self._stream = _call(driver.cuStreamCreate, flags)
        self.handle = int(self._stream)
        _call_when_collected(
            self, _release_stream, driver, device, self._context, self._stream, self._resources
        )

    def __enter__(self) -> None:
        _call(self._driver.cuCtxPushCurrent, self._context)

    def __exit__(self, *exception: object) -> None:
        self._driver.cuCtxPopCurrent()

    def allocate_host(self, *shape: int) -> Floats:
        """Return a page-locked array, which is valid only while this stream exists."""
        address = int(_call(self._driver.cuMemHostAlloc, 4 * math.prod(shape), 0))
        self._resources.callback(self._driver.cuMemFreeHost, address)
        return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), shape)

    def allocate_device(self, byte_count: int) -> int:
        """Return the address of `byte_count` bytes of GPU memory, aligned to 256 bytes."""
        address = int(_call(self._driver.cuMemAlloc, byte_count))
        self._resources.callback(self._driver.cuMemFree, address)
        return address

    def enqueue_copy(self, target: int, source: int, byte_count: int) -> None:
        """Copy in any direction. Page-locked memory is read or written after this returns."""
        _call(self._driver.cuMemcpyAsync, target, source, byte_count, self._stream)

    def create_event(self) -> object:
        flags = self._driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
        event = _call(self._driver.cuEventCreate, flags)
        self._resources.callback(self._driver.cuEventDestroy, event)
        return event

    def record_event(self, event: object) -> None:
        _call(self._driver.cuEventRecord, event, self._stream)

    def wait_for_event(self, event: object) -> None:
        _call(self._driver.cuEventSynchronize, event)

    def synchronize(self) -> None:
        _call(self._driver.cuStreamSynchronize, self._stream)

    def capture_graph(self, enqueue_work: Callable[[], None]) -> Callable[[], None]:
        """Record what `enqueue_work` puts on this stream, and return a function that replays it.

        ONNX Runtime's own capture is not used. Its graph belongs to one thread, and its
        global capture mode makes allocations fail on every other thread of the process.

        The function keeps this stream and `enqueue_work` alive, and so the memory that they own.
        """
        driver = self._driver
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _call(driver.cuStreamBeginCapture, self._stream, mode)
        try:
            enqueue_work()
        except BaseException:
            driver.cuStreamEndCapture(self._stream)  # Its own error would hide the cause.
            raise
        graph = _call(driver.cuStreamEndCapture, self._stream)
        try:
            executable = _call(driver.cuGraphInstantiate, graph, 0)
        finally:
            driver.cuGraphDestroy(graph)
        replay = partial(_call, driver.cuGraphLaunch, executable, self._stream)
        _call_when_collected(replay, self._release_graph, executable, [enqueue_work])
        return replay

    def _release_graph(self, executable: object, dependencies: list[object]) -> None:
        with self:
            self._driver.cuStreamSynchronize(self._stream)
            self._driver.cuGraphExecDestroy(executable)
            dependencies.clear()  # While this stream still exists, since a session may use it.


def _call(function: Any, *arguments: object) -> Any:
    """Return the first output of a driver function, or None if it has none. Raise if it fails."""
    status, *outputs = function(*arguments)
    if status:
        raise EngineError(f"{function.__name__} failed with {status.name}")
    return outputs[0] if outputs else None


def _call_when_collected(owner: object, release: Callable[..., None], *arguments: object) -> None:
    owner_pid = os.getpid()

    def release_in_owning_process() -> None:
        if os.getpid() == owner_pid:  # CUDA does not survive a fork.
            release(*arguments)

    # Not at exit, when a daemon thread may still be scoring.
    weakref.finalize(owner, release_in_owning_process).atexit = False


def _release_stream(
    driver: Any, device: object, context: object, stream: object, resources: ExitStack
) -> None:
    driver.cuCtxPushCurrent(context)
    driver.cuStreamSynchronize(stream)  # An interrupted call may have left work in the queue.
    resources.close()
    driver.cuStreamDestroy(stream)
    driver.cuCtxPopCurrent()
    driver.cuDevicePrimaryCtxRelease(device)

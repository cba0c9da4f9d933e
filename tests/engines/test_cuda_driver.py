"""`CudaStream` on the real cuda-bindings, over a driver that only records its calls.

This shows that the bindings accept each call, and the order of the calls. It shows no more.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("cuda.bindings")

SCRIPT = """
import os
from asd_edge.engines.cuda_driver import CudaStream
from asd_edge.errors import EngineError

class Session:
    def run(self):
        print("work", flush=True)

    def __del__(self):
        print("session released", flush=True)

stream = CudaStream(0)
try:
    with stream:
        source, target = stream.allocate_host(2, 3), stream.allocate_host(2, 3)
        device, event = stream.allocate_device(24), stream.create_event()
        source[:] = 7
        stream.enqueue_copy(device, source.ctypes.data, 24)
        stream.enqueue_copy(target.ctypes.data, device, 24)
        assert (target == 7).all()
        replay = stream.capture_graph(Session().run)
        replay()
        stream.record_event(event), stream.wait_for_event(event), stream.synchronize()
except EngineError as error:
    print(error, flush=True)
if os.fork():
    os.wait()
    print("release", flush=True)
stream = replay = None
"""


@pytest.fixture(scope="module")
def record_calls(tmp_path_factory):
    directory, source = tmp_path_factory.mktemp("driver"), Path(__file__).parent
    command = ["cc", "-shared", "-fPIC", source / "recording_driver.c", "-Wl,-soname,libcuda.so.1"]
    subprocess.run([*command, "-o", directory / "libcuda.so.1"], check=True)

    def run_script(failing_call=""):
        """Return the calls before and after the parent process drops the stream."""
        environment = os.environ | {"LD_LIBRARY_PATH": str(directory), "FAILING_CALL": failing_call}
        output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
        return [part.splitlines() for part in output.split("release\n")]

    return run_script


def test_a_graph_is_released_before_its_session_and_that_before_the_stream(record_calls):
    in_use, on_release = record_calls()
    expected_order = ["cuStreamBeginCapture", "work", "cuStreamEndCapture"]
    expected_order += ["cuGraphInstantiateWithFlags", "cuGraphLaunch"]
    assert [call for call in in_use if call in expected_order] == expected_order
    assert on_release == [
        "cuCtxPushCurrent", "cuStreamSynchronize", "cuGraphExecDestroy", "session released",
        "cuCtxPopCurrent",
        "cuCtxPushCurrent", "cuStreamSynchronize", "cuEventDestroy", "cuMemFree", "cuMemFreeHost",
        "cuMemFreeHost", "cuStreamDestroy", "cuCtxPopCurrent", "cuDevicePrimaryCtxRelease",
    ]  # fmt: skip
    assert not {"cuGraphExecDestroy", "cuMemFree"} & set(in_use)  # Not by the forked child.


def test_a_failed_call_is_named_and_earlier_allocations_are_released(record_calls):
    in_use, on_release = record_calls("cuEventCreate")
    assert in_use[-2:] == ["cuCtxPopCurrent", "cuEventCreate failed with CUDA_ERROR_OUT_OF_MEMORY"]
    assert ("cuMemFree" in on_release, "cuEventDestroy" in on_release) == (True, False)

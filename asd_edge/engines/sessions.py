"""Create ONNX Runtime sessions that use the requested provider, or raise."""

import contextlib
import ctypes
import importlib
import importlib.util
import io
import os
import re
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from asd_edge.engines import nvidia
from asd_edge.errors import EngineError

Provider = tuple[str, dict[str, object]]
CPU: Provider = ("CPUExecutionProvider", {})
GPU_SETUP_LOCK = threading.RLock()
"""Held while creating a GPU session and while capturing a CUDA graph. Creating a session
synchronises the device, which is an error during a capture."""
GPU_SETUP_TIMEOUT_SECONDS = 2
"""How long scoring waits for the lock, which a TensorRT build holds for minutes."""
_open_sessions: "weakref.WeakSet[Any]" = weakref.WeakSet()


def _leak_inherited_sessions() -> None:
    """In a forked child, a session's destructor would join threads that only the parent has."""
    for session in _open_sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leak_inherited_sessions)


def import_onnxruntime() -> Any:
    """Import and return `onnxruntime`. A missing or broken install raises EngineError."""
    # Recent builds send telemetry, unless this is set before the import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        module = importlib.import_module("onnxruntime")
    except ImportError as error:
        raise EngineError(
            f"ONNX Runtime does not import ({error}). Install the extra `cpu`, `gpu` or `trt`, or "
            "on a Jetson the wheel for its JetPack, with numpy<2 on JetPack 6"
        ) from error
    if not hasattr(module, "get_available_providers"):
        raise EngineError(
            "ONNX Runtime is partially uninstalled: onnxruntime and onnxruntime-gpu overwrite each "
            "other; run `pip uninstall -y onnxruntime onnxruntime-gpu`, then install just one"
        )
    return module


def parse_version(text: str) -> nvidia.Version:
    """Return the (major, minor) numbers of the version `text`."""
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


def get_onnxruntime_version() -> nvidia.Version:
    return parse_version(import_onnxruntime().__version__)


def preload_cuda_libraries() -> None:
    """Load CUDA and cuDNN from their pip packages, which are on no library path."""
    if get_onnxruntime_version() >= (1, 21) and importlib.util.find_spec("nvidia"):
        with contextlib.redirect_stdout(io.StringIO()):  # It prints each missing library.
            import_onnxruntime().preload_dlls()


def create_session_options(provider: str, threads: int = 1) -> Any:
    """Return the SessionOptions for a session whose first provider is `provider`."""
    options = import_onnxruntime().SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Failures arrive as exceptions.
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Idle threads use no CPU.
    # Parse the bytes as ONNX, the format in which they were validated.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    if provider != CPU[0]:
        # This pass rewrites an int8 layer's bias as an int32 DequantizeLinear. The CPU's fast
        # kernels need that, but TensorRT's parser refuses it and CUDA has no kernel for it.
        options.add_session_config_entry(
            "optimization.disable_specified_optimizers", "WeightBiasQuantization"
        )
    return options


def create_session(graph: bytes, providers: Sequence[Provider] = (CPU,), threads: int = 1) -> Any:
    """Return a session on `providers[0]`. The other providers run only unsupported nodes."""
    ort = import_onnxruntime()

    class StrictSession(ort.InferenceSession):  # type: ignore[name-defined,misc]
        # Before 1.23 nothing public stops the constructor from printing a banner and retrying on
        # another provider, without that provider's options.
        _enable_fallback = property(lambda self: False, lambda self, value: None)

    primary_provider = providers[0][0]
    options = create_session_options(primary_provider, threads)
    try:
        with contextlib.nullcontext() if primary_provider == CPU[0] else GPU_SETUP_LOCK:
            session = StrictSession(
                graph, options, list(providers), enable_fallback=0, read_config_from_model=0
            )
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise EngineError(f"{primary_provider} could not load the model: {error}") from error
    _open_sessions.add(session)
    session.disable_fallback()
    if session.get_providers()[0] != primary_provider:
        remedy = (
            "Its wheel must be the one for this JetPack; see docs/deployment.md"
            if nvidia.is_jetson()
            else 'pip install "onnxruntime-gpu[cuda,cudnn]" brings them'
        )
        raise EngineError(
            f"ONNX Runtime {ort.__version__} could not start {primary_provider}, usually because "
            "the CUDA and cuDNN versions that it was built for are missing; its log on stderr "
            f"names the library. {remedy}"
        )
    return session

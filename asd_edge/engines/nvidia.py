"""Detect the NVIDIA GPU, driver and TensorRT on this host.

export/install.py imports this before anything is installed, so it uses only the standard library.
"""

import ctypes
import importlib
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from asd_edge.errors import EngineError

Version = tuple[int, ...]

_IS_WINDOWS = sys.platform == "win32"
_JETSON_RELEASE_FILE = Path("/etc/nv_tegra_release")
_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76  # CUdevice_attribute in cuda.h.
_NOT_INITIALIZED = 3  # CUresult in cuda.h.


@dataclass(frozen=True)
class Gpu:
    name: str
    compute_capability: Version
    driver_cuda_version: Version
    """The newest CUDA version that the driver supports."""


def format_version(version: Version) -> str:
    return ".".join(map(str, version))


def is_jetson() -> bool:
    return _JETSON_RELEASE_FILE.exists()


def is_gpu_expected() -> bool:
    """Return whether this host is a Jetson or has an NVIDIA driver, even if no GPU responds."""
    return is_jetson() or _load_driver() is not None


def find_gpu(device: int) -> Gpu:
    """Query the driver for GPU index `device`. ONNX Runtime reports only its build options."""
    if (driver := _load_driver()) is None:
        raise EngineError("no NVIDIA driver was found; install one on a machine with a GPU")
    handle, major, minor, version = (ctypes.c_int() for _ in range(4))
    if error_code := driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(handle), device):
        if error_code == _NOT_INITIALIZED:
            raise EngineError(
                "CUDA does not work in a process that was forked after it started (CUDA error "
                f"{error_code}); use the `spawn` start method, or open the first Scorer after "
                "the fork"
            )
        remedy = (
            "this user must be in the groups video and render"
            if is_jetson()
            else "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
        raise EngineError(
            f"the NVIDIA driver offers no GPU {device} (CUDA error {error_code}); {remedy}"
        )
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGetName(name, len(name), handle)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_CAPABILITY_MAJOR, handle)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_CAPABILITY_MINOR, handle)
    driver.cuDriverGetVersion(ctypes.byref(version))
    return Gpu(
        name=name.value.decode(),
        compute_capability=(major.value, minor.value),
        driver_cuda_version=(version.value // 1000, version.value % 1000 // 10),
    )


def find_tensorrt() -> Version | None:
    """Load TensorRT and return its version, or None. ONNX Runtime links to 10 or 8, not 11."""
    with suppress(ImportError, OSError):
        # Only this import loads the libraries of a pip install.
        importlib.import_module("tensorrt")
    for major in (10, 8, 11):
        if library := _load_library(
            f"nvinfer_{major}.dll" if _IS_WINDOWS else f"libnvinfer.so.{major}"
        ):
            minor_and_patch = library.getInferLibVersion() % (1000 if major < 10 else 10_000)
            return (major, *divmod(minor_and_patch, 100))
    return None


def _load_driver() -> ctypes.CDLL | None:
    return _load_library("nvcuda.dll" if _IS_WINDOWS else "libcuda.so.1")


def _load_library(library: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(library)
    except OSError:
        return None

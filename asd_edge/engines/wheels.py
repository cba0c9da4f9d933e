"""Select the pip packages for an NVIDIA driver and GPU.

export/install.py imports this before anything is installed, so it uses only the standard library.
"""

import sys

from asd_edge.engines.nvidia import Gpu, format_version
from asd_edge.errors import EngineError

TURING = (7, 5)
"""The oldest compute capability that CUDA 13, cuDNN 9.11 and TensorRT 10.5 run on."""
JETPACK_7_RUNTIME = "onnxruntime-gpu>=1.32"
"""Earlier aarch64 wheels on PyPI have no kernels for Orin (8.7) or Thor (11.0)."""
_PASCAL = (6, 0)
_RUNTIME_BY_CUDA_MAJOR = {
    12: "onnxruntime-gpu[cuda,cudnn]>=1.23,<1.27",
    13: "onnxruntime-gpu[cuda,cudnn]>=1.27",
}


def select_packages(gpu: Gpu, with_tensorrt: bool) -> list[str]:
    """Return the pip requirements for `gpu`, or raise if no published wheel supports it."""
    gpu_description = f"{gpu.name} has compute capability {format_version(gpu.compute_capability)}"
    if gpu.compute_capability < _PASCAL:
        raise EngineError(f"{gpu_description}, and onnxruntime-gpu needs 6.0; use the cpu engine")
    if with_tensorrt and gpu.compute_capability < TURING:
        raise EngineError(f"{gpu_description}, and TensorRT needs 7.5; use the cuda engine")
    if gpu.driver_cuda_version < (12,):
        raise EngineError(
            f"the driver runs CUDA {format_version(gpu.driver_cuda_version)} at most; update it to "
            "release 525 or later, which runs CUDA 12"
        )
    if gpu.compute_capability < TURING:
        return [_RUNTIME_BY_CUDA_MAJOR[12], "nvidia-cudnn-cu12<9.11"]
    # ONNX Runtime for CUDA 13 is not published for Python 3.10.
    cuda_major = 13 if gpu.driver_cuda_version >= (13,) and sys.version_info >= (3, 11) else 12
    runtime = _RUNTIME_BY_CUDA_MAJOR[cuda_major]
    return [runtime, get_tensorrt_requirement(cuda_major)] if with_tensorrt else [runtime]


def get_cuda_bindings_requirement(driver_cuda_major: int) -> str:
    """cuda-bindings N runs on any driver for CUDA N.0 or later.

    12 stays allowed on a driver for CUDA 13, since torch 2.10 pins 12.9.4.
    """
    return f"cuda-bindings>=12.9,<{14 if driver_cuda_major >= 13 else 13}"


def get_tensorrt_requirement(cuda_major: int) -> str:
    """Pin TensorRT 10, which every ONNX Runtime wheel links to. The newest on PyPI is 11."""
    return f"tensorrt-cu{cuda_major}>=10,<11"

"""Check a GPU engine's requirements, and suggest a fix for this host if one is not met."""

import os
from dataclasses import dataclass
from pathlib import Path

from asd_edge.engines import cuda_kernels, nvidia, providers, sessions, wheels
from asd_edge.engines.nvidia import Gpu, Version, format_version
from asd_edge.errors import EngineError

_JETSON_REMEDY = "install the wheel for this JetPack that docs/deployment.md names"


@dataclass(frozen=True)
class GpuSetup:
    gpu: Gpu
    tensorrt: Version | None
    """None for the cuda engine."""

    def describe(self) -> dict[str, object]:
        return {
            "onnxruntime": sessions.import_onnxruntime().__version__,
            "name": self.gpu.name,
            "compute_capability": format_version(self.gpu.compute_capability),
            "driver_cuda_version": format_version(self.gpu.driver_cuda_version),
            **({"tensorrt": format_version(self.tensorrt)} if self.tensorrt else {}),
        }


def set_up_gpu(engine: str, device: int) -> GpuSetup:
    """Load the libraries of `engine` (`trt` or `cuda`), or raise an EngineError with the fix."""
    needs_tensorrt = engine == "trt"
    provider = providers.TENSORRT if needs_tensorrt else providers.CUDA
    has_provider = provider in sessions.import_onnxruntime().get_available_providers()
    tensorrt = None
    if has_provider and nvidia.is_gpu_expected():
        tensorrt = nvidia.find_tensorrt() if needs_tensorrt else None
        if tensorrt or not providers.has_tf32_option(sessions.get_onnxruntime_version()):
            # Nothing else turns TF32 off here, and it has to be set before CUDA starts.
            os.environ.setdefault(providers.TF32_VARIABLE, "0")
    try:
        gpu = nvidia.find_gpu(device)
        problem = (
            _describe_incompatibility(gpu) if has_provider else _describe_missing_provider(provider)
        )
        if problem:
            raise EngineError(f"{problem}; {_suggest_runtime_install(gpu, needs_tensorrt)}")
        if needs_tensorrt:
            _check_tensorrt(gpu, tensorrt)
        elif nvidia.is_jetson():
            _check_jetson_kernels(gpu)
    except EngineError as error:
        raise EngineError(f"the {engine} engine cannot run here: {error}.") from None
    sessions.preload_cuda_libraries()
    return GpuSetup(gpu, tensorrt)


def _describe_missing_provider(provider: str) -> str:
    problem = f"this ONNX Runtime was built without {provider}"
    if _get_installed_version("onnxruntime") and _get_installed_version("onnxruntime-gpu"):
        return f"{problem}, since onnxruntime and onnxruntime-gpu overwrite each other"
    return problem


def _describe_incompatibility(gpu: Gpu) -> str | None:
    """Return why the installed ONNX Runtime is too new for `gpu` or its driver, or None."""
    cuda_major = _get_runtime_cuda_major()
    if cuda_major > gpu.driver_cuda_version[0]:
        driver_version = format_version(gpu.driver_cuda_version)
        return (
            f"this ONNX Runtime needs CUDA {cuda_major}, and the driver runs {driver_version} "
            "at most"
        )
    is_too_new = cuda_major >= 13 or _get_installed_version("nvidia-cudnn-cu12") >= (9, 11)
    if is_too_new and gpu.compute_capability < wheels.TURING:
        return f"this ONNX Runtime or its cuDNN is too new for {gpu.name}"
    return None


def _suggest_runtime_install(gpu: Gpu, needs_tensorrt: bool) -> str:
    if nvidia.is_jetson():
        return _JETSON_REMEDY
    requirements = [
        *wheels.select_packages(gpu, needs_tensorrt),
        wheels.get_cuda_bindings_requirement(gpu.driver_cuda_version[0]),
    ]
    packages = " ".join(f'"{requirement}"' for requirement in requirements)
    # cuDNN's packages for CUDA 12 and 13 write the same files, as ONNX Runtime's two do.
    conflicting = ("onnxruntime", "onnxruntime-gpu", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13")
    to_uninstall = " ".join(filter(_get_installed_version, conflicting)) or "onnxruntime"
    return f"run `pip uninstall -y {to_uninstall}`, then `pip install {packages}`"


def _check_jetson_kernels(gpu: Gpu) -> None:
    """Raise if the build has no kernels for `gpu`. It would load, then fail at the first run."""
    runtime = sessions.import_onnxruntime()
    if not cuda_kernels.lacks_kernels(Path(runtime.__file__).parent, [gpu.compute_capability]):
        return
    remedy = _JETSON_REMEDY
    if gpu.driver_cuda_version >= (13,):
        remedy = (
            "run `pip uninstall -y onnxruntime-gpu`, then "
            f'`pip install "{wheels.JETPACK_7_RUNTIME}"` or install.py'
        )
    raise EngineError(
        f"this build of ONNX Runtime {runtime.__version__} has no CUDA kernels for {gpu.name} "
        f"(compute capability {format_version(gpu.compute_capability)}); {remedy}"
    )


def _check_tensorrt(gpu: Gpu, version: Version | None) -> None:
    first_unsupported = (11,) if gpu.compute_capability >= wheels.TURING else (10, 5)
    if version and version < first_unsupported:
        return
    if nvidia.is_jetson():
        remedy = "run `sudo apt install tensorrt`"
    else:
        package = wheels.select_packages(gpu, with_tensorrt=True)[-1]
        if cuda_major := _get_runtime_cuda_major():  # It may be older than the driver allows.
            package = wheels.get_tensorrt_requirement(cuda_major)
        remedy = f'run `pip install "{package}"`'
    problem = f"ONNX Runtime cannot use TensorRT {format_version(version)}" if version else None
    raise EngineError(f"{problem or 'TensorRT was not found'}; {remedy}")


def _get_runtime_cuda_major() -> int:
    """Return the CUDA major version that ONNX Runtime was built for, or 0 if unknown."""
    version = sessions.parse_version(
        getattr(sessions.import_onnxruntime(), "cuda_version", None) or ""
    )
    return version[0] if version else 0


def _get_installed_version(package: str) -> Version:
    """Return the version of the pip `package`, or () if it is not installed."""
    from importlib import metadata  # Slow to import, and needed only on a machine with a GPU.

    try:
        return sessions.parse_version(metadata.version(package))
    except metadata.PackageNotFoundError:
        return ()

"""The options sent to ONNX Runtime's GPU providers."""

from collections.abc import Sequence
from pathlib import Path

from asd_edge.engines.sessions import Provider
from asd_edge.errors import EngineError

CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
TF32_VARIABLE = "NVIDIA_TF32_OVERRIDE"
"""The value 0 disables TF32, whose 10-bit mantissa corrupts the bands next to a loud tone."""

# The first ONNX Runtime release with each option. An unknown option makes a provider fail.
_FIRST_RELEASE = {"use_tf32": (1, 18), "gpu_graph_id": (1, 18), "trt_timing_cache_path": (1, 19)}


def has_tf32_option(version: tuple[int, ...]) -> bool:
    """Return whether the CUDA provider of `version` can disable TF32. TensorRT's cannot."""
    return version >= _FIRST_RELEASE["use_tf32"]


def build_cuda_provider(
    version: tuple[int, ...], device: int, *, forbid_tf32: bool = True
) -> Provider:
    """Return the CUDA provider and its options for ONNX Runtime `version`.

    Unlike `TF32_VARIABLE`, `forbid_tf32` also disables tensor cores for fp16 convolutions.
    """
    options: dict[str, object] = {
        "device_id": device,
        **({"use_tf32": 0} if forbid_tf32 else {}),
        # The default search times every algorithm again for each new batch size.
        "cudnn_conv_algo_search": "HEURISTIC",
    }
    return CUDA, _select_supported_options(version, options)


def build_tensorrt_provider(
    version: tuple[int, ...],
    device: int,
    input_widths: dict[str, int],
    max_batch: int,
    engine_directory: Path,
    timing_directory: Path,
) -> Provider:
    def format_shapes(batch_size: int) -> str:
        return ",".join(f"{name}:{batch_size}x{width}" for name, width in input_widths.items())

    options: dict[str, object] = {
        "device_id": device,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(engine_directory),
        "trt_timing_cache_enable": True,
        "trt_timing_cache_path": str(timing_directory),
        # Without a profile, the engine is rebuilt whenever a batch is the largest so far.
        "trt_profile_min_shapes": format_shapes(1),
        "trt_profile_opt_shapes": format_shapes(1),
        "trt_profile_max_shapes": format_shapes(max_batch),
    }
    return TENSORRT, _select_supported_options(version, options)


def add_stream_option(
    version: tuple[int, ...], providers: Sequence[Provider], stream_handle: int
) -> list[Provider]:
    """Return `providers` set to enqueue their work on the CUDA stream `stream_handle`.

    Each run of such a session must set `gpu_graph_id` to -1, so that ONNX Runtime captures nothing
    itself. `enable_cuda_graph` then only makes it free page-locked memory synchronously. Otherwise
    it does so in a stream callback, which can abort the process when the session is destroyed.
    """
    if version < _FIRST_RELEASE["gpu_graph_id"]:
        raise EngineError("it needs ONNX Runtime 1.18 or later")
    added: dict[str, object] = {"user_compute_stream": str(stream_handle)}
    if providers[0][0] == CUDA:
        added["enable_cuda_graph"] = 1
    return [(name, options | added) for name, options in providers]


def _select_supported_options(
    version: tuple[int, ...], options: dict[str, object]
) -> dict[str, object]:
    return {key: value for key, value in options.items() if version >= _FIRST_RELEASE.get(key, ())}

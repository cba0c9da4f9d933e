"""Load a model on TensorRT, CUDA or the CPU. Only `auto` falls back to another engine."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asd_edge import limits
from asd_edge.audio.samples import Floats, Samples
from asd_edge.config import check_integer, check_range
from asd_edge.engines import engine_cache, nvidia, probe, providers, runners, sessions
from asd_edge.engines.cuda_driver import CudaStream
from asd_edge.engines.gpu_runner import CUDA_GRAPH, PLAIN_RUN, ExecutionPath, GpuRunner
from asd_edge.engines.requirements import GpuSetup, set_up_gpu
from asd_edge.engines.staging import StagingBuffers
from asd_edge.errors import EngineError
from asd_edge.model_file.layout import Reference
from asd_edge.model_file.model import Model
from asd_edge.parallel import count_usable_cores
from asd_edge.shared_constants import DEFAULT_MAX_BATCH, MULTITHREADING_GMAC

ENGINES = ("trt", "cuda", "cpu")
"""In the order that `auto` tries them."""

_FIRST_COMPUTE_CAPABILITY_WITH_TF32 = (8, 0)
_PIPELINED_BATCHES = 4
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EngineOptions:
    """The arguments of `Scorer` that concern the engine."""

    threads: int | None = None
    max_batch: int = DEFAULT_MAX_BATCH
    device: int = 0
    cache_dir: Path | None = None
    cuda_graph: bool = True

    def __post_init__(self) -> None:
        check_integer(self, "threads", "max_batch", "device")
        check_range(self, 1, limits.MAX_THREADS, "threads")
        check_range(self, 1, limits.MAX_ENGINE_BATCH, "max_batch")


@dataclass
class Engine:
    """A model loaded on one provider."""

    name: str
    session: Any
    runner: runners.Runner
    batch_size: int
    """The maximum number of windows per run."""
    details: dict[str, object]
    """The device, versions and settings in use."""
    skip_reasons: dict[str, str] = field(default_factory=dict)
    """The error of each faster engine that `auto` skipped."""
    gpu_fallback_reason: str | None = None
    """Why `auto` fell back to the CPU, if this host has an NVIDIA driver or is a Jetson."""
    staging_error: str | None = None
    """Why a GPU engine has no staging buffers, and therefore uses only plain runs."""

    @property
    def pipeline_size(self) -> int:
        """The windows to pass to `score` at once, so that the host and a GPU work in parallel."""
        return self.batch_size * (_PIPELINED_BATCHES if isinstance(self.runner, GpuRunner) else 1)

    def score(self, windows: Sequence[Samples], references: Sequence[Reference]) -> list[Floats]:
        """Return `score` and `details` for any number of `windows`, each with its reference."""
        try:
            return self.runner(windows, references)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise EngineError(f"the {self.name} engine failed: {error}") from error

    def run(
        self, audio: Floats, reference: Floats, outputs: list[str] = runners.RESULT_OUTPUTS
    ) -> list[Floats]:
        """Return the graph's `outputs` for one batch, from a plain run."""
        try:
            return list(self.session.run(outputs, {"audio": audio, "reference": reference}))
        except Exception as error:
            raise EngineError(f"the {self.name} engine failed: {error}") from error

    def get_execution_path(self, window_count: int) -> ExecutionPath:
        """Return how `score` runs a batch of `window_count` windows."""
        if isinstance(self.runner, GpuRunner):
            return self.runner.get_path(window_count)
        return ExecutionPath(PLAIN_RUN, self.staging_error)

    def measure_probe_errors(self, model: Model) -> probe.ProbeErrors:
        window = probe.build_probe_window(model.probe.loop, model.spec.window_samples)
        spectrogram, features = self.run(
            window, model.get_example_reference(), ["spectrogram", "features"]
        )
        return probe.compute_probe_errors(model, spectrogram[0], features[0])


def open_engine(model: Model, name: str, options: EngineOptions) -> Engine:
    """Load `model` on the engine `name`, or for `auto` on the first of `ENGINES` that works."""
    if name != "auto":
        if name not in ENGINES:
            raise EngineError(f"unknown engine {name!r}; known: auto, {', '.join(ENGINES)}")
        return _open_named_engine(model, name, options)
    skip_reasons = {}
    for candidate in ENGINES:
        try:
            engine = _open_named_engine(model, candidate, options)
            break
        except EngineError as error:
            if candidate == "cpu":
                raise
            skip_reasons[candidate] = str(error)
    engine.skip_reasons = skip_reasons
    if engine.name == "cpu" and nvidia.is_gpu_expected():
        engine.gpu_fallback_reason = skip_reasons["cuda"]
        _log.warning(
            "scoring on the CPU, though this machine has a GPU: %s", engine.gpu_fallback_reason
        )
    _log.debug("auto chose %s. %s", engine.name, " ".join(skip_reasons.values()))
    return engine


def open_cpu_engine(graph: bytes, gmac: float, threads: int | None = None) -> Engine:
    """Load `graph` on the CPU. Its cost per window, `gmac`, sets the default for `threads`."""
    threads = threads or (count_usable_cores() if gmac > MULTITHREADING_GMAC else 1)
    session = sessions.create_session(graph, threads=threads)
    details = {"onnxruntime": sessions.import_onnxruntime().__version__, "threads": threads}
    # A batch size of 1 fits the CPU cache, and makes a score independent of its batch.
    return Engine("cpu", session, runners.create_plain_runner(session, 1), 1, details)


def has_unsigned_int8(model: Model) -> bool:
    """Whether `model` comes from `export --precision int8 --target cpu`, which TensorRT rejects."""
    return (model.provenance.get("precision"), model.provenance.get("target")) == ("int8", "cpu")


def _open_named_engine(model: Model, name: str, options: EngineOptions) -> Engine:
    if name == "cpu":
        engine = open_cpu_engine(model.graph, model.spec.gmac, options.threads)
        # This CPU's fp16 and int8 kernels may differ from those on which the export was validated.
        probe.check_probe(model, engine.measure_probe_errors(model), name)
        return engine
    setup = set_up_gpu(name, options.device)
    return (_open_tensorrt if name == "trt" else _open_cuda)(model, options, setup)


def _open_cuda(model: Model, options: EngineOptions, setup: GpuSetup) -> Engine:
    version = sessions.get_onnxruntime_version()

    def open_session(forbid_tf32: bool) -> Engine:
        provider = providers.build_cuda_provider(version, options.device, forbid_tf32=forbid_tf32)
        return _open_gpu(model, "cuda", options, setup.describe(), [provider])

    if os.environ.get(providers.TF32_VARIABLE) == "0":
        # If the variable was set after CUDA started, the load-time self-test fails.
        with suppress(EngineError):
            return open_session(forbid_tf32=False)
    return open_session(forbid_tf32=True)


def _open_tensorrt(model: Model, options: EngineOptions, setup: GpuSetup) -> Engine:
    # A build takes minutes, so reject known failures first.
    precision = model.provenance.get("precision", "fp32")
    if precision != "fp32" and setup.tensorrt and setup.tensorrt < (10,):
        # It gets no strongly typed network, and its precision flags would also apply to the
        # spectrogram.
        raise EngineError(
            f"TensorRT {nvidia.format_version(setup.tensorrt)} cannot build an {precision} model; "
            "export at fp32, or use the cuda engine."
        )
    if has_unsigned_int8(model):
        raise EngineError(
            "TensorRT cannot take the unsigned int8 of `--target cpu`; export without that option."
        )
    tf32_override = os.environ.get(providers.TF32_VARIABLE)
    if tf32_override != "0" and setup.gpu.compute_capability >= _FIRST_COMPUTE_CAPABILITY_WITH_TF32:
        raise EngineError(
            f"{providers.TF32_VARIABLE}={tf32_override} would let TensorRT compute the spectrogram "
            "in TF32, which changes scores; unset it, or set it to 0."
        )
    details = setup.describe()
    cache_root = options.cache_dir or engine_cache.get_default_cache_root()
    engine_directory = cache_root / engine_cache.compute_cache_key(
        model.graph, details, tf32_override, options.max_batch
    )
    timing_directory = (
        cache_root / f"timings-{engine_cache.compute_cache_key(b'', details, tf32_override)}"
    )
    version = sessions.get_onnxruntime_version()
    input_widths = {
        "audio": model.spec.window_samples,
        "reference": model.get_example_reference().shape[1],
    }
    provider_list = [
        providers.build_tensorrt_provider(
            version,
            options.device,
            input_widths,
            options.max_batch,
            engine_directory,
            timing_directory,
        ),
        providers.build_cuda_provider(version, options.device, forbid_tf32=False),
    ]

    def build_engine() -> Engine:
        engine = _open_gpu(
            model, "trt", options, details | {"cache": str(engine_directory)}, provider_list
        )
        # A graph that TensorRT rejects goes to CUDA, with TensorRT still listed first.
        _check_cached_engine(engine_directory)
        return engine

    return engine_cache.build_with_cache(engine_directory, timing_directory, build_engine)


def _check_cached_engine(engine_directory: Path) -> None:
    if not any(engine_directory.glob("*.engine")):
        raise EngineError(
            f"{engine_directory} holds no TensorRT engine. Unless it was deleted, TensorRT built "
            "none, and ONNX Runtime's log on stderr says why; use the cuda engine."
        )


def _open_gpu(
    model: Model,
    name: str,
    options: EngineOptions,
    details: dict[str, object],
    provider_list: list[sessions.Provider],
) -> Engine:
    """Start a session on `provider_list`, check it, and add the staging buffers if possible."""
    session = sessions.create_session(model.graph, provider_list)
    plain_runner = runners.create_plain_runner(session, options.max_batch)
    engine = Engine(name, session, plain_runner, options.max_batch, dict(details))
    probe.check_probe(model, engine.measure_probe_errors(model), name)

    def create_stream_session(stream_handle: int) -> Any:
        if name == "trt":  # Without its cache, TensorRT would build for minutes in a scoring call.
            _check_cached_engine(Path(str(details["cache"])))
        version = sessions.get_onnxruntime_version()
        stream_providers = providers.add_stream_option(version, provider_list, stream_handle)
        return sessions.create_session(model.graph, stream_providers)

    try:
        engine.runner = GpuRunner(
            session,
            StagingBuffers(CudaStream(options.device), session, options.max_batch),
            create_stream_session if options.cuda_graph else None,
            probe.build_probe_window(model.probe.loop, model.spec.window_samples)[0],
            model.get_example_reference()[0],
        )
    except Exception as error:  # After any cuda-bindings error, use the validated plain run.
        engine.staging_error = f"the staging buffers failed: {error}"
        _log.warning("every batch uses: %s", engine.get_execution_path(1))
    path = engine.get_execution_path(1).name
    engine.details |= {"io_binding": path != PLAIN_RUN, "cuda_graph": path == CUDA_GRAPH}
    return engine

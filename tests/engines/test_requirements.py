"""GPU requirement checks and their error messages, against stubs of NVIDIA's libraries."""

import json
import os
import sys
from importlib import metadata

import onnxruntime
import pytest
import soundfile

from asd_edge import AsdEdgeError, Scorer
from asd_edge.engines import loader, nvidia, providers, sessions, wheels
from asd_edge.engines.requirements import set_up_gpu
from cuda_provider_stub import CUBIN, PTX, PYPI_1_31, PYPI_1_32, write_cuda_provider
from helpers import copy_with_cpu_target, round_to_tf32, synthesize_clip
from nvidia_stubs import write_stubs

CUDA_12 = "onnxruntime-gpu[cuda,cudnn]>=1.23,<1.27"
CUDA_13 = "onnxruntime-gpu[cuda,cudnn]>=1.27"


@pytest.fixture
def stub_host(tmp_path, monkeypatch):
    """A function that stubs a host. `wheel` is onnxruntime-gpu's CUDA version, or None for CPU."""

    def configure_stubs(wheel="13.0", jetson=False, packages=None, driver=True, **stubs):
        library_directory = write_stubs(tmp_path / "lib", **stubs) if driver else tmp_path
        load_library = nvidia._load_library
        monkeypatch.setattr(
            nvidia, "_load_library", lambda name: load_library(str(library_directory / name))
        )
        monkeypatch.setattr(nvidia, "is_jetson", lambda: jetson)
        monkeypatch.setitem(sys.modules, "tensorrt", None)
        gpu_providers = [providers.TENSORRT, providers.CUDA] if wheel else []
        monkeypatch.setattr(
            onnxruntime, "get_available_providers", lambda: [*gpu_providers, sessions.CPU[0]]
        )
        monkeypatch.setattr(onnxruntime, "cuda_version", wheel or "", raising=False)
        monkeypatch.setattr(sessions, "preload_cuda_libraries", lambda: None)
        installed = packages or {"onnxruntime-gpu" if wheel else "onnxruntime": "1.32.0"}

        def get_version(name):
            if name not in installed:
                raise metadata.PackageNotFoundError(name)
            return installed[name]

        monkeypatch.setattr(metadata, "version", get_version)

    monkeypatch.setenv(providers.TF32_VARIABLE, "")  # Makes monkeypatch restore the variable.
    monkeypatch.delenv(providers.TF32_VARIABLE)
    monkeypatch.setenv("ASD_EDGE_CACHE", str(tmp_path / "cache"))
    return configure_stubs


def get_setup_error(engine):
    with pytest.raises(
        AsdEdgeError, match=f"the {engine} engine cannot run here"
    ) as exception_info:
        set_up_gpu(engine, device=0)
    return str(exception_info.value)


@pytest.mark.parametrize(("major", "version"), [(8, "8.5.2"), (10, "10.16.1")])
def test_tensorrt_8_and_10_are_accepted_with_tf32_off_before_cuda_starts(stub_host, major, version):
    stub_host(tensorrt=major)
    details = set_up_gpu("trt", device=0).describe()
    assert (details["tensorrt"], details["name"]) == (version, "Stub without TF32")
    assert (details["compute_capability"], details["driver_cuda_version"]) == ("8.7", "13.0")


def test_tf32_stays_enabled_without_tensorrt(stub_host):
    stub_host()
    get_setup_error("trt")
    assert set_up_gpu("cuda", device=0).gpu.name == "Stub"


def test_cuda_sets_the_tf32_variable_if_the_runtime_lacks_use_tf32(stub_host, monkeypatch):
    stub_host()
    monkeypatch.setattr(onnxruntime, "__version__", "1.16.3")
    assert set_up_gpu("cuda", device=0).gpu.name == "Stub without TF32"


def test_a_preset_tf32_variable_is_preserved_and_rejected(
    stub_host, format_v1_directory, monkeypatch
):
    stub_host(tensorrt=10)
    monkeypatch.setenv(providers.TF32_VARIABLE, "1")
    with pytest.raises(AsdEdgeError, match="unset it, or set it to 0"):
        Scorer(format_v1_directory / "model.onnx", "trt")
    assert os.environ[providers.TF32_VARIABLE] == "1"


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_tensorrt_8_refuses_lower_precision_before_a_build(
    stub_host, format_v1_directory, tmp_path, precision
):
    stub_host(tensorrt=8, jetson=True)
    with pytest.raises(AsdEdgeError, match=f"8.5.2 cannot build an {precision} model; export at"):
        Scorer(format_v1_directory / f"{precision}.onnx", "trt")
    assert not (tmp_path / "cache").exists()


def test_int8_for_a_cpu_is_refused_before_a_build(stub_host, format_v1_directory, tmp_path):
    stub_host(tensorrt=10)
    with pytest.raises(AsdEdgeError, match="export without that option"):
        Scorer(
            copy_with_cpu_target(format_v1_directory / "int8.onnx", tmp_path / "model.onnx"), "trt"
        )


OLD_CUDNN = '"nvidia-cudnn-cu12<9.11"'
BOTH_WHEELS = {"onnxruntime": "1.32.0", "onnxruntime-gpu": "1.32.0"}
NEW_CUDNN = {"onnxruntime-gpu": "1.23.2", "nvidia-cudnn-cu12": "9.14.0"}


@pytest.mark.parametrize(
    ("engine", "host_options", "expected_fragments"),
    [
        ("cuda", {"cuda": 12_040}, ["needs CUDA 13", "runs 12.4", CUDA_12, "bindings>=12.9,<13"]),
        ("trt", {"cuda": 12_040}, [CUDA_12, "tensorrt-cu12>=10,<11"]),
        ("cuda", {"cuda": 11_080, "wheel": "12.8"}, ["update it to release 525"]),
        ("cuda", {"capability": 61}, ["too new for Stub", CUDA_12, OLD_CUDNN]),
        ("cuda", {"capability": 70, "wheel": "12.8", "packages": NEW_CUDNN}, [OLD_CUDNN]),
        ("cuda", {"capability": 52}, ["use the cpu engine"]),
        ("trt", {"capability": 70, "wheel": "12.8", "tensorrt": 10}, ["use the cuda engine"]),
        ("trt", {"tensorrt": 11}, ["cannot use TensorRT 11.4.0", "tensorrt-cu13>=10,<11"]),
        ("trt", {"wheel": "12.8"}, ["TensorRT was not found", "tensorrt-cu12>=10,<11"]),
        ("cuda", {"wheel": None}, ["built without CUDA", "uninstall -y onnxruntime`"]),
        ("cuda", {"wheel": None, "packages": BOTH_WHEELS}, ["overwrite each other"]),
        ("cuda", {"error": 100}, ["CUDA error 100", "nvidia-smi"]),
    ],
)
def test_desktop_errors_suggest_packages_for_the_driver_and_gpu(
    stub_host, engine, host_options, expected_fragments
):
    stub_host(**host_options)
    message = get_setup_error(engine)
    assert [fragment for fragment in expected_fragments if fragment not in message] == []


@pytest.mark.parametrize(
    ("host_options", "expected_fragment"),
    [
        ({"wheel": None}, "the wheel for this JetPack"),
        ({"cuda": 12_060}, "the wheel for this JetPack"),
        ({}, "apt install tensorrt"),
        ({"error": 801}, "groups video and render"),
    ],
)
def test_jetson_tensorrt_errors_never_suggest_pip(stub_host, host_options, expected_fragment):
    stub_host(jetson=True, **host_options)
    message = get_setup_error("trt")
    assert (expected_fragment in message, "pip" in message) == (True, False)


@pytest.fixture
def runtime_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(onnxruntime, "__file__", str(tmp_path / "onnxruntime/__init__.py"))
    return tmp_path / "onnxruntime"


@pytest.mark.parametrize(
    ("host_options", "entries", "expected_remedy"),
    [
        ({"capability": 87}, PYPI_1_31, "onnxruntime-gpu>=1.32"),
        ({"capability": 110}, PYPI_1_31, "onnxruntime-gpu>=1.32"),
        ({"capability": 87}, [(PTX, 110)], "onnxruntime-gpu>=1.32"),
        ({"cuda": 12_060, "wheel": "12.6"}, [(CUBIN, 72)], "the wheel for this JetPack"),
    ],
)
def test_a_jetson_runtime_without_kernels_is_reported(
    stub_host, runtime_directory, format_v1_directory, cli, host_options, entries, expected_remedy
):
    stub_host(jetson=True, **host_options)
    write_cuda_provider(runtime_directory, entries)
    with pytest.raises(AsdEdgeError, match="has no CUDA kernels for Stub") as exception_info:
        Scorer(format_v1_directory / "model.onnx", "cuda")
    reason = json.loads(cli("info", "--json").stdout)["engines"]["cuda"]["reason"]
    assert "has no CUDA kernels" in reason
    assert expected_remedy in reason
    assert expected_remedy in str(exception_info.value)


@pytest.mark.parametrize(
    ("capability", "entries"),
    [(87, PYPI_1_32), (110, PYPI_1_32), (87, [(CUBIN, 72), (CUBIN, 87)]), (110, [(PTX, 80)])],
)
def test_a_jetson_accepts_a_runtime_with_kernels(stub_host, runtime_directory, capability, entries):
    stub_host(jetson=True, capability=capability)
    write_cuda_provider(runtime_directory, entries)
    assert set_up_gpu("cuda", device=0).gpu.compute_capability == divmod(capability, 10)


@pytest.mark.parametrize("byte_count", [0, 10, 5000])
def test_an_unparsable_provider_library_is_not_rejected(stub_host, runtime_directory, byte_count):
    stub_host(jetson=True)
    os.truncate(write_cuda_provider(runtime_directory, PYPI_1_31), byte_count)
    assert set_up_gpu("cuda", device=0).gpu.name == "Stub"


def test_python_310_has_no_wheel_for_cuda_13(monkeypatch):
    gpu = nvidia.Gpu("new", (12, 0), (13, 0))
    for python, expected in [((3, 10), CUDA_12), ((3, 11), CUDA_13)]:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "version_info", python)
            assert wheels.select_packages(gpu, with_tensorrt=False) == [expected]


def test_a_host_without_a_gpu_prints_no_cuda_messages(
    stub_host, format_v1_directory, cli, tmp_path
):
    stub_host(driver=False, wheel=None)
    model, clip = format_v1_directory / "model.onnx", tmp_path / "clip.wav"
    assert Scorer(model).backend.gpu_fallback_reason is None
    soundfile.write(clip, synthesize_clip(seconds=10), 16_000)
    assert cli("score", model, clip, "--id", "id_00").stderr == "engine: cpu\n"
    assert "cuda" not in cli("bench", model, "--seconds", 0).output.lower()
    assert "pip" not in get_setup_error("trt")


def test_a_host_with_a_gpu_warns_when_auto_falls_back_to_the_cpu(
    stub_host, format_v1_directory, caplog
):
    stub_host(jetson=True, error=801)
    scorer = Scorer(format_v1_directory / "model.onnx")
    assert scorer.engine == "cpu"
    assert "video and render" in scorer.backend.gpu_fallback_reason
    assert [record.levelname for record in caplog.records] == ["WARNING"]


@pytest.fixture
def cuda_session_options(stub_host, monkeypatch):
    """The options of each requested CUDA session. The sessions run on the CPU."""
    stub_host()
    recorded_options, create_session = [], sessions.create_session

    def create_cpu_session(graph, requested_providers=(sessions.CPU,), threads=1):
        recorded_options.extend(
            options for name, options in requested_providers if name == providers.CUDA
        )
        return create_session(graph, threads=threads)

    monkeypatch.setattr(sessions, "create_session", create_cpu_session)
    return recorded_options


def test_use_tf32_is_passed_only_if_the_tf32_variable_is_unset(
    cuda_session_options, format_v1_directory, monkeypatch
):
    Scorer(format_v1_directory / "model.onnx", "cuda")
    monkeypatch.setenv(providers.TF32_VARIABLE, "0")
    Scorer(format_v1_directory / "model.onnx", "cuda")
    assert [options.get("use_tf32") for options in cuda_session_options] == [0, None]


def test_use_tf32_is_passed_if_the_tf32_variable_was_set_after_cuda_started(
    cuda_session_options, format_v1_directory, monkeypatch
):
    monkeypatch.setenv(providers.TF32_VARIABLE, "0")
    run = loader.Engine.run

    def run_with_simulated_tf32(engine, audio, *other_arguments):
        is_exact = "use_tf32" in cuda_session_options[-1]
        return run(engine, audio if is_exact else round_to_tf32(audio), *other_arguments)

    monkeypatch.setattr(loader.Engine, "run", run_with_simulated_tf32)
    assert Scorer(format_v1_directory / "model.onnx", "cuda").engine == "cuda"
    assert [options.get("use_tf32") for options in cuda_session_options] == [None, 0]


def test_score_on_cuda_reports_why_tensorrt_was_skipped(
    cuda_session_options, format_v1_directory, cli
):
    soundfile.write("clip.wav", synthesize_clip(seconds=10), 16_000)
    stderr = cli("score", format_v1_directory / "model.onnx", "clip.wav", "--id", "id_00").stderr
    assert "engine: cuda (the trt engine cannot run here: TensorRT was not found" in stderr


def test_bench_reports_each_working_engine(cuda_session_options, format_v1_directory, cli):
    arguments = "bench", format_v1_directory / "model.onnx", "--seconds", 0, "--batch", 2
    header, *rows = cli(*arguments).stdout.split("\n\n")[1].splitlines()
    assert header.endswith("clips/s at batch 2")
    assert [row.split()[0] for row in rows] == ["cuda", "cpu"]
    report = json.loads(cli(*arguments, "--json").stdout)
    assert report["engines"]["cuda"]["latency_ms"] == report["latency_ms"]
    assert "TensorRT was not found" in report["engine_notes"]["trt"]
    cpu_report = json.loads(cli(*arguments, "--json", "--engine", "cpu").stdout)
    assert list(cpu_report["engines"]) == ["cpu"]

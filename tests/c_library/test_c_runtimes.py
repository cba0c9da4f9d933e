"""The C library with ONNX Runtime's newest and GPU builds."""

import subprocess
from pathlib import Path

import onnxruntime
import pytest
from c_programs import BUILDS, NATIVE, ROOT, find_onnxruntime_library, needs_builds, run_program

from helpers import copy_with_cpu_target
from nvidia_stubs import write_stubs

pytestmark = needs_builds


def test_the_real_gpu_build_with_no_driver_fails_for_gpus_and_prints_nothing(model_path):
    library = find_onnxruntime_library(ROOT / ".tools/envs/gpu-wheel")
    if not library:
        pytest.skip("the gpu-wheel install is made by `make test`")
    process = run_program(
        BUILDS / "release/tests/session_test", model_path, ASD_EDGE_ONNXRUNTIME=library
    )
    if process.returncode == 77:
        pytest.skip("this machine has a driver")
    assert (process.returncode, process.stderr) == (0, "")
    assert "libonnxruntime_providers_tensorrt.so" in process.stdout
    assert "libonnxruntime_providers_cuda.so" in process.stdout
    explicit = run_program(*NATIVE, "--engine", "cuda", model_path, ASD_EDGE_ONNXRUNTIME=library)
    assert "cannot run here: no NVIDIA driver" in explicit.stderr


@pytest.mark.parametrize(
    ("name", "tensorrt", "tf32", "expected_message"),
    [
        ("fp16.onnx", 8, None, "TensorRT 8 cannot build"),
        ("int8.onnx", 8, None, "TensorRT 8 cannot build"),
        ("for the CPU", 10, None, "export without that option"),
        ("model.onnx", 10, "1", "unset it, or set it to 0"),
        # These pass every check, and get as far as loading the provider, which a stub cannot serve.
        ("model.onnx", 8, None, "libonnxruntime_providers_tensorrt.so"),
        ("int8.onnx", 10, None, "libonnxruntime_providers_tensorrt.so"),
    ],
)
def test_tensorrt_needs_no_setup_and_rejects_unsupported_configurations(
    format_v1_directory, tmp_path, monkeypatch, name, tensorrt, tf32, expected_message
):
    if not (library := find_onnxruntime_library(ROOT / ".tools/envs/gpu-wheel")):
        pytest.skip("the gpu-wheel install is made by `make test`")
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    variables = {"NVIDIA_TF32_OVERRIDE": tf32} if tf32 else {}
    variables |= {"ASD_EDGE_ONNXRUNTIME": library, "ASD_EDGE_CACHE": tmp_path}
    stubs = write_stubs(tmp_path / "lib", tensorrt=tensorrt)
    model = format_v1_directory / name
    if name == "for the CPU":
        model = copy_with_cpu_target(format_v1_directory / "int8.onnx", tmp_path / "model.onnx")
    process = run_program(*NATIVE, "--engine", "trt", model, LD_LIBRARY_PATH=stubs, **variables)
    assert expected_message in process.stderr


def test_an_app_starts_no_telemetry(format_v1_directory, tmp_path):
    newest = find_onnxruntime_library(Path(onnxruntime.__file__).parent)
    environment = {"HOME": str(tmp_path), "ASD_EDGE_ONNXRUNTIME": str(newest)}
    subprocess.run([*NATIVE, format_v1_directory / "model.onnx"], env=environment, check=True)
    assert not list(tmp_path.iterdir())  # Telemetry would keep a device ID and its queue here.

"""Which ONNX Runtime the installer keeps, replaces or rejects on a Jetson, given stub wheels."""

import importlib
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from asd_edge.engines import wheels
from cuda_provider_stub import CUBIN, PYPI_1_31, PYPI_1_32, write_cuda_provider, write_runtime_wheel

EXPORT_DIRECTORY = Path(__file__).parents[2] / "export"
PROVIDER_LIBRARY = "capi/libonnxruntime_providers_cuda.so"


@pytest.fixture
def install(monkeypatch):
    monkeypatch.syspath_prepend(EXPORT_DIRECTORY)
    return importlib.import_module("install")


@pytest.fixture
def python(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    return tmp_path / "venv/bin/python"


@pytest.fixture
def package_directory(python):
    return Path(sysconfig.get_path("purelib", vars={"base": python.parents[1]}), "onnxruntime")


@pytest.fixture
def pip_install(python, tmp_path):
    options = "--quiet", "--no-index", "--find-links", tmp_path
    return [sys.executable, "-m", "pip", "--python", python, "install", *options]


@pytest.mark.parametrize("sm_number", [87, 110])
def test_a_build_for_orin_or_thor_is_kept(install, python, package_directory, sm_number):
    write_cuda_provider(package_directory, [(CUBIN, sm_number)])
    (package_directory / "__init__.py").touch()
    assert install.prepare_runtime(python, ["false"], install.TARGETS["jetpack7"], None)


@pytest.mark.parametrize("is_wheel_named", [False, True])
def test_a_build_without_kernels_is_replaced(
    install, python, pip_install, package_directory, tmp_path, is_wheel_named
):
    subprocess.run([*pip_install, write_runtime_wheel(tmp_path, "1.31.1", PYPI_1_31)], check=True)
    write_runtime_wheel(tmp_path, "1.32.0", PYPI_1_32)
    named_wheel, expected = None, tmp_path / "onnxruntime_gpu-1.32.0/onnxruntime" / PROVIDER_LIBRARY
    if is_wheel_named:  # A community build of the installed version.
        named_wheel = write_runtime_wheel(tmp_path / "community", "1.31.1", [(CUBIN, 87)])
        expected = tmp_path / "community/onnxruntime_gpu-1.31.1/onnxruntime" / PROVIDER_LIBRARY
    target = install.TARGETS["jetpack7"]
    assert not install.prepare_runtime(python, pip_install, target, named_wheel)
    assert (package_directory / PROVIDER_LIBRARY).read_bytes() == expected.read_bytes()


def test_a_named_wheel_without_kernels_is_refused(install, python, tmp_path):
    wheel = write_runtime_wheel(tmp_path, "1.31.1", PYPI_1_31)
    with pytest.raises(SystemExit, match=r"no CUDA kernels .* 8\.7 or 11\.0") as exception_info:
        install.prepare_runtime(python, ["false"], install.TARGETS["jetpack7"], wheel)
    assert str(exception_info.value).endswith(wheels.JETPACK_7_RUNTIME)
    assert not install.prepare_runtime(python, ["false"], install.TARGETS["gpu"], wheel)


def test_a_bundle_refuses_a_wheel_without_kernels(install, monkeypatch, tmp_path):
    wheel = write_runtime_wheel(tmp_path, "1.31.1", PYPI_1_31)
    arguments = ["bundle.py", "jetpack7", str(tmp_path / "bundle"), "--onnxruntime", str(wheel)]
    monkeypatch.setattr(sys, "argv", arguments)
    monkeypatch.setattr(install.Target, "check_python_version", lambda target: None)
    with pytest.raises(SystemExit, match="no CUDA kernels"):
        importlib.import_module("bundle").main()
    assert not (tmp_path / "bundle").exists()

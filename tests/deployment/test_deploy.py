"""The scripts in export/, with real pip and virtual environments, but no Jetson or GPU."""

import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile

from asd_edge.config import read_toml
from helpers import SAMPLE_RATE, parse_json_lines, run_cli, synthesize_clip
from nvidia_stubs import write_stubs

REPOSITORY_ROOT = Path(__file__).parents[2]
EXPORT_DIRECTORY = REPOSITORY_ROOT / "export"


def run_command(*argv, **options):
    return subprocess.run(argv, capture_output=True, text=True, timeout=600, **options)


def check_output(*argv, **options):
    process = run_command(*argv, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def read_modification_times(venv, package):
    """Return {path: mtime in ns} for the files of `package` in `venv`, except bytecode."""
    package_directory = next(venv.glob(f"lib/*/site-packages/{package}"))
    files = (path for path in package_directory.rglob("*.*") if path.suffix != ".pyc")
    return {path: path.stat().st_mtime_ns for path in files}


@pytest.fixture(scope="module")
def python310(tmp_path_factory):
    """A Python 3.10 with Ubuntu 22.04's pip and `packaging` as system packages, as on JetPack 6."""
    script = "import os, sys; print(os.path.realpath(sys.executable), os.__file__, sep='\\n')"
    base_python = check_output(REPOSITORY_ROOT / ".ci/python3.10").strip()
    executable, os_module = check_output(base_python, "-c", script).splitlines()
    prefix = tmp_path_factory.mktemp("jetpack6")
    (prefix / "bin").mkdir()
    python = shutil.copy(executable, prefix / "bin/python3.10")
    (prefix / "lib/python3.10").mkdir(parents=True)
    for path in Path(os_module).parent.iterdir():
        if not path.name.endswith("-packages"):
            (prefix / "lib/python3.10" / path.name).symlink_to(path)
    system_site = check_output(
        python, "-c", "import site; print(site.getsitepackages()[0])"
    ).strip()
    assert Path(system_site).is_relative_to(prefix)
    options = "--no-compile", "--target", system_site
    check_output(sys.executable, "-m", "pip", "install", *options, "pip==22.0.2", "packaging==21.3")
    return python


@pytest.fixture
def targets(monkeypatch):
    monkeypatch.syspath_prepend(EXPORT_DIRECTORY)
    return importlib.import_module("targets")


def test_every_target_requires_existing_extras_and_at_most_one_runtime(targets):
    extras = set(read_toml(REPOSITORY_ROOT / "pyproject.toml")["project"]["optional-dependencies"])
    for name, target in targets.TARGETS.items():
        project, *packages = target.list_requirements(Path("clone"), None, with_runtime=True)
        requested_extras = set(project.removeprefix("clone[").removesuffix("]").split(","))
        assert requested_extras <= extras
        runtimes = [
            *(requested_extras & {"cpu", "gpu", "trt"}),
            *(package for package in packages if "onnxruntime" in package),
        ]
        assert len(runtimes) == (name != "jetpack6")


@pytest.mark.parametrize("with_runtime", [True, False])
def test_every_gpu_target_gets_cuda_bindings_for_its_driver(targets, with_runtime):
    def get_cuda_bindings(target):
        requirements = target.list_requirements(Path("clone"), None, with_runtime)
        return [requirement for requirement in requirements if "cuda-bindings" in requirement]

    cuda_12, cuda_13 = ["cuda-bindings>=12.9,<13"], ["cuda-bindings>=12.9,<14"]
    assert {name: get_cuda_bindings(target) for name, target in targets.TARGETS.items()} == {
        "jetpack6": cuda_12,
        "jetpack7": cuda_13,
        "trt": cuda_12,
        "gpu": cuda_12,
        "cpu": [],
    }
    assert (
        get_cuda_bindings(targets.TARGETS["gpu"].with_packages_for_gpu(("13.0", "8.6"))) == cuda_13
    )


def test_a_kept_runtime_needs_only_the_drivers_version(tmp_path):
    script = "from targets import *; print(TARGETS['trt'].with_detected_driver().driver_cuda_major)"
    # with_packages_for_gpu() rejects this compute capability, which a source build may support.
    environment = {"LD_LIBRARY_PATH": str(write_stubs(tmp_path, cuda=13_000, capability=52))}
    assert (
        check_output(sys.executable, "-S", "-c", script, cwd=EXPORT_DIRECTORY, env=environment)
        == "13\n"
    )


def test_the_jetpack_is_read_from_the_release_of_jetson_linux(targets, tmp_path):
    def detect_target(release):
        (tmp_path / "release").write_text(f"# R{release} (release), REVISION: 4.0, EABI: aarch64\n")
        return targets.detect_target(tmp_path / "release").name

    assert list(map(detect_target, (36, 38, 39))) == ["jetpack6", "jetpack7", "jetpack7"]
    with pytest.raises(SystemExit, match="C library"):
        detect_target(35)
    with pytest.raises(SystemExit, match="--target"):
        detect_target(32)


def test_installer_selects_wheels_by_driver_with_only_the_standard_library(tmp_path):
    def get_runtime_packages(target, **stub_options):
        script = (
            "from targets import *; "
            f"print(TARGETS[{target!r}].with_packages_for_gpu().runtime_packages)"
        )
        environment = {"LD_LIBRARY_PATH": str(write_stubs(tmp_path, **stub_options))}
        process = run_command(
            sys.executable, "-S", "-c", script, cwd=EXPORT_DIRECTORY, env=environment
        )
        return process.stdout + process.stderr

    assert re.search("<1.27.*tensorrt-cu12", get_runtime_packages("trt", cuda=12_040))
    assert re.search("<1.27.*cudnn-cu12<9.11", get_runtime_packages("gpu", capability=61))
    assert get_runtime_packages("trt", capability=61).startswith(
        "error: Stub has compute capability 6.1"
    )


def test_bundle_can_target_another_machines_driver(targets):
    target = targets.TARGETS["gpu"].with_packages_for_gpu(("12.4", "8.6"))
    project, _, runtime = target.list_requirements(Path("clone"), None, with_runtime=True)
    assert (project, runtime.endswith("<1.27")) == ("clone[gateway,modbus,notify,opcua,page]", True)


@pytest.mark.slow
def test_bundle_installs_offline_and_runs_the_documented_example(scorer, model_path, tmp_path):
    check_output(sys.executable, "-m", "pip", "download", "--no-deps", "onnxruntime", cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    # The target's default runtime is onnxruntime-gpu, which --onnxruntime must replace.
    check_output(
        sys.executable,
        EXPORT_DIRECTORY / "bundle.py",
        "gpu",
        tmp_path / "bundle",
        "--onnxruntime",
        wheel,
    )
    bundle, venv = shutil.move(tmp_path / "bundle", tmp_path / "usb stick"), tmp_path / "venv"
    # With neither pip's settings nor an index, the wheels can come only from the bundle.
    offline_environment = {
        "PATH": os.environ["PATH"],
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_COMPILE": "0",
    }
    install_command = sys.executable, bundle / "install.py", "--venv", venv, model_path
    assert re.search(
        r"^engine\W+cpu$",
        check_output(*install_command, "--engine", "cpu", env=offline_environment),
        re.MULTILINE,
    )
    installed = {path.name.partition("-")[0] for path in venv.glob("lib/*/site-packages/*")}
    assert not installed & {"torch", "onnxruntime_gpu"}
    assert "cuda_bindings" in installed

    manual = (REPOSITORY_ROOT / "docs/python.md").read_text().replace("48_000", str(SAMPLE_RATE))
    example = re.search(r"^```python\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)[1]
    shutil.copy(model_path, tmp_path / "pump.onnx")
    samples = (synthesize_clip() * 32767).astype("int16")
    (tmp_path / "stream").write_bytes(samples.tobytes() + bytes(samples.nbytes + 2))
    with (tmp_path / "stream").open() as stream:
        stdout = check_output(venv / "bin/python", "-c", example, stdin=stream, cwd=tmp_path)
    result = scorer.score(samples, "id_00", sample_rate=SAMPLE_RATE)
    first, second = (line.split()[:2] for line in stdout.splitlines())
    assert (first, second) == ([result.status, f"{result.score:.2f}"], ["silent", "inf"])

    # A second run replaces asd-edge though its version is the same, and a GPU target needs a GPU.
    modification_times = read_modification_times(venv, "asd_edge")
    second_install = run_command(*install_command, env=offline_environment)
    assert read_modification_times(venv, "asd_edge") != modification_times
    assert second_install.returncode == 1
    assert "no GPU engine runs" in second_install.stderr


@pytest.mark.slow
def test_preinstalled_onnx_runtime_is_not_modified(python310, scorer, model_path, tmp_path):
    venv = tmp_path / "venv"
    install_command = python310, EXPORT_DIRECTORY / "install.py", "--venv", venv, "--target"
    assert "--onnxruntime" in run_command(*install_command, "jetpack6").stderr
    assert "python3.12" in run_command(*install_command, "jetpack7").stderr

    # Like JetPack's, this release is not PyPI's newest, and does not import under numpy 2.
    # This numpy is too old for asd-edge, so pip has to choose another.
    device_packages = "onnxruntime==1.17.3", "numpy==1.21.6"
    check_output(
        venv / "bin/python", "-m", "pip", "install", "--no-deps", "--no-compile", *device_packages
    )
    modification_times = read_modification_times(venv, "onnxruntime")
    # The first run upgraded pip, so that the system's `packaging` is not used in the build.
    assert "no GPU engine runs" in run_command(*install_command, "gpu").stderr
    assert read_modification_times(venv, "onnxruntime") == modification_times
    assert list(venv.glob("lib/*/site-packages/cuda_bindings-12.*"))

    soundfile.write(clip := tmp_path / "clip.wav", synthesize_clip(), SAMPLE_RATE)
    arguments = model_path, clip, "--id", "id_00", "--format", "jsonl"
    (row,) = parse_json_lines(run_cli("score", *arguments, python=venv / "bin/python").stdout)
    assert row["score"] == pytest.approx(scorer.score(clip, "id_00").score, abs=1e-3)


@pytest.mark.slow
def test_jetpack_6_bundle_contains_arm_wheels_numpy_1_and_no_runtime(python310, tmp_path):
    bundle = python310, EXPORT_DIRECTORY / "bundle.py", "jetpack6", tmp_path / "bundle"
    assert run_command(
        *bundle, "--onnxruntime", tmp_path / "onnxruntime-1-py3-none-any.whl"
    ).returncode
    assert not list(tmp_path.iterdir())

    check_output(*bundle)
    wheels = {path.name.partition("-")[0]: path.name for path in tmp_path.rglob("*.whl")}
    assert all(name.endswith(("aarch64.whl", "any.whl")) for name in wheels.values())
    assert wheels["numpy"].startswith("numpy-1.")
    assert wheels["cuda_bindings"].startswith("cuda_bindings-12.")
    assert {"asd_edge", "pip", "soxr", "tomli"} <= set(wheels)
    assert not [name for name in wheels if name.startswith(("onnxruntime", "torch"))]
    assert "name a new directory" in run_command(*bundle).stderr

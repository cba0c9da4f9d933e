"""Install asd-edge into a virtual environment, then build each model's engine.

An ONNX Runtime that the environment can already import is kept, unless it has no CUDA kernels for
the target Jetson. From a bundle, this script needs no network.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from targets import (
    BUNDLED_WHEELS,
    NUMPY_1,
    SCRIPT_DIRECTORY,
    TARGETS,
    Target,
    detect_target,
    find_project,
    run_command,
)

# In a venv with --system-site-packages, older pip versions such as Ubuntu 22.04's let the system's
# `packaging` shadow the one that the build backend needs.
PIP_REQUIREMENT = "pip>=23"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--venv", type=Path, default="/opt/asd-edge", help="default: %(default)s")
    parser.add_argument("--target", choices=TARGETS, help="default: the bundle's, or detected")
    parser.add_argument(
        "--onnxruntime",
        type=Path,
        metavar="WHEEL",
        help="an ONNX Runtime wheel, installed unless an existing runtime is kept",
    )
    parser.add_argument(
        "--engine",
        choices=["auto", "trt", "cuda", "cpu"],
        default="auto",
        help="the engine that must run; for a GPU target, auto means trt or cuda",
    )
    parser.add_argument(
        "--max-batch",
        type=int,
        default=16,
        help="the application's maximum batch size; default: %(default)s",
    )
    return parser.parse_args()


def choose_target(name: str | None) -> Target:
    if BUNDLED_WHEELS.is_dir():
        fields = json.loads((SCRIPT_DIRECTORY / "target.json").read_text())
        if name in (None, fields["name"]):
            return replace(TARGETS[fields["name"]], **fields)
    return TARGETS[name] if name else detect_target()


def ensure_environment(venv: Path, target: Target) -> Path:
    python = venv / "bin/python"
    if not (venv / "pyvenv.cfg").exists():
        # JetPack installs ONNX Runtime and TensorRT as system packages.
        flags = ["--system-site-packages"] if target.is_jetson else []
        run_command(sys.executable, "-m", "venv", "--without-pip", *flags, venv)
    return python


def is_script_successful(python: Path, script: str) -> bool:
    return subprocess.run([python, "-c", script], capture_output=True).returncode == 0


def find_module(python: Path, name: str) -> Path | None:
    """Return the file that `python` would import as `name`, or None."""
    # find_spec, not import: a package whose import fails without CUDA is still installed.
    script = f"import importlib.util as u; print(u.find_spec({name!r}).origin or '', end='')"
    origin = subprocess.run([python, "-c", script], capture_output=True, text=True).stdout
    return Path(origin) if origin else None


def prepare_pip(python: Path) -> list[object]:
    """Return the command `pip install` for `python`, with a pip that can install asd-edge."""
    if BUNDLED_WHEELS.is_dir():
        # Use the bundled pip, since an offline device may have none.
        pip = next(BUNDLED_WHEELS.glob("pip-*.whl")) / "pip"
        return [python, pip, "install", "--quiet", "--no-index", "--find-links", BUNDLED_WHEELS]
    if not find_module(python, "pip"):
        if not find_module(python, "ensurepip"):
            sys.exit("error: pip is missing; on Ubuntu, sudo apt install python3-venv")
        run_command(python, "-m", "ensurepip")
    pip_install = [python, "-m", "pip", "install", "--quiet"]
    run_command(*pip_install, PIP_REQUIREMENT)
    return pip_install


def prepare_runtime(
    python: Path, pip_install: list[object], target: Target, runtime_wheel: Path | None
) -> bool:
    """Return whether the installed ONNX Runtime is kept. Replace one that lacks kernels."""
    origin = find_module(python, "onnxruntime")
    if origin and not target.lacks_kernels(origin.parent):
        print("keeping the installed ONNX Runtime", file=sys.stderr)
        return True
    problem = "ONNX Runtime is not installed"
    if origin:
        problem = f"the ONNX Runtime in {origin.parent} has no CUDA kernels for {target.name}"
    if runtime_wheel:
        target.check_runtime_wheel(runtime_wheel)
    elif not (target.runtime_extra or target.runtime_packages):
        sys.exit(f"error: {problem}; pass --onnxruntime a wheel for {target.name}")
    if origin:
        print(f"{problem}; replacing it", file=sys.stderr)
        # Forced, since the replacement may be another build of the same version.
        replacement = [runtime_wheel] if runtime_wheel else target.runtime_packages
        run_command(*pip_install, "--force-reinstall", "--no-deps", *replacement)
    return False


def install_packages(python: Path, target: Target, runtime_wheel: Path | None) -> None:
    pip_install, project = prepare_pip(python), find_project()
    if BUNDLED_WHEELS.is_dir():
        runtime_wheel = runtime_wheel or next(SCRIPT_DIRECTORY.glob("onnxruntime*.whl"), None)
    is_runtime_kept = prepare_runtime(python, pip_install, target, runtime_wheel)
    if target.is_desktop_gpu and not BUNDLED_WHEELS.is_dir():
        is_runtime_chosen = is_runtime_kept or runtime_wheel
        target = (
            target.with_detected_driver() if is_runtime_chosen else target.with_packages_for_gpu()
        )
    requirements = target.list_requirements(
        project, runtime_wheel, with_runtime=not is_runtime_kept
    )
    # A kept runtime may have been built against numpy 1, and would then not import under 2.
    if is_runtime_kept and is_script_successful(
        python, "import numpy; assert numpy.__version__.startswith('1.')"
    ):
        requirements.append(NUMPY_1)
    run_command(*pip_install, *requirements)
    # pip skips a wheel of the installed version, though its code may be newer.
    if project.is_file():
        run_command(*pip_install, "--force-reinstall", "--no-deps", project)


def require_gpu(python: Path, models: list[Path], max_batch: int) -> None:
    """Exit if `auto` selects the CPU, so that a slow fallback cannot pass as a good install."""
    if models:
        paths = [str(model) for model in models]
        script = (
            "from asd_edge import Scorer; "
            f"assert all(Scorer(path, max_batch={max_batch}).engine != 'cpu' for path in {paths})"
        )
    else:
        script = (
            "from asd_edge.engines.availability import describe_engines as d; e = d(); "
            "assert e['trt']['works'] or e['cuda']['works']"
        )
    if not is_script_successful(python, script):
        sys.exit(
            "error: asd-edge is installed, but no GPU engine runs; `asd-edge info` shows why. "
            "To accept the CPU, pass --engine cpu"
        )


def main() -> None:
    arguments = parse_arguments()
    target = choose_target(arguments.target)
    target.check_python_version()
    os.environ["PYTHONNOUSERSITE"] = "1"  # The service cannot import this user's site-packages.
    python = ensure_environment(arguments.venv.absolute(), target)
    install_packages(python, target, arguments.onnxruntime)

    command = python.with_name("asd-edge")
    for model in arguments.models:
        options = "--engine", arguments.engine, "--batch", arguments.max_batch, "--seconds", 0
        run_command(command, "bench", model, *options)
    if not arguments.models:
        run_command(command, "info")
    if target.name != "cpu" and arguments.engine != "cpu":
        require_gpu(python, arguments.models, arguments.max_batch)


if __name__ == "__main__":
    main()

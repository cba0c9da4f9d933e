"""The installation targets, and the packages that each requires.

This module and install.py run before anything is installed, so they use only the standard library.
They must also start on JetPack 5's Python 3.8, to print the error that explains the alternative.
"""

from __future__ import annotations

import importlib
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

NUMPY_1 = "numpy<2"
ORIN, THOR = (8, 7), (11, 0)
SCRIPT_DIRECTORY = Path(__file__).resolve().parent
BUNDLED_WHEELS = SCRIPT_DIRECTORY / "wheels"


def find_project() -> Path:
    """Return the wheel of asd-edge in a bundle, and the root of the repository in a clone."""
    return next(BUNDLED_WHEELS.glob("asd_edge-*.whl"), SCRIPT_DIRECTORY.parent)


def import_project_module(name: str) -> ModuleType:
    """Import `asd_edge.<name>` without installing it. It needs Python 3.10 or later."""
    if (project := str(find_project())) not in sys.path:
        sys.path.insert(0, project)
    return importlib.import_module(f"asd_edge.{name}")


@dataclass(frozen=True)
class Target:
    name: str
    python: tuple[int, int] | None = None
    """The Python version of this JetPack. None accepts any that asd-edge supports."""
    glibc_minor: int | None = None
    runtime_extra: str | None = None
    runtime_packages: tuple[str, ...] = ()
    """Installed instead of `runtime_extra`."""
    pins: tuple[str, ...] = ()
    driver_cuda_major: int | None = None
    """Selects cuda-bindings. None for a target with no GPU."""
    compute_capabilities: tuple[tuple[int, int], ...] = ()
    """The (major, minor) compute capabilities of the Jetsons that run this JetPack."""

    @property
    def is_jetson(self) -> bool:
        return self.python is not None

    @property
    def is_desktop_gpu(self) -> bool:
        return self.name in ("gpu", "trt")

    def check_python_version(self) -> None:
        """Exit if this target does not support the running interpreter."""
        actual = "{}.{}".format(*sys.version_info)
        if not self.python and sys.version_info < (3, 10):
            sys.exit(f"error: this is Python {actual}; run it with Python 3.10 or later")
        if self.python and sys.version_info[:2] != self.python:
            required = "{}.{}".format(*self.python)
            sys.exit(f"error: this is Python {actual}; {self.name} requires python{required}")

    def with_packages_for_gpu(self, gpu_spec: tuple[str, str] | None = None) -> Target:
        """Return this desktop target with runtime packages that support a GPU.

        `gpu_spec` is (the driver's CUDA version, the compute capability), such as ("12.4", "8.6").
        The default is this machine's GPU.
        """
        nvidia = import_project_module("engines.nvidia")
        wheels = import_project_module("engines.wheels")
        if not gpu_spec and not nvidia.is_gpu_expected():
            return self  # For example, when building an image for another machine.
        try:
            if gpu_spec:
                cuda, capability = (tuple(map(int, text.split("."))) for text in gpu_spec)
                gpu = nvidia.Gpu("the GPU", capability, cuda)
            else:
                gpu = nvidia.find_gpu(0)
            packages = wheels.select_packages(gpu, with_tensorrt=self.name == "trt")
        except (import_project_module("errors").EngineError, ValueError) as error:
            sys.exit(f"error: {error}")
        return replace(
            self, runtime_packages=tuple(packages), driver_cuda_major=gpu.driver_cuda_version[0]
        )

    def with_detected_driver(self) -> Target:
        """Return this target with the CUDA version of this machine's driver, if one responds."""
        try:
            gpu = import_project_module("engines.nvidia").find_gpu(0)
        except import_project_module("errors").EngineError:
            return self
        return replace(self, driver_cuda_major=gpu.driver_cuda_version[0])

    def lacks_kernels(self, runtime_directory: Path) -> bool:
        """Return whether the package in `runtime_directory` supports no Jetson of this JetPack."""
        cuda_kernels = import_project_module("engines.cuda_kernels")
        return self.is_jetson and cuda_kernels.lacks_kernels(
            runtime_directory, self.compute_capabilities
        )

    def check_runtime_wheel(self, runtime_wheel: Path) -> None:
        """Exit if `runtime_wheel` is unreadable, or runs on no Jetson of this JetPack."""
        library = f"onnxruntime/{import_project_module('engines.cuda_kernels').PROVIDER_LIBRARY}"
        try:
            with zipfile.ZipFile(runtime_wheel) as wheel, tempfile.TemporaryDirectory() as root:
                if not self.is_jetson or library not in wheel.namelist():
                    return
                wheel.extract(library, root)
                if not self.lacks_kernels(Path(root, "onnxruntime")):
                    return
        except (OSError, zipfile.BadZipFile) as error:
            sys.exit(f"error: cannot read --onnxruntime {runtime_wheel}: {error}")
        capabilities = " or ".join(f"{major}.{minor}" for major, minor in self.compute_capabilities)
        hint = f"pass a wheel built for {self.name}"
        if self.runtime_packages:
            hint += f", or omit --onnxruntime to get {self.runtime_packages[0]}"
        sys.exit(
            f"error: {runtime_wheel.name} has no CUDA kernels for compute capability "
            f"{capabilities}; {hint}"
        )

    def list_requirements(
        self, project: Path, runtime_wheel: Path | None, with_runtime: bool
    ) -> list[str]:
        """Return pip's requirement strings. `runtime_wheel` replaces the default ONNX Runtime."""
        extras, packages = ["gateway", "modbus", "notify", "opcua", "page"], list(self.pins)
        if self.driver_cuda_major:
            wheels = import_project_module("engines.wheels")
            packages.append(wheels.get_cuda_bindings_requirement(self.driver_cuda_major))
        if with_runtime and runtime_wheel:
            packages.append(str(runtime_wheel))
        elif with_runtime and self.runtime_packages:
            packages += self.runtime_packages
        elif with_runtime and self.runtime_extra:
            extras.append(self.runtime_extra)
        return [f"{project}[{','.join(extras)}]", *packages]


TARGETS = {
    target.name: target
    for target in (
        # PyPI has no GPU wheel for JetPack 6, and the commonly used one was built against numpy 1.
        Target(
            "jetpack6",
            (3, 10),
            glibc_minor=35,
            pins=(NUMPY_1,),
            driver_cuda_major=12,
            compute_capabilities=(ORIN,),
        ),
        # PyPI's earlier aarch64 wheels have no kernels for Orin or Thor.
        Target(
            "jetpack7",
            (3, 12),
            glibc_minor=39,
            runtime_packages=("onnxruntime-gpu>=1.32",),
            driver_cuda_major=13,
            compute_capabilities=(ORIN, THOR),
        ),
        # Until the driver is known, assume 12: its cuda-bindings also runs on newer drivers.
        Target("trt", runtime_extra="trt", driver_cuda_major=12),
        Target("gpu", runtime_extra="gpu", driver_cuda_major=12),
        Target("cpu", runtime_extra="cpu"),
    )
}


def detect_target(release_file: Path = Path("/etc/nv_tegra_release")) -> Target:
    if not release_file.exists():
        return TARGETS["gpu" if shutil.which("nvidia-smi") else "cpu"]
    match = re.match(r"# R(\d+)", release_file.read_text())
    release_major = int(match[1]) if match else None
    if release_major == 35:
        sys.exit("error: JetPack 5's Python is too old; install the C library with install-c.sh")
    if release_major not in (36, 38, 39):
        sys.exit(f"error: {release_file} names an unknown JetPack release; pass --target")
    return TARGETS["jetpack6" if release_major == 36 else "jetpack7"]


def run_command(*argv: object) -> None:
    """Run `argv`, and exit with its exit code if it fails. It prints its own error."""
    if exit_code := subprocess.run([str(word) for word in argv]).returncode:
        sys.exit(exit_code)

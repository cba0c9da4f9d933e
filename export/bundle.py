"""Create a bundle: a directory that installs asd-edge on a device with no network.

Run this with the device's Python version. A Jetson bundle can be built on any Linux host; the other
targets also require the device's CPU architecture.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from targets import SCRIPT_DIRECTORY, TARGETS, Target, run_command

BUNDLED_FILE_PATTERNS = ("install.py", "targets.py", "*.service", "*.toml")
STORED_TARGET_FIELDS = ("name", "runtime_packages", "driver_cuda_major")


def list_jetson_platform_flags(target: Target) -> list[str]:
    """Return a --platform flag for each tag that `target` supports; pip infers no older tags."""
    versions = [f"manylinux_2_{minor}" for minor in range(target.glibc_minor, 16, -1)]
    return [f"--platform={tag}_aarch64" for tag in (*versions, "manylinux2014", "linux")]


def write_bundle(output_directory: Path, target: Target, runtime_wheel: Path | None) -> None:
    wheel_directory = output_directory / "wheels"
    # Use the bundled pip from here on: the host's may be older than install.PIP_REQUIREMENT.
    run_command(
        sys.executable, "-m", "pip", "--quiet", "download", "--dest", wheel_directory, "pip"
    )
    pip = sys.executable, next(wheel_directory.glob("pip-*.whl")) / "pip", "--quiet"
    run_command(*pip, "wheel", "--no-deps", "--wheel-dir", wheel_directory, SCRIPT_DIRECTORY.parent)
    project = next(wheel_directory.glob("asd_edge-*.whl"))
    requirements = target.list_requirements(project, runtime_wheel, with_runtime=True)
    if target.is_jetson:
        platform_flags = list_jetson_platform_flags(target)
        run_command(
            *pip,
            "download",
            "--only-binary=:all:",
            *platform_flags,
            "--dest",
            wheel_directory,
            *requirements,
        )
    else:  # TensorRT is published as source packages, which fetch their libraries when built.
        run_command(*pip, "wheel", "--wheel-dir", wheel_directory, *requirements)
    if runtime_wheel:
        (wheel_directory / runtime_wheel.name).rename(output_directory / runtime_wheel.name)
    for pattern in BUNDLED_FILE_PATTERNS:
        for path in SCRIPT_DIRECTORY.glob(pattern):
            shutil.copy(path, output_directory)
    fields = {name: getattr(target, name) for name in STORED_TARGET_FIELDS}
    (output_directory / "target.json").write_text(json.dumps(fields))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument(
        "--onnxruntime",
        type=Path,
        metavar="WHEEL",
        help="an ONNX Runtime wheel, instead of the target's default",
    )
    parser.add_argument(
        "--gpu",
        nargs=2,
        metavar=("CUDA", "CAPABILITY"),
        help="a desktop GPU's driver CUDA version and compute capability, such as 12.4 8.6; "
        "default: pip's newest wheels",
    )
    arguments = parser.parse_args()
    target, output_directory = TARGETS[arguments.target], arguments.output_directory.absolute()
    target.check_python_version()
    if arguments.gpu:
        if not target.is_desktop_gpu:
            parser.error(f"--gpu requires the target gpu or trt, not {target.name}")
        target = target.with_packages_for_gpu(arguments.gpu)
    if arguments.onnxruntime:
        target.check_runtime_wheel(arguments.onnxruntime)
    if output_directory.exists():
        sys.exit(f"error: {output_directory} exists; name a new directory")
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    # Rename it only when complete: a missing wheel would otherwise be detected only on the device.
    with tempfile.TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "bundle")
        write_bundle(staging_directory, target, arguments.onnxruntime)
        staging_directory.rename(output_directory)
    print(f"Copy {output_directory} to the device, and run its install.py there.")


if __name__ == "__main__":
    main()

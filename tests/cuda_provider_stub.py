"""Builds of ONNX Runtime whose CUDA provider has fatbin headers and no code.

They test what is read from those headers, and show nothing about a GPU.
"""

import shutil
import struct
import subprocess

PTX, CUBIN = 1, 2
# As in PyPI's aarch64 wheels.
PYPI_1_31 = [(CUBIN, number) for number in (89, 90, 120, 121)]
PYPI_1_32 = [(CUBIN, number) for number in (87, 89, 90, 100, 110, 120)]


def write_cuda_provider(package_directory, entries):
    """Write the library, with one fatbin for each (kind, SM number) of `entries`."""
    section = b""
    for kind, sm_number in entries:
        entry = struct.pack("<H2xIQ12xI32x", kind, 64, 8, sm_number) + bytes(8)
        section += struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry + bytes(8)
    source = f'.section .nv_fatbin, "a"\n.byte {",".join(map(str, section))}\n'
    path = package_directory / "capi/libonnxruntime_providers_cuda.so"
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-nostdlib", "-xassembler", "-", "-o", path]
    subprocess.run(command, input=source.encode(), check=True)
    return path


def write_runtime_wheel(output_directory, version, entries):
    """Write an installable wheel of onnxruntime-gpu, and return its path."""
    root = output_directory / f"onnxruntime_gpu-{version}"
    write_cuda_provider(root / "onnxruntime", entries)
    (root / "onnxruntime/__init__.py").touch()
    (metadata := root / f"{root.name}.dist-info").mkdir()
    (metadata / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: onnxruntime-gpu\nVersion: {version}\n"
    )
    (metadata / "WHEEL").write_text("Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    (metadata / "RECORD").touch()
    wheel_path = output_directory / f"{root.name}-py3-none-any.whl"
    shutil.move(shutil.make_archive(root, "zip", root), wheel_path)
    return wheel_path

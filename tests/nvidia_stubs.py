"""Stubs of NVIDIA's libraries, which report version numbers and compute nothing.

They test what asd-edge decides and advises before an engine starts, and show nothing about a GPU.
"""

import subprocess

DRIVER_SOURCE = """
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { return ERROR; }
int cuDeviceGet(int *handle, int index) { *handle = index; return 0; }
int cuDeviceGetName(char *name, int size, int handle) {
    const char *tf32 = getenv("NVIDIA_TF32_OVERRIDE");
    strcpy(name, tf32 && !strcmp(tf32, "0") ? "Stub without TF32" : "Stub");
    return 0;
}
int cuDeviceGetAttribute(int *value, int attribute, int handle) {
    *value = attribute == 75 ? CAPABILITY / 10 : CAPABILITY % 10;
    return 0;
}
int cuDriverGetVersion(int *version) { *version = CUDA; return 0; }
"""
TENSORRT_VERSIONS = {8: 8502, 10: 101601, 11: 110400}


def write_stubs(directory, cuda=13_000, capability=87, tensorrt=None, error=0):
    """Compile the stubs into `directory`, and return it.

    `cuda` and `capability` use NVIDIA's encoding: 12_040 is 12.4, and 87 is 8.7. `tensorrt` is a
    major version, and `error` is the return value of cuInit.
    """
    directory.mkdir(exist_ok=True)
    defines = f"-DCUDA={cuda}", f"-DCAPABILITY={capability}", f"-DERROR={error}"
    _compile_library(DRIVER_SOURCE, directory / "libcuda.so.1", *defines)
    if tensorrt:
        source = f"int getInferLibVersion(void) {{ return {TENSORRT_VERSIONS[tensorrt]}; }}"
        _compile_library(source, directory / f"libnvinfer.so.{tensorrt}")
    return directory


def _compile_library(source, library, *flags):
    command = ["cc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", library]
    subprocess.run(command, input=source.encode(), check=True)

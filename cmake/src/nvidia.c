#include "nvidia.h"

#include <dlfcn.h>
#include <unistd.h>

#define DRIVER_LIBRARY "libcuda.so.1"

/* CUdevice_attribute in cuda.h. */
enum { COMPUTE_CAPABILITY_MAJOR = 75, COMPUTE_CAPABILITY_MINOR = 76 };

static void *find_symbol(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
    return handle ? dlsym(handle, name) : NULL;
}

void *asd_find_driver_symbol(const char *name) { return find_symbol(DRIVER_LIBRARY, name); }

static bool is_jetson(void) { return !access("/etc/nv_tegra_release", F_OK); }

bool asd_expects_gpu(void) { return is_jetson() || find_symbol(DRIVER_LIBRARY, "cuInit"); }

/* Queries the driver, since ONNX Runtime reports its build and not the installed hardware. */
asd_edge_code asd_find_gpu(int device, asd_gpu *gpu) {
    int (*init)(unsigned) = find_symbol(DRIVER_LIBRARY, "cuInit");
    int (*get_device)(int *, int) = find_symbol(DRIVER_LIBRARY, "cuDeviceGet");
    int (*get_name)(char *, int, int) = find_symbol(DRIVER_LIBRARY, "cuDeviceGetName");
    int (*get_attribute)(int *, int, int) = find_symbol(DRIVER_LIBRARY, "cuDeviceGetAttribute");
    int (*get_version)(int *) = find_symbol(DRIVER_LIBRARY, "cuDriverGetVersion");
    if (!init || !get_device || !get_name || !get_attribute || !get_version) {
        return asd_fail(ASD_EDGE_ERROR_ENGINE,
                        "no NVIDIA driver was found; install one on a machine with a GPU");
    }
    static _Atomic pid_t initialising_pid;
    if (initialising_pid && initialising_pid != getpid()) {
        return asd_fail(ASD_EDGE_ERROR_ENGINE, CUDA_FORK_ERROR);
    }
    int handle, error = init(0);
    if (!error) initialising_pid = getpid();
    if (!error) error = get_device(&handle, device);
    if (!error) error = get_name(gpu->name, sizeof gpu->name, handle);
    if (!error) error = get_attribute(&gpu->major, COMPUTE_CAPABILITY_MAJOR, handle);
    if (!error) error = get_attribute(&gpu->minor, COMPUTE_CAPABILITY_MINOR, handle);
    if (!error) error = get_version(&gpu->driver_version);
    if (!error) return ASD_EDGE_OK;
    const char *advice = is_jetson() ? "this user must be in the groups video and render"
                                     : "check nvidia-smi and CUDA_VISIBLE_DEVICES";
    return asd_fail(ASD_EDGE_ERROR_ENGINE, "the NVIDIA driver offers no GPU %d (CUDA error %d); %s",
                    device, error, advice);
}

asd_edge_code asd_find_tensorrt(int *version) {
    int (*get_version)(void) = find_symbol("libnvinfer.so.10", "getInferLibVersion");
    if (!get_version) get_version = find_symbol("libnvinfer.so.8", "getInferLibVersion");
    if (!get_version) {
        return asd_fail(ASD_EDGE_ERROR_ENGINE,
                        "TensorRT 10 or 8 is not on the library path, and ONNX Runtime can use no "
                        "other; %s",
                        is_jetson() ? "run `sudo apt install tensorrt`"
                                    : "add the directory of libnvinfer.so.10 to LD_LIBRARY_PATH");
    }
    *version = get_version();
    return ASD_EDGE_OK;
}

/* A libcuda that prints the calls it receives and computes nothing. The call that the variable
 * FAILING_CALL names returns an error. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OUT_OF_MEMORY = 2 };
static int handle[1];

static int record_call(const char *name) {
    const char *failing_call = getenv("FAILING_CALL");
    puts(name), fflush(stdout);
    return failing_call && !strcmp(failing_call, name) ? OUT_OF_MEMORY : 0;
}

#define DEFINE(name, parameters, body) \
    int name parameters { body; return record_call(#name); }
#define DEFINE_EMPTY(name) DEFINE(name, (void), )

DEFINE_EMPTY(cuInit)
DEFINE_EMPTY(cuDevicePrimaryCtxRelease)
DEFINE_EMPTY(cuCtxPushCurrent)
DEFINE_EMPTY(cuCtxPopCurrent)
DEFINE_EMPTY(cuStreamSynchronize)
DEFINE_EMPTY(cuStreamDestroy)
DEFINE_EMPTY(cuStreamBeginCapture)
DEFINE_EMPTY(cuEventRecord)
DEFINE_EMPTY(cuEventSynchronize)
DEFINE_EMPTY(cuEventDestroy)
DEFINE_EMPTY(cuGraphLaunch)
DEFINE_EMPTY(cuGraphDestroy)
DEFINE_EMPTY(cuGraphExecDestroy)
DEFINE(cuDeviceGet, (int *device), *device = 0)
DEFINE(cuDevicePrimaryCtxRetain, (void **context), *context = handle)
DEFINE(cuStreamCreate, (void **stream), *stream = handle)
DEFINE(cuEventCreate, (void **event), *event = handle)
DEFINE(cuMemAlloc, (void **address, size_t size), *address = malloc(size))
DEFINE(cuMemHostAlloc, (void **address, size_t size), *address = malloc(size))
DEFINE(cuMemFree, (void *address), free(address))
DEFINE(cuMemFreeHost, (void *address), free(address))
DEFINE(cuMemcpyAsync, (void *target, void *source, size_t size), memcpy(target, source, size))
DEFINE(cuStreamEndCapture, (void *stream, void **graph), *graph = handle)
DEFINE(cuGraphInstantiateWithFlags, (void **executable), *executable = handle)

int cuDriverGetVersion(int *version) { return *version = 13000, 0; }

int cuGetProcAddress_v2(const char *name, void **function) {
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
    return 0;
}

/* One CUDA stream and its graphs, through the driver API. The driver is loaded at run time, so a
 * build needs neither CUDA's headers nor its libraries. */
#pragma once

#include "errors.h"

/* The name, the suffix that cuda.h's macros add to it, and the parameters. Handles and CUdeviceptr
 * are pointers here. CUDA 11.4, which JetPack 5 has, exports every one. */
#define CUDA_FUNCTIONS(X)                                                     \
    X(cuGetErrorName, "", (int, const char **))                               \
    X(cuDeviceGet, "", (int *, int))                                          \
    X(cuDevicePrimaryCtxRetain, "", (void **, int))                           \
    X(cuDevicePrimaryCtxRelease, "_v2", (int))                                \
    X(cuCtxPushCurrent, "_v2", (void *))                                      \
    X(cuCtxPopCurrent, "_v2", (void **))                                      \
    X(cuStreamCreate, "", (void **, unsigned))                                \
    X(cuStreamDestroy, "_v2", (void *))                                       \
    X(cuStreamSynchronize, "", (void *))                                      \
    X(cuMemHostAlloc, "", (void **, size_t, unsigned))                        \
    X(cuMemFreeHost, "", (void *))                                            \
    X(cuMemAlloc, "_v2", (void **, size_t))                                   \
    X(cuMemFree, "_v2", (void *))                                             \
    X(cuMemcpyAsync, "", (void *, const void *, size_t, void *))              \
    X(cuEventCreate, "", (void **, unsigned))                                 \
    X(cuEventDestroy, "_v2", (void *))                                        \
    X(cuEventRecord, "", (void *, void *))                                    \
    X(cuEventSynchronize, "", (void *))                                       \
    X(cuStreamBeginCapture, "_v2", (void *, int))                             \
    X(cuStreamEndCapture, "", (void *, void **))                              \
    X(cuGraphDestroy, "", (void *))                                           \
    X(cuGraphInstantiateWithFlags, "", (void **, void *, unsigned long long)) \
    X(cuGraphLaunch, "", (void *, void *))                                    \
    X(cuGraphExecDestroy, "", (void *))

/* From the enums of cuda.h. */
enum { STREAM_NON_BLOCKING = 1, EVENT_DISABLE_TIMING = 2, CAPTURE_MODE_THREAD_LOCAL = 1 };

typedef struct {
#define DECLARE_FUNCTION(name, suffix, parameters) int(*name) parameters;
    CUDA_FUNCTIONS(DECLARE_FUNCTION)
#undef DECLARE_FUNCTION
    int device;
    void *context, *handle;
} asd_cuda_stream;

/* Converts the CUresult `status` of `function` to a code, and sets the error message. */
asd_edge_code asd_cuda_check(const asd_cuda_stream *stream, const char *function, int status);
#define CUDA(stream, function, ...) \
    asd_cuda_check(stream, #function, (stream)->function(__VA_ARGS__))

/* Initialises a zeroed `stream`, which must be closed even on error. Call asd_find_gpu first. */
asd_edge_code asd_cuda_open_stream(asd_cuda_stream *stream, int device_index);
void asd_cuda_close_stream(asd_cuda_stream *stream);

/* Every other use of `stream` must be between a push and a pop, which restores the application's
 * context. */
asd_edge_code asd_cuda_push_context(const asd_cuda_stream *stream);
void asd_cuda_pop_context(const asd_cuda_stream *stream);

asd_edge_code asd_cuda_synchronize(const asd_cuda_stream *stream);

/* Captures the work that `enqueue_work` puts on `stream`. On success, the caller owns `*graph` and
 * frees it with cuGraphExecDestroy. */
asd_edge_code asd_cuda_capture_graph(const asd_cuda_stream *stream,
                                     asd_edge_code (*enqueue_work)(const void *),
                                     const void *context, void **graph);

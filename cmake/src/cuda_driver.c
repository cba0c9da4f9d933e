#include "cuda_driver.h"

#include "nvidia.h"

asd_edge_code asd_cuda_check(const asd_cuda_stream *stream, const char *function, int status) {
    if (!status) return ASD_EDGE_OK;
    const char *name = NULL;
    stream->cuGetErrorName(status, &name);
    return asd_fail(ASD_EDGE_ERROR_ENGINE, "%s failed with %s (%d)", function,
                    name ? name : "an unknown error", status);
}

static asd_edge_code load_functions(asd_cuda_stream *stream) {
#define LOAD_FUNCTION(name, suffix, parameters)                                             \
    if (!(stream->name = asd_find_driver_symbol(#name suffix))) {                           \
        return asd_fail(ASD_EDGE_ERROR_ENGINE, "the NVIDIA driver lacks %s", #name suffix); \
    }
    CUDA_FUNCTIONS(LOAD_FUNCTION)
    return ASD_EDGE_OK;
}

asd_edge_code asd_cuda_open_stream(asd_cuda_stream *stream, int device_index) {
    TRY(load_functions(stream));
    TRY(CUDA(stream, cuDeviceGet, &stream->device, device_index));
    /* ONNX Runtime uses the primary context too, so both see the same memory. */
    TRY(CUDA(stream, cuDevicePrimaryCtxRetain, &stream->context, stream->device));
    TRY(asd_cuda_push_context(stream));
    /* Non-blocking, so that the application's default stream cannot invalidate a capture. */
    asd_edge_code code = CUDA(stream, cuStreamCreate, &stream->handle, STREAM_NON_BLOCKING);
    asd_cuda_pop_context(stream);
    return code;
}

void asd_cuda_close_stream(asd_cuda_stream *stream) {
    if (stream->handle && !asd_cuda_push_context(stream)) {
        stream->cuStreamDestroy(stream->handle);
        asd_cuda_pop_context(stream);
    }
    if (stream->context) stream->cuDevicePrimaryCtxRelease(stream->device);
}

asd_edge_code asd_cuda_push_context(const asd_cuda_stream *stream) {
    return CUDA(stream, cuCtxPushCurrent, stream->context);
}

void asd_cuda_pop_context(const asd_cuda_stream *stream) {
    void *popped;
    stream->cuCtxPopCurrent(&popped);
}

asd_edge_code asd_cuda_synchronize(const asd_cuda_stream *stream) {
    return CUDA(stream, cuStreamSynchronize, stream->handle);
}

/* ONNX Runtime's own capture is not used. Its graph belongs to one thread, and its global
 * capture mode makes allocations fail on every other thread of the process. */
asd_edge_code asd_cuda_capture_graph(const asd_cuda_stream *stream,
                                     asd_edge_code (*enqueue_work)(const void *),
                                     const void *context, void **graph) {
    void *captured = NULL;
    TRY(CUDA(stream, cuStreamBeginCapture, stream->handle, CAPTURE_MODE_THREAD_LOCAL));
    asd_edge_code code = enqueue_work(context);
    int end_status = stream->cuStreamEndCapture(stream->handle, &captured);
    if (!code) code = asd_cuda_check(stream, "cuStreamEndCapture", end_status);
    if (!code) code = CUDA(stream, cuGraphInstantiateWithFlags, graph, captured, 0);
    if (captured) stream->cuGraphDestroy(captured);
    return code;
}

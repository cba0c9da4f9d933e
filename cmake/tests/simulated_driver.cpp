// The CUDA driver of the simulated libcuda.so.1, which also serves as libnvinfer.
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "simulated_state.h"

using namespace simulation;

SimulatedGpu simulated_gpu;

namespace {

struct Event {
    Stream *stream = nullptr;
};

struct Allocation {
    std::size_t size;
    bool is_on_device;
};

thread_local int context_depth;
std::map<const char *, Allocation, std::greater<>> allocations;

bool should_fail(const char *function) {
    return faults.failing_function == function && faults.successes_before_failure-- <= 0;
}

#define BEGIN_CALL                              \
    const std::lock_guard lock(mutex);          \
    if (!context_depth) return INVALID_CONTEXT; \
    if (should_fail(__func__)) return UNKNOWN_ERROR

int allocate_memory(char **address, std::size_t size, bool is_on_device) {
    *address = static_cast<char *>(std::memset(std::malloc(size), 0xFF, size));  // NaN.
    allocations[*address] = {size, is_on_device};
    simulated_gpu.live_resource_count++;
    return SUCCESS;
}

int free_memory(char *address, bool is_on_device) {
    CHECK(allocations.at(address).is_on_device == is_on_device);
    allocations.erase(address);
    std::free(address);
    simulated_gpu.live_resource_count--;
    return SUCCESS;
}

bool is_device_address(const char *address) {
    const auto found = allocations.lower_bound(address);
    return found != allocations.end() && address < found->first + found->second.size &&
           found->second.is_on_device;
}

}  // namespace

int get_context_depth() { return context_depth; }

extern "C" {

int getInferLibVersion() { return 101601; }
int cuInit(unsigned) { return SUCCESS; }
int cuDriverGetVersion(int *version) { return *version = 11040, SUCCESS; }
int cuGetErrorName(int, const char **name) { return *name = "a simulated error", SUCCESS; }
int cuDeviceGet(int *device, int index) { return *device = index, SUCCESS; }
int cuDeviceGetName(char *name, int, int) { return std::strcpy(name, "Simulated"), SUCCESS; }
int cuDeviceGetAttribute(int *value, int, int) { return *value = 7, SUCCESS; }

int cuDevicePrimaryCtxRetain(void **context, int) {
    *context = &mutex;
    simulated_gpu.live_resource_count++;
    return SUCCESS;
}

int cuDevicePrimaryCtxRelease_v2(int) { return simulated_gpu.live_resource_count--, SUCCESS; }
int cuCtxPushCurrent_v2(void *) { return context_depth++, SUCCESS; }
int cuCtxPopCurrent_v2(void **) { return context_depth--, SUCCESS; }

int cuStreamCreate(Stream **stream, unsigned) {
    BEGIN_CALL;
    return create_resource(stream);
}

int cuStreamDestroy_v2(Stream *stream) {
    BEGIN_CALL;
    CHECK(stream->queue.empty() && !stream->capture);
    return destroy_resource(stream);
}

int cuStreamSynchronize(Stream *stream) {
    BEGIN_CALL;
    if (stream->capture) return CAPTURE_UNSUPPORTED;
    while (!stream->queue.empty()) stream->execute_next();
    return SUCCESS;
}

int cuMemHostAlloc(char **address, std::size_t size, unsigned) {
    BEGIN_CALL;
    return allocate_memory(address, size, false);
}

int cuMemFreeHost(char *address) {
    BEGIN_CALL;
    return free_memory(address, false);
}

int cuMemAlloc_v2(char **address, std::size_t size) {
    BEGIN_CALL;
    return allocate_memory(address, size, true);
}

int cuMemFree_v2(char *address) {
    BEGIN_CALL;
    return free_memory(address, true);
}

int cuMemcpyAsync(char *target, const char *source, std::size_t size, Stream *stream) {
    BEGIN_CALL;
    if (!is_device_address(source)) {
        simulated_gpu.uploaded_bytes += size;
    } else if (is_device_address(target)) {
        simulated_gpu.device_copy_count++;
    }
    stream->enqueue({[=] {
        std::memcpy(target, source, size);
        executed_copy_count++;
    }});
    return SUCCESS;
}

int cuEventCreate(Event **event, unsigned) {
    BEGIN_CALL;
    return create_resource(event);
}

int cuEventDestroy_v2(Event *event) {
    BEGIN_CALL;
    return destroy_resource(event);
}

int cuEventRecord(Event *event, Stream *stream) {
    BEGIN_CALL;
    event->stream = stream;
    stream->enqueue({{}, event});
    return SUCCESS;
}

int cuEventSynchronize(Event *event) {
    BEGIN_CALL;
    const auto &queue = event->stream->queue;
    const auto is_record = [&](const Node &node) { return node.event == event; };
    while (std::any_of(queue.begin(), queue.end(), is_record)) event->stream->execute_next();
    return SUCCESS;
}

int cuStreamBeginCapture_v2(Stream *stream, int) {
    BEGIN_CALL;
    return create_resource(&stream->capture);
}

int cuStreamEndCapture(Stream *stream, Graph **graph) {
    BEGIN_CALL;
    *graph = stream->capture;
    stream->capture = nullptr;
    return SUCCESS;
}

int cuGraphDestroy(Graph *graph) { return destroy_resource(graph); }

int cuGraphInstantiateWithFlags(Graph **executable, Graph *graph, unsigned long long) {
    BEGIN_CALL;
    return create_resource(executable, *graph);
}

int cuGraphExecDestroy(Graph *executable) { return destroy_resource(executable); }

int cuGraphLaunch(Graph *executable, Stream *stream) {
    BEGIN_CALL;
    simulated_gpu.graph_launch_count++;
    if (faults.has_slow_graphs) usleep(30000);
    for (const Node &node : *executable) {
        if (!faults.drops_graph_launches) stream->enqueue(node);
    }
    return SUCCESS;
}

}  // extern "C"

// The GPU providers of the simulated libcuda.so.1, as a wrapper of a CPU build of ONNX Runtime.
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <map>
#include <memory>

#include "simulated_state.h"

using namespace simulation;

namespace {

struct ProviderOptions {
    std::map<std::string, std::string> values;
    Stream *stream = nullptr;
};

// What an OrtSession pointer refers to. Sessions of one model share a real session, since starting
// one takes most of a test's time under the sanitizers.
struct SessionState {
    std::shared_ptr<OrtSession> real_session;
    Stream *stream = nullptr;
    int bound_run_count = 0;
    const OrtIoBinding *last_binding = nullptr;
    std::size_t copy_count_at_last_run = 0;
};

SessionState &unwrap_session(OrtSession *session) {
    return *reinterpret_cast<SessionState *>(session);
}

const OrtApi *real_api;
std::map<std::string, std::weak_ptr<OrtSession>> real_sessions;  // By the model's bytes.
thread_local Stream *stream_of_next_session;
thread_local bool has_stale_error;

// As in the CUDA runtime, the thread's next run reports the error of a failed capture again.
OrtStatus *take_stale_error() {
    if (!std::exchange(has_stale_error, false)) return nullptr;
    return real_api->CreateStatus(ORT_FAIL, "a stale error");
}

// A run whose inputs cannot have changed is skipped, so that only the sleeps decide the timings.
OrtStatus *run_if_inputs_changed(OrtSession *session, const OrtIoBinding *binding) {
    SessionState &state = unwrap_session(session);
    if (state.last_binding == binding && state.copy_count_at_last_run == executed_copy_count) {
        return nullptr;
    }
    state.last_binding = binding;
    state.copy_count_at_last_run = executed_copy_count;
    return real_api->RunWithBinding(state.real_session.get(), nullptr, binding);
}

OrtStatus *run_with_binding(OrtSession *session, const OrtRunOptions *,
                            const OrtIoBinding *binding) noexcept {
    const std::lock_guard lock(mutex);
    if (OrtStatus *status = take_stale_error()) return status;
    SessionState &state = unwrap_session(session);
    if (!state.stream) {
        usleep(faults.has_long_runs ? 30000 : 1000);  // The launches that a graph saves.
        return faults.drops_bound_runs ? nullptr : run_if_inputs_changed(session, binding);
    }
    if (state.stream->capture && (state.bound_run_count < 2 || faults.failing_capture_count-- > 0)) {
        has_stale_error = true;
        return real_api->CreateStatus(ORT_FAIL, "an allocation during a capture");
    }
    state.bound_run_count++;
    state.stream->enqueue({[=] { CHECK(!run_if_inputs_changed(session, binding)); }});
    return nullptr;
}

template <class Options>
ProviderOptions &unwrap_options(const Options *options) {
    return *reinterpret_cast<ProviderOptions *>(const_cast<Options *>(options));
}

template <class Options>
OrtStatus *create_options(Options **options) noexcept {
    *options = reinterpret_cast<Options *>(new ProviderOptions);
    return nullptr;
}

template <class Options>
void release_options(Options *options) noexcept {
    delete &unwrap_options(options);
}

template <class Options>
OrtStatus *update_options(Options *options, const char *const *keys, const char *const *values,
                          std::size_t count) noexcept {
    unwrap_options(options) = {};  // The real call resets the stream too.
    for (std::size_t i = 0; i < count; i++) unwrap_options(options).values[keys[i]] = values[i];
    return nullptr;
}

template <class Options>
OrtStatus *set_stream(Options *options, const char *key, void *stream) noexcept {
    CHECK(!std::strcmp(key, "user_compute_stream"));
    unwrap_options(options).stream = static_cast<Stream *>(stream);
    return nullptr;
}

OrtStatus *append_cuda(OrtSessionOptions *, const OrtCUDAProviderOptionsV2 *options) noexcept {
    if (faults.on_session_start) faults.on_session_start();
    stream_of_next_session = unwrap_options(options).stream;
    simulated_gpu.has_graph_option = unwrap_options(options).values.count("enable_cuda_graph");
    return nullptr;
}

// The engine file holds its profile, and must never be loaded for another.
OrtStatus *append_tensorrt(OrtSessionOptions *,
                           const OrtTensorRTProviderOptionsV2 *options) noexcept {
    const auto &values = unwrap_options(options).values;
    const std::string path = values.at("trt_engine_cache_path") + "/simulated.engine";
    const std::string shapes = values.at("trt_profile_max_shapes");
    simulated_gpu.tensorrt_max_shapes = shapes;
    std::string cached_shapes;
    if (std::ifstream(path) >> cached_shapes) {
        CHECK(cached_shapes == shapes);
    } else {
        std::ofstream(path) << shapes;
        simulated_gpu.engine_build_count++;
    }
    return nullptr;
}

OrtStatus *create_session(const OrtEnv *env, const void *model, std::size_t size,
                          const OrtSessionOptions *options, OrtSession **session) noexcept {
    const std::lock_guard lock(mutex);
    Stream *stream = std::exchange(stream_of_next_session, nullptr);
    auto &cached = real_sessions[std::string(static_cast<const char *>(model), size)];
    auto real_session = cached.lock();
    if (!real_session) {
        OrtSession *created;
        OrtStatus *status = real_api->CreateSessionFromArray(env, model, size, options, &created);
        if (status) return status;
        real_session.reset(created, real_api->ReleaseSession);
        cached = real_session;
    }
    SessionState *state;
    create_resource(&state, {real_session, stream});
    *session = reinterpret_cast<OrtSession *>(state);
    return nullptr;
}

const OrtApiBase *load_real_runtime() {
    void *library = dlopen(REAL_ONNXRUNTIME, RTLD_NOW | RTLD_LOCAL);
    CHECK(library);
    return reinterpret_cast<const OrtApiBase *(*)()>(dlsym(library, "OrtGetApiBase"))();
}

OrtApi create_api() {
    real_api = load_real_runtime()->GetApi(ORT_API_VERSION);
    OrtApi api = *real_api;
    api.GetAvailableProviders = [](char ***names, int *count) noexcept -> OrtStatus * {
        static char cuda[] = "CUDAExecutionProvider", tensorrt[] = "TensorrtExecutionProvider";
        static char *providers[] = {cuda, tensorrt};
        return *names = providers, *count = 2, nullptr;
    };
    api.ReleaseAvailableProviders = [](char **, int) noexcept -> OrtStatus * { return nullptr; };
    api.CreateCUDAProviderOptions = create_options;
    api.CreateTensorRTProviderOptions = create_options;
    api.ReleaseCUDAProviderOptions = release_options;
    api.ReleaseTensorRTProviderOptions = release_options;
    api.UpdateCUDAProviderOptions = update_options;
    api.UpdateTensorRTProviderOptions = update_options;
    api.UpdateCUDAProviderOptionsWithValue = set_stream;
    api.UpdateTensorRTProviderOptionsWithValue = set_stream;
    api.SessionOptionsAppendExecutionProvider_CUDA_V2 = append_cuda;
    api.SessionOptionsAppendExecutionProvider_TensorRT_V2 = append_tensorrt;
    api.CreateSessionFromArray = create_session;
    api.ReleaseSession = [](OrtSession *session) noexcept {
        destroy_resource(&unwrap_session(session));
    };
    api.CreateIoBinding = [](OrtSession *session, OrtIoBinding **binding) noexcept {
        return real_api->CreateIoBinding(unwrap_session(session).real_session.get(), binding);
    };
    api.CreateMemoryInfo = [](const char *, OrtAllocatorType allocator, int, OrtMemType type,
                              OrtMemoryInfo **memory) noexcept {
        return real_api->CreateCpuMemoryInfo(allocator, type, memory);
    };
    api.Run = [](OrtSession *session, auto... arguments) noexcept {
        OrtStatus *status = take_stale_error();
        return status ? status
                      : real_api->Run(unwrap_session(session).real_session.get(), arguments...);
    };
    api.RunWithBinding = run_with_binding;
    return api;
}

}  // namespace

const OrtApiBase *OrtGetApiBase() noexcept {
    static const OrtApi api = create_api();
    static const OrtApiBase base = {[](uint32_t) noexcept { return &api; },
                                    []() noexcept { return faults.version; }};
    return &base;
}

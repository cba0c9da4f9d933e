#include "launcher.h"

#include "engine_cache.h"

static asd_edge_code bind_tensors(const asd_launcher *launcher, const OrtMemoryInfo *memory) {
    const asd_runtime *runtime = launcher->session.runtime;
    const asd_staging *staging = launcher->staging;
    const struct {
        const char *name;
        bool is_input;
        float *address;
        size_t rank, width;
    } tensors[] = {
        {"audio", true, staging->audio, 2, staging->window_samples},
        {"reference", true, staging->references, 2, staging->reference_width},
        {"score", false, staging->outputs, 1, 1},
        {"details", false, staging->outputs + staging->details_offset, 2, staging->detail_count},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(tensors); i++) {
        const int64_t shape[] = {(int64_t)launcher->batch_size, (int64_t)tensors[i].width};
        OrtValue *value;
        TRY(ORT(runtime, CreateTensorWithDataAsOrtValue, memory, tensors[i].address,
                launcher->batch_size * tensors[i].width * sizeof(float), shape, tensors[i].rank,
                ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &value));
        asd_edge_code code =
            tensors[i].is_input
                ? ORT(runtime, BindInput, launcher->binding, tensors[i].name, value)
                : ORT(runtime, BindOutput, launcher->binding, tensors[i].name, value);
        runtime->api->ReleaseValue(value); /* The binding holds its own reference. */
        TRY(code);
    }
    return ASD_EDGE_OK;
}

asd_edge_code asd_launcher_bind(asd_launcher *launcher, const asd_session *session,
                                asd_staging *staging, size_t batch_size) {
    const asd_runtime *runtime = session->runtime;
    launcher->staging = staging;
    launcher->batch_size = batch_size;
    launcher->session = *session;
    TRY(ORT(runtime, CreateRunOptions, &launcher->run_options));
    TRY(ORT(runtime, CreateIoBinding, session->handle, &launcher->binding));
    OrtMemoryInfo *memory;
    TRY(ORT(runtime, CreateMemoryInfo, "Cuda", OrtDeviceAllocator, session->config.device,
            OrtMemTypeDefault, &memory));
    asd_edge_code code = bind_tensors(launcher, memory);
    runtime->api->ReleaseMemoryInfo(memory);
    return code;
}

static asd_edge_code run_with_binding(const void *context) {
    const asd_launcher *launcher = context;
    return ORT(launcher->session.runtime, RunWithBinding, launcher->session.handle,
               launcher->run_options, launcher->binding);
}

asd_edge_code asd_launcher_capture(asd_launcher *launcher, const asd_session *session,
                                   asd_staging *staging, size_t batch_size) {
    asd_session_config config = session->config;
    config.cuda_stream = staging->stream->handle;
    /* Otherwise the new session would build an engine for minutes, inside a scoring call. */
    if (config.tensorrt_cache && !asd_cache_has_engine(config.tensorrt_cache)) {
        return asd_fail(ASD_EDGE_ERROR_ENGINE, "the engine is no longer in %s",
                        config.tensorrt_cache);
    }
    asd_session stream_session = {.runtime = session->runtime, .model = session->model};
    TRY(asd_session_start(&stream_session, &config));
    launcher->owns_session = true;
    TRY(asd_launcher_bind(launcher, &stream_session, staging, batch_size));
    TRY(ORT(session->runtime, AddRunConfigEntry, launcher->run_options,
            "disable_synchronize_execution_providers", "1"));
    /* See asd_append_cuda. */
    TRY(ORT(session->runtime, AddRunConfigEntry, launcher->run_options, "gpu_graph_id", "-1"));
    for (int run = 0; run < RUNS_BEFORE_CAPTURE; run++) {
        TRY(run_with_binding(launcher));
        TRY(asd_cuda_synchronize(staging->stream));
    }
    /* The session never runs again, since a run could free or reuse the graph's memory. */
    return asd_cuda_capture_graph(staging->stream, run_with_binding, launcher, &launcher->graph);
}

void asd_launcher_release(asd_launcher *launcher) {
    if (!launcher->staging) return;
    const asd_cuda_stream *stream = launcher->staging->stream;
    const OrtApi *api = launcher->session.runtime->api;
    stream->cuStreamSynchronize(stream->handle);
    if (launcher->graph) stream->cuGraphExecDestroy(launcher->graph);
    if (launcher->binding) api->ReleaseIoBinding(launcher->binding);
    if (launcher->run_options) api->ReleaseRunOptions(launcher->run_options);
    if (launcher->owns_session) asd_session_stop(&launcher->session);
    *launcher = (asd_launcher){0};
}

asd_edge_code asd_launch(const asd_launcher *launcher) {
    const asd_cuda_stream *stream = launcher->staging->stream;
    if (launcher->graph) {
        return CUDA(stream, cuGraphLaunch, launcher->graph, stream->handle);
    }
    /* The session runs on a separate stream and synchronises only that one. */
    TRY(asd_cuda_synchronize(stream));
    return run_with_binding(launcher);
}

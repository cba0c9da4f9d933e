#include "session.h"

#include "providers.h"

static asd_edge_code create_session(asd_session *session, const asd_session_config *config,
                                    OrtSessionOptions *options) {
    const asd_runtime *runtime = session->runtime;
    const asd_model *model = session->model;
    TRY(ORT(runtime, SetIntraOpNumThreads, options, config->threads));
    TRY(ORT(runtime, SetSessionLogSeverityLevel, options, ORT_LOGGING_LEVEL_FATAL));
    /* Stops worker threads from spinning between runs. */
    TRY(ORT(runtime, AddSessionConfigEntry, options, "session.force_spinning_stop", "1"));
    /* The file was validated as ONNX, so it must not be parsed as the ORT format. */
    TRY(ORT(runtime, AddSessionConfigEntry, options, "session.load_model_format", "ONNX"));
    if (config->cuda) {
        /* This pass rewrites an int8 layer's bias in a form that no GPU provider takes. */
        TRY(ORT(runtime, AddSessionConfigEntry, options,
                "optimization.disable_specified_optimizers", "WeightBiasQuantization"));
    }
    if (config->tensorrt_cache) TRY(asd_append_tensorrt(runtime, options, config, model));
    if (config->cuda) TRY(asd_append_cuda(runtime, options, config));
    return ORT(runtime, CreateSessionFromArray, runtime->env, model->graph, model->graph_size,
               options, &session->handle);
}

asd_edge_code asd_session_start(asd_session *session, const asd_session_config *config) {
    OrtSessionOptions *options;
    session->config = *config;
    TRY(ORT(session->runtime, CreateSessionOptions, &options));
    asd_edge_code code = create_session(session, config, options);
    session->runtime->api->ReleaseSessionOptions(options);
    return code;
}

void asd_session_stop(asd_session *session) {
    if (session->handle) session->runtime->api->ReleaseSession(session->handle);
    session->handle = NULL;
}

/* Creates `tensor` over `rows` without a copy. ONNX Runtime never writes to an input. */
static asd_edge_code wrap_rows(const asd_runtime *runtime, const OrtMemoryInfo *memory,
                               const float *rows, size_t row_count, size_t width,
                               OrtValue **tensor) {
    const int64_t shape[] = {(int64_t)row_count, (int64_t)width};
    return ORT(runtime, CreateTensorWithDataAsOrtValue, memory, (void *)rows,
               row_count * width * sizeof *rows, shape, ARRAY_LENGTH(shape),
               ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, tensor);
}

/* Sets `output->floats`. The graph is untrusted, so the tensor's type and size are checked. */
static asd_edge_code view_floats(const asd_runtime *runtime, asd_output *output) {
    OrtTensorTypeAndShapeInfo *shape;
    ONNXTensorElementDataType type;
    TRY(ORT(runtime, GetTensorTypeAndShape, output->tensor, &shape));
    asd_edge_code code = ORT(runtime, GetTensorElementType, shape, &type);
    if (!code) code = ORT(runtime, GetTensorShapeElementCount, shape, &output->floats.count);
    runtime->api->ReleaseTensorTypeAndShapeInfo(shape);
    TRY(code);
    if (type != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT || !output->floats.count) {
        return asd_fail(ASD_EDGE_ERROR_MODEL, "the graph's output %s is empty or not float32",
                        output->name);
    }
    void *values;
    TRY(ORT(runtime, GetTensorMutableData, output->tensor, &values));
    output->floats.values = values;
    return ASD_EDGE_OK;
}

asd_edge_code asd_session_run(const asd_session *session, const float *audio,
                              const float *references, size_t row_count, asd_output outputs[2]) {
    const asd_runtime *runtime = session->runtime;
    size_t window_samples = (size_t)session->model->window_samples;
    size_t width = session->model->references[0].count;
    const char *input_names[] = {"audio", "reference"};
    const char *output_names[] = {outputs[0].name, outputs[1].name};
    OrtValue *inputs[2] = {0}, *tensors[2] = {0};
    OrtMemoryInfo *memory;
    TRY(ORT(runtime, CreateCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault, &memory));

    asd_edge_code code = wrap_rows(runtime, memory, audio, row_count, window_samples, &inputs[0]);
    if (!code) code = wrap_rows(runtime, memory, references, row_count, width, &inputs[1]);
    if (!code) {
        code = ORT(runtime, Run, session->handle, NULL, input_names,
                   (const OrtValue *const *)inputs, 2, output_names, 2, tensors);
    }
    for (int i = 0; i < 2; i++) {
        runtime->api->ReleaseValue(inputs[i]);
        outputs[i].tensor = tensors[i];
        if (!code) code = view_floats(runtime, &outputs[i]);
    }
    runtime->api->ReleaseMemoryInfo(memory);
    return code;
}

void asd_outputs_release(const asd_session *session, asd_output outputs[2]) {
    for (int i = 0; i < 2; i++) session->runtime->api->ReleaseValue(outputs[i].tensor);
}

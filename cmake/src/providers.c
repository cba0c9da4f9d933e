#include "providers.h"

#include <stdio.h>

/* A provider fails to start if it gets an option that its release does not know. */
#define FIRST_RELEASE_WITH_USE_TF32 18
#define FIRST_RELEASE_WITH_GRAPH_ID 18
/* Release 1.16 takes it only as a pointer. It is set after the string options, which reset it. */
#define STREAM_OPTION "user_compute_stream"

bool asd_has_tf32_option(const asd_runtime *runtime) {
    return runtime->release >= FIRST_RELEASE_WITH_USE_TF32;
}

asd_edge_code asd_require_provider(const asd_runtime *runtime, const char *provider) {
    char **names;
    int count;
    bool is_available = false;
    TRY(ORT(runtime, GetAvailableProviders, &names, &count));
    for (int i = 0; i < count; i++) is_available |= !strcmp(names[i], provider);
    TRY(ORT(runtime, ReleaseAvailableProviders, names, count));
    if (is_available) return ASD_EDGE_OK;
    return asd_fail(ASD_EDGE_ERROR_ENGINE,
                    "this ONNX Runtime was built without %s; set ASD_EDGE_ONNXRUNTIME to the "
                    "libonnxruntime.so of a build that has it",
                    provider);
}

asd_edge_code asd_append_cuda(const asd_runtime *runtime, OrtSessionOptions *options,
                              const asd_session_config *config) {
    char device_id[16];
    snprintf(device_id, sizeof device_id, "%d", config->device);
    /* cuDNN's default, an exhaustive search, makes startup slow. */
    const char *keys[4] = {"device_id", "cudnn_conv_algo_search"};
    const char *values[4] = {device_id, "HEURISTIC"};
    size_t count = 2;
    if (config->disable_tf32 && asd_has_tf32_option(runtime)) {
        keys[count] = "use_tf32";
        values[count++] = "0";
    }
    /* Each run on our stream sets gpu_graph_id to -1, so ONNX Runtime captures nothing itself. This
     * option then only makes it free page-locked memory synchronously. Otherwise it does so in a
     * stream callback, which can abort the process when the session is destroyed. */
    if (config->cuda_stream && !config->tensorrt_cache) {
        if (runtime->release < FIRST_RELEASE_WITH_GRAPH_ID) {
            return asd_fail(ASD_EDGE_ERROR_ENGINE, "it needs ONNX Runtime 1.%d or later",
                            FIRST_RELEASE_WITH_GRAPH_ID);
        }
        keys[count] = "enable_cuda_graph";
        values[count++] = "1";
    }

    OrtCUDAProviderOptionsV2 *cuda;
    TRY(ORT(runtime, CreateCUDAProviderOptions, &cuda));
    asd_edge_code code = ORT(runtime, UpdateCUDAProviderOptions, cuda, keys, values, count);
    if (!code && config->cuda_stream) {
        code = ORT(runtime, UpdateCUDAProviderOptionsWithValue, cuda, STREAM_OPTION,
                   config->cuda_stream);
    }
    if (!code) code = ORT(runtime, SessionOptionsAppendExecutionProvider_CUDA_V2, options, cuda);
    runtime->api->ReleaseCUDAProviderOptions(cuda);
    return code;
}

enum { SHAPES_SIZE = 96 };

static void format_shapes(const asd_model *model, int batch_size, char shapes[SHAPES_SIZE]) {
    snprintf(shapes, SHAPES_SIZE, "audio:%dx%d,reference:%dx%zu", batch_size, model->window_samples,
             batch_size, model->references[0].count);
}

asd_edge_code asd_append_tensorrt(const asd_runtime *runtime, OrtSessionOptions *options,
                                  const asd_session_config *config, const asd_model *model) {
    char device_id[16], min_shapes[SHAPES_SIZE], max_shapes[SHAPES_SIZE];
    snprintf(device_id, sizeof device_id, "%d", config->device);
    format_shapes(model, 1, min_shapes);
    format_shapes(model, config->max_batch, max_shapes);
    /* With a profile, the engine is built when the session starts and never again. */
    const char *keys[] = {"device_id",
                          "trt_engine_cache_enable",
                          "trt_engine_cache_path",
                          "trt_profile_min_shapes",
                          "trt_profile_opt_shapes",
                          "trt_profile_max_shapes"};
    const char *values[] = {device_id,  "1",        config->tensorrt_cache,
                            min_shapes, min_shapes, max_shapes};

    OrtTensorRTProviderOptionsV2 *trt;
    TRY(ORT(runtime, CreateTensorRTProviderOptions, &trt));
    asd_edge_code code =
        ORT(runtime, UpdateTensorRTProviderOptions, trt, keys, values, ARRAY_LENGTH(keys));
    if (!code && config->cuda_stream) {
        code = ORT(runtime, UpdateTensorRTProviderOptionsWithValue, trt, STREAM_OPTION,
                   config->cuda_stream);
    }
    if (!code) code = ORT(runtime, SessionOptionsAppendExecutionProvider_TensorRT_V2, options, trt);
    runtime->api->ReleaseTensorRTProviderOptions(trt);
    return code;
}

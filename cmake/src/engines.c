#include "engines.h"

#include <sched.h>

#include "engine_cache.h"
#include "gpu_runner.h"
#include "nvidia.h"
#include "probe.h"
#include "providers.h"

#define FIRST_COMPUTE_CAPABILITY_WITH_TF32 8
#define TENSORRT_10_VERSION 100000

typedef struct {
    asd_session *session;
    asd_session_config config;
} gpu_start_request;

static int count_usable_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) ? 1 : CPU_COUNT(&cores);
}

static asd_edge_code open_cpu(asd_engine *engine, const asd_edge_options *options, int max_batch) {
    (void)max_batch;
    asd_session *session = &engine->session;
    int threads = options->threads;
    if (!threads) threads = session->model->gmac > MULTITHREADING_GMAC ? count_usable_cores() : 1;
    TRY(asd_session_start(session, &(asd_session_config){.threads = threads}));
    return asd_check_probe(session);
}

/* Finds GPU `device`, and may set TF32_VARIABLE to 0. Unless `tensorrt_version` is NULL, requires
 * TensorRT and stores its version there. */
static asd_edge_code set_up_gpu(const asd_runtime *runtime, int device, asd_gpu *gpu,
                                int *tensorrt_version) {
    if (asd_expects_gpu()) { /* Otherwise only the missing driver is reported. */
        TRY(asd_require_provider(runtime, tensorrt_version ? TENSORRT_PROVIDER : CUDA_PROVIDER));
        if (tensorrt_version) TRY(asd_find_tensorrt(tensorrt_version));
        /* Only the variable can disable TF32 here, and it must be set before CUDA starts. */
        if (tensorrt_version || !asd_has_tf32_option(runtime)) {
            setenv(TF32_VARIABLE, "0", /*overwrite=*/0);
        }
    }
    return asd_find_gpu(device, gpu);
}

static bool is_tf32_disabled_by_variable(void) {
    const char *value = getenv(TF32_VARIABLE);
    return value && !strcmp(value, "0");
}

static asd_edge_code start_and_check_session(const gpu_start_request *request) {
    const char *cache_directory = request->config.tensorrt_cache;
    asd_lock_gpu_setup();
    asd_edge_code code = asd_session_start(request->session, &request->config);
    asd_unlock_gpu_setup();
    TRY(code);
    TRY(asd_check_probe(request->session));
    /* If TensorRT rejects the graph, ONNX Runtime runs it on CUDA without an error. */
    if (!cache_directory || asd_cache_has_engine(cache_directory)) return ASD_EDGE_OK;
    return asd_fail(ASD_EDGE_ERROR_ENGINE,
                    "TensorRT built no engine for this model; use the cuda engine");
}

static asd_edge_code start_on_gpu(void *context) {
    const gpu_start_request *request = context;
    asd_session_stop(request->session); /* A failed attempt may have left a session. */
    asd_clear_log();
    return asd_append_log_to_error(start_and_check_session(request));
}

static asd_edge_code open_cuda(asd_engine *engine, const asd_edge_options *options, int max_batch) {
    (void)max_batch;
    asd_session *session = &engine->session;
    asd_gpu gpu;
    TRY(set_up_gpu(session->runtime, options->device, &gpu, NULL));
    gpu_start_request request = {session, {.threads = 1, .cuda = true, .device = options->device}};
    /* If the variable was set after CUDA started, the probe check fails. */
    if (is_tf32_disabled_by_variable() && !start_on_gpu(&request)) return ASD_EDGE_OK;
    request.config.disable_tf32 = true;
    return start_on_gpu(&request);
}

static asd_edge_code open_tensorrt(asd_engine *engine, const asd_edge_options *options,
                                   int max_batch) {
    asd_session *session = &engine->session;
    asd_gpu gpu;
    int tensorrt_version = 0;
    TRY(set_up_gpu(session->runtime, options->device, &gpu, &tensorrt_version));
    /* A build takes minutes, so known failures are rejected before it. */
    if (session->model->is_fp16_or_int8 && tensorrt_version < TENSORRT_10_VERSION) {
        return asd_fail(ASD_EDGE_ERROR_ENGINE,
                        "TensorRT 8 cannot build an fp16 or int8 model; export at fp32, or use the "
                        "cuda engine");
    }
    if (session->model->is_unsigned_int8) {
        return asd_fail(ASD_EDGE_ERROR_ENGINE,
                        "TensorRT cannot take the unsigned int8 of `--target cpu`; export without "
                        "that option");
    }
    const char *tf32_override = getenv(TF32_VARIABLE);
    if (gpu.major >= FIRST_COMPUTE_CAPABILITY_WITH_TF32 && !is_tf32_disabled_by_variable()) {
        return asd_fail(ASD_EDGE_ERROR_ENGINE,
                        TF32_VARIABLE
                        "=%s would let TensorRT compute the spectrogram in TF32, which changes "
                        "scores; unset it, or set it to 0",
                        tf32_override ? tf32_override : "");
    }
    char build_config[MESSAGE_SIZE] = "", *directory = engine->cache_directory;
    /* `max_batch` is in the key, since an engine is built for one profile. */
    asd_append_text(build_config, "%s %s %d.%d %d %d %s max_batch=%d", session->runtime->version,
                    gpu.name, gpu.major, gpu.minor, gpu.driver_version, tensorrt_version,
                    tf32_override ? tf32_override : "", max_batch);
    TRY(asd_get_cache_directory(options->cache_dir, session->model, build_config, directory));
    gpu_start_request request = {session,
                                 {.threads = 1,
                                  .cuda = true,
                                  .device = options->device,
                                  .tensorrt_cache = directory,
                                  .max_batch = max_batch}};
    return asd_build_with_cache(directory, start_on_gpu, &request);
}

/* In the order in which "auto" tries them. */
static const struct {
    const char *name;
    asd_edge_code (*open)(asd_engine *, const asd_edge_options *, int max_batch);
} ENGINES[] = {{"trt", open_tensorrt}, {"cuda", open_cuda}, {"cpu", open_cpu}};

asd_edge_code asd_engine_open(asd_engine *engine, const asd_edge_options *options, int max_batch) {
    const char *requested_name = options->engine ? options->engine : "auto";
    asd_edge_code code = ASD_EDGE_OK;
    for (size_t i = 0; i < ARRAY_LENGTH(ENGINES); i++) {
        if (strcmp(requested_name, "auto") && strcmp(requested_name, ENGINES[i].name)) continue;
        engine->name = ENGINES[i].name;
        code = ENGINES[i].open(engine, options, max_batch);
        if (!code) return code;
        asd_session_stop(&engine->session);
        asd_fail(code, "the %s engine cannot run here: %s", engine->name, asd_edge_last_error());
        /* Without a GPU, falling back to the CPU is expected and gets no note. */
        if (asd_expects_gpu()) asd_append_text(engine->notes, "%s\n", asd_edge_last_error());
    }
    if (code) return code;
    char known_names[MESSAGE_SIZE] = "auto";
    for (size_t i = 0; i < ARRAY_LENGTH(ENGINES); i++) {
        asd_append_text(known_names, ", %s", ENGINES[i].name);
    }
    return BAD_ARGUMENT("unknown engine '%s'; known: %s", requested_name, known_names);
}

/* The environment variable that asd_runtime_open sets, and the capture of ONNX Runtime's log. */
#include "runtime.h"

#include "check.h"
#include "model.h"

static OrtValue *create_zero_tensor(const asd_runtime *runtime, int64_t row_count, size_t width) {
    OrtAllocator *allocator;
    OrtValue *tensor;
    void *values;
    const int64_t shape[] = {row_count, (int64_t)width};
    CHECK(!ORT(runtime, GetAllocatorWithDefaultOptions, &allocator));
    CHECK(!ORT(runtime, CreateTensorAsOrtValue, allocator, shape, 2,
               ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &tensor));
    CHECK(!ORT(runtime, GetTensorMutableData, tensor, &values));
    memset(values, 0, (size_t)row_count * width * sizeof(float));
    return tensor;
}

/* A failed engine build needs a GPU, so a node fails instead, on mismatched batch sizes. */
static void trigger_logged_error(const asd_runtime *runtime, const asd_model *model) {
    OrtSession *session;
    CHECK(!ORT(runtime, CreateSessionFromArray, runtime->env, model->graph, model->graph_size, NULL,
               &session));
    const char *names[] = {"audio", "reference", "score"};
    OrtValue *score = NULL,
             *inputs[] = {create_zero_tensor(runtime, 2, (size_t)model->window_samples),
                          create_zero_tensor(runtime, 3, model->references[0].count)};
    CHECK(ORT(runtime, Run, session, NULL, names, (const OrtValue *const *)inputs, 2, &names[2], 1,
              &score));
    for (size_t i = 0; i < ARRAY_LENGTH(inputs); i++) runtime->api->ReleaseValue(inputs[i]);
    runtime->api->ReleaseSession(session);
}

int main(int argc, char **argv) {
    static asd_model model;
    asd_runtime runtime = {0};
    CHECK(!unsetenv("ORT_DISABLE_TELEMETRY"));
    CHECK(!asd_model_read(argv[argc - 1], &model) && !asd_runtime_open(NULL, &runtime));
    CHECK(!strcmp(getenv("ORT_DISABLE_TELEMETRY"), "1"));

    trigger_logged_error(&runtime, &model);
    CHECK(!asd_append_log_to_error(ASD_EDGE_OK));
    CHECK_FAILS(asd_append_log_to_error(asd_fail(ASD_EDGE_ERROR_ENGINE, "no engine")),
                ASD_EDGE_ERROR_ENGINE, "no engine. ONNX Runtime logged: Non-zero status code");
    asd_clear_log();
    asd_append_log_to_error(asd_fail(ASD_EDGE_ERROR_ENGINE, "no engine"));
    CHECK(!strcmp(asd_edge_last_error(), "no engine"));

    asd_runtime_close(&runtime);
    asd_model_release(&model);
}

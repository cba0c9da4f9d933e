/* An ONNX Runtime session: one model on one execution provider. */
#pragma once

#include "model.h"
#include "runtime.h"

typedef struct {
    int threads;
    bool cuda;
    int device;
    const char *tensorrt_cache; /* If set, TensorRT comes before CUDA. */
    bool disable_tf32;          /* With the CUDA provider's `use_tf32` option. */
    int max_batch;              /* The maximum of TensorRT's optimisation profile. */
    void *cuda_stream;          /* If NULL, the session creates a stream. */
} asd_session_config;

typedef struct {
    const asd_runtime *runtime;
    const asd_model *model;
    OrtSession *handle;
    asd_session_config config;
} asd_session;

typedef struct {
    const char *name;
    OrtValue *tensor;
    asd_floats floats; /* A view of `tensor`. */
} asd_output;

/* Starts `session`, whose `runtime` and `model` are set, on the provider in `config`. It never
 * falls back to another. */
asd_edge_code asd_session_start(asd_session *session, const asd_session_config *config);
void asd_session_stop(asd_session *session);

/* A plain run on host memory. Computes the two named `outputs` for `row_count` rows of `audio` and
 * `references`. The outputs must be released even on error. */
asd_edge_code asd_session_run(const asd_session *session, const float *audio,
                              const float *references, size_t row_count, asd_output outputs[2]);
void asd_outputs_release(const asd_session *session, asd_output outputs[2]);

/* Locates and loads ONNX Runtime.
 *
 * It is loaded with dlopen and not linked. Its symbols are versioned by release, so a program
 * linked to one release does not start with another, and each JetPack has a different release. */
#pragma once

#include <onnxruntime_c_api.h>

#include "errors.h"

typedef struct {
    const OrtApi *api;
    OrtEnv *env;
    const char *version;
    int release; /* 16 for 1.16.3. */
} asd_runtime;

/* Initialises a zeroed `runtime`, which must be closed even on error. A NULL `path` searches for
 * the library. */
asd_edge_code asd_runtime_open(const char *path, asd_runtime *runtime);
void asd_runtime_close(asd_runtime *runtime);

/* Converts `status` to a code and an error message, and releases it. */
asd_edge_code asd_check_ort_status(const asd_runtime *runtime, OrtStatus *status);
#define ORT(runtime, function, ...) \
    asd_check_ort_status(runtime, (runtime)->api->function(__VA_ARGS__))

/* Returns `code`. If it is an error, appends to its message what ONNX Runtime has logged on this
 * thread since asd_clear_log. */
asd_edge_code asd_append_log_to_error(asd_edge_code code);
void asd_clear_log(void);

/* Returns the value of the variable `name`, or NULL if it is unset or empty. */
const char *asd_get_environment_variable(const char *name);

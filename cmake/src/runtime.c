#include "runtime.h"

#include <dlfcn.h>
#include <stdio.h>

/* The release for JetPack 5. Later releases only append to this version of the API. */
#define MIN_RELEASE 16
#define ENTRY_POINT "OrtGetApiBase"

typedef const OrtApiBase *(*entry_point)(void);

/* TensorRT's reasons for a failed build go only to ONNX Runtime's log, on the building thread. */
static _Thread_local char log_text[MESSAGE_SIZE];

static void append_log_message(void *context, OrtLoggingLevel level, const char *category,
                               const char *id, const char *code_location, const char *message) {
    (void)context, (void)level, (void)category, (void)id, (void)code_location;
    asd_append_text(log_text, "%s%s", *log_text ? " " : "", message);
}

void asd_clear_log(void) { *log_text = '\0'; }

asd_edge_code asd_append_log_to_error(asd_edge_code code) {
    if (!code || !*log_text) return code;
    return asd_fail(code, "%s. ONNX Runtime logged: %s", asd_edge_last_error(), log_text);
}

const char *asd_get_environment_variable(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

/* Never unloaded, since ONNX Runtime's thread-local destructors outlive its sessions. */
static entry_point load_entry_point(const char *path, char *load_errors) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    entry_point get_api_base = library ? (entry_point)dlsym(library, ENTRY_POINT) : NULL;
    if (!get_api_base) asd_append_text(load_errors, "%s%s", *load_errors ? "; " : "", dlerror());
    return get_api_base;
}

static entry_point find_entry_point(char *load_errors) {
    static const char *const LIBRARY_NAMES[] = {
#ifdef ASD_EDGE_ONNXRUNTIME_LIBRARY
        ASD_EDGE_ONNXRUNTIME_LIBRARY,
#endif
        "libonnxruntime.so.1", "libonnxruntime.so"};
    /* If the application links ONNX Runtime, use that copy. */
    entry_point get_api_base = (entry_point)dlsym(RTLD_DEFAULT, ENTRY_POINT);
    for (size_t i = 0; !get_api_base && i < ARRAY_LENGTH(LIBRARY_NAMES); i++) {
        get_api_base = load_entry_point(LIBRARY_NAMES[i], load_errors);
    }
    return get_api_base;
}

asd_edge_code asd_runtime_open(const char *path, asd_runtime *runtime) {
    char load_errors[MESSAGE_SIZE] = "";
    /* Recent builds send telemetry unless this is set when they load. */
    setenv("ORT_DISABLE_TELEMETRY", "1", /*overwrite=*/0);
    if (!path) path = asd_get_environment_variable("ASD_EDGE_ONNXRUNTIME");
    entry_point get_api_base =
        path ? load_entry_point(path, load_errors) : find_entry_point(load_errors);
    if (!get_api_base) {
        return asd_fail(ASD_EDGE_ERROR_ENGINE,
                        "ONNX Runtime does not load (%s). Set ASD_EDGE_ONNXRUNTIME to the path of "
                        "libonnxruntime.so",
                        load_errors);
    }
    runtime->version = get_api_base()->GetVersionString();
    /* An older release prints to stderr if GetApi requests MIN_RELEASE. */
    if (sscanf(runtime->version, "1.%d", &runtime->release) != 1) runtime->release = INT32_MAX;
    if (runtime->release >= MIN_RELEASE) runtime->api = get_api_base()->GetApi(MIN_RELEASE);
    if (!runtime->api) {
        return asd_fail(ASD_EDGE_ERROR_ENGINE, "ONNX Runtime is %s, and 1.%d or later is needed",
                        runtime->version, MIN_RELEASE);
    }
    return ORT(runtime, CreateEnvWithCustomLogger, append_log_message, NULL,
               ORT_LOGGING_LEVEL_ERROR, "asd-edge", &runtime->env);
}

void asd_runtime_close(asd_runtime *runtime) {
    if (runtime->env) runtime->api->ReleaseEnv(runtime->env);
}

asd_edge_code asd_check_ort_status(const asd_runtime *runtime, OrtStatus *status) {
    if (!status) return ASD_EDGE_OK;
    asd_fail(ASD_EDGE_ERROR_ENGINE, "ONNX Runtime: %s", runtime->api->GetErrorMessage(status));
    runtime->api->ReleaseStatus(status);
    return ASD_EDGE_ERROR_ENGINE;
}

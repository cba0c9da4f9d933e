/* Checks C's output for each query in tests/c_library/reference_vectors.txt against Python's. */
#include <math.h>

#include "alarms.h"
#include "check.h"
#include "engines.h"
#include "onnx_container.h"
#include "providers.h"
#include "results.h"
#include "speed_tracker.h"

static char actual[MESSAGE_SIZE];
static asd_alarms alarms;
static double window_seconds;
static asd_speed_tracker speed_tracker;

static void format_status(float code) {
    float score = 0, details[] = {code, 1, -30, 0.1F, 0, -20, -5, -40};
    asd_edge_result result = {0};
    if (asd_read_result((asd_floats){&score, 1}, (asd_floats){details, ARRAY_LENGTH(details)},
                        &result)) {
        result.message = asd_edge_last_error();
    }
    asd_append_text(actual, "%s", asd_edge_status_name(result.status));
    if (result.message) asd_append_text(actual, ": %s", result.message);
}

static void format_alarm_updates(int count, const char *status, float score, float threshold) {
    asd_edge_result result = {.score = score, .threshold = threshold};
    while (strcmp(asd_edge_status_name(result.status), status)) {
        CHECK(++result.status <= ASD_EDGE_STATUS_SPEED_CHANGING);
    }
    for (int number = 1; number <= count; number++) {
        unsigned events = asd_alarms_update(&alarms, &result, window_seconds, NULL, 0);
        for (unsigned event = 1; event <= events; event <<= 1) {
            if (events & event) {
                asd_append_text(actual, "%s@%d ", asd_edge_event_name(event), number);
            }
        }
    }
    const asd_alarm_state *state = &alarms.state;
    asd_append_text(actual, "%.9g %.9g %.9g %.9g %.9g %.9g", state->evidence, state->calm,
                    state->sensor_trouble_seconds, state->unheard_seconds,
                    state->recurrence_seconds, state->recurrence_recovery_seconds);
}

/* `query` follows the word "speed". */
static void format_speed_query(const char *query) {
    double speed, time;
    asd_window_speed window_speed;
    if (sscanf(query, "of window to %lf", &time) == 1) {
        window_speed =
            asd_speed_tracker_end_window(&speed_tracker, time, strstr(query, "overlapping"));
        asd_append_text(actual, window_speed.is_known ? "%.9g %.9g" : "unknown", window_speed.value,
                        window_speed.change);
        return;
    }
    if (sscanf(query, "%lf from %lf", &speed, &time) == 2) {
        CHECK(!asd_to_window_speed(speed, &window_speed));
        asd_speed_tracker_set_speed(&speed_tracker, window_speed, time);
    } else {
        CHECK(!strcmp(query, "time reset"));
        asd_speed_tracker_reset_time(&speed_tracker);
    }
    asd_append_text(actual, "ok");
}

/* Mocks of ONNX Runtime's provider calls, which record the keys of the options. */
static char sent_keys[MESSAGE_SIZE];

static OrtStatus *record_keys(const char *const *keys, size_t count) {
    for (size_t i = 0; i < count; i++) asd_append_text(sent_keys, "%s ", keys[i]);
    return NULL;
}

#define DEFINE_MOCK_PROVIDER(name, Options)                                                       \
    static OrtStatus *create_##name(Options **created) { return *created = NULL, NULL; }          \
    static void release_##name(Options *options) { (void)options; }                               \
    static OrtStatus *append_##name(OrtSessionOptions *session_options, const Options *options) { \
        return (void)session_options, (void)options, NULL;                                        \
    }                                                                                             \
    static OrtStatus *update_##name(Options *options, const char *const *keys,                    \
                                    const char *const *values, size_t count) {                    \
        return (void)options, (void)values, record_keys(keys, count);                             \
    }
DEFINE_MOCK_PROVIDER(cuda, OrtCUDAProviderOptionsV2)
DEFINE_MOCK_PROVIDER(trt, OrtTensorRTProviderOptionsV2)

/* C may send fewer options than Python, but none that Python omits for `release`. */
static bool sends_subset_of(const char *python_keys, int release) {
    static const OrtApi api = {.CreateCUDAProviderOptions = create_cuda,
                               .UpdateCUDAProviderOptions = update_cuda,
                               .SessionOptionsAppendExecutionProvider_CUDA_V2 = append_cuda,
                               .ReleaseCUDAProviderOptions = release_cuda,
                               .CreateTensorRTProviderOptions = create_trt,
                               .UpdateTensorRTProviderOptions = update_trt,
                               .SessionOptionsAppendExecutionProvider_TensorRT_V2 = append_trt,
                               .ReleaseTensorRTProviderOptions = release_trt};
    static const asd_model model;
    const asd_runtime runtime = {.api = &api, .release = release};
    *sent_keys = '\0';
    const asd_session_config config = {.tensorrt_cache = "", .disable_tf32 = true, .max_batch = 1};
    CHECK(!asd_append_cuda(&runtime, NULL, &config));
    CHECK(!asd_append_tensorrt(&runtime, NULL, &config, &model));
    asd_append_text(actual, "%s", sent_keys);
    if (!strstr(sent_keys, "use_tf32") != !strstr(python_keys, "use_tf32")) return false;
    for (char *key = strtok(sent_keys, " "); key; key = strtok(NULL, " ")) {
        const char *found = strstr(python_keys, key);
        if (!found || found[strlen(key)] > ' ') return false;
    }
    return true;
}

static bool matches_expected(const char *query, const char *expected) {
    char status_name[64];
    int number;
    float score, threshold;
    *actual = '\0';
    if (sscanf(query, "status %f", &score) == 1) {
        format_status(score);
    } else if (sscanf(query, "windows %d %63s %f %f", &number, status_name, &score, &threshold) ==
               4) {
        format_alarm_updates(number, status_name, score, threshold);
    } else if (sscanf(query, "rule %lf %lf %lf", &window_seconds, &alarms.raise_seconds,
                      &alarms.clear_seconds) == 3) {
        alarms = (asd_alarms){.raise_seconds = alarms.raise_seconds,
                              .clear_seconds = alarms.clear_seconds};
        asd_append_text(actual, "ok");
    } else if (!strncmp(query, "speed ", strlen("speed "))) {
        format_speed_query(query + strlen("speed "));
    } else if (!strcmp(query, "clear")) {
        asd_alarms_clear(&alarms);
        asd_append_text(actual, "ok");
    } else if (!strcmp(query, "default rule")) {
        asd_edge_stream_options options = asd_edge_default_stream_options();
        asd_append_text(actual, "%.9g %.9g", options.raise_seconds, options.clear_seconds);
    } else if (!strcmp(query, "operators")) {
        asd_append_text(actual, "%.*s", (int)strlen(ASD_PORTABLE_OPERATORS) - 1,
                        ASD_PORTABLE_OPERATORS);
    } else if (!strcmp(query, "engines")) {
        CHECK(asd_engine_open(&(asd_engine){0}, &(asd_edge_options){.engine = "?"}, 1));
        asd_append_text(actual, "%s", strstr(asd_edge_last_error(), "auto"));
    } else if (sscanf(query, "provider options 1.%d", &number) == 1) {
        return sends_subset_of(expected, number);
    }
    return !strcmp(actual, expected);
}

int main(int argc, char **argv) {
    FILE *file = fopen(argv[argc - 2], "r");
    CHECK(file);
    speed_tracker = asd_speed_tracker_create();
    int query_count = 0, mismatch_count = 0;
    for (char line[MESSAGE_SIZE]; fgets(line, sizeof line, file);) {
        line[strcspn(line, "#\n")] = '\0';
        if (!*line) continue;
        char *arrow = strstr(line, " -> ");
        CHECK(arrow);
        *arrow = '\0';
        query_count++;
        if (matches_expected(line, arrow + 4)) continue;
        fprintf(stderr, "%s\n  Python: %s\n  C:      %s\n", line, arrow + 4, actual);
        mismatch_count++;
    }
    fclose(file);
    CHECK(query_count && !mismatch_count);
}

#include "gpu_runner.h"

#include <pthread.h>
#include <time.h>

#include "path_check.h"

#define CUDA_GRAPH "CUDA graph"
#define IO_BINDING "IO binding"
/* How long scoring waits for the setup lock, which a TensorRT build holds for minutes. */
#define SETUP_TIMEOUT_SECONDS 2

enum { PATH_COUNT = 9 };
_Static_assert(1 << (PATH_COUNT - 1) >= MAX_ENGINE_BATCH, "each power of two needs a path");

typedef struct {
    const char *name; /* NULL until the path is selected. */
    char fallback_reason[MESSAGE_SIZE];
    asd_launcher launcher; /* Zeroed for a plain run. */
} execution_path;

struct asd_gpu_runner {
    const asd_session *session;
    bool allows_graphs;
    asd_cuda_stream stream;
    pthread_mutex_t lock; /* Guards the members below. */
    asd_staging staging;
    execution_path paths[PATH_COUNT]; /* Indexed by log2 of the batch size. */
    size_t remaining_windows;
};

static pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;

void asd_lock_gpu_setup(void) { pthread_mutex_lock(&setup_lock); }

void asd_unlock_gpu_setup(void) { pthread_mutex_unlock(&setup_lock); }

static bool try_lock_gpu_setup(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += SETUP_TIMEOUT_SECONDS;
    return !pthread_mutex_timedlock(&setup_lock, &deadline);
}

/* Makes one plain run. Sets `detail_count` to the width of `details`, which differs between
 * models. */
static asd_edge_code run_on_silence(const asd_session *session, size_t *detail_count) {
    float *window = calloc((size_t)session->model->window_samples, sizeof *window);
    if (!window) return asd_fail_out_of_memory();
    asd_output outputs[] = {{.name = "score"}, {.name = "details"}};
    asd_edge_code code =
        asd_session_run(session, window, session->model->references[0].values, 1, outputs);
    *detail_count = outputs[1].floats.count;
    asd_outputs_release(session, outputs);
    free(window);
    return code;
}

static asd_edge_code allocate_buffers(asd_gpu_runner *runner, size_t max_batch) {
    size_t detail_count = 0;
    TRY(run_on_silence(runner->session, &detail_count));
    TRY(asd_cuda_open_stream(&runner->stream, runner->session->config.device));
    TRY(asd_cuda_push_context(&runner->stream));
    asd_edge_code code = asd_staging_allocate(&runner->staging, &runner->stream,
                                              runner->session->model, max_batch, detail_count);
    asd_cuda_pop_context(&runner->stream);
    return code;
}

asd_edge_code asd_gpu_create_runner(const asd_session *session, asd_edge_gpu_options options,
                                    asd_gpu_runner **runner) {
    asd_gpu_runner *created = calloc(1, sizeof *created);
    if (!created) return asd_fail_out_of_memory();
    created->session = session;
    created->allows_graphs = options.cuda_graph;
    pthread_mutex_init(&created->lock, NULL);
    asd_edge_code code = allocate_buffers(created, (size_t)options.max_batch);
    if (code) {
        asd_gpu_destroy_runner(created);
    } else {
        *runner = created;
    }
    return code;
}

void asd_gpu_destroy_runner(asd_gpu_runner *runner) {
    if (!runner) return;
    bool has_context = runner->stream.handle && !asd_cuda_push_context(&runner->stream);
    for (size_t i = 0; i < PATH_COUNT; i++) asd_launcher_release(&runner->paths[i].launcher);
    asd_staging_release(&runner->staging);
    if (has_context) asd_cuda_pop_context(&runner->stream);
    asd_cuda_close_stream(&runner->stream);
    pthread_mutex_destroy(&runner->lock);
    free(runner);
}

static asd_edge_code capture_with_retry(asd_gpu_runner *runner, size_t batch_size,
                                        asd_launcher *replay) {
    for (int attempt = 1;; attempt++) {
        asd_edge_code code =
            asd_launcher_capture(replay, runner->session, &runner->staging, batch_size);
        if (!code) return code;
        char message[MESSAGE_SIZE] = "";
        asd_append_text(message, "%s", asd_edge_last_error());
        asd_launcher_release(replay);
        /* The CUDA runtime keeps a failed call's error for the thread's next kernel to report. */
        run_on_silence(runner->session, &(size_t){0});
        if (attempt == CAPTURE_ATTEMPTS) return asd_fail(code, "%s", message);
    }
}

/* Tries IO binding, then a CUDA graph. On any failure it keeps the slower path, which has already
 * passed its check. */
static void select_path(asd_gpu_runner *runner, size_t batch_size, execution_path *path) {
    const asd_session *session = runner->session;
    double bound_seconds = 0, replay_seconds = 0;
    if (asd_launcher_bind(&path->launcher, session, &runner->staging, batch_size) ||
        asd_check_and_time(&path->launcher, session, &bound_seconds)) {
        path->name = PLAIN_RUN;
        asd_append_text(path->fallback_reason, "the " IO_BINDING " failed: %s",
                        asd_edge_last_error());
        asd_launcher_release(&path->launcher);
        return;
    }
    path->name = IO_BINDING;
    asd_launcher replay = {0};
    if (!runner->allows_graphs) {
        asd_append_text(path->fallback_reason, "cuda_graph is off");
    } else if (bound_seconds > MAX_GRAPH_SECONDS) {
        asd_append_text(path->fallback_reason, "a run is too long to gain from a " CUDA_GRAPH);
    } else if (capture_with_retry(runner, batch_size, &replay) ||
               asd_check_and_time(&replay, session, &replay_seconds)) {
        asd_append_text(path->fallback_reason, "the " CUDA_GRAPH " failed: %s",
                        asd_edge_last_error());
    } else if (bound_seconds < MIN_GRAPH_SPEEDUP * replay_seconds) {
        asd_append_text(path->fallback_reason, "the " CUDA_GRAPH " is no faster");
    } else {
        asd_launcher_release(&path->launcher);
        path->name = CUDA_GRAPH;
        path->launcher = replay;
        return;
    }
    asd_launcher_release(&replay);
}

static size_t get_path_index(const asd_gpu_runner *runner, size_t window_count) {
    size_t index = 0;
    while ((size_t)1 << index < window_count && (size_t)1 << index < runner->staging.max_batch) {
        index++;
    }
    return index;
}

/* Requires `runner->lock`. If the path cannot be selected now, returns a plain run, and a later
 * call tries again. */
static const execution_path *get_or_select_path(asd_gpu_runner *runner, size_t window_count) {
    static const execution_path BUSY = {.name = PLAIN_RUN,
                                        .fallback_reason = "another thread is building an engine"};
    static const execution_path NO_CONTEXT = {.name = PLAIN_RUN,
                                              .fallback_reason = "cuCtxPushCurrent failed"};
    size_t index = get_path_index(runner, window_count);
    execution_path *path = &runner->paths[index];
    if (path->name) return path;
    if (!try_lock_gpu_setup()) return &BUSY;
    if (!asd_cuda_push_context(&runner->stream)) {
        size_t padded_size = (size_t)1 << index, max_batch = runner->staging.max_batch;
        select_path(runner, padded_size < max_batch ? padded_size : max_batch, path);
        asd_cuda_pop_context(&runner->stream);
    }
    asd_unlock_gpu_setup();
    return path->name ? path : &NO_CONTEXT;
}

asd_edge_execution_path asd_gpu_get_path(asd_gpu_runner *runner, size_t window_count) {
    pthread_mutex_lock(&runner->lock);
    const execution_path *path = get_or_select_path(runner, window_count);
    pthread_mutex_unlock(&runner->lock);
    return (asd_edge_execution_path){path->name,
                                     *path->fallback_reason ? path->fallback_reason : NULL};
}

bool asd_gpu_begin_run(asd_gpu_runner *runner, size_t window_count, asd_output_handler handler) {
    size_t last_batch_size = (window_count - 1) % runner->staging.max_batch + 1;
    pthread_mutex_lock(&runner->lock);
    /* Selection uses the staging buffers, so it comes before the first row. */
    if (!get_or_select_path(runner, window_count)->launcher.binding ||
        !get_or_select_path(runner, last_batch_size)->launcher.binding ||
        asd_cuda_push_context(&runner->stream)) {
        pthread_mutex_unlock(&runner->lock);
        return false;
    }
    runner->staging.handler = handler;
    runner->remaining_windows = window_count;
    return true;
}

float *asd_gpu_get_buffer(const asd_gpu_runner *runner) {
    return asd_staging_get_next_row(&runner->staging);
}

asd_edge_code asd_gpu_submit_window(asd_gpu_runner *runner, const float *window,
                                    const asd_window_job *job) {
    asd_staging *staging = &runner->staging;
    const asd_model *model = runner->session->model;
    size_t machine_index = job->reference.machine_index;
    TRY(asd_staging_add_row(staging, window, model->references[machine_index].values,
                            asd_get_speed_column(model, machine_index), job));
    size_t row_count = asd_staging_count_rows(staging);
    if (--runner->remaining_windows && row_count < staging->max_batch) return ASD_EDGE_OK;
    TRY(asd_launch(&runner->paths[get_path_index(runner, row_count)].launcher));
    return asd_staging_end_batch(staging);
}

asd_edge_code asd_gpu_end_run(asd_gpu_runner *runner, asd_edge_code code) {
    code = asd_staging_end_run(&runner->staging, code);
    asd_cuda_pop_context(&runner->stream);
    pthread_mutex_unlock(&runner->lock);
    return code;
}

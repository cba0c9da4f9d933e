#include "runner.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "nvidia.h"

/* Up to this many concurrent plain runs allocate nothing after their first call. */
enum { BUFFER_POOL_SIZE = 16 };

typedef struct {
    pid_t pid;
    asd_session session;
} child_session;

/* Uses atomics instead of a mutex, which a fork could leave locked forever. */
struct asd_runner {
    const asd_session *session;
    pid_t creator_pid;
    asd_gpu_runner *gpu;
    char staging_error[MESSAGE_SIZE]; /* Why a GPU session has no `gpu`. */
    _Atomic(child_session *) child;
    _Atomic(float *) buffer_pool[BUFFER_POOL_SIZE];
};

asd_edge_code asd_create_runner(const asd_session *session, asd_edge_gpu_options options,
                                asd_runner **runner) {
    asd_runner *created = *runner = calloc(1, sizeof *created);
    if (!created) return asd_fail_out_of_memory();
    created->session = session;
    created->creator_pid = getpid();
    if (!session->config.cuda) return ASD_EDGE_OK;
    if (asd_gpu_create_runner(session, options, &created->gpu)) {
        asd_append_text(created->staging_error, "the staging buffers failed: %s",
                        asd_edge_last_error());
    } else {
        asd_gpu_get_path(created->gpu, 1); /* So that the first window does not wait for it. */
    }
    return ASD_EDGE_OK;
}

bool asd_is_inherited(const asd_runner *runner) {
    return runner && runner->creator_pid != getpid();
}

static void destroy_child_session(child_session *child) {
    asd_session_stop(&child->session);
    free(child);
}

void asd_destroy_runner(asd_runner *runner) {
    if (!runner) return;
    if (!asd_is_inherited(runner)) asd_gpu_destroy_runner(runner->gpu);
    child_session *child = runner->child;
    if (child && child->pid == getpid()) destroy_child_session(child);
    for (size_t i = 0; i < BUFFER_POOL_SIZE; i++) free(runner->buffer_pool[i]);
    free(runner);
}

/* A forked child lacks the session's threads and may inherit its locks held, so it starts its own
 * session. If several of its threads race to do so, the first to finish wins. */
asd_edge_code asd_get_process_session(asd_runner *runner, const asd_session **session) {
    const asd_session *original = *session = runner->session;
    if (!asd_is_inherited(runner)) return ASD_EDGE_OK;
    if (original->config.cuda) return asd_fail(ASD_EDGE_ERROR_ENGINE, CUDA_FORK_ERROR);
    child_session *current = runner->child;
    if (!current || current->pid != getpid()) {
        child_session *created = malloc(sizeof *created);
        if (!created) return asd_fail_out_of_memory();
        *created =
            (child_session){getpid(), {.runtime = original->runtime, .model = original->model}};
        asd_edge_code code = asd_session_start(&created->session, &original->config);
        if (!code && atomic_compare_exchange_strong(&runner->child, &current, created)) {
            current = created;
        } else {
            destroy_child_session(created);
        }
        TRY(code);
    }
    *session = &current->session;
    return ASD_EDGE_OK;
}

asd_edge_code asd_get_execution_path(asd_runner *runner, size_t window_count,
                                     asd_edge_execution_path *path) {
    const asd_session *session;
    TRY(asd_get_process_session(runner, &session));
    const char *reason = *runner->staging_error ? runner->staging_error : NULL;
    *path = runner->gpu ? asd_gpu_get_path(runner->gpu, window_count)
                        : (asd_edge_execution_path){PLAIN_RUN, reason};
    return ASD_EDGE_OK;
}

asd_edge_code asd_begin_run(asd_runner *runner, size_t window_count, asd_output_handler handler,
                            asd_run *run) {
    *run = (asd_run){.runner = runner, .handler = handler};
    TRY(asd_get_process_session(runner, &run->session));
    if (runner->gpu && asd_gpu_begin_run(runner->gpu, window_count, handler)) run->session = NULL;
    return ASD_EDGE_OK;
}

asd_edge_code asd_acquire_buffers(asd_runner *runner, float **buffers) {
    *buffers = NULL;
    for (size_t i = 0; !*buffers && i < BUFFER_POOL_SIZE; i++) {
        *buffers = atomic_exchange(&runner->buffer_pool[i], NULL);
    }
    const asd_model *model = runner->session->model;
    size_t count = 2 * (size_t)model->window_samples + model->references[0].count;
    if (!*buffers) *buffers = malloc(count * sizeof **buffers);
    return *buffers ? ASD_EDGE_OK : asd_fail_out_of_memory();
}

void asd_release_buffers(asd_runner *runner, float *buffers) {
    for (size_t i = 0; buffers && i < BUFFER_POOL_SIZE; i++) {
        buffers = atomic_exchange(&runner->buffer_pool[i], buffers);
    }
    free(buffers);
}

asd_edge_code asd_get_input_buffer(asd_run *run, float **buffer) {
    if (!run->session) {
        *buffer = asd_gpu_get_buffer(run->runner->gpu);
        return ASD_EDGE_OK;
    }
    size_t size = (size_t)run->session->model->window_samples;
    if (!run->buffers) TRY(asd_acquire_buffers(run->runner, &run->buffers));
    *buffer = run->buffers + run->submitted_count % 2 * size;
    return ASD_EDGE_OK;
}

/* Sets `row` to the stored reference, or for a machine with speeds to a copy with the speed. */
static asd_edge_code build_reference_row(asd_run *run, asd_reference reference, const float **row) {
    const asd_model *model = run->session->model;
    asd_floats stored = model->references[reference.machine_index];
    size_t speed_column = asd_get_speed_column(model, reference.machine_index);
    *row = stored.values;
    if (!speed_column) return ASD_EDGE_OK;
    if (!reference.buffer) {
        if (!run->buffers) TRY(asd_acquire_buffers(run->runner, &run->buffers));
        reference.buffer = run->buffers + 2 * (size_t)model->window_samples;
    }
    *row = memcpy(reference.buffer, stored.values, stored.count * sizeof *stored.values);
    asd_write_speed_inputs(reference.speed, reference.buffer + speed_column);
    return ASD_EDGE_OK;
}

asd_edge_code asd_submit_window(asd_run *run, const float *window, const asd_window_job *job) {
    const asd_session *session = run->session;
    if (!session) return asd_gpu_submit_window(run->runner->gpu, window, job);
    run->submitted_count++;
    const float *reference;
    TRY(build_reference_row(run, job->reference, &reference));
    /* One window at a time stays in cache, and makes a score independent of its batch. */
    asd_output outputs[] = {{.name = "score"}, {.name = "details"}};
    asd_edge_code code = asd_session_run(session, window, reference, 1, outputs);
    if (!code) {
        run->handler.on_outputs(run->handler.context, job, outputs[0].floats, outputs[1].floats);
    }
    asd_outputs_release(session, outputs);
    return code;
}

asd_edge_code asd_end_run(asd_run *run, asd_edge_code code) {
    if (!run->session) return asd_gpu_end_run(run->runner->gpu, code);
    asd_release_buffers(run->runner, run->buffers);
    return code;
}

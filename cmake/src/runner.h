/* Runs windows on a started session: through staging buffers on a GPU, or else by plain runs of one
 * window. Threads and forked children may share a runner. */
#pragma once

#include "gpu_runner.h"

typedef struct asd_runner asd_runner;

/* One thread's sequence of windows. */
typedef struct {
    asd_runner *runner;
    const asd_session *session; /* For plain runs. NULL if the windows are staged. */
    asd_output_handler handler;
    float *buffers; /* For plain runs. From asd_acquire_buffers, at the first use. */
    size_t submitted_count;
} asd_run;

/* `session` has passed the probe, and must outlive the runner. */
asd_edge_code asd_create_runner(const asd_session *session, asd_edge_gpu_options options,
                                asd_runner **runner);
/* Accepts NULL. */
void asd_destroy_runner(asd_runner *runner);

/* Whether this process is a fork of the one that created `runner`. It must then leak the session,
 * whose destructor would join threads that only the parent has, or call CUDA. */
bool asd_is_inherited(const asd_runner *runner);

/* The session for plain runs in this process. */
asd_edge_code asd_get_process_session(asd_runner *runner, const asd_session **session);

/* Takes room for two windows and then a reference from the runner's pool. asd_release_buffers
 * returns it, or NULL. */
asd_edge_code asd_acquire_buffers(asd_runner *runner, float **buffers);
void asd_release_buffers(asd_runner *runner, float *buffers);

asd_edge_code asd_get_execution_path(asd_runner *runner, size_t window_count,
                                     asd_edge_execution_path *path);

/* Begins a run of exactly `window_count` windows, at least 1. Unless this fails, asd_end_run must
 * follow. `handler` may be called with a lock held, so it must not use `runner`. */
asd_edge_code asd_begin_run(asd_runner *runner, size_t window_count, asd_output_handler handler,
                            asd_run *run);

/* A buffer for the next window, which saves a copy on a GPU. The previous one stays intact. */
asd_edge_code asd_get_input_buffer(asd_run *run, float **buffer);
asd_edge_code asd_submit_window(asd_run *run, const float *window, const asd_window_job *job);

/* `code` is the run's first error, if any. Otherwise this delivers the remaining outputs. */
asd_edge_code asd_end_run(asd_run *run, asd_edge_code code);

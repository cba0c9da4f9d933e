/* Runs each batch size on the fastest GPU execution path whose outputs match a plain run. Batches
 * are padded to a power of two, to bound the number of CUDA graphs. */
#pragma once

#include "session.h"
#include "window_job.h"

#define PLAIN_RUN "plain run"

typedef struct asd_gpu_runner asd_gpu_runner;

/* Hold this lock while a GPU session starts. Starting synchronises the device, which is an error
 * while any thread captures a CUDA graph. */
void asd_lock_gpu_setup(void);
void asd_unlock_gpu_setup(void);

/* `session` has passed the probe, and must outlive the runner. */
asd_edge_code asd_gpu_create_runner(const asd_session *session, asd_edge_gpu_options options,
                                    asd_gpu_runner **runner);
/* Accepts NULL. */
void asd_gpu_destroy_runner(asd_gpu_runner *runner);

/* The first call for a batch size selects its path. */
asd_edge_execution_path asd_gpu_get_path(asd_gpu_runner *runner, size_t window_count);

/* Locks `runner` for exactly `window_count` windows, until asd_gpu_end_run. Returns false, without
 * the lock, if they need plain runs. The other calls are as in runner.h. */
bool asd_gpu_begin_run(asd_gpu_runner *runner, size_t window_count, asd_output_handler handler);
float *asd_gpu_get_buffer(const asd_gpu_runner *runner);
asd_edge_code asd_gpu_submit_window(asd_gpu_runner *runner, const float *window,
                                    const asd_window_job *job);
asd_edge_code asd_gpu_end_run(asd_gpu_runner *runner, asd_edge_code code);

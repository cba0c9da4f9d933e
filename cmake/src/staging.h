/* The reused buffers through which windows reach a GPU, and outputs come back.
 *
 * The device tensors have `max_batch` rows, of which a smaller batch uses the first. The host fills
 * one of two page-locked slots while the GPU works on the other. Not thread-safe, and every call
 * needs the stream's context. */
#pragma once

#include "cuda_driver.h"
#include "model.h"
#include "window_job.h"

typedef struct {
    float *audio, *speed_inputs, *outputs;
    asd_window_job *jobs;
    size_t row_count;
    void *downloaded_event;
} asd_host_slot;

typedef struct {
    const asd_cuda_stream *stream;
    size_t max_batch, window_samples, reference_width, detail_count;
    /* On the device. `score` and `details` share an allocation, so one transfer returns both. */
    float *audio, *references, *outputs;
    size_t details_offset, output_count;
    /* On the device, by machine, or NULL before its first use. path_check.c adds one machine. */
    float *resident_references[MAX_MACHINES + 1];
    const float *row_references[MAX_ENGINE_BATCH]; /* What each row of `references` holds. */
    float row_speed_inputs[MAX_ENGINE_BATCH][SPEED_INPUT_COUNT]; /* NaN until they are uploaded. */
    asd_host_slot slots[2];
    size_t slot_index;          /* The slot that is being filled. */
    asd_output_handler handler; /* Set it before the first row of a run. */
} asd_staging;

/* Initialises a zeroed `staging`, which must be released even on error. */
asd_edge_code asd_staging_allocate(asd_staging *staging, const asd_cuda_stream *stream,
                                   const asd_model *model, size_t max_batch, size_t detail_count);
void asd_staging_release(asd_staging *staging);

/* The page-locked buffer of the next row. The row before it stays intact while it is written. */
float *asd_staging_get_next_row(const asd_staging *staging);
size_t asd_staging_count_rows(const asd_staging *staging);

/* Starts the upload of `window`, which is first copied to the next row unless it is that row.
 * `reference` is read only at the first use of the job's machine. The job's speed replaces its
 * values at `speed_column`, unless that is 0. */
asd_edge_code asd_staging_add_row(asd_staging *staging, const float *window, const float *reference,
                                  size_t speed_column, const asd_window_job *job);

/* Call after a launch. Starts its download, and delivers the outputs of the previous batch. */
asd_edge_code asd_staging_end_batch(asd_staging *staging);

/* Delivers the last batch's outputs, or discards what is pending if `code` is an error. */
asd_edge_code asd_staging_end_run(asd_staging *staging, asd_edge_code code);

#include "staging.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* TensorRT requires each tensor to start at a multiple of 256 bytes. */
#define ALIGNMENT_FLOATS 64

static asd_edge_code allocate_device(const asd_cuda_stream *stream, size_t count, float **floats) {
    void *address;
    TRY(CUDA(stream, cuMemAlloc, &address, count * sizeof **floats));
    *floats = address;
    return ASD_EDGE_OK;
}

static asd_edge_code allocate_host(const asd_cuda_stream *stream, size_t count, float **floats) {
    void *address;
    TRY(CUDA(stream, cuMemHostAlloc, &address, count * sizeof **floats, 0));
    *floats = address;
    return ASD_EDGE_OK;
}

static asd_edge_code enqueue_copy(const asd_cuda_stream *stream, float *target, const float *source,
                                  size_t count) {
    return CUDA(stream, cuMemcpyAsync, target, source, count * sizeof *target, stream->handle);
}

asd_edge_code asd_staging_allocate(asd_staging *staging, const asd_cuda_stream *stream,
                                   const asd_model *model, size_t max_batch, size_t detail_count) {
    staging->stream = stream;
    staging->max_batch = max_batch;
    staging->window_samples = (size_t)model->window_samples;
    staging->reference_width = model->references[0].count;
    staging->detail_count = detail_count;
    staging->details_offset =
        (max_batch + ALIGNMENT_FLOATS - 1) / ALIGNMENT_FLOATS * ALIGNMENT_FLOATS;
    staging->output_count = staging->details_offset + max_batch * detail_count;
    TRY(allocate_device(stream, max_batch * staging->window_samples, &staging->audio));
    TRY(allocate_device(stream, max_batch * staging->reference_width, &staging->references));
    TRY(allocate_device(stream, staging->output_count, &staging->outputs));
    for (size_t i = 0; i < ARRAY_LENGTH(staging->slots); i++) {
        asd_host_slot *slot = &staging->slots[i];
        TRY(allocate_host(stream, max_batch * staging->window_samples, &slot->audio));
        TRY(allocate_host(stream, max_batch * SPEED_INPUT_COUNT, &slot->speed_inputs));
        TRY(allocate_host(stream, staging->output_count, &slot->outputs));
        TRY(CUDA(stream, cuEventCreate, &slot->downloaded_event, EVENT_DISABLE_TIMING));
        slot->jobs = calloc(max_batch, sizeof *slot->jobs);
        if (!slot->jobs) return asd_fail_out_of_memory();
    }
    return ASD_EDGE_OK;
}

void asd_staging_release(asd_staging *staging) {
    const asd_cuda_stream *stream = staging->stream;
    for (size_t i = 0; i < ARRAY_LENGTH(staging->slots); i++) {
        asd_host_slot *slot = &staging->slots[i];
        if (slot->audio) stream->cuMemFreeHost(slot->audio);
        if (slot->speed_inputs) stream->cuMemFreeHost(slot->speed_inputs);
        if (slot->outputs) stream->cuMemFreeHost(slot->outputs);
        if (slot->downloaded_event) stream->cuEventDestroy(slot->downloaded_event);
        free(slot->jobs);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(staging->resident_references); i++) {
        if (staging->resident_references[i]) stream->cuMemFree(staging->resident_references[i]);
    }
    if (staging->audio) stream->cuMemFree(staging->audio);
    if (staging->references) stream->cuMemFree(staging->references);
    if (staging->outputs) stream->cuMemFree(staging->outputs);
}

size_t asd_staging_count_rows(const asd_staging *staging) {
    return staging->slots[staging->slot_index].row_count;
}

float *asd_staging_get_next_row(const asd_staging *staging) {
    const asd_host_slot *slot = &staging->slots[staging->slot_index];
    return slot->audio + slot->row_count * staging->window_samples;
}

static asd_edge_code upload_reference(asd_staging *staging, size_t machine_index,
                                      const float *reference) {
    float *resident;
    TRY(allocate_device(staging->stream, staging->reference_width, &resident));
    asd_edge_code code =
        enqueue_copy(staging->stream, resident, reference, staging->reference_width);
    if (code) {
        staging->stream->cuMemFree(resident);
    } else {
        staging->resident_references[machine_index] = resident;
    }
    return code;
}

/* Copies the reference within the device, and only if the machine of `row` has changed. */
static asd_edge_code enqueue_reference(asd_staging *staging, size_t row, size_t machine_index,
                                       const float *reference) {
    if (!staging->resident_references[machine_index]) {
        TRY(upload_reference(staging, machine_index, reference));
    }
    const float *resident = staging->resident_references[machine_index];
    if (staging->row_references[row] == resident) return ASD_EDGE_OK;
    size_t width = staging->reference_width;
    TRY(enqueue_copy(staging->stream, staging->references + row * width, resident, width));
    staging->row_references[row] = resident;
    staging->row_speed_inputs[row][SPEED_VALUE] = NAN;
    return ASD_EDGE_OK;
}

/* Uploads `speed` into the reference of `row`, and only if it has changed. */
static asd_edge_code enqueue_speed(asd_staging *staging, size_t row, size_t speed_column,
                                   asd_window_speed speed) {
    float *inputs = staging->slots[staging->slot_index].speed_inputs + row * SPEED_INPUT_COUNT;
    float *uploaded = staging->row_speed_inputs[row];
    asd_write_speed_inputs(speed, inputs);
    if (!memcmp(uploaded, inputs, SPEED_INPUT_COUNT * sizeof *inputs)) return ASD_EDGE_OK;
    float *target = staging->references + row * staging->reference_width + speed_column;
    TRY(enqueue_copy(staging->stream, target, inputs, SPEED_INPUT_COUNT));
    memcpy(uploaded, inputs, SPEED_INPUT_COUNT * sizeof *inputs);
    return ASD_EDGE_OK;
}

asd_edge_code asd_staging_add_row(asd_staging *staging, const float *window, const float *reference,
                                  size_t speed_column, const asd_window_job *job) {
    asd_host_slot *slot = &staging->slots[staging->slot_index];
    size_t row = slot->row_count, size = staging->window_samples;
    float *host_row = asd_staging_get_next_row(staging);
    if (window != host_row) memcpy(host_row, window, size * sizeof *window);
    TRY(enqueue_copy(staging->stream, staging->audio + row * size, host_row, size));
    TRY(enqueue_reference(staging, row, job->reference.machine_index, reference));
    if (speed_column) TRY(enqueue_speed(staging, row, speed_column, job->reference.speed));
    slot->jobs[slot->row_count++] = *job;
    return ASD_EDGE_OK;
}

/* A launch may cover more rows than its batch fills. Their stale outputs are not delivered. */
static asd_edge_code deliver_outputs(const asd_staging *staging, asd_host_slot *slot) {
    if (!slot->row_count) return ASD_EDGE_OK;
    TRY(CUDA(staging->stream, cuEventSynchronize, slot->downloaded_event));
    for (size_t row = 0; row < slot->row_count; row++) {
        float *details = slot->outputs + staging->details_offset + row * staging->detail_count;
        staging->handler.on_outputs(staging->handler.context, &slot->jobs[row],
                                    (asd_floats){slot->outputs + row, 1},
                                    (asd_floats){details, staging->detail_count});
    }
    slot->row_count = 0;
    return ASD_EDGE_OK;
}

asd_edge_code asd_staging_end_batch(asd_staging *staging) {
    const asd_cuda_stream *stream = staging->stream;
    asd_host_slot *slot = &staging->slots[staging->slot_index];
    TRY(enqueue_copy(stream, slot->outputs, staging->outputs, staging->output_count));
    TRY(CUDA(stream, cuEventRecord, slot->downloaded_event, stream->handle));
    staging->slot_index ^= 1;
    return deliver_outputs(staging, &staging->slots[staging->slot_index]);
}

asd_edge_code asd_staging_end_run(asd_staging *staging, asd_edge_code code) {
    if (!code) code = deliver_outputs(staging, &staging->slots[staging->slot_index ^ 1]);
    if (code) {
        /* Queued copies may still use the slots, which the next run overwrites. */
        staging->stream->cuStreamSynchronize(staging->stream->handle);
        staging->slots[0].row_count = staging->slots[1].row_count = 0;
    }
    staging->slot_index = 0; /* Short runs then reuse the same cache lines. */
    return code;
}

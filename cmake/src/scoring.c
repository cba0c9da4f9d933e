/* The public calls that score clips, and the scoring of a stream's window. */
#include <math.h>
#include <stdio.h>

#include "clip.h"
#include "diagnosis.h"
#include "results.h"
#include "scorer.h"
#include "stuck_buffer.h"

static const asd_edge_result ERROR_RESULT = {.score = INFINITY, .distance = NAN, .level_db = NAN};

typedef struct {
    const asd_edge_scorer *scorer;
    bool is_int16;
    const void *clips; /* An array of asd_edge_clip_int16 or of asd_edge_clip_float. */
    size_t clip_count;
    asd_edge_batch_result *results;
} clip_batch;

/* `result` comes from asd_init_result. */
static asd_edge_code decode_window_result(const asd_window_job *job, asd_floats score,
                                          asd_floats details, asd_edge_result *result) {
    TRY(asd_read_result(score, details, result));
    /* An anomaly or a sensor fault keeps its status. */
    if (job->is_repeated && result->status == ASD_EDGE_STATUS_NORMAL) {
        asd_set_unscored_status(result, ASD_EDGE_STATUS_STUCK);
    }
    return ASD_EDGE_OK;
}

typedef struct {
    asd_edge_result *result;
    asd_edge_code code;
} window_outcome;

static void store_window_result(void *context, const asd_window_job *job, asd_floats score,
                                asd_floats details) {
    window_outcome *outcome = context;
    outcome->code = decode_window_result(job, score, details, outcome->result);
}

asd_edge_code asd_score_window(const asd_edge_scorer *scorer, const float *window, bool is_repeated,
                               asd_reference reference, asd_edge_result *result) {
    window_outcome outcome = {.result = result};
    asd_window_job job = {.reference = reference, .is_repeated = is_repeated};
    asd_run run;
    TRY(asd_begin_run(scorer->runner, 1, (asd_output_handler){store_window_result, &outcome},
                      &run));
    TRY(asd_end_run(&run, asd_submit_window(&run, window, &job)));
    return outcome.code;
}

/* Takes the message from asd_edge_last_error. */
static void set_clip_error(asd_edge_batch_result *entry, asd_edge_code code) {
    entry->result = ERROR_RESULT;
    entry->code = code;
    snprintf(entry->error, sizeof entry->error, "%s", asd_edge_last_error());
}

/* An anomaly ranks highest, so that a sensor fault elsewhere in the clip does not hide it. */
static bool is_worse(const asd_edge_result *candidate, const asd_edge_result *current_worst) {
    bool is_anomalous = candidate->status == ASD_EDGE_STATUS_ANOMALOUS;
    if (is_anomalous != (current_worst->status == ASD_EDGE_STATUS_ANOMALOUS)) return is_anomalous;
    return candidate->score > current_worst->score;
}

static void keep_worst_window(void *context, const asd_window_job *job, asd_floats score,
                              asd_floats details) {
    const clip_batch *batch = context;
    const asd_model *model = &batch->scorer->model;
    asd_edge_batch_result *entry = &batch->results[job->clip_index];
    if (entry->code) return;
    asd_edge_result current = asd_init_result(model, job->reference.machine_index,
                                              (double)job->start_frame / model->sample_rate);
    asd_edge_code code = decode_window_result(job, score, details, &current);
    if (code) {
        set_clip_error(entry, code);
    } else if (!job->start_frame || is_worse(&current, &entry->result)) {
        entry->result = current;
    }
}

static asd_edge_code read_clip(const clip_batch *batch, size_t index, asd_clip *clip,
                               asd_reference *reference) {
    const char *machine_id;
    double speed;
    if (batch->is_int16) {
        const asd_edge_clip_int16 *item = (const asd_edge_clip_int16 *)batch->clips + index;
        *clip = (asd_clip){item->samples, true, item->frames, item->channels, item->sample_rate};
        machine_id = item->machine_id;
        speed = item->has_speed ? item->speed : NAN;
    } else {
        const asd_edge_clip_float *item = (const asd_edge_clip_float *)batch->clips + index;
        *clip = (asd_clip){item->samples, false, item->frames, item->channels, item->sample_rate};
        machine_id = item->machine_id;
        speed = item->has_speed ? item->speed : NAN;
    }
    TRY(asd_find_machine(&batch->scorer->model, machine_id, &reference->machine_index));
    TRY(asd_to_window_speed(speed, &reference->speed));
    return asd_clip_check(clip, &batch->scorer->model, batch->scorer->channel);
}

/* Initialises the results, and returns the number of windows in the valid clips. */
static size_t validate_clips(const clip_batch *batch) {
    size_t window_size = batch->scorer->info.window_frames, window_count = 0;
    for (size_t index = 0; index < batch->clip_count; index++) {
        asd_clip clip;
        asd_edge_code code = read_clip(batch, index, &clip, &(asd_reference){0});
        if (code) {
            set_clip_error(&batch->results[index], code);
        } else {
            batch->results[index] = (asd_edge_batch_result){.result = ERROR_RESULT};
            window_count += (clip.frames + window_size - 1) / window_size;
        }
    }
    return window_count;
}

/* Cuts a clip into consecutive windows. A remainder gets an overlapping one that ends with it. */
typedef struct {
    const asd_edge_scorer *scorer;
    asd_clip clip;
    asd_window_job job; /* That of the last window. */
    size_t next_frame;
    size_t padding_count; /* The silent frames at the end of the clip. */
    const float *previous;
    asd_stuck_detector stuck_detector;
} clip_cutter;

static asd_edge_code open_cutter(const clip_batch *batch, size_t index, clip_cutter *cutter) {
    cutter->scorer = batch->scorer;
    cutter->job = (asd_window_job){.clip_index = index};
    cutter->next_frame = cutter->stuck_detector.count = 0;
    cutter->previous = NULL;
    TRY(read_clip(batch, index, &cutter->clip, &cutter->job.reference));
    cutter->padding_count = asd_clip_measure_padding(&cutter->clip, batch->scorer->channel);
    return ASD_EDGE_OK;
}

/* Writes the next window to `window`. The previous one must be intact. */
static void cut_window(clip_cutter *cutter, float *window) {
    const asd_clip *clip = &cutter->clip;
    asd_window_job *job = &cutter->job;
    size_t window_size = cutter->scorer->info.window_frames;
    size_t frame_count = clip->frames < window_size ? clip->frames : window_size;
    size_t last_start = clip->frames - frame_count;
    job->start_frame = cutter->next_frame < last_start ? cutter->next_frame : last_start;
    asd_clip_copy(clip, cutter->scorer->channel, job->start_frame, frame_count, window);
    if (cutter->padding_count) {
        asd_clip_replace_padding(clip, cutter->scorer->channel, cutter->padding_count,
                                 job->start_frame, frame_count, window);
    }
    if (frame_count < window_size) {
        asd_pad_to_window(window, frame_count, window_size, clip->sample_rate);
    }
    job->is_repeated =
        cutter->previous && asd_is_same_window(cutter->previous, window, window_size);
    if (last_start) {
        job->is_repeated |= asd_detect_loop(&cutter->stuck_detector, job->start_frame, window,
                                            window_size, clip->sample_rate);
    }
    cutter->next_frame += window_size;
    cutter->previous = window;
}

static asd_edge_code submit_clip(const clip_batch *batch, size_t index, asd_run *run) {
    clip_cutter cutter;
    TRY(open_cutter(batch, index, &cutter));
    while (cutter.next_frame < cutter.clip.frames) {
        float *window;
        TRY(asd_get_input_buffer(run, &window));
        cut_window(&cutter, window);
        TRY(asd_submit_window(run, window, &cutter.job));
    }
    return ASD_EDGE_OK;
}

/* Replaces the result of a clip by that of its worst window after diagnosis. A run keeps only the
 * worst result, so a clip of several windows is scored again. `buffers` is from the pool. */
static asd_edge_code diagnose_clip(const clip_batch *batch, size_t index, float *buffers) {
    const asd_edge_scorer *scorer = batch->scorer;
    asd_edge_result *worst = &batch->results[index].result;
    size_t window_size = scorer->info.window_frames;
    clip_cutter cutter;
    TRY(open_cutter(batch, index, &cutter));
    cutter.job.reference.buffer = buffers + 2 * window_size;
    for (size_t slot = 0; cutter.next_frame < cutter.clip.frames; slot = 1 - slot) {
        float *window = buffers + slot * window_size;
        cut_window(&cutter, window);
        asd_edge_result result = *worst;
        result.start = (double)cutter.job.start_frame / cutter.clip.sample_rate;
        if (cutter.clip.frames > window_size) {
            TRY(asd_score_window(scorer, window, cutter.job.is_repeated, cutter.job.reference,
                                 &result));
        }
        asd_diagnosis diagnosis = {.reference = cutter.job.reference,
                                   .window = window,
                                   .scratch = buffers + (1 - slot) * window_size,
                                   .excerpt = asd_clip_view_end(&cutter.clip, EXCERPT_FRAMES),
                                   .channel = scorer->channel};
        if (asd_needs_diagnosis(result.status, cutter.job.is_repeated)) {
            TRY(asd_diagnose(scorer, &diagnosis, &result));
        }
        if (!cutter.job.start_frame || is_worse(&result, worst)) *worst = result;
    }
    return ASD_EDGE_OK;
}

static asd_edge_code diagnose_clips(const clip_batch *batch) {
    float *buffers = NULL;
    asd_edge_code code = ASD_EDGE_OK;
    for (size_t index = 0; !code && index < batch->clip_count; index++) {
        const asd_edge_batch_result *entry = &batch->results[index];
        if (entry->code || entry->result.status == ASD_EDGE_STATUS_NORMAL) continue;
        if (!buffers) code = asd_acquire_buffers(batch->scorer->runner, &buffers);
        if (!code) code = diagnose_clip(batch, index, buffers);
    }
    asd_release_buffers(batch->scorer->runner, buffers);
    return code;
}

static asd_edge_code run_batch(clip_batch *batch) {
    if (!batch->scorer || !batch->clips) return BAD_ARGUMENT("scorer or clips is NULL");
    size_t window_count = validate_clips(batch);
    if (!window_count) return ASD_EDGE_OK;
    asd_run run;
    TRY(asd_begin_run(batch->scorer->runner, window_count,
                      (asd_output_handler){keep_worst_window, batch}, &run));
    asd_edge_code code = ASD_EDGE_OK;
    for (size_t index = 0; !code && index < batch->clip_count; index++) {
        if (!batch->results[index].code) code = submit_clip(batch, index, &run);
    }
    TRY(asd_end_run(&run, code));
    return diagnose_clips(batch);
}

static asd_edge_code score_batch(clip_batch batch) {
    if (batch.scorer && !batch.clip_count) return ASD_EDGE_OK;
    if (!batch.results) return BAD_ARGUMENT("scorer or results is NULL");
    asd_edge_code code = run_batch(&batch);
    for (size_t index = 0; code && index < batch.clip_count; index++) {
        set_clip_error(&batch.results[index], code);
    }
    return code;
}

asd_edge_code asd_edge_score_batch_int16(const asd_edge_scorer *scorer,
                                         const asd_edge_clip_int16 *clips, size_t clip_count,
                                         asd_edge_batch_result *results) {
    return score_batch((clip_batch){scorer, true, clips, clip_count, results});
}

asd_edge_code asd_edge_score_batch_float(const asd_edge_scorer *scorer,
                                         const asd_edge_clip_float *clips, size_t clip_count,
                                         asd_edge_batch_result *results) {
    return score_batch((clip_batch){scorer, false, clips, clip_count, results});
}

static asd_edge_code score_clip(const asd_edge_scorer *scorer, bool is_int16, const void *clip,
                                asd_edge_result *result) {
    if (result) *result = ERROR_RESULT;
    if (!scorer || !result) return BAD_ARGUMENT("scorer or result is NULL");
    asd_edge_batch_result entry;
    TRY(score_batch((clip_batch){scorer, is_int16, clip, 1, &entry}));
    *result = entry.result;
    return entry.code;
}

asd_edge_code asd_edge_score_int16_with_speed(const asd_edge_scorer *scorer, const char *machine_id,
                                              const int16_t *samples, size_t frames, int channels,
                                              int sample_rate, double speed,
                                              asd_edge_result *result) {
    asd_edge_clip_int16 clip = {machine_id, samples, frames, channels, sample_rate, true, speed};
    return score_clip(scorer, true, &clip, result);
}

asd_edge_code asd_edge_score_int16(const asd_edge_scorer *scorer, const char *machine_id,
                                   const int16_t *samples, size_t frames, int channels,
                                   int sample_rate, asd_edge_result *result) {
    return asd_edge_score_int16_with_speed(scorer, machine_id, samples, frames, channels,
                                           sample_rate, NAN, result);
}

asd_edge_code asd_edge_score_float_with_speed(const asd_edge_scorer *scorer, const char *machine_id,
                                              const float *samples, size_t frames, int channels,
                                              int sample_rate, double speed,
                                              asd_edge_result *result) {
    asd_edge_clip_float clip = {machine_id, samples, frames, channels, sample_rate, true, speed};
    return score_clip(scorer, false, &clip, result);
}

asd_edge_code asd_edge_score_float(const asd_edge_scorer *scorer, const char *machine_id,
                                   const float *samples, size_t frames, int channels,
                                   int sample_rate, asd_edge_result *result) {
    return asd_edge_score_float_with_speed(scorer, machine_id, samples, frames, channels,
                                           sample_rate, NAN, result);
}

/* The public calls for live audio, as in asd_edge/gateway/stream.py. */
#include <math.h>

#include "alarms.h"
#include "diagnosis.h"
#include "results.h"
#include "run_locator.h"
#include "run_tracker.h"
#include "saved_state.h"
#include "scorer.h"
#include "speed_tracker.h"
#include "window_buffer.h"

#define INCOMPATIBLE_MODEL(...) asd_fail(ASD_EDGE_ERROR_MODEL, __VA_ARGS__)

struct asd_edge_stream {
    const asd_edge_scorer *scorer;
    asd_reference reference; /* With the speed of the latest window. The stream owns its buffer. */
    size_t reference_capacity;
    int channels;
    asd_window_buffer buffer;
    asd_alarms alarms;
    asd_run_tracker run_tracker;     /* On the clock of asd_window_buffer_get_seconds. */
    asd_speed_tracker speed_tracker; /* On the same clock. */
    asd_run_locator run_locator;
    bool is_muted;
    double search_seconds; /* The audio after a dropout that is still to be searched. */
    /* Set only during a call that emits readings. */
    asd_edge_on_reading on_reading;
    void *context;
};

asd_edge_stream_options asd_edge_default_stream_options(void) {
    return (asd_edge_stream_options){.channels = 1,
                                     .channel = -1,
                                     .raise_seconds = DEFAULT_RAISE_SECONDS,
                                     .clear_seconds = DEFAULT_CLEAR_SECONDS,
                                     .grace_seconds = DEFAULT_GRACE_SECONDS};
}

static double get_window_seconds(const asd_edge_stream *stream) {
    return (double)stream->scorer->model.window_samples / stream->scorer->model.sample_rate;
}

/* The alarm rule uses `concealed_score` in place of the reading's score, unless it is NaN. */
static void emit_reading(asd_edge_stream *stream, asd_edge_reading reading, float concealed_score,
                         bool updates_alarms) {
    if (updates_alarms && !stream->is_muted) {
        asd_edge_result result = reading.result;
        if (!isnan(concealed_score)) result.score = concealed_score;
        reading.events = asd_alarms_update(&stream->alarms, &result, get_window_seconds(stream),
                                           reading.samples, stream->buffer.window_size);
    }
    reading.alarm = stream->alarms.state.alarm;
    reading.warning = stream->alarms.state.warning;
    stream->on_reading(&reading, stream->context);
}

/* Searches for signal defects if `result` is flagged, is suspect, or follows dropouts. */
static asd_edge_code diagnose_window(asd_edge_stream *stream, const asd_live_window *window,
                                     asd_edge_result *result, float *concealed_score) {
    bool is_suspect = result->status == ASD_EDGE_STATUS_NORMAL &&
                      (result->score > MIN_SUSPECT_SCORE || stream->search_seconds > 0);
    if (!is_suspect && !asd_needs_diagnosis(result->status, window->is_repeated))
        return ASD_EDGE_OK;
    asd_diagnosis diagnosis = {.reference = stream->reference,
                               .window = window->samples,
                               .scratch = window->scratch,
                               .excerpt = window->excerpt,
                               .channel = stream->buffer.channel};
    TRY(asd_diagnose(stream->scorer, &diagnosis, result));
    *concealed_score = diagnosis.concealed_score;
    stream->search_seconds -= get_window_seconds(stream);
    if (diagnosis.has_dropouts) stream->search_seconds = DEBOUNCE_SECONDS;
    return ASD_EDGE_OK;
}

static asd_edge_code score_window(const asd_edge_stream *stream, const asd_live_window *window,
                                  asd_edge_result *result) {
    *result =
        asd_init_result(&stream->scorer->model, stream->reference.machine_index, window->start);
    return asd_score_window(stream->scorer, window->samples, window->is_repeated, stream->reference,
                            result);
}

/* Replaces `window` and its `result` with those of a short run that ends within it, if any. */
static void align_to_run(asd_edge_stream *stream, asd_live_window *window,
                         asd_edge_result *result) {
    asd_live_window run;
    asd_edge_result run_result;
    if (asd_find_run(&stream->run_locator, window, stream->buffer.window_size,
                     stream->buffer.model_rate, &run) &&
        !score_window(stream, &run, &run_result) && !asd_is_stopped_status(run_result.status)) {
        *window = run;
        *result = run_result;
        stream->run_locator = (asd_run_locator){0};
    } else {
        asd_run_locator_record_status(&stream->run_locator, result->status);
    }
}

static void score_live_window(void *context, const asd_live_window *cut_window) {
    asd_edge_stream *stream = context;
    asd_live_window window = *cut_window;
    asd_edge_status pause_status = asd_run_tracker_get_pause_status(
        &stream->run_tracker, window.start, get_window_seconds(stream));
    bool is_paused = pause_status != ASD_EDGE_STATUS_NORMAL;
    asd_window_speed speed = stream->reference.speed = asd_speed_tracker_end_window(
        &stream->speed_tracker, window.start + get_window_seconds(stream), window.is_overlapping);
    float concealed_score = NAN;
    asd_edge_result result;
    asd_edge_code code = score_window(stream, &window, &result);
    if (code || is_paused) {
        asd_run_locator_record_status(&stream->run_locator,
                                      code ? ASD_EDGE_STATUS_ERROR : pause_status);
    } else {
        align_to_run(stream, &window, &result);
        code = diagnose_window(stream, &window, &result, &concealed_score);
    }
    if (code) {
        asd_set_unscored_status(&result, ASD_EDGE_STATUS_ERROR);
        result.message = asd_edge_last_error();
    }
    if (is_paused) asd_set_unscored_status(&result, pause_status);
    asd_edge_reading reading = {
        .result = result, .samples = window.samples, .speed = speed.is_known ? speed.value : NAN};
    /* An overlapping window would count the same transient twice. */
    emit_reading(stream, reading, concealed_score, !window.is_overlapping);
}

/* Makes room for the reference of a machine with speeds, so that scoring allocates nothing. */
static asd_edge_code reserve_reference(asd_edge_stream *stream, const asd_model *model,
                                       size_t machine_index) {
    size_t count = model->references[machine_index].count;
    if (!asd_get_speed_column(model, machine_index) || count <= stream->reference_capacity) {
        return ASD_EDGE_OK;
    }
    float *grown = realloc(stream->reference.buffer, count * sizeof *grown);
    if (!grown) return asd_fail_out_of_memory();
    stream->reference.buffer = grown;
    stream->reference_capacity = count;
    return ASD_EDGE_OK;
}

static asd_edge_code open_stream(asd_edge_stream *stream, const char *machine_id, int sample_rate,
                                 asd_edge_stream_options options) {
    const asd_model *model = &stream->scorer->model;
    TRY(asd_check_range("channel", options.channel, -1, MAX_CHANNELS - 1));
    TRY(asd_check_range("raise_seconds", options.raise_seconds, 1, MAX_ALARM_SECONDS));
    TRY(asd_check_range("clear_seconds", options.clear_seconds, 1, MAX_ALARM_SECONDS));
    TRY(asd_check_range("grace_seconds", options.grace_seconds, 0, MAX_ALARM_SECONDS));
    int channel = options.channel < 0 ? stream->scorer->channel : options.channel;
    TRY(asd_find_machine(model, machine_id, &stream->reference.machine_index));
    TRY(reserve_reference(stream, model, stream->reference.machine_index));
    TRY(asd_check_audio_format(model, sample_rate, options.channels, channel));
    stream->channels = options.channels;
    stream->alarms = (asd_alarms){.raise_seconds = options.raise_seconds,
                                  .clear_seconds = options.clear_seconds,
                                  .grace_seconds = options.grace_seconds};
    stream->run_tracker = asd_run_tracker_create(options.grace_seconds);
    stream->speed_tracker = asd_speed_tracker_create();
    stream->buffer = (asd_window_buffer){.sample_rate = sample_rate,
                                         .model_rate = model->sample_rate,
                                         .channel = channel,
                                         .on_window = score_live_window,
                                         .context = stream};
    return asd_window_buffer_open(&stream->buffer, (size_t)model->window_samples);
}

asd_edge_code asd_edge_stream_create(const asd_edge_scorer *scorer, const char *machine_id,
                                     int sample_rate, const asd_edge_stream_options *options,
                                     asd_edge_stream **stream) {
    if (stream) *stream = NULL;
    if (!scorer || !stream) return BAD_ARGUMENT("scorer or stream is NULL");
    asd_edge_stream *created = calloc(1, sizeof *created);
    if (!created) return asd_fail_out_of_memory();
    created->scorer = scorer;
    asd_edge_code code = open_stream(created, machine_id, sample_rate,
                                     options ? *options : asd_edge_default_stream_options());
    if (code) {
        asd_edge_stream_destroy(created);
    } else {
        *stream = created;
    }
    return code;
}

void asd_edge_stream_destroy(asd_edge_stream *stream) {
    if (!stream) return;
    asd_window_buffer_close(&stream->buffer);
    free(stream->reference.buffer);
    free(stream);
}

static asd_edge_code check_not_null(const asd_edge_stream *stream) {
    return stream ? ASD_EDGE_OK : BAD_ARGUMENT("stream is NULL");
}

static asd_edge_code check_idle(const asd_edge_stream *stream) {
    TRY(check_not_null(stream));
    if (!stream->on_reading) return ASD_EDGE_OK;
    return BAD_ARGUMENT("on_reading must not call feed, finish, stalled or use on its own stream");
}

static asd_edge_code begin_readings(asd_edge_stream *stream, asd_edge_on_reading on_reading,
                                    void *context) {
    TRY(check_idle(stream));
    stream->on_reading = on_reading;
    stream->context = context;
    return on_reading ? ASD_EDGE_OK : BAD_ARGUMENT("on_reading is NULL");
}

static asd_edge_code end_readings(asd_edge_stream *stream, asd_edge_code code) {
    stream->on_reading = NULL;
    return code;
}

static asd_edge_code feed_chunk(asd_edge_stream *stream, asd_clip chunk,
                                asd_edge_on_reading on_reading, void *context) {
    if (chunk.frames && !chunk.samples) return BAD_ARGUMENT("samples is NULL");
    /* Drivers report a failed read as a negative count, which arrives here as a huge one. */
    if (chunk.frames > PTRDIFF_MAX) {
        return BAD_ARGUMENT("frames is negative: %td", (ptrdiff_t)chunk.frames);
    }
    TRY(begin_readings(stream, on_reading, context));
    chunk.channels = stream->channels;
    return end_readings(stream, asd_window_buffer_push(&stream->buffer, &chunk));
}

asd_edge_code asd_edge_stream_feed_int16(asd_edge_stream *stream, const int16_t *samples,
                                         size_t frames, asd_edge_on_reading on_reading,
                                         void *context) {
    asd_clip chunk = {.samples = samples, .is_int16 = true, .frames = frames};
    return feed_chunk(stream, chunk, on_reading, context);
}

asd_edge_code asd_edge_stream_feed_float(asd_edge_stream *stream, const float *samples,
                                         size_t frames, asd_edge_on_reading on_reading,
                                         void *context) {
    return feed_chunk(stream, (asd_clip){.samples = samples, .frames = frames}, on_reading,
                      context);
}

asd_edge_code asd_edge_stream_finish(asd_edge_stream *stream, asd_edge_on_reading on_reading,
                                     void *context) {
    TRY(begin_readings(stream, on_reading, context));
    double seconds = asd_window_buffer_get_seconds(&stream->buffer);
    asd_edge_code code = asd_window_buffer_flush(&stream->buffer);
    asd_run_tracker_move_origin(&stream->run_tracker, seconds);
    asd_speed_tracker_reset_time(&stream->speed_tracker);
    return end_readings(stream, code);
}

asd_edge_code asd_edge_stream_stalled(asd_edge_stream *stream, asd_edge_on_reading on_reading,
                                      void *context) {
    TRY(begin_readings(stream, on_reading, context));
    double start = asd_window_buffer_get_seconds(&stream->buffer);
    asd_edge_reading reading = {
        .result = asd_init_result(&stream->scorer->model, stream->reference.machine_index, start),
        .speed = NAN};
    asd_set_unscored_status(&reading.result, ASD_EDGE_STATUS_STALLED);
    emit_reading(stream, reading, NAN, true);
    return end_readings(stream, ASD_EDGE_OK);
}

asd_edge_code asd_edge_stream_set_running(asd_edge_stream *stream, bool running) {
    TRY(check_not_null(stream));
    double time = asd_window_buffer_get_seconds(&stream->buffer);
    if (asd_run_tracker_set_running(&stream->run_tracker, running, time,
                                    get_window_seconds(stream))) {
        asd_window_buffer_request_boundary(&stream->buffer);
    }
    return ASD_EDGE_OK;
}

asd_edge_code asd_edge_stream_set_speed(asd_edge_stream *stream, double speed) {
    TRY(check_not_null(stream));
    asd_window_speed window_speed;
    TRY(asd_to_window_speed(speed, &window_speed));
    asd_speed_tracker_set_speed(&stream->speed_tracker, window_speed,
                                asd_window_buffer_get_seconds(&stream->buffer));
    return ASD_EDGE_OK;
}

asd_edge_code asd_edge_stream_set_muted(asd_edge_stream *stream, bool muted) {
    TRY(check_not_null(stream));
    stream->is_muted = muted;
    return ASD_EDGE_OK;
}

asd_edge_code asd_edge_stream_clear_alarm(asd_edge_stream *stream) {
    TRY(check_not_null(stream));
    asd_alarms_clear(&stream->alarms);
    return ASD_EDGE_OK;
}

static asd_edge_code check_unchanged(const char *name, int old_value, int new_value) {
    if (old_value == new_value) return ASD_EDGE_OK;
    return INCOMPATIBLE_MODEL("its %s is %d, not %d; that change takes a restart", name, new_value,
                              old_value);
}

asd_edge_code asd_edge_stream_use(asd_edge_stream *stream, const asd_edge_scorer *scorer) {
    TRY(check_idle(stream));
    if (!scorer) return BAD_ARGUMENT("scorer is NULL");
    const asd_model *old_model = &stream->scorer->model, *new_model = &scorer->model;
    if (strcmp(old_model->machine_type, new_model->machine_type)) {
        return INCOMPATIBLE_MODEL("its machine type is %s, not %s; that change takes a restart",
                                  new_model->machine_type, old_model->machine_type);
    }
    TRY(check_unchanged("sample rate", old_model->sample_rate, new_model->sample_rate));
    TRY(check_unchanged("channel", old_model->channel, new_model->channel));
    size_t machine_index = 0;
    const char *machine_id = old_model->machine_ids[stream->reference.machine_index];
    TRY(asd_find_machine(new_model, machine_id, &machine_index));
    TRY(asd_check_audio_format(new_model, stream->buffer.sample_rate, stream->channels,
                               stream->buffer.channel));
    TRY(reserve_reference(stream, new_model, machine_index));
    TRY(asd_window_buffer_resize(&stream->buffer, (size_t)new_model->window_samples));
    stream->scorer = scorer;
    stream->reference.machine_index = machine_index;
    return ASD_EDGE_OK;
}

asd_edge_code asd_edge_stream_save(const asd_edge_stream *stream, asd_edge_alarm_state *state) {
    if (!stream || !state) return BAD_ARGUMENT("stream or state is NULL");
    *state = asd_encode_alarm_state(&stream->alarms.state);
    return ASD_EDGE_OK;
}

asd_edge_code asd_edge_stream_restore(asd_edge_stream *stream, const asd_edge_alarm_state *state) {
    if (!stream || !state) return BAD_ARGUMENT("stream or state is NULL");
    return asd_decode_alarm_state(state, &stream->alarms.state);
}

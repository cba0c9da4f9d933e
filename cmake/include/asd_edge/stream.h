/* asd-edge for live audio: converts chunks of any size and rate to readings and alarms.
 *
 * Ownership  A stream borrows its scorer, which must live until the stream is destroyed or has
 *            switched to another. Several streams may share one.
 * Threads    A stream starts no thread. Use it from one thread at a time.
 * Memory     Only asd_edge_stream_create and asd_edge_stream_use allocate. ONNX Runtime and
 *            libsoxr manage their memory separately.
 */
#ifndef ASD_EDGE_STREAM_H
#define ASD_EDGE_STREAM_H

#include <asd_edge/asd_edge.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct asd_edge_stream asd_edge_stream;

/* Start from asd_edge_default_stream_options(). */
typedef struct asd_edge_stream_options {
    int channels;         /* Interleaved in the chunks. */
    int channel;          /* The index of the channel to score. -1 is the scorer's. */
    double raise_seconds; /* The `evidence` that raises an alarm. Half raises a warning. */
    double clear_seconds; /* Seconds of normal audio that clear both. */
    double grace_seconds; /* Seconds without a verdict after the machine starts. */
} asd_edge_stream_options;

/* The bits of a reading's `events`. */
typedef enum asd_edge_event {
    ASD_EDGE_WARNING_RAISED = 1 << 0,
    ASD_EDGE_WARNING_CLEARED = 1 << 1,
    ASD_EDGE_ALARM_RAISED = 1 << 2,
    ASD_EDGE_ALARM_CLEARED = 1 << 3,
    ASD_EDGE_SENSOR_TROUBLE_RAISED = 1 << 4,
    ASD_EDGE_SENSOR_TROUBLE_CLEARED = 1 << 5,
    ASD_EDGE_UNHEARD_RAISED = 1 << 6,
    ASD_EDGE_UNHEARD_CLEARED = 1 << 7,
    ASD_EDGE_UNJUDGED_RAISED = 1 << 8,
    ASD_EDGE_UNJUDGED_CLEARED = 1 << 9
} asd_edge_event;

/* The result of one window. It and its pointers are valid only until on_reading returns. */
typedef struct asd_edge_reading {
    asd_edge_result result; /* `start` counts from the first sample, or from the last finish. */
    bool alarm, warning;    /* Whether each is active after this window. */
    unsigned events;        /* The asd_edge_event bits of this window. */
    const float *samples;   /* The scorer's `window_frames`, at its rate. NULL if stalled. */
    double speed; /* The middle of the speeds set during the window. NaN if any part had none. */
} asd_edge_reading;

/* Called on the caller's thread. It must not call feed, finish, stalled, use or destroy on its
 * own stream. It may make the other calls. */
typedef void (*asd_edge_on_reading)(const asd_edge_reading *reading, void *context);

/* The state that preserves alarms across a restart. Store its 40 bytes unchanged: later releases
 * read them.
 *
 * `evidence` is the accumulated anomalous time, and raises an alarm at `raise_seconds`. `calm` is
 * the recovery time, and clears it at `clear_seconds`. The last two members are the debounce timers
 * of `sensor_trouble` and `unheard`. All four are in seconds. */
typedef struct asd_edge_alarm_state {
    uint32_t version; /* It also packs the rest of the state. Only the bit below is public. */
    uint8_t warning, alarm, sensor_trouble, unheard; /* 1 if active, otherwise 0. */
    double evidence, calm, sensor_trouble_seconds, unheard_seconds;
} asd_edge_alarm_state;

/* Set in `version` while the condition `unjudged` is active. */
#define ASD_EDGE_STATE_UNJUDGED 4U

asd_edge_stream_options asd_edge_default_stream_options(void);

/* `sample_rate` is that of the chunks. `options` may be NULL, and so may `machine_id` where the
 * model has one machine. On an error, *stream is NULL. */
asd_edge_code asd_edge_stream_create(const asd_edge_scorer *scorer, const char *machine_id,
                                     int sample_rate, const asd_edge_stream_options *options,
                                     asd_edge_stream **stream);

/* Accepts NULL. */
void asd_edge_stream_destroy(asd_edge_stream *stream);

/* Accepts any number of frames, and calls `on_reading` for each window that they complete. A window
 * that cannot be scored is a reading with the status `error`, and counts as a sensor fault. */
asd_edge_code asd_edge_stream_feed_int16(asd_edge_stream *stream, const int16_t *samples,
                                         size_t frames, asd_edge_on_reading on_reading,
                                         void *context);
asd_edge_code asd_edge_stream_feed_float(asd_edge_stream *stream, const float *samples,
                                         size_t frames, asd_edge_on_reading on_reading,
                                         void *context);

/* Marks the end of the audio or a gap in it, and scores the buffered samples. The alarm state is
 * kept. */
asd_edge_code asd_edge_stream_finish(asd_edge_stream *stream, asd_edge_on_reading on_reading,
                                     void *context);

/* Reports that no audio arrived for the duration of one window, which counts as a sensor fault. */
asd_edge_code asd_edge_stream_stalled(asd_edge_stream *stream, asd_edge_on_reading on_reading,
                                      void *context);

/* Sets whether the machine is running. Windows have the status `off` while it is not, and then
 * `starting` for `grace_seconds`. Neither status raises or clears an alarm. After a run that is too
 * short for that, the next one has a shorter grace period and a window that begins with it. */
asd_edge_code asd_edge_stream_set_running(asd_edge_stream *stream, bool running);

/* Sets the machine's speed from the next frame on, as asd_edge_score_int16_with_speed takes it. It
 * is unknown at first, and never expires: pass NAN once the signal is stale. On an error, the
 * previous speed stays in use. */
asd_edge_code asd_edge_stream_set_speed(asd_edge_stream *stream, double speed);

/* While muted, windows are scored but do not change the alarm state. */
asd_edge_code asd_edge_stream_set_muted(asd_edge_stream *stream, bool muted);

/* Deactivates the alarm and resets `evidence` to 0. A persistent fault raises a new alarm. */
asd_edge_code asd_edge_stream_clear_alarm(asd_edge_stream *stream);

/* Switches to `scorer`, whose model must have the same machine type, sample rate and channel.
 * Buffered audio, the speed and the alarm state are kept. On an error, the previous scorer stays in
 * use. */
asd_edge_code asd_edge_stream_use(asd_edge_stream *stream, const asd_edge_scorer *scorer);

asd_edge_code asd_edge_stream_save(const asd_edge_stream *stream, asd_edge_alarm_state *state);

/* Rejects an invalid `state`, such as erased flash, and then leaves the stream unchanged. */
asd_edge_code asd_edge_stream_restore(asd_edge_stream *stream, const asd_edge_alarm_state *state);

/* Returns the name of one event bit as in Python, such as "alarm_raised", or NULL for any other
 * value. */
const char *asd_edge_event_name(unsigned event);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif

/* Validation of the caller's samples, and their conversion to windows. */
#pragma once

#include "model.h"

typedef struct {
    const void *samples;
    bool is_int16;
    size_t frames;
    int channels, sample_rate;
} asd_clip;

/* Fails unless `sample_rate` covers the bandwidth of `model`, and `channel` is one of
 * `channels`. */
asd_edge_code asd_check_audio_format(const asd_model *model, int sample_rate, int channels,
                                     int channel);
asd_edge_code asd_clip_check(const asd_clip *clip, const asd_model *model, int channel);

/* Copies `count` frames of `channel`, from frame `start`, to `mono` as floats with a full scale of
 * 1. */
void asd_clip_copy(const asd_clip *clip, int channel, size_t start, size_t count, float *mono);

/* Returns a view of the last `frames` frames of `clip`, or of none if it has fewer. */
asd_clip asd_clip_view_end(const asd_clip *clip, size_t frames);

/* Whether `sample_count` is short of `window_size` by no more than the last buffer that a recorder
 * may drop: window_size / MAX_PADDING_DIVISOR. */
bool asd_can_pad_to_window(size_t sample_count, size_t window_size);

/* Extends `window` from `sample_count` to `window_size` samples by reflection, with a
 * cross-fade. */
void asd_pad_to_window(float *window, size_t sample_count, size_t window_size, int sample_rate);

/* Returns the number of silent frames that pad the end of `clip`, or 0 if there are so many that
 * they are a fault of the sensor. */
size_t asd_clip_measure_padding(const asd_clip *clip, int channel);

/* Replaces those `padding_count` frames by reflection in `mono`, which is a window that
 * asd_clip_copy wrote with the same `start` and `count`. */
void asd_clip_replace_padding(const asd_clip *clip, int channel, size_t padding_count, size_t start,
                              size_t count, float *mono);

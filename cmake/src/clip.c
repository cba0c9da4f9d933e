#include "clip.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define AUDIO_ERROR(...) asd_fail(ASD_EDGE_ERROR_AUDIO, __VA_ARGS__)
#define HALF_PI 1.57079632679489661923
#define PART_COUNT 16

asd_edge_code asd_check_audio_format(const asd_model *model, int sample_rate, int channels,
                                     int channel) {
    if (sample_rate < 1 || sample_rate > MAX_SAMPLE_RATE) {
        return AUDIO_ERROR("the sample rate must be a number of Hz up to %d, not %d",
                           MAX_SAMPLE_RATE, sample_rate);
    }
    if (sample_rate < model->min_sample_rate) {
        return AUDIO_ERROR(
            "the bandwidth is too low: a sample rate of %d Hz covers up to %g Hz, and the "
            "model needs up to %g Hz",
            sample_rate, sample_rate / 2.0, model->min_sample_rate / 2.0);
    }
    if (channels < 1 || channels > MAX_CHANNELS) {
        return AUDIO_ERROR("there are %d channels; the limit is %d", channels, MAX_CHANNELS);
    }
    if (channels > 1 && channel >= channels) {
        return AUDIO_ERROR("there is no channel %d, only 0 to %d", channel, channels - 1);
    }
    return ASD_EDGE_OK;
}

asd_edge_code asd_clip_check(const asd_clip *clip, const asd_model *model, int channel) {
    double model_rate = model->sample_rate;
    if (clip->sample_rate != model->sample_rate) {
        return AUDIO_ERROR(
            "sample_rate is %d Hz, and the model takes %d Hz; only a stream resamples",
            clip->sample_rate, model->sample_rate);
    }
    TRY(asd_check_audio_format(model, clip->sample_rate, clip->channels, channel));
    if (!asd_can_pad_to_window(clip->frames, (size_t)model->window_samples)) {
        return AUDIO_ERROR("too short: %zu samples (%.3f s), and the model needs %d (%g s)",
                           clip->frames, (double)clip->frames / model_rate, model->window_samples,
                           model->window_samples / model_rate);
    }
    if (clip->frames > (size_t)(MAX_CLIP_SECONDS * model->sample_rate)) {
        return AUDIO_ERROR(
            "the clip has %zu frames, and one result covers at most %d s; split it, or use a "
            "stream",
            clip->frames, MAX_CLIP_SECONDS);
    }
    return clip->samples ? ASD_EDGE_OK : BAD_ARGUMENT("samples is NULL");
}

asd_clip asd_clip_view_end(const asd_clip *clip, size_t frames) {
    asd_clip view = *clip;
    view.frames = clip->frames < frames ? 0 : frames;
    size_t frame_size = (size_t)clip->channels * (clip->is_int16 ? sizeof(int16_t) : sizeof(float));
    view.samples = (const char *)clip->samples + (clip->frames - view.frames) * frame_size;
    return view;
}

bool asd_can_pad_to_window(size_t sample_count, size_t window_size) {
    return sample_count >= window_size - window_size / MAX_PADDING_DIVISOR;
}

static float read_sample(const asd_clip *clip, int channel, size_t frame) {
    float sample;
    asd_clip_copy(clip, channel, frame, 1, &sample);
    return sample;
}

/* Continues the first `frame_count` frames of `clip` to all its frames by reflection, with a
 * cross-fade. Writes the new frames among the `count` from `start` to `mono`, which may be the
 * samples of `clip`. */
static void reflect_end(const asd_clip *clip, int channel, size_t frame_count, size_t start,
                        size_t count, float *mono) {
    size_t fade_count = (size_t)(FADE_SECONDS * clip->sample_rate);
    if (fade_count > frame_count / 4) fade_count = frame_count / 4;
    size_t kept_count = frame_count - fade_count, padding_count = clip->frames - kept_count;
    double dc_offset = 0;
    for (size_t i = 0; i < padding_count; i++) {
        dc_offset += read_sample(clip, channel, kept_count - 1 - i) / (double)padding_count;
    }
    for (size_t i = start > kept_count ? start - kept_count : 0; kept_count + i < start + count;
         i++) {
        double padding = read_sample(clip, channel, kept_count - 1 - i) - dc_offset;
        if (i < fade_count) {
            double ramp = sin(HALF_PI * ((double)i + 0.5) / (double)fade_count);
            double angle = HALF_PI * ramp * ramp;
            double original = read_sample(clip, channel, kept_count + i) - dc_offset;
            padding = original * cos(angle) + padding * sin(angle);
        }
        mono[kept_count + i - start] = (float)(padding + dc_offset);
    }
}

void asd_pad_to_window(float *window, size_t sample_count, size_t window_size, int sample_rate) {
    asd_clip clip = {
        .samples = window, .frames = window_size, .channels = 1, .sample_rate = sample_rate};
    reflect_end(&clip, 0, sample_count, 0, window_size, window);
}

/* Returns how many of the `max_count` frames before frame `end` have a peak-to-peak value up to
 * `limit`, counted backwards. Sets `peak_to_peak` to the last value. */
static size_t count_flat_frames(const asd_clip *clip, int channel, size_t end, size_t max_count,
                                float limit, float *peak_to_peak) {
    float low = INFINITY, high = -INFINITY;
    for (size_t count = 0; count < max_count; count++) {
        float sample = read_sample(clip, channel, end - 1 - count);
        low = fminf(low, sample);
        high = fmaxf(high, sample);
        *peak_to_peak = high - low;
        if (*peak_to_peak > limit) return count;
    }
    return max_count;
}

static int compare_floats(const void *first, const void *second) {
    float a = *(const float *)first, b = *(const float *)second;
    return (a > b) - (a < b);
}

size_t asd_clip_measure_padding(const asd_clip *clip, int channel) {
    size_t inspected_count = (size_t)(INSPECTED_SECONDS * clip->sample_rate);
    if (inspected_count > clip->frames) inspected_count = clip->frames;
    double min_count = MIN_SILENCE_SECONDS * clip->sample_rate;
    size_t max_count = inspected_count / 4, part_size = inspected_count / PART_COUNT;
    float limit = (float)SILENCE_PEAK_TO_PEAK, ranges[PART_COUNT] = {0}, unused;
    if ((double)inspected_count < MIN_INSPECTED_SECONDS * clip->sample_rate ||
        (double)count_flat_frames(clip, channel, clip->frames, max_count, limit, &unused) <
            min_count) {
        return 0;
    }
    for (size_t i = 1; i <= inspected_count; i++) {
        if (!isfinite(read_sample(clip, channel, clip->frames - i))) return 0;
    }
    /* Silence is also 20 dB below the median part. */
    for (size_t i = 0; i < PART_COUNT; i++) {
        count_flat_frames(clip, channel, clip->frames - i * part_size, part_size, INFINITY,
                          &ranges[i]);
    }
    qsort(ranges, PART_COUNT, sizeof *ranges, compare_floats);
    limit = fminf(limit, (ranges[PART_COUNT / 2 - 1] + ranges[PART_COUNT / 2]) / 20);
    size_t count = count_flat_frames(clip, channel, clip->frames, max_count + 1, limit, &unused);
    return (double)count >= min_count && count <= max_count ? count : 0;
}

void asd_clip_replace_padding(const asd_clip *clip, int channel, size_t padding_count, size_t start,
                              size_t count, float *mono) {
    /* Also drop the step, or the fade, into the silence. */
    size_t frame_count = clip->frames - padding_count - (size_t)(FADE_SECONDS * clip->sample_rate);
    reflect_end(clip, channel, frame_count, start, count, mono);
}

void asd_clip_copy(const asd_clip *clip, int channel, size_t start, size_t count, float *mono) {
    size_t stride = (size_t)clip->channels;
    size_t first_index = start * stride + (stride > 1 ? (size_t)channel : 0);
    if (clip->is_int16) {
        const int16_t *samples = (const int16_t *)clip->samples + first_index;
        if (stride == 1) { /* A separate loop, which the compiler vectorises. */
            for (size_t i = 0; i < count; i++) mono[i] = (float)samples[i] / 32768;
        } else {
            for (size_t i = 0; i < count; i++) mono[i] = (float)samples[i * stride] / 32768;
        }
    } else if (stride == 1 && count) {
        memcpy(mono, (const float *)clip->samples + first_index, count * sizeof *mono);
    } else {
        const float *samples = (const float *)clip->samples + first_index;
        for (size_t i = 0; i < count; i++) mono[i] = samples[i * stride];
    }
}

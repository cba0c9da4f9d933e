#include "stuck_buffer.h"

#include <math.h>

static asd_signature extract_signature(uint64_t start, const float *segment, size_t size) {
    size_t peak_index = 0;
    for (size_t i = 1; i < size; i++) {
        if (segment[i] > segment[peak_index]) peak_index = i;
    }
    asd_signature signature = {.start_index = start + peak_index};
    for (size_t i = 0; i < SIGNATURE_SAMPLES; i++) {
        signature.samples[i] = segment[peak_index + size / SIGNATURE_SAMPLES * i];
    }
    return signature;
}

static bool has_matching_signature(const asd_stuck_detector *detector,
                                   const asd_signature *signature, uint64_t max_lag) {
    float min_sample = INFINITY, max_sample = -INFINITY;
    for (size_t i = 0; i < SIGNATURE_SAMPLES; i++) {
        min_sample = fminf(min_sample, signature->samples[i]);
        max_sample = fmaxf(max_sample, signature->samples[i]);
    }
    double tolerance = REPEAT_TOLERANCE * (max_sample - min_sample);
    for (size_t n = 0; n < detector->count && n < MAX_SIGNATURES; n++) {
        const asd_signature *stored = &detector->signatures[n];
        if (stored->start_index >= signature->start_index ||
            signature->start_index - stored->start_index > max_lag) {
            continue;
        }
        size_t i = 0;
        while (i < SIGNATURE_SAMPLES &&
               fabsf(signature->samples[i] - stored->samples[i]) < tolerance) {
            i++;
        }
        if (i == SIGNATURE_SAMPLES) return true;
    }
    return false;
}

bool asd_detect_loop(asd_stuck_detector *detector, uint64_t start, const float *window, size_t size,
                     int sample_rate) {
    size_t segment_size = size / SEGMENTS_PER_WINDOW;
    /* The last segment is skipped, since its signature would extend past the window. */
    asd_signature signatures[SEGMENTS_PER_WINDOW - 1];
    bool is_loop = false;
    for (size_t n = 0; n < SEGMENTS_PER_WINDOW - 1; n++) {
        signatures[n] =
            extract_signature(start + n * segment_size, window + n * segment_size, segment_size);
        is_loop |= has_matching_signature(detector, &signatures[n],
                                          MAX_LOOP_SECONDS * (uint64_t)sample_rate);
    }
    for (size_t n = 0; n < SEGMENTS_PER_WINDOW - 1; n++) {
        detector->signatures[detector->count++ % MAX_SIGNATURES] = signatures[n];
    }
    return is_loop;
}

bool asd_is_same_window(const float *previous, const float *window, size_t size) {
    size_t step = size < SIGNATURE_SAMPLES ? 1 : size / SIGNATURE_SAMPLES;
    float min_sample = INFINITY, max_sample = -INFINITY, difference = 0;
    /* Skips both ends, where a resampler rings as it starts and stops. */
    for (size_t i = step; i + step < size; i += step) {
        if (isnan(window[i] - previous[i])) return false;
        difference = fmaxf(difference, fabsf(window[i] - previous[i]));
        min_sample = fminf(min_sample, window[i]);
        max_sample = fmaxf(max_sample, window[i]);
    }
    return difference < REPEAT_TOLERANCE * (max_sample - min_sample);
}

/* Detects a capture buffer that is no longer refilled, as in asd_edge/audio/stuck_buffer.py. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "shared_constants.h"

enum { MAX_SIGNATURES = SIGNATURE_HISTORY_WINDOWS * (SEGMENTS_PER_WINDOW - 1) };

/* Evenly spaced samples that start at a segment's peak. Aligning them to a peak makes them
 * independent of the window boundaries. */
typedef struct {
    uint64_t start_index;
    float samples[SIGNATURE_SAMPLES];
} asd_signature;

typedef struct {
    asd_signature signatures[MAX_SIGNATURES]; /* A ring buffer. */
    uint64_t count;                           /* Set it to 0 to reset the detector. */
} asd_stuck_detector;

/* Stores the signatures of `window`, which begins at sample `start`. Returns whether one of them
 * already occurred within MAX_LOOP_SECONDS. */
bool asd_detect_loop(asd_stuck_detector *detector, uint64_t start, const float *window, size_t size,
                     int sample_rate);

/* Whether `window` equals `previous` within REPEAT_TOLERANCE. */
bool asd_is_same_window(const float *previous, const float *window, size_t size);

/* Whitens audio by linear prediction, as asd_edge/audio/linear_prediction.py does. */
#pragma once

#include <stddef.h>

#include "shared_constants.h"

enum { PREDICTOR_TAPS = PREDICTION_ORDER + 1 };

/* The odd stride that selects at most STATISTIC_SAMPLES of `count` values. */
size_t asd_choose_stride(size_t count);

/* Returns the upper median of `count` values, at least 1, and reorders them. */
double asd_compute_median(double *values, size_t count);

/* Sets `taps` to the prediction error filter of `count` zero-mean samples, without outliers. */
void asd_fit_whitening_filter(const float *samples, size_t count, double taps[PREDICTOR_TAPS]);

/* Subtracts the mean from `samples`, and returns it. */
float asd_subtract_mean(float *samples, size_t count);

/* Returns the error of predicting `*sample` from the samples before it if `step` is -1, and from
 * those after it if `step` is 1. */
static inline double asd_compute_prediction_error(const float *sample, const double *taps,
                                                  int step) {
    double error = 0;
    for (int i = 0; i < PREDICTOR_TAPS; i++) error += taps[i] * sample[i * step];
    return error;
}

#include "channel_count.h"

#include <complex.h>
#include <math.h>

#include "linear_prediction.h"

static int get_sign(double value) { return (value > 0) - (value < 0); }

/* The largest difference between the prediction errors' statistics at even and odd indices. */
static double measure_asymmetry(const float *samples, size_t count, const double *taps) {
    double product_sum = 0, magnitude_sum = 0, previous = 0;
    for (size_t i = PREDICTION_ORDER; i < count; i++) {
        double error = asd_compute_prediction_error(samples + i, taps, -1), parity = i % 2 ? 1 : -1;
        product_sum += parity * get_sign(previous * error);
        magnitude_sum += parity * get_sign(fabs(previous) - fabs(error));
        previous = error;
    }
    return fmax(fabs(product_sum), fabs(magnitude_sum)) / (double)(count - PREDICTION_ORDER);
}

/* The spectrum that `taps` whiten, at `fraction` of the Nyquist frequency. */
static double compute_power(const double *taps, double fraction) {
    double complex point = cexp(I * M_PI * fraction), sum = 0;
    for (int i = 0; i < PREDICTOR_TAPS; i++) sum = sum * point + taps[i];
    return 1 / creal(sum * conj(sum));
}

asd_layout asd_classify_layout(const asd_clip *excerpt, int channel) {
    float samples[2 * EXCERPT_FRAMES];
    asd_clip_copy(excerpt, channel, 0, excerpt->frames, samples);
    if (!isfinite(asd_subtract_mean(samples, excerpt->frames))) return ASD_LAYOUT_UNKNOWN;
    double taps[PREDICTOR_TAPS];
    asd_fit_whitening_filter(samples, excerpt->frames, taps);
    double asymmetry = measure_asymmetry(samples, excerpt->frames, taps);
    if (asymmetry > INTERLEAVING_CORRELATION) return ASD_LAYOUT_INTERLEAVED;
    if (compute_power(taps, 1) > 2 * compute_power(taps, 0.5)) return ASD_LAYOUT_MIRRORED;
    double mirror_ratio = 1; /* A geometric mean, without the lowest frequencies. */
    for (double i = 2; i < 8; i++) {
        mirror_ratio *= pow(compute_power(taps, i / 16) / compute_power(taps, 1 - i / 16), 1.0 / 6);
    }
    bool is_one_channel = mirror_ratio > 4 && 3 * asymmetry < INTERLEAVING_CORRELATION;
    return is_one_channel ? ASD_LAYOUT_ONE_CHANNEL : ASD_LAYOUT_UNKNOWN;
}

bool asd_has_half_sample_delay(const asd_clip *excerpt) {
    enum { MAX_LAG = PREDICTION_ORDER, COUNT = EXCERPT_FRAMES - PREDICTION_ORDER };
    float signs[2][EXCERPT_FRAMES];
    double taps[PREDICTOR_TAPS], correlations[2 * MAX_LAG + 1] = {0};
    for (int channel = 0; channel < 2; channel++) {
        float *samples = signs[channel];
        asd_clip_copy(excerpt, channel, 0, EXCERPT_FRAMES, samples);
        if (!isfinite(asd_subtract_mean(samples, EXCERPT_FRAMES))) return false;
        if (!channel) asd_fit_whitening_filter(samples, EXCERPT_FRAMES, taps);
        for (size_t i = 0; i < COUNT; i++) {
            double error = asd_compute_prediction_error(samples + i + PREDICTION_ORDER, taps, -1);
            samples[i] = (float)get_sign(error);
        }
    }
    for (size_t lag = 0; lag <= 2 * MAX_LAG; lag++) {
        for (size_t i = 0; i < COUNT - 2 * MAX_LAG; i++) {
            correlations[lag] += signs[0][i + lag] * signs[1][i + MAX_LAG];
        }
    }
    double whole_error = 0, half_error = 0;
    for (int lag = 1; lag <= MAX_LAG; lag++) {
        whole_error += pow(correlations[MAX_LAG + lag] - correlations[MAX_LAG - lag], 2);
        half_error += pow(correlations[MAX_LAG + lag] - correlations[MAX_LAG + 1 - lag], 2);
    }
    return whole_error > 2 * half_error;
}

#include "lossy_coding.h"

#include <complex.h>
#include <math.h>

#include "linear_prediction.h"

enum {
    FRAME_SIZE = CUTOFF_FRAME_SAMPLES,
    BIN_COUNT = FRAME_SIZE / 2 + 1,
    FIRST_BIN = BIN_COUNT / 4,
    NOISE_BLOCK_SIZE = 1024
};

static double compute_taper(int index) { return pow(sin(M_PI * index / FRAME_SIZE), 2); }

bool asd_has_cutoff(const asd_model *model, const float *window) {
    double complex rotations[FRAME_SIZE];
    double squared_taper[FRAME_SIZE], powers[BIN_COUNT] = {0}, stopband_power = 0;
    for (int i = 0; i < FRAME_SIZE; i++) {
        rotations[i] = cexp(2 * M_PI * I * i / FRAME_SIZE);
        squared_taper[i] = pow(compute_taper(i), 2);
    }
    int frame_count = model->window_samples - FRAME_SIZE + 1;
    int stride = frame_count / (EXCERPT_FRAMES / CUTOFF_FRAME_SAMPLES) + 1;
    for (int start = 0; start < frame_count; start += stride) {
        for (int bin = FIRST_BIN - CUTOFF_BINS; bin < BIN_COUNT; bin++) {
            double complex sum = 0;
            for (int i = 0; i < FRAME_SIZE; i++) {
                sum += window[start + i] * squared_taper[i] * rotations[i * bin % FRAME_SIZE];
            }
            powers[bin] += creal(sum * conj(sum));
        }
    }
    int range_bins = (BIN_COUNT - 1) * model->min_sample_rate / model->sample_rate;
    for (int bin = BIN_COUNT - 1 - CUTOFF_BINS; bin >= FIRST_BIN; bin--) {
        stopband_power = fmax(stopband_power, powers[bin + CUTOFF_BINS]);
        double passband_power = powers[bin];
        for (int i = bin - CUTOFF_BINS; i < bin; i++)
            passband_power = fmin(passband_power, powers[i]);
        if (bin < range_bins && passband_power > CUTOFF_POWER_RATIO * stopband_power) return true;
    }
    return false;
}

void asd_compute_missing_powers(const asd_model *model, const float *normal_levels,
                                double *levels) {
    double excess[MAX_BANDS];
    size_t lower_count = model->band_hz.count * 2 / 3 + 1;
    for (size_t i = 0; i < lower_count; i++) excess[i] = levels[i] - normal_levels[i];
    double gain = asd_compute_median(excess, lower_count);
    bool has_lost_band = false;
    for (size_t i = lower_count; i < model->band_hz.count; i++) {
        has_lost_band |= exp(normal_levels[i] + gain - levels[i]) > LOST_BAND_RATIO;
    }
    for (size_t i = 0; i < model->band_hz.count; i++) {
        double expected = exp(normal_levels[i] + gain), power = exp(levels[i]);
        levels[i] = has_lost_band ? fmax(expected - power, expected / LOST_BAND_RATIO) : 0;
    }
}

/* Interpolates the square roots of `band_powers` linearly, and holds them beyond the bands. */
static double interpolate_gain(asd_floats band_hz, const double *band_powers, double hz) {
    size_t upper = 0;
    while (upper < band_hz.count && band_hz.values[upper] <= hz) upper++;
    if (!upper || upper == band_hz.count) return sqrt(band_powers[upper ? upper - 1 : 0]);
    double lower_hz = band_hz.values[upper - 1];
    double weight = (hz - lower_hz) / (band_hz.values[upper] - lower_hz);
    return (1 - weight) * sqrt(band_powers[upper - 1]) + weight * sqrt(band_powers[upper]);
}

bool asd_add_band_noise(const asd_model *model, const double *band_powers, float *window) {
    double taps[FRAME_SIZE] = {0};
    bool has_gain = false;
    for (int bin = FIRST_BIN / 2; bin < BIN_COUNT; bin++) {
        double hz = (double)bin * model->sample_rate / FRAME_SIZE;
        double gain = interpolate_gain(model->band_hz, band_powers, hz);
        has_gain |= gain > 0;
        for (int i = 0; i < FRAME_SIZE; i++) { /* An inverse real DFT, centred and tapered. */
            double wave = cos(2 * M_PI * bin * (i - FRAME_SIZE / 2) / FRAME_SIZE);
            taps[i] += (bin == BIN_COUNT - 1 ? 1 : 2) * gain * wave * compute_taper(i) / FRAME_SIZE;
        }
    }
    size_t size = (size_t)model->window_samples;
    for (size_t start = 0; has_gain && start < size; start += NOISE_BLOCK_SIZE) {
        float noise[NOISE_BLOCK_SIZE + FRAME_SIZE - 1], filtered[NOISE_BLOCK_SIZE] = {0};
        asd_generate_noise(start, ARRAY_LENGTH(noise), noise);
        for (int lag = 0; lag < FRAME_SIZE; lag++) {
            for (int i = 0; i < NOISE_BLOCK_SIZE; i++) {
                filtered[i] += (float)taps[lag] * noise[i + FRAME_SIZE - 1 - lag];
            }
        }
        for (size_t i = 0; i < NOISE_BLOCK_SIZE && start + i < size; i++) {
            window[start + i] += filtered[i];
        }
    }
    return has_gain;
}

void asd_generate_noise(size_t start, size_t count, float *noise) {
    for (size_t i = 0; i < count; i++) {
        uint32_t hash = (uint32_t)(start + i);
        for (int round = 0; round < 3; round++) {
            hash *= 0x9E3779B1U;
            hash ^= hash >> 15;
        }
        noise[i] = (float)(int32_t)hash / 0x1p32F;
    }
}

#include "dropouts.h"

#include <complex.h>
#include <math.h>
#include <string.h>

#include "linear_prediction.h"

enum {
    FILTER_TAPS = PREDICTOR_TAPS + 1,
    DELAY = FILTER_TAPS - 1,
    MARGIN = 3 * FILTER_TAPS,
    ERROR_BLOCK_SIZE = 1024
};

/* Sizes and indices are int, since a window has at most MAX_CLIP_SECONDS * MAX_SAMPLE_RATE. */
typedef struct {
    float *samples;
    int size, sample_rate;
} audio;

typedef struct {
    int start, stop;
} span;

typedef struct {
    span items[MAX_DROPOUTS + 2]; /* merge_spans adds one at each end of the window. */
    int count;
} span_list;

static int min_int(int first, int second) { return first < second ? first : second; }
static int max_int(int first, int second) { return first > second ? first : second; }

static double compute_slope_power(const float *block, int size) {
    float power = 0;
    for (int i = 0; i < size; i++) {
        float slope = (block[i + 3] + block[i + 2]) - (block[i + 1] + block[i]);
        power += slope * slope;
    }
    return power;
}

static bool is_extreme(audio window, float value) {
    bool has_lower = false, has_higher = false;
    for (int i = 0; i < window.size && !(has_lower && has_higher); i++) {
        has_lower |= window.samples[i] < value;
        has_higher |= window.samples[i] > value;
    }
    return !(has_lower && has_higher);
}

/* Whether the flat `blocks`, whose powers sum to `total_power`, start abruptly and do not clip. */
static bool is_gap(audio window, int block_size, span blocks, double total_power) {
    double preceding = blocks.start ? 0 : INFINITY, count = blocks.stop - blocks.start;
    for (int i = max_int(blocks.start - 4, 0); i < blocks.start; i++) {
        preceding =
            fmax(preceding, compute_slope_power(window.samples + i * block_size, block_size));
    }
    return count >= 2 && preceding > GAP_POWER_RATIO / 10 * total_power / count &&
           !is_extreme(window, window.samples[(blocks.start + blocks.stop) * block_size / 2]);
}

/* Returns false if the gaps are too many or too long to conceal. */
static bool find_gaps(audio window, span_list *gaps) {
    int block_size = max_int(4, (int)(MIN_GAP_SECONDS / 2 * window.sample_rate));
    int block_count = (window.size - 3) / block_size;
    double powers[STATISTIC_SAMPLES], total_power = 0;
    size_t power_count = 0;
    for (int i = 0; i < block_count; i += (int)asd_choose_stride((size_t)block_count)) {
        powers[power_count++] = compute_slope_power(window.samples + i * block_size, block_size);
    }
    double median_power = asd_compute_median(powers, power_count), quantum_power = INFINITY;
    double max_flat_power = median_power / GAP_POWER_RATIO;
    for (int i = 0; i < block_count; i += (int)asd_choose_stride((size_t)block_count)) {
        double power = compute_slope_power(window.samples + i * block_size, 1);
        if (power * GAP_POWER_RATIO > max_flat_power) quantum_power = fmin(quantum_power, power);
    }
    gaps->count = 0;
    if (median_power < MIN_GAP_CONTRAST * block_size * quantum_power) return true;
    for (int first = 0, i = 0; i <= block_count; i++) {
        double power = i < block_count
                           ? compute_slope_power(window.samples + i * block_size, block_size)
                           : INFINITY;
        if (power < max_flat_power) {
            total_power += power;
            continue;
        }
        if (first < i && is_gap(window, block_size, (span){first, i}, total_power)) {
            span gap = {(first - 2) * block_size, (i + 2) * block_size + 3};
            bool is_too_long = gap.stop - gap.start > MAX_GAP_SECONDS * window.sample_rate;
            if (is_too_long || gaps->count == MAX_DROPOUTS) return false;
            gaps->items[gaps->count++] = gap;
        }
        first = i + 1;
        total_power = 0;
    }
    return true;
}

/* The squared error of predicting `*sample` from the samples before it if `step` is -1, and from
 * those after it if `step` is 1. */
static float compute_error(const float *sample, const float *taps, int step) {
    float error = 0;
    for (int i = 0; i < FILTER_TAPS; i++) error += taps[i] * sample[i * step];
    return error * error;
}

/* A separate loop over `count` samples, which the compiler can vectorise. */
static void compute_forward_errors(const float *samples, int count, const float *taps,
                                   float *restrict errors) {
    for (int i = 0; i < count; i++) errors[i] = compute_error(samples + i, taps, -1);
}

static double compute_mean(const double *values, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += values[i];
    return sum / count;
}

typedef struct {
    bool is_splice, is_definite;
} splice_tests;

static splice_tests test_onset(const float *onset, const float *taps) {
    enum { SIZE = 2 * MARGIN, SPREAD = SPLICE_SPREAD_SAMPLES };
    const float *row = onset - MARGIN;
    double forward[SIZE], backward[SIZE], slopes[SIZE];
    for (int i = 0; i < SIZE; i++) {
        forward[i] = i >= DELAY ? compute_error(row + i, taps, -1) : 0;
        backward[i] = i < SIZE - DELAY ? compute_error(row + i, taps, 1) : 0;
        slopes[i] = i ? pow(row[i] - row[i - 1], 2) : 0;
    }
    splice_tests tests = {0};
    for (int split = MARGIN - SPREAD; split < MARGIN - SPREAD + DELAY; split++) {
        int left = split - SPREAD, right = split + SPREAD;
        double across = fmin(compute_mean(forward + split, DELAY),
                             compute_mean(backward + split - DELAY, DELAY));
        double adjacent = fmax(compute_mean(forward + left - DELAY, DELAY),
                               compute_mean(backward + right, DELAY));
        tests.is_splice |= across > SPLICE_POWER_RATIO * adjacent;
        tests.is_definite |=
            across > SPLICE_STEP_RATIO * adjacent &&
            slopes[split] > SPLICE_STEP_RATIO * compute_mean(slopes + right, DELAY);
    }
    return tests;
}

static void find_splices(audio window, span_list *splices) {
    double predictor[FILTER_TAPS] = {0}, errors[STATISTIC_SAMPLES];
    asd_fit_whitening_filter(window.samples, (size_t)window.size, predictor);
    float taps[FILTER_TAPS] = {1};
    for (int i = 1; i < FILTER_TAPS; i++) taps[i] = (float)(predictor[i] + predictor[i - 1]);
    size_t error_count = 0, stride = asd_choose_stride((size_t)(window.size - DELAY));
    for (int i = DELAY; i < window.size; i += (int)stride) {
        errors[error_count++] = compute_error(window.samples + i, taps, -1);
    }
    double min_peak = SPLICE_PEAK_RATIO * asd_compute_median(errors, error_count);

    int splice_count = 0, definite_count = 0;
    splices->count = 0;
    float block_errors[ERROR_BLOCK_SIZE];
    for (int last_peak = 0, i = DELAY; i <= window.size - MARGIN; i++) {
        int offset = (i - DELAY) % ERROR_BLOCK_SIZE;
        if (!offset) {
            compute_forward_errors(window.samples + i, min_int(ERROR_BLOCK_SIZE, window.size - i),
                                   taps, block_errors);
        }
        if (!(block_errors[offset] > min_peak)) continue;
        if (i - last_peak > DELAY && i >= MARGIN) {
            splice_tests tests = test_onset(window.samples + i, taps);
            splice_count += tests.is_splice;
            definite_count += tests.is_definite;
            if (tests.is_splice && splices->count < MAX_DROPOUTS) {
                splices->items[splices->count++] = (span){i - DELAY, i + DELAY};
            }
        }
        last_peak = i;
    }
    if (4 * definite_count < splice_count) splices->count = 0;
}

static int get_fade_size(audio window) {
    return max_int(1, (int)(MIN_GAP_SECONDS * window.sample_rate));
}

static double compute_fade_weight(int index, int fade_size) {
    return index < fade_size ? pow(sin(M_PI_2 * (index + 0.5) / fade_size), 2) : 1;
}

/* The squared distance between two runs of `count` samples, which are `step` apart. */
static double compute_mismatch(const float *first, const float *second, int count, int step) {
    double mismatch = 0;
    for (int i = 0; i < count; i++) {
        double difference = (double)first[i * step] - second[i * step];
        mismatch += difference * difference;
    }
    return mismatch;
}

/* Cross-fades `damaged` to the best match before it. Sample i is at `window.samples[i * step]`. */
static void replace_span(audio window, int step, span damaged) {
    int fade_size = get_fade_size(window), start = damaged.start - fade_size;
    int size = min_int(damaged.stop + fade_size, window.size) - start;
    int max_lag = min_int(size + (int)(MAX_PERIOD_SECONDS * window.sample_rate), start);
    bool has_right_edge = damaged.stop < window.size;
    if (damaged.start == damaged.stop || max_lag < size) return;
    float *target = window.samples + start * step, *edge = target + (size - fade_size) * step;
    int best_lag = max_lag;
    double min_mismatch = INFINITY;
    for (int lag = max_lag; lag >= size; lag--) {
        double mismatch = compute_mismatch(target - lag * step, target, fade_size, step);
        if (has_right_edge) mismatch += compute_mismatch(edge - lag * step, edge, fade_size, step);
        if (mismatch < min_mismatch) min_mismatch = mismatch, best_lag = lag;
    }
    for (int i = 0; i < size; i++) {
        double weight =
            compute_fade_weight(has_right_edge ? min_int(i, size - 1 - i) : i, fade_size);
        float *sample = target + i * step;
        *sample += (float)(weight * ((double)sample[-best_lag * step] - *sample));
    }
}

/* Merges the ordered `spans` that are under two fades apart, and adds `margin` at both ends. */
static void merge_spans(audio window, span_list *spans, int margin) {
    span current = {0, margin};
    int count = 0;
    spans->items[spans->count] = (span){window.size - margin, window.size};
    for (int i = 0; i <= spans->count; i++) {
        span next = spans->items[i];
        if (next.start >= current.stop + 2 * get_fade_size(window)) {
            spans->items[count++] = current;
            current.start = next.start;
        }
        current.stop = min_int(next.stop, window.size);
    }
    spans->items[count] = current;
    spans->count = count + 1;
}

/* Replaces the ordered `gaps`, working outwards from the longest intact run. */
static void fill_gaps(audio window, span_list *gaps) {
    merge_spans(window, gaps, 0);
    if (gaps->count < 2) return;
    const span *merged = gaps->items;
    int run_index = 0;
    for (int i = 1; i < gaps->count - 1; i++) {
        int longest = merged[run_index + 1].start - merged[run_index].stop;
        if (merged[i + 1].start - merged[i].stop > longest) run_index = i;
    }
    int run_start = merged[run_index].stop, size = window.size;
    audio later = {window.samples + run_start, size - run_start, window.sample_rate};
    audio reversed = {window.samples + size - 1, size, window.sample_rate};
    for (int i = run_index + 1; i < gaps->count; i++) {
        replace_span(later, 1, (span){merged[i].start - run_start, merged[i].stop - run_start});
    }
    for (int i = run_index; i >= 0; i--) {
        replace_span(reversed, -1, (span){size - merged[i].stop, size - merged[i].start});
    }
}

/* Replaces `window` from `start` on. A step copies earlier audio, so it adds at most half. */
static void extend_audio(audio window, int start) {
    while (start < window.size) {
        int stop = min_int(start + start / 2 + 1, window.size);
        replace_span((audio){window.samples, stop, window.sample_rate}, 1, (span){start, stop});
        start = stop;
    }
}

/* Cross-fades the end of the first `kept_count` samples to the best match between the merged
 * `splices` that remain. Returns the index after that match. */
static int fade_to_match(audio window, int kept_count, const span *splices) {
    int fade_size = get_fade_size(window), first = splices->stop, best = first;
    int last = first + (int)(MAX_PERIOD_SECONDS * window.sample_rate);
    float *tail = window.samples + kept_count - fade_size;
    double min_mismatch = INFINITY;
    for (; splices->stop <= last && splices->stop < window.size; splices++) {
        for (int i = splices->stop; i <= min_int(last, splices[1].start - fade_size); i++) {
            double mismatch = compute_mismatch(tail, window.samples + i, fade_size, 1);
            if (mismatch < min_mismatch) min_mismatch = mismatch, best = i;
        }
    }
    const float *match = window.samples + best;
    for (int i = 0; i < fade_size; i++) {
        tail[i] += (float)(compute_fade_weight(i, fade_size) * (match[i] - tail[i]));
    }
    return best + fade_size;
}

/* Cuts after each splice until the phase matches again, and refills the end of the window. The
 * margins in which no splice can be found are cut too. */
static void realign_splices(audio window, span_list *splices) {
    merge_spans(window, splices, MARGIN);
    int kept_count = 0, resume = 0;
    for (int i = 0; i + 1 < splices->count; i++) {
        const span *splice = splices->items + i;
        if (resume < splice->stop) {
            resume = kept_count ? fade_to_match(window, kept_count, splice) : splice->stop;
        }
        int run_size = max_int(splice[1].start - resume, 0);
        memmove(window.samples + kept_count, window.samples + resume,
                (size_t)run_size * sizeof *window.samples);
        kept_count += run_size;
    }
    extend_audio(window, kept_count);
}

bool asd_conceal_dropouts(const float *window, size_t size, int sample_rate, bool requires_gap,
                          float *concealed) {
    audio copy = {memcpy(concealed, window, size * sizeof *window), (int)size, sample_rate};
    float offset = asd_subtract_mean(concealed, size);
    span_list spans;
    bool has_dropouts = false;
    if (find_gaps(copy, &spans) && (spans.count || !requires_gap)) {
        has_dropouts = spans.count;
        fill_gaps(copy, &spans);
        find_splices(copy, &spans);
        has_dropouts |= spans.count > 0;
        if (spans.count) realign_splices(copy, &spans);
    }
    for (size_t i = 0; i < size; i++)
        concealed[i] = has_dropouts ? concealed[i] + offset : window[i];
    return has_dropouts;
}

/* Returns the largest packet size on whose boundaries `splices` lie, or 0. */
static int find_packet_size(audio window, const span_list *splices) {
    double min_power = splices->count * fmax(10, splices->count / 2.0);
    int size = (int)(MAX_PERIOD_SECONDS * window.sample_rate);
    while (--size >= get_fade_size(window)) {
        double complex sum = 0;
        for (int i = 0; i < splices->count; i++) {
            sum += cexp(2 * M_PI * I * splices->items[i].start / size);
        }
        if (creal(sum * conj(sum)) > min_power) return size;
    }
    return 0;
}

/* The errors of predicting both neighbours of a splice before `*sample`. */
static double compute_boundary_error(const float *sample, const double *taps) {
    return pow(asd_compute_prediction_error(sample, taps, -1), 2) +
           pow(asd_compute_prediction_error(sample - 1, taps, 1), 2);
}

/* Sets `gaps` to the span that each lost packet of zero-mean `window` has once it is reinserted. */
static void find_lost_packets(audio window, int packet_size, span_list *gaps) {
    double taps[PREDICTOR_TAPS], errors[STATISTIC_SAMPLES], max_sum = -1;
    asd_fit_whitening_filter(window.samples, (size_t)window.size, taps);
    size_t error_count = 0, stride = asd_choose_stride((size_t)(window.size - PREDICTION_ORDER));
    for (int i = PREDICTION_ORDER; i < window.size; i += (int)stride) {
        errors[error_count++] = pow(asd_compute_prediction_error(window.samples + i, taps, -1), 2);
    }
    double min_error = SPLICE_PEAK_RATIO * asd_compute_median(errors, error_count);
    int packet_count = (window.size - 2 * PREDICTION_ORDER + 1) / packet_size, best_phase = 0;
    for (int phase = PREDICTION_ORDER; phase < PREDICTION_ORDER + packet_size; phase++) {
        double sum = 0;
        for (int i = 0; i < packet_count; i++) {
            sum += compute_boundary_error(window.samples + phase + i * packet_size, taps);
        }
        if (sum > max_sum) max_sum = sum, best_phase = phase;
    }
    gaps->count = 0;
    for (int i = 0; i < packet_count && gaps->count < MAX_DROPOUTS; i++) {
        int index = best_phase + i * packet_size, start = index + gaps->count * packet_size;
        bool is_lost = compute_boundary_error(window.samples + index, taps) > min_error;
        if (is_lost && start < window.size) {
            gaps->items[gaps->count++] = (span){start, start + packet_size};
        }
    }
}

asd_splice_density asd_reinsert_packets(const float *window, size_t size, int sample_rate,
                                        float *restored) {
    audio copy = {memcpy(restored, window, size * sizeof *window), (int)size, sample_rate};
    float offset = asd_subtract_mean(restored, size);
    span_list spans;
    find_splices(copy, &spans);
    if ((size_t)spans.count * (size_t)sample_rate <= MAX_SPLICES_PER_SECOND * size) {
        return ASD_SPLICES_SPARSE;
    }
    int packet_size = find_packet_size(copy, &spans);
    if (!packet_size) return ASD_SPLICES_DENSE;
    find_lost_packets(copy, packet_size, &spans);
    for (int gap = 0, i = 0; i < copy.size; i++) {
        if (gap < spans.count && i == spans.items[gap].stop) gap++;
        bool is_lost = gap < spans.count && i >= spans.items[gap].start;
        restored[i] = is_lost ? 0 : window[i - gap * packet_size] - offset;
    }
    fill_gaps(copy, &spans);
    for (size_t i = 0; i < size; i++) restored[i] += offset;
    return ASD_SPLICES_RESTORED;
}

void asd_extend_half_window(float *window, size_t size, int sample_rate) {
    asd_conceal_dropouts(window + size / 2, size / 2, sample_rate, false, window);
    memset(window + size / 2, 0, (size - size / 2) * sizeof *window);
    extend_audio((audio){window, (int)size, sample_rate}, (int)(size / 2));
}

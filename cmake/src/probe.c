#include "probe.h"

#include <math.h>

/* Returns the maximum absolute difference between each `expected` value and the mean of its row in
 * `rows`. Unlike fmax, it propagates NaN. */
static double compute_max_error(asd_floats rows, asd_floats expected) {
    size_t width = rows.count / expected.count;
    if (rows.count % expected.count) return NAN;
    double max_error = 0;
    for (size_t row = 0; row < expected.count; row++) {
        double sum = 0;
        for (size_t i = 0; i < width; i++) sum += rows.values[row * width + i];
        double error = fabs(sum / (double)width - expected.values[row]);
        if (error > max_error || isnan(error)) max_error = error;
    }
    return max_error;
}

static asd_edge_code check_outputs(const asd_model *model, asd_floats spectrogram,
                                   asd_floats features) {
    double error = compute_max_error(spectrogram, model->probe.spectrum);
    if (!(error <= SPECTRUM_TOLERANCE)) {
        return asd_fail(ASD_EDGE_ERROR_ENGINE,
                        "its spectrogram of a known clip is off by %.1f dB, as happens under "
                        "TF32. " TF32_ADVICE,
                        error * 10 / M_LN10);
    }
    double tolerance = model->probe.feature_tolerance.values[0];
    error = compute_max_error(features, model->probe.features);
    if (error <= tolerance) return ASD_EDGE_OK;
    return asd_fail(ASD_EDGE_ERROR_ENGINE,
                    "its features of a known clip are off by %.3g, where %.3g is allowed; use "
                    "another engine, or export at fp32",
                    error, tolerance);
}

asd_edge_code asd_check_probe(const asd_session *session) {
    const asd_model *model = session->model;
    size_t sample_count = (size_t)model->window_samples;
    float *window = malloc(sample_count * sizeof *window);
    if (!window) return asd_fail_out_of_memory();
    for (size_t i = 0; i < sample_count; i++) {
        window[i] = model->probe.loop.values[i % model->probe.loop.count];
    }
    asd_output outputs[] = {{.name = "spectrogram"}, {.name = "features"}};
    asd_edge_code code = asd_session_run(session, window, model->references[0].values, 1, outputs);
    if (!code) code = check_outputs(model, outputs[0].floats, outputs[1].floats);
    asd_outputs_release(session, outputs);
    free(window);
    return code;
}

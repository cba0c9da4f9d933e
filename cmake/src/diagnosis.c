#include "diagnosis.h"

#include <math.h>

#include "channel_count.h"
#include "dropouts.h"
#include "infrasound.h"
#include "lossy_coding.h"
#include "results.h"

/* The samples of two gaps look like a repetition. */
static bool is_gap_status(asd_edge_status status) {
    return status == ASD_EDGE_STATUS_SILENT || status == ASD_EDGE_STATUS_STUCK;
}

bool asd_needs_diagnosis(asd_edge_status status, bool is_repeated) {
    if (is_repeated && status == ASD_EDGE_STATUS_STUCK) return false;
    return status == ASD_EDGE_STATUS_ANOMALOUS || status == ASD_EDGE_STATUS_NARROWBAND ||
           status == ASD_EDGE_STATUS_UNHEARD || is_gap_status(status);
}

/* Scores the edit in `scratch`. A failure gives an infinite score. */
static asd_edge_result score_edited(const asd_edge_scorer *scorer, const asd_diagnosis *diagnosis,
                                    const asd_edge_result *original) {
    if (scorer->model.flags_infrasound) {
        asd_remove_infrasound(diagnosis->scratch, scorer->info.window_frames,
                              scorer->model.sample_rate);
    }
    asd_edge_result result = *original;
    if (asd_score_window(scorer, diagnosis->scratch, false, diagnosis->reference, &result)) {
        asd_set_unscored_status(&result, ASD_EDGE_STATUS_ERROR);
    }
    result.level_db = original->level_db;
    return result;
}

static bool is_lower(const asd_edge_result *rescored, const asd_edge_result *original) {
    return rescored->score < original->score - CONCEALMENT_ERROR;
}

static bool is_mono_read_as_stereo(const asd_edge_scorer *scorer, const asd_diagnosis *diagnosis,
                                   const asd_edge_result *result) {
    const asd_clip *excerpt = &diagnosis->excerpt;
    asd_clip flattened = {excerpt->samples, excerpt->is_int16, 2 * excerpt->frames, 1, 0};
    asd_layout layout = asd_classify_layout(&flattened, 0);
    if (layout == ASD_LAYOUT_ONE_CHANNEL) return true;
    bool is_suspect = isfinite(result->score) && result->score > MIN_SUSPECT_SCORE;
    if (layout == ASD_LAYOUT_INTERLEAVED || !is_suspect || !asd_has_half_sample_delay(excerpt)) {
        return false;
    }
    for (size_t i = 0; i < scorer->info.window_frames; i++) {
        diagnosis->scratch[i] = i % 2 ? 0 : (float)M_SQRT2 * diagnosis->window[i / 2];
    }
    return score_edited(scorer, diagnosis, result).score < result->score / 2;
}

/* Returns whether the source is read with the wrong number of channels. */
static bool diagnose_channel_count(const asd_edge_scorer *scorer, asd_diagnosis *diagnosis,
                                   asd_edge_result *result) {
    asd_clip excerpt = diagnosis->excerpt;
    if (!excerpt.frames) return false;
    if (excerpt.channels == 2 && is_mono_read_as_stereo(scorer, diagnosis, result)) {
        asd_set_unscored_status(result, ASD_EDGE_STATUS_BAD_FORMAT);
        return true;
    }
    asd_layout layout = asd_classify_layout(&excerpt, diagnosis->channel);
    if (layout != ASD_LAYOUT_INTERLEAVED && layout != ASD_LAYOUT_MIRRORED) return false;
    size_t size = scorer->info.window_frames, half = size / 2;
    asd_edge_result rescored;
    for (size_t channel = 0; channel < 2; channel++) {
        float *extended = diagnosis->scratch;
        for (size_t i = 0; i < half; i++) extended[half + i] = diagnosis->window[2 * i + channel];
        asd_extend_half_window(extended, size, scorer->model.sample_rate);
        rescored = score_edited(scorer, diagnosis, result);
        if (rescored.status == ASD_EDGE_STATUS_NORMAL && is_lower(&rescored, result)) {
            asd_set_unscored_status(result, ASD_EDGE_STATUS_BAD_FORMAT);
            diagnosis->concealed_score = fminf(rescored.score, 0);
            return true;
        }
    }
    if (layout != ASD_LAYOUT_INTERLEAVED) return false;
    if (result->status == ASD_EDGE_STATUS_NARROWBAND &&
        rescored.status == ASD_EDGE_STATUS_ANOMALOUS) {
        /* Resampling removed the mirrored half of the spectrum, and made both channels equal. */
        *result = rescored;
        diagnosis->concealed_score = rescored.score;
    }
    if (result->status != ASD_EDGE_STATUS_ANOMALOUS) return false;
    asd_add_defect_warning(result, ASD_EDGE_STATUS_BAD_FORMAT);
    return true;
}

/* Sets `levels` to the mean log power of each band of the spectrogram of `window`. */
static asd_edge_code measure_bands(const asd_edge_scorer *scorer, const float *window,
                                   double *levels) {
    const asd_session *session;
    TRY(asd_get_process_session(scorer->runner, &session));
    asd_output outputs[] = {{.name = "spectrogram"}, {.name = "score"}};
    asd_edge_code code =
        asd_session_run(session, window, scorer->model.references[0].values, 1, outputs);
    size_t band_count = scorer->model.band_hz.count, width = outputs[0].floats.count / band_count;
    for (size_t band = 0; !code && band < band_count; band++) {
        levels[band] = 0;
        for (size_t i = 0; i < width; i++) {
            levels[band] += outputs[0].floats.values[band * width + i] / (double)width;
        }
    }
    asd_outputs_release(session, outputs);
    return code;
}

asd_edge_code asd_measure_noise_levels(asd_edge_scorer *scorer) {
    const asd_model *model = &scorer->model;
    if (model->band_hz.count > MAX_BANDS) return ASD_EDGE_OK;
    size_t size = (size_t)model->window_samples;
    float *noise = malloc(size * sizeof *noise);
    if (!noise) return asd_fail_out_of_memory();
    asd_generate_noise(0, size, noise);
    for (size_t i = 0; i < size; i++) noise[i] *= (float)model->full_scale;
    asd_edge_code code = measure_bands(scorer, noise, scorer->noise_levels);
    free(noise);
    return code;
}

/* Adds noise to the bands of `scratch`, the concealed window, that are below normal. */
static asd_edge_code fill_lost_bands(const asd_edge_scorer *scorer, const asd_diagnosis *diagnosis,
                                     bool *is_filled) {
    const asd_model *model = &scorer->model;
    size_t band_count = model->band_hz.count;
    asd_floats profile = model->profiles[diagnosis->reference.machine_index];
    if (band_count > MAX_BANDS || profile.count < band_count) return ASD_EDGE_OK;
    double powers[MAX_BANDS];
    TRY(measure_bands(scorer, diagnosis->scratch, powers));
    asd_compute_missing_powers(model, profile.values, powers);
    for (size_t i = 0; i < band_count; i++)
        powers[i] *= pow(model->full_scale, 2) / exp(scorer->noise_levels[i]);
    *is_filled = asd_add_band_noise(model, powers, diagnosis->scratch);
    return ASD_EDGE_OK;
}

/* Returns whether the splices of a window with a normal `result` can erase a fault. Updates
 * `rescored` if reinserting the lost packets shows one. */
static bool diagnose_dense_splices(const asd_edge_scorer *scorer, const asd_diagnosis *diagnosis,
                                   const asd_edge_result *result, asd_edge_result *rescored) {
    asd_splice_density density =
        asd_reinsert_packets(diagnosis->window, scorer->info.window_frames,
                             scorer->model.sample_rate, diagnosis->scratch);
    if (density == ASD_SPLICES_RESTORED && rescored->status != ASD_EDGE_STATUS_ANOMALOUS) {
        asd_edge_result restored = score_edited(scorer, diagnosis, result);
        if (restored.status == ASD_EDGE_STATUS_ANOMALOUS) *rescored = restored;
    }
    return density != ASD_SPLICES_SPARSE;
}

asd_edge_code asd_diagnose(const asd_edge_scorer *scorer, asd_diagnosis *diagnosis,
                           asd_edge_result *result) {
    size_t size = scorer->info.window_frames;
    diagnosis->concealed_score = NAN;
    diagnosis->has_dropouts = false;
    if (size < STATISTIC_SAMPLES || diagnose_channel_count(scorer, diagnosis, result)) {
        return ASD_EDGE_OK;
    }
    bool requires_gap = is_gap_status(result->status), is_lossy = false;
    if (!requires_gap && !isfinite(result->score)) return ASD_EDGE_OK;

    bool has_dropouts = asd_conceal_dropouts(diagnosis->window, size, scorer->model.sample_rate,
                                             requires_gap, diagnosis->scratch);
    if ((has_dropouts || !requires_gap) && asd_has_cutoff(&scorer->model, diagnosis->scratch)) {
        TRY(fill_lost_bands(scorer, diagnosis, &is_lossy));
    }
    if (!has_dropouts && !is_lossy) return ASD_EDGE_OK;

    asd_edge_status defect = has_dropouts ? ASD_EDGE_STATUS_DROPOUT : ASD_EDGE_STATUS_LOSSY;
    asd_edge_result rescored = score_edited(scorer, diagnosis, result);
    if (!has_dropouts && rescored.status != ASD_EDGE_STATUS_NORMAL) return ASD_EDGE_OK;
    diagnosis->has_dropouts = has_dropouts;
    bool is_dense = has_dropouts && result->status == ASD_EDGE_STATUS_NORMAL &&
                    diagnose_dense_splices(scorer, diagnosis, result, &rescored);
    bool is_higher = has_dropouts && is_lower(result, &rescored);
    if (rescored.status == ASD_EDGE_STATUS_ANOMALOUS &&
        (is_lower(&rescored, result) || is_higher)) {
        *result = rescored;
        diagnosis->concealed_score = rescored.score;
    } else if (is_lower(&rescored, result) || is_dense) {
        diagnosis->concealed_score =
            is_lower(&rescored, result) ? rescored.score - (float)CONCEALMENT_ERROR : result->score;
        if (result->status != ASD_EDGE_STATUS_SILENT) asd_set_unscored_status(result, defect);
    }
    asd_add_defect_warning(result, defect);
    return ASD_EDGE_OK;
}

#include "results.h"

#include <math.h>

#include "shared_constants.h"

/* The columns that every graph's `details` begins with. */
enum {
    STATUS,
    DISTANCE,
    LEVEL_DB,
    PEAK,
    CLIPPED_FRACTION,
    HIGH_BAND_DB,
    TILT_DB,
    MIN_SHORT_TERM_DB,
    DETAIL_COLUMN_COUNT
};

/* Indexed by asd_edge_status. `code` is the value in the STATUS column, or NaN if there is none. */
static const struct {
    float code;
    const char *name, *message;
} STATUSES[] = {
    {NAN, "error", NULL},
    {0, "normal", NULL},
    {1, "anomalous", NULL},
    {2, "narrowband", "the bandwidth is below the model's: the treble is missing, as on a phone"},
    {3, "clipped", "the signal is heavily clipped; lower the gain"},
    {4, "constant", "the signal is constant; check the microphone"},
    {5, "silent", "the signal is silent, far below normal, or drops out; check the microphone"},
    {6, "stuck", "the sound repeats exactly, as from a stuck buffer; restart the capture"},
    {7, "unheard", "the machine is no longer heard; check whether it has stopped"},
    {NAN, "off", "the machine is off"},
    {NAN, "starting", "the machine is in its grace period after a start"},
    {NAN, "stalled", "the source delivers no sound"},
    {NAN, "dropout", "the signal has short dropouts, as from lost packets; check the connection"},
    {NAN, "lossy", "a lossy codec changed the sound; record without one, or learn from its audio"},
    {NAN, "bad_format", "stereo is read as mono, or mono as stereo; check the number of channels"},
    {8, "speed_unknown", "the machine was learnt with speeds, and its speed is missing or stale"},
    {9, "speed_out_of_range", "the speed is outside the learnt range"},
    {10, "speed_changing", "the speed changed during the window"},
};

/* Indexed by asd_edge_status, from ASD_EDGE_STATUS_DROPOUT. */
static const char *const DEFECT_WARNINGS[] = {
    "the signal also has short dropouts, which do not explain the score",
    "a lossy codec may raise the score, unless the model was learnt from its audio",
    "stereo may be read as mono; check the number of channels",
};

static asd_edge_status decode_status(float code) {
    for (size_t i = 0; i < ARRAY_LENGTH(STATUSES); i++) {
        if (STATUSES[i].code == code) return (asd_edge_status)i;
    }
    return ASD_EDGE_STATUS_ERROR;
}

const char *asd_edge_status_name(asd_edge_status status) {
    return STATUSES[(size_t)status < ARRAY_LENGTH(STATUSES) ? status : ASD_EDGE_STATUS_ERROR].name;
}

void asd_set_unscored_status(asd_edge_result *result, asd_edge_status status) {
    result->status = status;
    result->message = STATUSES[status].message;
    result->score = INFINITY;
    result->distance = NAN;
}

void asd_add_defect_warning(asd_edge_result *result, asd_edge_status defect) {
    if (result->status != ASD_EDGE_STATUS_ANOMALOUS) return;
    result->message = DEFECT_WARNINGS[defect - ASD_EDGE_STATUS_DROPOUT];
}

asd_edge_code asd_read_result(asd_floats score, asd_floats details, asd_edge_result *result) {
    if (score.count != 1 || details.count < DETAIL_COLUMN_COUNT) {
        return asd_fail(ASD_EDGE_ERROR_MODEL,
                        "the graph's outputs have the wrong shape: %zu values in score and %zu in "
                        "details; expected 1 and at least %d",
                        score.count, details.count, DETAIL_COLUMN_COUNT);
    }
    const float *detail = details.values;
    result->level_db = detail[LEVEL_DB];
    if (detail[PEAK] > MAX_FLOAT_PEAK && isfinite(detail[PEAK])) {
        return asd_fail(ASD_EDGE_ERROR_AUDIO,
                        "float samples reach %.6g, where full scale is 1. If they are on an int16 "
                        "scale, divide them by 32768 or pass them as int16",
                        detail[PEAK]);
    }
    if (!isfinite(detail[LEVEL_DB])) {
        return asd_fail(ASD_EDGE_ERROR_AUDIO, "the samples contain NaN or infinity");
    }
    result->status = decode_status(detail[STATUS]);
    if (result->status == ASD_EDGE_STATUS_ERROR) {
        return asd_fail(ASD_EDGE_ERROR_ENGINE, "the engine gave an unknown status");
    }
    result->message = STATUSES[result->status].message;
    bool is_verdict = !result->message;
    if (is_verdict && !isfinite(*score.values)) {
        return asd_fail(ASD_EDGE_ERROR_ENGINE, "the engine gave a score that is not finite");
    }
    result->score = is_verdict ? *score.values : INFINITY;
    result->distance = is_verdict ? detail[DISTANCE] : NAN;
    return ASD_EDGE_OK;
}

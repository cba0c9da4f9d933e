/* Tells a defect of the signal path from a machine fault, as asd_edge/runtime/diagnosis.py does and
 * explains. */
#pragma once

#include "clip.h"
#include "scorer.h"

typedef struct {
    asd_reference reference;
    const float *window;
    float *scratch;        /* Room for one more window. */
    asd_clip excerpt;      /* EXCERPT_FRAMES of the source before resampling, or no frames. */
    int channel;           /* The channel of `excerpt` that is scored. */
    float concealed_score; /* Set by asd_diagnose: the score for the alarm rule, or NaN. */
    bool has_dropouts;     /* Set by asd_diagnose. */
} asd_diagnosis;

/* Sets the `noise_levels` of a `scorer` whose engine has started. */
asd_edge_code asd_measure_noise_levels(asd_edge_scorer *scorer);

/* Whether a defect can have caused `status`. `is_repeated` comes from stuck_buffer.h. */
bool asd_needs_diagnosis(asd_edge_status status, bool is_repeated);

/* Updates `result`, the graph's result for the window, which is normal or has such a status.
 * It allocates nothing. */
asd_edge_code asd_diagnose(const asd_edge_scorer *scorer, asd_diagnosis *diagnosis,
                           asd_edge_result *result);

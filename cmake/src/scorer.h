/* The scorer's internals, shared by scoring.c and stream.c. */
#pragma once

#include "engines.h"
#include "lossy_coding.h"
#include "runner.h"

struct asd_edge_scorer {
    asd_model model;
    asd_runtime runtime;
    asd_engine engine;
    asd_runner *runner;
    asd_edge_info info;
    int channel;
    double noise_levels[MAX_BANDS]; /* Each band's mean log power for asd_generate_noise. */
};

/* Sets `machine_index` to the exact match of `id`, or else to its only case-insensitive match. A
 * NULL `id` matches every machine. */
asd_edge_code asd_find_machine(const asd_model *model, const char *id, size_t *machine_index);

/* Returns an unscored result with the machine's ID and threshold. `start` is in seconds. */
asd_edge_result asd_init_result(const asd_model *model, size_t machine_index, double start);

/* Scores `window` into `result`, which comes from asd_init_result. `is_repeated` comes from
 * stuck_buffer.h. */
asd_edge_code asd_score_window(const asd_edge_scorer *scorer, const float *window, bool is_repeated,
                               asd_reference reference, asd_edge_result *result);

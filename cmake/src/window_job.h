/* What identifies a window between its submission and the delivery of its outputs. */
#pragma once

#include "window_speed.h"

/* Determines the graph's `reference` input for a window. */
typedef struct {
    size_t machine_index;
    asd_window_speed speed;
    /* Room for one reference, into which a plain run writes `speed`. NULL uses the runner's pool,
     * which may allocate. */
    float *buffer;
} asd_reference;

typedef struct {
    asd_reference reference;
    size_t clip_index;
    size_t start_frame;
    bool is_repeated; /* From stuck_buffer.h. */
} asd_window_job;

/* Receives each window's outputs in the order of submission. They are valid during the call. */
typedef struct {
    void (*on_outputs)(void *context, const asd_window_job *job, asd_floats score,
                       asd_floats details);
    void *context;
} asd_output_handler;

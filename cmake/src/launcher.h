/* Runs the model on the first rows of the staging buffers, by IO binding or by a CUDA graph. */
#pragma once

#include "session.h"
#include "staging.h"

typedef struct {
    asd_staging *staging;
    size_t batch_size;
    /* A graph's launcher owns its session, which owns the memory that the graph refers to. */
    asd_session session;
    bool owns_session;
    OrtIoBinding *binding;
    OrtRunOptions *run_options;
    void *graph;
} asd_launcher;

/* Both initialise a zeroed `launcher`, which must be released even on error. asd_launcher_bind runs
 * `session` itself. asd_launcher_capture captures a new session with the same config. */
asd_edge_code asd_launcher_bind(asd_launcher *launcher, const asd_session *session,
                                asd_staging *staging, size_t batch_size);
asd_edge_code asd_launcher_capture(asd_launcher *launcher, const asd_session *session,
                                   asd_staging *staging, size_t batch_size);
/* Leaves `launcher` zeroed. */
void asd_launcher_release(asd_launcher *launcher);

/* Runs the model, ordered with the other work on the staging buffers' stream. */
asd_edge_code asd_launch(const asd_launcher *launcher);

/* Opens a model on TensorRT, CUDA or the CPU. Only "auto" falls back to another engine. */
#pragma once

#include <limits.h>

#include "session.h"

typedef struct {
    asd_session session;
    const char *name;
    char notes[MESSAGE_SIZE];       /* Why "auto" skipped each faster engine. */
    char cache_directory[PATH_MAX]; /* Holds the TensorRT engine. */
} asd_engine;

/* Starts `engine`, which is zeroed except for `session.runtime` and `session.model`. */
asd_edge_code asd_engine_open(asd_engine *engine, const asd_edge_options *options, int max_batch);

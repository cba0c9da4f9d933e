/* The parts of a model file that scoring uses. The format is in docs/model-format.md. */
#pragma once

#include "bytes.h"
#include "shared_constants.h"

/* The only column that the reference rows of all models have in common. */
enum { THRESHOLD_INDEX };

typedef struct {
    uint8_t *graph; /* The ONNX model without metadata. Enrolment never changes it. */
    size_t graph_size;
    char *machine_type;
    int sample_rate, min_sample_rate, window_samples, channel;
    int speed_column; /* 0 if the graph takes no speed. window_speed.h describes the columns. */
    double gmac, full_scale;
    bool is_fp16_or_int8, is_unsigned_int8;
    bool flags_infrasound; /* Whether the infrasound that any edit adds raises a score. */
    size_t machine_count;
    char *machine_ids[MAX_MACHINES];
    asd_floats references[MAX_MACHINES];
    asd_floats band_hz;
    asd_floats
        profiles[MAX_MACHINES]; /* Each begins with the normal mean log power of each band. */
    struct {
        asd_floats loop, spectrum, features, feature_tolerance;
    } probe;
} asd_model;

/* Both initialise a zeroed `model`, which must be released even on error. */
asd_edge_code asd_model_read(const char *path, asd_model *model);
asd_edge_code asd_model_decode(asd_bytes file, asd_model *model);

/* Returns the model's `speed_column` if the machine was learnt with speeds, and otherwise 0. */
size_t asd_get_speed_column(const asd_model *model, size_t machine_index);

void asd_model_release(asd_model *model);

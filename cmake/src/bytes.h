/* Non-owning byte views, with the checksum and the array encoding of the model file. */
#pragma once

#include <stdbool.h>

#include "errors.h"

typedef struct {
    const uint8_t *data;
    size_t size;
} asd_bytes;

typedef struct {
    float *values;
    size_t count;
} asd_floats;

bool asd_bytes_equal(asd_bytes bytes, const char *text);

/* Returns whether `bytes` starts with `prefix`, and if so advances `bytes` past it. */
bool asd_bytes_strip_prefix(asd_bytes *bytes, const char *prefix);

uint32_t asd_compute_crc32(asd_bytes bytes);

/* Decodes `base64` to finite float32 values. The caller frees `floats->values`, even on error. */
asd_edge_code asd_unpack_floats(asd_bytes base64, asd_floats *floats);

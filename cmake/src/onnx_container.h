/* A minimal ONNX parser, which validates a file before ONNX Runtime loads it. */
#pragma once

#include "bytes.h"

/* The list in asd_edge/model_file/onnx_container.py. A space follows each name. */
extern const char ASD_PORTABLE_OPERATORS[];

/* Copies `file` without its metadata to `stripped`, which must hold `file.size` bytes. Sets `graph`
 * to a view of the graph in `file`. */
asd_edge_code asd_onnx_strip_metadata(asd_bytes file, uint8_t *stripped, size_t *stripped_size,
                                      asd_bytes *graph);

/* Reads the next metadata entry and advances `remaining`, which is initially the whole file.
 * Returns false if there is none. */
bool asd_onnx_read_next_entry(asd_bytes *remaining, asd_bytes *key, asd_bytes *value);

/* Rejects external data, nested graphs and operators outside ASD_PORTABLE_OPERATORS, any of which
 * could make an engine open another file or fail on a device. */
asd_edge_code asd_onnx_check_self_contained(asd_bytes file);

/* Cache directories for TensorRT engines.
 *
 * ONNX Runtime's cache key ignores the weights, so a retrained model would get the old engine. */
#pragma once

#include <limits.h>

#include "model.h"

/* Writes to `directory` the path under `root` for the graph of `model` and for `build_config`. A
 * NULL `root` selects the user's cache directory. */
asd_edge_code asd_get_cache_directory(const char *root, const asd_model *model,
                                      const char *build_config, char directory[PATH_MAX]);

/* Calls `build`, which reads or writes `directory`, under an exclusive lock. A cache that is
 * incomplete, or with which `build` fails, is emptied and rebuilt. */
asd_edge_code asd_build_with_cache(const char *directory, asd_edge_code (*build)(void *),
                                   void *context);

bool asd_cache_has_engine(const char *directory);

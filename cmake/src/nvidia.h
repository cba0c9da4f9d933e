/* Detection of the installed NVIDIA hardware and libraries. */
#pragma once

#include <stdbool.h>

#include "errors.h"

#define CUDA_FORK_ERROR                                                                          \
    "CUDA was initialised before this process was forked, and does not work in a forked child; " \
    "create every GPU scorer after the fork"

typedef struct {
    char name[256];
    int major, minor; /* The compute capability. */
    int driver_version;
} asd_gpu;

/* Whether this is a Jetson or has an NVIDIA driver, even if no GPU is usable. */
bool asd_expects_gpu(void);

/* Returns the address of the driver function `name`, or NULL. */
void *asd_find_driver_symbol(const char *name);

/* Initialises CUDA, and fills `gpu` with the properties of the GPU at index `device`. */
asd_edge_code asd_find_gpu(int device, asd_gpu *gpu);

/* Loads a TensorRT release that ONNX Runtime supports, and sets `version`: 8502 for 8.5.2. */
asd_edge_code asd_find_tensorrt(int *version);

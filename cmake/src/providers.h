/* The options sent to ONNX Runtime's GPU providers. Unlike Python's, its C interface never falls
 * back: a provider that cannot start is an error. */
#pragma once

#include "session.h"

#define CUDA_PROVIDER "CUDAExecutionProvider"
#define TENSORRT_PROVIDER "TensorrtExecutionProvider"
/* The value 0 disables TF32, whose 10-bit mantissa loses the bands next to a loud tone. */
#define TF32_VARIABLE "NVIDIA_TF32_OVERRIDE"

/* Whether the CUDA provider of `runtime` has `use_tf32`. The TensorRT provider never has. */
bool asd_has_tf32_option(const asd_runtime *runtime);

asd_edge_code asd_require_provider(const asd_runtime *runtime, const char *provider);
/* Unlike TF32_VARIABLE, `config->disable_tf32` also disables tensor cores for fp16 convolutions. */
asd_edge_code asd_append_cuda(const asd_runtime *runtime, OrtSessionOptions *options,
                              const asd_session_config *config);
asd_edge_code asd_append_tensorrt(const asd_runtime *runtime, OrtSessionOptions *options,
                                  const asd_session_config *config, const asd_model *model);

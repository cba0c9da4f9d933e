"""`freeze`: a model that any ONNX runtime, or Triton Inference Server, serves without `Scorer`."""

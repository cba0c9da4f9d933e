"""ONNX Runtime providers, the TensorRT engine cache, and the load-time self-test."""

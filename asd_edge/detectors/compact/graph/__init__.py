"""The PyTorch modules that become the ONNX graph of `compact`."""

"""A model's graph as a GPU provider receives it, and the work that one run queues on CUDA.

    python benchmarks/gpu_graph.py MODEL.onnx [BATCH]

It needs no GPU. The counts follow ONNX Runtime's CUDA kernels, and for float32 are a lower
bound: cuDNN and cuBLAS may launch several kernels for one call, and a reduction can add a memset
or a division. A float16 or int8 graph is counted without the fusions that CUDA would apply.
"""

import math
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from asd_edge.engines import providers, sessions

# These only give an existing buffer another shape.
VIEWS = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
# Concat and Split pass up to this many addresses as the arguments of their kernel.
MAX_ADDRESSES_PER_LAUNCH = 32
# CUDA has the other fusions too: Transpose into MatMul, Slices into Split, and RMS normalisation.
CPU_FUSIONS = ["ConvActivationFusion", "GemmActivationFusion"]


@dataclass
class CudaWork:
    launches: Counter = field(default_factory=Counter)
    """Kernel launches, by operator."""
    host_copies: Counter = field(default_factory=Counter)
    """Small tables that a kernel sends from the host on every run, by node."""

    def __str__(self):
        return f"{self.launches.total()} launches, {self.host_copies.total()} host copies"


def optimize_for_provider(graph, provider, fused=False):
    """The graph after the passes that ONNX Runtime runs before it hands nodes to `provider`.

    `fused` adds the later passes that the CPU and CUDA share, where the graph is float32.
    """
    ort, options = sessions.import_onnxruntime(), sessions.create_session_options(provider)
    exported, levels = onnx.load_model_from_string(graph), ort.GraphOptimizationLevel
    types = {tensor.data_type for tensor in exported.graph.initializer}
    fused = fused and types.isdisjoint([onnx.TensorProto.FLOAT16, onnx.TensorProto.INT8])
    options.graph_optimization_level = (
        levels.ORT_ENABLE_EXTENDED if fused else levels.ORT_ENABLE_BASIC
    )
    with tempfile.TemporaryDirectory() as directory:
        options.optimized_model_filepath = str(Path(directory, "graph.onnx"))
        disabled = {"disabled_optimizers": CPU_FUSIONS} if fused else {}
        ort.InferenceSession(graph, options, [sessions.CPU], **disabled)
        optimised = onnx.load(options.optimized_model_filepath)
    if onnx.TensorProto.FLOAT16 not in types:
        return optimised
    # The CPU casts float16 layers back to float32, which a GPU does not. If the passes changed
    # nothing but casts, the GPU gets the graph as it was exported.
    if _list_non_cast_nodes(optimised) != _list_non_cast_nodes(exported):
        raise RuntimeError("ONNX Runtime rewrites this float16 graph; its GPU form is unknown")
    return exported


def count_cuda_work(graph, batch=1):
    """What one run of `graph`, the bytes of an ONNX file, queues on the CUDA provider."""
    model = optimize_for_provider(graph, providers.CUDA, fused=True)
    shapes, work = _infer_shapes(model, batch), CudaWork()
    constants = {tensor.name for tensor in model.graph.initializer} | {""}
    on_host = set()  # Arithmetic on shapes stays on the CPU.
    for node in model.graph.node:
        variables = set(node.input) - constants
        if node.op_type == "Shape" or (
            variables and variables <= on_host and _computes_shape(node)
        ):
            on_host.update(node.output)
        elif node.op_type not in VIEWS:
            adds_bias = node.op_type in ("Conv", "Gemm") and len(node.input) == 3
            work.launches[node.op_type] += 1 + adds_bias
            if copies := _count_host_copies(node, shapes):
                operands = [shapes[name] for name in node.input]
                work.host_copies[f"{node.name} of {operands}"] = copies
    return work


def _computes_shape(node):
    return node.op_type not in ("ConstantOfShape", "Expand", "Range")


def _count_host_copies(node, shapes):
    if node.op_type in ("Concat", "Split"):
        parts = node.input if node.op_type == "Concat" else node.output
        if len({shapes[name] for name in parts}) > 1:
            return 4
        return int(len(parts) > MAX_ADDRESSES_PER_LAUNCH)
    if node.op_type in ("MatMul", "FusedMatMul"):
        enabled_flags = {a.name for a in node.attribute if a.i}
        left, right, product = (
            shapes[name][1:-1] if f"transBatch{side}" in enabled_flags else shapes[name][:-2]
            for side, name in zip("ABC", [*node.input, *node.output], strict=True)
        )
        strided = left and (not right or math.prod(left) == math.prod(right))
        return 0 if strided or math.prod(product) == 1 else 3
    return 0


def _infer_shapes(model, batch):
    """Every tensor's shape, from a run on the CPU."""
    instrumented = onnx.ModelProto()
    instrumented.CopyFrom(model)
    names = [name for node in model.graph.node for name in node.output]
    del instrumented.graph.output[:]
    instrumented.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    session = sessions.create_session(instrumented.SerializeToString())
    inputs = {
        tensor.name: np.ones([batch, *tensor.shape[1:]], "f4") for tensor in session.get_inputs()
    }
    tensors = inputs | dict(zip(names, session.run(names, inputs), strict=True))
    constants = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    return constants | {name: tensor.shape for name, tensor in tensors.items()}


def _list_non_cast_nodes(model):
    return {(node.name, node.op_type) for node in model.graph.node if node.op_type != "Cast"}


if __name__ == "__main__":
    work = count_cuda_work(Path(sys.argv[1]).read_bytes(), *map(int, sys.argv[2:]))
    print(work, dict(work.launches.most_common()), *work.host_copies.items(), sep="\n")

"""A graph pass that quantises a network's layers with QuantizeLinear/DequantizeLinear pairs."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from asd_edge.audio.samples import Floats
from asd_edge.engines import sessions

# On a CPU without VNNI, sums of 8-bit products saturate. 7-bit weights give the same result on
# every CPU.
_MAX_QUANTIZED_WEIGHT = 63
# Ranges are measured on normal clips, and faults can be louder.
_HEADROOM = 1.25


def to_int8(
    model: onnx.ModelProto,
    layers: Collection[str],
    normal_inputs: Iterable[Mapping[str, Floats]],
    unsigned: bool = False,
) -> onnx.ModelProto:
    """Return `model` with the nodes in `layers` in int8, calibrated on `normal_inputs`.

    Quantisation is symmetric, as TensorRT requires. With `unsigned`, activations are uint8 instead,
    which lets the CPU provider fuse each ReLU.
    """
    converted = onnx.ModelProto()
    converted.CopyFrom(model)
    graph = converted.graph
    layer_nodes = [node for node in graph.node if node.name in layers]
    relu_output_by_input = {
        node.input[0]: node.output[0] for node in graph.node if node.op_type == "Relu"
    }
    # For each tensor to quantise, the tensor whose range sets its scale. A layer's output takes
    # the range after its ReLU, so that no int8 levels are spent on values that the ReLU discards.
    range_source = {node.input[0]: node.input[0] for node in layer_nodes}
    for node in layer_nodes:
        activated = relu_output_by_input.get(node.output[0], node.output[0])
        range_source |= {activated: activated, activated if unsigned else node.output[0]: activated}
    ranges = _measure_ranges(model, sorted(set(range_source.values())), normal_inputs)

    nodes: list[onnx.NodeProto] = []
    for node in list(graph.node):
        if node.name in layers:
            nodes.append(_quantize_weights(graph, node))
        if node.op_type == "Relu" and node.input[0] in range_source:
            # LeakyRelu with alpha 0 equals Relu, and ONNX Runtime can run it in 8 bits unfused.
            node.op_type = "LeakyRelu"
            node.attribute.append(helper.make_attribute("alpha", 0.0))
        nodes.append(node)
        if node.output[0] in range_source:
            nodes += _quantize_output(graph, node, *ranges[range_source[node.output[0]]], unsigned)
    used_names = {name for node in nodes for name in node.input}
    weights = [tensor for tensor in graph.initializer if tensor.name in used_names]
    del graph.node[:], graph.initializer[:]
    graph.node.extend(nodes)
    graph.initializer.extend(weights)
    return converted


def _measure_ranges(
    model: onnx.ModelProto, names: list[str], normal_inputs: Iterable[Mapping[str, Floats]]
) -> dict[str, tuple[float, float]]:
    """Return the (min, max) of each tensor in `names` over `normal_inputs`, with headroom."""
    instrumented = onnx.ModelProto()
    instrumented.CopyFrom(model)
    instrumented.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    session = sessions.create_session(instrumented.SerializeToString())
    extremes = np.array(
        [
            [(tensor.min(), tensor.max()) for tensor in session.run(names, inputs)]
            for inputs in normal_inputs
        ]
    )
    lows, highs = (
        extremes[..., 0].min(axis=0, initial=0),
        extremes[..., 1].max(axis=0, initial=1e-6),
    )
    return dict(zip(names, zip(_HEADROOM * lows, _HEADROOM * highs, strict=True), strict=True))


def _quantize_weights(graph: onnx.GraphProto, node: onnx.NodeProto) -> onnx.NodeProto:
    """Quantise the weights of `node`, and return their DequantizeLinear node.

    Each output channel has a scale. That is axis 0 in PyTorch's Conv and Gemm.
    """
    name = f"{node.name}.weights"
    weights = numpy_helper.to_array(
        next(tensor for tensor in graph.initializer if tensor.name == node.input[1])
    )
    max_magnitude = np.abs(weights).max(axis=tuple(range(1, weights.ndim)), keepdims=True)
    max_magnitude = np.where(max_magnitude > 0, max_magnitude, max_magnitude.max())
    scale = max_magnitude / np.float32(_MAX_QUANTIZED_WEIGHT)
    quantized = np.round(weights / scale).astype(np.int8)
    inputs = _add_initializers(graph, name, quantized, scale.ravel(), np.zeros(len(scale), np.int8))
    node.input[1] = name
    return helper.make_node("DequantizeLinear", inputs, [name], name=name, axis=0)


def _quantize_output(
    graph: onnx.GraphProto, node: onnx.NodeProto, low: float, high: float, unsigned: bool
) -> list[onnx.NodeProto]:
    """Return a quantise/dequantise pair for the output of `node`, covering `low` to `high`."""
    name = node.output[0]
    scale = (high - low) / 255 if unsigned else max(high, -low) / 127
    zero_point = np.array(round(-low / scale), np.uint8) if unsigned else np.array(0, np.int8)
    parameter_names = _add_initializers(graph, name, np.array(scale, np.float32), zero_point)
    node.output[0], quantized_name = f"{name}.exact", f"{name}.steps"
    return [
        helper.make_node(
            "QuantizeLinear",
            [node.output[0], *parameter_names],
            [quantized_name],
            name=quantized_name,
        ),
        helper.make_node(
            "DequantizeLinear", [quantized_name, *parameter_names], [name], name=f"{name}.rounded"
        ),
    ]


def _add_initializers(
    graph: onnx.GraphProto, prefix: str, *arrays: NDArray[np.generic]
) -> list[str]:
    """Add `arrays` to `graph` as initializers, and return their names."""
    names = [f"{prefix}.constant{index}" for index in range(len(arrays))]
    graph.initializer.extend(map(numpy_helper.from_array, arrays, names))
    return names

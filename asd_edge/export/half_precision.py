"""A graph pass that converts a network's layers to float16 with explicit casts.

TensorRT 11 has no FP16 flag, and in earlier versions the flag also converts the spectrogram.
"""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# These cannot overflow, so they stay in the precision of their input.
_KEEP_INPUT_PRECISION = ("Relu", "MaxPool", "Reshape")


def to_half(model: onnx.ModelProto, layers: Collection[str]) -> onnx.ModelProto:
    """Return `model` with the ungrouped nodes in `layers` in float16, and the rest in float32."""
    converted = onnx.ModelProto()
    converted.CopyFrom(model)
    graph = converted.graph
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes: list[onnx.NodeProto] = []
    has_half_copy: set[str] = set()

    def ensure_half_copy(name: str) -> str:
        """Return the name of the float16 copy of tensor `name`, creating it on first use."""
        if name in constants and constants[name].data_type != TensorProto.FLOAT:
            return name
        if name not in has_half_copy:
            has_half_copy.add(name)
            if name in constants:
                values = numpy_helper.to_array(constants[name]).astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(values, f"{name}.half"))
            else:
                nodes.append(_make_cast_node(name, f"{name}.half", TensorProto.FLOAT16))
        return f"{name}.half"

    half_outputs: set[str] = set()
    for original in model.graph.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        has_half_input = node.op_type in _KEEP_INPUT_PRECISION and node.input[0] in half_outputs
        if has_half_input or (node.name in layers and not _is_grouped(node)):
            (output,) = node.output
            node.input[:] = [ensure_half_copy(name) for name in node.input]
            node.output[:] = [f"{output}.half"]
            nodes += [node, _make_cast_node(f"{output}.half", output, TensorProto.FLOAT)]
            has_half_copy.add(output)
            half_outputs.add(output)
        else:
            nodes.append(node)

    used_names = {name for node in nodes for name in node.input}
    used_names |= {graph_output.name for graph_output in graph.output}
    weights = [tensor for tensor in graph.initializer if tensor.name in used_names]
    del graph.node[:], graph.initializer[:]
    graph.node.extend(node for node in nodes if used_names.intersection(node.output))
    graph.initializer.extend(weights)
    return converted


def _is_grouped(node: onnx.NodeProto) -> bool:
    """Return whether `node` is a grouped convolution, which must stay in float32.

    On Arm, ONNX Runtime's float16 convolution gives every group the first group's bias.
    """
    return any(attribute.name == "group" and attribute.i > 1 for attribute in node.attribute)


def _make_cast_node(source: str, target: str, element_type: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [target], name=f"{target}.cast", to=element_type)

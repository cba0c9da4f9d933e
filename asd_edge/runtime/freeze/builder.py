"""Appending nodes to an ONNX graph, and renaming or pruning its tensors."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, TensorProto, helper, numpy_helper

Operand = str | float | NDArray[Any]
"""A tensor's name, or a constant. A Python number becomes a float32 scalar."""

_END_OF_AXIS = 2**31 - 1  # TensorRT 8 narrows int64 to int32.


class GraphBuilder:
    """Appends opset 17 nodes to `graph`. Each method returns the name of the node's output."""

    def __init__(self, graph: GraphProto) -> None:
        self.graph = graph

    def add_node(self, operator: str, *inputs: Operand, output: str = "", **attributes: Any) -> str:
        input_names = [self._add_operand(operand) for operand in inputs]
        output = output or f"{operator}_{len(self.graph.node)}"
        node = helper.make_node(operator, input_names, [output], f"{output}_node", **attributes)
        self.graph.node.append(node)
        return output

    def slice_axis(self, tensor: str, axis: int, start: int, stop: int = _END_OF_AXIS) -> str:
        return self.add_node("Slice", tensor, *np.array([[start], [stop], [axis]], np.int64))

    def reshape(self, tensor: str, shape: list[int], output: str = "") -> str:
        return self.add_node("Reshape", tensor, np.array(shape, np.int64), output=output)

    def cast_to_float(self, tensor: str, output: str = "") -> str:
        return self.add_node("Cast", tensor, to=TensorProto.FLOAT, output=output)

    def cast_to_int32(self, tensor: str) -> str:
        return self.add_node("Cast", tensor, to=TensorProto.INT32)

    def is_finite(self, tensor: str) -> str:
        """Add a comparison that is false for NaN and infinity. IsNaN and IsInf are not allowed."""
        return self.add_node("Less", self.add_node("Abs", tensor), float(np.finfo(np.float32).max))

    def is_at_most(self, tensor: str, limit: float) -> str:
        """Add a comparison that is false for NaN. LessOrEqual is not allowed."""
        bound = np.nextafter(np.float32(limit), np.float32(np.inf))
        return self.add_node("Less", tensor, float(bound))

    def encode_one_hot(self, column: str, values: Collection[int], output: str = "") -> str:
        """Map (batch, 1) to (batch, len(values)). A row that is not in `values` is all zeros."""
        matches = self.add_node("Equal", column, np.array([list(values)], np.float32))
        return self.cast_to_float(matches, output)

    def is_any_set(self, one_hot: str) -> str:
        return self.add_node("Greater", self.add_node("ReduceMax", one_hot, axes=[1]), 0.5)

    def _add_operand(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        array = operand if isinstance(operand, np.ndarray) else np.array(operand, np.float32)
        name = f"constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def add_name_prefix(graph: GraphProto, prefix: str) -> None:
    """Prefix the name of each node and each tensor, except the inputs and outputs of `graph`."""
    unchanged = {"", *(value.name for value in [*graph.input, *graph.output])}

    def rename(name: str) -> str:
        return name if name in unchanged else prefix + name

    for node in graph.node:
        node.name = rename(node.name)
        node.input[:] = map(rename, list(node.input))
        node.output[:] = map(rename, list(node.output))
    for tensor in graph.initializer:
        tensor.name = rename(tensor.name)


def remove_unused_nodes(graph: GraphProto) -> None:
    """Remove the nodes and initializers on which no output of `graph` depends."""
    required = {value.name for value in graph.output}
    for index in reversed(range(len(graph.node))):  # Nodes are in topological order.
        if required.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            required.update(filter(None, graph.node[index].input))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in required:
            del graph.initializer[index]

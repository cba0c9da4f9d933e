"""A graph pass that pads 2-D convolutions with few channels to the block sizes of int8 kernels."""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

# int8 kernels take four input channels in one instruction, and write outputs in blocks.
_INPUT_BLOCK, _OUTPUT_BLOCK = 4, 16


def pack_channels(model: onnx.ModelProto, layers: Collection[str]) -> onnx.ModelProto:
    """Return an equivalent model whose plain convolutions in `layers` use whole channel blocks."""
    packed = onnx.ModelProto()
    packed.CopyFrom(model)
    graph = packed.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    nodes: list[onnx.NodeProto] = []
    pool_by_input = {node.input[0]: node for node in graph.node if node.op_type == "MaxPool"}
    unpadded_channel_counts: dict[str, int] = {}
    for node in list(graph.node):
        if node.name in layers and _is_plain_2d(node):
            kernel, bias = weights[node.input[1]], weights[node.input[2]]
            if kernel.dims[1] == 1:
                nodes += _move_rows_to_channels(graph, node, kernel)
            if padding_count := -kernel.dims[0] % _OUTPUT_BLOCK:
                # Drop the padding channels after pooling, where the tensor is smaller.
                pooled_name = pool_by_input.get(node.output[0], node).output[0]
                unpadded_channel_counts[pooled_name] = kernel.dims[0]
                for tensor in (kernel, bias):
                    _set_tensor_values(
                        tensor, _pad_axis(numpy_helper.to_array(tensor), 0, padding_count)
                    )
        nodes.append(node)
        if (output := node.output[0]) in unpadded_channel_counts:
            node.output[0] = f"{output}.padded"
            channel_count = unpadded_channel_counts[output]
            nodes.append(_make_slice_node(graph, node.output[0], output, 1, 0, channel_count))
    del graph.node[:]
    graph.node.extend(nodes)
    return packed


def _is_plain_2d(node: onnx.NodeProto) -> bool:
    """Return whether `node` is a 2-D convolution with bias and default attributes."""
    attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    plain_attributes = {"group": 1, "strides": [1, 1], "dilations": [1, 1], "pads": [0, 0, 0, 0]}
    return len(node.input) == 3 and all(attributes.get(k) == v for k, v in plain_attributes.items())


def _move_rows_to_channels(
    graph: onnx.GraphProto, node: onnx.NodeProto, kernel: onnx.TensorProto
) -> list[onnx.NodeProto]:
    """Rewrite a `kernel` of 1 channel and n rows as n channels and 1 row, in place.

    Return the nodes that stack n shifted copies of the input as channels.
    """
    row_count = kernel.dims[2]
    slices = [
        _make_slice_node(
            graph, node.input[0], f"{node.name}.row{row}", 2, row, row + 1 - row_count or 2**31 - 1
        )
        for row in range(row_count)
    ]
    padding_count = -row_count % _INPUT_BLOCK
    copies = [item.output[0] for item in slices + slices[:1] * padding_count]
    node.input[0] = f"{node.name}.rows"
    _set_tensor_values(
        kernel, _pad_axis(numpy_helper.to_array(kernel).swapaxes(1, 2), 1, padding_count)
    )
    next(item for item in node.attribute if item.name == "kernel_shape").ints[0] = 1
    return [*slices, helper.make_node("Concat", copies, node.input[:1], name=node.input[0], axis=1)]


def _make_slice_node(
    graph: onnx.GraphProto, source: str, target: str, axis: int, start: int, end: int
) -> onnx.NodeProto:
    bounds = {f"{target}.start": start, f"{target}.end": end, f"{target}.axis": axis}
    for name, value in bounds.items():
        graph.initializer.append(numpy_helper.from_array(np.array([value], np.int64), name))
    return helper.make_node("Slice", [source, *bounds], [target], name=f"{target}.slice")


def _pad_axis(array: NDArray[Any], axis: int, count: int) -> NDArray[Any]:
    """Return `array` with `count` zeros appended along `axis`."""
    return np.pad(array, [(0, count * (index == axis)) for index in range(array.ndim)])


def _set_tensor_values(tensor: onnx.TensorProto, values: NDArray[Any]) -> None:
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))

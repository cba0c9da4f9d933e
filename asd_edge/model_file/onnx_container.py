"""The few fields of an ONNX file that the runtime reads and writes.

Importing the `onnx` package takes up to a second, which is most of a short command. So protobuf is
given only this part of the schema, and preserves every other field as an unknown field.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from asd_edge.errors import ModelError

# The operators that TensorRT 8.5 to 11 and the CUDA provider of ONNX Runtime 1.16+ support.
PORTABLE_OPERATORS = frozenset(
    """Abs Add ArgMax ArgMin AveragePool BatchNormalization Cast Clip Concat Constant
    ConstantOfShape Conv DequantizeLinear Div Equal Erf Exp Expand Flatten Gather GatherElements
    Gemm GlobalAveragePool GlobalMaxPool Greater HardSigmoid Identity LeakyRelu Less Log LogSoftmax
    MatMul Max MaxPool Min Mul Neg Pad Pow PRelu QuantizeLinear Range Reciprocal ReduceL2
    ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare Relu Reshape Shape
    Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tanh TopK Transpose Unsqueeze Where""".split()
)

FROZEN_VERSION_KEY = "asd_edge.frozen_version"
"""The metadata key that marks the output of `asd-edge freeze`."""

# Field name: (number in onnx.proto, type). A type in brackets is repeated.
_SCHEMA = {
    "Model": {
        "ir_version": (1, "int32"),
        "producer": (2, "bytes"),
        "release": (3, "bytes"),
        "graph": (7, "bytes"),
        "metadata": (14, "[Entry]"),
        "functions": (25, "[bytes]"),
    },
    "Entry": {"key": (1, "bytes"), "value": (2, "bytes")},
    "Graph": {"nodes": (1, "[Node]"), "tensors": (5, "[Tensor]"), "sparse": (15, "[bytes]")},
    "Node": {"operator": (4, "bytes"), "attributes": (5, "[Attribute]"), "domain": (7, "bytes")},
    "Attribute": {
        "tensor": (5, "Tensor"),
        "graph": (6, "bytes"),
        "tensors": (10, "[bytes]"),
        "graphs": (11, "[bytes]"),
        "sparse": (22, "bytes"),
        "sparses": (23, "[bytes]"),
    },
    "Tensor": {"external_data": (13, "[bytes]"), "location": (14, "int32")},
}


def _build_message_classes() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    scalars = {"bytes": field.TYPE_BYTES, "int32": field.TYPE_INT32}
    file = descriptor_pb2.FileDescriptorProto(name="container.proto")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field_name, (number, declared_type) in fields.items():
            element_type = declared_type.strip("[]")
            message.field.add(
                name=field_name,
                number=number,
                label=field.LABEL_OPTIONAL
                if element_type == declared_type
                else field.LABEL_REPEATED,
                type=scalars.get(element_type, field.TYPE_MESSAGE),
                type_name=None if element_type in scalars else f".{element_type}",
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _SCHEMA
    }


_MESSAGE_CLASSES = _build_message_classes()


def split_metadata(content: bytes) -> tuple[bytes, dict[str, str]]:
    """Return the ONNX model without its metadata, and the metadata. Rejects a frozen model."""
    model = _parse_message("Model", content)
    metadata = _decode_metadata(model)
    if FROZEN_VERSION_KEY in metadata:
        raise ModelError(
            "it is a frozen model, which `asd-edge freeze` wrote for a bare ONNX runtime or "
            "Triton (see docs/serving.md); give the model that it was frozen from"
        )
    model.ClearField("metadata")
    return model.SerializeToString(), metadata


def read_metadata(content: bytes) -> dict[str, str]:
    return _decode_metadata(_parse_message("Model", content))


def join_metadata(bare_model: bytes, metadata: dict[str, str]) -> bytes:
    suffix = _MESSAGE_CLASSES["Model"]()
    for key, value in metadata.items():
        suffix.metadata.add(key=key.encode(), value=value.encode())
    return bare_model + bytes(suffix.SerializeToString())  # Protobuf merges concatenated messages.


def extract_graph_bytes(bare_model: bytes) -> bytes:
    return bytes(_parse_message("Model", bare_model).graph)


def check_self_contained(bare_model: bytes) -> None:
    """Raise ModelError if the graph could open another file or use a non-portable operator."""
    model = _parse_message("Model", bare_model)
    graph = _parse_message("Graph", model.graph)
    operators = {(node.domain + node.operator).decode(errors="replace") for node in graph.nodes}
    if disallowed := operators - PORTABLE_OPERATORS:
        raise ModelError(f"it uses operators off the allow-list: {', '.join(sorted(disallowed))}")
    attributes = [attribute for node in graph.nodes for attribute in node.attributes]
    has_nested_data = any(
        field.name != "tensor" for item in attributes for field, _ in item.ListFields()
    )
    tensors = [*graph.tensors, *(attribute.tensor for attribute in attributes)]
    if any(tensor.location or tensor.external_data for tensor in tensors):
        raise ModelError("it refers to data in other files")
    if has_nested_data or graph.sparse or model.functions:
        raise ModelError("it holds subgraphs, functions or sparse tensors")


def _decode_metadata(model: Any) -> dict[str, str]:
    try:
        return {entry.key.decode(): entry.value.decode() for entry in model.metadata}
    except UnicodeDecodeError as error:
        raise ModelError("its metadata is not text") from error


def _parse_message(message_name: str, content: bytes) -> Any:
    try:
        return _MESSAGE_CLASSES[message_name].FromString(content)
    except DecodeError as error:
        raise ModelError("it is not an ONNX file, or it is cut short") from error

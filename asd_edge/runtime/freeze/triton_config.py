"""The text of a `config.pbtxt` for the ONNX Runtime backend of Triton Inference Server."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import onnx
from google.protobuf import text_encoding

from asd_edge.engines.loader import has_unsigned_int8
from asd_edge.errors import ConfigError
from asd_edge.model_file.model import Model
from asd_edge.runtime.freeze.graph import MACHINE_CLASS, STATUS_CLASS, FrozenModel

LABEL_FILES = {STATUS_CLASS: "statuses.txt", MACHINE_CLASS: "machines.txt"}
_DATA_TYPES: dict[int, bytes] = {
    onnx.TensorProto.FLOAT: b"TYPE_FP32",
    onnx.TensorProto.INT32: b"TYPE_INT32",
}
_DISABLE_GRAPH_OPTIMIZATION = 2
_CUDNN_HEURISTIC_SEARCH = 1

Message = Mapping[str, Any]
"""A protobuf message. A list is a repeated field, and bytes are the name of an enum value."""


@dataclass(frozen=True)
class TritonOptions:
    engine: str
    """`trt`, `cuda` or `cpu`."""
    max_batch: int
    cache_directory: str
    """The existing directory on the server under which TensorRT's engines are kept."""


def choose_engine(model: Model, requested_engine: str | None) -> str:
    """Return `requested_engine`, by default `trt`, or `cpu` for a model with unsigned int8."""
    is_unsigned = has_unsigned_int8(model)
    if is_unsigned and requested_engine == "trt":
        raise ConfigError(
            "TensorRT cannot take the unsigned int8 of `export --target cpu`; export without that "
            "option, or freeze with --engine cpu"
        )
    return requested_engine or ("cpu" if is_unsigned else "trt")


def format_config(name: str, model: Model, frozen: FrozenModel, options: TritonOptions) -> str:
    parameters = {entry.key: entry.value for entry in frozen.proto.metadata_props}
    parameters = {key: value for key, value in parameters.items() if key.startswith("asd_edge.")}
    config: dict[str, Any] = {
        "name": name,
        "backend": "onnxruntime",
        "max_batch_size": options.max_batch,
        "input": [_describe_tensor(value) for value in frozen.proto.graph.input],
        "output": [_describe_tensor(value) for value in frozen.proto.graph.output],
        "dynamic_batching": {},
        "instance_group": {"kind": b"KIND_CPU" if options.engine == "cpu" else b"KIND_GPU"},
    }
    if options.engine != "cpu":
        config["optimization"] = _describe_gpu_optimization(model, frozen, options)
        # The backend replaces the value given to the `cuda` accelerator with this parameter's.
        parameters["cudnn_conv_algo_search"] = str(_CUDNN_HEURISTIC_SEARCH)
    config["parameters"] = _to_map_entries(
        {key: {"string_value": v} for key, v in parameters.items()}
    )
    body = "".join(f"{line}\n" for line in _format_message(config))
    return _format_header(body) + body


def is_unedited(config_text: str) -> bool:
    """Whether `config_text` is exactly what `format_config` returned for some model."""
    body = config_text.partition("\n")[2]
    return config_text == _format_header(body) + body


def _format_header(body: str) -> str:
    return f"# Written by `asd-edge freeze`. CRC-32 of the rest: {zlib.crc32(body.encode())}\n"


def _get_row_shape(value: onnx.ValueInfoProto) -> list[int]:
    return [size.dim_value for size in value.type.tensor_type.shape.dim[1:]]


def _describe_tensor(value: onnx.ValueInfoProto) -> Message:
    shape = _get_row_shape(value)
    return {
        "name": value.name,
        "data_type": _DATA_TYPES[value.type.tensor_type.elem_type],
        # Triton refuses empty `dims`, so a client sees a tensor of (batch,) as (batch, 1).
        **({"dims": shape} if shape else {"dims": [1], "reshape": {}}),
        **({"label_filename": LABEL_FILES[value.name]} if value.name in LABEL_FILES else {}),
    }


def _describe_gpu_optimization(
    model: Model, frozen: FrozenModel, options: TritonOptions
) -> Message:
    accelerators = {"cuda": {"use_tf32": "0"}}  # With TensorRT, it runs any node that is left.
    if options.engine == "trt":
        accelerators = {"tensorrt": _describe_tensorrt(frozen, options)} | accelerators
    optimization: dict[str, Any] = {
        "execution_accelerators": {
            "gpu_execution_accelerator": [
                {"name": name, "parameters": _to_map_entries(parameters)}
                for name, parameters in accelerators.items()
            ]
        }
    }
    if model.provenance.get("precision") == "int8":
        # ONNX Runtime's WeightBiasQuantization pass makes int32 biases that no GPU provider takes,
        # and Triton cannot turn off a single pass.
        optimization["graph"] = {"level": _DISABLE_GRAPH_OPTIMIZATION}
    return optimization


def _describe_tensorrt(frozen: FrozenModel, options: TritonOptions) -> dict[str, str]:
    def format_shapes(batch_size: int) -> str:
        return ",".join(
            f"{value.name}:{'x'.join(map(str, [batch_size, *_get_row_shape(value)]))}"
            for value in frozen.proto.graph.input
        )

    # One level below `cache_directory`, since ONNX Runtime creates no parent directories.
    cache_name = f"asd-edge-{frozen.digest}-batch{options.max_batch}"
    return {
        # FP16 or INT8 would also lower the spectrogram's precision. The graph has its own casts.
        "precision_mode": "FP32",
        "trt_engine_cache_enable": "1",
        "trt_engine_cache_path": str(PurePosixPath(options.cache_directory, cache_name)),
        "trt_profile_min_shapes": format_shapes(1),
        "trt_profile_opt_shapes": format_shapes(options.max_batch),
        "trt_profile_max_shapes": format_shapes(options.max_batch),
    }


def _to_map_entries(entries: Message) -> list[Message]:
    return [{"key": key, "value": value} for key, value in entries.items()]


def _format_message(message: Message) -> Iterator[str]:
    for field, values in message.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, Mapping):
                lines = list(_format_message(value))
                if len(lines) <= 2:
                    yield " ".join([field, "{", *lines, "}"])
                else:
                    yield from [f"{field} {{", *(f"  {line}" for line in lines), "}"]
            elif isinstance(value, str):
                escaped = text_encoding.CEscape(value.encode(errors="surrogateescape"), False)
                yield f'{field}: "{escaped}"'
            else:
                yield f"{field}: {value.decode() if isinstance(value, bytes) else value}"

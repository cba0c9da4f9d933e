"""A model's graph with its references as constants, and the checks of `Scorer` as nodes.

Only the source graph's inputs and outputs are referred to by name, so any recipe can be frozen.
"""

import hashlib
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from asd_edge import __version__, limits
from asd_edge.engines import probe
from asd_edge.model_file.layout import THRESHOLD_INDEX, DetailColumn
from asd_edge.model_file.model import Model
from asd_edge.runtime.freeze.builder import GraphBuilder, add_name_prefix, remove_unused_nodes
from asd_edge.runtime.freeze.schema import (
    ERROR_INDEX,
    STATUSES,
    ErrorCode,
    MachineIds,
    build_metadata,
    select_speed_ranges,
)
from asd_edge.shared_constants import MAX_SPEED, SPECTRUM_TOLERANCE
from asd_edge.status import STATUS_CODES

STATUS_CLASS, MACHINE_CLASS = "status_class", "machine_class"
_SOURCE_PREFIX = "source/"


class FrozenModel(NamedTuple):
    proto: onnx.ModelProto
    machine_ids: MachineIds
    digest: str
    """Changes with any node, weight, reference or threshold."""


def build_frozen_model(
    model: Model,
    machine_ids: MachineIds,
    *,
    has_index_input: bool,
    has_class_outputs: bool = False,
    has_self_test: bool = True,
) -> FrozenModel:
    """Wrap the graph of `model` in the inputs and outputs of docs/serving.md.

    Args:
        model: The source model.
        machine_ids: The machine at each index. It has one item unless `has_index_input`.
        has_index_input: Add the input `machine_index`.
        has_class_outputs: Add the one-hot outputs to which Triton attaches labels.
        has_self_test: Add the probe window to each batch, and check its stored outputs.
    """
    proto = onnx.load_model_from_string(model.graph)
    graph = proto.graph
    del graph.input[:], graph.output[:], graph.value_info[:]
    add_name_prefix(graph, _SOURCE_PREFIX)
    source_nodes = list(graph.node)
    del graph.node[:]
    builder = GraphBuilder(graph)

    checks: dict[ErrorCode, str] = {}  # Each is a boolean tensor that is true if the check passes.
    graph.input.append(_declare_tensor("audio", TensorProto.FLOAT, model.spec.window_samples))
    references = np.stack([model.machines[name].reference for name in machine_ids if name])
    if has_index_input:
        # TensorRT 8 would narrow an int64, and so turn the index 2**32 into 0.
        graph.input.append(_declare_tensor("machine_index", TensorProto.INT32))
        index = builder.reshape(builder.cast_to_float("machine_index"), [-1, 1])
        row, checks[ErrorCode.MACHINE_INDEX] = _find_reference_row(builder, index, machine_ids)
        reference = builder.add_node("Gather", references, row, axis=0)
    else:
        batch_size = builder.slice_axis(builder.add_node("Shape", "audio"), 0, 0, 1)
        shape = builder.add_node("Concat", batch_size, np.array([1], np.int64), axis=0)
        reference = builder.add_node("Expand", references, shape)
    if model.spec.speed_column is not None and select_speed_ranges(model, machine_ids):
        graph.input.append(_declare_tensor("speed", TensorProto.FLOAT))
        reference = _insert_speed(builder, reference, model.spec.speed_column)

    # In the same batch, the probe goes through the same GPU kernels as the audio. A separate
    # test product could run in float32 while TensorRT gives the spectrogram a TF32 kernel.
    probe_window = probe.build_probe_window(model.probe.loop, model.spec.window_samples)
    for name, rows, probe_row in [
        ("audio", "audio", probe_window),
        ("reference", reference, references[:1]),
    ]:
        if has_self_test:
            builder.add_node("Concat", probe_row, rows, axis=0, output=_SOURCE_PREFIX + name)
        else:
            builder.add_node("Identity", rows, output=_SOURCE_PREFIX + name)
    graph.node.extend(source_nodes)
    score, details = builder.reshape(_SOURCE_PREFIX + "score", [-1, 1]), _SOURCE_PREFIX + "details"
    if has_self_test:
        checks[ErrorCode.SELF_TEST] = _check_probe_row(builder, model)
        score, details = (builder.slice_axis(tensor, 0, 1) for tensor in (score, details))

    columns = _read_results(builder, score, details, checks)
    columns["threshold"] = builder.slice_axis(reference, 1, THRESHOLD_INDEX, THRESHOLD_INDEX + 1)
    for name in ("score", "status", "threshold", "level_db", "error_code"):
        is_code = name in ("status", "error_code")
        builder.reshape(
            builder.cast_to_int32(columns[name]) if is_code else columns[name], [-1], name
        )
        graph.output.append(
            _declare_tensor(name, TensorProto.INT32 if is_code else TensorProto.FLOAT)
        )
    if has_class_outputs:
        # The last machine class has no label, and represents every invalid index.
        machine = builder.add_node(
            "Where", checks[ErrorCode.MACHINE_INDEX], index, len(machine_ids)
        )
        for name, column, class_count in [
            (STATUS_CLASS, columns["status"], len(STATUSES)),
            (MACHINE_CLASS, machine, len(machine_ids) + 1),
        ]:
            builder.encode_one_hot(column, range(class_count), output=name)
            graph.output.append(_declare_tensor(name, TensorProto.FLOAT, class_count))

    remove_unused_nodes(graph)
    digest = hashlib.sha256(graph.SerializeToString()).hexdigest()[:16]
    # ONNX Runtime's key for a cached TensorRT engine covers tensor names, but not weights.
    add_name_prefix(graph, f"{digest}/")
    proto.producer_name, proto.producer_version = "asd-edge", __version__
    metadata = build_metadata(model, machine_ids, has_index_input)
    helper.set_model_props(proto, model.foreign_metadata | metadata)
    return FrozenModel(proto, machine_ids, digest)


def _declare_tensor(name: str, element_type: int, *sizes: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type, ["batch", *sizes])


def _find_reference_row(
    builder: GraphBuilder, index: str, machine_ids: MachineIds
) -> tuple[str, str]:
    """Return each machine's row among the references, or 0, and whether `index` is valid.

    Gather never sees `index`, since it wraps a negative one and checks no bounds on a GPU.
    """
    valid_indices = [number for number, name in enumerate(machine_ids) if name]
    one_hot = builder.encode_one_hot(index, valid_indices)
    rows = builder.add_node("Mul", one_hot, np.arange(len(valid_indices), dtype=np.float32))
    row = builder.add_node("ReduceMax", rows, axes=[1], keepdims=0)
    return builder.cast_to_int32(row), builder.is_any_set(one_hot)


def _insert_speed(builder: GraphBuilder, reference: str, column: int) -> str:
    """Apply `Model.get_reference` to each row. A NaN or a value beyond `MAX_SPEED` is unknown."""
    speed = builder.reshape("speed", [-1, 1])
    stored_speed, stored_change = (
        builder.slice_axis(reference, 1, index, index + 1) for index in (column, column + 1)
    )
    is_known = builder.is_at_most(builder.add_node("Abs", speed), MAX_SPEED)
    is_used = builder.add_node("Less", builder.add_node("Where", is_known, stored_change, 0), 0)
    return builder.add_node(
        "Concat",
        builder.slice_axis(reference, 1, 0, column),
        builder.add_node("Where", is_used, speed, stored_speed),
        builder.add_node("Where", is_used, 0, stored_change),
        builder.slice_axis(reference, 1, column + 2),
        axis=1,
    )


def _check_probe_row(builder: GraphBuilder, model: Model) -> str:
    """Apply `probe.check_probe` to row 0. The result has the shape (1, 1)."""
    spectrogram = builder.slice_axis(_SOURCE_PREFIX + "spectrogram", 0, 0, 1)
    spectrum = builder.add_node("ReduceMean", spectrogram, axes=[2], keepdims=0)
    features = builder.slice_axis(_SOURCE_PREFIX + "features", 0, 0, 1)
    expected = np.concatenate([model.probe.spectrum, model.probe.features])
    tolerances = np.full_like(expected, model.probe.feature_tolerance)
    tolerances[: len(model.probe.spectrum)] = SPECTRUM_TOLERANCE
    actual = builder.add_node("Concat", spectrum, features, axis=1)
    errors = builder.add_node("Abs", builder.add_node("Sub", actual, expected))
    # Compared before the reduction, which could drop a NaN.
    passes = builder.cast_to_float(builder.add_node("Less", errors, tolerances))
    return builder.add_node("Greater", builder.add_node("ReduceMin", passes, axes=[1]), 0.5)


def _read_results(
    builder: GraphBuilder, score: str, details: str, checks: dict[ErrorCode, str]
) -> dict[str, str]:
    """Apply `results.read_result` to each row. Each result is float32, of shape (batch, 1)."""
    status, level_db, peak = (
        builder.slice_axis(details, 1, column, column + 1)
        for column in (DetailColumn.STATUS, DetailColumn.LEVEL_DB, DetailColumn.PEAK)
    )
    verdict_codes = [code for name, code in STATUS_CODES.items() if name.is_verdict]
    is_verdict = builder.is_any_set(builder.encode_one_hot(status, verdict_codes))
    finite_peak = builder.add_node("Where", builder.is_finite(peak), peak, 0)
    known_statuses = builder.encode_one_hot(status, STATUS_CODES.values())
    verdict_score = builder.add_node("Where", is_verdict, score, 0)
    checks = checks | {
        ErrorCode.INTEGER_SCALE: builder.is_at_most(finite_peak, limits.MAX_FLOAT_PEAK),
        ErrorCode.NON_FINITE_SAMPLES: builder.is_finite(level_db),
        ErrorCode.UNKNOWN_STATUS: builder.is_any_set(known_statuses),
        ErrorCode.NON_FINITE_SCORE: builder.is_finite(verdict_score),
    }
    last_code, *other_codes = sorted(checks, reverse=True)
    error_code = builder.add_node("Where", checks[last_code], ErrorCode.NONE, last_code)
    for code in other_codes:
        error_code = builder.add_node("Where", checks[code], error_code, code)

    is_valid = builder.add_node("Equal", error_code, ErrorCode.NONE)
    score = builder.add_node("Where", is_verdict, score, np.inf)
    precedes_error = builder.add_node("Less", status, ERROR_INDEX)
    status = builder.add_node("Where", precedes_error, status, builder.add_node("Add", status, 1))
    return {
        "score": builder.add_node("Where", is_valid, score, np.inf),
        "status": builder.add_node("Where", is_valid, status, ERROR_INDEX),
        "level_db": level_db,
        "error_code": error_code,
    }

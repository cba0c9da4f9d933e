"""The codes and metadata keys of a frozen model, as docs/serving.md gives them."""

import json
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from asd_edge import limits
from asd_edge.errors import ModelError
from asd_edge.model_file import onnx_container
from asd_edge.model_file.axes import select_axis
from asd_edge.model_file.model import Model
from asd_edge.status import STATUS_CODES, Status

FROZEN_FORMAT_VERSION = 1
ERROR_INDEX = 8
"""The `status` output of `error`. It is fixed, so that a new status changes no other's index."""
_GRAPH_STATUSES = sorted(STATUS_CODES, key=STATUS_CODES.__getitem__)
STATUSES = (*_GRAPH_STATUSES[:ERROR_INDEX], Status.ERROR, *_GRAPH_STATUSES[ERROR_INDEX:])
"""Indexed by the `status` output."""

MachineIds = Sequence[str | None]
"""Indexed by the `machine_index` input. None is the index of a machine that was removed."""


class ErrorCode(IntEnum):
    """The `error_code` output. Where several apply, it is the lowest."""

    NONE = 0
    SELF_TEST = 1
    MACHINE_INDEX = 2
    INTEGER_SCALE = 3
    NON_FINITE_SAMPLES = 4
    UNKNOWN_STATUS = 5
    NON_FINITE_SCORE = 6


_ERROR_MESSAGES = {
    ErrorCode.NONE: "",
    ErrorCode.SELF_TEST: (
        "the runtime's result for a known clip is wrong, as under TF32; start it with "
        "NVIDIA_TF32_OVERRIDE=0, an empty engine cache and no reduced-precision option"
    ),
    ErrorCode.MACHINE_INDEX: "machine_index is not the index of a machine in machine_ids",
    ErrorCode.INTEGER_SCALE: (
        f"the audio's peak is above {limits.MAX_FLOAT_PEAK:g}, where full scale is 1; divide "
        "int16 samples by 32768"
    ),
    ErrorCode.NON_FINITE_SAMPLES: "the audio contains NaN or infinity",
    ErrorCode.UNKNOWN_STATUS: "the runtime gave an unknown status",
    ErrorCode.NON_FINITE_SCORE: "the runtime gave a score that is not finite",
}


class ServedMachines(NamedTuple):
    machine_type: str
    machine_ids: MachineIds
    """Empty for a model without the input `machine_index`."""


def select_speed_ranges(model: Model, machine_ids: MachineIds) -> dict[str, tuple[float, float]]:
    """Return the range of each of `machine_ids` that has speeds. Any adds the input `speed`."""
    return {name: speeds for name, speeds in model.speed_ranges.items() if name in machine_ids}


def build_metadata(model: Model, machine_ids: MachineIds, has_index_input: bool) -> dict[str, str]:
    machines = (
        {"asd_edge.machine_ids": json.dumps(machine_ids)}
        if has_index_input
        else {"asd_edge.machine_id": str(machine_ids[0])}
    )
    if speed_ranges := select_speed_ranges(model, machine_ids):
        machines["asd_edge.speed_ranges"] = json.dumps(speed_ranges)
    axis_id = "" if has_index_input else str(machine_ids[0])
    channel = select_axis(model.spec.audio_format, axis_id).channel
    return {
        onnx_container.FROZEN_VERSION_KEY: str(FROZEN_FORMAT_VERSION),
        "asd_edge.machine_type": model.spec.machine_type,
        "asd_edge.sample_rate": str(model.spec.sample_rate),
        "asd_edge.window_samples": str(model.spec.window_samples),
        "asd_edge.channel": str(channel),
        **machines,
        "asd_edge.statuses": json.dumps([status.value for status in STATUSES]),
        "asd_edge.errors": json.dumps([_ERROR_MESSAGES[code] for code in ErrorCode]),
        "asd_edge.provenance": json.dumps(model.provenance),
    }


def read_served_machines(path: Path) -> ServedMachines | None:
    """Return the machines of the frozen model at `path`, or None if it is any other file."""
    if path.stat().st_size > 2 * limits.MAX_MODEL_BYTES:
        return None
    try:
        metadata = onnx_container.read_metadata(path.read_bytes())
        if metadata[onnx_container.FROZEN_VERSION_KEY] != str(FROZEN_FORMAT_VERSION):
            return None
        machine_ids = json.loads(metadata.get("asd_edge.machine_ids", "[]"))
        return ServedMachines(metadata["asd_edge.machine_type"], list(machine_ids))
    except (ModelError, KeyError, TypeError, ValueError):
        return None

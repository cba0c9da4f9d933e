"""Anomalous sound detection for machines, from one ONNX file."""

import importlib
from typing import TYPE_CHECKING

from asd_edge.errors import AsdEdgeError
from asd_edge.status import Status

if TYPE_CHECKING:
    from asd_edge.audio.tables.options import TableOptions
    from asd_edge.audio.velocity import measure_velocity
    from asd_edge.calibration.teaching import enroll, set_false_flag_rate
    from asd_edge.commissioning.data_validation import check
    from asd_edge.commissioning.learning import learn
    from asd_edge.gateway.stream import Stream
    from asd_edge.runtime.results import Result
    from asd_edge.runtime.scorer import Scorer

__version__ = "0.3.0"
__all__ = [
    "AsdEdgeError",
    "Result",
    "Scorer",
    "Status",
    "Stream",
    "TableOptions",
    "check",
    "enroll",
    "learn",
    "measure_velocity",
    "set_false_flag_rate",
]

# Imported on first use, so that `asd-edge --help` does not wait for numpy.
_MODULE_BY_NAME = {
    "Result": "runtime.results",
    "Scorer": "runtime.scorer",
    "Stream": "gateway.stream",
    "TableOptions": "audio.tables.options",
    "check": "commissioning.data_validation",
    "enroll": "calibration.teaching",
    "learn": "commissioning.learning",
    "measure_velocity": "audio.velocity",
    "set_false_flag_rate": "calibration.teaching",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'asd_edge' has no attribute {name!r}")
    return getattr(importlib.import_module(f"asd_edge.{_MODULE_BY_NAME[name]}"), name)

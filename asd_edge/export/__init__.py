"""From a checkpoint to one ONNX file."""

from asd_edge.export.pipeline import export

__all__ = ["export"]

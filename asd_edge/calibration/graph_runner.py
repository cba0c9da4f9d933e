"""Running the exported graph on the CPU, so that fitting does not reimplement its arithmetic."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from asd_edge.audio.samples import Floats
from asd_edge.calibration.graph_editing import extract_subgraph, read_constant
from asd_edge.engines import sessions
from asd_edge.engines.loader import open_cpu_engine


class GraphRunner:
    """Runs the serialized ONNX model `content`. Its session is created on first use."""

    def __init__(self, content: bytes, gmac: float, threads: int | None = None) -> None:
        self._content, self._gmac, self._threads = content, gmac, threads

    @cached_property
    def _engine(self) -> Any:
        return open_cpu_engine(self._content, self._gmac, self._threads)

    @cached_property
    def reference_width(self) -> int:
        return _get_tensor_width(self._engine.session.get_inputs(), "reference")

    @cached_property
    def band_count(self) -> int:
        return _get_tensor_width(self._engine.session.get_outputs(), "spectrogram")

    @cached_property
    def feature_count(self) -> int:
        return _get_tensor_width(self._engine.session.get_outputs(), "features")

    def get_constant(self, name: str) -> Floats:
        return read_constant(self._content, name)

    def run(self, samples: Floats, reference: Floats, *outputs: str) -> list[Floats]:
        """Return the named `outputs` for one window of `samples`, without the batch axis."""
        batches = self._engine.run(samples[None], reference[None], list(outputs))
        return [batch[0] for batch in batches]

    def create_subgraph_session(
        self, inputs: Sequence[str], outputs: Sequence[str], constants: Sequence[str] = ()
    ) -> Any:
        """Return a session that computes `outputs` from `inputs`. Runs may override `constants`."""
        return sessions.create_session(extract_subgraph(self._content, inputs, outputs, constants))


def _get_tensor_width(tensors: Sequence[Any], name: str) -> int:
    return next(int(tensor.shape[1]) for tensor in tensors if tensor.name == name)

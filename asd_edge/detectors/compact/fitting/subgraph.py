"""Running the part of the graph that follows `features`, so that its arithmetic is written once."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.calibration.graph_runner import GraphRunner

# Small, since the graph expands each window over every mode and speed.
_BATCH_SIZE = 8


class FeatureSubgraph:
    """The subgraph from `features` and `reference` to `output_name`. It is loaded on first use."""

    def __init__(self, graph: GraphRunner, output_name: str, constant_names: Sequence[str]) -> None:
        self._graph, self._output_name, self._constant_names = graph, output_name, constant_names

    def compute_output(
        self, features: Floats, reference: Floats, constants: Mapping[str, Floats]
    ) -> Floats:
        """Return the output for each row of `features`. `constants` override the graph's."""
        inputs = {"reference": reference[None], **constants}
        batches = np.array_split(features, math.ceil(len(features) / _BATCH_SIZE))
        outputs = [self._session.run(None, {"features": batch, **inputs})[0] for batch in batches]
        return np.concatenate(outputs)

    @cached_property
    def _session(self) -> Any:
        return self._graph.create_subgraph_session(
            ["features", "reference"], [self._output_name], self._constant_names
        )

"""Building a model from a graph template and fitted machines."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from asd_edge import __version__
from asd_edge.audio.samples import Floats
from asd_edge.calibration.graph_editing import replace_constants, scale_input
from asd_edge.calibration.graph_runner import GraphRunner
from asd_edge.calibration.methods import get_method_class, load_method
from asd_edge.calibration.methods.base import FitMethod, FitResult
from asd_edge.calibration.sample_rate import accept_source_rate
from asd_edge.engines import probe
from asd_edge.model_file.model import Calibration, Model, ModelSpec, Probe
from asd_edge.model_file.versions import create_timestamp


@dataclass(frozen=True)
class GraphTemplate:
    """A model's graph and metadata, before any machine is fitted."""

    graph: bytes
    spec: ModelSpec
    band_hz: Floats
    calibration: Calibration
    """Its `tunables` are overrides: an absent key takes the method's default."""
    provenance: dict[str, Any]

    @classmethod
    def from_model(cls, model: Model) -> "GraphTemplate":
        calibration = load_method(model).calibration  # Sets every key, so no default applies.
        return cls(model.graph, model.spec, model.band_hz, calibration, model.provenance)

    def create_method(self) -> FitMethod[Any, Any]:
        """Return the fit method. It uses one thread, since callers process windows in parallel."""
        method_class, overrides = (
            get_method_class(self.calibration.method),
            self.calibration.tunables,
        )
        values = method_class.config_schema.select(overrides).decode(overrides)
        tunables = method_class.config_class(**values)
        return method_class(
            self.graph, self.spec, self.band_hz, self.calibration, tunables, threads=1
        )

    def with_provenance(self, **entries: Any) -> "GraphTemplate":
        return replace(self, provenance=self.provenance | entries)

    def with_full_scale(self, full_scale: float) -> "GraphTemplate":
        """Return a copy whose graph maps the sample value `full_scale` to 1.

        The division is in the graph, so that every runtime applies it without reading `spec`.
        """
        if full_scale == self.spec.full_scale:
            return self
        graph = scale_input(self.graph, "audio", self.spec.full_scale / full_scale)
        return replace(self, graph=graph, spec=replace(self.spec, full_scale=full_scale))

    def with_source_rate(self, source_rate: float) -> "GraphTemplate":
        """Return a copy that accepts recordings at `source_rate` Hz, even below its own rate."""
        audio_format = accept_source_rate(self.spec.audio_format, source_rate)
        return replace(self, spec=replace(self.spec, min_sample_rate=audio_format.min_sample_rate))

    def build_model(self, fitted: FitResult) -> Model:
        """Return the model of `fitted`."""
        graph = replace_constants(self.graph, fitted.constants)
        reference = next(iter(fitted.machines.values())).reference
        return Model(
            graph=graph,
            spec=fitted.narrow_spec(self.spec, self.band_hz),
            band_hz=self.band_hz,
            probe=_build_probe(graph, self.spec, reference, self.provenance["precision"] == "fp32"),
            calibration=fitted.calibration,
            machines=fitted.machines,
            provenance=self.provenance | {"exported": create_timestamp(), "asd_edge": __version__},
        )


def _build_probe(graph: bytes, spec: ModelSpec, reference: Floats, is_float32: bool) -> Probe:
    """Return the test signal, expected outputs and tolerance that an engine checks on loading."""
    probe_signal = probe.synthesize_probe_signal() * np.float32(spec.full_scale)
    window = probe.build_probe_window(probe_signal, spec.window_samples)[0]
    spectrogram, features = GraphRunner(graph, spec.gmac).run(
        window, reference, "spectrogram", "features"
    )
    relative_tolerance = 0.01 if is_float32 else 0.05
    # Capped at 40 dB: a 100 dB feature is no less exact, and must not set the tolerance for all.
    tolerance = relative_tolerance * min(float(np.abs(features).max()), 40)
    return Probe(probe_signal, spectrogram.mean(axis=1), features, tolerance)

"""The read-only inputs that every fitting step shares."""

import math
from dataclasses import dataclass

from asd_edge import limits
from asd_edge.audio.samples import Floats
from asd_edge.calibration.graph_runner import GraphRunner
from asd_edge.detectors.compact.feature_layout import FeatureLayout
from asd_edge.detectors.compact.fitting.config import CompactFitConfig
from asd_edge.detectors.compact.fitting.masks import MASK_TENSORS, Masks
from asd_edge.detectors.compact.fitting.mode_templates import TEMPLATE_TENSORS, ModeTemplates
from asd_edge.detectors.compact.fitting.reference_builder import ReferenceBuilder
from asd_edge.detectors.compact.fitting.slots import SlotBuilder
from asd_edge.detectors.compact.fitting.subgraph import FeatureSubgraph
from asd_edge.detectors.compact.speed_ratio import SpeedComparator
from asd_edge.model_file.model import ModelSpec


@dataclass(frozen=True)
class FitContext:
    """A config, and the objects that follow from it and from one graph. It has no fitted state."""

    config: CompactFitConfig
    window_seconds: float
    layout: FeatureLayout
    mode_templates: ModeTemplates
    masks: Masks
    reference_builder: ReferenceBuilder
    score_subgraph: FeatureSubgraph

    @classmethod
    def from_graph(
        cls, graph: GraphRunner, config: CompactFitConfig, spec: ModelSpec, band_hz: Floats
    ) -> "FitContext":
        layout = FeatureLayout(graph.band_count, spec.sample_rate)
        mode_templates = ModeTemplates(graph, layout, config)
        masks = Masks(layout, config, spec.window_seconds)
        comparator = SpeedComparator(layout, band_hz)
        slot_builder = SlotBuilder(masks, mode_templates, comparator, config.distance_margin)
        return cls(
            config,
            spec.window_seconds,
            layout,
            mode_templates,
            masks,
            ReferenceBuilder(layout, config, mode_templates, slot_builder),
            FeatureSubgraph(graph, "score", [*TEMPLATE_TENSORS, *MASK_TENSORS]),
        )

    @property
    def min_window_count(self) -> int:
        """The number of windows that is required to estimate a scale."""
        count_for_duration = math.ceil(limits.MIN_NORMAL_SECONDS / self.window_seconds)
        return max(limits.MIN_NORMAL_WINDOWS, count_for_duration)

"""The method `views`, with which the first `compact` models of format version 2 were fitted.

It supports what needs no new reference: explaining, marking faults and moving thresholds.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.calibration.methods.base import FitMethod, FitResult
from asd_edge.calibration.profiles import compute_band_profile
from asd_edge.calibration.thresholds import compute_logistic_quantile
from asd_edge.calibration.window_filter import WindowMeasurement
from asd_edge.detectors.compact.feature_layout import (
    RATE_STEPS,
    FeatureGroup,
    FeatureLayout,
    StatusThresholds,
)
from asd_edge.detectors.compact.fitting.config import LIMIT_SCORE
from asd_edge.detectors.compact.fitting.features import CompactTrainingWindows, WindowFeatures
from asd_edge.detectors.compact.fitting.schema import MACHINE_PARAMETERS_SCHEMA
from asd_edge.detectors.compact.fitting.subgraph import FeatureSubgraph
from asd_edge.errors import ModelError
from asd_edge.model_file.layout import SignalBounds
from asd_edge.model_file.model import DEFAULT_FALSE_FLAG_RATE, Machine
from asd_edge.schema import FINITE_FLOAT, INTEGER, TABLE, Key, Schema

VIEWS_BIN_WEIGHTS_TENSOR = "cell_weights"
# The keys of `calibration.tunables` that are still read.
_MAX_THRESHOLD_INCREASE, _TAIL_WINDOWS = (
    Key("most_raise", FINITE_FLOAT),
    Key("tail_windows", INTEGER),
)
_CANNOT_ENROLL_MESSAGE = (
    "this compact model (method 'views') still scores, but cannot enrol. Make a new model with "
    "`asd-edge learn --out NEW.onnx` from all normal recordings, including those that were "
    "enrolled, repeat any `mark` and `threshold` on it, and enrol into that"
)


class ViewsLayout(FeatureLayout):
    """The features, and the `centres`, `scales` and `baselines`, of such a model."""

    @property
    def envelope_centres_hz(self) -> list[float]:
        """Four bands, and then the minimum over them, which is given the middle frequency."""
        centres = np.geomspace(min(1200, 0.15 * self.sample_rate), 0.35 * self.sample_rate, 4)
        return [*centres, float(np.median(centres))]

    @cached_property
    def shapes(self) -> dict[FeatureGroup, tuple[int, int]]:
        return super().shapes | {
            FeatureGroup.SPEED: (0, 1),
            FeatureGroup.MISSING_LINE: (0, RATE_STEPS),
        }

    @property
    def line_gates(self) -> slice:
        return slice(self.feature_bins.stop, self.feature_bins.stop)

    @property
    def head_width(self) -> int:
        return int(self.bounds.stop)


class _UnchangedTunables(Schema):
    """Passes every stored key through, since nothing is fitted with them."""

    def encode(self, instance: object) -> dict[str, Any]:
        return dict(TABLE.decode(instance))

    def decode(self, stored: Mapping[str, Any], *, allow_unknown: bool = False) -> dict[str, Any]:
        for key in (_MAX_THRESHOLD_INCREASE, _TAIL_WINDOWS):
            key.read(stored)
        return dict(stored)


class ViewsMethod(FitMethod[dict[str, Any], WindowFeatures]):
    name = "views"
    config_class = dict
    config_schema = _UnchangedTunables()

    @cached_property
    def unbounded_reference(self) -> Floats:
        row = np.ones(self.graph.reference_width, np.float32)
        # These graphs compare 1 - correlation with the first of `StatusThresholds`.
        bounds = (*SignalBounds(), *StatusThresholds(repeat_ceiling=-1))
        row[: 1 + len(bounds)] = 0, *bounds
        return row

    def extract_features(self, samples: Floats) -> WindowMeasurement[WindowFeatures]:
        details, features, spectrogram = self.graph.run(
            samples, self.unbounded_reference, "details", "features", "spectrogram"
        )
        profile = compute_band_profile(spectrogram, self.spec.sample_rate / self.spec.hop_samples)
        return WindowMeasurement.from_details(
            details, WindowFeatures(features, profile, details[-1])
        )

    def check_enrolment_support(self) -> None:
        raise ModelError(_CANNOT_ENROLL_MESSAGE)

    def fit(
        self,
        machines: Mapping[str, CompactTrainingWindows],
        auxiliary_machines: Sequence[CompactTrainingWindows] = (),
    ) -> FitResult:
        raise ModelError(_CANNOT_ENROLL_MESSAGE)

    def enroll_machine(
        self,
        training_windows: CompactTrainingWindows,
        existing_machine: Machine | None,
        peer_machines: Sequence[Machine],
        replaced_machine: Machine | None = None,
    ) -> Machine:
        raise ModelError(_CANNOT_ENROLL_MESSAGE)

    def compute_thresholds(
        self, machines: Sequence[Machine], false_flag_rate: float
    ) -> list[float]:
        return [self._compute_threshold(machine, false_flag_rate) for machine in machines]

    def compute_scores(self, features: Floats, level_db: Floats, machine: Machine) -> Floats:
        return self._score_subgraph.compute_output(features, machine.reference, {})

    def get_held_out_scores(self, machine: Machine) -> Floats:
        scores: Floats = MACHINE_PARAMETERS_SCHEMA.keys["held_out_scores"].read(
            machine.stats.arrays
        )
        return scores

    def _compute_threshold(self, machine: Machine, rate: float) -> float:
        """Return the logistic quantile, moved towards the held-out quantile as data allow."""
        scores, threshold = self.get_held_out_scores(machine), compute_logistic_quantile(rate)
        observed, at_default_rate = np.quantile(scores, [1 - rate, 1 - DEFAULT_FALSE_FLAG_RATE])
        if rate > DEFAULT_FALSE_FLAG_RATE:
            headroom = max(LIMIT_SCORE - at_default_rate, 0) * DEFAULT_FALSE_FLAG_RATE / rate
            threshold = min(threshold, observed + headroom)
        increase = np.clip(observed - threshold, 0, _MAX_THRESHOLD_INCREASE.read(self.config))
        tail_count = max(len(scores) * rate - 1, 0)
        weight = tail_count / (tail_count + _TAIL_WINDOWS.read(self.config))
        return float(threshold + weight * increase)

    @cached_property
    def _score_subgraph(self) -> FeatureSubgraph:
        return FeatureSubgraph(self.graph, "score", ())

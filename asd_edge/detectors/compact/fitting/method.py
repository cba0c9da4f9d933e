"""The compact detector's `FitMethod`: it connects a model file to the fitting functions."""

import copy
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.calibration.methods.base import FitMethod, FitResult
from asd_edge.calibration.profiles import compute_band_profile
from asd_edge.calibration.window_filter import Rejection, WindowMeasurement, log_rejections
from asd_edge.detectors.compact.feature_layout import (
    REPEAT_CORRELATION_COLUMN,
    FeatureGroup,
    FeatureLayout,
    StatusThresholds,
)
from asd_edge.detectors.compact.fitting import migration
from asd_edge.detectors.compact.fitting.config import LIMIT_SCORE, CompactFitConfig
from asd_edge.detectors.compact.fitting.context import FitContext
from asd_edge.detectors.compact.fitting.features import (
    CompactTrainingWindows,
    WindowFeatures,
    compute_mean_spectrum,
)
from asd_edge.detectors.compact.fitting.fleet_fit import MachineFit, fit_fleet
from asd_edge.detectors.compact.fitting.held_out import CrossFitter
from asd_edge.detectors.compact.fitting.incremental_fit import IncrementalFitter
from asd_edge.detectors.compact.fitting.mode_templates import WHITENING_TENSOR, ModeTemplates
from asd_edge.detectors.compact.fitting.parameters import MachineParameters
from asd_edge.detectors.compact.fitting.reference_builder import ReferenceBuilder
from asd_edge.detectors.compact.fitting.schema import COMPACT_CONFIG_SCHEMA
from asd_edge.detectors.compact.fitting.threshold import compute_threshold
from asd_edge.model_file.layout import SignalBounds, SpeedColumns
from asd_edge.model_file.model import Calibration, Machine
from asd_edge.parallel import limit_blas_threads
from asd_edge.shared_constants import MAX_SPEED

_DISTANCE_ROUNDING_ERROR = 0.005
# A type with fewer windows also takes this many from each machine of another type.
_SELF_SUFFICIENT_WINDOW_COUNT, _AUXILIARY_WINDOW_COUNT = 300, 32
_log = logging.getLogger(__name__)


class CompactMethod(FitMethod[CompactFitConfig, WindowFeatures]):
    name = "compact"
    config_class = CompactFitConfig
    config_schema = COMPACT_CONFIG_SCHEMA

    @cached_property
    def context(self) -> FitContext:
        return FitContext.from_graph(self.graph, self.config, self.spec, self.band_hz)

    @property
    def layout(self) -> FeatureLayout:
        return self.context.layout

    @property
    def mode_templates(self) -> ModeTemplates:
        return self.context.mode_templates

    @property
    def reference_builder(self) -> ReferenceBuilder:
        return self.context.reference_builder

    @property
    def min_window_count(self) -> int:
        return self.context.min_window_count

    @cached_property
    def unbounded_reference(self) -> Floats:
        return self.layout.build_reference(SignalBounds(), StatusThresholds())

    def with_calibration(self, calibration: Calibration) -> "CompactMethod":
        """Return a copy with another false flag rate. It shares the sessions."""
        method = copy.copy(self)
        method.calibration, method.context = calibration, self.context
        return method

    def extract_features(self, samples: Floats) -> WindowMeasurement[WindowFeatures]:
        row = self.unbounded_reference
        details, features, spectrogram = self.graph.run(
            samples, row, "details", "features", "spectrogram"
        )
        profile = compute_band_profile(spectrogram, self.spec.sample_rate / self.spec.hop_samples)
        return WindowMeasurement.from_details(
            details,
            WindowFeatures(features, profile, 1 - details[REPEAT_CORRELATION_COLUMN]),
        )

    def count_auxiliary_windows(self, window_count: int) -> int:
        return _AUXILIARY_WINDOW_COUNT * (window_count < _SELF_SUFFICIENT_WINDOW_COUNT)

    @limit_blas_threads()
    def fit(
        self,
        machines: Mapping[str, CompactTrainingWindows],
        auxiliary_machines: Sequence[CompactTrainingWindows] = (),
        *,
        suppress_warnings: bool = False,
    ) -> FitResult:
        builder, rate = self.reference_builder, self.calibration.false_flag_rate
        spectra = map(compute_mean_spectrum, machines.values())
        band_count = max(map(builder.count_occupied_bands, spectra))
        fit_whitening = partial(self.mode_templates.fit_whitening, band_count=band_count)
        all_fits, whitening = fit_fleet(
            [*machines.values(), *auxiliary_machines],
            [],
            CrossFitter(self.context, fit_whitening),
        )
        fits = dict(zip(machines, all_fits, strict=False))
        if not suppress_warnings:
            self._log_excluded_windows(list(fits.values()))
        constants = self.mode_templates.build_constants(whitening)
        return FitResult(
            machines={
                name: builder.build_machine(
                    fit.parameters, fit.fitted_windows, None, whitening, rate
                )
                for name, fit in fits.items()
            },
            calibration=self.calibration,
            constants=constants | self.context.masks.constants,
            occupied_band_count=band_count,
            window_assignments={
                name: fit.assignments for name, fit in fits.items() if fit.assignments
            },
        )

    def fit_and_score(
        self, training_windows: CompactTrainingWindows, features: Floats
    ) -> tuple[Floats, float]:
        """Return the scores of `features`, and the threshold, in a fit to `training_windows`."""
        result = self.fit({"": training_windows}, suppress_warnings=True)
        machine = result.machines[""]
        return self._compute_scores(features, machine, result.constants), machine.threshold

    @limit_blas_threads()
    def enroll_machine(
        self,
        training_windows: CompactTrainingWindows,
        existing_machine: Machine | None,
        peer_machines: Sequence[Machine],
        replaced_machine: Machine | None = None,
    ) -> Machine:
        whitening = self.graph.get_constant(WHITENING_TENSOR)
        peers = [self.read_parameters(machine) for machine in peer_machines]
        fitter = IncrementalFitter(self.context, whitening, peers)
        if existing_machine is None:
            fit, old_stats = fitter.fit_new_machine(training_windows), None
        else:
            fit = fitter.add_windows(self.read_parameters(existing_machine), training_windows)
            old_stats = existing_machine.stats
        self._log_excluded_windows([fit])
        rate = self.calibration.false_flag_rate
        return self.reference_builder.build_machine(
            fit.parameters, fit.fitted_windows, old_stats, whitening, rate
        )

    def compute_thresholds(
        self, machines: Sequence[Machine], false_flag_rate: float
    ) -> list[float]:
        return [compute_threshold(self.get_held_out_scores(m), false_flag_rate) for m in machines]

    def compute_scores(self, features: Floats, level_db: Floats, machine: Machine) -> Floats:
        return self._compute_scores(features, machine, {})

    def build_features(self, windows: CompactTrainingWindows) -> Floats:
        features, speeds = windows.features, [speed or 0 for speed in windows.speeds]
        features[:, self.layout.group_slices[FeatureGroup.SPEED]] = np.outer(speeds, [1, -1])
        return features

    def get_held_out_scores(self, machine: Machine) -> Floats:
        return self.read_parameters(machine).held_out_scores

    def includes_enrolment(self, old_machine: Machine, new_machine: Machine) -> bool:
        # A window in which the machine is off leaves no digest, only its level.
        old, new = map(self.read_parameters, (old_machine, new_machine))
        has_off_level = new.off_level_db >= old.off_level_db
        return has_off_level and super().includes_enrolment(old_machine, new_machine)

    def migrate_machine(self, old_machine: Machine, new_machine: Machine | None) -> Machine | None:
        whitening = self.graph.get_constant(WHITENING_TENSOR)
        return migration.merge_machines(old_machine, new_machine, whitening, self.context)

    def estimate_rounding_error(self, machine: Machine) -> float:
        spans = [mode.limit - mode.centre for mode in self.read_parameters(machine).modes]
        return _DISTANCE_ROUNDING_ERROR * LIMIT_SCORE / min(spans)

    @staticmethod
    def read_parameters(machine: Machine) -> MachineParameters:
        return MachineParameters.from_machine(machine)

    def _compute_scores(
        self, features: Floats, machine: Machine, constants: Mapping[str, Floats]
    ) -> Floats:
        """Return each score at the nearest speed that has a verdict. Speed 0 selects all modes."""
        columns = SpeedColumns(*machine.reference[self.layout.speed_columns])
        bins, features = self.layout.group_slices[FeatureGroup.SPEED], features.copy()
        speeds = features[:, bins.start, None]
        covered_speeds = speeds.clip(columns.min_speed, columns.max_speed)
        features[:, bins] = np.where(speeds > 0, covered_speeds * [1, -1], -MAX_SPEED)
        return self.context.score_subgraph.compute_output(features, machine.reference, constants)

    def _log_excluded_windows(self, fits: Sequence[MachineFit]) -> None:
        for fit in fits:
            if off_windows := fit.off_windows.windows:
                seconds = len(set(fit.off_windows.window_indices)) * self.spec.window_seconds
                _log.warning(
                    "learnt %g s as the machine being off, from %s",
                    seconds,
                    off_windows[0].location,
                )
        reason = "it stands out, as a fault would. If it is normal, enrol it"
        for fit in fits:
            log_rejections([Rejection(w.location, reason) for w in fit.rejected_windows.windows])

"""The methods of the papers' recipes: a reference is the mean of the features, or is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.calibration.methods.base import FitMethod, FitResult
from asd_edge.calibration.methods.cross_fitting import (
    NO_FOLD,
    BoolMask,
    assign_folds_by_group_count,
    cross_fit,
)
from asd_edge.calibration.methods.modes import Mode, decode_modes, encode_modes
from asd_edge.calibration.methods.schema import MEAN_CONFIG_SCHEMA
from asd_edge.calibration.profiles import build_profile_arrays, compute_band_profile
from asd_edge.calibration.sensor_filter import SensorMargins
from asd_edge.calibration.thresholds import FleetStats, ThresholdConfig
from asd_edge.calibration.training_windows import TrainingWindows, mask_non_overlapping
from asd_edge.calibration.window_filter import WindowMeasurement
from asd_edge.config import check_range
from asd_edge.errors import DataError
from asd_edge.limits import MIN_NORMAL_WINDOWS
from asd_edge.model_file.layout import ModeLayout, SignalBounds
from asd_edge.model_file.model import Machine, MachineStats

_DISTANCE_ROUNDING_ERROR = 0.01
# Only windows that a reference was fitted to have a median score this low.
_IN_SAMPLE_SCORE = -0.5


@dataclass(frozen=True)
class MeanFitConfig(ThresholdConfig, SensorMargins):
    gap_seconds: float = 5
    """Windows this near a held-out fold share its background noise, so are not fitted either."""
    min_mode_seconds: float = 12
    """Unused. Stored models have the key."""
    new_mode_score: float = 1.5
    """Unused. Stored models have the key."""
    max_merge_score: float = 3
    """Enrolled windows whose median score exceeds this are rejected."""
    outlier_score: float = 5
    """An enrolled window that scores above this is excluded from the mode's mean."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 0, 3600, "gap_seconds", "min_mode_seconds")


class MeanWindowFeatures(NamedTuple):
    """The values that fitting needs from one window."""

    features: Floats
    profile: Floats


class Scale(NamedTuple):
    """Converts a mode's distances: score = (distance - centre) / spread."""

    centre: float
    spread: float


MeanTrainingWindows = TrainingWindows[MeanWindowFeatures]
MeanConfig = TypeVar("MeanConfig", bound=MeanFitConfig)


class MeanMethod(FitMethod[MeanConfig, MeanWindowFeatures], Generic[MeanConfig]):
    """A mode's reference is the mean of its windows' features."""

    name = "mean"
    config_class: ClassVar[type[Any]] = MeanFitConfig
    config_schema = MEAN_CONFIG_SCHEMA

    @cached_property
    def unbounded_reference(self) -> Floats:
        row = np.ones(self.graph.reference_width, np.float32)
        row[self._layout.bounds] = SignalBounds()
        return row

    def extract_features(self, samples: Floats) -> WindowMeasurement[MeanWindowFeatures]:
        details, features, spectrogram = self.graph.run(
            samples, self.unbounded_reference, "details", "features", "spectrogram"
        )
        profile = compute_band_profile(spectrogram, self.spec.sample_rate / self.spec.hop_samples)
        return WindowMeasurement.from_details(details, MeanWindowFeatures(features, profile))

    def fit(
        self,
        machines: Mapping[str, MeanTrainingWindows],
        auxiliary_machines: Sequence[MeanTrainingWindows] = (),
    ) -> FitResult:
        modes = {machine_id: self._fit_mode(windows) for machine_id, windows in machines.items()}
        fleet_stats = self._compute_fleet_stats(list(modes.values()))
        fitted_machines = {}
        for machine_id, mode in modes.items():
            scale = Scale(*fleet_stats.estimate_scale(mode.held_out_distances))
            fitted_machines[machine_id] = self._build_machine(
                [mode], [scale], machines[machine_id], None, fleet_stats
            )
        return FitResult(fitted_machines, self.calibration)

    def enroll_machine(
        self,
        training_windows: MeanTrainingWindows,
        existing_machine: Machine | None,
        peer_machines: Sequence[Machine],
        replaced_machine: Machine | None = None,
    ) -> Machine:
        if existing_machine is None:
            donors = [*peer_machines, *filter(None, [replaced_machine])]
            mode, scale = self._fit_new_machine_mode(training_windows, donors)
            modes, kept_scales, old_stats = [mode], [scale], None
        else:
            modes, kept_scales = self._add_windows(training_windows, existing_machine)
            old_stats = existing_machine.stats
        fleet_stats = self._compute_fleet_stats([*_decode_all_modes(peer_machines), *modes])
        # An enrolled machine may differ from the fleet in kind or microphone, so its centre is not
        # shrunk towards the fleet's.
        scales = [
            scale
            or Scale(*fleet_stats.estimate_scale(mode.held_out_distances, shrink_to_fleet=False))
            for mode, scale in zip(modes, kept_scales, strict=True)
        ]
        return self._build_machine(modes, scales, training_windows, old_stats, fleet_stats)

    def compute_thresholds(
        self, machines: Sequence[Machine], false_flag_rate: float
    ) -> list[float]:
        fleet_stats = self._compute_fleet_stats(_decode_all_modes(machines))
        return [
            fleet_stats.compute_threshold(
                self._get_held_out_scores_by_mode(machine), false_flag_rate
            )
            for machine in machines
        ]

    def compute_scores(self, features: Floats, level_db: Floats, machine: Machine) -> Floats:
        _, scores = self._compute_mode_scores(features, machine)
        return np.asarray(scores.min(axis=0))

    def get_held_out_scores(self, machine: Machine) -> Floats:
        return np.concatenate(self._get_held_out_scores_by_mode(machine))

    def estimate_rounding_error(self, machine: Machine) -> float:
        # A noiseless signal has a tiny spread, which magnifies the rounding error of a distance.
        return _DISTANCE_ROUNDING_ERROR / min(scale.spread for scale in self._read_scales(machine))

    def _build_reference(self, mean: Floats, given_reference: Floats | None = None) -> Floats:
        """Return the part of the row that the graph compares the features with."""
        return mean

    def _fit_mode(self, windows: MeanTrainingWindows) -> Mode:
        """Return one mode of all `windows`, with cross-fitted distances."""
        config, features, window_indices = self.config, windows.features, windows.window_indices
        eligible_mask = np.array([window.is_held_out for window in windows.windows])
        folds = assign_folds_by_group_count(window_indices, eligible_mask, config.fold_count)
        gap = int(config.gap_seconds / self.spec.window_seconds)

        def fit_reference(held_out_masks: list[BoolMask]) -> Floats:
            training_mask = ~held_out_masks[0]
            near_indices = window_indices[~training_mask, None] + np.arange(-gap, gap + 1)
            distant_mask = training_mask & ~np.isin(window_indices, near_indices)
            if 2 * distant_mask.sum() >= training_mask.sum():  # The gap may cost at most half.
                training_mask = distant_mask
            mean = features[training_mask].mean(axis=0)
            return self._build_reference(mean, windows.given_reference)

        (distances,) = cross_fit(
            [folds],
            config.fold_count,
            fit_reference,
            lambda reference, _, mask: self._compute_distances(features[mask], reference),
        )
        counted_mask = mask_non_overlapping(window_indices)
        return Mode(
            features.mean(axis=0),
            int(counted_mask.sum()),
            distances[(folds != NO_FOLD) & counted_mask][-config.max_held_out_distances :],
        )

    def _fit_new_machine_mode(
        self, windows: MeanTrainingWindows, donors: Sequence[Machine]
    ) -> tuple[Mode, Scale | None]:
        """Return a new machine's mode, and a donor's scale if its own would be biased.

        Windows that the network was trained on have distances that are too low. They are detected
        by an in-sample score against one of `donors`, whose distances are unbiased.
        """
        mode = self._fit_mode(windows)
        for donor in donors:
            _, scores = self._compute_mode_scores(windows.features, donor)
            median_scores = np.median(scores, axis=1)
            nearest_index = median_scores.argmin()
            donor_distances = decode_modes(donor.stats)[nearest_index].held_out_distances
            is_in_sample = median_scores.min() < _IN_SAMPLE_SCORE
            if is_in_sample and donor_distances.mean() > mode.held_out_distances.mean():
                scale = self._read_scales(donor)[nearest_index]
                return replace(mode, held_out_distances=donor_distances), scale
        return mode, None

    def _add_windows(
        self, windows: MeanTrainingWindows, machine: Machine
    ) -> tuple[list[Mode], list[Scale | None]]:
        """Return the modes and scales of `machine`, with `windows` merged into the nearest mode.

        A scale is None where there are enough new distances to estimate it again.
        """
        config, features, modes = self.config, windows.features, decode_modes(machine.stats)
        scales: list[Scale | None] = [*self._read_scales(machine)]
        distances, scores = self._compute_mode_scores(features, machine)
        nearest_index = int(np.argmin(np.median(scores, axis=1)))
        distances, scores = distances[nearest_index], scores[nearest_index]
        median_score = float(np.median(scores))
        counted_mask = mask_non_overlapping(windows.window_indices)
        if median_score > config.max_merge_score:
            raise DataError(
                f"the audio has a median score of {median_score:.1f}, above the maximum of "
                f"{config.max_merge_score:g}, so it is another operating mode. This model has one "
                "mode per machine, and merging the two would hide faults: enrol it under an ID of "
                "its own, or enrol all that is normal now with --forget"
            )
        can_estimate_scale = (
            counted_mask.sum() >= MIN_NORMAL_WINDOWS and median_score > _IN_SAMPLE_SCORE
        )
        modes[nearest_index] = modes[nearest_index].merge_windows(
            features[(scores <= config.outlier_score) & counted_mask],
            distances[counted_mask & can_estimate_scale],
            config.max_held_out_distances,
        )
        if can_estimate_scale:
            scales[nearest_index] = None
        return modes, scales

    def _build_machine(
        self,
        modes: Sequence[Mode],
        scales: Sequence[Scale],
        windows: MeanTrainingWindows,
        old_stats: MachineStats | None,
        fleet_stats: FleetStats,
    ) -> Machine:
        """Return the machine to store, with the statistics of `windows` merged into `old_stats`."""
        profiles = np.stack([observation.profile for observation in windows.observations])
        stats = windows.compute_stats(
            old_stats,
            window_count=sum(mode.window_count for mode in modes),
            held_out_window_count=sum(len(mode.held_out_distances) for mode in modes),
            mode_count=len(modes),
            arrays=encode_modes(modes) | build_profile_arrays(profiles, old_stats),
        )
        references = [self._build_reference(mode.mean, windows.given_reference) for mode in modes]
        bounds = self.config.compute_bounds(stats.min_levels)
        machine = Machine(self._layout.build_row(scales, references, bounds), stats)
        scores = self._get_held_out_scores_by_mode(machine)
        threshold = fleet_stats.compute_threshold(scores, self.calibration.false_flag_rate)
        return machine.with_threshold(threshold)

    def _compute_distances(self, features: Floats, reference: Floats) -> Floats:
        """Return the distance of each row of `features` to one mode's `reference`."""
        row = self._layout.build_row([Scale(0, 1)], [reference], SignalBounds())
        inputs = {"features": features, "reference": np.tile(row, (len(features), 1))}
        distances: Floats = self._distance_session.run(None, inputs)[0][:, 0]
        return distances

    def _compute_mode_scores(self, features: Floats, machine: Machine) -> tuple[Floats, Floats]:
        """Return the distances and the scores of `features`, each of shape (modes, windows)."""
        references = [self._build_reference(mode.mean) for mode in decode_modes(machine.stats)]
        distances = np.stack([self._compute_distances(features, row) for row in references])
        centres, spreads = np.array(self._read_scales(machine), np.float32).T[:, :, None]
        return distances, (distances - centres) / spreads

    def _compute_fleet_stats(self, modes: Sequence[Mode]) -> FleetStats:
        distances = [mode.held_out_distances for mode in modes]
        distances += [np.array(row, np.float32) for row in self.calibration.auxiliary_distances]
        return FleetStats(distances, self.config)

    def _read_scales(self, machine: Machine) -> list[Scale]:
        row, layout = machine.reference.tolist(), self._layout
        slot_scales = map(Scale, row[layout.centres], row[layout.spreads])
        return list(slot_scales)[: machine.stats.mode_count]

    def _get_held_out_scores_by_mode(self, machine: Machine) -> list[Floats]:
        pairs = zip(decode_modes(machine.stats), self._read_scales(machine), strict=True)
        return [(mode.held_out_distances - centre) / spread for mode, (centre, spread) in pairs]

    @property
    def _layout(self) -> ModeLayout:
        return ModeLayout(self.calibration.max_modes)

    @cached_property
    def _distance_session(self) -> Any:
        return self.graph.create_subgraph_session(["features", "reference"], ["distances"])


class FixedMethod(MeanMethod[MeanFitConfig]):
    """The recipe gives each reference, since the network's weights model the normal audio."""

    name = "fixed"
    can_enroll = False

    def _build_reference(self, mean: Floats, given_reference: Floats | None = None) -> Floats:
        return np.empty(0, np.float32) if given_reference is None else given_reference


def _decode_all_modes(machines: Sequence[Machine]) -> list[Mode]:
    return [mode for machine in machines for mode in decode_modes(machine.stats)]

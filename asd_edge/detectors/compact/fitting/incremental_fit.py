"""Enrolment: fitting parameters while the graph and its whitening stay fixed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.calibration.methods.cross_fitting import BoolMask
from asd_edge.calibration.speed_groups import group_by_speed, mask_standstills
from asd_edge.calibration.training_windows import TrainingWindows, mask_non_overlapping
from asd_edge.detectors.compact.fitting.config import LIMIT_SCORE
from asd_edge.detectors.compact.fitting.context import FitContext
from asd_edge.detectors.compact.fitting.features import (
    CompactTrainingWindows,
    compute_repeat_mismatch,
)
from asd_edge.detectors.compact.fitting.fleet_fit import MachineFit, fit_fleet, get_max_level_db
from asd_edge.detectors.compact.fitting.held_out import CrossFitter, fit_modes
from asd_edge.detectors.compact.fitting.labelled_windows import LabelledWindows
from asd_edge.detectors.compact.fitting.mode_discovery import discover_modes
from asd_edge.detectors.compact.fitting.mode_limits import fit_mode_limit
from asd_edge.detectors.compact.fitting.off_state import get_level_db, is_off_state
from asd_edge.detectors.compact.fitting.parameters import (
    MAX_HELD_OUT_VALUES,
    MachineParameters,
    ModeParameters,
    find_modes_near_speed,
)
from asd_edge.errors import DataError
from asd_edge.speeds import widen_speed_range


@dataclass(frozen=True)
class IncrementalFitter:
    context: FitContext
    whitening: Floats
    peers: Sequence[MachineParameters]
    """The model's other machines."""

    def fit_new_machine(self, windows: CompactTrainingWindows) -> MachineFit:
        """Return the fit of a machine that has only `windows`."""
        (fit,), _ = fit_fleet([windows], self.peers, self._cross_fitter)
        modes = tuple(replace(mode, is_enrolled=True) for mode in fit.parameters.modes)
        return fit._replace(parameters=replace(fit.parameters, modes=modes))

    def add_windows(
        self, parameters: MachineParameters, windows: CompactTrainingWindows
    ) -> MachineFit:
        """Return the fit of an existing machine's `parameters` with `windows` added."""
        off_mask = self._find_off_windows(parameters, windows)
        running_windows, off_windows = windows.select(~off_mask), windows.select(off_mask)
        off_level_db = max(get_max_level_db(off_windows), parameters.off_level_db)
        parameters = replace(parameters, off_level_db=off_level_db)
        if running_windows.windows:
            modes = parameters.modes
            for cluster, speed_range in self._iter_clusters(running_windows, parameters.has_speeds):
                modes = self._add_cluster(modes, cluster, speed_range, parameters.modes)
            mismatch = min(parameters.repeat_mismatch, compute_repeat_mismatch(running_windows))
            parameters = replace(parameters, modes=modes, repeat_mismatch=mismatch)
        return MachineFit(parameters, running_windows, off_windows, TrainingWindows([]))

    def _find_off_windows(
        self, parameters: MachineParameters, windows: CompactTrainingWindows
    ) -> BoolMask:
        if parameters.has_speeds:  # A lower speed can be as quiet as the off state.
            top_speed = max(mode.speed_range[1] for mode in parameters.modes if mode.speed_range)
            return mask_standstills(windows.speeds, top_speed)
        config, layout, features = self.context.config, self.context.layout, windows.features
        means = [mode.mean for mode in parameters.modes]
        quietest_mean = min(means, key=lambda mean: get_level_db(mean, layout))
        max_off_level_db = get_level_db(quietest_mean, layout) - config.off_drop_db / 2
        off_mask = get_level_db(features, layout) < max_off_level_db
        is_off = off_mask.any() and is_off_state(features[off_mask], quietest_mean, layout, config)
        return np.asarray(off_mask & is_off)

    def _iter_clusters(
        self, windows: CompactTrainingWindows, has_speeds: bool
    ) -> Iterator[tuple[LabelledWindows, tuple[float, float] | None]]:
        """Yield the windows of each operating mode, with their range of speeds if `has_speeds`."""
        groups = map(windows.select, group_by_speed(windows.speeds)) if has_speeds else [windows]
        for group in groups:
            labelled = discover_modes(group, self._cross_fitter, self.context.layout.modes)
            for mask in labelled.mode_masks:
                yield labelled.select_windows(mask), group.speed_range if has_speeds else None

    def _add_cluster(
        self,
        current_modes: Sequence[ModeParameters],
        cluster: LabelledWindows,
        speed_range: tuple[float, float] | None,
        old_modes: Sequence[ModeParameters],
    ) -> tuple[ModeParameters, ...]:
        """Return `current_modes` with `cluster` merged into the nearest mode, or as a new mode.

        It is measured against `old_modes`, which no cluster of this enrolment has changed.
        """
        context, config, modes = self.context, self.context.config, list(current_modes)
        distances = self._compute_distances(cluster.features, old_modes)
        medians = np.median(distances, axis=0)
        speed = sum(speed_range) / 2 if speed_range else None
        index = min(find_modes_near_speed(old_modes, speed), key=lambda index: medians[index])
        nearest, distances = old_modes[index], distances[:, index]
        median_score = float(np.median(nearest.compute_scores(distances)))
        has_free_slot = len(modes) < context.layout.modes or speed_range is not None
        if median_score > LIMIT_SCORE and not has_free_slot:
            raise DataError(
                f"the audio has a median score of {median_score:.0f}, so it is another operating "
                f"mode, and the model has no free slot for it (max_modes = {context.layout.modes}"
                "): enrol it under an ID of its own, or enrol all that is normal now with --forget"
            )
        counted_mask = mask_non_overlapping(cluster.window_indices)
        can_fit_limit = counted_mask.sum() >= context.min_window_count
        # Merging audio that the template rejects would blur it, and raise its limit for faults too.
        normal_distance = float(np.median(nearest.held_out_distances))
        max_distance = min(normal_distance + config.distance_margin, nearest.limit)
        is_new_speed = not _is_covered(speed_range, nearest)
        is_new_mode = is_new_speed or (has_free_slot and bool(medians[index] > max_distance))
        if is_new_mode:
            (held_out,) = self._cross_fitter.evaluate_fleet([cluster])
            # Among few windows, one outlier would raise the limit until it accepts any audio.
            max_inlier_distance = np.median(held_out.distances) + config.distance_margin / 2
            (mode,) = fit_modes(cluster, held_out.distances.clip(max=max_inlier_distance), context)
            mode, index = mode if can_fit_limit else mode.with_variation_of(nearest), len(modes)
            mode = replace(mode, speed_range=speed_range if is_new_speed else nearest.speed_range)
        else:
            inlier_mask = distances <= medians[index] + config.distance_margin
            mode = modes[index].merge_windows(
                cluster.features[inlier_mask],
                len(set(cluster.window_indices[inlier_mask])),
                distances[counted_mask & can_fit_limit],
            )
            mode = replace(mode, held_out_distances=mode.held_out_distances[-MAX_HELD_OUT_VALUES:])
        modes[index : index + 1] = [replace(mode, is_enrolled=True)]
        if can_fit_limit:
            all_modes = [*modes, *(mode for peer in self.peers for mode in peer.modes)]
            modes[index] = fit_mode_limit(
                modes[index],
                sum(mode.window_count for mode in all_modes),
                is_single_recording=is_new_mode and cluster.recording_count == 1,
                is_only_machine=not self.peers,
                config=config,
            )
        return tuple(modes)

    def _compute_distances(self, features: Floats, modes: Sequence[ModeParameters]) -> Floats:
        means = [mode.mean for mode in modes]
        return self.context.mode_templates.compute_distances(features, means, self.whitening)

    @property
    def _cross_fitter(self) -> CrossFitter:
        return CrossFitter(self.context, lambda _: self.whitening)


def _is_covered(speed_range: tuple[float, float] | None, mode: ModeParameters) -> bool:
    """Return whether `mode` applies at every speed in `speed_range`."""
    if speed_range is None or mode.speed_range is None:
        return True
    low, high = widen_speed_range(*mode.speed_range)
    return low <= speed_range[0] and speed_range[1] <= high

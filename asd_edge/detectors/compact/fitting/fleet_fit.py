"""Fitting machines from scratch: a pure function from features and a config to parameters."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.calibration.methods.base import WindowAssignments
from asd_edge.calibration.methods.cross_fitting import BoolMask, Indices
from asd_edge.calibration.speed_groups import group_by_speed, mask_standstills
from asd_edge.calibration.training_windows import mask_non_overlapping
from asd_edge.detectors.compact.fitting.config import LIMIT_SCORE
from asd_edge.detectors.compact.fitting.contamination import find_contamination
from asd_edge.detectors.compact.fitting.features import (
    CompactTrainingWindows,
    compute_repeat_mismatch,
)
from asd_edge.detectors.compact.fitting.held_out import CrossFitter, HeldOutResult, fit_modes
from asd_edge.detectors.compact.fitting.labelled_windows import LabelledWindows
from asd_edge.detectors.compact.fitting.masks import Masks
from asd_edge.detectors.compact.fitting.mode_discovery import discover_modes
from asd_edge.detectors.compact.fitting.mode_limits import fit_mode_limit
from asd_edge.detectors.compact.fitting.off_state import find_off_windows
from asd_edge.detectors.compact.fitting.parameters import (
    MAX_HELD_OUT_VALUES,
    NO_OFF_LEVEL_DB,
    MachineParameters,
)


class MachineFit(NamedTuple):
    """One machine's parameters, and how its windows were used."""

    parameters: MachineParameters
    fitted_windows: CompactTrainingWindows
    off_windows: CompactTrainingWindows
    rejected_windows: CompactTrainingWindows
    """Those that may hold a fault. The model keeps no digest of them, so they can be enrolled."""
    assignments: WindowAssignments | None = None
    """None after windows were added to an existing machine."""


def fit_fleet(
    machines: Sequence[CompactTrainingWindows],
    peers: Sequence[MachineParameters],
    cross_fitter: CrossFitter,
) -> tuple[list[MachineFit], Floats]:
    """Return the fit of each of `machines`, and the whitening that they share.

    `peers` are the model's other machines.
    """
    masks_by_machine = [group_by_speed(windows.speeds) for windows in machines]
    groups = [
        # Half of the slots are left for the gaps between speeds.
        (windows.select(mask), max(cross_fitter.context.layout.modes // (2 * len(masks) - 1), 1))
        for windows, masks in zip(machines, masks_by_machine, strict=True)
        for mask in masks
    ]
    is_only_machine = len(machines) + len(peers) == 1
    fits, whitening = _fit_speed_groups(groups, peers, is_only_machine, cross_fitter)
    remaining_fits = iter(fits)
    return [
        _join_speed_groups([next(remaining_fits) for _ in masks], windows)
        for windows, masks in zip(machines, masks_by_machine, strict=True)
    ], whitening


def _join_speed_groups(fits: Sequence[MachineFit], windows: CompactTrainingWindows) -> MachineFit:
    """Return the fit of the machine with `windows`, from those of its groups."""
    if windows.speed_range is None:
        return fits[0]

    def join_windows(parts: Iterable[CompactTrainingWindows]) -> CompactTrainingWindows:
        joined = (window for part in parts for window in part.windows)
        return replace(windows, windows=sorted(joined, key=attrgetter("window_index", "start")))

    groups = [fit.parameters for fit in fits]
    stopped = windows.select(mask_standstills(windows.speeds))
    off_windows = join_windows([stopped, *(fit.off_windows for fit in fits)])
    parameters = MachineParameters(
        modes=tuple(
            replace(mode, speed_range=fit.fitted_windows.speed_range)
            for fit in fits
            for mode in fit.parameters.modes
        ),
        is_single_recording=all(group.is_single_recording for group in groups),
        exceedance_rms=np.sqrt(np.mean([group.exceedance_rms**2 for group in groups], axis=0)),
        background_mad_db=float(np.median([group.background_mad_db for group in groups])),
        repeat_mismatch=min(group.repeat_mismatch for group in groups),
        held_out_scores=np.concatenate([group.held_out_scores for group in groups]),
        off_level_db=get_max_level_db(off_windows),
    )
    return MachineFit(
        parameters,
        join_windows(fit.fitted_windows for fit in fits),
        off_windows,
        join_windows(fit.rejected_windows for fit in fits),
        WindowAssignments.join([fit.assignments for fit in fits if fit.assignments]),
    )


def _fit_speed_groups(
    groups: Sequence[tuple[CompactTrainingWindows, int]],
    peers: Sequence[MachineParameters],
    is_only_machine: bool,
    cross_fitter: CrossFitter,
) -> tuple[list[MachineFit], Floats]:
    """Fit each of `groups`, which is windows and their maximum mode count, as if a machine."""
    context, config = cross_fitter.context, cross_fitter.context.config
    machines, max_mode_counts = zip(*groups, strict=True)
    off_masks = [
        find_off_windows(windows.features, context.min_window_count, context.layout, config)
        for windows in machines
    ]
    running = [windows.select(~mask) for windows, mask in zip(machines, off_masks, strict=True)]
    fleet = [
        discover_modes(windows, cross_fitter, count)
        for windows, count in zip(running, max_mode_counts, strict=True)
    ]
    results = cross_fitter.evaluate_fleet(fleet)
    rejection_masks = [
        find_contamination(windows, held_out.distances, context)
        for windows, held_out in zip(fleet, results, strict=True)
    ]
    if any(mask.any() for mask in rejection_masks):
        fleet = [w.select_windows(~mask) for w, mask in zip(fleet, rejection_masks, strict=True)]
        results = cross_fitter.evaluate_fleet(fleet)

    modes_by_machine = [
        fit_modes(windows, held_out.distances, context)
        for windows, held_out in zip(fleet, results, strict=True)
    ]
    all_modes = [*modes_by_machine, *(peer.modes for peer in peers)]
    window_count = sum(mode.window_count for modes in all_modes for mode in modes)
    exceedance_rms = [context.masks.compute_exceedance_rms(r.exceedances) for r in results]
    # Machines share their background noise, so an exceedance at one may occur at any other.
    peer_rms = [peer.exceedance_rms for peer in peers]
    pooled_rms = np.sqrt(np.mean(np.square([*exceedance_rms, *peer_rms]), axis=0))

    fits = []
    for index, windows in enumerate(fleet):
        off_windows, rejection_mask = (
            machines[index].select(off_masks[index]),
            rejection_masks[index],
        )
        is_single_recording = windows.recording_count == 1
        parameters = MachineParameters(
            modes=tuple(
                fit_mode_limit(mode, window_count, is_single_recording, is_only_machine, config)
                for mode in modes_by_machine[index]
            ),
            is_single_recording=is_single_recording,
            exceedance_rms=np.maximum(exceedance_rms[index], pooled_rms),
            background_mad_db=windows.compute_background_mad_db(),
            repeat_mismatch=compute_repeat_mismatch(running[index]),
            held_out_scores=np.empty(0, np.float32),
            off_level_db=get_max_level_db(off_windows),
        )
        scores = _compute_held_out_scores(
            parameters, results[index], windows.mode_indices, context.masks
        )
        stored_scores = scores[mask_non_overlapping(windows.window_indices)][-MAX_HELD_OUT_VALUES:]
        fits.append(
            MachineFit(
                replace(parameters, held_out_scores=stored_scores),
                running[index].select(~rejection_mask),
                off_windows,
                running[index].select(rejection_mask),
                _build_assignments(running[index], ~rejection_mask, windows, scores),
            )
        )
    features_by_mode = [mode for windows in fleet for mode in windows.mode_features]
    return fits, cross_fitter.fit_whitening(features_by_mode)


def get_max_level_db(off_windows: CompactTrainingWindows) -> float:
    """Return the highest level among `off_windows`, or `NO_OFF_LEVEL_DB` if there are none."""
    return max((window.signal.level_db for window in off_windows.windows), default=NO_OFF_LEVEL_DB)


def _compute_held_out_scores(
    parameters: MachineParameters, held_out: HeldOutResult, mode_indices: Indices, masks: Masks
) -> Floats:
    """Return each window's score: the higher of its template score and its mask score."""
    scores = np.empty(len(mode_indices), np.float32)
    for index, mode in enumerate(parameters.modes):
        mode_mask = mode_indices == index
        over_limit_db = held_out.exceedances[mode_mask] - masks.compute_margins(
            mode, parameters.variation
        )
        mask_scores = LIMIT_SCORE + (over_limit_db * masks.weights).max(axis=1)
        scores[mode_mask] = np.maximum(
            mode.compute_scores(held_out.distances[mode_mask]), mask_scores
        )
    return scores


def _build_assignments(
    running_windows: CompactTrainingWindows,
    kept_mask: BoolMask,
    kept_windows: LabelledWindows,
    kept_scores: Floats,
) -> WindowAssignments:
    mode_indices = np.full(len(kept_mask), -1)
    scores = np.full(len(kept_mask), np.inf, np.float32)
    mode_indices[kept_mask], scores[kept_mask] = kept_windows.mode_indices, kept_scores
    return WindowAssignments(running_windows.windows, mode_indices, scores, ~kept_mask)

"""Computing the fields of each `MachineReport`."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from asd_edge.audio.decibels import DB_PER_LOG
from asd_edge.calibration.methods.base import FitResult
from asd_edge.calibration.window_filter import Window
from asd_edge.commissioning.data_validation.audibility import is_audible
from asd_edge.commissioning.data_validation.normalization import is_peak_normalized, may_be_unscaled
from asd_edge.commissioning.data_validation.outlier_files import OutlierFileDetector
from asd_edge.commissioning.data_validation.report import MachineReport, OperatingMode, PlotData
from asd_edge.commissioning.data_validation.sessions import (
    assign_session_indices,
    estimate_cross_session_flag_rate,
)
from asd_edge.commissioning.feature_dataset import FeatureDataset
from asd_edge.detectors.compact.fitting.features import WindowFeatures
from asd_edge.detectors.compact.fitting.mode_templates import WHITENING_TENSOR
from asd_edge.model_file.schema import PROFILE_MEAN
from asd_edge.status import STATUS_MESSAGES, Status

# Normal windows sometimes exceed the threshold, but seldom by this factor.
_OUTLIER_FACTOR = 2
_RARE_MODE_FRACTION = 0.25
_NARROW_BAND_FRACTION = 0.6


def build_machine_reports(
    dataset: FeatureDataset, fitted: FitResult | None = None
) -> list[MachineReport]:
    """Return a report for each machine of the dataset. Pass `fitted` to avoid fitting again."""
    if fitted is None and dataset.fittable_windows:
        fitted = dataset.method.fit(dataset.fittable_windows, suppress_warnings=True)
    reports = {name: _build_file_report(dataset, name) for name in dataset.paths}
    if fitted:
        band_count = fitted.occupied_band_count or len(dataset.graph_template.band_hz)
        outlier_detector = OutlierFileDetector(
            fitted.window_assignments, dataset.method, band_count
        )
        for name in fitted.machines:
            reports[name] = _add_fit_results(reports[name], dataset, fitted, outlier_detector)
    return list(reports.values())


def _build_file_report(dataset: FeatureDataset, name: str) -> MachineReport:
    """Return the report of machine `name`, with the fields that need no fit."""
    recordings, usable_windows = dataset.recordings[name], dataset.usable_windows.get(name, [])
    windows = [window for recording in recordings for window in recording.windows]
    file_by_location = {window.location: window.recording for window in windows}
    file_by_location |= {str(path): str(path) for path in dataset.paths[name]}
    rejected_files: dict[str, dict[str, None]] = defaultdict(dict)
    for location, reason in dataset.rejections:
        if location in file_by_location:
            rejected_files[reason.partition(": ")[0]][file_by_location[location]] = None
    peer_digests = {
        w.digest
        for peer, peer_windows in dataset.usable_windows.items()
        if peer != name
        for w in peer_windows
    }
    duplicates = [
        *dataset.find_duplicates(name),
        *(window for window in usable_windows if window.digest in peer_digests),
    ]
    clipped_count = sum(
        (w.error_message or "").startswith(STATUS_MESSAGES[Status.CLIPPED]) for w in windows
    )
    peak = max((window.peak for window in windows if math.isfinite(window.peak)), default=0)
    peak /= dataset.graph_template.spec.full_scale
    error = dataset.insufficient_data_errors.get(name)
    duplicate_files = _list_files(duplicates)
    unique_paths = [*map(Path, sorted({*_list_files(windows)} - {*duplicate_files}))]
    audio_format = dataset.graph_template.spec.audio_format
    return MachineReport(
        machine_type=dataset.machine_type,
        machine_id=name,
        recording_count=len(recordings),
        seconds=dataset.count_windows(name) * dataset.graph_template.spec.window_seconds,
        rejected_files={reason: list(files) for reason, files in rejected_files.items()},
        duplicates=duplicate_files,
        clipped_fraction=clipped_count / max(len(windows), 1),
        peak_db=round(20 * math.log10(peak), 1) + 0 if peak else None,
        insufficient_data_message=str(error) if error else None,
        is_peak_normalized=is_peak_normalized(unique_paths),
        may_be_unscaled=may_be_unscaled(unique_paths),
        ultrasound_warning=audio_format.describe_lost_ultrasound(dataset.source_rate),
    )


def _add_fit_results(
    report: MachineReport,
    dataset: FeatureDataset,
    fitted: FitResult,
    outlier_detector: OutlierFileDetector,
) -> MachineReport:
    """Return `report` with the fields that need the fitted machine."""
    method, name = dataset.method.with_calibration(fitted.calibration), report.machine_id
    seconds, machine = dataset.graph_template.spec.window_seconds, fitted.machines[name]
    windows, mode_indices, scores, outlier_mask = fitted.window_assignments[name]
    max_hz = min(
        dataset.graph_template.band_hz[-1], dataset.graph_template.spec.min_sample_rate / 2
    )
    modes = method.read_parameters(machine).modes
    means, speed_ranges = [mode.mean for mode in modes], [mode.speed_range for mode in modes]
    mode_windows = [
        [window for window, mode in zip(windows, mode_indices, strict=True) if mode == index]
        for index in range(machine.stats.mode_count)
    ]
    # Long recordings are subsampled, so a training window may represent more than its duration.
    seconds_per_window = report.seconds / _count_windows(dataset.fittable_windows[name].windows)
    mode_distances = method.mode_templates.compute_distances(
        np.stack(means), means, fitted.constants[WHITENING_TENSOR]
    )
    # Another speed sounds different for good reason.
    mode_distances[np.array([[a != b for a in speed_ranges] for b in speed_ranges])] = np.inf
    np.fill_diagonal(mode_distances, np.inf)
    operating_modes = [
        OperatingMode(
            seconds=round(_count_windows(members) * seconds_per_window, 1),
            level_db=round(float(np.mean([window.signal.level_db for window in members])), 1),
            files=_list_files(members),
            is_isolated=len(members) <= _RARE_MODE_FRACTION * len(windows)
            and bool(np.inf > distances.min() > method.config.min_normal_distance),
            speed_range=speed_range,
        )
        for members, distances, speed_range in zip(
            mode_windows, mode_distances, speed_ranges, strict=True
        )
    ]
    is_outlier = outlier_mask | (scores > _OUTLIER_FACTOR * machine.threshold)
    session_indices = assign_session_indices(windows, seconds)
    band_hz = dataset.graph_template.band_hz
    band_count = method.reference_builder.count_occupied_bands(
        PROFILE_MEAN.read(machine.stats.arrays)[0]
    )
    spectra = [
        np.mean([w.observation.profile[0] for w in members], axis=0) for members in mode_windows
    ]
    return replace(
        report,
        session_count=int(session_indices.max()) + 1,
        cross_session_flag_rate=estimate_cross_session_flag_rate(windows, session_indices, method),
        operating_modes=operating_modes,
        stopped_seconds=round(report.seconds - _count_windows(windows) * seconds_per_window, 1),
        outlier_files=sorted(
            {
                *_list_files(compress(windows, is_outlier)),
                *outlier_detector.find_outlier_files(name),
            }
        ),
        misplaced_files={
            file: other
            for file, other in outlier_detector.find_misplaced_files(name).items()
            if Path(file) not in dataset.paths[other]  # Another axis of the same recording.
        },
        band_hz=round(float(band_hz[band_count - 1])),
        is_band_narrow=bool(band_hz[band_count - 1] < _NARROW_BAND_FRACTION * max_hz),
        is_audible=is_audible(np.stack(means), band_count, method),
        plot_data=PlotData(
            scores,
            mode_indices,
            session_indices,
            machine.threshold,
            band_hz,
            DB_PER_LOG * np.stack(spectra),
        ),
    )


def _list_files(windows: Iterable[Window[WindowFeatures]]) -> list[str]:
    return list(dict.fromkeys(window.recording for window in windows))


def _count_windows(windows: Iterable[Window[WindowFeatures]]) -> int:
    """Return the number of `windows`, without tails."""
    return len({window.window_index for window in windows})

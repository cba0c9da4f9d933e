"""Fitting a model to a directory of recordings, without PyTorch."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from asd_edge.audio.files import AnyPath
from asd_edge.audio.tables.options import NO_TABLE_OPTIONS, TableOptions
from asd_edge.calibration.methods.base import FitResult
from asd_edge.calibration.overwrite import (
    resolve_false_flag_rate,
    resolve_full_scale,
    write_new_model,
)
from asd_edge.calibration.window_filter import log_rejections
from asd_edge.commissioning.data_validation import build_machine_reports, log_warnings
from asd_edge.commissioning.feature_dataset import FeatureDataset, subsample_windows
from asd_edge.datasets.layouts import scan, select_training_clips
from asd_edge.detectors.compact.fitting.features import CompactTrainingWindows
from asd_edge.errors import ConfigError, DataError
from asd_edge.limits import MIN_NORMAL_WINDOWS
from asd_edge.model_file.encoding import read_model
from asd_edge.model_file.model import DEFAULT_FALSE_FLAG_RATE, Model
from asd_edge.names import build_model_file_name, match_name

_log = logging.getLogger(__name__)


def learn(
    data: AnyPath,
    machine_type: str | None = None,
    out: AnyPath | None = None,
    *,
    channel: int | None = None,
    table: TableOptions = NO_TABLE_OPTIONS,
    full_scale: float | None = None,
    false_flag_rate: float | None = None,
    force: bool = False,
) -> dict[str, Path]:
    """Fit normal recordings, and write a model for each machine type.

    The model equals that of `train` and `export` without a network, except that its window is a
    whole number of seconds, or 1.024 s.

    Args:
        data: The directory of recordings, in any layout that `train` accepts.
        machine_type: The type to fit. None fits every type in `data`.
        out: The output file, for a single type. None writes ./<type>.onnx.
        channel: The channel index for multichannel recordings. None selects 0, or all three of a
            three-axis sensor.
        table: The sample rate and column of CSV, MAT, NPY and TDMS files.
        full_scale: The sample value at which the model reports `clipped`. None selects 1 for
            integer PCM, and for floats a value that leaves headroom for a fault.
        false_flag_rate: The fraction of normal windows that may be flagged. None keeps the rate of
            the model being replaced, or uses 2% if there is none.
        force: Overwrite a file that is not a model of this type, or whose machines or updates
            would be lost.

    Returns:
        The path of each model, by machine type.
    """
    all_clips = scan(Path(data), machine_type, table)
    clips, types = select_training_clips(Path(data), all_clips, machine_type)
    if out is not None and len(types) > 1:
        raise ConfigError(f"--out names one model; choose among {', '.join(types)} with --machine")
    datasets = FeatureDataset.group_by_machine_type(clips, channel, table=table)
    paths = {name: Path(out or build_model_file_name(name)) for name in types}
    for name, path in paths.items():  # Before any fit, which may use the other types' datasets.
        datasets[name].full_scale = resolve_full_scale(path, name, force, full_scale)
    models = {}
    for name, path in paths.items():
        dataset, rate = datasets[name], resolve_false_flag_rate(path, name, force, false_flag_rate)
        models[name], fitted = fit_model(dataset, datasets.values(), rate)
        if not force:
            _check_no_machine_is_dropped(path, models[name])
        log_warnings(
            replace(report, ultrasound_warning=None)  # Resampling has logged it.
            for report in build_machine_reports(dataset, fitted)
            if not report.insufficient_data_message
        )
    for name, path in paths.items():
        write_new_model(path, models[name], force)
    return paths


def fit_model(
    dataset: FeatureDataset,
    auxiliary_datasets: Iterable[FeatureDataset] = (),
    false_flag_rate: float = DEFAULT_FALSE_FLAG_RATE,
) -> tuple[Model, FitResult]:
    """Return the model and fit result of `dataset`. A small one also uses `auxiliary_datasets`."""
    calibration = replace(dataset.method.calibration, false_flag_rate=false_flag_rate)
    method = dataset.method.with_calibration(calibration)
    log_rejections(dataset.rejections)
    if not (training_windows := dataset.fittable_windows):
        raise next(iter(dataset.insufficient_data_errors.values()))
    for error in dataset.insufficient_data_errors.values():
        _log.warning("%s. It is left out of the model", error)

    windows = sum(map(dataset.count_windows, training_windows))
    fitted = method.fit(
        training_windows,
        _collect_auxiliary_windows(
            dataset, auxiliary_datasets, method.count_auxiliary_windows(windows)
        ),
    )
    graph_template = dataset.graph_template.with_provenance(
        epochs=0, training_machines=len(training_windows), training_windows=windows
    )
    return graph_template.build_model(fitted), fitted


def _collect_auxiliary_windows(
    dataset: FeatureDataset, auxiliary_datasets: Iterable[FeatureDataset], max_window_count: int
) -> list[CompactTrainingWindows]:
    """Return up to `max_window_count` windows of each machine of other types with this graph."""
    return [
        subsample_windows(windows, max_window_count)
        for other in auxiliary_datasets
        if max_window_count
        and other is not dataset
        and other.graph_template.graph == dataset.graph_template.graph
        for name, windows in other.usable_windows.items()
        if other.count_windows(name) >= MIN_NORMAL_WINDOWS
    ]


def _check_no_machine_is_dropped(path: Path, model: Model) -> None:
    """Raise if `model` lacks a machine of the model at `path`. Enrolled machines are migrated."""
    if path.exists():
        old_model = read_model(path)
        retained_ids = [*model.machines, *old_model.enrolled_ids]
        if missing_ids := [
            name for name in old_model.machines if not match_name(name, retained_ids)
        ]:
            raise DataError(
                f"{path} has {', '.join(missing_ids)}, which these recordings lack. Extend it with "
                "`asd-edge enroll`, write to another file with --out, or replace it with --force"
            )

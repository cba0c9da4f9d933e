"""Validating normal recordings before a model is fitted to them."""

import logging
from collections.abc import Iterable
from pathlib import Path

from asd_edge.audio.files import AnyPath
from asd_edge.audio.tables.options import NO_TABLE_OPTIONS, TableOptions
from asd_edge.commissioning.data_validation.inspection import build_machine_reports
from asd_edge.commissioning.data_validation.report import MachineReport
from asd_edge.commissioning.feature_dataset import FeatureDataset
from asd_edge.datasets.layouts import scan, select_training_clips

__all__ = ["MachineReport", "build_machine_reports", "check", "log_warnings"]

_log = logging.getLogger(__name__)


def check(
    data: AnyPath,
    machine_type: str | None = None,
    *,
    channel: int | None = None,
    table: TableOptions = NO_TABLE_OPTIONS,
    max_files: int | None = None,
) -> list[MachineReport]:
    """Read normal recordings as `learn` does, and report on their quality. Nothing is written.

    Args:
        data: The directory of recordings, in any layout that `train` accepts.
        machine_type: The type to check. None checks every type in `data`.
        channel: The channel index for multichannel recordings. None selects 0, or all three of a
            three-axis sensor.
        table: The sample rate and column of CSV, MAT, NPY and TDMS files.
        max_files: Read at most this many evenly spaced files per machine. None reads all.

    Returns:
        A report for each machine.
    """
    all_clips = scan(Path(data), machine_type, table)
    clips, types = select_training_clips(Path(data), all_clips, machine_type)
    datasets = FeatureDataset.group_by_machine_type(clips, channel, max_files, table)
    return [report for name in types for report in build_machine_reports(datasets.pop(name))]


def log_warnings(reports: Iterable[MachineReport]) -> None:
    """Log each distinct warning in `reports` once, with the machines that have it."""
    machines_by_warning: dict[str, list[str]] = {}
    for report in reports:
        for warning in report.warnings:
            machines_by_warning.setdefault(warning, []).append(report.machine)
    for warning, names in machines_by_warning.items():
        _log.warning("%s: %s", ", ".join(names), warning)

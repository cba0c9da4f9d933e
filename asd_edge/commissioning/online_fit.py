"""Fitting one machine to windows sampled over a learning period, and storing it in a model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from asd_edge.calibration.graph_template import GraphTemplate
from asd_edge.calibration.teaching import propose_sound
from asd_edge.commissioning.data_validation import build_machine_reports
from asd_edge.commissioning.data_validation.sessions import flag_held_out_windows
from asd_edge.commissioning.feature_dataset import FeatureDataset
from asd_edge.commissioning.learning import fit_model
from asd_edge.durations import format_duration
from asd_edge.model_file.backup import write_model
from asd_edge.model_file.encoding import read_model
from asd_edge.names import match_name
from asd_edge.storage import acquire_write_lock
from asd_edge.text import format_count

_HOLDOUT_FRACTION = 0.2
# This many flags in the held-out end of the period give a warning. A stationary machine has 2%.
_MIN_FLAGGED_FRACTION, _MIN_FLAGGED_COUNT = 0.1, 2


def fit_machine_online(
    path: Path, machine_id: str, files: Sequence[Path], graph_template: GraphTemplate
) -> str:
    """Add `machine_id` to the model at `path`, or create that model from `graph_template`.

    Args:
        files: Audio files of one window each, in chronological order.

    Returns:
        A message with the number of operating modes, the duration fitted, and any warnings.
    """
    machine_type, paths = graph_template.spec.machine_type, {machine_id: files}
    # An existing model may be of any recipe, so the audio is validated with a shipped template.
    dataset = FeatureDataset(
        machine_type, paths, graph_template=None if path.exists() else graph_template
    )
    model, fitted = fit_model(dataset)
    (report,) = build_machine_reports(dataset, fitted)
    warnings = list(report.iter_signal_warnings())
    windows = fitted.window_assignments[machine_id].windows
    holdout_mask = np.arange(len(windows)) >= (1 - _HOLDOUT_FRACTION) * len(windows)
    flags = flag_held_out_windows(windows, holdout_mask, dataset.method)
    if flags.sum() >= max(_MIN_FLAGGED_FRACTION * len(flags), _MIN_FLAGGED_COUNT):
        warnings.insert(
            0,
            f"new kinds of sound were still appearing: {flags.mean():.0%} of the last fifth of the "
            "period is unlike the rest. Expect false alarms, or learn for longer",
        )

    with acquire_write_lock(path):
        if is_new_file := not path.exists():
            # Marked as enrolled, so that a later `learn` or `export` to `path` keeps the machine.
            write_model(path, replace(model, enrolled_ids=(machine_id,)), None)
    if not is_new_file and not match_name(
        machine_id, (existing_model := read_model(path)).machines
    ):
        model_dataset = FeatureDataset(
            machine_type, paths, graph_template=GraphTemplate.from_model(existing_model)
        )
        if error := model_dataset.insufficient_data_errors.get(machine_id):
            raise error
        propose_sound(path, machine_id, model_dataset.training_windows[machine_id]).apply(yes=True)
    mode_count = len(report.operating_modes)
    outcome = f"learnt {format_count(mode_count, 'way')} of running"
    summary = f"{outcome} from a sample of {format_duration(report.seconds)}"
    return ". Warning: ".join([summary, *warnings])

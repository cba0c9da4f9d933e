"""Storing recordings as known faults, which every later model update is checked against."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from asd_edge import limits
from asd_edge.audio.files import AnyPath
from asd_edge.audio.tables.options import NO_TABLE_OPTIONS, TableOptions
from asd_edge.calibration.methods import load_method
from asd_edge.calibration.methods.base import FitMethod
from asd_edge.calibration.teaching.enrolment_audio import EnrolmentAudio
from asd_edge.calibration.teaching.proposal import Draft, Proposal, propose_edit, score_known_faults
from asd_edge.calibration.training_windows import TrainingWindows
from asd_edge.calibration.window_filter import RecordingWindows
from asd_edge.errors import DataError
from asd_edge.model_file.model import KnownFault, Machine, Model
from asd_edge.names import require_name
from asd_edge.runtime.scorer import AudioInput
from asd_edge.status import is_flagged

_MAX_FAULT_DIGESTS = 100


def propose_marking(
    path: AnyPath,
    machine_id: str,
    audio: AudioInput | Iterable[AudioInput],
    *,
    sample_rate: float | None = None,
    channel: int | None = None,
    table: TableOptions = NO_TABLE_OPTIONS,
    speed: float | None = None,
) -> Proposal:
    """Propose storing recordings as a machine's known faults. Scores and thresholds do not change.

    Args:
        path: The model file.
        machine_id: The ID of a machine in the model.
        audio: Files, directories or arrays. The features of each recording's highest-scoring
            window are stored.
        sample_rate: The sample rate of the arrays, in Hz.
        channel: The channel index for multichannel input. None uses the model's.
        table: The sample rate and column of CSV, MAT, NPY and TDMS files.
        speed: The machine's speed in all of `audio`. None takes each file's from a speeds.csv.

    Returns:
        The update, which is not yet written.
    """
    fault_audio = EnrolmentAudio.from_inputs(audio, sample_rate, channel, table, speed)
    return propose_edit(path, lambda model: _draft_marking(model, machine_id, fault_audio))


def propose_unmarking(
    path: AnyPath, machine_id: str, names: Collection[AnyPath] | None = None
) -> Proposal:
    """Propose removing the known faults of `machine_id` with the file `names`, or all if None."""

    def edit(model: Model) -> Draft:
        name = require_name(machine_id, model.machines, "machine ID")
        faults = {fault.name: fault for fault in model.get_overrides(name).known_faults}
        requested_names = (
            faults if names is None else [Path(fault_name).name for fault_name in names]
        )
        removed_names = {
            require_name(fault_name, faults, f"fault of {name}") for fault_name in requested_names
        }
        remaining = [
            fault for fault_name, fault in faults.items() if fault_name not in removed_names
        ]
        summary = f"Drop {len(removed_names)} of the {len(faults)} known faults of {name}."
        return Draft(
            _replace_known_faults(model, name, remaining) if removed_names else model, summary, name
        )

    return propose_edit(path, edit)


def _draft_marking(model: Model, machine_id: str, fault_audio: EnrolmentAudio) -> Draft:
    name, method = require_name(machine_id, model.machines, "machine ID"), load_method(model)
    machine, faults = model.machines[name], list(model.get_overrides(name).known_faults)
    added, fault_audio = [], replace(fault_audio, machine_id=name)
    for recording in fault_audio.extract_fault_recordings(model, method):
        fault = _build_known_fault(recording, machine, method)
        if not any(fault.digests[0] in other.digests for other in faults):
            faults.append(replace(fault, name=make_unique_name(fault.name, faults)))
            added.append(faults[-1])
    if not added:
        return Draft(model, f"These faults of {name} were marked before.", name)
    overflow_count = max(len(faults) - limits.MAX_KNOWN_FAULTS, 0)
    updated = _replace_known_faults(model, name, faults[overflow_count:])
    subject = added[0].name if len(added) == 1 else f"{len(added)} recordings"
    summary = f"Mark {subject} as a real fault of {name}"
    summary += (
        f", and drop the oldest {overflow_count} for lack of room." if overflow_count else "."
    )
    scores = score_known_faults(method, updated, name).values()
    flagged_count = sum(is_flagged(score, machine.threshold) for score in scores)
    score_summary = f"{name} flags {flagged_count} of its {len(scores)} known faults."
    if enrolled_names := [
        fault.name for fault in added if fault.digests[0] in machine.stats.digests
    ]:
        score_summary += (
            f" It has learnt {', '.join(enrolled_names)} as normal: undo that, or enrol afresh."
        )
    elif flagged_count < len(scores):
        score_summary += " `asd-edge threshold --gap` may find more."
    return Draft(updated, summary, name, score_summary)


def _build_known_fault(
    recording: RecordingWindows[Any], machine: Machine, method: FitMethod[Any, Any]
) -> KnownFault:
    """Return the features of the highest-scoring window, with the digests of the flagged ones."""
    if recording.unreadable:
        raise DataError("{}: {}".format(*recording.unreadable))
    valid_windows = TrainingWindows(
        [window for window in recording.windows if not window.error_message]
    )
    if not valid_windows.windows:
        raise DataError(f"{recording.windows[0].location}: {recording.windows[0].error_message}")
    features = method.build_features(valid_windows)
    scores = method.compute_scores(features, valid_windows.levels_db, machine)
    worst_index, *other_indices = scores.argsort()[::-1][:_MAX_FAULT_DIGESTS]
    fault_indices = [
        worst_index,
        *(index for index in other_indices if is_flagged(scores[index], machine.threshold)),
    ]
    return KnownFault(
        name=Path(valid_windows.windows[worst_index].recording).name,
        features=features[worst_index],
        level_db=float(valid_windows.levels_db[worst_index]),
        digests=tuple(valid_windows.windows[index].digest for index in fault_indices),
    )


def make_unique_name(name: str, faults: list[KnownFault]) -> str:
    """Return `name`, numbered if `faults` has it: files in different directories can share one."""
    names = [name, *(f"{name} ({count + 2})" for count in range(len(faults)))]
    return next(
        fault_name for fault_name in names if all(fault_name != fault.name for fault in faults)
    )


def _replace_known_faults(model: Model, name: str, faults: list[KnownFault]) -> Model:
    overrides = replace(model.get_overrides(name), known_faults=tuple(faults))
    return replace(model, overrides=model.overrides | {name: overrides})

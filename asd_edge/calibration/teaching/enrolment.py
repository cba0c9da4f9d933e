"""Enrolling normal audio into a model, for a new machine or an existing one."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from asd_edge import limits
from asd_edge.audio.files import AnyPath
from asd_edge.audio.samples import Floats
from asd_edge.audio.tables.options import NO_TABLE_OPTIONS, TableOptions
from asd_edge.calibration.methods import load_method
from asd_edge.calibration.teaching.enrolment_audio import EnrolmentAudio
from asd_edge.calibration.teaching.proposal import Draft, Proposal, propose_edit
from asd_edge.calibration.teaching.thresholds import compute_machine_thresholds, update_thresholds
from asd_edge.calibration.teaching.undo import collect_excluded_digests
from asd_edge.calibration.training_windows import TrainingWindows, mask_non_overlapping
from asd_edge.calibration.window_filter import Rejection, check_min_duration, log_rejections
from asd_edge.errors import ConfigError, DataError, ModelError
from asd_edge.model_file.axes import list_axis_ids, split_axis_id
from asd_edge.model_file.model import DEFAULT_FALSE_FLAG_RATE, Machine, Model
from asd_edge.names import check_name, find_similar_name, match_name
from asd_edge.runtime.scorer import AudioInput
from asd_edge.status import is_flagged

# Normal audio has false positives too, but in at most this fraction of its windows, and with scores
# below this multiple of the threshold.
_MAX_FLAGGED_FRACTION, _OUTLIER_FACTOR = 0.1, 2
_MASKING_WARNING = "If it is a fault or another machine, learning it would hide that."


def enroll(
    path: AnyPath,
    machine_id: str,
    audio: AudioInput | Iterable[AudioInput],
    *,
    sample_rate: float | None = None,
    channel: int | None = None,
    table: TableOptions = NO_TABLE_OPTIONS,
    speed: float | None = None,
    forget: bool = False,
    yes: bool = False,
) -> Model:
    """Add a machine to a model, or add normal audio to one of its machines.

    The scores of other machines stay bit-identical.

    Args:
        path: The model file, which is replaced atomically.
        machine_id: A new or existing machine ID.
        audio: Normal audio: files, directories or arrays.
        sample_rate: The sample rate of the arrays, in Hz.
        channel: The channel index for multichannel input. None uses the model's.
        table: The sample rate and column of CSV, MAT, NPY and TDMS files.
        speed: The machine's speed in all of `audio`. None takes each file's from a speeds.csv.
        forget: Discard the machine's fitted parameters first, for example after a repair.
        yes: Write even if the audio scores as anomalous, or a new ID resembles an existing one.

    Returns:
        The model as it was written.

    Raises:
        NeedsConsentError: The enrolment has warnings, and `yes` is False.
    """
    options: dict[str, Any] = {"sample_rate": sample_rate, "channel": channel, "forget": forget}
    return propose_enrolment(path, machine_id, audio, table=table, speed=speed, **options).apply(
        yes
    )


def propose_enrolment(
    path: AnyPath,
    machine_id: str,
    audio: AudioInput | Iterable[AudioInput],
    *,
    sample_rate: float | None = None,
    channel: int | None = None,
    table: TableOptions = NO_TABLE_OPTIONS,
    speed: float | None = None,
    forget: bool = False,
) -> Proposal:
    """Return the update that `enroll` would write for the same arguments."""
    source = EnrolmentAudio.from_inputs(audio, sample_rate, channel, table, speed)
    return propose_edit(path, lambda model: _draft_axes(model, machine_id, source, forget))


def propose_sound(path: AnyPath, machine_id: str, sound: TrainingWindows[Any]) -> Proposal:
    """Propose enrolling `sound`, whose features the model's fit method has already extracted."""
    return propose_edit(
        path, lambda model: _draft_enrolment(model, machine_id, sound, forget=False)
    )


def _draft_axes(model: Model, machine_id: str, source: EnrolmentAudio, forget: bool) -> Draft:
    """Return the enrolment of `machine_id` or, if it is a three-axis sensor, of all its axes."""
    name = match_name(check_name(machine_id, "machine ID"), model.accepted_ids) or machine_id
    if not model.spec.has_axes or name in model.machines or split_axis_id(name)[1] is not None:
        return _draft_enrolment(model, name, source, forget)
    if source.channel is not None:
        raise ConfigError(f"--channel needs the ID of one axis, such as {name}.x")
    drafts, source = [], replace(source, needs_all_axes=True)
    for axis_id in model.axis_ids_by_sensor.get(name) or list_axis_ids(name):
        drafts.append(_draft_enrolment(model, axis_id, source, forget))
        model = drafts[-1].model
    return Draft(
        model,
        " ".join(draft.summary for draft in drafts),
        name,
        " ".join(f"{d.machine_id}: {d.score_summary}" for d in drafts if d.score_summary) or None,
        tuple(warning for draft in drafts for warning in draft.warnings),
    )


def _draft_enrolment(
    model: Model,
    machine_id: str,
    source: EnrolmentAudio | TrainingWindows[Any],
    forget: bool,
) -> Draft:
    name = match_name(check_name(machine_id, "machine ID"), model.machines) or machine_id
    if not model.calibration.can_enroll:
        raise ModelError(
            f"a {model.provenance.get('recipe')} model with these settings cannot enrol, since "
            "its weights encode the normal audio. Retrain it, or use the recipe compact"
        )
    if name not in model.machines and len(model.machines) >= limits.MAX_MACHINES:
        raise ModelError(
            f"a model holds at most {limits.MAX_MACHINES} machines; enrol {name} in another"
        )
    method, old_machine = load_method(model), model.machines.get(name)
    method.check_enrolment_support()
    existing_machine = None if forget else old_machine
    training_windows = (
        replace(source, machine_id=name).extract_training_windows(model, method, existing_machine)
        if isinstance(source, EnrolmentAudio)
        else source
    )
    if not training_windows.windows:
        return Draft(model, f"{name} has learnt all of this sound before.", name)
    _reject_known_faults(model, name, training_windows)
    window_count = len(set(training_windows.window_indices)) + (
        existing_machine.stats.window_count if existing_machine else 0
    )
    check_min_duration(name, window_count, model.spec.window_seconds)

    score_summary, warnings = None, []
    if old_machine:
        # Use the default rate, so that a user's threshold setting does not affect this check.
        threshold = compute_machine_thresholds(DEFAULT_FALSE_FLAG_RATE, model, method)[name]
        scores = method.compute_scores(
            method.build_features(training_windows), training_windows.levels_db, old_machine
        )
        score_summary, is_far = _summarize_scores(
            scores[mask_non_overlapping(training_windows.window_indices)], threshold
        )
        if is_far:
            warnings.append(f"This sound is far from what is known of {name}. {_MASKING_WARNING}")
        elif existing_machine:
            training_windows = _drop_outliers(
                training_windows, scores > _OUTLIER_FACTOR * threshold
            )
    elif similar_id := find_similar_name(name, model.machines):
        warnings.append(f"{name} would be a new machine, and the model has one named {similar_id}.")

    peer_machines = [machine for other_id, machine in model.machines.items() if other_id != name]
    machine = method.enroll_machine(
        training_windows, existing_machine, peer_machines, old_machine if forget else None
    )
    if (
        existing_machine
        and not warnings
        and name not in model.speed_ranges  # Each new speed is a new mode.
        and machine.stats.mode_count > existing_machine.stats.mode_count
    ):
        warnings.append(
            f"This sound is unlike the known ways in which {name} runs. {_MASKING_WARNING}"
        )
    updated = replace(
        model,
        calibration=method.calibration,
        machines=model.machines | {name: machine},
        enrolled_ids=tuple(dict.fromkeys([*model.enrolled_ids, name])),
    )
    if old_machine and forget:
        overrides = replace(
            model.get_overrides(name),
            excluded_digests=collect_excluded_digests(model, name),
            accepts_new_fits=False,
        )
        updated = replace(updated, overrides=model.overrides | {name: overrides})
    seconds = len(set(training_windows.window_indices)) * model.spec.window_seconds
    summary = _format_summary(name, seconds, old_machine, existing_machine, machine)
    return Draft(
        update_thresholds(updated, method, [name]), summary, name, score_summary, tuple(warnings)
    )


def _reject_known_faults(model: Model, name: str, training_windows: TrainingWindows[Any]) -> None:
    fault_digests = {
        digest for fault in model.get_overrides(name).known_faults for digest in fault.digests
    }
    for window in training_windows.windows:
        if window.digest in fault_digests:
            raise DataError(
                f"{window.location} is marked as a real fault of {name}, and cannot be enrolled; "
                "if it is normal, remove the mark with `asd-edge mark --clear`"
            )


def _summarize_scores(scores: Floats, threshold: float) -> tuple[str, bool]:
    """Return a summary of `scores`, and whether more exceed `threshold` than chance explains."""
    flagged_count = int(is_flagged(scores, threshold).sum())
    summary = (
        f"It scores {np.median(scores):.1f} typically and {scores.max():.1f} at most, where normal "
        f"sound stays below {threshold:.1f}; {flagged_count} of its {len(scores)} windows lie "
        "above that."
    )
    max_flagged_count = max(_MAX_FLAGGED_FRACTION * len(scores), 1 if len(scores) > 2 else 0)
    return summary, flagged_count > max_flagged_count


def _drop_outliers(
    training_windows: TrainingWindows[Any], is_outlier: np.ndarray
) -> TrainingWindows[Any]:
    reason = "its score is an outlier, so it may be a fault. If it is normal, enrol it separately"
    log_rejections(
        [
            Rejection(window.location, reason)
            for window in training_windows.select(is_outlier).windows
        ]
    )
    return training_windows.select(~is_outlier)


def _format_summary(
    name: str,
    seconds: float,
    old_machine: Machine | None,
    existing_machine: Machine | None,
    machine: Machine,
) -> str:
    """Return the log entry. `existing_machine` is `old_machine`, or None if that was discarded."""
    if old_machine is None:
        return f"Learn the new machine {name} from {seconds:g} s of sound."
    if existing_machine is None:
        return f"Forget what was known of {name}, and learn it from {seconds:g} s of sound."
    if machine.stats.window_count == existing_machine.stats.window_count:
        outcome = "as the machine being off"
    elif new_mode_count := machine.stats.mode_count - existing_machine.stats.mode_count:
        outcome = (
            "as a new way of running"
            if new_mode_count == 1
            else f"as {new_mode_count} new ways of running"
        )
    else:
        outcome = "as more of a known way of running"
    return f"Teach {name} {seconds:g} s of sound, {outcome}."

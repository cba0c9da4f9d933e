"""Migrating enrolments and overrides to a newly fitted model that replaces the old one."""

import logging
import shlex
from dataclasses import replace
from typing import Any

import numpy as np

from asd_edge import limits
from asd_edge.calibration.methods import load_method
from asd_edge.calibration.methods.base import FitMethod
from asd_edge.calibration.teaching.known_faults import make_unique_name
from asd_edge.calibration.teaching.proposal import find_masked_faults
from asd_edge.calibration.teaching.thresholds import has_threshold_override, update_thresholds
from asd_edge.model_file import lineage
from asd_edge.model_file.axes import AXES
from asd_edge.model_file.model import Machine, MachineOverrides, Model
from asd_edge.model_file.undo import append_log_entry
from asd_edge.model_file.versions import compute_model_version

_log = logging.getLogger(__name__)


def migrate_model(old: Model, new: Model) -> tuple[Model, list[str]]:
    """Return `new` with the enrolments, overrides and log of `old`, and what is lost, as text."""
    if not (old.enrolled_ids or old.overrides or old.log):
        return new, []
    updated, losses = migrate_changes(old, new, is_rollout=False)
    summary = f"Replace the model {compute_model_version(old)} with a newly fitted one"
    if updated.enrolled_ids:
        summary += f", and keep what was enrolled for {', '.join(updated.enrolled_ids)}"
    summary += f". Lost: {'; '.join(losses)}." if losses else "."
    return append_log_entry(replace(updated, log=old.log), summary), losses


def migrate_changes(old: Model, new: Model, *, is_rollout: bool) -> tuple[Model, list[str]]:
    """Return `new` with the enrolments and overrides of `old` added, and what is lost, as text.

    Args:
        old: The model with the changes.
        new: The model that replaces it. Its own changes stay, and so does its log.
        is_rollout: Whether `new` was fitted elsewhere, without knowledge of `old`. Its recordings
            then restore no machine or audio that `old` discarded.
    """
    shared_ids = lineage.list_shared_machines(old, new)
    names = [n for n in dict.fromkeys([*old.enrolled_ids, *old.overrides]) if n not in shared_ids]
    if not names:
        return new, []
    method, feature_change = load_method(new), _describe_feature_change(old, new)
    has_same_features = feature_change is None
    machines, overrides = dict(new.machines), dict(new.overrides)
    enrolled_ids, losses = [], []
    skipped_ids = find_skipped_fits(old, new) if is_rollout else {}
    for name in names:
        old_machine = old.machines.get(name) if name in old.enrolled_ids else None
        if not is_rollout:
            machine = _drop_if_excluded(name, old, new.machines.get(name))
        elif name in skipped_ids or name not in old.machines:
            old_machine, machine = old.machines.get(name), None
        else:
            machine = new.machines.get(name)
            if old_machine and machine and _has_excluded_audio(old_machine, new, name):
                losses.append(f"the sound enrolled for {name} before the new model's --forget")
                old_machine = None
        if old_machine and not _includes_enrolment(old, method, old_machine, machine):
            if has_same_features and (
                migrated := _migrate_machine(old, new, method, old_machine, machine)
            ):
                machine = migrated
                enrolled_ids.append(name)
            else:
                machine = new.machines.get(name)
                lacks_speeds = name in new.speed_ranges and name not in old.speed_ranges
                losses.append(f"the sound enrolled for {name}" + " without a speed" * lacks_speeds)
        if machine:
            machines[name] = machine
        elif list(machines) != [name]:
            machines.pop(name, None)
        elif is_rollout:
            losses.append(f"the removal of {name}")
        if name in old.overrides:
            can_score_faults = bool(has_same_features and machine)
            overrides[name] = _merge_overrides(
                name, old, new, bool(machine), can_score_faults, losses
            )

    if losses and feature_change:
        losses[-1] += f", since {feature_change}"
    all_enrolled_ids = dict.fromkeys([*enrolled_ids, *new.enrolled_ids])
    updated = replace(
        new,
        machines=machines,
        enrolled_ids=tuple(name for name in all_enrolled_ids if name in machines),
        overrides=overrides,
    )
    overridden_ids = [
        name for name in machines if has_threshold_override(updated.get_overrides(name))
    ]
    updated = update_thresholds(updated, method, [*enrolled_ids, *overridden_ids])
    if not is_rollout:  # A rollout checks after it has set the rate.
        losses += describe_masked_faults(old, updated)
    return updated, losses


def find_skipped_fits(old: Model, new: Model) -> dict[str, str]:
    """Return the reason, by machine ID, for each fit in `new` that could reverse a `--forget`.

    Digests identify only the discarded recordings, and not others of the same period. So a fit
    with any other audio needs the user's confirmation.
    """
    reasons, shared_ids = {}, lineage.list_shared_machines(old, new)
    for name, overrides in old.overrides.items():
        old_machine, machine = old.machines.get(name), new.machines.get(name)
        if not (old_machine and machine and overrides.excluded_digests) or name in shared_ids:
            continue
        is_confirmed = (
            overrides.accepts_new_fits
            or _get_digests(machine) <= _get_digests(old_machine)
            or set(overrides.excluded_digests) <= set(new.get_overrides(name).excluded_digests)
        )
        if _has_excluded_audio(machine, old, name):
            reasons[name] = "it includes audio that --forget discarded"
        elif not is_confirmed:
            reasons[name] = (
                "its recordings may be from before --forget. If none is, run `update` with "
                f"--accept-fit {shlex.quote(name)}"
            )
    return reasons


def describe_masked_faults(before: Model, after: Model) -> list[str]:
    return [f"the flag on the known fault {name}" for name in find_masked_faults(before, after)]


def _includes_enrolment(
    old: Model, method: FitMethod[Any, Any], old_machine: Machine, new_machine: Machine | None
) -> bool:
    if new_machine and old.calibration.method == method.name:
        return method.includes_enrolment(old_machine, new_machine)
    return _get_digests(old_machine) <= _get_digests(new_machine) and new_machine is not None


def _migrate_machine(
    old: Model,
    new: Model,
    method: FitMethod[Any, Any],
    old_machine: Machine,
    new_machine: Machine | None,
) -> Machine | None:
    """Return `new_machine` with the enrolments of `old_machine`, or None if they are lost."""
    if old.graph == new.graph:
        if _get_digests(new_machine) <= _get_digests(old_machine):
            new_machine = None  # `old_machine` already covers all its windows.
        if new_machine is None and old.calibration.tunables == new.calibration.tunables:
            return old_machine
    elif not new.calibration.supports_enrolment:  # It cannot build a row for another graph.
        return None
    machine = method.migrate_machine(old_machine, new_machine)
    expected_length = new.get_example_reference().size
    return machine if machine and len(machine.reference) == expected_length else None


def _describe_feature_change(old: Model, new: Model) -> str | None:
    """Return why stored features of `old` are invalid in `new`, or None if they are valid."""

    def get_feature_spec(model: Model) -> dict[str, object]:
        spec = model.spec
        return {
            "fit method": model.calibration.method,
            "sample rate": spec.sample_rate,
            "window in seconds": spec.window_seconds,
            "hop in samples": spec.hop_samples,
            "full scale": spec.full_scale,
            "axis count": len(AXES) if spec.has_axes else 1,
        }

    old_spec = get_feature_spec(old)
    for name, value in get_feature_spec(new).items():
        if value != old_spec[name]:
            return f"the {name} changes from {old_spec[name]} to {value}"
    old_features, new_features = old.probe.features, new.probe.features
    has_same_features = (
        np.array_equal(old.band_hz, new.band_hz)
        and old_features.shape == new_features.shape
        and np.allclose(old_features, new_features, rtol=0.01, atol=0.01)
    )
    return None if has_same_features else "the models compute different features"


def _get_digests(machine: Machine | None) -> set[int]:
    return set(machine.stats.digests if machine else ())


def _has_excluded_audio(machine: Machine | None, model: Model, name: str) -> bool:
    """Return whether `machine` was fitted to audio that `model` has discarded for the ID `name`."""
    excluded_digests = set(model.get_overrides(name).excluded_digests)
    return bool(_get_digests(machine) & excluded_digests - _get_digests(model.machines.get(name)))


def _drop_if_excluded(name: str, old: Model, new_machine: Machine | None) -> Machine | None:
    """Return `new_machine`, or None if it would restore what the user discarded."""
    overrides, old_machine = old.get_overrides(name), old.machines.get(name)
    new_digests = _get_digests(new_machine) - _get_digests(old_machine)
    if not _has_excluded_audio(new_machine, old, name):
        if old_machine and new_digests and overrides.excluded_digests:
            _log.info("check that no training recording of %s is from before --forget", name)
        return new_machine
    if new_digests <= set(overrides.excluded_digests):
        _log.info(
            "skipping the training recordings of %s, which --forget or remove discarded", name
        )
        return None
    _log.warning(
        "%s is fitted to discarded audio again; remove it from the training recordings", name
    )
    return new_machine


def _merge_overrides(
    name: str, old: Model, new: Model, has_machine: bool, can_score_faults: bool, losses: list[str]
) -> MachineOverrides:
    """Return the overrides of `name` in both models. Append invalid ones of `old` to `losses`."""
    local, other = old.get_overrides(name), new.get_overrides(name)
    faults = list(local.known_faults) if can_score_faults else []
    other_digests = {digest for fault in other.known_faults for digest in fault.digests}
    if not can_score_faults and (
        lost_names := [f.name for f in local.known_faults if other_digests.isdisjoint(f.digests)]
    ):
        losses.append(f"the known faults of {name} ({', '.join(lost_names)})")
    for fault in other.known_faults if has_machine else ():
        is_duplicate = any(fault.digests[0] in kept.digests for kept in faults)
        if not is_duplicate and len(faults) < limits.MAX_KNOWN_FAULTS:
            faults.append(replace(fault, name=make_unique_name(fault.name, faults)))

    is_local = has_threshold_override(local) and (
        not has_threshold_override(other) or lineage.has_local_threshold(old, new, name)
    )
    has_same_scale = has_machine and old.calibration.method == new.calibration.method
    if is_local and local.threshold is not None and not has_same_scale:
        losses.append(f"the threshold that was set for {name}")
        is_local = False
    return replace(
        local if is_local else other,
        known_faults=tuple(faults),
        excluded_digests=tuple(dict.fromkeys(local.excluded_digests + other.excluded_digests)),
        accepts_new_fits=local.accepts_new_fits,
    )

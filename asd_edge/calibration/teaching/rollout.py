"""Replacing a model with one that was fitted elsewhere, and keeping its local changes."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from asd_edge.audio.files import AnyPath
from asd_edge.calibration.teaching.migration import (
    describe_masked_faults,
    find_skipped_fits,
    migrate_changes,
)
from asd_edge.calibration.teaching.proposal import Draft, Proposal, propose_edit, record_draft
from asd_edge.calibration.teaching.thresholds import has_threshold_override, set_model_rate
from asd_edge.errors import ModelError
from asd_edge.model_file import lineage
from asd_edge.model_file.backup import read_overwritten_model
from asd_edge.model_file.encoding import read_model
from asd_edge.model_file.model import Model
from asd_edge.model_file.versions import compute_model_version
from asd_edge.names import match_name, require_name
from asd_edge.text import format_count

_Value = TypeVar("_Value")


def propose_update(
    path: AnyPath,
    new_path: AnyPath,
    *,
    force: bool = False,
    reset: bool = False,
    accept_fits: Iterable[str] = (),
) -> Proposal:
    """Propose replacing a model with a new one, into which its local changes are merged.

    If `path` was overwritten by a copy, the local changes come from its backup.

    Args:
        path: The model file to replace.
        new_path: The new model's file, which is only read.
        force: Accept the loss of the changes and machines that cannot be kept.
        reset: Discard all local changes, and take the new model as it is.
        accept_fits: The IDs of machines that were enrolled with `forget`, and whose recordings in
            this and later new models are all from after that. Otherwise their new fit is skipped.

    Returns:
        The update, which is not yet written. Its `apply` raises if it has `losses`.
    """
    new, accepted_ids = read_model(new_path), tuple(accept_fits)

    def edit(current: Model) -> Draft:
        old, earlier_losses = current, tuple[str, ...]()
        if overwritten := read_overwritten_model(Path(path), current):
            old = overwritten
            if lineage.has_changes(current) and not lineage.is_descendant(new, current):
                recovery = draft_update(overwritten, current, force=force or reset)
                old, earlier_losses = record_draft(overwritten, recovery), recovery.losses
        if not (force or reset) and (mismatch := describe_type_mismatch(old, new)):
            raise ModelError(f"{mismatch}; pass --force to replace {path} anyway")
        draft = draft_update(
            old, new, force=force, reset=reset, required_ids=old.machines, accept_fits=accepted_ids
        )
        base_model = old if overwritten else None
        return replace(draft, losses=earlier_losses + draft.losses, base_model=base_model)

    return propose_edit(path, edit)


def describe_type_mismatch(old: Model, new: Model) -> str | None:
    """Return a sentence if the two models are of different machine types, and otherwise None."""
    new_type, old_type = new.spec.machine_type, old.spec.machine_type
    if match_name(new_type, [old_type]):
        return None
    return f"The new model's machine type is {new_type}, not {old_type}"


def draft_update(
    old: Model,
    new: Model,
    *,
    force: bool = False,
    reset: bool = False,
    required_ids: Iterable[str] = (),
    accept_fits: Iterable[str] = (),
) -> Draft:
    """Return the replacement of `old` by `new`. Other arguments are as in `propose_update`.

    Each of `required_ids` that `new` lacks is a loss, even if that machine has no changes.
    """
    new_version, old_version = compute_model_version(new), compute_model_version(old)
    source, target = _accept_new_fits(old, accept_fits), _match_spelling(old, new)
    merged, losses = (new, []) if reset else _merge_models(source, target)
    skip_notes = "".join(
        f" Skip the new model's fit of {name}, since {reason}."
        for name, reason in ({} if reset else find_skipped_fits(source, target)).items()
        if name in merged.enrolled_ids  # Otherwise the local fit is among `losses`.
    )
    if not reset:
        retained_ids = {*merged.machines, *old.enrolled_ids, *new.overrides}
        losses += [f"the machine {name}" for name in required_ids if name not in retained_ids]
    if compute_model_version(merged) == old_version and not losses:
        return Draft(old, f"The model {old_version} already includes {new_version}.{skip_notes}")
    summary = f"Update the model {old_version} from {new_version}."
    if reset:
        summary += " Discard its local changes."
    elif kept_changes := _describe_kept_changes(new, merged):
        summary += f" Keep {'; '.join(kept_changes)}."
    summary += skip_notes
    if losses and force:
        summary += f" Lost: {'; '.join(losses)}."
    return Draft(
        replace(merged, log=lineage.merge_logs(old, new), undo=old.undo),
        summary,
        losses=() if force else tuple(losses),
        is_replacement=True,
    )


def _accept_new_fits(model: Model, machine_ids: Iterable[str]) -> Model:
    overrides = dict(model.overrides)
    for machine_id in machine_ids:
        for name in model.expand_axes(require_name(machine_id, model.accepted_ids, "machine ID")):
            if name in overrides and overrides[name].excluded_digests:
                overrides[name] = replace(overrides[name], accepts_new_fits=True)
    return replace(model, overrides=overrides)


def _merge_models(old: Model, new: Model) -> tuple[Model, list[str]]:
    """Return `new` with the local changes of `old`, and what is lost, as text."""
    rate = old.calibration.false_flag_rate
    base = new
    if rate != new.calibration.false_flag_rate and lineage.has_local_rate(old, new):
        base = set_model_rate(new, rate)
    merged, losses = migrate_changes(old, base, is_rollout=True)
    # A local change may also mask a fault that was marked in `new`.
    masked_faults = describe_masked_faults(old, merged) + describe_masked_faults(new, merged)
    return merged, [*losses, *dict.fromkeys(masked_faults)]


def _match_spelling(old: Model, new: Model) -> Model:
    """Return `new` with the IDs of `old` where they differ only in case, and so would collide."""
    old_ids = [name for name in {*old.machines, *old.overrides} if name not in new.machines]

    def rename_keys(values: dict[str, _Value]) -> dict[str, _Value]:
        return {match_name(name, old_ids) or name: value for name, value in values.items()}

    return replace(
        new,
        machines=rename_keys(new.machines),
        overrides=rename_keys(new.overrides),
        enrolled_ids=tuple(rename_keys(dict.fromkeys(new.enrolled_ids))),
    )


def _describe_kept_changes(new: Model, merged: Model) -> list[str]:
    """Return a phrase for each way in which `merged` differs from `new`."""
    enrolled_ids = [
        name
        for name in merged.enrolled_ids
        if name not in new.enrolled_ids
        or merged.machines[name].stats.digests != new.machines[name].stats.digests
    ]
    phrases = [f"what was enrolled for {', '.join(enrolled_ids)}"] if enrolled_ids else []
    for name, overrides in merged.overrides.items():
        other = new.get_overrides(name)
        if name not in merged.machines:
            phrases += [f"the removal of {name}"] if name in new.machines else []
            continue
        if (fault_count := len(overrides.known_faults) - len(other.known_faults)) > 0:
            phrases.append(f"{format_count(fault_count, 'known fault')} of {name}")
        settings = [(item.threshold, item.false_flag_rate) for item in (overrides, other)]
        if settings[0] != settings[1]:
            phrases.append(f"the threshold {merged.machines[name].threshold:.2f} of {name}")
            if has_threshold_override(other) and name in new.machines:
                phrases[-1] += f", in place of the new model's {new.machines[name].threshold:.2f}"
    if (rate := merged.calibration.false_flag_rate) != new.calibration.false_flag_rate:
        phrases.append(f"the false-flag rate of {100 * rate:.3g}%")
    return phrases

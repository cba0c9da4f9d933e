"""Undoing a model update, and removing a machine."""

from dataclasses import replace

from asd_edge.audio.files import AnyPath
from asd_edge.calibration.teaching.proposal import Draft, Proposal, propose_edit
from asd_edge.calibration.training_windows import MAX_DIGESTS
from asd_edge.errors import DataError
from asd_edge.model_file.lineage import UNDO_PREFIX
from asd_edge.model_file.model import MachineOverrides, Model
from asd_edge.model_file.undo import Change, iter_changes, revert_changes, revert_replacement
from asd_edge.names import require_name


def propose_undo(
    path: AnyPath, machine_id: str | None = None, change_id: str | None = None
) -> Proposal:
    """Propose undoing an update of a model.

    Args:
        path: The model file.
        machine_id: The machine whose latest update to undo. Other machines' updates stay, even
            later ones. None undoes the latest update of the model.
        change_id: The `Change.id` of an update of `machine_id`, in place of its latest. The
            later updates that depend on it are undone too.

    Returns:
        The undo, which is not yet written.
    """

    def edit(model: Model) -> Draft:
        if not model.undo:
            raise DataError(f"{path} has no change that can be undone")
        if machine_id is None and model.undo[-1].is_replacement:
            summary = UNDO_PREFIX + model.undo[-1].summary
            return Draft(revert_replacement(model), summary, is_undo=True)
        if machine_id is None:
            name, indices = None, [len(model.undo) - 1]
        else:
            name = require_name(machine_id, _list_known_ids(model), "machine ID")
            indices = [change.index for change in select_changes(model, name, change_id)]
        summary = " ".join(UNDO_PREFIX + model.undo[index].summary for index in indices)
        return Draft(revert_changes(model, indices), summary, name, is_undo=True)

    return propose_edit(path, edit)


def list_machine_changes(model: Model, machine_id: str) -> list[Change]:
    """Return the updates that concern `machine_id` and can be undone, newest first."""
    axis_ids = set(model.expand_axes(machine_id))
    return [change for change in iter_changes(model) if change.machine_ids & axis_ids]


def select_changes(model: Model, machine_id: str, change_id: str | None = None) -> list[Change]:
    """Return the updates that `propose_undo` reverts for these arguments, newest first."""
    changes = list_machine_changes(model, machine_id)
    target = next((c for c in changes if change_id is None or change_id in c.stored_ids), None)
    if target is None:
        subject = "no change" if change_id is None else "no such change"
        has_replacement = any(step.is_replacement for step in model.undo)
        hint = " since its last `update`; undo that first, without --id" if has_replacement else ""
        raise DataError(f"the model has {subject} of {machine_id} that can be undone{hint}")
    selected = [target]
    for change in reversed(list(iter_changes(model))):
        if change.index > target.index and any(map(change.depends_on, selected)):
            selected.insert(0, change)
    for change in selected:
        if change.machine_ids - set(model.expand_axes(machine_id)):
            raise DataError(
                f"undoing this for {machine_id} would change other machines too, through: "
                f"{change.step.summary} To revert the whole model's latest change, run "
                "`asd-edge undo` without --id"
            )
    return selected


def _list_known_ids(model: Model) -> list[str]:
    """Return the IDs that can be scored, and those of removed machines."""
    return list(dict.fromkeys([*model.accepted_ids, *model.overrides]))


def propose_removal(path: AnyPath, machine_id: str) -> Proposal:
    """Propose removing `machine_id` and its known faults. Other machines' scores do not change."""

    def edit(model: Model) -> Draft:
        name = require_name(machine_id, model.machines, "machine ID")
        if len(model.machines) == 1:
            raise DataError(f"{name} is the model's only machine; delete the file instead")
        updated = replace(
            model,
            machines={
                other_id: machine
                for other_id, machine in model.machines.items()
                if other_id != name
            },
            enrolled_ids=tuple(other_id for other_id in model.enrolled_ids if other_id != name),
            overrides=model.overrides
            | {name: MachineOverrides(excluded_digests=collect_excluded_digests(model, name))},
        )
        return Draft(updated, f"Remove the machine {name}.", name)

    return propose_edit(path, edit)


def collect_excluded_digests(model: Model, machine_id: str) -> tuple[int, ...]:
    """Return the `excluded_digests` of `machine_id` after all its fitted windows are discarded."""
    digests = (
        model.get_overrides(machine_id).excluded_digests + model.machines[machine_id].stats.digests
    )
    # Keep the oldest, which are those of the training recordings.
    return tuple(dict.fromkeys(digests))[: 2 * MAX_DIGESTS]

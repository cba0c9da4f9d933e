"""Model updates that are computed and checked before anything is written."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from asd_edge.audio.files import AnyPath
from asd_edge.calibration.methods import load_method
from asd_edge.calibration.methods.base import FitMethod
from asd_edge.errors import DataError, NeedsConsentError
from asd_edge.model_file.backup import read_model_with_hint, write_model
from asd_edge.model_file.encoding import encode_entries, read_model
from asd_edge.model_file.model import Model
from asd_edge.model_file.undo import append_log_entry, push_replacement_step, push_undo_step
from asd_edge.shared_constants import FORMAT_VERSION
from asd_edge.status import is_flagged
from asd_edge.storage import acquire_write_lock


@dataclass(frozen=True)
class Draft:
    """The result of applying an `Edit` to a model in memory."""

    model: Model = field(repr=False)
    """The model after the update."""
    summary: str
    """A description of the update, which is stored as its log entry."""
    machine_id: str | None = None
    score_summary: str | None = None
    """How the given audio, or the machine's stored data, scores against the threshold."""
    warnings: tuple[str, ...] = ()
    """Reasons why the update may be a mistake. If there are any, `apply` requires `yes`."""
    losses: tuple[str, ...] = ()
    """The local changes that a replacement cannot keep. If there are any, `apply` raises."""
    is_undo: bool = False
    is_replacement: bool = False
    """Whether `model` is another fit. Known faults that it masks are among its `losses`."""
    base_model: Model | None = field(default=None, repr=False)
    """The model that `model` derives from, if it is not the one in the file."""


Edit = Callable[[Model], Draft]


@dataclass(frozen=True, kw_only=True)
class Proposal(Draft):
    """A checked update of the model at `path`, which has not been written."""

    path: Path
    masked_faults: tuple[str, ...]
    """Known faults that would no longer be flagged. If there are any, `apply` raises."""
    is_noop: bool
    _original_model: Model = field(repr=False)
    _edit: Edit = field(repr=False)

    @property
    def is_refused(self) -> bool:
        """Whether `apply` raises even with `yes`."""
        return self._refusal_message is not None

    def describe(self) -> list[str]:
        """Return the summary, scores, warnings and any refusal, as lines to show before `apply`."""
        lines = [self.summary, self.score_summary, *self.warnings, self._refusal_message]
        return [line for line in lines if line]

    def apply(self, yes: bool = False) -> Model:
        """Write the update atomically. It is recomputed if the file has changed since the proposal.

        Args:
            yes: Write even if there are `warnings`.

        Returns:
            The model as it was written.

        Raises:
            NeedsConsentError: There are `warnings`, and `yes` is False.
            DataError: The update would mask a known fault or lose a local change, or is an undo
                of a changed file.
        """
        with acquire_write_lock(self.path):
            current = read_model(self.path)
            if encode_entries(current) == encode_entries(self._original_model):
                return self._write(yes)
            if self.is_undo:
                raise DataError(
                    f"{self.path} has changed since the undo was proposed; check its log"
                )
            return _build_proposal(self.path, current, self._edit)._write(yes)

    def _write(self, yes: bool) -> Model:
        if self._refusal_message:
            raise DataError(f"{self._refusal_message} Nothing was changed")
        if self.warnings and not yes:
            raise NeedsConsentError(
                f"{' '.join(self.warnings)} Nothing was changed; to confirm, pass --yes, or "
                "yes=True in Python"
            )
        if self.is_noop:
            return self._original_model
        write_model(self.path, self.model, self.base_model or self._original_model)
        return replace(self.model, format_version=FORMAT_VERSION)

    @property
    def _refusal_message(self) -> str | None:
        if self.losses:
            return f"It would lose {'; '.join(self.losses)}. To accept that, pass --force."
        return (
            f"It would hide known faults: {', '.join(self.masked_faults)}."
            if self.masked_faults
            else None
        )


def propose_edit(path: AnyPath, edit: Edit) -> Proposal:
    """Return the proposal that `edit` makes of the model file at `path`."""
    model = read_model_with_hint(Path(path))
    return _build_proposal(Path(path), model, edit)


def score_known_faults(
    method: FitMethod[Any, Any], model: Model, machine_id: str
) -> dict[str, float]:
    """Return the score of each known fault of `machine_id`, by fault name."""
    machine = model.machines[machine_id]
    return {
        fault.name: method.compute_scores(
            fault.features[None], np.array([fault.level_db]), machine
        ).item()
        for fault in model.get_overrides(machine_id).known_faults
    }


def find_masked_faults(before: Model, after: Model) -> tuple[str, ...]:
    """Return the names of the known faults that `before` flags and `after` does not."""
    flags_before, flags_after = _flag_known_faults(before), _flag_known_faults(after)
    return tuple(
        name
        for name, is_detected in flags_after.items()
        if flags_before.get(name) and not is_detected
    )


def _flag_known_faults(model: Model) -> dict[str, bool]:
    """Return whether `model` flags each known fault, keyed by "<fault> of <machine ID>"."""
    if not model.overrides:
        return {}
    method = load_method(model)
    return {
        f"{name} of {machine_id}": is_flagged(score, machine.threshold)
        for machine_id, machine in model.machines.items()
        for name, score in score_known_faults(method, model, machine_id).items()
    }


def record_draft(before: Model, draft: Draft) -> Model:
    """Return the model of `draft` with its undo step and log entry, or `before` if it is equal."""
    after = draft.model
    if draft.is_replacement:
        after = push_replacement_step(before, after, draft.summary)
    elif not draft.is_undo:
        after = push_undo_step(before, after, draft.summary)
    return before if after is before else append_log_entry(after, draft.summary, draft.machine_id)


def _build_proposal(path: Path, before: Model, edit: Edit) -> Proposal:
    draft = edit(before)
    after = record_draft(draft.base_model or before, draft)
    is_checked = not (draft.is_undo or draft.is_replacement)
    return Proposal(
        **vars(replace(draft, model=after)),
        path=path,
        masked_faults=find_masked_faults(before, after) if is_checked else (),
        is_noop=after is before,
        _original_model=before,
        _edit=edit,
    )

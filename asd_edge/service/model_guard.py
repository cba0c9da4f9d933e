"""Keeps a model's local changes when its file is overwritten, even while the gateway is stopped."""

import logging
import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from asd_edge.errors import AsdEdgeError, ModelError
from asd_edge.model_file.backup import (
    get_backup_path,
    get_discarded_path,
    read_backup,
    read_model_with_hint,
    write_backup,
)
from asd_edge.model_file.encoding import encode_model, read_model
from asd_edge.model_file.lineage import has_changes, is_descendant
from asd_edge.model_file.model import Model
from asd_edge.model_file.versions import compute_digest
from asd_edge.names import match_name
from asd_edge.storage import acquire_write_lock, write_atomically
from asd_edge.text import is_network_address

_log = logging.getLogger(__name__)


class Resolution(NamedTuple):
    """The model to score with. If the file is rejected, that is the previous one."""

    model: Model
    message: str | None = None
    """What was merged, or why the file was rejected. None if the file is used as it is."""
    is_rejected: bool = False


class ModelGuard:
    """Compares the file at `path` with the last model that was accepted there.

    That model is in memory, in the backup beside `path`, and in `state_dir`. The last survives
    the replacement of the model's directory, or a changed symlink.

    Args:
        path: The model file.
        state_dir: The gateway's state directory, if it has one.
        machine_ids: The watched machines. A file that lacks one is rejected.
        is_read_only: Merge in memory only, as for past recordings.
    """

    def __init__(
        self,
        path: str,
        state_dir: str | None = None,
        machine_ids: Sequence[str] = (),
        is_read_only: bool = False,
    ) -> None:
        if is_network_address(path):  # The message omits `path`, which can hold a password.
            raise ModelError("the model must be a file, and comes before the source")
        self._path, self._machine_ids, self._is_read_only = Path(path), machine_ids, is_read_only
        self._lock = threading.Lock()  # A learning session loads the file on its own thread.
        self._state_path = self._accepted_model = None
        if state_dir:
            digest = compute_digest(os.fsencode(os.path.abspath(path)))
            self._state_path = Path(state_dir, "model-backups", f"{digest}.backup")
            self._accepted_model = read_backup(self._state_path)

    def resolve_model(self) -> Resolution:
        """Read the file, and merge the local changes that it lacks or else reject it.

        Either way the file is rewritten to hold the returned model, if it is writable.

        Raises:
            ModelError: The file is no valid model. It is left alone, since a copy may be running.
        """
        with self._lock, ExitStack() as stack:
            model = read_model_with_hint(self._path)
            previous = self._find_previous_model(model)
            is_writable = False
            if not self._is_read_only and (previous or has_changes(model)):
                with suppress(AsdEdgeError):  # The directory may be read-only.
                    stack.enter_context(acquire_write_lock(self._path))
                    is_writable = True
                model = read_model(self._path)
                previous = self._find_previous_model(model)
            resolution = Resolution(model)
            if previous and not is_descendant(model, previous):
                resolution = self._merge_models(previous, model)
                resolution = self._write_resolution(resolution, model, is_writable)
            self._accepted_model = resolution.model
            self._write_backups(resolution.model, is_writable)
            return resolution

    def discard_changes(self) -> None:
        """Forget the accepted model, whose file was deleted so that it is learnt again."""
        self._accepted_model = None
        if self._state_path and not self._is_read_only:
            with suppress(OSError):
                self._state_path.unlink()

    def _find_previous_model(self, new: Model) -> Model | None:
        """Return the latest model of `path` that has local changes, or another type than `new`."""
        accepted, backup = self._accepted_model, read_backup(get_backup_path(self._path))
        if accepted is None:
            return backup
        if not has_changes(accepted):
            is_same_type = match_name(new.spec.machine_type, [accepted.spec.machine_type])
            return backup or (None if is_same_type else accepted)
        for model in (backup, read_backup(get_discarded_path(self._path))):
            if model and is_descendant(model, accepted):
                return backup
        return accepted

    def _merge_models(self, previous: Model, new: Model) -> Resolution:
        # These are slow to import, and most gateways never need them.
        from asd_edge.calibration.teaching.proposal import record_draft
        from asd_edge.calibration.teaching.rollout import describe_type_mismatch, draft_update

        if mismatch := describe_type_mismatch(previous, new):
            return Resolution(previous, mismatch, is_rejected=True)
        watched_ids = [
            name
            for machine_id in self._machine_ids or previous.sensor_ids[:1]
            if (sensor_id := match_name(machine_id, previous.accepted_ids))
            for name in previous.expand_axes(sensor_id)
        ]
        try:
            draft = draft_update(previous, new, required_ids=watched_ids)
        except AsdEdgeError as error:
            return Resolution(previous, str(error), is_rejected=True)
        if draft.losses:
            reason = f"The new model would lose {'; '.join(draft.losses)}"
            return Resolution(previous, reason, is_rejected=True)
        return Resolution(record_draft(previous, draft), draft.summary)

    def _write_resolution(
        self, resolution: Resolution, new: Model, is_writable: bool
    ) -> Resolution:
        """Replace the file, which holds `new`. Return `resolution` with the outcome in its text."""
        path = new_path = self._path
        is_written = False
        if is_writable:
            try:
                if resolution.is_rejected:
                    rejected_path = path.with_name(f"{path.name}.rejected")
                    write_atomically(rejected_path, encode_model(new), path.stat().st_mode & 0o666)
                    new_path = rejected_path
                write_atomically(path, encode_model(resolution.model))
                is_written = True
            except (AsdEdgeError, OSError) as error:
                _log.warning("%s", error)
        message = (resolution.message or "").removesuffix(".")
        if resolution.is_rejected:
            command = f"asd-edge update {path} --from {new_path} --force"
            message += f". To accept that, run `{command}`"
        elif not is_written:
            message += f". {path} was not rewritten, so the merge is in memory only"
        return resolution._replace(message=message)

    def _write_backups(self, model: Model, is_writable: bool) -> None:
        if self._is_read_only:
            return
        backup_path = get_backup_path(self._path) if is_writable else None
        for path in filter(None, [backup_path, self._state_path]):
            try:
                write_backup(path, model, self._path, keeps_unchanged=path == self._state_path)
            except AsdEdgeError as error:
                _log.warning("%s", error)

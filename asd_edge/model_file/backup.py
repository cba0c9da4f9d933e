"""The hidden copy of a changed model, from which its changes survive an overwrite of the file."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from asd_edge.errors import AsdEdgeError, ModelError
from asd_edge.model_file.encoding import encode_model, read_model
from asd_edge.model_file.lineage import has_changes, is_descendant
from asd_edge.model_file.model import Model
from asd_edge.names import shorten_file_name
from asd_edge.storage import write_atomically

_log = logging.getLogger(__name__)


def get_backup_path(path: Path, suffix: str = "backup") -> Path:
    path = Path(os.path.realpath(path))
    return path.with_name(shorten_file_name(f".{path.name}.{suffix}"))


def get_discarded_path(path: Path) -> Path:
    """Return where the backup is moved when a model is fitted afresh at `path`."""
    return get_backup_path(path, "discarded")


def read_backup(backup_path: Path) -> Model | None:
    """Return the model at `backup_path`, or None if it is missing or damaged."""
    try:
        return read_model(backup_path)
    except ModelError as error:
        if os.path.exists(backup_path):
            _log.warning("%s", error)
        return None


def read_model_with_hint(path: Path) -> Model:
    """Return the model at `path`. If that fails and it has a backup, the error names the backup."""
    try:
        return read_model(path)
    except ModelError as error:
        if not os.path.isfile(backup_path := get_backup_path(path)):
            raise
        raise ModelError(
            f"{error}. Its local changes are kept: copy a whole model over it, or else the "
            f"previous one, {backup_path}"
        ) from error


def read_overwritten_model(path: Path, current: Model) -> Model | None:
    """Return the backup of `path` if `current`, which `path` holds, does not derive from it."""
    backup = read_backup(get_backup_path(path))
    return backup if backup and not is_descendant(current, backup) else None


def write_backup(
    backup_path: Path, model: Model, model_path: Path, keeps_unchanged: bool = False
) -> None:
    """Store `model` with the permissions of `model_path`.

    If `model` has no changes, the backup is deleted instead, unless `keeps_unchanged` is set.
    Raises `AsdEdgeError` if `backup_path` cannot be written.
    """
    if not (keeps_unchanged or has_changes(model)):
        with suppress(OSError):
            backup_path.unlink()
        return
    content, mode = encode_model(model), 0o600
    with suppress(OSError):
        mode = model_path.stat().st_mode & 0o666
        if backup_path.read_bytes() == content:
            return
    write_atomically(backup_path, content, mode)


def write_model(path: Path, model: Model, previous: Model | None) -> None:
    """Write `model` to `path` and to its backup. The caller holds the write lock.

    `previous` is the model that `model` was derived from, or None if it starts afresh.
    """
    if previous is None:  # Tells a gateway not to merge these changes into `model`.
        with suppress(OSError):
            get_backup_path(path).replace(get_discarded_path(path))
    write_atomically(path, encode_model(model))
    if previous and read_overwritten_model(path, previous):
        _log.warning(
            "%s was overwritten by another file, and lacks the changes in %s. A gateway or "
            "`asd-edge update` merges them; delete that file to discard them",
            path,
            get_backup_path(path),
        )
        return
    try:
        write_backup(get_backup_path(path), model, path)
    except AsdEdgeError as error:  # The update itself has succeeded.
        _log.warning("%s", error)

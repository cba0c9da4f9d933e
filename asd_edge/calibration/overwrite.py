"""Writing a new model to a path that may already hold a model or another file."""

import logging
from pathlib import Path

from asd_edge.calibration.teaching.migration import migrate_model
from asd_edge.errors import ExportError, ModelError
from asd_edge.model_file.backup import write_model
from asd_edge.model_file.encoding import read_model
from asd_edge.model_file.model import DEFAULT_FALSE_FLAG_RATE, Model
from asd_edge.names import match_name
from asd_edge.storage import acquire_write_lock

_OVERWRITE_HINT = "write to another file with --out, or replace it with --force"
_log = logging.getLogger(__name__)


def resolve_false_flag_rate(
    path: Path, machine_type: str, force: bool, requested_rate: float | None
) -> float:
    """Return `requested_rate`, or else the rate of the model at `path`, or else the default.

    Raises `ExportError` if `path` may not be replaced, so that callers fail before they fit.
    """
    old_model = _read_replaceable_model(path, machine_type, force)
    current_rate = old_model.calibration.false_flag_rate if old_model else DEFAULT_FALSE_FLAG_RATE
    return current_rate if requested_rate is None else requested_rate


def resolve_full_scale(
    path: Path, machine_type: str, force: bool, requested_scale: float | None
) -> float | None:
    """Return `requested_scale`, or else the full scale that the updates at `path` depend on."""
    old_model = _read_replaceable_model(path, machine_type, force)
    has_updates = old_model and (old_model.enrolled_ids or old_model.overrides)
    if requested_scale is None and old_model and has_updates and not force:
        return old_model.spec.full_scale
    return requested_scale


def write_new_model(path: Path, model: Model, force: bool) -> None:
    """Write `model` to `path`, with the enrolments and overrides of the model that it replaces.

    Raises `ExportError` if any of them cannot be migrated, unless `force` is set.
    """
    with acquire_write_lock(path):
        if old_model := _read_replaceable_model(path, model.spec.machine_type, force):
            model, losses = migrate_model(old_model, model)
            if losses and not force:
                raise ExportError(
                    f"not every update of {path} can be migrated. The new model would lose "
                    f"{'; '.join(losses)}. Add the enrolled audio to the training recordings, or "
                    f"{_OVERWRITE_HINT}"
                )
            for loss in losses:
                _log.warning("the new model loses %s", loss)
            if model.enrolled_ids:
                _log.info("keeping what was enrolled for %s", ", ".join(model.enrolled_ids))
        write_model(path, model, old_model)


def _read_replaceable_model(path: Path, machine_type: str, force: bool) -> Model | None:
    """Return the `machine_type` model at `path`, or None. Any other file raises, unless `force`."""
    try:
        model = read_model(path)
    except ModelError as error:
        if force or not path.exists():
            return None
        raise ExportError(f"{path} is in the way ({error}); {_OVERWRITE_HINT}") from error
    if match_name(machine_type, [model.spec.machine_type]):
        return model
    if not force:
        raise ExportError(f"{path} is the model of {model.spec.machine_type}; {_OVERWRITE_HINT}")
    return None

"""Writing a frozen model as one file, or into a Triton model repository."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from asd_edge.errors import ConfigError, ExportError
from asd_edge.model_file.encoding import read_model
from asd_edge.model_file.model import Model
from asd_edge.names import require_name
from asd_edge.runtime.freeze import triton_config
from asd_edge.runtime.freeze.graph import (
    MACHINE_CLASS,
    STATUS_CLASS,
    FrozenModel,
    build_frozen_model,
)
from asd_edge.runtime.freeze.schema import (
    STATUSES,
    MachineIds,
    ServedMachines,
    read_served_machines,
)
from asd_edge.storage import write_atomically

_TRITON_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_log = logging.getLogger(__name__)


def write_frozen_file(
    model_path: Path,
    output_path: Path,
    machine_id: str | None = None,
    *,
    has_index_input: bool = False,
    has_self_test: bool = True,
    force: bool = False,
) -> FrozenModel:
    """Freeze the machine `machine_id`, or with `has_index_input` every machine, into one file."""
    model = read_model(model_path)
    previous = _read_replaced_model(output_path, model_path, force)
    machine_ids: MachineIds
    if has_index_input:
        machine_ids = _assign_indices(model, previous, output_path, force)
    elif machine_id is not None:
        machine_ids = [require_name(machine_id, model.machines, "machine ID")]
    elif len(machine_ids := list(model.machines)) > 1:
        raise ConfigError(
            f"name one machine with --id, or give --all; the model has {', '.join(model.machines)}"
        )
    frozen = build_frozen_model(
        model, machine_ids, has_index_input=has_index_input, has_self_test=has_self_test
    )
    write_atomically(output_path, frozen.proto.SerializeToString())
    return frozen


def write_triton_model(
    model_path: Path,
    repository: Path,
    *,
    name: str | None,
    engine: str | None,
    max_batch: int,
    cache_directory: str,
    has_self_test: bool = True,
    force: bool = False,
) -> tuple[Path, str, FrozenModel]:
    """Freeze every machine into `repository`/`name`. Return that directory, the engine and model.

    Each file is replaced atomically. A server that loads between two writes is still safe, because
    machine indices never move and the engine cache's key covers the graph's digest.
    """
    model = read_model(model_path)
    engine = triton_config.choose_engine(model, engine)
    directory = repository / _choose_triton_name(model, name)
    config_path = directory / "config.pbtxt"
    onnx_path = directory / _find_served_version(directory) / "model.onnx"
    previous = _read_replaced_model(onnx_path, model_path, force)
    if config_path.exists() and not force:
        config_text = config_path.read_text("utf-8", errors="replace")
        if not triton_config.is_unedited(config_text):
            raise ExportError(
                f"{config_path} was edited, or not written by `asd-edge freeze`; choose another "
                "--name, or replace it with --force"
            )
    machine_ids = _assign_indices(model, previous, onnx_path, force)
    frozen = build_frozen_model(
        model,
        machine_ids,
        has_index_input=True,
        has_class_outputs=True,
        has_self_test=has_self_test,
    )
    options = triton_config.TritonOptions(engine, max_batch, cache_directory)
    config_text = triton_config.format_config(directory.name, model, frozen, options)

    write_atomically(onnx_path, frozen.proto.SerializeToString())
    labels: dict[str, Sequence[str | None]] = {STATUS_CLASS: STATUSES, MACHINE_CLASS: machine_ids}
    for output_name, file_name in triton_config.LABEL_FILES.items():
        lines = "".join(f"{label or ''}\n" for label in labels[output_name])
        write_atomically(directory / file_name, lines.encode())
    write_atomically(config_path, config_text.encode())
    return directory, engine, frozen


def _choose_triton_name(model: Model, requested_name: str | None) -> str:
    """Return the Triton model name. It is used in paths and URLs, so it is limited to ASCII."""
    if requested_name is None:
        return "_".join(_TRITON_NAME.findall(model.spec.machine_type)) or "model"
    if not _TRITON_NAME.fullmatch(requested_name):
        raise ConfigError(f"--name must match {_TRITON_NAME.pattern}, not {requested_name!r}")
    return requested_name


def _find_served_version(directory: Path) -> str:
    """Triton serves the highest version directory, and skips names with a leading 0."""
    names = (path.name for path in directory.glob("*") if path.is_dir())
    return max((name for name in names if re.fullmatch("[1-9][0-9]*", name)), key=int, default="1")


def _read_replaced_model(path: Path, model_path: Path, force: bool) -> ServedMachines | None:
    """Return the machines of the frozen model at `path`. Raise if `path` must not be replaced."""
    if not path.exists():
        return None
    if path.samefile(model_path):
        raise ExportError(
            f"{path} is the source model, which a frozen model cannot restore; choose another path"
        )
    if not path.is_file():
        raise ExportError(f"{path} exists and is not a regular file; choose another path")
    previous = read_served_machines(path)
    if previous is None and not force:
        raise ExportError(
            f"{path} exists and is not a frozen model; choose another path, or replace it with "
            "--force"
        )
    return previous


def _assign_indices(
    model: Model, previous: ServedMachines | None, path: Path, force: bool
) -> MachineIds:
    """Return the machine ID at each index. No index of `previous` moves to another machine."""
    if previous is None:
        return list(model.machines)
    is_same_type = previous.machine_type == model.spec.machine_type
    kept_ids = [
        name if is_same_type and name in model.machines else None for name in previous.machine_ids
    ]
    removed_ids = ", ".join(name for name in previous.machine_ids if name and name not in kept_ids)
    if removed_ids and not force:
        raise ExportError(
            f"{path} serves machines of the type {previous.machine_type} that the new model lacks: "
            f"{removed_ids}; choose another path or --name, or remove them with --force"
        )
    if removed_ids:
        _log.warning(
            "the machine_index of these machines now gives the status error: %s", removed_ids
        )
    return [*kept_ids, *(name for name in model.machines if name not in kept_ids)]

"""Match recordings to a model's machine IDs, by their manifest rows or directory names."""

import logging
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from asd_edge.audio.file_discovery import expand_paths, is_hidden, is_recording, log_skipped_files
from asd_edge.datasets.manifest import find_stated_machines, has_machine_column
from asd_edge.errors import DataError
from asd_edge.names import match_name, require_name

_log = logging.getLogger(__name__)


def match_recordings(
    paths: Sequence[Path], machine_ids: Collection[str], machine_type: str, machine_id: str | None
) -> tuple[list[tuple[Path, str]], list[tuple[Path, str, DataError]]]:
    """Return (recording, ID) for `paths`, and (directory, ID, error) where a scan failed."""
    jobs, errors, listed_paths, skipped_files = [], [], [], list[Path]()
    manifest_mask = [False] * len(paths) if machine_id else has_machine_column(paths)
    for path, has_manifest in zip(paths, manifest_mask, strict=True):
        if has_manifest:
            listed_paths += _list_type_directories(path, machine_type) or [path]
            continue
        ids = find_machine_directories(path, machine_ids, machine_type, machine_id, skipped_files)
        for source, source_id in ids.items():
            try:
                jobs += [(file, source_id) for file in expand_paths([source], skipped_files)]
            except DataError as error:
                errors.append((source, source_id, error))
    files, unknown_names = expand_paths(listed_paths, skipped_files), set()
    log_skipped_files(skipped_files)
    for file, (type_name, name) in zip(files, find_stated_machines(files), strict=True):
        matched_id = match_name(name, machine_ids) if name else _infer_machine(file, machine_ids)
        if matched_id and match_name(type_name or machine_type, [machine_type]):
            jobs.append((file, matched_id))
        else:
            unknown_names.add("/".join(filter(None, [type_name, name])))
    if unknown_names:
        message = f"the model lacks the manifest's machines {sorted(unknown_names)}"
        if not jobs:
            raise DataError(f"{message}; give --id")
        _log.warning("%s, so their recordings are skipped", message)
    return jobs, errors


def find_machine_directories(
    path: Path,
    machine_ids: Collection[str],
    machine_type: str,
    machine_id: str | None,
    skipped_files: list[Path],
) -> dict[Path, str]:
    """Return a mapping from `path`, or from its machine subdirectories, to items of `machine_ids`.

    Those may be in a subdirectory named `machine_type`. `machine_id`, if given, is the machine of
    all of `path`. Other files beside the machine subdirectories are appended to `skipped_files`.
    """
    if machine_id is not None:
        return {path: require_name(machine_id, machine_ids, "machine ID")}
    for parent in [path, *_list_type_directories(path, machine_type)]:
        ids = {entry: match_name(entry.name, machine_ids) for entry in _list_entries(parent)}
        if matched := {entry: name for entry, name in ids.items() if name and entry.is_dir()}:
            for entry in sorted(ids.keys() - matched):
                if entry.is_dir():
                    _log.warning("skipped %r: the model has no such machine", str(entry))
                elif is_recording(entry.name):
                    _log.warning("skipped %r: it is in no machine directory", str(entry))
                else:
                    skipped_files.append(entry)
            return matched
    return {path: _infer_machine(path, machine_ids)}


def find_enclosing_machine(path: Path, machine_ids: Collection[str]) -> str | None:
    """Return the item of `machine_ids` that matches `path` or its nearest ancestor, or None."""
    names = reversed(Path(os.path.abspath(path)).parts)
    return next(filter(None, (match_name(name, machine_ids) for name in names)), None)


def _list_entries(directory: Path) -> list[Path]:
    """Return the non-hidden entries of `directory`, sorted; [] if it cannot be listed."""
    try:
        return [directory / name for name in sorted(os.listdir(directory)) if not is_hidden(name)]
    except (OSError, ValueError):  # It is a file, or the later read reports the error.
        return []


def _list_type_directories(path: Path, machine_type: str) -> list[Path]:
    return [entry for entry in _list_entries(path) if match_name(entry.name, [machine_type])]


def _infer_machine(path: Path, machine_ids: Collection[str]) -> str:
    """Return the machine whose directory contains `path`, or else the only one."""
    if not (matched_id := find_enclosing_machine(path, machine_ids)) and len(machine_ids) > 1:
        raise DataError(
            f"name the machine ID of {path}: give --id, or a directory that contains any of "
            f"{', '.join(machine_ids)}"
        )
    return matched_id or next(iter(machine_ids))

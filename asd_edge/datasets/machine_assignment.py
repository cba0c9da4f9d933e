"""Assign a machine type and ID to each parsed path, from the directory tree as a whole."""

import difflib
import logging
import re
from collections import defaultdict
from pathlib import Path

from asd_edge.datasets.ambiguous_labels import is_recording_condition
from asd_edge.datasets.labels import ParsedPath, parse_name
from asd_edge.errors import DataError
from asd_edge.names import match_name

DEFAULT_MACHINE_ID = "id_00"
"""The ID of a machine whose path contains none."""

_COMMON_TYPES = frozenset(
    "bearing compressor conveyor fan gearbox motor pump slider toycar toyconveyor valve".split()
)
_MIMII_ID_PATTERN = re.compile(r"id_\d+$", re.IGNORECASE)
_DCASE_NAME_PATTERN = re.compile(
    r"(?:normal_|anomaly_)?(id_\d+)_\d+$|(section_\d\d)_(source|target)?"
)
_log = logging.getLogger(__name__)

_Candidate = tuple[str, str, bool]
"""A path's type and ID ("" if missing), and whether the ID has the DCASE or MIMII format."""


def assign_machines(
    root: Path, records: list[ParsedPath], requested_type: str | None
) -> list[tuple[str, str]]:
    """Return the (type, ID) of each of `records`. The name of `root` is the default type."""
    root_name = ["", *filter(_is_machine_name, root.resolve().parts[1:])][-1].strip()
    is_root_type = requested_type is None or bool(match_name(requested_type, [root_name]))
    default_type = root_name if is_root_type else requested_type or ""
    root_id = root_name if _MIMII_ID_PATTERN.match(root_name) else ""
    names = _extract_machine_names(records)
    candidates = [(r, _select_candidate(r, names[r.directories])) for r in records]
    inferred = {candidate for record, candidate in candidates if not record.stated_id}
    types = sorted({machine_type for machine_type, _, _ in inferred} - {""})
    is_single_type = requested_type is not None and not match_name(requested_type, types)
    if requested_type and is_single_type and types:
        if _has_several_types(inferred, requested_type.lower(), is_root_type):
            raise DataError(
                f"unknown machine type {requested_type!r}; known: {', '.join(types)}. If those are "
                f"machines of that one type, move them into a directory named {requested_type!r}"
            )
        message = "treating the directories %s as machines of the type %s"
        _log.info(message, ", ".join(types), requested_type)
    machines = []
    for record, (machine_type, machine_id, is_public) in candidates:
        if record.stated_id:  # Its directories may be classes or dates.
            is_type = machine_id == record.stated_id or machine_type.lower() in _COMMON_TYPES
            machine_type = record.stated_type or (machine_type if is_type else "")
            machine_id = record.stated_id
        elif is_single_type:  # The subdirectories of `root` are machine IDs.
            machine_type, machine_id = "", machine_type or machine_id or root_id
        elif not (machine_type or is_public) and (types or root_id or not record.directories):
            raise DataError(
                f"{record.path} belongs to no machine type: move it to <type>/<id>/, or pass "
                "--machine if the directory contains only one type"
            )
        machines.append((machine_type or default_type, machine_id or DEFAULT_MACHINE_ID))
    return machines


def parse_dcase_name(path: Path) -> tuple[str | None, str | None]:
    """Return the (machine ID, domain) in the name of `path`, if it has DCASE's format."""
    match = _DCASE_NAME_PATTERN.match(path.stem.lower())
    return (match[1] or match[2], match[3]) if match else (None, None)


def _is_machine_name(name: str) -> bool:
    return not parse_name(name).is_label_or_split_only


def _extract_machine_names(records: list[ParsedPath]) -> dict[tuple[str, ...], list[str]]:
    """Return the possible types and IDs in the `directories` of each of `records`."""
    leaves = {record.directories for record in records}
    normal_names = {name for r in records if r.label == "normal" for name in r.directories}
    # Siblings that differ only in their label, as `north_good` and `north_bad` do, are variants.
    variants = defaultdict(set)
    for leaf in leaves:
        for level, name in enumerate(leaf):
            variants[leaf[:level], parse_name(name).other_tokens].add(name)

    def extract_name(parent: tuple[str, ...], name: str) -> str:
        label, _, tokens = parse_name(name)
        if tokens == ("io",) and (parent, ()) in variants:  # The German OK, as in `IO` and `NIO`.
            return ""
        labels = {other.strip(): parse_name(other).label for other in variants[parent, tokens]}
        if label and len(set(labels.values())) > 1:
            return min((other for other in labels if not labels[other]), default="_".join(tokens))
        return name.strip() if label != "anomalous" or name in normal_names else ""

    return {
        leaf: [
            machine_name
            for level, name in enumerate(leaf)
            if _is_machine_name(name) and (machine_name := extract_name(leaf[:level], name))
        ]
        for leaf in leaves
    }


def _select_candidate(record: ParsedPath, names: list[str]) -> _Candidate:
    # Public data sets have prefixes such as dev_data/ or 6_dB/, so their type is found from the ID.
    for index, name in enumerate(names):
        if _MIMII_ID_PATTERN.match(name) and (index < 2 or record.parent.is_label_or_split_only):
            return names[index - 1] if index else "", name, True
    dcase_id, _ = parse_dcase_name(record.path)
    if dcase_id and (len(names) < 2 or record.parent.split):
        return names[-1] if names else "", dcase_id, True
    machine_type, machine_id, *_ = [*names, "", ""]
    return machine_type, machine_id, False


def _has_several_types(candidates: set[_Candidate], requested_type: str, is_root: bool) -> bool:
    """Return whether the top-level directories are types, not machines of `requested_type`."""
    for name, machine_id, is_public in candidates:
        # A machine ID is often its type plus a suffix, as in `pump2`.
        may_be_type = not (is_root or name.lower().startswith(requested_type))
        is_misspelled = difflib.get_close_matches(requested_type, [name.lower()], cutoff=0.75)
        has_machines = machine_id and not is_recording_condition(machine_id)
        is_type = is_misspelled or has_machines or name.lower() in _COMMON_TYPES
        if name and (is_public or (may_be_type and is_type)):
            return True
    return False

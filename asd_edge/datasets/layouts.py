"""Scan a directory in the DCASE, MIMII or a user's layout into labelled clips."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from asd_edge.audio.file_discovery import find_recordings
from asd_edge.audio.tables.options import NO_TABLE_OPTIONS, TableOptions
from asd_edge.datasets.ambiguous_labels import reject_distinct_groups, reject_label_like_names
from asd_edge.datasets.ground_truth import GroundTruth
from asd_edge.datasets.labels import Label, ParsedPath, parse_name, parse_path, parse_root_label
from asd_edge.datasets.machine_assignment import (
    DEFAULT_MACHINE_ID,
    assign_machines,
    parse_dcase_name,
)
from asd_edge.datasets.manifest import apply_manifests
from asd_edge.errors import DataError
from asd_edge.limits import MAX_MACHINES
from asd_edge.names import check_name, require_name

_PUBLIC_ID_PATTERN = re.compile(r"(id|section)_\d+$", re.IGNORECASE)
# DCASE and ToyADMOS directories of noise-only or noise-free audio, which is not normal operation.
_EXCLUDED_TOKENS = (("supplemental",), ("environmental", "noise"))
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Clip:
    """One recording, with its machine, label and split."""

    path: Path
    machine_type: str
    machine_id: str
    label: Label | None  # None for an unlabelled test clip.
    is_test: bool = False
    domain: str | None = None  # `source` or `target`, in DCASE from 2021 on.

    @property
    def machine(self) -> str:
        """`<machine_type>/<machine_id>`."""
        return f"{self.machine_type}/{self.machine_id}"

    @property
    def name(self) -> tuple[str, ...]:
        """The chronological sort key: subdirectories of the machine (dates), then the file name."""
        names = self.path.parts[-2::-1]
        ancestors = [name.strip() for name in names if not parse_name(name).is_label_or_split_only]
        depth = ancestors.index(self.machine_id) if self.machine_id in ancestors else 0
        return (*reversed(ancestors[:depth]), self.path.name)

    @property
    def is_trainable(self) -> bool:
        """Whether the clip is normal and outside the test split."""
        return self.label == "normal" and not self.is_test


def scan(
    directory: Path, machine_type: str | None = None, table: TableOptions = NO_TABLE_OPTIONS
) -> list[Clip]:
    """Return a clip for each recording below `directory`, sorted by path.

    `machine_type` is the type to use if the paths contain none, and does not filter the clips.
    `table` is used to compare recordings by sound. An ambiguous machine or label raises DataError.
    """
    records = [parse_path(path, directory) for path in find_recordings(directory)]
    if not (records := [r for r in records if r.parent.other_tokens not in _EXCLUDED_TOKENS]):
        raise DataError(f"there are no recordings in {directory}")
    records = apply_manifests(_apply_root_name(directory.resolve(), records))
    machines = assign_machines(directory, records, machine_type)
    for type_name, machine_id in set(machines):
        check_name(type_name, "machine type")
        check_name(machine_id, "machine ID")
    reject_label_like_names(directory, records)
    clips, ground_truth, trainable_records = [], GroundTruth(), defaultdict(list)
    for record, machine in zip(records, _merge_fault_directories(records, machines), strict=True):
        if record.label != "anomalous" and not record.is_test:
            trainable_records[machine].append(record)
        label, name = record.label or (None if record.is_test else "normal"), record.path
        if label is None and (listed := ground_truth.find_labelled_name(name, machine[0])):
            label, name = parse_path(listed).label, listed
        _, domain = parse_dcase_name(name)
        clips.append(Clip(record.path, *machine, label, record.is_test, domain))
    for machine_records in trainable_records.values():
        reject_distinct_groups(machine_records, table)
    _warn_about_possible_classes(trainable_records)
    # A name can contain a label by chance.
    if paths := [r.path for r in records if r.label == "anomalous" and not r.has_stated_label]:
        example = str(paths[0].relative_to(directory))
        _log.info("%d clips are labelled anomalous by their paths, such as %r", len(paths), example)
    return clips


def list_machine_types(clips: Iterable[Clip]) -> list[str]:
    """Return the distinct machine types of `clips`, sorted."""
    return sorted({clip.machine_type for clip in clips})


def select_training_clips(
    root: Path, clips: list[Clip], machine_type: str | None
) -> tuple[list[Clip], list[str]]:
    """Return the trainable `clips` of all types, and the types to train: `machine_type`, or all."""
    trainable_clips = [clip for clip in clips if clip.is_trainable]
    if skipped_count := len(clips) - len(trainable_clips):
        _log.info("skipping %d anomalous and test clips", skipped_count)
    if not trainable_clips:
        raise DataError(f"every clip in {root} is marked as anomalous or is in a test directory")
    types = list_machine_types(trainable_clips)
    if machine_type is not None:
        types = [require_name(machine_type, types, "machine type with training clips")]
    for name in types:
        machine_ids = {clip.machine_id for clip in trainable_clips if clip.machine_type == name}
        if len(machine_ids) > MAX_MACHINES:
            raise DataError(
                f"{root} has {len(machine_ids)} machines of the type {name}, and a model holds at "
                f"most {MAX_MACHINES}; split them into several types"
            )
    return trainable_clips, types


def _warn_about_possible_classes(
    records_by_machine: dict[tuple[str, str], list[ParsedPath]],
) -> None:
    """Log each unlabelled machine that has a name where its siblings have `id_NN`.

    It is no error, since a second machine sounds as different from the first as a fault does.
    """
    numbered = {machine for machine in records_by_machine if _PUBLIC_ID_PATTERN.match(machine[1])}
    numbered_types = {type_name for type_name, _ in numbered}
    for machine, records in records_by_machine.items():
        is_stated = all(record.label or record.stated_id for record in records)
        if machine[0] in numbered_types and machine not in numbered and not is_stated:
            _log.warning(
                "treating %s/%s as a healthy machine, although its siblings have numbered IDs; "
                "if it is a class of faults, add 'abnormal' to its name",
                *machine,
            )


def _apply_root_name(root: Path, records: list[ParsedPath]) -> list[ParsedPath]:
    """Return `records` with the label or the split in the name of `root`."""
    label, is_test = parse_root_label(root), parse_name(root.name).split == "test"
    is_project = re.fullmatch(r"(?i)\W*anomal(y|ies)\W*", root.name)
    if label == "anomalous" and not is_project and all(r.label != "normal" for r in records):
        return [record._replace(label=label) for record in records]
    if label == "normal":
        return [r if r.label or r.is_test else r._replace(label=label) for r in records]
    return [
        r._replace(is_test=True)
        if is_test and not r.directories and parse_dcase_name(r.path)[0]
        else r
        for r in records
    ]


def _merge_fault_directories(
    records: list[ParsedPath], machines: list[tuple[str, str]]
) -> list[tuple[str, str]]:
    """Return `machines`, without IDs that are fault categories, as in `faulty/bearing/`."""
    pairs = list(zip(records, machines, strict=True))
    normal = {machine for record, machine in pairs if record.label != "anomalous"}
    types_with_ids = {name for name, machine_id in normal if machine_id != DEFAULT_MACHINE_ID}
    single_types = {name for name, _ in normal} - types_with_ids
    return [
        (name, DEFAULT_MACHINE_ID)
        if name in single_types and not (record.stated_id or _PUBLIC_ID_PATTERN.match(machine_id))
        else (name, machine_id)
        for record, (name, machine_id) in pairs
    ]

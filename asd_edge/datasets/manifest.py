"""Apply the labels and machines that a `manifest.csv` states for the recordings below it."""

import itertools
import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from asd_edge.audio.file_discovery import MANIFEST_NAME
from asd_edge.datasets.file_tables import FileTable, Row, find_rows, find_tables, parse_column
from asd_edge.datasets.labels import Label, ParsedPath, parse_name
from asd_edge.errors import DataError

_log = logging.getLogger(__name__)


def apply_manifests(records: list[ParsedPath]) -> list[ParsedPath]:
    """Return `records` with the fields of their manifest rows, which override their names."""
    paths = [record.path for record in records]
    tables = find_tables(paths, [MANIFEST_NAME])
    row_lists = list(find_rows(paths, tables))
    normal_cells = {
        cell
        for record, rows in zip(records, row_lists, strict=True)
        if record.label == "normal"
        for cell in [row.cells.get("label") for row in rows] or [None]
    }
    results, unlisted_paths, incomplete_tables = [], [], set()
    for record, found, rows in zip(records, tables, row_lists, strict=True):
        # A data set's own manifest may repeat the labels of the names in other terms, such as 0/1.
        allows_unknown = record.label == "anomalous" or (record.label and len(normal_cells) == 1)
        if label := parse_column(rows, "label", partial(_parse_label, bool(allows_unknown))):
            record = record._replace(label=label, has_stated_label=True)
        elif record.label != "anomalous":
            cells = [cell for row in rows for cell in _list_other_cells(row)]
            label_tables = [table for table in found if "label" in table.columns]
            if label_tables and not record.label:
                cells.append("unlisted")  # Makes them a group, which is compared by sound.
                unlisted_paths.append(str(record.path))
                incomplete_tables.update(label_tables)
            record = record._replace(other_cells=tuple(cells)) if cells else record
        if rows:
            machine_type, machine_id = _parse_machine(rows)
            record = record._replace(stated_type=machine_type, stated_id=machine_id)
        results.append(record)
    for table in incomplete_tables:
        _reject_unmatched_faults(table, row_lists, unlisted_paths[0])
    if unlisted_paths:
        message = "%s has no label for %d of the recordings, such as %r"
        _log.warning(message, MANIFEST_NAME, len(unlisted_paths), unlisted_paths[0])
    return results


def has_machine_column(paths: Sequence[Path]) -> list[bool]:
    """Return whether a manifest with that column applies to each file or directory in `paths`."""
    tables = find_tables(
        [path / "*" if os.path.isdir(path) else path for path in paths], [MANIFEST_NAME]
    )
    return [any("machine" in table.columns for table in found) for found in tables]


def find_stated_machines(paths: Sequence[Path]) -> list[tuple[str | None, str | None]]:
    """Return the (type, ID) of each of `paths`, whether or not its label is valid."""
    return list(map(_parse_machine, find_rows(paths, find_tables(paths, [MANIFEST_NAME]))))


def _parse_machine(rows: list[Row]) -> tuple[str | None, str | None]:
    machine_type = parse_column(rows, "type", lambda row: row.cells["type"])
    return machine_type, parse_column(rows, "machine", lambda row: row.cells["machine"])


def _parse_label(allows_unknown: bool, row: Row) -> Label | None:
    cell = row.cells.get("label", "")
    label, _, other_tokens = parse_name(cell)
    if label == "normal" and (other_tokens or "?" in cell):  # As in "no longer normal".
        label = None
    if cell and not (label or allows_unknown):
        raise DataError(
            f"the label in {row.location} is {cell!r}; expected normal or abnormal. If that file "
            "is not meant for asd-edge, rename it"
        )
    return label


def _list_other_cells(row: Row) -> list[str]:
    """Return the cells of `row` that may be labels, in a table without a label column."""
    cells = [] if "label" in row.table.columns else row.other_cells
    for cell in cells:
        if (name := parse_name(cell)).label == "anomalous" and name.is_label_or_split_only:
            raise DataError(
                f"{row.location} has {cell!r}, but no column 'label'; name the columns file and "
                "label in a header row, or rename the file if it is not meant for asd-edge"
            )
    return cells


def _reject_unmatched_faults(table: FileTable, row_lists: list[list[Row]], unlisted: str) -> None:
    """Raise DataError if an anomalous row of `table` matches no file: it may mean `unlisted`.

    `row_lists` holds the rows of the scanned recordings.
    """
    faults = {
        id(row): row
        for row in table.rows
        if parse_name(row.cells.get("label", "")).label == "anomalous"
    }
    # The scan may cover only a part of the table's directory, which is listed only if necessary.
    other_row_lists = (table.find_rows(str(path)) for path in table.path.parent.rglob("*"))
    for rows in itertools.chain(row_lists, other_row_lists):
        for row in rows:
            faults.pop(id(row), None)
        if not faults:
            return
    row = next(iter(faults.values()))
    raise DataError(
        f"{row.location} labels {row.cells['file']!r} as a fault, but no file has that name, and "
        f"{unlisted!r} has no label; correct or delete the row, or save the table as UTF-8"
    )

"""Look up the speed of each recording in a `speeds.csv` or a `manifest.csv`."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from asd_edge.audio.file_discovery import MANIFEST_NAME, SPEEDS_NAME
from asd_edge.datasets.file_tables import FileTable, Row, find_rows, find_tables, parse_column
from asd_edge.errors import DataError
from asd_edge.model_file.model import Model

_UNIT_OR_DIGIT_GROUPING = re.compile(
    r"\s*rpm$|(?<=\d)[\s'\u2019](?=\d{3}(?!\d))|(?<=\d),(?=\d{3}\.)|(?<=\d)\.(?=\d{3},)",
    re.IGNORECASE,
)
# `1,450` and `1.450` are 1450 or 1.45, depending on the locale.
_AMBIGUOUS_NUMBER = re.compile(r"\+?[1-9]\d{0,2}([.,])\d{3}")


def find_speeds(paths: Sequence[Path]) -> list[float | None]:
    """Return the speed of each of `paths`, or None if no table in or above its directory has one.

    Each call lists the directories of `paths`, so pass all paths at once.

    Raises:
        DataError: A table is invalid, or the speed of one of `paths` is negative, not finite,
            ambiguous, or different in two rows.
    """
    tables = find_tables(paths, [SPEEDS_NAME, MANIFEST_NAME])
    for table in {table for path_tables in tables for table in path_tables}:
        if table.path.name.lower() == SPEEDS_NAME and "speed" not in table.columns:
            raise DataError(f"{table.path} has no column 'speed'")
    tables = [[table for table in found if "speed" in table.columns] for found in tables]
    return [parse_column(rows, "speed", _parse_speed) for rows in find_rows(paths, tables)]


def resolve_speeds(
    paths: Sequence[Path], model: Model, speed: float | None = None
) -> list[float | None]:
    """Return the speed at which `model` scores each of `paths`: `speed`, or else a table's.

    No table is read for a model without speeds.
    """
    if speed is None and model.speed_ranges:
        return find_speeds(paths)
    return [speed] * len(paths)


def _parse_speed(row: Row) -> float:
    cell = row.cells["speed"]
    number = _UNIT_OR_DIGIT_GROUPING.sub("", cell)
    if (match := _AMBIGUOUS_NUMBER.fullmatch(number)) and match[1] != _find_decimal_mark(row.table):
        raise DataError(
            f"the speed {cell!r} in {row.location} may have a thousands separator; save the table "
            "without them, or with another number of decimals"
        )
    try:
        speed = float(number.replace(",", "."))
    except ValueError:
        speed = math.nan
    if not 0 <= speed < math.inf:
        raise DataError(
            f"the speed in {row.location} is {cell!r}; expected a finite number, 0 or greater"
        )
    return speed


@lru_cache(16)
def _find_decimal_mark(table: FileTable) -> str | None:
    """Return the decimal mark of the unambiguous speeds in `table`, else that of its delimiter."""
    for row in table.rows:
        number = _UNIT_OR_DIGIT_GROUPING.sub("", row.cells.get("speed", ""))
        if (match := re.search(r"\d([.,])\d+$", number)) and not _AMBIGUOUS_NUMBER.fullmatch(
            number
        ):
            return match[1]
    return "." if table.delimiter == "," else None

"""Read the CSV tables that have one row per recording: `manifest.csv` and `speeds.csv`.

A table applies to the recordings in its directory and below it.
"""

import csv
import io
import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from asd_edge.audio.file_discovery import MANIFEST_NAME, is_recording
from asd_edge.audio.recording import get_file_identity
from asd_edge.errors import DataError

_HEADER_PATTERNS = {
    "file": re.compile(r"(audio|wav)?(files?|filename|(file)?path)|recording|clip"),
    "type": re.compile(r"(machine)?type"),
    "machine": re.compile(r"machine(id|name)?"),
    "label": re.compile(r"labels?"),
    "speed": re.compile(r"speeds?(rpm)?|rpm"),
}
_HEADER_DECORATION = re.compile(r"[(\[].*|[\W_]")  # A unit, spaces and punctuation.
# Other programs write a manifest.csv too. One with none of these words is at most a file listing.
_RELEVANT_WORD = re.compile(r"(?i)\b(labels?|machine|speeds?|rpm|(ab)?normal)")
_FILE_EXTENSION = re.compile(r"\.[A-Za-z]{3,4}$")
_ABSOLUTE_PATH = re.compile(r"/|[A-Za-z]:/")
_MAX_TITLE_LINE_COUNT = 50
_log = logging.getLogger(__name__)

_Value = TypeVar("_Value")


class Row(NamedTuple):
    table: "FileTable"
    line_number: int
    cells: dict[str, str]
    """The non-empty cells, by a key of `_HEADER_PATTERNS`."""
    other_cells: list[str]
    """The cells of the other columns."""

    @property
    def location(self) -> str:
        return f"line {self.line_number} of {self.table.path}"


class FileTable:
    """The rows of one table, indexed by their `file` cell."""

    def __init__(self, path: Path) -> None:
        self.path, self._directory = path, str(path.parent)
        self.rows: list[Row] = []
        self.columns: dict[str, int] = {}
        """The index of each known column. Empty if the table is not about recordings."""
        self.delimiter = ","
        self._rows_by_key: dict[str, list[Row]] = defaultdict(list)
        self._absolute_rows_by_suffix: dict[str, list[Row]] = defaultdict(list)
        text = read_text(path)
        self._is_listing = path.name.lower() == MANIFEST_NAME and not _RELEVANT_WORD.search(text)
        try:
            self._read_rows(text)
        except DataError as error:
            if not self._is_listing:
                raise
            _log.warning("ignored a table: %s", error)
            self.columns = {}
        names = [row.cells["file"] for row in self.rows]
        if names and all(_FILE_EXTENSION.search(name) and not is_recording(name) for name in names):
            self.columns = {}  # It lists other files, such as images.
        for row in self.rows:
            key = _normalize_path(row.cells["file"])
            self._rows_by_key[key].append(row)
            if _ABSOLUTE_PATH.match(key):
                for suffix in _list_suffixes(key):
                    self._absolute_rows_by_suffix[suffix].append(row)

    def find_rows(self, absolute_path: str) -> list[Row]:
        """Return the rows of a recording below the table's directory.

        A `file` cell is the path relative to that directory. Failing that, it is any trailing part
        of `absolute_path`, or an absolute path from before the directory was moved. It may omit the
        extension, and its case matters only if rows differ in nothing else.
        """
        relative_path = absolute_path[len(self._directory) :].lstrip(os.sep)
        key = _normalize_path(relative_path)
        if rows := self._rows_by_key.get(key):
            return [row for row in rows if row.cells["file"] == relative_path] or rows
        for suffix in _list_suffixes(absolute_path.replace(os.sep, "/")):
            name = _normalize_path(suffix)
            rows = self._rows_by_key.get(name) or self._rows_by_key.get(os.path.splitext(name)[0])
            if rows and not self._is_other_file(suffix, absolute_path):
                return rows
        rows = self._absolute_rows_by_suffix.get(key, [])
        rows = [row for row in rows if not self._is_other_file(row.cells["file"], absolute_path)]
        # `C:/data/a/0.wav` also ends in `0.wav`, whose own row is the shorter `C:/data/0.wav`.
        min_length = min((len(row.cells["file"]) for row in rows), default=0)
        return [row for row in rows if len(row.cells["file"]) == min_length]

    def _is_other_file(self, name: str, absolute_path: str) -> bool:
        """Return whether `name`, relative to the table, is a file other than `absolute_path`."""
        path = os.path.join(self._directory, name)
        return (
            path != absolute_path
            and os.path.isfile(path)
            and not (os.path.exists(absolute_path) and os.path.samefile(path, absolute_path))
        )

    def _read_rows(self, text: str) -> None:
        lines = io.StringIO(text, newline=None).readlines()
        header_index, width = self._find_header(lines)
        if not self.columns:
            if any(map(is_recording, re.findall(r"[^\s,;|\"']+", text))):
                raise DataError(
                    f"{self.path} has no header row with the column 'file'; add one, or rename "
                    "the file if it is not meant for asd-edge"
                )
            _log.warning("ignored %s: it has no header row with the column 'file'", self.path)
            return
        parse = partial(csv.reader, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        reader = parse(lines[header_index + 1 :])
        # A spreadsheet that expects another delimiter saves each line as one quoted cell.
        is_line_quoted = width > 1 and re.fullmatch(r'"[^"]*"\s*', lines[header_index])
        try:
            for raw_cells in reader:
                if is_line_quoted and len(raw_cells) == 1:
                    raw_cells = next(parse(raw_cells), [])
                cells = {
                    column: cell
                    for column, index in self.columns.items()
                    if index < len(raw_cells) and (cell := raw_cells[index].strip())
                }
                other_cells = [c for i, c in enumerate(raw_cells) if i not in self.columns.values()]
                row = Row(self, header_index + 1 + reader.line_num, cells, other_cells)
                if len(self.columns) > 1 and "".join(raw_cells[width:]).strip():
                    raise DataError(
                        f"{row.location} has more cells than the header; quote a cell that "
                        f"contains {self.delimiter!r}"
                    )
                if "file" in cells:
                    self.rows.append(row)
        except csv.Error as error:
            line_number = header_index + 1 + reader.line_num
            raise DataError(f"line {line_number} of {self.path} is invalid CSV: {error}") from error

    def _find_header(self, lines: list[str]) -> tuple[int, int]:
        """Set `columns` and `delimiter`, and return the header's line index and cell count."""
        for line_index, line in enumerate(lines[:_MAX_TITLE_LINE_COUNT]):
            delimiter = max(",;\t|", key=line.count)
            names = [_HEADER_DECORATION.sub("", name.casefold()) for name in line.split(delimiter)]
            matches = [
                (column, index)
                for index, name in enumerate(names)
                for column, pattern in _HEADER_PATTERNS.items()
                if pattern.fullmatch(name)
            ]
            columns = dict(matches)
            if "file" in columns and (len(columns) > 1 or not self.columns):
                if 1 < len(columns) < len(matches):
                    column = next(name for name, index in matches if columns[name] != index)
                    raise DataError(f"{self.path} has several columns for {column!r}; keep one")
                self.columns, self.delimiter, header = columns, delimiter, (line_index, len(names))
                if len(columns) > 1:  # Otherwise it may be a title, such as `File: pumps`.
                    break
        if self.columns:
            return header
        # The other cells of a listing may still divide its recordings into classes.
        for line_index, line in enumerate(
            lines[:_MAX_TITLE_LINE_COUNT] if self._is_listing else []
        ):
            self.delimiter = max(",;\t|", key=line.count)
            for index, cell in enumerate(line.split(self.delimiter)):
                if is_recording(cell.strip(' "\n')):
                    self.columns = {"file": index}
                    return line_index - 1, 1
        return 0, 0


def find_tables(paths: Sequence[Path], names: Sequence[str]) -> list[list[FileTable]]:
    """Return, for each of `paths`, the tables with one of `names` in or above its directory."""

    @lru_cache(None)
    def find_in_ancestors(directory: str) -> list[FileTable]:
        try:
            entries = sorted(name for name in os.listdir(directory) if name.lower() in names)
        except (OSError, ValueError):  # A directory may allow access without allowing a listing.
            entries = [name for name in names if os.path.isfile(os.path.join(directory, name))]
        tables = [_load_table(Path(directory, name)) for name in entries]
        parent = os.path.dirname(directory)
        inherited = find_in_ancestors(parent) if parent != directory else []
        return [table for table in tables if table.columns] + inherited

    to_absolute = lru_cache(None)(os.path.abspath)
    return [find_in_ancestors(to_absolute(os.path.dirname(path))) for path in paths]


def find_rows(paths: Sequence[Path], tables: Sequence[list[FileTable]]) -> Iterator[list[Row]]:
    """Yield the rows of each of `paths` in its item of `tables`, the result of `find_tables`."""
    path_by_row: dict[int, str] = {}
    for path, path_tables in zip(paths, tables, strict=True):
        absolute_path = os.path.abspath(path) if path_tables else ""
        rows = [row for table in path_tables for row in table.find_rows(absolute_path)]
        for row in rows:
            other_path = path_by_row.setdefault(id(row), absolute_path)
            if other_path != absolute_path and row.cells.keys() - {"file", "type"}:
                raise DataError(
                    f"{row.location} matches both {other_path} and {absolute_path}; write the "
                    "file's path relative to the table"
                )
        yield rows


def parse_column(rows: list[Row], column: str, parse: Callable[[Row], _Value]) -> _Value | None:
    """Return `parse` of those `rows` that have `column`, or None if none has. They must agree."""
    rows_by_value = {parse(row): row for row in rows if column in row.cells}
    if len(rows_by_value) > 1:
        first, second, *_ = rows_by_value.values()
        raise DataError(
            f"{first.cells['file']} has the {column} {first.cells[column]!r} in {first.location}, "
            f"and {second.cells[column]!r} in {second.location}"
        )
    return next(iter(rows_by_value), None)


def read_text(path: Path) -> str:
    """Return the text of the CSV file at `path`, in whatever encoding it was saved."""
    import charset_normalizer

    try:
        decoded = charset_normalizer.from_path(path).best()
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error
    if decoded is None:
        raise DataError(f"{path} is not text; save it as CSV")
    return str(decoded).replace("\ufeff", "").rstrip("\0\x1a")


def _load_table(path: Path) -> FileTable:
    if not path.is_file():
        raise DataError(f"cannot read {path}: it is not a regular file")
    return _load_cached_table(path, get_file_identity(path.stat()))


@lru_cache(16)
def _load_cached_table(path: Path, file_identity: tuple[int, ...]) -> FileTable:
    """`file_identity` only keys the cache."""
    return FileTable(path)


def _normalize_path(path: str) -> str:
    """Return `path` case-folded and composed (NFC), with single forward slashes and no `./`."""
    key = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    return re.sub(r"(?<![^/])\./|(?<=/)/", "", key) if "./" in key or "//" in key else key


def _list_suffixes(key: str) -> list[str]:
    """Return `key` and each part of it that follows a slash, longest first."""
    return [key, *(key[match.end() :] for match in re.finditer("/", key))]

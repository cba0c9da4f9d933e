"""Infer the layout of a text table from its first lines: delimiter, preamble and header."""

import csv
import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from asd_edge.audio.tables.columns import HEAD_ROWS, MIN_ROWS, Column
from asd_edge.audio.tables.timing import MIN_PLAUSIBLE_RATE, RATE_NAME, find_time_axis
from asd_edge.errors import AudioError

_HEAD_BYTES = 2**17
_SAMPLED_LINES = 64
_CLOCK = re.compile(r"(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)")
_COMMA_NUMBERS = re.compile(r"\s*([-+]?\d+(,\d+)?([eE][-+]?\d+)?(\s+|$))+")
_QUOTED_DECIMAL_COMMA = re.compile(r'("[-+]?\d+),(?=\d[\deE+-]*")')
_GROUPED_INTEGER = re.compile(r"-?[1-9]\d?(\.\d{3})+")
_UNIT = re.compile(r"[(\[].*[)\]]|[mµμun]?(s|sec|g|V)|seconds?|m?m/s.{0,3}|°?C|", re.IGNORECASE)
# A header name in a table separated by spaces, with its unit: `Time (s)`.
_SPACED_NAME = re.compile(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?')
_DECLARED_RATE = re.compile(
    rf"(?<![^\W_])(?:{RATE_NAME})(?:[ _(\[]+(?P<key_unit>k?(?:hz|s/s|sps))[)\]]?)?[\s:=,;|\"]+"
    r"(?P<number>\d+(?:[.,]\d+)?(?:e\+?\d+)?)[\s,;|\"]*(?P<unit>k(?:hz|s/s|sps))?"
    # `FS` also means full scale, and some loggers call the interval a rate.
    r"(?:(?<!\n)(?P<other_unit>m?(?:g|dps|v)|[mµμun]?s(?:ec)?|rpm)(?![\w/]))?",
    re.IGNORECASE,
)
# Text that a row of samples can have: a checksum, a time such as `59:58.25`, or `0.5s`.
_NUMERIC_TEXT = re.compile(r"0x[\da-f]+|[-+\d_:T ]*\d[.,]\d+ ?[a-zµμ]{0,2}", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    delimiter: str | None
    """None for any whitespace."""
    has_decimal_comma: bool

    def normalize_decimals(self, text: str) -> str:
        """Return `text` with decimal points in place of decimal commas."""
        if not self.has_decimal_comma:
            return text
        if self.delimiter == ",":
            return _QUOTED_DECIMAL_COMMA.sub(r"\1.", text)
        return text.replace(",", ".")

    def split_cells(self, line: str) -> list[str]:
        if self.delimiter is None:
            return [cell.strip('"') for cell in line.split()]
        cells = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
        return [cell.strip() for cell in cells]


@dataclass(frozen=True)
class RowFormat:
    """The cells that a data row has, by column index."""

    number_indices: tuple[int, ...]
    clock_indices: tuple[int, ...]

    @classmethod
    def from_rows(cls, rows: list[list[str]]) -> "RowFormat":
        """A quarter of `rows` decides a column's type, so that its other cells are errors."""

        def find_indices(is_match: Callable[[str], object]) -> tuple[int, ...]:
            counts = Counter(i for row in rows for i, cell in enumerate(row) if is_match(cell))
            return tuple(index for index in sorted(counts) if counts[index] > len(rows) / 4)

        return cls(find_indices(_is_number), find_indices(_CLOCK.search))

    def parse_row(self, cells: list[str]) -> dict[int, float] | None:
        """Return the values of `cells` by column index, or None if they are not a data row."""
        try:
            values = {index: float(cells[index]) for index in self.number_indices}
            return values | {index: _parse_clock(cells[index]) for index in self.clock_indices}
        except (ValueError, IndexError):
            return None


@dataclass(frozen=True)
class TextLayout:
    encoding: str
    dialect: Dialect
    row_format: RowFormat
    preamble_line_count: int
    """The number of lines before the first data row, with the header."""
    columns: list[Column]
    declared_rate: float | None
    """The sample rate in the preamble, in Hz."""
    is_listing: bool
    """Whether most rows have a distinct name, such as a file's, and there is no sample rate."""
    seek_points: dict[int, tuple[int, int]] = field(default_factory=dict)
    """(file position, line count) by data row index. Each read adds to it."""

    def parse_line(self, line: str) -> dict[int, float] | None:
        """`line` must have passed `Dialect.normalize_decimals`."""
        return self.row_format.parse_row(self.dialect.split_cells(line))


@lru_cache(256)
def read_text_layout(path: str, file_identity: tuple[int, ...]) -> TextLayout:
    """Return the layout of the table at `path`. `file_identity` only keys the cache."""
    import charset_normalizer

    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    if (decoded := charset_normalizer.from_bytes(head).best()) is None:
        raise AudioError("the file is not a text table")
    lines = re.split(r"\r\n|\r|\n", str(decoded).lstrip("\ufeff"))
    try:
        return _infer_layout(lines[:-1] if len(head) == _HEAD_BYTES else lines, decoded.encoding)
    except csv.Error as error:
        raise AudioError(f"the file is not a text table: {error}") from error


def is_empty_row(line: str) -> bool:
    """Return whether `line` has no content, as in an empty row that a spreadsheet saved."""
    return not line.strip(' \t,;|"\0\x1a')


def _infer_layout(lines: list[str], encoding: str) -> TextLayout:
    filled_lines = [line for line in lines if not is_empty_row(line)]
    # The second half of the lines is past any preamble.
    sampled_lines = filled_lines[len(filled_lines) // 2 :][:_SAMPLED_LINES]
    dialect = _infer_dialect(sampled_lines)
    sampled_rows = [dialect.split_cells(dialect.normalize_decimals(s)) for s in sampled_lines]
    row_format = RowFormat.from_rows(sampled_rows)
    rows: dict[int, dict[int, float]] = {}  # By line index.
    header_limit = len(lines) // 2
    for line_index, line in enumerate(lines):
        cells = dialect.split_cells(dialect.normalize_decimals(line))
        if values := row_format.parse_row(cells):
            rows[line_index] = values
            if len(rows) == HEAD_ROWS:
                break
        elif len(rows) < MIN_ROWS and line_index < header_limit and _is_header(cells):
            rows.clear()  # They were a preamble's, such as `Samples,40000`.
    if not (rows and row_format.number_indices):
        raise AudioError("the file has no column of numbers")
    for index in row_format.number_indices:
        _reject_digit_grouping([row[index] for row in sampled_rows if index < len(row)])
    preamble = lines[: min(rows)]
    indices = sorted(row_format.number_indices + row_format.clock_indices)
    names = _find_header_names(preamble, dialect, indices[-1] + 1)
    columns = [
        Column(
            names[index] or str(index + 1),
            index,
            np.array([values[index] for values in rows.values()]),
            is_clock=index in row_format.clock_indices,
        )
        for index in indices
    ]
    texts = {cell for row in sampled_rows for i, cell in enumerate(row) if i not in indices}
    name_count = sum(not _NUMERIC_TEXT.fullmatch(text) for text in texts)
    declared_rate = _find_declared_rate("\n".join(preamble))
    is_listing = name_count > len(sampled_rows) / 2 and not _states_rate(columns, declared_rate)
    return TextLayout(
        encoding, dialect, row_format, len(preamble), columns, declared_rate, is_listing
    )


def _is_header(cells: list[str]) -> bool:
    """Return whether `cells` has text and no number, and is no comment between rows."""
    has_text = any(re.search(r"[^\W\d_]", cell) for cell in cells)
    return has_text and not (cells[0].startswith("#") or any(map(_is_number, cells)))


def _states_rate(columns: list[Column], declared_rate: float | None) -> bool:
    time_axis = find_time_axis(columns)
    return (time_axis.sample_rate if time_axis else declared_rate or 0) >= MIN_PLAUSIBLE_RATE


def check_row_count(layout: TextLayout) -> None:
    if len(layout.columns[0].head) < MIN_ROWS:
        raise AudioError(f"the table has under {MIN_ROWS} rows; expected one row for each sample")


def _infer_dialect(lines: list[str]) -> Dialect:
    text = "\n".join(lines)
    for delimiter in "\t;|":
        if sum(delimiter in line for line in lines) > len(lines) / 2:
            return Dialect(delimiter, "," in text)
    # `0,05` could be two integers, but no integer has a leading zero or is `-0`.
    if "," not in text or (
        re.search(r",0\d|-0,|,\d+[eE]", text) and all(map(_COMMA_NUMBERS.fullmatch, lines))
    ):
        return Dialect(None, "," in text)
    return Dialect(",", bool(_QUOTED_DECIMAL_COMMA.search(text)))


def _reject_digit_grouping(cells: list[str]) -> None:
    """Raise AudioError if one column's `cells` look like `987` and `1.012`, meaning 1012."""
    grouped_cells = [cell for cell in cells if "." in cell]
    if (
        grouped_cells
        and all(map(_GROUPED_INTEGER.fullmatch, grouped_cells))
        and any(re.fullmatch(r"-?\d{3}", cell) for cell in cells)
    ):
        raise AudioError(
            f"{grouped_cells[0]!r} may have a thousands separator; save the table without them"
        )


def _find_header_names(preamble: list[str], dialect: Dialect, column_count: int) -> list[str]:
    """Return the names in the last row of `preamble` with no number, and any row of units."""
    lines = [line.strip(" ").lstrip("#% ") for line in preamble if re.search(r"\w", line)]
    if dialect.delimiter:
        rows = [row for row in map(dialect.split_cells, lines) if len(row) >= column_count]
    else:
        rows = [[name.strip('"') for name in _SPACED_NAME.findall(line)] for line in lines]
        rows = [row for row in rows if len(row) == column_count]
    rows = [row for row in rows if not any(map(_is_number, row))][-2:]
    # Campbell Scientific's TOA5 has rows of the environment, names, units and processing.
    if is_toa5 := len(preamble) >= 4 and dialect.split_cells(preamble[0])[:1] == ["TOA5"]:
        rows = [(dialect.split_cells(line) + [""] * column_count) for line in preamble[1:3]]
    if is_toa5 or (len(rows) == 2 and all(map(_UNIT.fullmatch, rows[1]))):
        units = (unit.strip("()[]") for unit in rows[1])
        return [f"{n} [{unit}]" if unit else n for n, unit in zip(rows[0], units, strict=False)]
    return rows[-1] if rows else [""] * column_count


def _find_declared_rate(preamble: str) -> float | None:
    """Return the sample rate in Hz that `preamble` states, unless it states several."""
    rates = set()
    for match in _DECLARED_RATE.finditer(preamble):
        if match["other_unit"]:
            continue
        is_kilo = (match["unit"] or match["key_unit"] or "").lower().startswith("k")
        rates.add(float(match["number"].replace(",", ".")) * (1000 if is_kilo else 1))
    rates = {rate for rate in rates if MIN_PLAUSIBLE_RATE <= rate < math.inf}
    return rates.pop() if len(rates) == 1 else None


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return "_" not in cell  # `float` accepts `20240509_1200`.


def _parse_clock(cell: str) -> float:
    """Return the time of day in `cell`, in seconds. The date, in whatever order, is ignored."""
    if not (match := _CLOCK.search(cell)):
        raise ValueError(f"{cell!r} has no time of day")
    return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3].replace(",", "."))

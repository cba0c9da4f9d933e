"""Read a text table block by block, with `numpy.loadtxt`."""

import os
import reprlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio.diagnostics import DecodeDiagnostics
from asd_edge.audio.recording import Recording, get_file_identity
from asd_edge.audio.tables.columns import select_columns
from asd_edge.audio.tables.options import TableOptions
from asd_edge.audio.tables.text_layout import check_row_count, is_empty_row, read_text_layout
from asd_edge.audio.tables.timing import resolve_sample_rate
from asd_edge.errors import AudioError

_BLOCK_CHARACTERS = 2**18
# A gap shifts every later timestamp, so parsing one in this many finds it.
_TIMESTAMP_STRIDE = 512


class TextRecording(Recording):
    """The selected columns of a delimited text file. `exit_stack` closes it."""

    def __init__(self, path: str, options: TableOptions, exit_stack: ExitStack) -> None:
        layout = self._layout = read_text_layout(path, get_file_identity(os.stat(path)))
        check_row_count(layout)
        columns = select_columns(layout.columns, options.column)
        self._column_indices = [column.index for column in columns]
        self.channels, self.column_names = len(columns), tuple(column.name for column in columns)
        self.sample_rate, self._time_axis = resolve_sample_rate(
            layout.columns, layout.declared_rate, options.rate
        )
        file = open(path, encoding=layout.encoding, errors="replace")  # noqa: SIM115
        self._file = exit_stack.enter_context(file)
        self._invalid_line: tuple[int, str] | None = None  # (line number, text)
        self._last_timestamp: dict[int, float] = {}  # By row index.

    def read_blocks(
        self, block_frames: int, diagnostics: DecodeDiagnostics, start: int = 0
    ) -> Iterator[NDArray[Any]]:
        row_index, line_count = self._seek_row(start)
        while text := self._file.read(_BLOCK_CHARACTERS) + self._file.readline():
            lines = self._layout.dialect.normalize_decimals(text.lstrip("\ufeff")).split("\n")
            if not lines[-1]:
                lines.pop()
            data_lines, block = self._parse_lines(lines, line_count)
            self._check_timestamps(data_lines, row_index)
            skipped_count = max(start - row_index, 0)
            row_index, line_count = row_index + len(block), line_count + len(lines)
            self._layout.seek_points.setdefault(row_index, (self._file.tell(), line_count))
            if len(block) > skipped_count:
                yield block[skipped_count:]
        # After the last data row, text is a footer, and a number is the start of a partial row.
        if self._invalid_line and self._invalid_line[1].lstrip(' "+-')[:1].isdigit():
            diagnostics.truncation_warning = self.format_truncation_warning(row_index)

    def _seek_row(self, start: int) -> tuple[int, int]:
        """Seek to data row `start` or earlier. Return that row's index and the preceding lines."""
        seek_points = self._layout.seek_points.copy()  # Other threads add to it.
        if row_index := max((index for index in seek_points if index <= start), default=0):
            position, line_count = seek_points[row_index]
            self._file.seek(position)
            return row_index, line_count
        for _ in range(self._layout.preamble_line_count):
            self._file.readline()
        return 0, self._layout.preamble_line_count

    def _parse_lines(self, lines: list[str], line_count: int) -> tuple[list[str], NDArray[Any]]:
        """Return the data rows among `lines`, and their samples. `line_count` lines precede."""
        if not self._invalid_line and lines and self._layout.parse_line(lines[-1]):
            with suppress(ValueError):  # The loop below finds the line.
                block = self._load_samples(lines)
                return lines if len(block) == len(lines) else [*filter(str.strip, lines)], block
        data_lines = []
        for line_number, line in enumerate(lines, line_count + 1):
            if is_empty_row(line) or line.startswith("#"):
                continue
            if not self._layout.parse_line(line):
                self._invalid_line = self._invalid_line or (line_number, line)
            elif self._invalid_line:
                line_number, line = self._invalid_line
                raise AudioError(
                    f"line {line_number} is {reprlib.repr(line)}; expected a row of numbers"
                )
            else:
                data_lines.append(line)
        try:
            return data_lines, self._load_samples(data_lines)
        except ValueError as error:
            raise AudioError(f"cannot parse the rows after line {line_count}: {error}") from error

    def _load_samples(self, lines: list[str]) -> NDArray[Any]:
        if not lines:
            return np.empty((0, self.channels), np.float32)
        return np.loadtxt(
            lines,
            np.float32,
            comments=None,
            delimiter=self._layout.dialect.delimiter,
            quotechar='"',
            usecols=self._column_indices,
            ndmin=2,
        )

    def _check_timestamps(self, data_lines: list[str], first_row_index: int) -> None:
        if not (self._time_axis and data_lines):
            return
        timestamps = self._last_timestamp
        for index in [*range(0, len(data_lines), _TIMESTAMP_STRIDE), len(data_lines) - 1]:
            if values := self._layout.parse_line(data_lines[index]):
                timestamps[first_row_index + index] = values[self._time_axis.column.index]
        self._time_axis.check_continuity(np.array([*timestamps]), np.array([*timestamps.values()]))
        self._last_timestamp = dict([*timestamps.items()][-1:])

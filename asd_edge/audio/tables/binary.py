"""Read the variables of a MAT, NPY, NPZ or TDMS file as the columns of a table."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio.diagnostics import DecodeDiagnostics
from asd_edge.audio.recording import Recording
from asd_edge.audio.tables.columns import HEAD_ROWS, MIN_ROWS, Column, select_columns
from asd_edge.audio.tables.options import TableOptions
from asd_edge.audio.tables.timing import MIN_PLAUSIBLE_RATE, RATE_NAME, resolve_sample_rate
from asd_edge.audio.tables.variables import LOADER_BY_SUFFIX, Variable
from asd_edge.errors import AudioError
from asd_edge.limits import MAX_CHANNELS

_RATE_VARIABLE = re.compile(rf"({RATE_NAME}|rate)(_?hz)?", re.IGNORECASE)


class _Vector(NamedTuple):
    """One row or column of a variable, whichever is longer."""

    name: str
    variable: Variable
    position: int
    """The index along the variable's shorter dimension."""

    @property
    def length(self) -> int:
        return int(max(self.variable.values.shape))

    @property
    def is_clock(self) -> bool:
        return bool(self.variable.values.dtype.kind == "M")

    def read_values(self, start: int, stop: int) -> NDArray[Any]:
        values = self.variable.values
        key = tuple(slice(start, stop) if n == self.length else self.position for n in values.shape)
        if self.is_clock:
            return np.asarray((values[key] - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
        return np.asarray(values[key])


class BinaryRecording(Recording):
    """The selected variables of a file whose format is that of `suffix`. `exit_stack` closes it."""

    def __init__(
        self, path: str, suffix: str, options: TableOptions, exit_stack: ExitStack
    ) -> None:
        self._format_name = suffix[1:].upper()
        with self._report_library_errors():
            variables = [
                variable
                for variable in LOADER_BY_SUFFIX[suffix](path, exit_stack)
                if variable.values.dtype.kind in "iufM"
            ]
            vectors = {
                Column(v.name, v.position, v.read_values(0, HEAD_ROWS).astype(float), v.is_clock): v
                for variable in variables
                for v in _split_vectors(variable)
            }
            scalars = {
                variable.name: float(np.ravel(variable.values[()])[0])
                for variable in variables
                if math.prod(variable.values.shape) == 1 and variable.values.dtype.kind != "M"
            }
        if not vectors:
            raise AudioError(
                f"the {self._format_name} file has no real vector of {MIN_ROWS} samples or more, "
                f"and no matrix of up to {MAX_CHANNELS} such vectors"
            )
        self._vectors = [vectors[column] for column in select_columns([*vectors], options.column)]
        self.column_names = tuple(vector.name for vector in self._vectors)
        first = self._vectors[0]
        if len({(v.length, v.variable.sample_rate) for v in self._vectors}) > 1:
            raise AudioError(f"the columns {options.column!r} differ in length or sample rate")
        self.channels, self.frame_count = len(self._vectors), first.length
        self.sample_rate, self._time_axis = resolve_sample_rate(
            [column for column, vector in vectors.items() if vector.length == first.length],
            _find_declared_rate(first.variable, scalars),
            options.rate,
        )
        self._time_vector = vectors[self._time_axis.column] if self._time_axis else None
        self._dtype = _choose_sample_dtype(self._vectors)

    def read_blocks(
        self, block_frames: int, diagnostics: DecodeDiagnostics, start: int = 0
    ) -> Iterator[NDArray[Any]]:
        frame_count = self._vectors[0].length
        if self._vectors[0].variable.is_truncated:
            diagnostics.truncation_warning = self.format_truncation_warning(frame_count)
        for offset in range(start, frame_count, block_frames):
            stop = min(offset + block_frames, frame_count)
            with self._report_library_errors():
                if self._time_axis and self._time_vector:
                    rows = np.arange(max(offset - 1, 0), stop)
                    times = self._time_vector.read_values(int(rows[0]), stop).astype(float)
                    self._time_axis.check_continuity(rows, times)
                channels = [vector.read_values(offset, stop) for vector in self._vectors]
            with np.errstate(over="ignore"):  # Scoring reports the infinity.
                block = np.stack(channels, axis=1).astype(self._dtype, copy=False)
            yield block

    @contextmanager
    def _report_library_errors(self) -> Iterator[None]:
        try:
            yield
        except AudioError:
            raise
        except ModuleNotFoundError as error:
            raise AudioError(
                f"{self._format_name} files require {error.name}: install the extra `vibration`"
            ) from error
        except Exception as error:  # The libraries raise many types for a damaged file.
            raise AudioError(f"cannot read it as a {self._format_name} file: {error}") from error


def _split_vectors(variable: Variable) -> list[_Vector]:
    """Return the vectors of `variable`, named `NAME/1`, `NAME/2` and so on if it is a matrix."""
    shape = variable.values.shape
    if len(shape) not in (1, 2) or max(shape) < MIN_ROWS:
        return []
    if (vector_count := math.prod(shape) // max(shape)) == 1:
        return [_Vector(variable.name or "1", variable, 0)]
    return [
        _Vector(f"{variable.name}/{index + 1}".lstrip("/"), variable, index)
        for index in range(vector_count if vector_count <= MAX_CHANNELS else 0)
    ]


def _find_declared_rate(variable: Variable, scalars: dict[str, float]) -> float | None:
    """Return the rate of `variable`: its own, that in its struct, or the only one in the file."""
    rates_by_name = {
        name: value
        for name, value in scalars.items()
        # A lower `rate` may be the shaft's.
        if _RATE_VARIABLE.fullmatch(name.rpartition("/")[2]) and value >= MIN_PLAUSIBLE_RATE
    }
    group = variable.name.rpartition("/")[0]
    for rates in (
        {variable.sample_rate or 0},
        {rate for name, rate in rates_by_name.items() if name.rpartition("/")[0] == group},
        set(rates_by_name.values()),
    ):
        if len(rates) == 1 and MIN_PLAUSIBLE_RATE <= (rate := rates.pop()) < math.inf:
            return rate
    return None


def _choose_sample_dtype(vectors: Sequence[_Vector]) -> np.dtype[Any]:
    """Return int16 or int32 if the vectors have it, as it sets the full scale; else float32."""
    dtype = np.result_type(*(vector.variable.values.dtype for vector in vectors))
    return dtype if dtype in (np.int16, np.int32) else np.dtype(np.float32)

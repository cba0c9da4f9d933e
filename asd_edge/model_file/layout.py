"""The columns of the graph's `reference` input and `details` output, by name.

Every graph has the threshold in column 0 of `reference`, and begins `details` with `DetailColumn`.
The other columns depend on the model's fit method.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from asd_edge.audio.samples import Floats

THRESHOLD_INDEX = 0


class DetailColumn(IntEnum):
    STATUS = 0
    DISTANCE = 1
    LEVEL_DB = 2
    PEAK = 3
    CLIPPED_FRACTION = 4
    HIGH_BAND_DB = 5
    TILT_DB = 6
    MIN_SHORT_TERM_DB = 7


class SignalLevels(NamedTuple):
    """The levels in dB that detect a sensor fault. Each field is a scalar or an array."""

    level_db: Any
    high_band_db: Any
    tilt_db: Any
    """The level of the high band minus that of the middle band."""
    min_short_term_db: Any
    """The lowest short-term level in the window."""

    @classmethod
    def from_details(cls, details: Sequence[float]) -> "SignalLevels":
        return cls(*(details[DetailColumn[name.upper()]] for name in cls._fields))

    @classmethod
    def stack_columns(cls, levels: Sequence["SignalLevels"]) -> "SignalLevels":
        """Combine the `levels` of many windows into one instance with an array in each field."""
        return cls(*np.array(levels, np.float32).T)


class SignalBounds(NamedTuple):
    """The limits on a machine's `SignalLevels`, in dB. The defaults accept any level."""

    level_floor: Any = -1000
    high_band_floor: Any = -1000
    tilt_floor: Any = -1000
    min_short_term_floor: Any = -1000
    level_ceiling: Any = 1000


class SpeedColumns(NamedTuple):
    """The columns of a reference from `speed_column` on. The defaults are those without speeds.

    A machine with speeds stores `speed_change` as -1, which is an unknown speed. For it, a reader
    replaces the first two columns with each window's `WindowSpeed`.
    """

    speed: Any = 0
    speed_change: Any = 0
    min_speed: Any = 0
    max_speed: Any = 0


class PatchedReference(NamedTuple):
    """A stored reference `row` whose columns from `column` on are replaced by `values`."""

    row: Floats
    column: int
    values: tuple[float, float]


Reference = Floats | PatchedReference


def build_reference_row(reference: Reference) -> Floats:
    if not isinstance(reference, PatchedReference):
        return reference
    row = reference.row.copy()
    row[reference.column : reference.column + len(reference.values)] = reference.values
    return row


@dataclass(frozen=True)
class ModeLayout:
    """The `reference` row of the methods `fixed`, `mean` and `fingerprint`.

    It holds the threshold, each mode's centre and spread, their references, and `SignalBounds`.
    """

    modes: int

    @property
    def threshold(self) -> slice:
        return slice(THRESHOLD_INDEX, THRESHOLD_INDEX + 1)

    @property
    def centres(self) -> slice:
        return slice(self.threshold.stop, self.references.start, 2)

    @property
    def spreads(self) -> slice:
        return slice(self.threshold.stop + 1, self.references.start, 2)

    @property
    def references(self) -> slice:
        return slice(self.threshold.stop + 2 * self.modes, self.bounds.start)

    @property
    def bounds(self) -> slice:
        return slice(-len(SignalBounds._fields), None)

    def compute_width(self, reference_size: int) -> int:
        return int(self.references.start + self.modes * reference_size + len(SignalBounds._fields))

    def build_row(
        self,
        scales: Sequence[tuple[float, float]],
        references: Sequence[Floats],
        bounds: SignalBounds,
    ) -> Floats:
        """Return a row with threshold 0, from each mode's (centre, spread) and reference."""
        mode_indices = np.arange(self.modes) % len(scales)  # Unused slots repeat a mode.
        row = np.zeros(self.compute_width(len(references[0])), np.float32)
        row[self.centres], row[self.spreads] = np.array(scales)[mode_indices].T
        row[self.references] = np.array(references)[mode_indices].ravel()
        row[self.bounds] = bounds
        return row

"""The `features` output and the `reference` row of `compact`, by name.

A window's features are its *feature bins*, its *line gates* and its *band statistics*. A feature
bin is one value in dB, such as a band's level over its neighbours', and has an upper limit. A
*feature group* is the bins that detect one kind of fault. A line gate tells a spectral line from
noise, and enables one bin. The band statistics are compared with each operating mode's template.
"""

import math
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asd_edge.audio.samples import Floats
from asd_edge.model_file.layout import THRESHOLD_INDEX, DetailColumn, SignalBounds, SpeedColumns
from asd_edge.speeds import SPEED_TOLERANCE

STATISTIC_BLOCKS = ("delta_power", "peak_excess", "flux", "group_loading", "adjacent_correlation")
"""The blocks of the band statistics, each one value a band."""
DELTA_POWER_BLOCK = STATISTIC_BLOCKS.index("delta_power")
"""The index of the block that tracks each band's power."""
SPEEDS = (1, 1 - SPEED_TOLERANCE, 1 + SPEED_TOLERANCE)
"""The relative speeds at which templates are compared."""
NEGATIVE_SCORE_SLOPE = 0.05
"""Scales a template's score below 0. It then ranks normal windows, which the masks cannot."""
REPEAT_CORRELATION_COLUMN = len(DetailColumn)
"""The extra column of `details`: the maximum correlation of two distant snippets."""

MAINS_HZ = (50, 60)
ENVELOPE_CENTRES_HZ = (1000, 1700, 2700, 4100, 6000, 9000, 14_000)
"""Fixed in Hz, as resonances are. Adjacent bands overlap, so none can fall between two."""
SEGMENT_SAMPLES = 960
"""An envelope has about 1,000 samples a second, so one segment fits the shortest window."""
RATE_EDGES: NDArray[np.int64] = np.union1d(
    np.geomspace(3, 176, 47).round().astype(np.int64), np.arange(176, 385, 16)
)
"""The bins of a segment's spectrum between which its peaks are taken: 3 to 400 Hz, in steps of 9%
and then of 17 Hz."""
RATE_STEPS = len(RATE_EDGES) - 1
INNER_STEPS = slice(1, RATE_STEPS - 1)
"""The steps that have a neighbour on each side."""


class FeatureGroup(str, Enum):
    """In the order of the features."""

    LEVEL = "level"
    """The level, then its negative, so that an upper limit on each bounds it both ways."""
    OVERLOAD = "overload"
    """The mean power over the peak's."""
    FLOOR = "floor"
    """The largest fraction of the power that could be white noise."""
    SPEED = "speed"
    """The given speed, then its negative. Their limits exclude the modes of other speeds."""
    HUM = "hum"
    """The fraction of the power at 50 and at 60 Hz, then at each with its harmonics."""
    IMPACTS = "impacts"
    """For each envelope band, the peaks of its spectrum over their neighbours."""
    VIBRATION = "vibration"
    """The spectrum below 400 Hz, where a shaft's orders lie, over the whole spectrum. It counts
    only at spectral lines, since wind raises all of it."""
    MISSING_LINE = "missing_line"
    """The negated maximum of three steps of that spectrum. It counts only where no line is left."""
    TONE = "tone"
    """Each band over its neighbours."""
    SQUEAL = "squeal"
    """The same, in the fifth of the window where it is highest."""
    HISS = "hiss"
    """Broad bands over the lower half of the spectrum. The bands that wind reaches are left out."""
    LEAK = "leak"
    """Broad bands over those an octave below."""
    KNOCK = "knock"
    """The RMS change of each band's level between frames."""


class StatusThresholds(NamedTuple):
    """The columns of a reference after `SignalBounds`. The defaults disable their rules."""

    repeat_ceiling: Any = 2
    unheard_level: Any = -1000
    """The status is `unheard` below this level in dB, if `unheard_distance` is exceeded too."""
    unheard_distance: Any = 0


@dataclass(frozen=True)
class FeatureLayout:
    """The columns of the features, and of a reference.

    A reference holds the threshold, `SignalBounds`, `StatusThresholds`, `SpeedColumns`, and for
    each mode: the centre and scale that turn a distance into a score, the baseline at which each
    feature bin scores 0, and the template of the band statistics.
    """

    bands: int
    sample_rate: int
    modes: int = 16
    blocks: int = len(STATISTIC_BLOCKS)

    @property
    def envelope_centres_hz(self) -> list[float]:
        """The centre of each row of `impacts`."""
        return [hz for hz in ENVELOPE_CENTRES_HZ if hz < 0.4 * self.sample_rate]

    @cached_property
    def shapes(self) -> dict[FeatureGroup, tuple[int, int]]:
        """The shape of each group's bins: (rows, bins along frequency)."""
        return {
            FeatureGroup.LEVEL: (2, 1),
            FeatureGroup.OVERLOAD: (1, 1),
            FeatureGroup.FLOOR: (1, 1),
            FeatureGroup.SPEED: (2, 1),
            FeatureGroup.HUM: (2 * len(MAINS_HZ), 1),
            FeatureGroup.IMPACTS: (len(self.envelope_centres_hz), RATE_STEPS),
            FeatureGroup.VIBRATION: (1, RATE_STEPS),
            FeatureGroup.MISSING_LINE: (1, RATE_STEPS - 2),
            FeatureGroup.TONE: (1, self.bands),
            FeatureGroup.SQUEAL: (1, self.bands),
            FeatureGroup.HISS: (1, self.bands // 4),
            FeatureGroup.LEAK: (1, self.bands // 4),
            FeatureGroup.KNOCK: (1, self.bands // 2),
        }

    @cached_property
    def group_slices(self) -> dict[FeatureGroup, slice]:
        ends = accumulate((rows * columns for rows, columns in self.shapes.values()), initial=0)
        return dict(zip(self.shapes, starmap(slice, pairwise(ends)), strict=True))

    @property
    def feature_bins(self) -> slice:
        return slice(0, self.group_slices[FeatureGroup.KNOCK].stop)

    @property
    def gated_bins(self) -> slice:
        """The bins of `vibration` and `missing_line`."""
        slices = self.group_slices
        return slice(slices[FeatureGroup.VIBRATION].start, slices[FeatureGroup.TONE].start)

    @property
    def line_gates(self) -> slice:
        """For each of `gated_bins`, its peak over its neighbours, negated as the bin is."""
        start = self.feature_bins.stop
        return slice(start, start + self.gated_bins.stop - self.gated_bins.start)

    @property
    def gate_columns(self) -> NDArray[np.int64]:
        """The column of each bin's line gate. A bin that has none reads column 0."""
        columns = np.zeros(self.feature_bins.stop, np.int64)
        columns[self.gated_bins] = np.r_[self.line_gates]
        return columns

    @property
    def gate_gains(self) -> Floats:
        """The dB by which each bin's cap falls for each dB by which its gate closes."""
        gains = np.ones(self.feature_bins.stop, np.float32)
        # Steep, so that peaks of wind just below a line's prominence add nothing to an alarm.
        gains[self.group_slices[FeatureGroup.VIBRATION]] = 4
        return gains

    @property
    def band_statistics(self) -> slice:
        return slice(self.line_gates.stop, self.line_gates.stop + self.blocks * self.bands)

    @property
    def whitened_size(self) -> int:
        """Whitening appends a zero to each block, to which the reference adds an offset."""
        return self.bands + 1

    @property
    def bounds(self) -> slice:
        """`SignalBounds` and `StatusThresholds`."""
        return slice(
            THRESHOLD_INDEX + 1,
            THRESHOLD_INDEX + 1 + len(SignalBounds._fields) + len(StatusThresholds._fields),
        )

    @property
    def speed_columns(self) -> slice:
        return slice(self.bounds.stop, self.bounds.stop + len(SpeedColumns._fields))

    @property
    def head_width(self) -> int:
        """The columns up to `speed_columns` are padded to the width of the next two parts."""
        return self.modes

    @cached_property
    def slots(self) -> dict[str, tuple[slice, tuple[int, ...]]]:
        """The columns and shape of each part of a reference. A part covers all modes."""
        shapes = {
            "centres": (self.modes,),
            "scales": (self.modes,),
            "baselines": (self.modes, self.feature_bins.stop),
            "band_levels": (self.modes, self.bands),
            "backgrounds": (self.modes, self.blocks, 1, self.whitened_size),
            "templates": (self.modes, self.blocks, 1, self.whitened_size),
        }
        sizes = [math.prod(shape) for shape in shapes.values()]
        # Padding aligns the last two parts, so that the graph gathers their rows without a copy.
        sizes[-3] += -(self.head_width + sum(sizes[:-2])) % self.whitened_size
        starts = accumulate(sizes, initial=self.head_width)
        return {
            name: (slice(start, start + math.prod(shape)), shape)
            for (name, shape), start in zip(shapes.items(), starts, strict=False)
        }

    @property
    def width(self) -> int:
        return int(self.slots["templates"][0].stop)

    def get_part(self, rows: Any, name: str) -> Any:
        """Return the part `name` of references (batch, width), which are an array or a tensor."""
        span, shape = self.slots[name]
        return rows[:, span].reshape(-1, *shape)

    def build_reference(
        self, bounds: SignalBounds, head: StatusThresholds, **parts: Floats
    ) -> Floats:
        """Return a reference with a threshold of 0 and no speeds. Any other part is all ones."""
        row = np.ones(self.width, np.float32)
        row[THRESHOLD_INDEX], row[self.bounds] = 0, (*bounds, *head)
        row[self.speed_columns] = SpeedColumns()
        for name, values in parts.items():
            row[self.slots[name][0]] = values.ravel()
        return row


def get_envelope_step(sample_rate: int) -> int:
    """Return the number of audio samples for each sample of an envelope."""
    return sample_rate // 1000


def compute_noise_prominence_db(window_seconds: float) -> float:
    """Return the height over its neighbours that a peak of noise reaches once in 10,000 bins.

    It approximates that quantile of the mean of one chi-squared spectrum for each segment.
    """
    return 10 * math.log10(1 + 15 / max(1000 * window_seconds // SEGMENT_SAMPLES, 1))


@cache
def build_smoothing_matrix(size: int, width: float) -> NDArray[np.float64]:
    """Return M such that `values @ M` is a Gaussian mean of deviation `width` at each index."""
    kernel = np.exp(-0.5 * ((np.arange(size)[:, None] - np.arange(size)) / width) ** 2)
    kernel /= kernel.sum(axis=0)
    kernel.flags.writeable = False  # It is cached.
    return np.asarray(kernel)


def build_speed_matrix(band_hz: ArrayLike, speed: float) -> NDArray[np.float64]:
    """Return M such that `spectrum @ M` is the spectrum at the relative `speed`."""
    hz = np.asarray(band_hz)
    return np.array([np.interp(hz / speed, hz, unit) for unit in np.eye(len(hz))])


def compute_rate_steps_hz(sample_rate: int) -> Floats:
    """Return the centre frequency of each step of an envelope spectrum."""
    middles = (RATE_EDGES[:-1] + RATE_EDGES[1:] - 1) / 2
    return np.asarray(
        middles * sample_rate / get_envelope_step(sample_rate) / SEGMENT_SAMPLES, np.float32
    )

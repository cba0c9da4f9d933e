"""A machine's stored parameters, from which its `reference` row is built."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.detectors.compact.feature_layout import NEGATIVE_SCORE_SLOPE
from asd_edge.detectors.compact.fitting.config import LIMIT_SCORE
from asd_edge.detectors.compact.fitting.schema import (
    MACHINE_PARAMETERS_SCHEMA,
    MODE_PARAMETERS_SCHEMA,
)
from asd_edge.model_file.model import Machine
from asd_edge.speeds import widen_speed_range

NO_OFF_LEVEL_DB = -1000
MAX_HELD_OUT_VALUES = 2000
"""The number of most recent held-out distances, or scores, that are stored."""


@dataclass(frozen=True)
class ModeParameters:
    """The fitted parameters of one operating mode. `schema` has their stored keys."""

    mean: Floats
    """The mean of its windows' features."""
    bin_maxima: Floats
    """Each feature bin's maximum, in dB, and then each line gate's."""
    window_count: int
    held_out_distances: Floats
    """The distances of windows to a template that was fitted without them."""
    centre: float = 0
    """The distance that scores 0."""
    limit: float = 1
    """The distance that scores the default threshold."""
    is_enrolled: bool = False
    """Whether it includes audio that was not among the training recordings."""
    speed_range: tuple[float, float] | None = None
    """The lowest and highest speed of its windows. All modes of a machine have one, or none do."""

    def compute_scores(self, distances: Floats) -> Floats:
        """Return the scores of template `distances`."""
        scores = LIMIT_SCORE * (distances - self.centre) / (self.limit - self.centre)
        return np.asarray(np.maximum(scores, NEGATIVE_SCORE_SLOPE * scores))

    def with_variation_of(self, other: "ModeParameters") -> "ModeParameters":
        """Return the mode with the scale and bin ranges of `other`, if it has too few windows."""
        shifted_maxima = (self.mean - other.mean)[: len(self.bin_maxima)] + other.bin_maxima
        # A template of few windows keeps part of their noise, which lowers every cosine with it.
        cosine = 1 - float(np.median(other.held_out_distances))
        attenuation = abs(cosine) / math.sqrt(cosine**2 + (1 - cosine**2) / self.window_count)
        limit = 1 - attenuation * (1 - other.limit)
        return replace(
            self,
            bin_maxima=np.maximum(self.bin_maxima, shifted_maxima),
            held_out_distances=np.array([1 - attenuation * cosine], np.float32),
            centre=limit - (other.limit - other.centre),
            limit=limit,
        )

    def merge_windows(
        self, features: Floats, added_count: int, distances: Floats
    ) -> "ModeParameters":
        """Return the mode with `features` added. `added_count` excludes overlapping windows."""
        window_count = self.window_count + added_count
        mean = (self.mean * self.window_count + features.mean(axis=0) * added_count) / window_count
        bins = features[:, : len(self.bin_maxima)]
        return replace(
            self,
            mean=mean,
            bin_maxima=np.vstack([self.bin_maxima, bins]).max(axis=0),
            window_count=window_count,
            held_out_distances=np.concatenate([self.held_out_distances, distances]),
        )


def find_modes_near_speed(modes: Sequence[ModeParameters], speed: float | None) -> list[int]:
    """Return the indices of the modes that were learnt at `speed`, or else at the nearest speed."""
    ranges = [widen_speed_range(*mode.speed_range) for mode in modes if mode.speed_range]
    if speed is None or not ranges:
        return list(range(len(modes)))
    offsets = [max(low - speed, speed - high, 0) for low, high in ranges]
    return [index for index, offset in enumerate(offsets) if offset == min(offsets)]


class Variation(NamedTuple):
    """The fields of `MachineParameters` that set the margins of its masks."""

    exceedance_rms: Floats
    background_mad_db: float
    is_single_recording: bool


@dataclass(frozen=True)
class MachineParameters:
    """The fitted parameters of one machine. `schema` has their stored keys."""

    modes: tuple[ModeParameters, ...]
    exceedance_rms: Floats
    """For each feature bin, the RMS in dB by which held-out windows exceeded the mask near it."""
    is_single_recording: bool
    """Whether it was fitted to one recording, which shows no variation between days."""
    background_mad_db: float
    """The median absolute deviation of a band's level. Varying background noise raises it."""
    repeat_mismatch: float
    """The lower quartile over windows of 1 - the best correlation between two parts of one."""
    held_out_scores: Floats
    """The scores of normal windows against parameters that were fitted without them."""
    off_level_db: float = NO_OFF_LEVEL_DB
    """The highest level of a window in which the machine was off."""

    @property
    def has_speeds(self) -> bool:
        return self.modes[0].speed_range is not None

    @property
    def variation(self) -> Variation:
        return Variation(self.exceedance_rms, self.background_mad_db, self.is_single_recording)

    def to_arrays(self) -> dict[str, Floats]:
        arrays = MACHINE_PARAMETERS_SCHEMA.encode(self)
        for index, mode in enumerate(self.modes):
            arrays |= MODE_PARAMETERS_SCHEMA.with_suffix(str(index)).encode(mode)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, Floats], mode_count: int) -> "MachineParameters":
        modes = tuple(
            ModeParameters(
                **MODE_PARAMETERS_SCHEMA.with_suffix(str(index)).decode(arrays, allow_unknown=True)
            )
            for index in range(mode_count)
        )
        return cls(modes, **MACHINE_PARAMETERS_SCHEMA.decode(arrays, allow_unknown=True))

    @classmethod
    def from_machine(cls, machine: Machine) -> "MachineParameters":
        return cls.from_arrays(machine.stats.arrays, machine.stats.mode_count)

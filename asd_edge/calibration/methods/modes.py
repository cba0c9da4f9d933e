"""A machine's operating modes, as the methods `fixed`, `mean` and `fingerprint` store them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.calibration.methods.schema import MODE_DISTANCES, MODE_MEANS, MODE_WINDOW_COUNTS
from asd_edge.model_file.model import MachineStats


@dataclass(frozen=True)
class Mode:
    """The fitted parameters of one operating mode."""

    mean: Floats
    """The mean of its windows' features."""
    window_count: int
    held_out_distances: Floats
    """The distances of windows to a reference that was fitted without them."""

    def merge_windows(self, features: Floats, distances: Floats, max_distance_count: int) -> "Mode":
        """Return the mode with `features` in its mean, and its latest distances."""
        window_count = self.window_count + len(features)
        mean = (self.mean * self.window_count + features.sum(axis=0)) / window_count
        all_distances = np.concatenate([self.held_out_distances, distances])
        return Mode(mean, window_count, all_distances[-max_distance_count:])


def encode_modes(modes: Sequence[Mode]) -> dict[str, Floats]:
    """Return the arrays of `modes` by stored key."""
    arrays = MODE_MEANS.write(np.stack([mode.mean for mode in modes]))
    arrays |= MODE_WINDOW_COUNTS.write([mode.window_count for mode in modes])
    for index, mode in enumerate(modes):
        arrays |= MODE_DISTANCES.with_suffix(str(index)).write(mode.held_out_distances)
    return arrays


def decode_modes(stats: MachineStats) -> list[Mode]:
    """Return the modes that `stats.arrays` stores."""
    arrays = stats.arrays
    means, window_counts = MODE_MEANS.read(arrays), MODE_WINDOW_COUNTS.read(arrays)
    return [
        Mode(mean, int(window_counts[index]), MODE_DISTANCES.with_suffix(str(index)).read(arrays))
        for index, mean in enumerate(means)
    ]

"""Per-band level statistics of normal audio, which `explain` compares a clip with."""

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.model_file.model import MachineStats
from asd_edge.model_file.schema import PROFILE_DEVIATION, PROFILE_MEAN

_SMOOTHING_SECONDS = 0.125


def smooth_in_time(spectrogram: Floats, frames_per_second: float) -> Floats:
    """Return the 0.125 s moving average of a (bands, frames) `spectrogram`, without padding."""
    kernel_frames = max(1, round(_SMOOTHING_SECONDS * frames_per_second))
    output_frames = spectrogram.shape[1] - kernel_frames + 1
    # Sum shifted slices, since numpy is slow to reduce such a short axis.
    return np.asarray(
        sum(spectrogram[:, offset : offset + output_frames] for offset in range(kernel_frames))
        / kernel_frames,
        np.float32,
    )


def compute_band_profile(spectrogram: Floats, frames_per_second: float) -> Floats:
    """Return (2, bands): each band's mean log power, and its peak log power after smoothing."""
    peak_levels = smooth_in_time(spectrogram, frames_per_second).max(axis=1)
    return np.stack([spectrogram.mean(axis=1), peak_levels])


def build_profile_arrays(profiles: Floats, earlier: MachineStats | None) -> dict[str, Floats]:
    """Return the mean and standard deviation of `profiles`, pooled with `earlier`, by stored key.

    `profiles` holds the `compute_band_profile` of each window.
    """
    mean, variance = profiles.mean(axis=0), profiles.var(axis=0)
    if earlier is not None:
        earlier_weight = earlier.window_count / (earlier.window_count + len(profiles))
        mean_difference = PROFILE_MEAN.read(earlier.arrays) - mean
        earlier_variance = PROFILE_DEVIATION.read(earlier.arrays) ** 2
        variance = earlier_weight * earlier_variance + (1 - earlier_weight) * (
            variance + earlier_weight * mean_difference**2
        )
        mean = mean + earlier_weight * mean_difference
    return PROFILE_MEAN.write(mean) | PROFILE_DEVIATION.write(np.sqrt(variance))

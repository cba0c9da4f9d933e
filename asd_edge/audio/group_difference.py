"""Measure how much two groups of recordings differ in sound, without a model."""

import math
from collections.abc import Hashable, Sequence, Set
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asd_edge.audio.diagnostics import DecodeDiagnostics
from asd_edge.audio.files import open_recording
from asd_edge.audio.samples import Floats, to_floats
from asd_edge.audio.tables.options import TableOptions
from asd_edge.errors import AudioError
from asd_edge.limits import MIN_SAMPLE_RATE

# About 2% of random divisions of one machine's healthy recordings exceed it.
_DIFFERENCE_THRESHOLD = 4.0
_THRESHOLD_PER_LOG_GROUP_COUNT = 0.3
_MAX_GROUP_COUNT, _MAX_GROUP_SIZE = 16, 12
_SPEED_RESOLUTION = 0.02  # Relative.
_MAX_SECONDS, _MAX_CHANNELS, _SEGMENT_COUNT = 20, 3, 3
_SPECTRUM_FRAME_SECONDS, _ENVELOPE_FRAME_SECONDS = 1 / 4, 1 / 32
_MAX_FREQUENCY_HZ = 22_000
_FLUCTUATION_WEIGHT = 3
_PRIOR_VARIANCE = 1  # In dB squared.
_MAX_VARIANCE_RATIO = 10  # To the median band's, so that faults unlike each other still count.
_SMALL_GROUP_DISCOUNT = 0.25  # The mean of a few recordings has heavy tails.
_TOP_BAND_COUNT = 3

_Features = tuple[NDArray[np.float64], NDArray[np.float64]]


def find_distinct_pair(
    paths: Sequence[Path],
    groups: Sequence[Set[int]],
    speeds: Sequence[float | None],
    modes: Sequence[Hashable],
    table: TableOptions,
) -> tuple[Path, Path] | None:
    """Return a path inside and one outside a group that sounds unlike the other `paths`, or None.

    Args:
        paths: The recordings of one machine.
        groups: Sets of indices of `paths`. The `_MAX_GROUP_COUNT` most balanced are compared.
        speeds: The speed of each path. If all have one, only equal speeds are compared.
        modes: The operating mode of each path. Without speeds, only equal modes are compared, if
            a mode occurs both inside and outside the group.
        table: The sample rate and column of CSV, MAT, NPY and TDMS files.
    """
    get_features = cache(lambda index: extract_features(paths[index], table))
    speed_bins = [round(math.log(speed) / _SPEED_RESOLUTION) if speed else 0 for speed in speeds]
    has_speeds, all_indices = None not in speeds, frozenset(range(len(paths)))
    # A group and its complement are one comparison.
    unique = dict.fromkeys(frozenset(g) if 0 in g else all_indices - g for g in groups)
    balanced = sorted(unique, key=lambda group: abs(len(paths) - 2 * len(group)))[:_MAX_GROUP_COUNT]
    threshold = _DIFFERENCE_THRESHOLD + _THRESHOLD_PER_LOG_GROUP_COUNT * math.log(len(balanced))
    for group in balanced:
        strata: Sequence[Hashable] = speed_bins if has_speeds else modes
        sides = sorted(group), sorted(all_indices - group)
        shared = {strata[index] for index in sides[0]} & {strata[index] for index in sides[1]}
        if not shared and not has_speeds:
            strata, shared = [None] * len(paths), {None}
        inside, outside = (
            [i for i in _sample_strata(side, strata, shared) if get_features(i)] for side in sides
        )
        if inside and outside:
            sample = [(get_features(i), i in group, strata[i]) for i in inside + outside]
            if _compute_difference(*zip(*sample, strict=True)) > threshold:
                return paths[inside[0]], paths[outside[0]]
    return None


def _sample_strata(
    indices: list[int], strata: Sequence[Hashable], shared: Set[Hashable]
) -> list[int]:
    """Return up to `_MAX_GROUP_SIZE` evenly spaced `indices` of a few of the `shared` strata."""
    ordered = [stratum for stratum in dict.fromkeys(strata) if stratum in shared]
    selected = ordered[:: math.ceil(2 * len(ordered) / _MAX_GROUP_SIZE) or 1]
    sample = []
    for stratum in selected:
        members = [index for index in indices if strata[index] == stratum]
        sample += members[:: math.ceil(len(members) / (_MAX_GROUP_SIZE // len(selected)))]
    return sample


def extract_features(path: Path, table: TableOptions) -> _Features | None:
    """Return the spectrum of the start of `path`, and its fluctuation, which reveals impacts.

    Both are (segments, bands), in dB. Returns None if the file is unreadable, short or silent.
    """
    blocks, frame_count, rate = [], 0, 0
    with suppress(AudioError), open_recording(path, table) as recording:
        rate = recording.sample_rate
        for block in recording.read_blocks(2**16, DecodeDiagnostics()):
            blocks.append(to_floats(block[:, :_MAX_CHANNELS].T))
            if (frame_count := frame_count + len(block)) >= _MAX_SECONDS * rate:
                break
    if rate < MIN_SAMPLE_RATE / 2 or frame_count < _SEGMENT_COUNT * _SPECTRUM_FRAME_SECONDS * rate:
        return None
    samples = np.concatenate(blocks, axis=1)[:, : frame_count - frame_count % _SEGMENT_COUNT]
    if not np.isfinite(samples).all() or not np.ptp(samples, axis=1).any():
        return None
    segments = np.stack(np.split(samples, _SEGMENT_COUNT, axis=1))
    power = _compute_band_power(segments, rate, _SPECTRUM_FRAME_SECONDS, bands_per_octave=12)
    envelopes = _compute_band_power(segments, rate, _ENVELOPE_FRAME_SECONDS, bands_per_octave=3)
    return 10 * np.log10(power.mean(axis=1)), 10 * np.log10(envelopes).std(axis=1)


def _compute_difference(
    features: Sequence[_Features], group_mask: Sequence[bool], strata: Sequence[Hashable]
) -> float:
    """Return the RMS of the bands' largest t statistics between `group_mask` and the rest.

    Only recordings with equal items of `strata` are compared, and their gain does not count.
    """
    is_same_stratum = np.array([[first == second for first in strata] for second in strata])
    centering = np.eye(len(strata)) - is_same_stratum / is_same_stratum.sum(axis=-1)
    contrast = centering @ np.array(group_mask, float)
    if (contrast_norm := contrast @ contrast) < 1e-6:
        return 0
    spectrum, fluctuation = (  # The lowest sample rate sets the band count.
        np.stack([array[:, : min(other.shape[1] for other in arrays)] for array in arrays])
        for arrays in zip(*features, strict=True)
    )
    spectrum -= np.median(spectrum, axis=2, keepdims=True)
    values = np.concatenate([spectrum, _FLUCTUATION_WEIGHT * fluctuation], axis=2)
    centered = centering @ values.mean(axis=1)
    differences = contrast @ centered / contrast_norm
    # The variance within the recordings counts as one more residual, so that two can be compared.
    square_sum = ((centered - np.outer(contrast, differences)) ** 2).sum(axis=0)
    square_sum += values.var(axis=1, ddof=1).mean(axis=0) + _PRIOR_VARIANCE
    variance = square_sum / (len(strata) - len(set(strata)))
    variance = np.minimum(variance, _MAX_VARIANCE_RATIO * np.median(variance))
    largest = np.sort(differences**2 * contrast_norm / variance)[-_TOP_BAND_COUNT:]
    return float(np.sqrt(largest.mean()) / (1 + _SMALL_GROUP_DISCOUNT / contrast_norm))


def _compute_band_power(
    segments: Floats, sample_rate: int, frame_seconds: float, bands_per_octave: int
) -> NDArray[np.float64]:
    """Return the power of (segments, channels, samples) as (segments, frames, bands)."""
    length = int(frame_seconds * sample_rate)
    frames = sliding_window_view(segments, length, axis=2)[:, :, :: length // 2]
    spectra = np.fft.rfft((frames - frames.mean(axis=3, keepdims=True)) * np.hanning(length))
    power = (spectra.real**2 + spectra.imag**2).mean(axis=1)
    max_bin = min(0.45 * sample_rate, _MAX_FREQUENCY_HZ) * frame_seconds
    edges = np.unique(np.round(2 ** np.arange(1, np.log2(max_bin), 1 / bands_per_octave)))
    bands = np.add.reduceat(power, edges.astype(int), axis=2)[..., :-1] / np.diff(edges)
    return np.asarray(np.maximum(bands, 1e-12 * bands.mean() + 1e-300))

"""Vibration velocity from acceleration: the RMS from 10 to 1,000 Hz that ISO 20816 evaluates."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio.diagnostics import DecodeDiagnostics
from asd_edge.audio.files import AnyPath, open_recording
from asd_edge.audio.samples import AudioFormat, to_floats, to_frames
from asd_edge.audio.tables.options import NO_TABLE_OPTIONS, TableOptions
from asd_edge.errors import AudioError, ConfigError
from asd_edge.limits import MIN_SAMPLE_RATE

LOW_HZ, HIGH_HZ = 10, 1000
METRES_PER_SECOND_SQUARED = {"g": 9.80665, "mg": 0.00980665, "m/s2": 1.0}
"""By unit of acceleration."""
# Bins of 0.25 Hz, so that a tone 0.5 Hz inside the band counts fully.
_SEGMENT_SECONDS, _MIN_SECONDS = 4, 0.5
_BLOCK_FRAMES = 2**16
_MISSING_SCALE_MESSAGE = (
    "integer samples have no unit: give their full-scale acceleration with --scale"
)


@dataclass(frozen=True)
class Velocity:
    """The vibration velocity of one axis."""

    axis: str
    """The table's column name, or else the channel index."""
    rms_mm_s: float
    high_hz: float
    """The band's upper edge: 1,000 Hz, or half the sample rate if that is lower."""
    message: str | None = None
    """A warning that the file is truncated."""


def measure_velocity(
    audio: AnyPath | NDArray[Any],
    unit: str,
    *,
    scale: float | None = None,
    sample_rate: float | None = None,
    table: TableOptions = NO_TABLE_OPTIONS,
) -> list[Velocity]:
    """Return the RMS velocity from 10 to 1,000 Hz of each channel of an acceleration signal.

    Args:
        audio: A path, or samples as (frames,) or (frames, channels).
        unit: The unit of acceleration: `g`, `mg` or `m/s2`.
        scale: The acceleration in `unit` of a sample of 1. Integer samples require it, and
            their 1 is full scale.
        sample_rate: The sample rate of an array, in Hz.
        table: The sample rate and column of CSV, MAT, NPY and TDMS files.

    Raises:
        AudioError: The input is unreadable, shorter than 0.5 s, constant or not finite.
    """
    if unit not in METRES_PER_SECOND_SQUARED:
        raise ConfigError(f"unit must be one of {', '.join(METRES_PER_SECOND_SQUARED)}: {unit!r}")
    if scale is not None and not 0 < scale < math.inf:
        raise ConfigError(f"scale must be a positive number, not {scale!r}")
    diagnostics = DecodeDiagnostics()
    if isinstance(audio, str | os.PathLike):
        with open_recording(audio, table) as recording:
            sample_rate, axes = recording.sample_rate, recording.column_names
            _check_source(sample_rate, recording.channels)
            if scale is None and not (recording.is_table or recording.has_float_samples):
                raise AudioError(_MISSING_SCALE_MESSAGE)
            blocks = recording.read_blocks(_BLOCK_FRAMES, diagnostics)
            rms = _compute_rms(_scale_blocks(blocks, scale), sample_rate)
    else:
        frames, axes = to_frames(audio), ()
        if sample_rate is None:
            raise AudioError("an array of samples needs its sample_rate")
        _check_source(sample_rate, frames.shape[1])
        starts = range(0, len(frames), _BLOCK_FRAMES)
        blocks = (frames[start : start + _BLOCK_FRAMES] for start in starts)
        rms = _compute_rms(_scale_blocks(blocks, scale), sample_rate)
    rms_mm_s = 1000 * METRES_PER_SECOND_SQUARED[unit] * rms
    velocities = [
        Velocity(str(axis), value, min(HIGH_HZ, sample_rate / 2), diagnostics.truncation_warning)
        for axis, value in zip(axes or range(len(rms)), rms_mm_s.tolist(), strict=True)
    ]
    for velocity in velocities:
        if velocity.rms_mm_s == 0:  # A dead sensor must not pass for a smooth machine.
            raise AudioError(f"axis {velocity.axis} is constant; check the sensor")
    return velocities


def _check_source(sample_rate: float, channels: int) -> None:
    AudioFormat(MIN_SAMPLE_RATE, MIN_SAMPLE_RATE).check_source(sample_rate, channels)


def _scale_blocks(blocks: Iterable[NDArray[Any]], scale: float | None) -> Iterator[NDArray[Any]]:
    for block in blocks:
        if scale is None and block.dtype.kind == "i":
            raise AudioError(_MISSING_SCALE_MESSAGE)
        yield to_floats(block) * np.float32(scale or 1)


def _compute_rms(blocks: Iterable[NDArray[Any]], sample_rate: float) -> NDArray[np.float64]:
    """Return the in-band RMS of each channel's integral over time, by Welch's method."""
    total_power, segment_count = np.zeros(()), 0
    for segment in _iter_segments(blocks, round(_SEGMENT_SECONDS * sample_rate)):
        if len(segment) < _MIN_SECONDS * sample_rate:
            break
        if not np.isfinite(segment).all():
            raise AudioError("the samples contain NaN or infinity")
        taper, bin_hz = np.hanning(len(segment) + 1)[:-1], sample_rate / len(segment)
        centred = segment - segment.mean(axis=0, dtype=np.float64)
        powers = np.abs(np.fft.rfft(centred * taper[:, None], axis=0)[1:]) ** 2
        hz = bin_hz * np.arange(1, len(powers) + 1)
        # The fraction of each bin that is inside the band. Integration divides by 2 pi f.
        fractions = np.clip(np.minimum(hz - LOW_HZ, HIGH_HZ - hz) / bin_hz + 0.5, 0, 1)
        weights = 2 * fractions / (2 * np.pi * hz) ** 2 / (len(taper) * (taper @ taper))
        total_power, segment_count = total_power + weights @ powers, segment_count + 1
    if not segment_count:
        raise AudioError(f"too short: a velocity needs at least {_MIN_SECONDS:g} s")
    return np.asarray(np.sqrt(total_power / segment_count))


def _iter_segments(blocks: Iterable[NDArray[Any]], length: int) -> Iterator[NDArray[Any]]:
    """Yield segments of `length` frames, or the whole input if it is shorter.

    They overlap by three quarters, at which the squares of Hann tapers sum to a constant.
    """
    buffered, has_yielded = None, False
    for block in blocks:
        buffered = block if buffered is None else np.concatenate([buffered, block])
        while len(buffered) >= length:
            yield buffered[:length]
            buffered, has_yielded = buffered[length // 4 :], True
    if buffered is not None and not has_yielded:
        yield buffered

"""Validate and convert callers' sample arrays."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio.boundary_repair import (
    may_need_end_repair,
    may_need_onset_repair,
    repair_end,
    repair_onset,
)
from asd_edge.audio.diagnostics import DecodeDiagnostics, select_excerpt
from asd_edge.audio.resampler import Resampler
from asd_edge.audio.tables.options import NO_TABLE_OPTIONS, TableOptions
from asd_edge.errors import AudioError
from asd_edge.limits import MAX_CHANNELS, MAX_SAMPLE_RATE

Floats = NDArray[np.float32]
Samples = NDArray[Any]
"""One channel, in any accepted dtype and stride. An integer's full scale is its dtype's range."""
_SAMPLE_TYPES = {("i", 2), ("i", 4), ("f", 4), ("f", 8)}
_BLOCK_SAMPLES = 2**20
# soxr copies its input, and allocating a large copy costs as much as resampling it.
_RESAMPLER_FRAMES = 2**15
_MIN_ULTRASONIC_RATE = 60_000  # Above the 51.2 kHz of vibration analysers.
_log = logging.getLogger(__name__)


@lru_cache(64)
def log_warning_once(message: str) -> None:
    _log.warning("%s", message)


@dataclass(frozen=True)
class AudioFormat:
    """The sample rate and channel that a model requires."""

    sample_rate: int
    min_sample_rate: int
    """Twice the highest frequency that the model uses."""
    channel: int = 0
    """The index to select in multichannel input. Downmixing could cancel the signal."""
    table: TableOptions = NO_TABLE_OPTIONS
    min_channels: int = 1
    is_axis: bool = False
    """Whether `channel` is one axis of a sensor, whose levels may differ widely."""

    def __post_init__(self) -> None:
        if not isinstance(self.channel, Integral) or not 0 <= self.channel < MAX_CHANNELS:
            raise AudioError(f"the channel must be 0 to {MAX_CHANNELS - 1}, not {self.channel!r}")

    def with_table(self, table: TableOptions) -> "AudioFormat":
        """Return a copy in which the options that `table` sets replace the current ones."""
        merged = TableOptions(table.rate or self.table.rate, table.column or self.table.column)
        return replace(self, table=merged)

    def check_source(self, sample_rate: object, channels: int) -> None:
        """Raise AudioError if the model cannot use `sample_rate` (Hz) or this channel count."""
        # `int` comes first, since isinstance takes ten times as long for an abstract class.
        rate = float(sample_rate) if isinstance(sample_rate, (int, Real)) else 0
        if not 0 < rate <= MAX_SAMPLE_RATE:
            raise AudioError(
                f"the sample rate must be a number of Hz up to {MAX_SAMPLE_RATE}, not {sample_rate}"
            )
        if rate < self.min_sample_rate:
            raise AudioError(
                f"the bandwidth is too low: a sample rate of {sample_rate} Hz covers up to "
                f"{rate / 2:g} Hz, and the model needs up to "
                f"{self.min_sample_rate / 2:g} Hz"
            )
        if not 0 < channels <= MAX_CHANNELS:
            raise AudioError(f"there are {channels} channels; the limit is {MAX_CHANNELS}")
        if channels < self.min_channels:
            raise AudioError(
                f"the model needs {self.min_channels} channels, one for each axis, and the input "
                f"has {channels}. For a single axis, name it in the machine ID, as in id_00.x"
            )
        if 1 < channels <= self.channel:
            raise AudioError(f"there is no channel {self.channel}, only 0 to {channels - 1}")

    def choose_block_frames(self, source_rate: float, channels: int) -> int:
        """Return the number of source frames to convert per block."""
        max_frames = _BLOCK_SAMPLES // channels
        return max_frames if source_rate == self.sample_rate else min(max_frames, _RESAMPLER_FRAMES)

    def select_channel(self, frames: NDArray[Any]) -> Samples:
        """Return a view of the model's channel of (frames, channels)."""
        return frames[:, self.channel if frames.shape[1] > 1 else 0]

    def to_mono(self, frames: NDArray[Any]) -> Floats:
        """Return the model's channel of (frames, channels) as float32 at a full scale of 1."""
        return to_floats(self.select_channel(frames))

    def check_channel_level(self, frames: NDArray[Any], diagnostics: DecodeDiagnostics) -> None:
        """Record in `diagnostics` if the microphone seems to be on another channel of `frames`."""
        if not self.is_axis:
            diagnostics.compare_channels(frames, self.channel)

    def convert_blocks_to_mono(
        self, blocks: Iterable[NDArray[Any]], diagnostics: DecodeDiagnostics
    ) -> Iterator[Floats]:
        """Yield `to_mono` of each block, and record a silent channel in `diagnostics`."""
        for frames in blocks:
            self.check_channel_level(frames, diagnostics)
            diagnostics.excerpt = select_excerpt(frames, diagnostics.excerpt)
            yield self.to_mono(frames)

    def describe_lost_ultrasound(self, source_rate: float) -> str | None:
        """Return a warning if `source_rate` (Hz) is that of an ultrasonic recorder."""
        if source_rate < max(_MIN_ULTRASONIC_RATE, self.sample_rate + 1):
            return None
        return (
            f"audio at {source_rate / 1000:g} kHz is analysed only up to "
            f"{self.min_sample_rate / 2000:.3g} kHz, so a leak or another fault that is only "
            "ultrasonic is not detected"
        )

    def create_resampler(self, source_rate: float) -> Resampler:
        if warning := self.describe_lost_ultrasound(source_rate):
            log_warning_once(warning)
        return Resampler(source_rate, self.sample_rate)

    def resample(self, blocks: Iterable[Floats], source_rate: float) -> Iterator[Floats]:
        if source_rate == self.sample_rate:
            yield from blocks
            return
        stream = self.create_resampler(source_rate)
        for block in blocks:
            yield stream.resample_chunk(block)
        yield stream.resample_chunk(np.empty(0, np.float32), last=True)


def write_floats(samples: Samples, out: Floats) -> None:
    """Write `samples` to `out` as float32 at a full scale of 1, with no temporary array."""
    out[:] = samples
    if samples.dtype.kind == "i":
        out *= 1 / _get_full_scale(samples)


def _get_full_scale(samples: Samples) -> int:
    return 1 << 8 * samples.itemsize - 1 if samples.dtype.kind == "i" else 1


def to_floats(samples: Samples) -> Floats:
    """Return `samples` as contiguous float32 at a full scale of 1, copied only if necessary."""
    if samples.dtype == np.float32 and samples.flags.c_contiguous:
        return samples
    floats = np.empty(samples.shape, np.float32)
    write_floats(samples, floats)
    return floats


def to_frames(samples: object) -> NDArray[Any]:
    """Return a (frames, channels) view of `samples`. A bad dtype or shape raises AudioError."""
    if not isinstance(samples, np.ndarray):
        raise AudioError(f"audio must be a path or a numpy array, not {type(samples).__name__}")
    if (samples.dtype.kind, samples.itemsize) not in _SAMPLE_TYPES:
        raise AudioError(f"samples must be int16, int32, float32 or float64, not {samples.dtype}")
    if samples.ndim == 1 or (samples.ndim == 2 and len(samples) == 1):
        return samples.reshape(-1, 1)
    if samples.ndim != 2:
        raise AudioError(f"samples must be (frames,) or (frames, channels), not {samples.shape}")
    if samples.shape[1] > MAX_CHANNELS:
        raise AudioError(
            f"the channel axis of shape {samples.shape} is ambiguous: pass (frames, channels) with "
            f"at most {MAX_CHANNELS} channels. Transpose it if its rows are channels, or call "
            "score_batch if they are clips"
        )
    return samples


def view_unprocessed(
    samples: object,
    sample_rate: float | None,
    audio_format: AudioFormat,
    diagnostics: DecodeDiagnostics,
) -> Samples | None:
    """Return a view of the model's channel, or None if it needs more than a dtype conversion."""
    frames = to_frames(samples)
    if sample_rate is None:
        return None
    audio_format.check_source(sample_rate, frames.shape[1])
    if sample_rate != audio_format.sample_rate or len(frames) > _BLOCK_SAMPLES:
        return None
    mono = audio_format.select_channel(frames)
    audio_format.check_channel_level(frames, diagnostics)
    diagnostics.excerpt = select_excerpt(frames, diagnostics.excerpt)
    arguments = mono, audio_format.sample_rate, _get_full_scale(mono)
    return None if may_need_onset_repair(*arguments) or may_need_end_repair(*arguments) else mono


def read_array_blocks(
    samples: object,
    sample_rate: float | None,
    audio_format: AudioFormat,
    diagnostics: DecodeDiagnostics | None = None,
) -> Iterator[Floats]:
    """Return `samples` as mono float32 blocks at the model's rate, with both ends repaired."""
    frames = to_frames(samples)
    if sample_rate is None:
        raise AudioError("an array of samples needs its sample_rate")
    audio_format.check_source(sample_rate, frames.shape[1])
    block_frames = audio_format.choose_block_frames(sample_rate, channels=1)  # Only one is copied.
    blocks = (frames[start : start + block_frames] for start in range(0, len(frames), block_frames))
    mono = audio_format.convert_blocks_to_mono(blocks, diagnostics or DecodeDiagnostics())
    return audio_format.resample(
        repair_end(repair_onset(mono, sample_rate), sample_rate), sample_rate
    )

"""Buffering live audio chunks of any size into windows at the model's sample rate."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio.diagnostics import SourceClues, select_excerpt
from asd_edge.audio.resampler import Resampler
from asd_edge.audio.samples import AudioFormat, Floats, to_frames
from asd_edge.audio.stuck_buffer import StuckBufferDetector
from asd_edge.audio.windows import WindowCutter
from asd_edge.errors import AudioError

AudioChunk = bytes | bytearray | memoryview | NDArray[Any]
PCM = np.dtype("<i2")
_MAX_PENDING_BYTES = 2**17


class LiveWindow(NamedTuple):
    start: float
    """Seconds since the first sample."""
    samples: Floats
    is_overlapping: bool
    """Whether it overlaps the previous window, in order to end with the audio or at a boundary."""
    is_repeated: bool
    """Whether it repeats the previous window or is part of a loop, as from a stuck buffer."""
    clues: SourceClues = SourceClues()


class WindowBuffer:
    """Buffers one contiguous run of live audio, and cuts it into windows.

    Chunks stay unconverted until they can complete a window, since converting each small packet
    separately would cost more than scoring it.
    """

    def __init__(
        self, audio_format: AudioFormat, window_samples: int, sample_rate: float, channels: int
    ) -> None:
        audio_format.check_source(sample_rate, channels)
        self._format, self._sample_rate, self._channels = audio_format, sample_rate, channels
        self._window_samples = window_samples
        self._pending = bytearray()
        self._convert_at_bytes = 0
        self._dtype: np.dtype[Any] = PCM
        self._is_pcm = True
        self._frame_shape: tuple[int, ...] | None = None  # Of the last validated array.
        self._converted_frames = 0
        self._cutter = WindowCutter()
        self._boundary = -1  # The sample index of the last `request_boundary`.
        self._stuck_detector = StuckBufferDetector(audio_format.sample_rate)
        self._latest_frames = round(sample_rate / 4)
        self._last_converted: Floats | None = None
        self._excerpt: NDArray[Any] | None = None

    @property
    def seconds(self) -> float:
        """Duration of all the audio pushed."""
        frames = self._converted_frames + len(self._pending) // self._frame_bytes
        return frames / self._sample_rate

    def get_latest_audio(self) -> Floats | None:
        """Return the last 0.25 s or less, in mono at the source's rate. None before any audio."""
        frame_bytes = self._frame_bytes
        if not (end := len(self._pending) // frame_bytes):
            return self._last_converted
        start = max(0, end - self._latest_frames)
        samples = np.frombuffer(self._pending[start * frame_bytes : end * frame_bytes], self._dtype)
        return self._format.to_mono(samples.reshape(-1, self._channels))

    def set_window(self, window_samples: int) -> None:
        self._window_samples, self._convert_at_bytes = window_samples, 0

    def request_boundary(self) -> None:
        """Begin a window at the next sample, unless the last request is under a window ago."""
        boundary = int(self.seconds * self._format.sample_rate + 0.5)
        if self._boundary < 0 or boundary >= self._boundary + self._window_samples:
            self._boundary, self._convert_at_bytes = boundary, 0

    def push(self, chunk: Any) -> list[LiveWindow]:
        """Append `chunk`, an `AudioChunk`, and return the windows that it completes."""
        chunk_type = type(chunk)
        if chunk_type is bytes and self._is_pcm:
            self._pending += chunk
        elif (
            chunk_type is np.ndarray
            and chunk.dtype is self._dtype
            and chunk.shape[1:] == self._frame_shape
        ):
            self._pending += chunk.tobytes()
        else:
            return self._validate_and_push(chunk)
        return self._convert_pending() if len(self._pending) >= self._convert_at_bytes else []

    def flush(self) -> list[LiveWindow]:
        """Flush the buffer. Return the remaining windows, the last of which ends with the audio."""
        windows = self._convert_pending(is_last=True)
        windows += self._build_live_windows(
            self._cutter.pad_short_input(self._window_samples, self._format.sample_rate), False
        )
        return windows + self._build_live_windows(
            self._cutter.flush_tail(self._window_samples), is_overlapping=True
        )

    @property
    def _frame_bytes(self) -> int:
        return self._dtype.itemsize * self._channels

    @cached_property
    def _resampler(self) -> Resampler | None:
        # Created lazily: soxr prints a leak report for one that an idle stream holds at exit.
        rate = self._sample_rate
        return None if rate == self._format.sample_rate else self._format.create_resampler(rate)

    def _validate_and_push(self, chunk: AudioChunk) -> list[LiveWindow]:
        if isinstance(chunk, memoryview) and chunk.itemsize > 1 and chunk.format != "h":
            chunk = np.asarray(chunk)  # It states its own format. One axis is interleaved, as PCM.
            if chunk.ndim == 1 and not chunk.size % self._channels:
                chunk = chunk.reshape(-1, self._channels)
        if isinstance(chunk, bytes | bytearray | memoryview):
            dtype, content = PCM, bytes(chunk)
        else:
            dtype, content = to_frames(chunk).dtype, chunk.tobytes()
            # `channels` decides the axes, since one stereo frame looks like two mono frames.
            if (chunk.shape[1:] or (1,)) != (self._channels,):
                raise AudioError(
                    f"chunk must have shape (frames, {self._channels}) for a stream opened with "
                    f"channels={self._channels}, not {chunk.shape}"
                )
            self._frame_shape = chunk.shape[1:]
        windows = []
        if dtype != self._dtype:
            windows = self._convert_pending()
            self._pending.clear()  # A partial frame cannot be completed in another dtype.
            self._convert_at_bytes = 0
        self._dtype, self._is_pcm = dtype, dtype == PCM
        self._pending += content
        return windows + (
            self._convert_pending() if len(self._pending) >= self._convert_at_bytes else []
        )

    def _convert_pending(self, is_last: bool = False) -> list[LiveWindow]:
        content, frames = self._pending, len(self._pending) // self._frame_bytes
        self._pending = content[frames * self._frame_bytes :]
        samples = np.frombuffer(content, self._dtype, frames * self._channels)
        samples = samples.reshape(-1, self._channels)
        mono, self._excerpt = self._format.to_mono(samples), select_excerpt(samples, self._excerpt)
        if frames:
            self._last_converted = mono[-self._latest_frames :].copy()
        if self._resampler:
            mono = self._resampler.resample_chunk(mono, last=is_last)
        windows = self._cut_windows(mono)
        self._converted_frames += frames
        next_end = (
            (self._cutter.start + self._window_samples)
            * self._sample_rate
            // self._format.sample_rate
        )
        if self._count_samples_to_boundary() >= 0:
            next_end = 0
        missing_bytes = (int(next_end) - self._converted_frames) * self._frame_bytes
        self._convert_at_bytes = min(missing_bytes, _MAX_PENDING_BYTES)
        return windows

    def _count_samples_to_boundary(self) -> int:
        return self._boundary - self._cutter.start - self._cutter.buffered_count

    def _cut_windows(self, mono: Floats) -> list[LiveWindow]:
        cutter, size, windows = self._cutter, self._window_samples, []
        if 0 <= (count := self._count_samples_to_boundary()) <= len(mono):
            windows = self._build_live_windows(cutter.push(mono[:count], size), False)
            windows += self._build_live_windows(cutter.realign(size), is_overlapping=True)
            mono = mono[count:]
        return windows + self._build_live_windows(cutter.push(mono, size), is_overlapping=False)

    def _build_live_windows(
        self, windows: list[tuple[int, Floats]], is_overlapping: bool
    ) -> list[LiveWindow]:
        rate, is_repeated = self._format.sample_rate, self._stuck_detector.is_repeated
        clues = SourceClues(self._excerpt, self._format.channel)
        return [
            LiveWindow(start / rate, samples, is_overlapping, is_repeated(start, samples), clues)
            for start, samples in windows
        ]

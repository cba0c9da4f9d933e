"""Decode MP3 and the formats of phones, browsers and cameras with FFmpeg. Slow to import."""

import bisect
import itertools
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import lru_cache
from typing import Any, BinaryIO, cast

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from asd_edge.audio.boundary_repair import count_leading_silence
from asd_edge.audio.diagnostics import DecodeDiagnostics
from asd_edge.audio.recording import Recording, get_file_identity
from asd_edge.audio.truncation import TruncationDetector
from asd_edge.errors import AudioError

# Playlist formats are excluded, since they make FFmpeg open other files and URLs.
_CONTAINERS = "aac,ac3,amr,asf,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,ogg,wav,wv"
METADATA_ARGUMENTS: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)
"""For `av.open`. Before version 19, it otherwise fails on a tag that is not UTF-8."""
_MIN_SEEK_SECONDS = 3
_MAX_PADDING_FRAMES = 4096  # Encoders fill their last packet with zeros.


@lru_cache(4096)
def _get_cached_seek_points(file_identity: tuple[int, ...]) -> list[tuple[int, int]]:
    """Return the file's mutable list of (frame index, timestamp), empty until it is scanned."""
    return []


def _open_container(file: BinaryIO, formats: str = _CONTAINERS) -> InputContainer:
    file.seek(0)
    options = {"format_whitelist": formats}
    return cast(InputContainer, av.open(file, "r", container_options=options, **METADATA_ARGUMENTS))


def read_container_tags(descriptor: int) -> dict[str, str]:
    """Return `Recording.read_tags` for a file that libsndfile decodes. Empty if FFmpeg fails."""
    with (
        suppress(av.FFmpegError, OSError),
        open(descriptor, "rb", closefd=False) as file,
        _open_container(file, "aiff,caf,flac,ogg,w64,wav") as container,
    ):
        return _collect_tags(container)
    return {}


def _collect_tags(container: InputContainer) -> dict[str, str]:
    tables = [*(track.metadata for track in container.streams.audio[:1]), container.metadata]
    tags = {key.lower(): value for table in tables for key, value in table.items()}
    return tags | {"duration": str((container.duration or 0) / av.time_base)}


class FfmpegRecording(Recording):
    """The first audio track of a file. `exit_stack` closes it."""

    def __init__(self, descriptor: int, exit_stack: ExitStack) -> None:
        file = exit_stack.enter_context(open(descriptor, "rb", closefd=False))  # noqa: SIM115
        self._file_identity = get_file_identity(os.fstat(descriptor))
        try:
            container = _open_container(file)
        except (av.FFmpegError, OSError) as error:
            raise AudioError("not audio, or damaged or cut short") from error
        self._container = exit_stack.enter_context(container)
        if not container.streams.audio:
            raise AudioError("the file has no sound track")
        self._track = container.streams.audio[0]
        codec = self._track.codec_context
        if not codec or not codec.sample_rate:
            raise AudioError("not audio, or damaged or encoded with an unknown codec")
        self.sample_rate, self.channels = codec.sample_rate, len(codec.layout.channels)
        self._truncation = TruncationDetector(container, descriptor, _open_container)

    def read_tags(self) -> dict[str, str]:
        return _collect_tags(self._container)

    def read_blocks(
        self, block_frames: int, diagnostics: DecodeDiagnostics, start: int = 0
    ) -> Iterator[NDArray[Any]]:
        diagnostics.is_lossy = not self._track.codec_context.codec.lossless
        parts: list[NDArray[Any]] = []
        buffered_count = 0
        for part in self._decode(diagnostics, start):
            parts.append(part)
            buffered_count += len(part)
            if buffered_count > block_frames + 2 * _MAX_PADDING_FRAMES:
                block = np.concatenate(parts)
                yield block[: -2 * _MAX_PADDING_FRAMES]
                parts, buffered_count = [block[-2 * _MAX_PADDING_FRAMES :]], 2 * _MAX_PADDING_FRAMES
        if buffered_count:
            block = np.concatenate(parts)
            reversed_tail = block[::-1][: 2 * _MAX_PADDING_FRAMES]
            padding_frames = count_leading_silence(np.abs(reversed_tail).max(axis=1))
            yield block[:-padding_frames] if 1 < padding_frames <= _MAX_PADDING_FRAMES else block

    def _decode(self, diagnostics: DecodeDiagnostics, start: int) -> Iterator[NDArray[Any]]:
        resampler = av.AudioResampler("flt", rate=self.sample_rate)
        position = 0
        try:
            position, frames = self._seek_frames(start)
            for frame in itertools.chain.from_iterable(map(resampler.resample, frames)):
                if len(frame.layout.channels) != self.channels:
                    raise AudioError(
                        f"the number of channels changes within the file, from {self.channels} "
                        f"to {len(frame.layout.channels)}"
                    )
                yield frame.to_ndarray().reshape(-1, self.channels)[max(start - position, 0) :]
                position += frame.samples
        except (av.FFmpegError, ValueError):  # ValueError means that the format changed mid-stream.
            is_truncated = not self._truncation.has_reached_tag()
        else:
            is_truncated = not start and self._truncation.is_truncated(position / self.sample_rate)
        if is_truncated:
            diagnostics.truncation_warning = self.format_truncation_warning(position)

    def _seek_frames(self, start: int) -> tuple[int, Iterator[av.AudioFrame]]:
        """Seek to frame index `start` or earlier. Return the index reached and the frames."""
        if start < _MIN_SEEK_SECONDS * self.sample_rate:
            return 0, self._decode_frames()
        # Timestamps are rounded and may jump, so frame indices come from counting decoded frames.
        seek_points = _get_cached_seek_points(self._file_identity)
        if not seek_points:
            seek_points[:] = [*self._scan_seek_points()] or [(0, 0)]
        index = max(bisect.bisect(seek_points, (start, 0)) - 1, 0)
        position, timestamp = seek_points[index]
        # Seek to the previous point, since a decoder needs the preceding packets.
        self._container.seek(seek_points[max(index - 1, 0)][1], stream=self._track)
        return position, itertools.dropwhile(
            lambda frame: frame.pts != timestamp, self._decode_frames()
        )

    def _scan_seek_points(self) -> Iterator[tuple[int, int]]:
        """Decode the whole track, and yield one (frame index, timestamp) per second."""
        position = next_position = 0
        with suppress(av.FFmpegError):  # The frames before a corrupt packet are still readable.
            for frame in self._decode_frames():
                if position >= next_position:
                    yield position, frame.pts or 0
                    next_position = position + self.sample_rate
                position += frame.samples

    def _decode_frames(self) -> Iterator[av.AudioFrame]:
        for packet in itertools.filterfalse(self._truncation.is_trailer, self._container.demux()):
            self._truncation.add_packet(packet)
            if packet.stream is self._track:
                for frame in cast(list[av.AudioFrame], packet.decode()):
                    self._truncation.add_frame(frame)
                    yield frame

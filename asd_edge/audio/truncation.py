"""Detect the truncation of a file that FFmpeg decodes without an error."""

import io
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

import av
from av.container import InputContainer

_ID3V1_BYTES = 128  # The tag that some tools append to a file of any format.
_LENGTH_TOLERANCE_SECONDS = 0.5  # Above an encoder's delay and the duration of its last packet.
# Zeros that complete a partial packet: a minimum, and a multiple of the largest packet so far.
_MIN_PADDING_BYTES, _PADDING_RATIO = 2**16, 8
_MAX_TAG_BYTES = 1024
# The sync bytes of two complete packets of 188, 192 or 204 bytes, or a preallocated file's zeros.
_MPEG_TS_END = re.compile(rb"(G.{187}(.{4})?G.{187}|(G.{203}){2}|\0{32})\Z", re.DOTALL)
_MAX_OGG_PAGE_BYTES, _MAX_OGG_HEADER_BYTES = 2**16, 27 + 255
_OGG_SIGNATURE, _OGG_END_OF_STREAM = b"OggS\0", re.compile(b"[\4-\7]")
_BARE_FRAME_FORMATS = ("aac", "ac3", "amr", "eac3", "mp3")
_CONCEALING_CODECS = ("mp2", "mp3")  # Their decoders do not flag a partial frame.


class _ZeroPaddedFile(io.FileIO):
    """A view of a file, followed by `zero_count` zeros."""

    def __init__(self, descriptor: int, zero_count: int) -> None:
        super().__init__(descriptor, closefd=False)
        self._zero_count, self._padded_size = zero_count, os.fstat(descriptor).st_size + zero_count

    def read(self, size: int | None = -1, /) -> bytes:
        start = self.tell()
        count = max(min(size or 0, self._padded_size - start), 0)
        content = super().read(count).ljust(count, b"\0")
        self.seek(start + count)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        return super().seek(offset + self._zero_count * (whence == os.SEEK_END), whence)


class TruncationDetector:
    """Receives every packet of `container`, which `open_container` made from `descriptor`."""

    def __init__(
        self,
        container: InputContainer,
        descriptor: int,
        open_container: Callable[[BinaryIO], InputContainer],
    ) -> None:
        self._container, self._open_container = container, open_container
        self._descriptor, self._file_size = descriptor, os.fstat(descriptor).st_size
        self._format_name = container.format.name.partition(",")[0]
        self._track = container.streams.audio[0]
        self._payload_bytes = self._max_packet_bytes = self._trailing_zero_count = 0
        self._last_by_stream: dict[int, Any] = {}
        self._last_packet: Any = b""
        self._is_last_frame_corrupt = False
        self._first_offset: int | None = None  # Of the audio, in the file.

    def is_trailer(self, packet: Any) -> bool:
        """Return whether `packet` is a tag or padding after the last of a file's bare frames."""
        is_last = (packet.pos or 0) + packet.size + _ID3V1_BYTES >= self._file_size
        if not (packet.size and is_last and self._format_name in _BARE_FRAME_FORMATS):
            return False
        content = bytes(packet)
        self._trailing_zero_count = len(content) - len(content.rstrip(b"\0"))
        return not content.startswith(bytes(self._last_packet)[:1])  # The frames' sync byte.

    def has_reached_tag(self) -> bool:
        """Return whether only an ID3v1 tag is left, which some demuxers and decoders reject."""
        packet = self._last_packet
        is_last = packet and (packet.pos or 0) + packet.size + _MAX_TAG_BYTES >= self._file_size
        return bool(is_last) and self._has_id3v1_tag()

    def add_frame(self, frame: av.AudioFrame) -> None:
        self._is_last_frame_corrupt = frame.is_corrupt

    def add_packet(self, packet: Any) -> None:
        if packet.size:
            self._payload_bytes += packet.size
            self._max_packet_bytes = max(self._max_packet_bytes, packet.size)
            self._last_packet = self._last_by_stream[packet.stream.index] = packet
            if self._first_offset is None and packet.stream is self._track:
                self._first_offset = packet.pos

    def is_truncated(self, decoded_seconds: float) -> bool:
        """Return whether the file ends early. Call it after the last `add_packet`."""
        packet, track = self._last_by_stream.get(self._track.index), self._track
        if self._is_last_frame_corrupt or (packet is not None and self._is_partial(packet)):
            return True
        declared_seconds = float((track.duration or 0) * (track.time_base or 0))
        is_short = declared_seconds - decoded_seconds > _LENGTH_TOLERANCE_SECONDS
        match self._format_name:
            case "mov" | "wv":
                return is_short
            case "mp3":
                # Without a Xing header the duration is an estimate, which fits the file's size.
                missing_bytes = declared_seconds * (track.codec_context.bit_rate or 0) / 8
                missing_bytes -= self._file_size - (self._first_offset or 0)
                missing_bytes += self._trailing_zero_count  # As in a preallocated file.
                return is_short and missing_bytes > self._file_size / 1000
            case "matroska" | "flv":
                return self._ends_early() or self._ends_inside_packet()
            case "asf" | "avi" | "mpeg":  # FFmpeg infers their duration from the data.
                return self._ends_inside_packet()
            case "mpegts":
                return not (self._has_id3v1_tag() or _MPEG_TS_END.search(self._read_tail(512)))
            case "ogg":
                return self._lacks_final_page()
        return False

    def _is_partial(self, packet: Any) -> bool:
        """Return whether the demuxer or FFmpeg's parser expects more bytes than `packet` has."""
        name = self._track.codec_context.codec.canonical_name
        if name in _CONCEALING_CODECS:
            with suppress(av.FFmpegError):
                return not av.CodecContext.create(name, "r").parse(bytes(packet))
            return True
        # A CAF file of unknown length has no packet boundaries, so its last read is always short.
        return bool(packet.is_corrupt) and (self._format_name != "caf" or self._track.frames > 0)

    def _ends_inside_packet(self) -> bool:
        """Return whether the demuxer finds more payload in any stream if zeros follow the file."""
        payload_bytes, zero_count = 0, _MIN_PADDING_BYTES + _PADDING_RATIO * self._max_packet_bytes
        with (
            suppress(av.FFmpegError),
            _ZeroPaddedFile(self._descriptor, zero_count) as file,
            self._open_container(file) as container,
        ):
            for packet in container.demux():
                payload_bytes += packet.size
        return payload_bytes > self._payload_bytes

    def _lacks_final_page(self) -> bool:
        """Return whether the last Ogg page does not end a stream, or the demuxer dropped it."""
        page = self._read_tail(2 * _MAX_OGG_PAGE_BYTES).rpartition(_OGG_SIGNATURE)[2]
        is_dropped = len(page) > _MAX_OGG_HEADER_BYTES and bytes(self._last_packet)[-8:] not in page
        return is_dropped or not _OGG_END_OF_STREAM.match(page)

    def _has_id3v1_tag(self) -> bool:
        return self._read_tail(_ID3V1_BYTES).startswith(b"TAG")

    def _read_tail(self, byte_count: int) -> bytes:
        with open(self._descriptor, "rb", closefd=False) as file:
            file.seek(max(self._file_size - byte_count, 0))
            return file.read()

    def _ends_early(self) -> bool:
        """Return whether every stream ends before the container's duration."""
        end_times = (
            ((packet.pts or 0) + (packet.duration or 0)) * packet.time_base
            for packet in self._last_by_stream.values()
        )
        declared_seconds = (self._container.duration or 0) / av.time_base
        return bool(declared_seconds - max(end_times, default=0) > _LENGTH_TOLERANCE_SECONDS)

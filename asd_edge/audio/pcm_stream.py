"""Decode bytes from a pipe: raw PCM in a configured format, or a WAV stream."""

import io
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from asd_edge.audio import pcm
from asd_edge.audio.diagnostics import DecodeDiagnostics
from asd_edge.audio.samples import AudioFormat
from asd_edge.errors import AudioError

_S24_IN_32 = "PCM_24_IN_32"
_SUBTYPE_BY_ALSA_FORMAT = {
    "S16_LE": "PCM_16",
    "S24_LE": _S24_IN_32,
    "S24_3LE": "PCM_24",
    "S32_LE": "PCM_32",
    "FLOAT_LE": "FLOAT",
}
_CHUNK_ID_BYTES = 4
_WAV_CHUNK_IDS = (b"RIFF", b"RF64")
_TAG_CHUNK_IDS = (b"LIST", b"id3 ", b"ID3 ", b"cue ", b"bext", b"iXML", b"JUNK")
_OTHER_FORMAT_SIGNATURES = re.compile(
    rb"fLaC|OggS|\.snd|FORM|caff|RIFX|riff|ID3[\2-\4]|\x1aE\xdf\xa3|....ftyp", re.DOTALL
)
_MAX_HEADER_BYTES = 2**17


class PcmFormat(NamedTuple):
    sample_rate: int
    channels: int
    subtype: str
    """The libsndfile subtype, or `_S24_IN_32`."""

    @classmethod
    def from_alsa_format(cls, sample_rate: int, channels: int, sample_format: str) -> "PcmFormat":
        """Build from an ALSA `sample_format`, such as S16_LE."""
        return cls(sample_rate, channels, _SUBTYPE_BY_ALSA_FORMAT[sample_format])

    @property
    def frame_bytes(self) -> int:
        return self.channels * (4 if self.subtype == _S24_IN_32 else pcm.SAMPLE_BYTES[self.subtype])


class PcmStreamDecoder:
    """Decodes one connection of a pipe. `raw_format` applies to input that has no header."""

    def __init__(self, raw_format: PcmFormat | None, audio_format: AudioFormat) -> None:
        self.diagnostics = DecodeDiagnostics()
        self.pcm_format: PcmFormat | None = None
        self._raw_format, self._audio_format = raw_format, audio_format
        self._buffer = bytearray()
        self._remaining_data_bytes: float = 0  # A new header may follow after these.
        self._is_in_tags = self._is_24_in_32 = False

    def push(self, content: bytes) -> Iterator[PcmFormat | NDArray[Any]]:
        """Yield a PcmFormat at the start of each recording, then its (frames, channels) arrays."""
        self._buffer += content
        while True:
            if self.pcm_format and self._remaining_data_bytes:
                byte_count = int(min(len(self._buffer), self._remaining_data_bytes))
                if not (byte_count := byte_count - byte_count % self.pcm_format.frame_bytes):
                    return
                self._remaining_data_bytes -= byte_count
                yield self._decode(self._pop_bytes(byte_count), self.pcm_format)
            elif pcm_format := self._parse_recording_start():
                self._audio_format.check_source(pcm_format.sample_rate, pcm_format.channels)
                self.pcm_format, self._is_24_in_32 = pcm_format, pcm_format.subtype == _S24_IN_32
                yield pcm_format
            elif not self._remaining_data_bytes:
                return

    def _pop_bytes(self, byte_count: int) -> bytearray:
        popped, self._buffer = self._buffer[:byte_count], self._buffer[byte_count:]
        return popped

    def _parse_recording_start(self) -> PcmFormat | None:
        """Return the format of a recording that starts at the buffer's head, or None.

        None also means that more bytes are needed.
        """
        self._is_in_tags |= bool(self.pcm_format and self._buffer.startswith(_TAG_CHUNK_IDS))
        if self._is_in_tags:
            header_index = self._buffer.find(_WAV_CHUNK_IDS[0])
            self._pop_bytes(
                header_index if header_index >= 0 else max(len(self._buffer) - _CHUNK_ID_BYTES, 0)
            )
            self._is_in_tags = header_index < 0
        if self._is_in_tags or len(self._buffer) < 2 * _CHUNK_ID_BYTES:
            return None
        if self._buffer.startswith(_WAV_CHUNK_IDS):
            return self._read_header()
        self._remaining_data_bytes = math.inf
        if self.pcm_format:  # The header's data size was a placeholder, and the audio continues.
            return None
        if _OTHER_FORMAT_SIGNATURES.match(self._buffer):
            raise AudioError("the stream's header is not WAV's; send WAV, or raw PCM")
        if self._raw_format is None:
            raise AudioError("the stream has no WAV header, so it needs its --rate")
        return self._raw_format

    def _read_header(self) -> PcmFormat | None:
        # libsndfile gets the header alone, since it would continue into a second recording.
        for match in re.finditer(rb"(?=data(....))", bytes(self._buffer), re.DOTALL):
            if pcm_format := _parse_wav_header(self._buffer[: match.end(1)]):
                self._pop_bytes(match.end(1))
                declared_bytes = int.from_bytes(match[1], "little")
                self._remaining_data_bytes = (
                    declared_bytes - declared_bytes % pcm_format.frame_bytes
                )
                return pcm_format
        if len(self._buffer) > _MAX_HEADER_BYTES:
            raise AudioError(
                "the stream's WAV header is damaged: no valid data chunk in its first "
                f"{_MAX_HEADER_BYTES} bytes"
            )
        return None

    def _decode(self, content: bytearray, pcm_format: PcmFormat) -> NDArray[Any]:
        frames: NDArray[Any]
        if pcm_format.subtype == "PCM_16":
            frames = np.frombuffer(content, "<i2").reshape(-1, pcm_format.channels)
        elif pcm_format.subtype in ("PCM_32", _S24_IN_32):
            frames = np.frombuffer(content, "<i4").reshape(-1, pcm_format.channels)
            self._is_24_in_32 = self._is_24_in_32 or pcm.wraps_at_24_bits(frames)
            if self._is_24_in_32:
                frames = frames << 8
            elif pcm.fits_24_bits(frames):
                self.diagnostics.sample_format_warning = pcm.POSSIBLE_S24_WARNING
        else:
            raw_arguments = *pcm_format, "LITTLE", "RAW"
            with soundfile.SoundFile(io.BytesIO(content), "r", *raw_arguments) as file:
                frames = file.read(dtype="float32", always_2d=True)
        self._audio_format.check_channel_level(frames, self.diagnostics)
        return frames


def _parse_wav_header(header: bytearray) -> PcmFormat | None:
    """Return the format that `header` declares, or None if it is incomplete or invalid."""
    try:
        with soundfile.SoundFile(io.BytesIO(header)) as file:
            subtype = _S24_IN_32 if pcm.declares_24_in_32(file.extra_info) else file.subtype
            pcm_format = PcmFormat(file.samplerate, file.channels, subtype)
    except soundfile.LibsndfileError:
        return None
    if subtype not in (*pcm.SAMPLE_BYTES, _S24_IN_32):
        raise AudioError(f"the WAV stream is compressed as {subtype}; send PCM")
    return pcm_format

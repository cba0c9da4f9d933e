"""Decode WAV, FLAC, AIFF, Ogg and similar formats with libsndfile."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from asd_edge.audio import pcm
from asd_edge.audio.diagnostics import DecodeDiagnostics
from asd_edge.audio.recording import Recording
from asd_edge.errors import AudioError

_UNKNOWN_LENGTH = 2**63 - 1
# libsndfile reads a truncated file without an error, and reports it only in its log.
_SIZE_MISMATCH = re.compile(
    r"^\s*(?:data|SSND|Riff size|riff|Data Size)\s*: (\d+) \(should be (\d+)\)", re.M
)
# What arecord, sox and ffmpeg write as the size when they cannot seek back to fill it in.
_PLACEHOLDER_SIZES = (range(0x7F000000, 0x80000100), range(0xFFFFFF00, 0x100000000))
_IRREGULAR_OGG_END = re.compile("Last page lacks|File ended unexpectedly|Junk after the last page")
_CONTAINER_SIZE = re.compile(r"^(?:RIFF|RIFX|FORM) : (\d+)", re.M)
_MAX_HEADER_BYTES = 1024  # Some recorders count the header in the data size.
_MAX_TAG_BYTES = 2**16
_TAG_OR_PADDING = re.compile(rb"\0?[\w ]{3}|\0{8}")
_WAV_FORMATS = ("WAV", "WAVEX", "RF64", "W64")
_DTYPES = {"PCM_16": "int16", "PCM_32": "int32"}  # numpy scales these faster than libsndfile.
_PROBED_FRAMES = 2048


class _SequentialSoundFile(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after each read, which fails on a FLAC with no stored length.
        return False


class _OffsetFile(io.FileIO):
    """A view of a file whose offset 0 is the descriptor's current position."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, closefd=False)
        self._base_offset = super().tell()

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = super().seek(offset + self._base_offset * (whence == os.SEEK_SET), whence)
        return position - self._base_offset

    def tell(self) -> int:
        return super().tell() - self._base_offset


class SndfileRecording(Recording):
    """Raises LibsndfileError for an unsupported format. `exit_stack` closes the file."""

    def __init__(self, descriptor: int, file_size: int, exit_stack: ExitStack) -> None:
        # Duplicate the descriptor, since libsndfile closes it on failure. Both share one offset.
        file = self._file = exit_stack.enter_context(_SequentialSoundFile(os.dup(descriptor)))
        self._descriptor, self._file_size, self._log = descriptor, file_size, file.extra_info
        self.sample_rate, self.channels, self.format = file.samplerate, file.channels, file.format
        self._subtype, self._tagged_file = file.subtype, file
        self.has_float_samples = file.subtype in ("FLOAT", "DOUBLE")
        # libsndfile guesses the sample width for this header, and often wrongly picks 3 bytes.
        is_misread = self._subtype == "PCM_24" and pcm.declares_24_in_32(self._log)
        if is_misread:
            self._subtype = "PCM_32"
        if is_misread or (self.format in _WAV_FORMATS and self._has_undeclared_wav_data()):
            raw_file = _SequentialSoundFile(
                _OffsetFile(descriptor), "r", *self._get_raw_format(), "LITTLE", "RAW"
            )
            self._file = exit_stack.enter_context(raw_file)
        self.frame_count = None if self._file.frames == _UNKNOWN_LENGTH else self._file.frames

    @property
    def needs_ffmpeg(self) -> bool:
        """Whether libsndfile may stop early, or cannot tell if the file is complete.

        It reads only the first stream of an Ogg file, and reports any other as a defect.
        """
        if self.format == "OGG":
            return self.frame_count is None or bool(_IRREGULAR_OGG_END.search(self._log))
        return bool(self._subtype.startswith("MPEG"))  # Bare, or in a WAV file.

    def read_blocks(
        self, block_frames: int, diagnostics: DecodeDiagnostics, start: int = 0
    ) -> Iterator[NDArray[Any]]:
        is_24_in_32 = self._subtype == "PCM_32" and self._detect_24_in_32(diagnostics)
        diagnostics.is_lossy = not self._subtype.startswith(("PCM", "FLOAT", "DOUBLE", "ALAC"))
        end = self._file.frames
        if "should be" in self._log and _log_shows_truncation(self._log):
            diagnostics.truncation_warning = self.format_truncation_warning(end)
        if start:
            self._file.seek(start)
        while start < end and len(
            block := self._read_block(min(block_frames, end - start), start, diagnostics)
        ):
            start += len(block)
            yield block << 8 if is_24_in_32 else block
            if diagnostics.truncation_warning and len(block) < block_frames:
                return
        if self.frame_count is not None and start < end:
            diagnostics.truncation_warning = self.format_truncation_warning(start)
        elif self.format not in _WAV_FORMATS or "RIFX" in self._log:
            self._check_no_unread_data(start)

    def read_tags(self) -> dict[str, str]:
        tags: dict[str, str] = self._tagged_file.copy_metadata()
        if self.format in _WAV_FORMATS and "bext" not in self._log:
            return tags
        # soundfile exposes neither a BWF chunk nor arbitrary Vorbis comments.
        from asd_edge.audio.ffmpeg import read_container_tags

        return read_container_tags(self._descriptor) | tags

    def _read_block(
        self, frame_count: int, start: int, diagnostics: DecodeDiagnostics
    ) -> NDArray[Any]:
        block = np.empty((frame_count, self.channels), _DTYPES.get(self._subtype, "float32"))
        try:
            return np.asarray(self._file.read(out=block))
        except soundfile.LibsndfileError:
            position = self._file.tell()
            diagnostics.truncation_warning = self.format_truncation_warning(position)
            return block[: position - start]

    def _peek_bytes(self, offset: int, byte_count: int) -> bytes:
        """Return `byte_count` bytes from `offset`, and restore libsndfile's file position."""
        position = os.lseek(self._descriptor, 0, os.SEEK_CUR)
        os.lseek(self._descriptor, offset, os.SEEK_SET)
        content = os.read(self._descriptor, byte_count)
        os.lseek(self._descriptor, position, os.SEEK_SET)
        return content

    def _get_raw_format(self) -> tuple[int, int, str]:
        return self.sample_rate, self.channels, self._subtype

    def _has_undeclared_wav_data(self) -> bool:
        """Return whether audio follows the declared data, as in a file that was never closed."""
        if self._subtype not in pcm.SAMPLE_BYTES or "RIFX" in self._log:
            return False
        data_offset = os.lseek(self._descriptor, 0, os.SEEK_CUR)
        end = data_offset + self._file.frames * self.channels * pcm.SAMPLE_BYTES[self._subtype]
        if self._file_size - end < _MAX_HEADER_BYTES:
            return False
        if end == data_offset or self._exceeds_container_size():
            return True
        return not _TAG_OR_PADDING.match(self._peek_bytes(end, 8))

    def _exceeds_container_size(self) -> bool:
        sizes = _CONTAINER_SIZE.findall(self._log)
        return bool(sizes) and int(sizes[0]) < self._file_size - _MAX_TAG_BYTES

    def _check_no_unread_data(self, frame_count: int) -> None:
        """Raise AudioError if libsndfile stopped at a declared length far before the file's end."""
        if os.lseek(self._descriptor, 0, os.SEEK_CUR) >= self._file_size - _MAX_TAG_BYTES:
            return
        if self._exceeds_container_size() or not _CONTAINER_SIZE.search(self._log):
            raise AudioError(
                f"the file goes on past the {frame_count / self.sample_rate:.1f} s that its "
                "header declares, as when it was not closed; rewrite it at full length"
            )

    def _detect_24_in_32(self, diagnostics: DecodeDiagnostics) -> bool:
        """Return whether the samples are S24_LE.

        The probed positions are fixed, so that every span of the file gets the same scale.
        """
        parts = []
        for quarter in (3, 2, 1):
            self._file.seek(self._file.frames * quarter // 4)
            parts.append(self._file.read(_PROBED_FRAMES, "int32", always_2d=True))
        self._file.seek(0)
        samples = np.concatenate(parts)
        if not pcm.fits_24_bits(samples):
            return False
        if pcm.declares_24_in_32(self._log) or pcm.wraps_at_24_bits(samples):
            return True
        # Quiet audio in a true 32-bit format has the same range, so only warn.
        diagnostics.sample_format_warning = pcm.POSSIBLE_S24_WARNING
        return False


def _log_shows_truncation(log: str) -> bool:
    return any(
        declared - actual > _MAX_HEADER_BYTES and not any(declared in s for s in _PLACEHOLDER_SIZES)
        for declared, actual in (map(int, sizes) for sizes in _SIZE_MISMATCH.findall(log))
    )

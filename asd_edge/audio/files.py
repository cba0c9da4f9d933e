"""Read audio files and tables block by block."""

import logging
import math
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import soundfile

from asd_edge.audio.boundary_repair import (
    MAX_ONSET_SECONDS,
    can_pad_to_window,
    pad_to_window,
    repair_end,
    repair_onset,
)
from asd_edge.audio.diagnostics import DecodeDiagnostics
from asd_edge.audio.recording import Recording
from asd_edge.audio.samples import AudioFormat, Floats
from asd_edge.audio.sndfile import SndfileRecording
from asd_edge.audio.tables import TABLE_SUFFIXES, TEXT_SUFFIXES
from asd_edge.audio.tables.options import NO_TABLE_OPTIONS, TableOptions
from asd_edge.errors import AudioError
from asd_edge.shared_constants import INSPECTED_SECONDS

AnyPath = str | os.PathLike[str]

_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
# Extra audio on each side of a span, so that the resampler's filter has settled inside it.
_RESAMPLER_MARGIN_SECONDS = 0.02
_AUDIO_SIGNATURES = (b"RIFF", b"RF64", b"FORM", b"fLaC", b"OggS")
# libsndfile stops at its own estimate of an MP3's length, and its decoder prints to stderr.
_MP3_SIGNATURES = (b"ID3", b"\xff")
_SUFFIX_BY_SIGNATURE = {b"MATL": ".mat", b"\x93NUM": ".npy", b"TDSm": ".tdms"}
_log = logging.getLogger(__name__)


def read_file_blocks(
    path: AnyPath, audio_format: AudioFormat, diagnostics: DecodeDiagnostics | None = None
) -> Iterator[Floats]:
    """Yield mono blocks in `audio_format`. Warnings go to `diagnostics`, or else to the log."""
    collected = diagnostics or DecodeDiagnostics()
    with open_recording(path, audio_format.table) as recording:
        yield from _read_converted_blocks(recording, audio_format, collected)
    if collected.truncation_warning and not diagnostics:
        _log.warning("%r: %s", os.fspath(path), collected.truncation_warning)


def read_sample_rate(path: AnyPath, table: TableOptions = NO_TABLE_OPTIONS) -> int:
    """Return the sample rate in Hz from the file's header, or raise AudioError."""
    with open_recording(path, table) as recording:
        return recording.sample_rate


def read_sample_count(path: AnyPath, audio_format: AudioFormat, max_samples: int = 2**63) -> int:
    """Return the file's sample count at the model's rate, capped at `max_samples`.

    The header may be wrong, so never allocate from the result.
    """
    with open_recording(path, audio_format.table) as recording:
        audio_format.check_source(recording.sample_rate, recording.channels)
        frame_count = recording.frame_count
        rate_ratio = recording.sample_rate / audio_format.sample_rate
        if frame_count is None:
            frame_count = 0
            for block in recording.read_blocks(recording.sample_rate, DecodeDiagnostics()):
                if (frame_count := frame_count + len(block)) > max_samples * rate_ratio:
                    break
        return min(round(float(frame_count / rate_ratio)), max_samples)


def read_span(path: AnyPath, audio_format: AudioFormat, start: int, sample_count: int) -> Floats:
    """Return exactly `sample_count` samples from index `start`, both at the model's rate."""
    model_rate = audio_format.sample_rate
    with open_recording(path, audio_format.table) as recording:
        rate_ratio = recording.sample_rate / audio_format.sample_rate
        margin = 0 if rate_ratio == 1 else int(_RESAMPLER_MARGIN_SECONDS * model_rate)
        lead_samples, inspected_size = margin, round(INSPECTED_SECONDS * model_rate)
        # Each repair needs all that it inspects, so a span that it may modify is read with that.
        end = round((recording.frame_count or 0) / rate_ratio)
        if repairs_end := 0 < end < start + sample_count + inspected_size // 3:
            lead_samples += max(start - (end - inspected_size), 0)
        if start - lead_samples < MAX_ONSET_SECONDS * model_rate:
            lead_samples = start
        # Align to a sample that both rates have, to avoid a fractional-sample shift.
        period = model_rate // math.gcd(model_rate, recording.sample_rate)
        lead_samples += (start - lead_samples) % period
        first_frame = round((start - lead_samples) * rate_ratio)
        frame_count = round((lead_samples + sample_count + margin) * rate_ratio)
        blocks, decoded_count = [np.empty(0, np.float32)], 0
        for block in _read_converted_blocks(
            recording,
            audio_format,
            DecodeDiagnostics(),
            first_frame,
            max(frame_count, 1),
            repairs_end,
        ):
            blocks.append(block)
            if (decoded_count := decoded_count + len(block)) >= lead_samples + sample_count:
                break
    span = np.concatenate(blocks)[lead_samples : lead_samples + sample_count]
    if not can_pad_to_window(len(span), sample_count):
        raise AudioError(
            f"the file is shorter than it was: it has {len(span)} samples from sample {start}; "
            f"expected {sample_count}"
        )
    return span if len(span) == sample_count else pad_to_window(span, sample_count, model_rate)


def _read_converted_blocks(
    recording: Recording,
    audio_format: AudioFormat,
    diagnostics: DecodeDiagnostics,
    start: int = 0,
    max_block_frames: int = 2**63,
    repairs_end: bool = True,
) -> Iterator[Floats]:
    """Yield mono blocks at the model's rate, from the source's frame index `start`."""
    source_rate, channels = recording.sample_rate, recording.channels
    audio_format.check_source(source_rate, channels)
    block_frames = min(audio_format.choose_block_frames(source_rate, channels), max_block_frames)
    mono = audio_format.convert_blocks_to_mono(
        recording.read_blocks(block_frames, diagnostics, start), diagnostics
    )
    mono = mono if start else repair_onset(mono, source_rate)
    return audio_format.resample(
        repair_end(mono, source_rate) if repairs_end else mono, source_rate
    )


@contextmanager
def open_recording(path: AnyPath, table: TableOptions) -> Iterator[Recording]:
    """Open an audio file or a table. Any failure, also while it is read, is an AudioError."""
    try:
        file_stat = os.stat(path)
        if not stat.S_ISREG(file_stat.st_mode):
            raise AudioError("not a file")
        if file_stat.st_size == 0:
            raise AudioError("the file is empty")
        with ExitStack() as exit_stack:
            # Open by descriptor, so that the content determines an audio file's format.
            descriptor = os.open(path, _OPEN_FLAGS)
            exit_stack.callback(os.close, descriptor)
            signature = os.read(descriptor, 4)
            os.lseek(descriptor, 0, os.SEEK_SET)
            if suffix := _find_table_suffix(path, signature):
                yield _create_table_reader(os.fspath(path), suffix, table, exit_stack)
            else:
                yield _create_decoder(descriptor, signature, file_stat.st_size, exit_stack)
    except OSError as error:
        raise AudioError(f"cannot read the file: {error.strerror}") from error
    except ValueError as error:  # A NUL in the path.
        raise AudioError(f"cannot read the file: {error}") from error
    except soundfile.LibsndfileError as error:
        raise AudioError(f"the file is damaged or cut short: {error.error_string}") from error


def _find_table_suffix(path: AnyPath, signature: bytes) -> str | None:
    """Return the item of `TABLE_SUFFIXES` for the file's format, or None if it is audio."""
    if signature in _AUDIO_SIGNATURES:
        return None
    suffix = os.path.splitext(path)[1].lower()
    return _SUFFIX_BY_SIGNATURE.get(signature, suffix if suffix in TABLE_SUFFIXES else None)


def _create_table_reader(
    path: str, suffix: str, table: TableOptions, exit_stack: ExitStack
) -> Recording:
    from asd_edge.audio.tables.binary import BinaryRecording
    from asd_edge.audio.tables.text import TextRecording

    if suffix in TEXT_SUFFIXES:
        return TextRecording(path, table, exit_stack)
    return BinaryRecording(path, suffix, table, exit_stack)


def _create_decoder(
    descriptor: int, signature: bytes, file_size: int, exit_stack: ExitStack
) -> Recording:
    if not signature.startswith(_MP3_SIGNATURES):
        with suppress(soundfile.LibsndfileError):
            recording = SndfileRecording(descriptor, file_size, exit_stack)
            if recording.format == "MAT4":  # It has no signature, and libsndfile guesses its rate.
                raise AudioError("a MAT file of version 4 needs the extension .mat")
            if not recording.needs_ffmpeg:
                return recording
    from asd_edge.audio.ffmpeg import FfmpegRecording

    return FfmpegRecording(descriptor, exit_stack)

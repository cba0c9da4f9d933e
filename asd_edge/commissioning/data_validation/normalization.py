"""Detecting recordings whose level comes from how they were saved, and not from the gain."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from asd_edge.audio.diagnostics import DecodeDiagnostics
from asd_edge.audio.files import open_recording
from asd_edge.audio.samples import to_floats
from asd_edge.audio.tables import TABLE_SUFFIXES
from asd_edge.audio.tables.options import NO_TABLE_OPTIONS
from asd_edge.calibration.training_windows import sample_evenly
from asd_edge.errors import AudioError

_PROBED_FILE_COUNT, _MIN_FILE_COUNT = 6, 3
_PEAK_TOLERANCE = 3e-4  # Above 16-bit rounding at -18 dBFS, and below the spread of real peaks.
_MAX_PEAK_FRAMES = 2  # Clipping or a pure tone reaches the peak more often.
_BLOCK_FRAMES = 2**16


def is_peak_normalized(paths: Sequence[Path]) -> bool:
    """Return whether all but one of a sample of `paths` briefly reach the same peak."""
    audio_paths = [path for path in paths if path.suffix.lower() not in TABLE_SUFFIXES]
    peaks: list[float] = []
    match_count = 0
    for path in sample_evenly(audio_paths, _PROBED_FILE_COUNT):
        peaks.append(_read_isolated_peak(path))
        match_count = int(np.isclose(np.c_[peaks], peaks, _PEAK_TOLERANCE, 0).sum(axis=1).max())
        if len(peaks) - match_count > 1:
            return False
    return match_count >= _MIN_FILE_COUNT


def may_be_unscaled(paths: Sequence[Path]) -> bool:
    """Return whether the first of `paths` fills only the low 24 of its 32 bits."""
    diagnostics = DecodeDiagnostics()
    if paths and paths[0].suffix.lower() not in TABLE_SUFFIXES:
        with suppress(AudioError), open_recording(paths[0], NO_TABLE_OPTIONS) as recording:
            next(iter(recording.read_blocks(_BLOCK_FRAMES, diagnostics)), None)
    return diagnostics.sample_format_warning is not None


def _read_isolated_peak(path: Path) -> float:
    """Return the peak of all channels before resampling, or NaN if it recurs or is unreadable."""
    peak, frame_count = 0.0, 0
    with suppress(AudioError), open_recording(path, NO_TABLE_OPTIONS) as recording:
        for block in recording.read_blocks(_BLOCK_FRAMES, DecodeDiagnostics()):
            magnitudes = np.abs(to_floats(block))
            if (block_peak := float(magnitudes.max())) > peak:
                peak, frame_count = block_peak, 0
            if block_peak == peak:
                frame_count += int(np.count_nonzero((magnitudes == peak).any(axis=1)))
    return peak if 0 < frame_count <= _MAX_PEAK_FRAMES else math.nan

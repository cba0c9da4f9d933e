"""Choosing a model's full scale: the sample value that its graph maps to 1."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asd_edge.audio.diagnostics import DecodeDiagnostics
from asd_edge.audio.files import open_recording
from asd_edge.audio.samples import AudioFormat
from asd_edge.calibration.training_windows import sample_evenly
from asd_edge.errors import AudioError, ConfigError
from asd_edge.limits import MAX_FULL_SCALE, MIN_FULL_SCALE

_MAX_PROBED_FILES = 32
_PROBED_FRAMES = 2**16
# Normal audio ends up 48 to 54 dB below full scale, and 44 dB or more above the graph's noise
# floor, that of 16-bit samples. A damaged bearing reaches 50 times its RMS, and peaks at 1,000.
_RMS_HEADROOM, _PEAK_HEADROOM = 256, 4
# A quantile across files, since some may have a stopped machine and a few a wrong scale.
_QUANTILE = 0.75


class _Amplitudes(NamedTuple):
    rms: float
    """Without the DC offset, such as gravity."""
    peak: float
    is_table: bool


def choose_full_scale(
    recordings: Sequence[Path], audio_format: AudioFormat, requested: float | None = None
) -> float:
    """Return `requested`, or else a power of two that leaves `recordings` headroom for a fault.

    It is 1 if most recordings hold integer PCM or compressed audio, whose full scale is known.
    """
    if requested is not None:
        if not MIN_FULL_SCALE <= requested <= MAX_FULL_SCALE:
            raise ConfigError(
                f"full_scale must be between {MIN_FULL_SCALE:g} and {MAX_FULL_SCALE:g}, "
                f"not {requested!r}"
            )
        return float(requested)
    probed = []
    for path in sample_evenly(list(recordings), _MAX_PROBED_FILES):
        with suppress(AudioError):  # Reported when the file is decoded.
            probed.append(_measure_amplitudes(path, audio_format))
    measured = [amplitudes for amplitudes in probed if amplitudes]
    if 2 * len(measured) <= len(probed):
        return 1.0
    rms, peak, is_table = np.quantile(np.array(measured, float), _QUANTILE, axis=0, method="lower")
    # Quiet float audio keeps a full scale of 1, so that a dead microphone is still `silent`.
    full_scale = max(_RMS_HEADROOM * rms, _PEAK_HEADROOM * peak, MIN_FULL_SCALE if is_table else 1)
    return min(2.0 ** math.ceil(math.log2(full_scale)), MAX_FULL_SCALE)


def _measure_amplitudes(path: Path, audio_format: AudioFormat) -> _Amplitudes | None:
    """Return the amplitudes of the first block at `path`, or None if its full scale is known."""
    with open_recording(path, audio_format.table) as recording:
        if not (recording.is_table or recording.has_float_samples):
            return None
        audio_format.check_source(recording.sample_rate, recording.channels)
        block = next(recording.read_blocks(_PROBED_FRAMES, DecodeDiagnostics()), None)
        if block is None or not np.isfinite(block).all():
            raise AudioError("the file has no samples, or they contain NaN or infinity")
        samples = audio_format.to_mono(block).astype(np.float64)
        return _Amplitudes(samples.std(), np.abs(samples).max(), recording.is_table)

"""Find and refill the band that a lossy codec removes, as cmake/src/lossy_coding.c does."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asd_edge.audio.samples import AudioFormat, Floats
from asd_edge.shared_constants import (
    CUTOFF_BINS,
    CUTOFF_FRAME_SAMPLES,
    CUTOFF_POWER_RATIO,
    EXCERPT_FRAMES,
    LOST_BAND_RATIO,
)

_BIN_COUNT = CUTOFF_FRAME_SAMPLES // 2 + 1
_FIRST_BIN = _BIN_COUNT // 4  # A codec keeps at least the lowest quarter of the spectrum.
_TAPER = np.sin(np.pi * np.arange(CUTOFF_FRAME_SAMPLES) / CUTOFF_FRAME_SAMPLES) ** 2


def has_cutoff(window: Floats, audio_format: AudioFormat) -> bool:
    """Return whether the spectrum of `window` ends abruptly within the model's frequency range."""
    frames = sliding_window_view(window, CUTOFF_FRAME_SAMPLES)
    frames = frames[:: len(frames) // (EXCERPT_FRAMES // CUTOFF_FRAME_SAMPLES) + 1]
    # The squared taper leaks too little from a loud low-frequency sound to hide the cutoff.
    powers = np.sum(np.abs(np.fft.rfft(frames * _TAPER**2)) ** 2, axis=0)
    stopband_powers = np.maximum.accumulate(powers[::-1])[::-1][CUTOFF_BINS:]
    # The minimum over several bins, since the spectrum also falls steeply above a tone.
    passband_powers = np.min([np.roll(powers, shift) for shift in range(CUTOFF_BINS + 1)], axis=0)
    range_bins = (_BIN_COUNT - 1) * audio_format.min_sample_rate // audio_format.sample_rate
    is_cutoff = passband_powers[:-CUTOFF_BINS] > CUTOFF_POWER_RATIO * stopband_powers
    return bool(is_cutoff[_FIRST_BIN:range_bins].any())


def compute_missing_powers(levels: Floats, normal_levels: Floats) -> Floats:
    """Return the power to add to each band, from the mean log powers of a window and of normal.

    It is 0 unless one of the top third of the bands is lost. A codec that is so short of bits also
    leaves brief holes in other bands, which read as knocks unless noise covers them.
    """
    excess = levels - normal_levels
    lower_count = len(excess) * 2 // 3 + 1
    expected = np.exp(normal_levels + np.sort(excess[:lower_count])[lower_count // 2])
    powers = np.exp(levels)
    has_lost_band = (expected > LOST_BAND_RATIO * powers)[lower_count:].any()
    return np.asarray(has_lost_band * np.maximum(expected - powers, expected / LOST_BAND_RATIO))


def add_band_noise(
    window: Floats, sample_rate: int, band_hz: Floats, band_powers: Floats
) -> Floats | None:
    """Return `window` plus `generate_noise`, whose power is scaled by `band_powers` at `band_hz`.

    Returns None if that adds nothing in the bands that a codec can remove.
    """
    bin_hz = np.fft.rfftfreq(CUTOFF_FRAME_SAMPLES, 1 / sample_rate)
    gains = np.interp(bin_hz, band_hz, np.sqrt(band_powers))
    gains[: _FIRST_BIN // 2] = 0
    if not gains.any():
        return None
    taps = (np.fft.fftshift(np.fft.irfft(gains)) * _TAPER).astype(np.float32)
    return window + np.convolve(generate_noise(len(window) + len(taps) - 1), taps, "valid")


def generate_noise(sample_count: int) -> Floats:
    """Return white noise within +-0.5, from a hash of the index that C can reproduce."""
    hashes = np.arange(sample_count, dtype=np.uint32)
    for _ in range(3):
        hashes *= np.uint32(0x9E3779B1)  # 2**32 divided by the golden ratio.
        hashes ^= hashes >> 15
    return hashes.view(np.int32).astype(np.float32) / np.float32(2**32)

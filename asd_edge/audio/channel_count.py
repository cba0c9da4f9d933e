"""Detect PCM that is read with the wrong channel count, as cmake/src/channel_count.c does."""

import math
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio.linear_prediction import fit_whitening_filter
from asd_edge.shared_constants import INTERLEAVING_CORRELATION, PREDICTION_ORDER


class Layout(Enum):
    """What a sequence of samples holds."""

    ONE_CHANNEL = 0
    INTERLEAVED = 1
    MIRRORED = 2
    """Two channels of one level, or one channel that is loud at the Nyquist frequency."""
    UNKNOWN = 3


def classify_layout(samples: NDArray[Any]) -> Layout:
    """Return whether `samples` alternate between two channels."""
    centred = samples.astype(np.float64)
    if not np.isfinite(centred).all():
        return Layout.UNKNOWN
    centred -= centred.mean()
    taps = fit_whitening_filter(centred)
    errors = np.convolve(centred, taps, "valid")
    # One channel has the same statistics at even and odd indices. Signs ignore loud impacts.
    products = [errors[:-1] * errors[1:], np.abs(errors[:-1]) - np.abs(errors[1:])]
    asymmetry = max(abs(s[::2].mean() - s[1::2].mean()) / 2 for s in map(np.sign, products))
    if asymmetry > INTERLEAVING_CORRELATION:
        return Layout.INTERLEAVED
    # Interleaving mirrors the spectrum, so the Nyquist frequency gets the power of the lowest ones.
    # These are the powers at each sixteenth of that frequency.
    powers = np.abs(np.polyval(taps, 1j ** (np.arange(17) / 8))) ** -2.0
    if powers[16] > 2 * powers[8]:
        return Layout.MIRRORED
    # Two channels exceed their mirror image only if they are correlated, which shows as asymmetry
    # unless it is confined to the lowest frequencies, as it is for spaced microphones.
    mirror_ratio = np.exp(np.log(powers / powers[::-1])[2:8].mean())
    is_one_channel = mirror_ratio > 4 and 3 * asymmetry < INTERLEAVING_CORRELATION
    return Layout.ONE_CHANNEL if is_one_channel else Layout.UNKNOWN


def has_half_sample_delay(frames: NDArray[Any]) -> bool:
    """Return whether the second channel of `frames` leads the first by half a sample.

    It does if mono is read as stereo, whatever the spectrum, but also for some real microphones.
    """
    if not np.isfinite(frames).all():
        return False
    centred = frames - frames.mean(axis=0)
    taps, max_lag = fit_whitening_filter(centred[:, 0]), PREDICTION_ORDER
    first, second = (np.sign(np.convolve(channel, taps, "valid")) for channel in centred.T)
    correlations = np.correlate(first, second[max_lag:-max_lag])
    # The squared deviations from symmetry about a lag of 0, and about a lag of 0.5.
    whole_error, half_error = (
        np.square(correlations[max_lag + 1 :] - correlations[shift:][max_lag - 1 :: -1]).sum()
        for shift in (0, 1)
    )
    return bool(whole_error > 2 * half_error)


def interleave_zeros(channel: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the first half of `channel` at half speed and the same power.

    For one channel of mono that is read as stereo, that is the original plus its mirror image.
    """
    window = np.zeros_like(channel)
    window[::2] = math.sqrt(2) * channel[: len(window[::2])]
    return window

"""Uncompressed PCM sample formats, and detection of 24-bit samples in 32-bit words."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

SAMPLE_BYTES = {
    "PCM_U8": 1,
    "ULAW": 1,
    "ALAW": 1,
    "PCM_16": 2,
    "PCM_24": 3,
    "PCM_32": 4,
    "FLOAT": 4,
    "DOUBLE": 8,
}
"""Bytes per sample, by libsndfile subtype."""
POSSIBLE_S24_WARNING = (
    "the signal is silent or far below normal, and fills only the low 24 of its 32 bits; if it was "
    "recorded in the sample format S24_LE, record in S32_LE or S24_3LE instead, and scale int32 "
    "counts to the full 32 bits"
)
_FULL_SCALE_24_BIT = 2**23


def declares_24_in_32(sndfile_log: str) -> bool:
    """Return whether `sndfile_log` shows the header that old `arecord -f S24_LE` writes."""
    return "24 bit samples in 32 bit containers" in sndfile_log


def fits_24_bits(samples: NDArray[Any]) -> bool:
    """Return whether int32 `samples` could be S24_LE, whose top byte is the sign or zero."""
    return bool(
        samples.any()
        and samples.min() >= -_FULL_SCALE_24_BIT
        and samples.max() < 2 * _FULL_SCALE_24_BIT
    )


def wraps_at_24_bits(samples: NDArray[Any]) -> bool:
    """Return whether int32 `samples` are S24_LE with a zero top byte.

    Each zero crossing then appears as a jump across the whole 24-bit range.
    """
    if not fits_24_bits(samples) or samples.min() < 0:
        return False
    return bool(np.abs(np.diff(samples, axis=0, prepend=samples[:1])).max() > _FULL_SCALE_24_BIT)

"""Recognise samples that are read in another format than they were written in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio import pcm
from asd_edge.audio.channel_count import Layout, classify_layout
from asd_edge.limits import MAX_FLOAT_PEAK

_MIN_FLOAT_MAGNITUDE = 1e-7  # Below one step of 24 bits. Small integers read as floats are lower.
_WORDS_PER_SAMPLE = (2, 3)  # The period in 16-bit words of 32-bit and of packed 24-bit samples.
_HISTOGRAM_BITS = 2
_MAX_SATURATED_FRACTION = 0.01
_ADVICE = "set the sample format, or pass an array of that dtype"


def describe_misread_format(frames: NDArray[Any]) -> str | None:
    """Return a message if the bytes of the integer array `frames` hold another sample format."""
    if frames.dtype.kind != "i":
        return None
    samples, name = frames.ravel(), frames.dtype.name
    if float_name := _find_float_type(samples):
        return f"{float_name} samples are read as {name}; {_ADVICE}"
    if samples.itemsize == 2 and (_has_sign_words(samples) or _holds_wider_integers(samples)):
        return f"24-bit or 32-bit samples are read as {name}; {_ADVICE}"
    if samples.itemsize == 2 and _has_zero_low_words(frames):
        return (
            f"32-bit samples are read as {name}; {_ADVICE}. Stereo whose left side is all zeros "
            "has the same bytes"
        )
    if samples.itemsize == 2 and _has_swapped_bytes(samples):
        return f"{name} samples are read in the wrong byte order; swap the bytes of each sample"
    if samples.itemsize == 4 and pcm.wraps_at_24_bits(frames):
        return f"samples in the format S24_LE are read as {name}; shift them left by 8 bits"
    return None


def _find_float_type(samples: NDArray[Any]) -> str | None:
    """Return the float dtype of the audio in the bytes of `samples`, at any alignment, or None."""
    content, float_name = samples.tobytes(), None
    for offset in range(0, 8, samples.itemsize):
        doubles = np.frombuffer(content, "<f8", len(content) // 8 - 1, offset)
        # The high half of a float64 is a plausible float32, and the low half is noise or zero.
        if _is_float_audio(doubles.view("<f4")[::2]):
            float_name = "float32"
        elif (
            _is_float_audio(doubles)
            and np.median(np.abs(doubles[doubles != 0])) > _MIN_FLOAT_MAGNITUDE
        ):
            return "float64"
    return float_name


def _is_float_audio(values: NDArray[Any]) -> bool:
    with np.errstate(invalid="ignore"):
        low, high = values.min(), values.max()
    # Integer audio gives NaN, huge or denormal values, or one sign if it is constant.
    return all(_MIN_FLOAT_MAGNITUDE < peak < MAX_FLOAT_PEAK for peak in (-low, high))


def _has_sign_words(words: NDArray[Any]) -> bool:
    """Return whether every second one of the int16 `words` is the sign of the one before it."""
    is_sign = words[1:] == words[:-1] >> 15
    return bool(words.min() < -1 and (is_sign[::2].all() or is_sign[1::2].all()))


def _has_zero_low_words(frames: NDArray[Any]) -> bool:
    """Return whether the int16 `frames` are 32-bit samples whose low 16 bits are zeros."""
    words = frames.ravel()
    if words[::2].any() or words[1::2].min() == words[1::2].max():
        return False
    # With an even channel count, channel 0 may be unused. Then channel 1 holds only one signal.
    return frames.shape[1] % 2 == 1 or classify_layout(frames[:, 1]) is Layout.INTERLEAVED


def _holds_wider_integers(words: NDArray[Any]) -> bool:
    """Return whether some of the int16 `words` are random low bits, at a period of 2 or 3."""
    if _is_saturated(words):
        return False  # Clipped noise is as uniform.
    for period in _WORDS_PER_SAMPLE:
        uniformities = [_measure_uniformity(words[phase::period]) for phase in range(period)]
        if max(uniformities) > 0.5 and min(uniformities) < 0.1:
            return True
    return False


def _has_swapped_bytes(words: NDArray[Any]) -> bool:
    """Return whether the high bytes of the int16 `words` are random, and the low bytes are not."""
    swapped = words.byteswap()
    return bool(
        _measure_uniformity(words) > 0.5 > _measure_uniformity(swapped)
        and (words & 0xFF).any()  # 8-bit audio has zeros there.
        and swapped.std() < words.std() / 2
        and not _is_saturated(words)
    )


def _is_saturated(words: NDArray[Any]) -> bool:
    return bool(np.mean((words == 2**15 - 1) | (words == -(2**15))) > _MAX_SATURATED_FRACTION)


def _measure_uniformity(words: NDArray[Any]) -> float:
    """Return the frequency of the rarest top bits of two consecutive `words`, over the mean."""
    top_bits = words.astype(np.uint16) >> 16 - _HISTOGRAM_BITS
    pairs = top_bits[1:] << _HISTOGRAM_BITS | top_bits[:-1]
    counts = np.bincount(pairs, minlength=4**_HISTOGRAM_BITS)
    return float(counts.min() / counts.mean())

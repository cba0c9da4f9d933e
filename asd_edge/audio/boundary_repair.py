"""Repair recorder artefacts at the start and end of a recording. The middle is unchanged."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asd_edge.shared_constants import (
    FADE_SECONDS,
    INSPECTED_SECONDS,
    MAX_PADDING_DIVISOR,
    MIN_INSPECTED_SECONDS,
    MIN_SILENCE_SECONDS,
    SILENCE_PEAK_TO_PEAK,
)

Floats = NDArray[np.float32]

MAX_ONSET_SECONDS = 6.0
"""The duration that `repair_onset` may modify. The slowest DC transient decays within it."""
# An offset of this duration lies below 10 Hz, outside every model's frequency range.
_MIN_TRANSIENT_SECONDS = 0.05
# The time constants of the high-pass filters that remove a microphone's DC offset.
_DECAY_SECONDS = np.geomspace(0.01, 1, 10)
_RIDGE_PENALTY = 1e-6
_PROBE_COUNT = 16


def can_pad_to_window(sample_count: int, window_samples: int) -> bool:
    """Return whether the missing samples are few enough to be a recorder's dropped last buffer."""
    return (window_samples - sample_count) * MAX_PADDING_DIVISOR <= window_samples


def pad_to_window(samples: Floats, window_samples: int, sample_rate: float) -> Floats:
    """Return `samples` extended to `window_samples` by reflecting their end.

    Reflection avoids an exact repetition, and a crossfade avoids a click.
    """
    fade_samples = min(int(FADE_SECONDS * sample_rate), len(samples) // 4)
    kept_count = len(samples) - fade_samples
    padding = samples[:kept_count][::-1][: window_samples - kept_count]
    offset = padding.mean(dtype=np.float64)
    # An equal-power crossfade: the squares of the two weights sum to 1.
    progress = np.pi / 2 * (np.arange(fade_samples) + 0.5) / max(fade_samples, 1)
    angle = np.pi / 2 * np.sin(progress) ** 2
    fade_out = (samples[kept_count:] - offset) * np.cos(angle)
    fade_in = (padding[:fade_samples] - offset) * np.sin(angle)
    return np.concatenate(
        [samples[:kept_count], fade_out + fade_in + offset, padding[fade_samples:]],
        dtype=np.float32,
    )


def repair_onset(blocks: Iterable[Floats], sample_rate: float) -> Iterator[Floats]:
    """Yield `blocks` without a microphone's start-up silence and DC transient.

    The total sample count is unchanged.
    """
    remaining_blocks = iter(blocks)
    buffered = _buffer_blocks([], remaining_blocks, INSPECTED_SECONDS * sample_rate)
    if buffered and may_need_onset_repair(_join_blocks(buffered), sample_rate):
        onset_size = int(MAX_ONSET_SECONDS * sample_rate)
        audio = _join_blocks(_buffer_blocks(buffered, remaining_blocks, onset_size))
        if (repaired := _repair_samples(audio[:onset_size], sample_rate)) is not None:
            buffered = [np.concatenate([repaired, audio[onset_size:]])]
    yield from buffered
    yield from remaining_blocks


def repair_end(blocks: Iterable[Floats], sample_rate: float) -> Iterator[Floats]:
    """Yield `blocks` with the zeros that pad their end replaced. The sample count is unchanged."""
    inspected_size = int(INSPECTED_SECONDS * sample_rate)
    buffered: deque[Floats] = deque()
    buffered_count = 0
    for block in filter(len, blocks):
        buffered.append(block)
        buffered_count += len(block)
        while buffered_count - len(buffered[0]) >= inspected_size:
            buffered_count -= len(buffered[0])
            yield buffered.popleft()
    if buffered and may_need_end_repair(buffered[-1], sample_rate):
        audio = _join_blocks([*buffered])
        end = audio[-inspected_size:]
        if gap_samples := _measure_repairable_gap(end[::-1], sample_rate):
            # Also drop the step, or the fade, into the silence.
            kept = end[: len(end) - gap_samples - int(FADE_SECONDS * sample_rate)]
            buffered = deque([audio[: -len(end)], pad_to_window(kept, len(end), sample_rate)])
    yield from filter(len, buffered)


def may_need_end_repair(samples: NDArray[Any], sample_rate: float, full_scale: int = 1) -> bool:
    """Return whether a subsample shows trailing silence. Takes microseconds."""
    start = max(len(samples) - int(MIN_SILENCE_SECONDS * sample_rate), 0)
    trailing = _subsample_sorted(samples, start, len(samples))
    return bool(trailing) and trailing[-1] - trailing[0] <= SILENCE_PEAK_TO_PEAK * full_scale


def _measure_repairable_gap(inspected: Floats, sample_rate: float) -> int | None:
    """Return the size of the silence at the start of `inspected`, or None if it is a fault."""
    if len(inspected) < MIN_INSPECTED_SECONDS * sample_rate or not np.isfinite(inspected).all():
        return None
    if (gap_samples := count_leading_silence(inspected)) > len(inspected) // 4:
        return None
    return gap_samples if gap_samples >= MIN_SILENCE_SECONDS * sample_rate else 0


def _buffer_blocks(
    buffered: list[Floats], remaining_blocks: Iterator[Floats], min_samples: float
) -> list[Floats]:
    """Append to `buffered` until it has `min_samples` or the input ends, and return it."""
    buffered_count = sum(map(len, buffered))
    while buffered_count < min_samples and (block := next(remaining_blocks, None)) is not None:
        buffered.append(block)
        buffered_count += len(block)
    return buffered


def _join_blocks(blocks: list[Floats]) -> Floats:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def count_leading_silence(samples: Floats) -> int:
    """Return the number of leading samples that are near zero and 20 dB below the rest."""
    parts = samples[: len(samples) // _PROBE_COUNT * _PROBE_COUNT].reshape(_PROBE_COUNT, -1)
    median_peak_to_peak = np.median(np.ptp(parts, axis=1)) if parts.size else 0
    running_peak_to_peak = np.maximum.accumulate(samples) - np.minimum.accumulate(samples)
    silence_limit = min(SILENCE_PEAK_TO_PEAK, median_peak_to_peak / 10)
    return int(np.argmax(running_peak_to_peak > silence_limit))


def _repair_samples(samples: Floats, sample_rate: float) -> Floats | None:
    """Return the repaired `samples`, or None if they need no repair."""
    inspected = samples[: int(INSPECTED_SECONDS * sample_rate)]
    gap_samples = _measure_repairable_gap(inspected, sample_rate)
    if gap_samples is None or not np.isfinite(samples).all():
        return None  # Scoring reports the invalid samples or the dropout.
    audio = samples[gap_samples:]
    if (transient := _fit_dc_transient(audio, sample_rate)) is not None:
        audio = audio - transient
    elif not gap_samples:
        return None
    # Also drop the step at the end of the silence, or the rise to the transient's peak.
    audio = audio[int(FADE_SECONDS * sample_rate) :]
    return pad_to_window(audio[::-1], len(samples), sample_rate)[::-1]


def may_need_onset_repair(samples: NDArray[Any], sample_rate: float, full_scale: int = 1) -> bool:
    """Return whether a subsample shows leading silence or a DC offset. Takes microseconds."""
    sample_count = min(len(samples), int(INSPECTED_SECONDS * sample_rate))
    if not _PROBE_COUNT <= _MIN_TRANSIENT_SECONDS * sample_rate <= sample_count / 8:
        return False
    leading = _subsample_sorted(samples, 0, int(MIN_SILENCE_SECONDS * sample_rate))
    onset = _subsample_sorted(samples, 0, int(_MIN_TRANSIENT_SECONDS * sample_rate))
    settled = _subsample_sorted(samples, sample_count // 2, sample_count)
    has_offset = not settled[0] <= onset[len(onset) // 2] <= settled[-1]
    return has_offset or leading[-1] - leading[0] <= SILENCE_PEAK_TO_PEAK * full_scale


def _subsample_sorted(samples: NDArray[Any], start: int, stop: int) -> list[float]:
    return sorted(samples[start : stop : (stop - start) // _PROBE_COUNT + 1].tolist())


def _fit_dc_transient(audio: Floats, sample_rate: float) -> Floats | None:
    """Return the decaying DC offset at the start of `audio`, or None if it is insignificant."""
    rise_samples = int(FADE_SECONDS * sample_rate)
    onset_samples = int(_MIN_TRANSIENT_SECONDS * sample_rate)
    # Fit in chunks, since the curves for a whole onset at 48 kHz take 50 MB.
    chunk_size, time_constants = 2 * onset_samples, _DECAY_SECONDS[:, None] * sample_rate
    base_curves = np.exp(-np.arange(chunk_size) / time_constants)
    # Subtracted from each curve, so that the repaired audio joins the rest without a step.
    final_values = np.exp(-(len(audio) - 1) / time_constants)

    def compute_curves(offset: int) -> NDArray[np.float64]:
        return np.asarray(
            base_curves[:, : len(audio) - offset] * np.exp(-offset / time_constants) - final_values
        )

    # The ten curves are nearly collinear, so the least-squares fit needs a ridge penalty.
    gram_matrix = _RIDGE_PENALTY * np.eye(len(time_constants) + 1)
    projections = np.zeros(len(time_constants) + 1)
    for offset in range(rise_samples, len(audio), chunk_size):
        chunk = audio[offset : offset + chunk_size]
        curves = np.vstack([compute_curves(offset), np.ones(len(chunk))])
        gram_matrix += curves @ curves.T
        projections += curves @ chunk
    weights = np.linalg.solve(gram_matrix, projections)[:-1]
    transient = np.concatenate(
        [weights @ compute_curves(offset) for offset in range(0, len(audio), chunk_size)]
    )
    residual_std = (audio - transient)[rise_samples : 2 * onset_samples].std()
    is_significant = abs(transient[rise_samples:onset_samples].mean()) > 2 * residual_std
    return transient.astype(np.float32) if is_significant else None

"""Find and conceal short dropouts. cmake/src/dropouts.c has the same algorithm.

A gap is a lost packet that was replaced by zeros or by the last sample. A splice is one that was
not replaced, so that the audio on its two sides is joined.
"""

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asd_edge.audio.linear_prediction import compute_median, fit_whitening_filter, subsample
from asd_edge.audio.samples import Floats
from asd_edge.shared_constants import (
    GAP_POWER_RATIO,
    MAX_DROPOUTS,
    MAX_GAP_SECONDS,
    MAX_PERIOD_SECONDS,
    MIN_GAP_CONTRAST,
    MIN_GAP_SECONDS,
    PREDICTION_ORDER,
    SPLICE_PEAK_RATIO,
    SPLICE_POWER_RATIO,
    SPLICE_SPREAD_SAMPLES,
    SPLICE_STEP_RATIO,
)

Span = tuple[int, int]
"""The start and stop index of samples to replace."""
_FILTER_TAPS = PREDICTION_ORDER + 2
_SPLICE_MARGIN = 3 * _FILTER_TAPS  # The samples on each side of an onset that its tests read.


def conceal_dropouts(window: Floats, sample_rate: int, requires_gap: bool = False) -> Floats | None:
    """Return a copy of the finite `window` with its dropouts concealed.

    Returns None if it has no dropout, over `MAX_DROPOUTS` gaps, or one over `MAX_GAP_SECONDS`.
    With `requires_gap`, splices alone do not count.
    """
    offset = window.mean()
    samples = window - offset
    gaps = find_gaps(samples, sample_rate)
    max_gap_size = MAX_GAP_SECONDS * sample_rate
    if len(gaps) > MAX_DROPOUTS or any(stop - start > max_gap_size for start, stop in gaps):
        return None
    if requires_gap and not gaps:
        return None
    fill_gaps(samples, gaps, sample_rate)
    if splices := find_splices(samples)[:MAX_DROPOUTS]:
        _realign_splices(samples, splices, sample_rate)
    return samples + offset if gaps or splices else None


def find_gaps(samples: Floats, sample_rate: int) -> list[Span]:
    """Return the spans in which `samples` abruptly become constant."""
    block_size = max(4, int(MIN_GAP_SECONDS / 2 * sample_rate))
    # This filter rejects a held value, and a resampler's ringing near the Nyquist frequency.
    sums = samples[1:] + samples[:-1]
    slopes = sums[2:] - sums[:-2]
    blocks = slopes[: len(slopes) // block_size * block_size].reshape(-1, block_size)
    powers = np.einsum("ij,ij->i", blocks, blocks)
    median_power = compute_median(powers)
    is_flat = powers * GAP_POWER_RATIO < median_power
    if not is_flat.any():
        return []
    steps = np.abs(subsample(blocks[:, 0]))
    quantum = steps[steps**2 * GAP_POWER_RATIO**2 > median_power].min(initial=np.inf)
    if median_power < MIN_GAP_CONTRAST * block_size * quantum**2:
        return []  # The signal is so coarsely quantised that it is flat by chance.
    gaps, extremes = [], (samples.min(), samples.max())
    edges = np.flatnonzero(np.diff(is_flat, prepend=False, append=False))
    for first, stop in edges.reshape(-1, 2).tolist():
        # A real sound decays gradually, and a flat top at an extreme is clipping.
        preceding = powers[max(first - 4, 0) : first]
        is_abrupt = not first or preceding.max() > GAP_POWER_RATIO / 10 * powers[first:stop].mean()
        is_clipped = samples[(first + stop) * block_size // 2] in extremes
        if stop - first >= 2 and is_abrupt and not is_clipped:
            gaps.append(((first - 2) * block_size, (stop + 2) * block_size + 3))
    return gaps


def find_splices(samples: Floats) -> list[Span]:
    """Return the spans around the discontinuities of zero-mean `samples`.

    At a splice, prediction fails across one instant, in both directions, and works right up to it
    on both sides. An impact rings, so after it the prediction error stays high.
    """
    taps = np.convolve(fit_whitening_filter(samples), [1, 1]).astype(np.float32)  # As for gaps.
    delay, margin = _FILTER_TAPS - 1, _SPLICE_MARGIN
    errors = np.convolve(samples, taps, "valid") ** 2  # Index i predicts sample i + delay.
    onsets = np.flatnonzero(errors > SPLICE_PEAK_RATIO * compute_median(errors)) + delay
    onsets = onsets[np.diff(onsets, prepend=0) > delay]
    onsets = onsets[(onsets >= margin) & (onsets <= len(samples) - margin)]
    if not len(onsets):
        return []
    rows = sliding_window_view(samples, 2 * margin)[onsets - margin]
    # Cumulative energies along each row.
    forward, backward, slopes = (
        np.square(np.convolve(rows.ravel(), kernel)[shift:][: rows.size], dtype=np.float64)
        .reshape(rows.shape)
        .cumsum(axis=1)
        for kernel, shift in [(taps, 0), (taps[::-1], delay), (np.array([1, -1]), 0)]
    )
    # The candidates for the first sample after the splice.
    spread = SPLICE_SPREAD_SAMPLES
    splits = margin - spread + np.arange(delay)

    def compute_power(
        energies: NDArray[np.float64], offset: int, count: int
    ) -> NDArray[np.float64]:
        starts = splits + offset - 1
        return np.asarray((energies[:, starts + count] - energies[:, starts]) / count)

    across = np.minimum(compute_power(forward, 0, delay), compute_power(backward, -delay, delay))
    adjacent = np.maximum(
        compute_power(forward, -spread - delay, delay), compute_power(backward, spread, delay)
    )
    is_splice = (across > SPLICE_POWER_RATIO * adjacent).any(axis=1)
    # An impact whose ringing is predictable passes that test, but it starts without a step.
    step, following_slope = compute_power(slopes, 0, 1), compute_power(slopes, spread, delay)
    is_definite = np.any(
        (across > SPLICE_STEP_RATIO * adjacent) & (step > SPLICE_STEP_RATIO * following_slope), 1
    )
    if 4 * is_definite.sum() < is_splice.sum():
        return []
    return [(onset - delay, onset + delay) for onset in onsets[is_splice].tolist()]


def reinsert_packets(window: Floats, splices: list[Span], sample_rate: int) -> Floats | None:
    """Return `window` with one packet's time filled in at each splice, cut to its size.

    Returns None unless `splices` lie on the boundaries of equal packets. Testing only those
    boundaries finds weaker splices too, and the inserted time restores the phase of every tone.
    """
    sizes = np.arange(_get_fade_size(sample_rate), int(MAX_PERIOD_SECONDS * sample_rate))
    phasors = sum(np.exp(2j * np.pi * start / sizes) for start, _ in splices)
    # Random phases exceed this power once in 20,000 sizes, and exact boundaries reach twice it.
    min_power = len(splices) * max(10, len(splices) / 2)
    if not len(sizes := sizes[np.abs(phasors) ** 2 > min_power]):
        return None
    packet_size, offset = int(sizes[-1]), window.mean()
    samples, order = window - offset, PREDICTION_ORDER
    taps = fit_whitening_filter(samples)
    # At index i, the errors of predicting both neighbours of a splice before sample i + order.
    forward, backward = (np.convolve(samples, t, "valid") ** 2 for t in (taps, taps[::-1]))
    errors = forward[: 1 - order] + backward[order - 1 :]
    rows = errors[: len(errors) // packet_size * packet_size].reshape(-1, packet_size)
    phase = int(rows.sum(axis=0).argmax())
    is_splice = rows[:, phase] > SPLICE_PEAK_RATIO * compute_median(forward)
    indices = (packet_size * np.flatnonzero(is_splice) + phase + order)[:MAX_DROPOUTS]
    samples = np.insert(samples, np.repeat(indices, packet_size), 0)[: len(window)]
    starts = (indices + packet_size * np.arange(len(indices))).tolist()
    fill_gaps(samples, [(i, i + packet_size) for i in starts if i < len(window)], sample_rate)
    return np.asarray(samples + offset)


def _realign_splices(samples: Floats, splices: list[Span], sample_rate: int) -> None:
    """Cut after each splice until the phase matches again, and refill the end of `samples`.

    A cut may pass further splices. The margins in which none can be found are cut too.
    """
    fade_size, size = _get_fade_size(sample_rate), len(samples)
    spans = [(0, _SPLICE_MARGIN), *splices, (size - _SPLICE_MARGIN, size)]
    spans = _merge_spans(spans, size, fade_size)
    penalties = np.zeros(size)  # Infinite where a fade would start in a span or run into one.
    for start, stop in spans:
        penalties[max(start - fade_size + 1, 0) : stop] = np.inf
    weights, kept_count, resume = _compute_fade_weights(fade_size), 0, 0
    for (_, stop), (next_start, _) in itertools.pairwise(spans):
        if resume < stop:
            resume = stop
            if kept_count:
                candidates = samples[stop:][: int(MAX_PERIOD_SECONDS * sample_rate) + fade_size]
                tail = samples[kept_count - fade_size : kept_count]
                mismatch = _compute_mismatch(candidates, tail)
                resume += int((mismatch + penalties[stop:][: len(mismatch)]).argmin())
                tail += weights * (samples[resume : resume + fade_size] - tail)
                resume += fade_size
        run = samples[resume:next_start]
        samples[kept_count : kept_count + len(run)] = run
        kept_count += len(run)
    _extend_audio(samples, kept_count, sample_rate)


def _get_fade_size(sample_rate: int) -> int:
    return max(1, int(MIN_GAP_SECONDS * sample_rate))


def _compute_fade_weights(fade_size: int) -> NDArray[np.float64]:
    return np.asarray(np.sin(np.pi / 2 * (np.arange(fade_size) + 0.5) / fade_size) ** 2)


def _compute_mismatch(candidates: Floats, edge: Floats) -> NDArray[np.float64]:
    """Return the squared distance from `edge` at each offset of `candidates`, less a constant."""
    values = candidates.astype(np.float64)
    energies = np.concatenate([[0], np.cumsum(values**2)])
    return np.asarray(
        energies[len(edge) :] - energies[: -len(edge)] - 2 * np.correlate(values, edge)
    )


def _merge_spans(spans: list[Span], size: int, fade_size: int) -> list[Span]:
    """Merge the ordered `spans` that are under two fades apart. The result spans 0 and `size`."""
    merged = [(0, 0)]
    for start, stop in [*spans, (size, size)]:
        if start < merged[-1][1] + 2 * fade_size:
            start = merged.pop()[0]
        merged.append((start, min(stop, size)))
    return merged


def fill_gaps(samples: Floats, gaps: list[Span], sample_rate: int) -> None:
    """Replace the ordered `gaps` in place, working outwards from the longest intact run."""
    size = len(samples)
    merged = _merge_spans(gaps, size, _get_fade_size(sample_rate))
    if not gaps or len(merged) < 2:
        return
    run_sizes = [after[0] - before[1] for before, after in itertools.pairwise(merged)]
    run_index = run_sizes.index(max(run_sizes))
    run_start = merged[run_index][1]
    for start, stop in merged[run_index + 1 :]:
        _replace_span(samples[run_start:], start - run_start, stop - run_start, sample_rate)
    for start, stop in merged[run_index::-1]:
        _replace_span(samples[::-1], size - stop, size - start, sample_rate)


def extend_half_window(half: Floats, size: int, sample_rate: int) -> Floats:
    """Return `half` without its dropouts, continued to `size` samples."""
    concealed = conceal_dropouts(half, sample_rate)
    window = np.pad(half if concealed is None else concealed, (0, size - len(half)))
    _extend_audio(window, len(half), sample_rate)
    return window


def _extend_audio(samples: Floats, start: int, sample_rate: int) -> None:
    """Replace `samples` from `start` on. A step copies earlier audio, so it adds at most half."""
    while start < len(samples):
        stop = min(start + start // 2 + 1, len(samples))
        _replace_span(samples[:stop], start, stop, sample_rate)
        start = stop


def _replace_span(samples: Floats, start: int, stop: int, sample_rate: int) -> None:
    """Cross-fade to the earlier audio that best matches both edges, so tones keep their phase."""
    fade_size = _get_fade_size(sample_rate)
    target = samples[start - fade_size : stop + fade_size]
    history_size = len(target) + int(MAX_PERIOD_SECONDS * sample_rate)
    history = samples[: start - fade_size][-history_size:]
    if start == stop or start < fade_size or len(history) < len(target):
        return
    inner_size = len(target) - fade_size
    mismatch = _compute_mismatch(history[:-inner_size], target[:fade_size])
    weights = np.concatenate([_compute_fade_weights(fade_size), np.ones(inner_size)])
    if stop < len(samples):
        mismatch += _compute_mismatch(history[inner_size:], target[inner_size:])
        weights[inner_size:] = weights[fade_size - 1 :: -1]
    target += weights * (history[mismatch.argmin() :][: len(target)] - target)

"""Choosing a model's window length from the lengths of its recordings."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from asd_edge.audio.files import read_sample_count
from asd_edge.audio.samples import AudioFormat
from asd_edge.errors import AudioError
from asd_edge.limits import MIN_NORMAL_SECONDS

MIN_WINDOW_SECONDS = 1.0


def choose_window_samples(
    machines: Iterable[Sequence[Path]], audio_format: AudioFormat, longest_seconds: float
) -> int:
    """Return the longest window, in samples, that nearly all the audio of every machine fills.

    `machines` holds the recordings of each machine of one type.
    """
    max_samples = round(longest_seconds * audio_format.sample_rate)
    min_samples = round(MIN_WINDOW_SECONDS * audio_format.sample_rate)
    required_samples = MIN_NORMAL_SECONDS * audio_format.sample_rate
    machine_lengths = []
    for paths in machines:
        lengths = []
        for path in paths:
            with suppress(AudioError):  # Reported when the file is decoded.
                lengths.append(
                    read_sample_count(path, audio_format, max(max_samples, required_samples))
                )
        machine_lengths.append(sorted(length for length in lengths if length >= min_samples))
    # A machine with too little audio does not shorten the window of those that have enough.
    eligible = [lengths for lengths in machine_lengths if sum(lengths) >= required_samples]
    return min(
        (
            _find_longest_window(lengths, max_samples)
            for lengths in eligible or machine_lengths
            if lengths
        ),
        default=min_samples,
    )


def _find_longest_window(sorted_lengths: list[int], max_samples: int) -> int:
    """Return the longest window for which shorter recordings hold at most 10% of the samples."""
    cumulative_samples = np.cumsum(sorted_lengths)
    window_samples = min(
        sorted_lengths[int(np.searchsorted(cumulative_samples, 0.1 * cumulative_samples[-1]))],
        max_samples,
    )
    # Shorten the window by up to 10% rather than reject a recording.
    return min(
        window_samples, *(length for length in sorted_lengths if length >= 0.9 * window_samples)
    )

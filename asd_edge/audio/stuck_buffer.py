"""Detect a capture buffer that repeats old samples. The C library uses the same algorithm."""

import numpy as np

from asd_edge.audio.samples import Samples, to_floats
from asd_edge.shared_constants import (
    MAX_LOOP_SECONDS,
    REPEAT_TOLERANCE,
    SEGMENTS_PER_WINDOW,
    SIGNATURE_HISTORY_WINDOWS,
    SIGNATURE_SAMPLES,
)

_MAX_SIGNATURES = SIGNATURE_HISTORY_WINDOWS * (SEGMENTS_PER_WINDOW - 1)
_NO_POSITIONS, _NO_SIGNATURES = np.empty(0, np.int64), np.empty((0, SIGNATURE_SAMPLES), np.float32)


class StuckBufferDetector:
    """Stores a few signatures of each window, and compares them with those of later windows.

    A signature is a strided run of samples that starts at a peak. Peaks do not depend on the window
    boundaries, so no search through the audio is needed.
    """

    def __init__(self, sample_rate: int) -> None:
        self._max_loop_samples = MAX_LOOP_SECONDS * sample_rate
        self._previous: tuple[int, Samples] | None = None
        self._positions, self._signatures = _NO_POSITIONS, _NO_SIGNATURES

    def is_repeated(self, start: int, window: Samples) -> bool:
        """Return whether `window`, at sample index `start`, repeats the last one or a loop."""
        previous, self._previous = self._previous, (start, window)
        if previous is None:  # Defer the signatures, so that a one-window clip costs nothing.
            return False
        with np.errstate(invalid="ignore", over="ignore"):
            if not len(self._positions):
                self._match_and_store_signatures(*previous)
            return self._match_and_store_signatures(start, window) or _is_same_window(
                previous[1], window
            )

    def _match_and_store_signatures(self, start: int, window: Samples) -> bool:
        segment_size = len(window) // SEGMENTS_PER_WINDOW
        # The last segment has no room for a signature after its peak.
        peaks = (
            window[: (SEGMENTS_PER_WINDOW - 1) * segment_size]
            .reshape(-1, segment_size)
            .argmax(axis=1)
        )
        peaks += segment_size * np.arange(SEGMENTS_PER_WINDOW - 1)
        indices = peaks[:, None] + segment_size // SIGNATURE_SAMPLES * np.arange(SIGNATURE_SAMPLES)
        signatures = to_floats(window[indices])
        positions, tolerances = start + peaks, REPEAT_TOLERANCE * np.ptp(signatures, axis=1)
        same_peaks = np.abs(signatures[:, :1] - self._signatures[:, 0]) < tolerances[:, None]
        has_match = any(
            0 < positions[new] - self._positions[old] <= self._max_loop_samples
            and np.abs(signatures[new] - self._signatures[old]).max() < tolerances[new]
            for new, old in zip(*same_peaks.nonzero(), strict=True)
        )
        self._positions = np.concatenate([self._positions, positions])[-_MAX_SIGNATURES:]
        self._signatures = np.concatenate([self._signatures, signatures])[-_MAX_SIGNATURES:]
        return has_match


def _is_same_window(previous: Samples, window: Samples) -> bool:
    if len(previous) != len(window):
        return False
    step = max(1, len(window) // SIGNATURE_SAMPLES)
    # Skip both ends, where a resampler rings as it starts and stops.
    old, new = to_floats(previous[step:-step:step]), to_floats(window[step:-step:step])
    return bool(np.abs(new - old).max() < REPEAT_TOLERANCE * np.ptp(new))

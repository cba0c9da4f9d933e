"""Measuring exact frequencies and repetition rates in the bands that the detector flags."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio.samples import Floats
from asd_edge.detectors.compact.feature_layout import RATE_EDGES

Float64Array = NDArray[np.float64]
_MIN_RATE_HZ, _MAX_RATE_HZ = 1.2, 1.1 * RATE_EDGES[-1]
_MIN_PEAK_RATIO = 5  # Relative to the local median amplitude. Noise rarely reaches it.
_MAX_HARMONIC = 6


class Spectrum:
    """The FFT of one whole window."""

    def __init__(self, samples: Floats, sample_rate: int) -> None:
        self._samples, self.seconds = samples - samples.mean(), len(samples) / sample_rate
        self._hz = np.fft.rfftfreq(len(samples), 1 / sample_rate)

    @cached_property
    def _bins(self) -> NDArray[np.complex128]:
        return np.fft.rfft(self._samples.astype(np.float64))

    def find_peak_hz(self, low_hz: float, high_hz: float) -> float:
        bin_slice = self._get_bin_slice(low_hz, high_hz)
        return float(self._hz[bin_slice][np.abs(self._bins[bin_slice]).argmax()])

    def is_tone(self, hz: float) -> bool:
        """Return whether a peak at `hz` has over half the nearby power. Ringing has many peaks."""
        peak_power, surrounding_power = (
            np.sum(
                np.abs(self._bins[self._get_bin_slice(hz - half_width_hz, hz + half_width_hz)]) ** 2
            )
            for half_width_hz in (max(0.005 * hz, 5), max(0.1 * hz, 50))
        )
        return bool(peak_power > surrounding_power / 2)

    def estimate_repetition_rate(self, low_hz: float, high_hz: float) -> float | None:
        """Return the repetition rate in Hz of the band's envelope, or None if it is aperiodic."""
        amplitudes = np.abs(self._compute_envelope_spectrum(low_hz, high_hz))
        first, last = int(_MIN_RATE_HZ * self.seconds) + 1, int(_MAX_RATE_HZ * self.seconds)
        strongest = first + int(amplitudes[first:last].argmax())

        def is_spectral_peak(position: float) -> bool:
            index = round(position)
            noise_floor = np.median(amplitudes[max(index - 25, 1) : index + 25])
            height = amplitudes[index - 1 : index + 2].max()
            return bool(height > max(_MIN_PEAK_RATIO * noise_floor, amplitudes[strongest] / 3))

        # The strongest peak may be a harmonic, so try its subharmonics, lowest first.
        candidates = [strongest / order for order in range(_MAX_HARMONIC, 0, -1)]
        return next(
            (
                index / self.seconds
                for index in candidates
                if index >= first and is_spectral_peak(index)
            ),
            None,
        )

    def find_modulated_band(self, rate: float, centres_hz: Sequence[float]) -> tuple[float, float]:
        """Return the range of `centres_hz` with the deepest amplitude modulation at `rate` Hz."""
        half_width_hz = max(
            1.5 * rate, 100
        )  # A band must span two peaks `rate` apart to show beating.
        depths = []
        for hz in centres_hz:
            spectrum = np.abs(
                self._compute_envelope_spectrum(hz - half_width_hz, hz + half_width_hz)
            )
            index = round(rate * self.seconds)
            depths.append(spectrum[index - 1 : index + 2].max() / (spectrum[0] + 1e-30))
        deep_indices = np.flatnonzero(np.array(depths) > 0.75 * max(depths))
        return centres_hz[max(deep_indices[0] - 1, 0)], centres_hz[
            min(deep_indices[-1] + 1, len(centres_hz) - 1)
        ]

    def compute_envelope(self, low_hz: float, high_hz: float, max_rate_hz: float) -> Float64Array:
        """Return the band's envelope over the window, sampled at over 3 times `max_rate_hz`."""
        band = self._bins[self._get_bin_slice(low_hz, high_hz)]
        min_fft_size = max(2 * len(band), round(3 * max_rate_hz * self.seconds))
        return np.abs(np.fft.ifft(band, 1 << min_fft_size.bit_length()))

    def downsample(self, max_hz: float) -> Float64Array:
        """Return the window without the frequencies above `max_hz`, at an arbitrary gain."""
        return np.fft.irfft(
            self._bins[self._get_bin_slice(0, max_hz)], round(3 * max_hz * self.seconds)
        )

    def _compute_envelope_spectrum(self, low_hz: float, high_hz: float) -> NDArray[np.complex128]:
        return np.fft.rfft(self.compute_envelope(low_hz, high_hz, _MAX_RATE_HZ))

    def _get_bin_slice(self, low_hz: float, high_hz: float) -> slice:
        first, last = np.searchsorted(self._hz, (max(low_hz, 0), high_hz))
        return slice(min(first, len(self._hz) - 1), last + 1)

"""A tonal machine with a white noise floor, on which every defect of the signal path is audible."""

import numpy as np
import soundfile
from signal_defects import interleave_channels, lose_packets

from asd_edge import learn
from helpers import SAMPLE_RATE


def synthesize_tonal_audio(seed, seconds=4, has_fault=False, relative_speed=1):
    rng, times = np.random.default_rng(seed), np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    samples = 0.0005 * rng.standard_normal(len(times))
    for order in range(1, 7):
        cycles = 113.3 * relative_speed * order * times + rng.random()
        samples += 0.05 / order * np.sin(2 * np.pi * cycles)
    if has_fault:
        since_impact = times % 0.0231
        samples += 0.01 * np.exp(-since_impact / 0.001) * np.sin(2 * np.pi * 3100 * since_impact)
    return samples.astype(np.float32)


def remove_high_band(samples, cutoff_hz=6000):
    """Simulate a codec's low-pass filter, with 16-bit rounding as the remaining noise."""
    spectrum = np.fft.rfft(samples)
    spectrum[len(samples) * cutoff_hz // SAMPLE_RATE :] = 0
    return (np.round(np.fft.irfft(spectrum, len(samples)) * 2**15) / 2**15).astype(np.float32)


DEFECTS = {
    "zeros": ("dropout", lambda x: lose_packets(x, SAMPLE_RATE, "zeros", 10, 0.08)),
    "held": ("dropout", lambda x: lose_packets(x, SAMPLE_RATE, "held", 2.5)),
    "spliced": ("dropout", lambda x: lose_packets(x, SAMPLE_RATE, "spliced", 5)),
    "long gaps": ("silent", lambda x: x * (np.arange(len(x)) % 8000 // 1024 != 3)),
    "same channels": ("bad_format", lambda x: interleave_channels(x, "same")),
    "silent channel": ("bad_format", lambda x: np.roll(interleave_channels(x, "silent"), 1)),
    "two microphones": ("bad_format", lambda x: interleave_channels(x, "other")),
    "cutoff": ("lossy", remove_high_band),
}
"""By name, the status that each defect gives healthy audio, and the function that applies it."""


def learn_tonal_model(directory, apply_defect=lambda samples: samples):
    """Return the path of a model with a window of 1 s."""
    (recordings := directory / "recordings").mkdir()
    for seed in range(48):
        samples = apply_defect(synthesize_tonal_audio(seed, 1))[:SAMPLE_RATE]
        soundfile.write(recordings / f"{seed:02}.wav", samples, SAMPLE_RATE)
    return learn(recordings, "tonal", directory / "tonal.onnx")["tonal"]

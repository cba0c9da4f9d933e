"""Synthetic machine audio for the demo and the tests. It does not measure real accuracy."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import soundfile
from numpy.typing import NDArray

from asd_edge.audio.samples import Floats

Fault = Literal["whine", "knock", "rub"]
FAULTS: tuple[Fault, ...] = ("whine", "knock", "rub")
SAMPLE_RATE = 16_000
_BLOCK_SAMPLES = 256

_Signal = NDArray[np.float64]


def synthesize_audio(
    machine: str, clip_index: int, seconds: float = 10, fault: Fault | None = None, speed: float = 1
) -> Floats:
    """Return mono float32 samples at `SAMPLE_RATE` Hz: shaft harmonics, impacts and noise.

    Args:
        machine: Any name. It seeds the frequencies and amplitudes that all its clips share.
        clip_index: The clip's index. It seeds the phases, noise, gain and fault frequencies.
        seconds: The duration.
        fault: Adds a tone (`whine`), impacts (`knock`) or band noise (`rub`).
        speed: The shaft frequency and impact rate, as a ratio to the machine's nominal ones.
    """
    # Stored expected scores depend on the order of the draws from both generators.
    machine_rng = np.random.default_rng(zlib.crc32(machine.encode()))
    clip_rng = np.random.default_rng([zlib.crc32(machine.encode()), clip_index])
    times = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE

    shaft_hz = machine_rng.uniform(70, 190) * speed * clip_rng.normal(1, 0.002)
    orders = np.arange(1, 13, dtype=np.float64)
    amplitudes = machine_rng.uniform(0.2, 1, len(orders)) / orders
    samples = _sum_sines(len(times), orders * shaft_hz, amplitudes, clip_rng.random(len(orders)))
    impact_rate_hz, resonance_hz = machine_rng.uniform(2, 5) * speed, machine_rng.uniform(900, 3000)
    samples += 2 * _generate_impacts(times, impact_rate_hz, resonance_hz, clip_rng)
    samples += 0.3 * _generate_band_noise(len(times), machine_rng.uniform(500, 5000), 600, clip_rng)
    samples += clip_rng.uniform(0.3, 0.4) * _generate_band_noise(len(times), 0, 1500, clip_rng)

    if fault == "whine":
        samples += 0.3 * np.sin(2 * np.pi * clip_rng.uniform(2000, 6000) * times)
    elif fault == "knock":
        impact_rate_hz, resonance_hz = clip_rng.uniform(7, 12), clip_rng.uniform(3500, 6000)
        samples += 4 * _generate_impacts(times, impact_rate_hz, resonance_hz, clip_rng)
    elif fault == "rub":
        center_hz = clip_rng.uniform(2500, 6000)
        samples += 0.6 * _generate_band_noise(len(times), center_hz, 300, clip_rng)
    return (0.03 * 10 ** (clip_rng.uniform(-1, 1) / 20) * samples).astype(np.float32)


def write_fleet(
    output_directory: Path,
    machine_types: Sequence[str] = ("synthetic-pump", "synthetic-fan"),
    machine_count: int = 3,
    training_clip_count: int = 8,
    test_clip_count: int = 3,
    seconds: float = 10,
) -> None:
    """Write a synthetic data set of WAV files.

    Args:
        output_directory: Receives a `<type>/<id>/` directory for each machine.
        machine_types: The machine types.
        machine_count: The number of machines of each type.
        training_clip_count: The number of clips in each machine's `normal/`.
        test_clip_count: The number of clips in each of its `test/normal/` and `test/abnormal/`.
        seconds: The duration of each clip.
    """
    clip_specs: list[tuple[str, Fault | None]] = [("normal", None)] * training_clip_count
    clip_specs += [("test/normal", None)] * test_clip_count
    clip_specs += [
        ("test/abnormal", FAULTS[index % len(FAULTS)]) for index in range(test_clip_count)
    ]
    for machine in (
        f"{name}/id_{index:02}" for name in machine_types for index in range(machine_count)
    ):
        for clip_index, (subdirectory, fault) in enumerate(clip_specs):
            file_name = f"{clip_index:04}{f'-{fault}' if fault else ''}.wav"
            path = output_directory / machine / subdirectory / file_name
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(
                path, synthesize_audio(machine, clip_index, seconds, fault), SAMPLE_RATE
            )


def _sum_sines(
    sample_count: int, frequencies_hz: _Signal, amplitudes: _Signal, phase_cycles: _Signal
) -> _Signal:
    """Return the sum of the sines. The angle sum identity shares each sine among all blocks."""
    steps = 2 * np.pi * frequencies_hz / SAMPLE_RATE
    starts = np.outer(np.arange(0, sample_count, _BLOCK_SAMPLES), steps) + 2 * np.pi * phase_cycles
    offsets = np.outer(steps, np.arange(_BLOCK_SAMPLES))
    blocks = (amplitudes * np.sin(starts)) @ np.cos(offsets)
    blocks += (amplitudes * np.cos(starts)) @ np.sin(offsets)
    return np.asarray(blocks.ravel()[:sample_count])


def _generate_impacts(
    times: _Signal, rate_hz: float, resonance_hz: float, rng: np.random.Generator
) -> _Signal:
    """Return a decaying sine at `resonance_hz`, restarted at `rate_hz`, at `times` in seconds."""
    elapsed_seconds = (times + rng.random()) % (1 / rate_hz)
    envelope = np.exp(-elapsed_seconds * 150)
    return np.asarray(envelope * np.sin(2 * np.pi * resonance_hz * elapsed_seconds))


def _generate_band_noise(
    sample_count: int, center_hz: float, half_width_hz: float, rng: np.random.Generator
) -> _Signal:
    """Return `sample_count` samples of unit-variance noise, -6 dB at center_hz ± half_width_hz."""
    offset = (np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE) - center_hz) / half_width_hz
    spectrum = np.fft.rfft(rng.standard_normal(sample_count)) / (1 + offset**2)
    noise = np.fft.irfft(spectrum, sample_count)
    return np.asarray(noise / noise.std())

"""The self-test: a known signal with stored outputs, which detects an incorrect engine."""

from dataclasses import dataclass

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.errors import EngineError
from asd_edge.model_file.model import Model
from asd_edge.shared_constants import SPECTRUM_TOLERANCE

_LOOP_SAMPLES = 4001


@dataclass(frozen=True)
class ProbeErrors:
    spectrum: float
    features: float


def synthesize_probe_signal() -> Floats:
    """Return a tone 76 dB above a noise floor. Unlike noise alone, it shows reduced precision."""
    tone = 0.5 * np.sin(2 * np.pi * 250 * np.arange(_LOOP_SAMPLES) / _LOOP_SAMPLES)
    noise = 5.6e-5 * np.random.default_rng(0).standard_normal(_LOOP_SAMPLES)
    return np.asarray(tone + noise, np.float32)


def build_probe_window(loop: Floats, window_samples: int) -> Floats:
    return np.resize(loop, (1, window_samples))


def compute_probe_errors(model: Model, spectrogram: Floats, features: Floats) -> ProbeErrors:
    """Return the maximum absolute error of the probe window's outputs against the stored ones."""
    return ProbeErrors(
        spectrum=float(np.abs(spectrogram.mean(axis=1) - model.probe.spectrum).max()),
        features=float(np.abs(features - model.probe.features).max()),
    )


def check_probe(model: Model, errors: ProbeErrors, engine: str) -> None:
    if not errors.spectrum <= SPECTRUM_TOLERANCE:
        raise EngineError(
            f"the {engine} engine's spectrogram of a known clip has an error of "
            f"{errors.spectrum * 10 / np.log(10):.1f} dB, as happens under TF32. Set "
            "NVIDIA_TF32_OVERRIDE=0 in the environment before the process starts"
        )
    if not errors.features <= model.probe.feature_tolerance:
        raise EngineError(
            f"the {engine} engine's features of a known clip have an error of "
            f"{errors.features:.3g}; the tolerance is {model.probe.feature_tolerance:.3g}. Use "
            "another engine, or export at fp32"
        )

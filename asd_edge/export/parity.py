"""The parity check: a graph is exported only if it matches PyTorch with nnAudio's front end."""

from dataclasses import dataclass

import numpy as np
import torch

from asd_edge.audio.samples import Floats
from asd_edge.calibration.methods import load_method
from asd_edge.engines.loader import open_cpu_engine
from asd_edge.engines.probe import build_probe_window
from asd_edge.errors import ExportError
from asd_edge.model_file.layout import DetailColumn, build_reference_row
from asd_edge.model_file.model import Model
from asd_edge.models.detector import OUTPUT_NAMES, Detector
from asd_edge.speeds import to_window_speed


@dataclass(frozen=True)
class Tolerance:
    score: float
    """The absolute tolerance at a score of 0. It grows by a factor of 1 + |score| / 4."""
    features: float
    """The tolerance as a fraction of the L2 norm of the features."""


TOLERANCES = {
    "fp32": Tolerance(score=0.02, features=0.005),
    "fp16": Tolerance(score=0.1, features=0.02),
    "int8": Tolerance(score=0.5, features=0.15),
}


def check_parity(
    model: Model, torch_detector: Detector, real_clips: list[tuple[str, Floats]], precision: str
) -> dict[str, float]:
    """Return the maximum score difference between `model` and `torch_detector`, by clip kind.

    Raise ExportError if an output exceeds the tolerance of `precision`. `real_clips` holds (machine
    ID, window) pairs; synthetic edge cases are added to them.
    """
    tolerance, engine = TOLERANCES[precision], open_cpu_engine(model.graph, model.spec.gmac)
    method, first_id = load_method(model), next(iter(model.machines))
    clips = [("real", machine_id, window) for machine_id, window in real_clips]
    clips += [(kind, first_id, window) for kind, window in _synthesize_edge_cases(model).items()]
    max_score_errors: dict[str, float] = {}
    for kind, machine_id, window in clips:
        machine = model.machines[machine_id]
        speed = to_window_speed(model.get_example_speed(machine_id))
        reference = build_reference_row(model.get_reference(machine_id, speed))
        score, details, features, spectrogram, _ = (
            output[0] for output in engine.run(window[None], reference[None], list(OUTPUT_NAMES))
        )
        audio = torch.tensor(window[None]) / model.spec.full_scale
        with torch.no_grad():
            outputs = torch_detector(audio, torch.tensor(reference[None]))
        expected = [output[0].numpy() for output in outputs]
        score_error = float(abs(score - expected[0]))
        max_score_errors[kind] = max(score_error, max_score_errors.get(kind, 0))
        score_tolerance = tolerance.score * (1 + abs(float(expected[0])) / 4)
        is_borderline = abs(expected[0] - machine.threshold) <= score_tolerance
        feature_error = np.linalg.norm(features - expected[2]) / np.linalg.norm(expected[2])
        # Audio far from normal saturates int8. Its score may then drop, but its status must match.
        may_saturate = precision == "int8" and kind != "real"
        is_rounding_error = score_error <= method.estimate_rounding_error(machine)
        checks = {
            "spectrogram": _is_spectrogram_close(spectrogram, expected[3]),
            "features": feature_error <= tolerance.features or may_saturate,
            "score": np.isfinite(score)
            and (score_error <= score_tolerance or may_saturate or is_rounding_error),
            "status": details[DetailColumn.STATUS] == expected[1][DetailColumn.STATUS]
            or is_borderline,
        }
        if failed_checks := [name for name, passed in checks.items() if not passed]:
            raise ExportError(
                f"the {precision} graph differs from PyTorch in {', '.join(failed_checks)} "
                f"on a {kind} clip (score {score:.4g} against {expected[0]:.4g}, "
                f"features off by {feature_error:.2%}), so nothing was written"
            )
    return max_score_errors


def _synthesize_edge_cases(model: Model) -> dict[str, Floats]:
    noise = np.random.default_rng(0).standard_normal(model.spec.window_samples, dtype=np.float32)
    full_scale = model.spec.full_scale
    noise *= full_scale
    tonal = build_probe_window(model.probe.loop, model.spec.window_samples)[0]
    return {
        "tonal": tonal,
        "near-silent": noise * np.float32(1e-5),
        "full-scale": np.clip(2 * tonal + noise / 10, -full_scale, full_scale),
    }


def _is_spectrogram_close(actual: Floats, expected: Floats) -> bool:
    """Return whether two log spectrograms match within float32 rounding.

    The rounding error of each band is proportional to the largest amplitude in its frame.
    """
    amplitude, expected_amplitude = np.exp(actual / 2), np.exp(expected / 2)
    tolerance = 1e-3 * expected_amplitude + 3e-6 * expected_amplitude.max(axis=0)
    return bool((np.abs(amplitude - expected_amplitude) <= tolerance).all())

"""The graph templates in the package, against the PyTorch modules that they were traced from."""

from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from asd_edge.calibration.sample_rate import SUPPORTED_SAMPLE_RATES
from asd_edge.detectors.compact.graph_templates import (
    TEMPLATE_ARCHIVE_PATH,
    WINDOW_SECONDS,
    load_graph_template,
)
from asd_edge.engines.sessions import create_session
from asd_edge.export.blanks import create_template_recipe, trace_graph_templates
from asd_edge.models.detector import OUTPUT_NAMES
from asd_edge.models.factored_dft import create_fastest_spectrogram

STALE = "the graph templates are out of date: run python -m asd_edge.export.blanks"


def count_operators(template):
    return Counter(node.op_type for node in onnx.load_model_from_string(template.graph).graph.node)


@pytest.mark.parametrize(
    ("rate", "traced_seconds"), list(zip(SUPPORTED_SAMPLE_RATES, WINDOW_SECONDS, strict=True))
)
def test_every_template_equals_the_pytorch_detector(rate, traced_seconds):
    """Tracing is slow, so each rate traces one length, and runs the others eagerly."""
    recipe = create_template_recipe(rate)
    detector = recipe.detector(create_fastest_spectrogram(recipe.settings)).eval()
    (traced,) = trace_graph_templates(rate, [traced_seconds])
    reference = np.linspace(0.1, 1, detector.reference_width, dtype=np.float32)[None]
    for seconds in WINDOW_SECONDS:
        template = load_graph_template(rate, seconds, recipe.machine_type)
        expected_spec = replace(traced.spec, window_samples=round(rate * seconds))
        if seconds == traced_seconds:
            assert count_operators(template) == count_operators(traced), STALE
        else:
            expected_spec = replace(expected_spec, gmac=template.spec.gmac)
        assert (template.spec, template.calibration) == (expected_spec, traced.calibration), STALE
        assert template.provenance["settings"] == traced.provenance["settings"], STALE
        np.testing.assert_allclose(template.band_hz, traced.band_hz, rtol=1e-5, err_msg=STALE)

        shape = 1, expected_spec.window_samples
        audio = 0.1 * np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
        outputs = create_session(template.graph).run(None, {"audio": audio, "reference": reference})
        with torch.no_grad():
            expected_outputs = detector(torch.from_numpy(audio), torch.from_numpy(reference))
        for name, actual, expected in zip(OUTPUT_NAMES, outputs, expected_outputs, strict=True):
            message = f"{name} at {seconds} s: {STALE}"
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=2e-3, err_msg=message)


def test_the_archive_is_small():
    assert TEMPLATE_ARCHIVE_PATH.stat().st_size < 1.8e6

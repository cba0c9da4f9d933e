"""A model that release 0.3.0 learnt must keep its scores, and its parameters must stay usable."""

import shutil
from pathlib import Path

import pytest

from asd_edge import Scorer, enroll
from helpers import SAMPLE_RATE
from speed_models import synthesize_at_speed

MODEL_PATH = Path(__file__).parent.parent / "release_0_3/compact.onnx"
# By (machine ID, speed, whether the clip has a fault).
EXPECTED_SCORES = {
    ("adjustable", 40, False): -0.098,
    ("adjustable", 50, False): 0.024,
    ("adjustable", 50, True): 19.362,
    ("fixed", 50, False): -0.076,
    ("fixed", 50, True): 29.417,
}


def score_clips(path):
    scorer = Scorer(path, "cpu")
    return {
        (machine_id, speed, has_fault): scorer.score(
            synthesize_at_speed(speed, has_fault=has_fault),
            machine_id,
            sample_rate=SAMPLE_RATE,
            speed=speed,
        ).score
        for machine_id, speed, has_fault in EXPECTED_SCORES
    }


def test_a_stored_model_gives_its_scores():
    assert score_clips(MODEL_PATH) == pytest.approx(EXPECTED_SCORES, rel=0.005, abs=0.02)


def test_enrolment_rebuilds_a_reference_from_the_stored_parameters(tmp_path):
    path, clips = shutil.copy(MODEL_PATH, tmp_path), [synthesize_at_speed(60, 200)]
    enroll(path, "adjustable", clips, sample_rate=SAMPLE_RATE, speed=60)
    assert score_clips(path) == pytest.approx(EXPECTED_SCORES, rel=0.05, abs=0.1)

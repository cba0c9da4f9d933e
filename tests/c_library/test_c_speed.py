"""Speed as an input of the C library, against Python."""

import json
import math

import numpy as np
import pytest
import soxr
from c_programs import (
    NATIVE,
    assert_matches_python,
    get_program_command,
    needs_builds,
    run_program,
    to_int16,
)
from test_c_batch import assert_batch_matches_python
from test_c_stream import assert_script_matches_python, make_open_command

from asd_edge import Scorer
from asd_edge.status import SPEED_STATUSES
from defect_helpers import DEFECTS
from helpers import SAMPLE_RATE
from speed_models import synthesize_at_speed

pytestmark = needs_builds


@pytest.fixture(scope="module")
def speed_scorer(speed_model_path):
    return Scorer(speed_model_path, "cpu")


@pytest.mark.parametrize("device", ["cpu", "simulated GPU"])
def test_each_clip_of_a_batch_has_its_own_speed(speed_scorer, speed_model_path, tmp_path, device):
    """The 38 windows fill three batches, so the rows on a GPU change speed and machine."""
    cases = [
        ("adjustable", 40, synthesize_at_speed(40), "normal"),
        ("adjustable", None, synthesize_at_speed(40), "speed_unknown"),
        ("fixed", 9999, synthesize_at_speed(50), "normal"),
        ("adjustable", 60, synthesize_at_speed(60, seconds=14), "normal"),
        ("adjustable", 70, synthesize_at_speed(60), "speed_out_of_range"),
        ("adjustable", -50, synthesize_at_speed(50), "speed_out_of_range"),
        ("adjustable", 60, synthesize_at_speed(60, has_fault=True, seconds=2), "anomalous"),
        ("adjustable", 40, DEFECTS["zeros"][1](synthesize_at_speed(40)), "dropout"),
        ("fixed", None, synthesize_at_speed(50, seconds=12), "normal"),
        ("adjustable", 40, synthesize_at_speed(40, seconds=3), "normal"),
        ("adjustable", None, 0 * synthesize_at_speed(50), "silent"),
    ]
    machine_ids, speeds, clips, expected_statuses = zip(*cases, strict=True)
    results = assert_batch_matches_python(
        speed_scorer, speed_model_path, clips, machine_ids, speeds, device, tmp_path
    )
    assert tuple(result.status for result in results) == expected_statuses


def test_the_example_scores_a_clip_at_its_speed(speed_scorer, speed_model_path, tmp_path):
    clip = to_int16(synthesize_at_speed(45))
    clip.tofile(path := tmp_path / "clip.s16")
    arguments = "--id", "adjustable", "--speed", 45.25, speed_model_path, path
    row = json.loads(run_program(*NATIVE, *arguments).stdout)
    assert_matches_python(row, speed_scorer, clip, "adjustable", speed=45.25)
    assert math.isfinite(row["score"])


@pytest.mark.parametrize("speed", ["", "fast", "1,5", "nan", "1e999"])
def test_the_example_rejects_a_speed_that_is_no_number(speed_model_path, speed):
    assert run_program(*NATIVE, "--speed", speed, speed_model_path).returncode == 2


@pytest.mark.parametrize(("build", "rate"), [("sanitized", SAMPLE_RATE), ("release", 44_100)])
def test_a_stream_tracks_the_speed(speed_model_path, tmp_path, build, rate):
    def append_audio(speed, seconds):
        samples = synthesize_at_speed(speed or 50, 100 + len(script), math.ceil(seconds))
        resampled = soxr.resample(samples[: round(seconds * SAMPLE_RATE)], SAMPLE_RATE, rate)
        script.extend([("speed", speed), ("feed", resampled, rate // 100)])

    script = [make_open_command(speed_model_path, rate, machine_id="adjustable"), ("stalled",)]
    for speed, seconds in (40, 2), (60, 1.5), (60.5, 1), (50, 2), (80, 2), (None, 0.7), (50, 2.3):
        append_audio(speed, seconds)
    script += [("finish",), ("use", speed_model_path)]
    append_audio(50, 1.4)
    append_audio(55, 0.2)
    text_fields = assert_script_matches_python([*script, ("finish",)], tmp_path, build)
    assert {"normal", *SPEED_STATUSES} <= set(text_fields)


def test_a_window_with_gaps_gets_no_verdict_during_a_ramp(speed_model_path, tmp_path):
    samples = DEFECTS["long gaps"][1](synthesize_at_speed(50, has_fault=True))
    first_half, second_half = np.split(samples, 2)
    script = [make_open_command(speed_model_path, SAMPLE_RATE, machine_id="adjustable")]
    for first_speed, second_speed in (50, 50), (42, 58):
        script += [("speed", first_speed), ("feed", first_half, 160)]
        script += [("speed", second_speed), ("feed", second_half, 160), ("finish",)]
    text_fields = assert_script_matches_python(script, tmp_path, "release")
    assert [field for field in text_fields if field in ("anomalous", "silent")] == [
        "anomalous",
        "silent",
    ]


@pytest.mark.parametrize("program", ["allocation_test", "speed_test"])
def test_the_native_tests_pass_with_speeds(speed_model_path, program):
    run_program(*get_program_command("release", f"tests/{program}"), speed_model_path, check=True)

"""The C library names and conceals the defects of a signal path as Python does."""

import numpy as np
import pytest
import soundfile
import soxr
from c_programs import (
    NATIVE,
    SANITIZED,
    assert_matches_python,
    needs_builds,
    run_program,
    to_int16,
)
from signal_defects import interleave_channels, lose_packets
from test_c_stream import assert_script_matches_python, make_open_command

from asd_edge import Scorer, learn
from defect_helpers import DEFECTS, learn_tonal_model, synthesize_tonal_audio
from helpers import SAMPLE_RATE, parse_json_lines, synthesize_clip
from stored_v2 import DIRECTORY

pytestmark = needs_builds
HEALTHY, FAULTY = synthesize_tonal_audio(100, 2), synthesize_tonal_audio(101, 2, has_fault=True)


@pytest.mark.parametrize("program", [NATIVE, SANITIZED], ids=["release", "sanitized"])
def test_clips_with_defects_get_pythons_result(program, tonal_model_path, tmp_path):
    clips = [apply(samples) for _, apply in DEFECTS.values() for samples in (HEALTHY, FAULTY)]
    # A gap that ends one window and starts the next.
    clips.append(FAULTY * (np.abs(np.arange(len(FAULTY)) - SAMPLE_RATE) > 200))
    paths = [tmp_path / f"{index}.f32" for index in range(len(clips))]
    for clip, path in zip(clips, paths, strict=True):
        clip.tofile(path)
    rows = parse_json_lines(run_program(*program, tonal_model_path, *paths).stdout)
    scorer = Scorer(tonal_model_path, "cpu")
    for row, clip in zip(rows, clips, strict=True):
        assert_matches_python(row, scorer, clip, None, tolerance=0.01)
    assert {"dropout", "lossy", "bad_format"} <= {row["status"] for row in rows}


def test_a_resampled_stream_with_defects_gets_pythons_events(tonal_model_path, tmp_path):
    healthy, faulty = (
        soxr.resample(synthesize_tonal_audio(102, 4, has_fault), SAMPLE_RATE, 48_000)
        for has_fault in (False, True)
    )
    parts = [
        lose_packets(faulty, 48_000, "zeros", 10),
        lose_packets(healthy, 48_000, "spliced", 10),
        interleave_channels(healthy, "same")[: len(healthy)],
        interleave_channels(faulty, "same")[: len(faulty) // 2],
    ]
    script = [make_open_command(tonal_model_path, 48_000)]
    for part in [parts[0], *parts]:
        script += [("feed", to_int16(part), 480), ("finish",)]
    text_fields = assert_script_matches_python(script, tmp_path, "release")
    assert {"alarm_raised", "dropout", "bad_format", "alarm_cleared"} <= set(text_fields)


def test_a_stream_names_mono_read_as_stereo(tmp_path):
    script = [
        make_open_command(DIRECTORY / "compact.onnx", SAMPLE_RATE, channels=2),
        ("feed", synthesize_clip(100, 4).reshape(-1, 2), 441),
    ]
    assert "bad_format" in assert_script_matches_python(script, tmp_path)


def test_a_stream_names_mono_with_a_rising_spectrum_that_is_read_as_stereo(tmp_path):
    def add_hiss(samples):
        noise = np.random.default_rng(int(1e6 * abs(samples[0]))).normal(0, 0.02, len(samples) + 1)
        return np.float32(samples + noise[1:] - 0.3 * noise[:-1])

    model_path = learn_tonal_model(tmp_path, add_hiss)
    script = [
        make_open_command(model_path, SAMPLE_RATE, channels=2),
        ("feed", add_hiss(synthesize_tonal_audio(100, 4)).reshape(-1, 2), 441),
    ]
    assert "bad_format" in assert_script_matches_python(script, tmp_path)


def test_a_stream_restores_a_real_fault_that_dense_splices_erase(real_data, tmp_path):
    model_path = learn(real_data / "trial/fan/learn", "fan", tmp_path / "fan.onnx")["fan"]
    paths = sorted((real_data / "trial/fan/faulty").iterdir())[:5]
    faulty = np.concatenate([soundfile.read(path, dtype="float32")[0] for path in paths])
    script = [
        make_open_command(model_path, SAMPLE_RATE),
        ("feed", lose_packets(faulty, SAMPLE_RATE, "spliced", 2.5), 4000),
    ]
    assert assert_script_matches_python(script, tmp_path, "release").count("anomalous") >= 3

import shutil

import numpy as np
import pytest
import soundfile
import soxr

from asd_edge import AsdEdgeError, Scorer
from asd_edge.export import export
from asd_edge.training import train
from helpers import SAMPLE_RATE, synthesize_clip, synthesize_clips

SPEEDS = (0.7, 1, 1.3)


def get_statuses(scorer, clips, machine_id=None):
    return [r.status for r in scorer.score_batch(clips, machine_id, sample_rate=SAMPLE_RATE)]


@pytest.fixture(scope="module")
def single_fan_scorer(tmp_path_factory):
    """One machine, run at three speeds in turn, in a flat directory of 2 s clips at 44.1 kHz."""
    directory = tmp_path_factory.mktemp("fan")
    for take in range(45):
        clip = synthesize_clip(take, machine="fan", speed=SPEEDS[take // 15])
        soundfile.write(
            directory / f"{take:02}.wav", soxr.resample(clip, SAMPLE_RATE, 44_100), 44_100
        )
    train(directory, "fan", work_dir=directory / "work")
    return Scorer(export("fan", out=directory / "fan.onnx", work_dir=directory / "work"), "cpu")


def test_one_machine_with_three_speeds_needs_no_flag(single_fan_scorer):
    assert single_fan_scorer.window_seconds == 2
    assert single_fan_scorer.model.machines["id_00"].stats.mode_count == 3
    normal = [clip for speed in SPEEDS for clip in synthesize_clips("fan", speed=speed)]
    assert get_statuses(single_fan_scorer, normal).count("anomalous") <= 4
    faulty = [
        synthesize_clip(machine="fan", speed=s, fault=f)
        for s in SPEEDS
        for f in ("whine", "knock", "rub")
    ]
    unknown_speed = synthesize_clip(machine="fan", speed=1.15)
    assert set(get_statuses(single_fan_scorer, [*faulty, unknown_speed])) == {"anomalous"}


@pytest.mark.parametrize("decibels", [-3, 3])
def test_gain_does_not_move_the_score(scorer, decibels):
    plain, scaled = (
        scorer.score(synthesize_clip() * 10 ** (db / 20), "id_00", sample_rate=SAMPLE_RATE)
        for db in (0, decibels)
    )
    assert scaled.score == pytest.approx(plain.score, abs=0.05)


def test_a_time_shift_does_not_change_a_clear_verdict(scorer):
    for fault, verdict in [(None, "normal"), ("knock", "anomalous")]:
        longer = synthesize_clip(seconds=3, fault=fault)
        shifted = [longer[start : start + 2 * SAMPLE_RATE] for start in (0, 333, 9000, 16_000)]
        rolled = [np.roll(shifted[0], shift) for shift in (1000, 12_345, 25_000)]
        assert set(get_statuses(scorer, shifted + rolled, "id_00")) == {verdict}


def test_machines_share_one_scale_and_few_normal_clips_are_flagged(scorer):
    anomalous_count = 0
    for machine_id in scorer.machine_ids:
        clips = synthesize_clips(f"pump/{machine_id}", range(100, 160))
        results = scorer.score_batch(clips, machine_id, sample_rate=SAMPLE_RATE)
        assert abs(np.median([result.score for result in results])) < 1.5
        anomalous_count += sum(result.status == "anomalous" for result in results)
    assert anomalous_count <= 0.04 * 180


def test_far_less_than_a_minute_is_refused_before_training(two_machines, tmp_path):
    data = shutil.copytree(
        two_machines, tmp_path / "data", ignore=shutil.ignore_patterns("000[23]*")
    )
    with pytest.raises(AsdEdgeError, match=r"has 20 s .* at least 40 s"):
        train(data, work_dir=tmp_path)


def test_audio_far_louder_than_normal_is_anomalous(scorer):
    assert (
        scorer.score(synthesize_clip() * 7, "id_00", sample_rate=SAMPLE_RATE).status == "anomalous"
    )


def test_a_dc_offset_does_not_move_the_score(scorer):
    plain, offset = (
        scorer.score(synthesize_clip() + dc, "id_00", sample_rate=SAMPLE_RATE) for dc in (0, 0.2)
    )
    assert offset.score == pytest.approx(plain.score, abs=0.01)


@pytest.mark.parametrize(("hz", "subtype"), [(50, "FLOAT"), (440, "FLOAT"), (1000, "PCM_16")])
def test_a_noiseless_test_tone_exports(tmp_path, hz, subtype):
    tone = 0.3 * np.sin(2 * np.pi * hz * np.arange(60 * SAMPLE_RATE) / SAMPLE_RATE)
    soundfile.write(tmp_path / "tone.wav", tone, SAMPLE_RATE, subtype)
    train(tmp_path, "tone", work_dir=tmp_path)
    scorer = Scorer(export("tone", out=tmp_path / "tone.onnx", work_dir=tmp_path), "cpu")
    assert next(scorer.score_windows(tmp_path / "tone.wav")).status == "normal"


def test_five_speeds_each_get_a_mode(tmp_path):
    speeds = (0.6, 0.8, 1, 1.25, 1.5)
    for take in range(40):
        soundfile.write(
            tmp_path / f"{take:02}.wav", synthesize_clip(take, speed=speeds[take // 8]), SAMPLE_RATE
        )
    train(tmp_path, "pump", work_dir=tmp_path)
    scorer = Scorer(export("pump", out=tmp_path / "pump.onnx", work_dir=tmp_path), "cpu")
    assert scorer.model.machines["id_00"].stats.mode_count == 5
    assert set(get_statuses(scorer, [synthesize_clip(speed=s, fault="knock") for s in speeds])) == {
        "anomalous"
    }

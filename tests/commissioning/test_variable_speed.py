"""Machines that are learnt with speeds. The audio is synthetic, except in the last two tests."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from asd_edge import AsdEdgeError, Scorer, Stream, check, enroll, learn
from asd_edge.calibration.speed_groups import group_by_speed, mask_standstills
from asd_edge.calibration.teaching import propose_marking
from asd_edge.datasets.layouts import scan
from asd_edge.datasets.speeds import find_speeds
from asd_edge.evaluation import split_folds
from asd_edge.gateway.explanation import explain
from asd_edge.model_file.encoding import read_model
from helpers import SAMPLE_RATE, parse_json_lines, synthesize_clip

TRAINING_SPEEDS = [1400, 1500] * 11


def synthesize_at(speed, take=100, fault=None, seconds=2):
    """`speed` is a controller's setting: 7% more of it gives 50% more rpm."""
    return synthesize_clip(take, seconds, fault, speed=(speed - 1200) / 250)


def write_recordings(directory, speeds, first_take=0):
    directory.mkdir(parents=True, exist_ok=True)
    rows = ["file,speed"]
    for take, speed in enumerate(speeds, first_take):
        noise = np.random.default_rng(take).normal(0, 1e-3, 2 * SAMPLE_RATE)
        samples = synthesize_at(speed, take) if speed > 1 else noise
        soundfile.write(directory / f"{take:03}.wav", samples, SAMPLE_RATE)
        rows.append(f"{take:03}.wav,{speed}")
    (directory / "speeds.csv").write_text("\n".join(rows))
    return directory


def score_at(scorer, speed, fault=None, audio_speed=None):
    samples = synthesize_at(audio_speed or speed, fault=fault)
    return scorer.score(samples, sample_rate=SAMPLE_RATE, speed=speed)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_recordings(tmp_path_factory.mktemp("speeds") / "pump", [*TRAINING_SPEEDS, 0, 0.4])


@pytest.fixture(scope="module")
def speed_model(data):
    return learn(data, "pump", data.parent / "pump.onnx")["pump"]


@pytest.fixture(scope="module")
def speed_scorer(speed_model):
    return Scorer(speed_model, "cpu")


@pytest.mark.parametrize("speed", [1400, 1425, 1450, 1475, 1500])
def test_faults_alone_are_flagged_at_and_between_learnt_speeds(speed_scorer, speed):
    statuses = [score_at(speed_scorer, speed, fault).status for fault in (None, "whine", "knock")]
    assert statuses == ["normal", "anomalous", "anomalous"]


def test_the_sound_of_one_learnt_speed_is_anomalous_at_the_other(speed_scorer):
    assert score_at(speed_scorer, 1400, audio_speed=1500).status == "anomalous"


@pytest.mark.parametrize(
    ("speed", "expected_status"),
    [(None, "speed_unknown"), *((speed, "speed_out_of_range") for speed in (-1, 0, 1370, 1530))],
)
def test_a_speed_without_a_verdict_never_scores_low(speed_scorer, speed, expected_status):
    result = score_at(speed_scorer, speed, audio_speed=1400)
    assert (result.status, result.score) == (expected_status, np.inf)
    assert speed_scorer.get_speed_range() == pytest.approx((1379, 1522.5))


def test_a_stream_reports_a_ramp_and_a_lost_speed(speed_scorer):
    stream, statuses = Stream(speed_scorer, sample_rate=SAMPLE_RATE), []
    for take, speeds in enumerate([(1400, 1405), (1400, 1500), (1400, None), (1400, 1400)], 100):
        for speed, chunk in zip(speeds, np.split(synthesize_at(1400, take), 2), strict=True):
            stream.set_speed(speed)
            statuses += [reading.status for reading in stream.feed(chunk)]
    assert statuses == ["normal", "speed_changing", "speed_unknown", "normal"]


def test_score_takes_speeds_from_the_table_or_the_option(cli, speed_model, tmp_path):
    directory = write_recordings(tmp_path / "today", [1400, 1460, 1600], 100)

    def get_statuses(*arguments):
        result = cli("score", speed_model, directory, "--format", "jsonl", *arguments)
        return [row["status"] for row in parse_json_lines(result.stdout)]

    assert get_statuses() == ["normal", "normal", "speed_out_of_range"]
    assert get_statuses("--speed", 1400) == ["normal", "anomalous", "anomalous"]
    (directory / "speeds.csv").unlink()
    assert get_statuses() == ["speed_unknown"] * 3


def test_check_shows_the_speeds_and_counts_a_speed_near_0_as_off(data):
    (report,) = check(data, "pump")
    assert [mode.speed_range for mode in report.operating_modes] == [(1400, 1400), (1500, 1500)]
    assert "  speeds from 1379 to 1522.5 are covered" in report.describe()
    assert report.stopped_seconds == 4
    assert not [*report.iter_signal_warnings()]


def test_a_recording_that_is_missing_from_the_table_is_an_error(data, tmp_path):
    directory = shutil.copytree(data, tmp_path / "pump")
    soundfile.write(directory / "099.wav", synthesize_at(1400, 99), SAMPLE_RATE)
    with pytest.raises(AsdEdgeError, match=r"1 of .* 25 recordings have no speed, .*099\.wav"):
        learn(directory, "pump", tmp_path / "pump.onnx")


def test_train_and_export_use_the_speeds(cli, data):
    assert cli("train", "--data", data, "--machine", "pump").exit_code == 0
    assert cli("export", "--machine", "pump", "--out", "pump.onnx").exit_code == 0
    (machine,) = json.loads(cli("info", "pump.onnx", "--json").stdout)["model"]["machines"].values()
    assert machine["speed_range"] == pytest.approx([1379, 1522.5])


def test_each_cross_validation_fold_has_every_speed(data):
    for fold in split_folds(scan(data, "pump"), 2):
        assert set(find_speeds([clip.path for clip in fold.train])) == {1400, 1500}


def test_explain_names_a_fault_between_speeds_and_no_change_of_speed(speed_scorer):
    samples = synthesize_at(1450, fault="whine")
    explanation = explain(speed_scorer, samples, sample_rate=SAMPLE_RATE, speed=1450)
    assert [difference.view for difference in explanation.differences] == ["tone"]


def test_explain_takes_the_speed_of_a_stopped_machine(cli, speed_model, data):
    result = cli("explain", speed_model, data / "022.wav")
    assert (result.exit_code, "speed_out_of_range" in result.stdout) == (1, True)


def test_enrolment_extends_the_range_and_needs_a_speed(speed_model, tmp_path):
    path, clips = shutil.copy(speed_model, tmp_path), [synthesize_at(1600, t) for t in (50, 51, 52)]
    with pytest.raises(AsdEdgeError, match="learnt with speeds, and array 0 has none"):
        enroll(path, "id_00", clips, sample_rate=SAMPLE_RATE, yes=True)
    enroll(path, "id_00", clips, sample_rate=SAMPLE_RATE, speed=1600, yes=True)
    scorer = Scorer(path, "cpu")
    assert [score_at(scorer, speed).status for speed in (1400, 1550, 1600)] == ["normal"] * 3
    assert score_at(scorer, 1500, audio_speed=1600).status == "anomalous"


def test_an_enrolled_standstill_does_not_extend_the_range(speed_model, tmp_path):
    path = shutil.copy(speed_model, tmp_path)
    background = np.random.default_rng(0).normal(0, 0.01, 2 * SAMPLE_RATE)
    enroll(path, "id_00", background, sample_rate=SAMPLE_RATE, speed=0.4, yes=True)
    assert Scorer(path, "cpu").get_speed_range() == pytest.approx((1379, 1522.5))


def test_one_enrolled_window_does_not_narrow_what_is_normal_at_its_speed(speed_model, tmp_path):
    path, quiet_clip = shutil.copy(speed_model, tmp_path), synthesize_at(1450, 50) / 2
    enroll(path, "id_00", quiet_clip, sample_rate=SAMPLE_RATE, speed=1450)
    assert score_at(Scorer(path, "cpu"), 1450, audio_speed=1470).status == "normal"


def test_a_marked_fault_is_guarded_at_its_speed(speed_model, tmp_path):
    path = shutil.copy(speed_model, tmp_path)
    fault, *similar = [synthesize_at(1500, take) for take in range(50, 55)]
    propose_marking(path, "id_00", fault, sample_rate=SAMPLE_RATE, speed=1400).apply()
    enroll(path, "id_00", similar[:2], sample_rate=SAMPLE_RATE, speed=1500)
    with pytest.raises(AsdEdgeError, match="array 0"):
        enroll(path, "id_00", similar[2:], sample_rate=SAMPLE_RATE, speed=1400, yes=True)


def test_more_speeds_than_slots_are_all_covered(tmp_path):
    speeds = np.geomspace(700, 1400, 12)
    directory = tmp_path / "pump"
    directory.mkdir()
    for take, speed in enumerate(speeds.repeat(2)):
        samples = synthesize_clip(take, speed=speed / 1000)
        soundfile.write(directory / f"{take}.wav", samples, SAMPLE_RATE)
    rows = [f"{take}.wav,{speed:.0f}" for take, speed in enumerate(speeds.repeat(2))]
    (directory / "speeds.csv").write_text("\n".join(["file,speed", *rows]))
    path = learn(directory, "pump", tmp_path / "pump.onnx")["pump"]
    assert read_model(path).machines["id_00"].stats.mode_count == 12
    scorer, test_speeds = Scorer(path, "cpu"), np.geomspace(700, 1400, 23)
    for fault, expected_status in ((None, "normal"), ("whine", "anomalous")):
        clips = [synthesize_clip(fault=fault, speed=speed / 1000) for speed in test_speeds]
        results = scorer.score_batch(clips, sample_rate=SAMPLE_RATE, speed=test_speeds)
        assert {result.status for result in results} == {expected_status}


@pytest.mark.parametrize(("low_hz", "high_hz"), [(40, 60), (100, 150)])
def test_clean_harmonics_may_cross_the_mains_and_alias_between_speeds(tmp_path, low_hz, high_hz):
    def synthesize_harmonics(hz, seed):
        rng, times = np.random.default_rng(seed), np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
        waves = [np.sin(2 * np.pi * (k * hz * times + rng.random())) / k for k in range(1, 13)]
        return sum(waves) / 10 + rng.normal(0, 0.003, len(times))

    (directory := tmp_path / "pump").mkdir()
    rows = ["file,speed"]
    for seed, hz in enumerate([low_hz, high_hz] * 12):
        soundfile.write(directory / f"{seed}.wav", synthesize_harmonics(hz, seed), SAMPLE_RATE)
        rows.append(f"{seed}.wav,{hz}")
    (directory / "speeds.csv").write_text("\n".join(rows))
    scorer = Scorer(learn(directory, "pump", tmp_path / "pump.onnx")["pump"], "cpu")
    speeds = np.geomspace(1.02 * low_hz, high_hz / 1.02, 14)
    clips = [synthesize_harmonics(hz, 99) for hz in speeds]
    results = scorer.score_batch(clips, sample_rate=SAMPLE_RATE, speed=speeds)
    assert {result.status for result in results} == {"normal"}


def test_one_recording_is_enough_for_another_speed(tmp_path):
    directory = write_recordings(tmp_path / "pump", [1400] * 20 + [1500])
    scorer = Scorer(learn(directory, "pump", tmp_path / "pump.onnx")["pump"], "cpu")
    assert [score_at(scorer, speed).status for speed in (1450, 1500)] == ["normal"] * 2


def test_a_model_without_speeds_ignores_them(scorer):
    options = {"audio": synthesize_clip(), "machine_id": "id_00", "sample_rate": SAMPLE_RATE}
    assert scorer.score(**options, speed=1450).score == scorer.score(**options).score


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.just(0) | st.floats(1e-3, 1e6), min_size=1, max_size=80))
def test_groups_partition_the_running_speeds_in_order(speeds):
    masks, values = group_by_speed(speeds), np.array(speeds)
    assert np.array_equal(sum(masks, np.zeros(len(speeds))), ~mask_standstills(speeds))
    assert np.all(np.diff([edge(values[m]) for m in masks for edge in (min, max)])[1::2] > 0)
    assert len(masks) <= 17


def learn_rig(real_data, tmp_path, training_speeds):
    """Return a scorer of `bearing_rig`, and each clip's speed. One speed is learnt without any."""
    paths = sorted((real_data / "speeds/bearing_rig").glob("*/*.flac"))
    speeds = dict(zip(paths, find_speeds(paths), strict=True))
    directory, rows = tmp_path / "rig", ["file,speed"]
    directory.mkdir()
    for path, speed in speeds.items():
        if path.parent.name == "healthy" and speed in training_speeds:
            shutil.copyfile(path, directory / path.name)
            rows.append(f"{path.name},{speed}")
    if len(training_speeds) > 1:
        (directory / "speeds.csv").write_text("\n".join(rows))
    return Scorer(learn(directory, "rig", tmp_path / "rig.onnx")["rig"], "cpu"), speeds


def test_a_real_rig_is_judged_at_a_speed_that_was_left_out(real_data, tmp_path):
    scorer, speeds = learn_rig(real_data, tmp_path, (800, 1200))
    paths = [path for path, speed in speeds.items() if speed == 1000]
    statuses = [result.status for result in scorer.score_batch(paths, speed=1000)]
    assert statuses == ["normal" if p.parent.name == "healthy" else "anomalous" for p in paths]
    path = next(p for p, speed in speeds.items() if (p.parent.name, speed) == ("healthy", 1200))
    differences = explain(scorer, path, speed=800, orders={"inner race": 4.95}).differences
    assert "faster, like the same machine" in str(differences[0])
    assert not any(difference.part for difference in differences)


def test_a_slower_real_rig_is_explained_without_speeds(real_data, tmp_path):
    scorer, speeds = learn_rig(real_data, tmp_path, (1200,))
    path = next(p for p, speed in speeds.items() if (p.parent.name, speed) == ("healthy", 800))
    assert "slower, like the same machine" in str(explain(scorer, path).differences[0])

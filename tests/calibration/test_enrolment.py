import shutil

import numpy as np
import pytest
import scipy.signal
import soundfile

from asd_edge import AsdEdgeError, Scorer, enroll, set_false_flag_rate
from asd_edge.export import export
from asd_edge.model_file.encoding import read_model
from asd_edge.training import train
from defect_helpers import DEFECTS, synthesize_tonal_audio
from helpers import SAMPLE_RATE, SMALL_XVECTOR_SETTINGS, synthesize_clip, synthesize_clips


def measure_flag_rate(path, machine_id, clips):
    results = Scorer(path, "cpu").score_batch(clips, machine_id, sample_rate=SAMPLE_RATE)
    return np.mean([result.status == "anomalous" for result in results])


def test_enroll_adds_a_machine_and_changes_nothing_else(model_copy, scorer):
    model_copy.chmod(0o640)
    enroll(model_copy, "Pumpe Süd", synthesize_clips("south"), sample_rate=SAMPLE_RATE)
    assert (
        measure_flag_rate(model_copy, "Pumpe Süd", synthesize_clips("south", range(200, 230)))
        <= 0.1
    )
    assert (
        measure_flag_rate(
            model_copy, "Pumpe Süd", synthesize_clips("south", range(200, 210), fault="rub")
        )
        == 1
    )

    after = Scorer(model_copy, "cpu")
    assert after.model.graph == scorer.model.graph  # The engine cache key depends only on it.
    for machine_id in scorer.machine_ids:
        expected = scorer.score(synthesize_clip(), machine_id, sample_rate=SAMPLE_RATE)
        assert after.score(synthesize_clip(), machine_id, sample_rate=SAMPLE_RATE) == expected
    assert model_copy.stat().st_mode & 0o777 == 0o640


def test_enroll_adds_a_speed_to_an_existing_machine_and_forget_resets_it(model_copy):
    slow, fast = (
        synthesize_clips("pump/id_00", range(200, 220), speed=speed) for speed in (1, 1.4)
    )
    assert measure_flag_rate(model_copy, "id_00", fast) == 1
    model = enroll(
        model_copy,
        "ID_00",
        synthesize_clips("pump/id_00", speed=1.4),
        sample_rate=SAMPLE_RATE,
        yes=True,
    )
    assert model.machines["id_00"].stats.window_count == 24 + 30
    assert measure_flag_rate(model_copy, "id_00", slow + fast) <= 0.1
    assert (
        measure_flag_rate(
            model_copy, "id_00", synthesize_clips("pump/id_00", range(200, 210), fault="rub")
        )
        == 1
    )

    enroll(
        model_copy,
        "id_00",
        synthesize_clips("pump/id_00", speed=1.4),
        sample_rate=SAMPLE_RATE,
        forget=True,
    )
    assert measure_flag_rate(model_copy, "id_00", slow) == 1


def test_one_clip_is_enough_for_an_existing_machine(model_copy):
    assert (
        enroll(model_copy, "id_00", synthesize_clip(), sample_rate=SAMPLE_RATE)
        .machines["id_00"]
        .stats.window_count
        == 25
    )


def test_anomalous_test_and_silent_clips_are_rejected(cli, fleet, model_copy, tmp_path):
    soundfile.write(tmp_path / "dead.wav", np.zeros(4 * SAMPLE_RATE), SAMPLE_RATE)
    result = cli("enroll", model_copy, "--id", "fan", fleet / "fan/id_00", "dead.wav")
    assert read_model(model_copy).machines["fan"].stats.window_count == 24
    assert result.stderr.count("marked as anomalous or as a test clip") == 12
    assert "dead.wav at 2 s: the signal is silent" in result.stderr
    for labelled_path in ("test/normal/0024.wav", "test/abnormal", "test/abnormal/0030-whine.wav"):
        assert (
            cli("enroll", model_copy, "--id", "fan", fleet / "fan/id_00" / labelled_path).exit_code
            == 1
        )


@pytest.mark.parametrize(
    ("machine_id", "clip_count", "message"),
    [("new", 5, r"has 10 s .* at least 40 s"), ("a\nb", 30, "cannot be a machine ID")],
)
def test_a_rejected_enrolment_leaves_the_model_unchanged(
    model_copy, machine_id, clip_count, message
):
    before = model_copy.read_bytes()
    with pytest.raises(AsdEdgeError, match=message):
        enroll(
            model_copy,
            machine_id,
            synthesize_clips("new", range(clip_count)),
            sample_rate=SAMPLE_RATE,
        )
    assert model_copy.read_bytes() == before


def test_enroll_raises_for_a_recipe_without_enrolment(two_machines, tmp_path):
    settings = SMALL_XVECTOR_SETTINGS | {"epochs": 1, "scoring": "softmax"}
    train(two_machines, "pump", "xvector", settings, work_dir=tmp_path)
    model = export("pump", out=tmp_path / "pump.onnx", work_dir=tmp_path)
    with pytest.raises(AsdEdgeError, match="cannot enrol"):
        enroll(model, "new", two_machines)


def test_the_false_flag_rate_changes_thresholds_and_not_scores(cli, model_copy, scorer):
    before = scorer.score(synthesize_clip(), "id_00", sample_rate=SAMPLE_RATE)
    assert cli("threshold", model_copy, "--false-flag-rate", "0.1%").exit_code == 0
    after = Scorer(model_copy, "cpu").score(synthesize_clip(), "id_00", sample_rate=SAMPLE_RATE)
    assert after.score == before.score
    assert after.threshold > before.threshold
    set_false_flag_rate(model_copy, 0.3)
    assert (
        0.1
        < measure_flag_rate(model_copy, "id_00", synthesize_clips("pump/id_00", range(200, 280)))
        < 0.55
    )


@pytest.mark.parametrize("machine_id", ["id_00", "new"])
def test_sensor_self_noise_is_rejected(model_copy, machine_id):
    hiss = np.random.default_rng(0).normal(0, 2e-4, 60 * SAMPLE_RATE)
    with pytest.raises(AsdEdgeError, match="like a dead microphone"):
        enroll(model_copy, machine_id, hiss, sample_rate=SAMPLE_RATE)


def test_a_subdirectory_of_an_anomalous_directory_is_rejected(model_copy, tmp_path):
    (tmp_path / "Abnormal/monday").mkdir(parents=True)
    soundfile.write(tmp_path / "Abnormal/monday/1.wav", synthesize_clip(fault="rub"), SAMPLE_RATE)
    with pytest.raises(AsdEdgeError, match="marked as anomalous"):
        enroll(model_copy, "id_00", tmp_path / "Abnormal/monday")


def test_duplicate_audio_counts_once(model_copy, fleet):
    before = model_copy.read_bytes()
    enroll(model_copy, "id_00", fleet / "pump/id_00/normal")
    assert model_copy.read_bytes() == before
    model = enroll(model_copy, "new", synthesize_clips("new") * 2, sample_rate=SAMPLE_RATE)
    assert model.machines["new"].stats.held_out_window_count == 30


def test_signal_bounds_are_per_machine_for_lowpassed_audio(model_copy):
    lowpassed = [
        scipy.signal.sosfilt(scipy.signal.butter(6, 0.3, output="sos"), c)
        for c in synthesize_clips("dull")
    ]
    enroll(model_copy, "dull", lowpassed[1:], sample_rate=SAMPLE_RATE)
    results = Scorer(model_copy, "cpu").score_batch(
        lowpassed[:1] * 2, ["dull", "id_00"], sample_rate=SAMPLE_RATE
    )
    assert [result.status for result in results] == ["normal", "narrowband"]


def test_an_export_keeps_the_rate_of_the_model_that_it_replaces(model_copy, work_dir):
    set_false_flag_rate(model_copy, np.float32(0.125))
    assert (
        read_model(export("pump", out=model_copy, work_dir=work_dir)).calibration.false_flag_rate
        == 0.125
    )


def test_one_clip_at_another_speed_leaves_existing_modes_unchanged(model_copy, scorer):
    enroll(model_copy, "id_00", synthesize_clip(speed=1.4), sample_rate=SAMPLE_RATE, yes=True)
    assert (
        measure_flag_rate(
            model_copy, "id_00", synthesize_clips("pump/id_00", range(200, 210), speed=1.4)
        )
        <= 0.2
    )
    before, after = (
        model_scorer.score(synthesize_clip(), "id_00", sample_rate=SAMPLE_RATE)
        for model_scorer in (scorer, Scorer(model_copy, "cpu"))
    )
    assert after.score == pytest.approx(before.score, abs=1e-3)
    assert (
        measure_flag_rate(
            model_copy, "id_00", synthesize_clips("pump/id_00", range(200, 210), fault="rub")
        )
        == 1
    )


@pytest.mark.parametrize("forget", [False, True])
def test_an_outlier_clip_does_not_shift_the_mode_mean(model_copy, tmp_path, forget):
    normal_clips, other_path = (
        synthesize_clips("pump/id_00"),
        shutil.copy(model_copy, tmp_path / "other.onnx"),
    )
    clean_stats, mixed_stats = (
        enroll(path, "id_00", clips, sample_rate=SAMPLE_RATE, forget=forget).machines["id_00"].stats
        for path, clips in [
            (model_copy, normal_clips),
            (other_path, [*normal_clips, synthesize_clip(1, speed=1.4)]),
        ]
    )
    np.testing.assert_allclose(
        mixed_stats.arrays["mean.0"], clean_stats.arrays["mean.0"], atol=1e-4
    )


@pytest.mark.parametrize("machine_id", ["id_00", "new"])
def test_a_window_with_a_long_dropout_is_rejected(model_copy, caplog, machine_id):
    clips = synthesize_clips("pump/id_00")
    clips[3][-7000:-2000] = 0
    enroll(model_copy, machine_id, clips, sample_rate=SAMPLE_RATE)
    assert caplog.messages == ["left out array 3 at 0 s: the signal drops out"]


def test_a_machine_with_digital_silence_in_every_window_is_still_scored(model_copy):
    clips = synthesize_clips("gated")
    for clip in clips:
        clip[:3000] = 0
    enroll(model_copy, "gated", clips[1:], sample_rate=SAMPLE_RATE)
    assert (
        Scorer(model_copy, "cpu")
        .score(clips[0], "gated", sample_rate=SAMPLE_RATE)
        .status.is_verdict
    )


def test_a_single_mode_model_rejects_audio_of_another_machine(two_machines, tmp_path):
    train(
        two_machines, "pump", "xvector", SMALL_XVECTOR_SETTINGS | {"epochs": 1}, work_dir=tmp_path
    )
    model = export("pump", out=tmp_path / "pump.onnx", work_dir=tmp_path)
    with pytest.raises(AsdEdgeError, match="would hide faults"):
        enroll(
            model,
            "id_00",
            synthesize_clip(seconds=10, machine="fan/id_00"),
            sample_rate=SAMPLE_RATE,
            yes=True,
        )


def test_a_warning_about_enrolled_audio_names_the_machine(tonal_model_path, tmp_path, caplog):
    clips = [DEFECTS["held"][1](synthesize_tonal_audio(seed, 1)) for seed in range(100, 148)]
    path = shutil.copy(tonal_model_path, tmp_path)
    enroll(path, "west", [clip[:SAMPLE_RATE] for clip in clips], sample_rate=SAMPLE_RATE, yes=True)
    assert "west: concealed short dropouts" in caplog.text

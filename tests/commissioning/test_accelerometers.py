"""Models of accelerometers: physical units, gravity and low sample rates."""

import numpy as np
import onnxruntime
import pytest
import soundfile
import soxr

from asd_edge import Scorer, check, enroll, learn
from asd_edge.audio.samples import AudioFormat
from asd_edge.calibration.full_scale import choose_full_scale
from asd_edge.calibration.sample_rate import accept_source_rate, floor_to_supported_rate
from asd_edge.errors import AudioError, ConfigError
from asd_edge.model_file.encoding import read_model
from helpers import SAMPLE_RATE, parse_json_lines, synthesize_clip

RATE, GRAVITY = 3200, 9.81


def synthesize_vibration(take, gain=1, seconds=2, rate=RATE):
    """Return samples in m/s², with gravity and an RMS of about 0.15 times `gain`."""
    clip = synthesize_clip(take, seconds + 0.001)  # A few samples more than a window.
    return GRAVITY + 5 * gain * soxr.resample(clip, SAMPLE_RATE, rate)


def write_recordings(directory, gain=1):
    (directory / "pump").mkdir(parents=True)
    for take in range(22):
        samples = synthesize_vibration(take, gain)
        soundfile.write(directory / f"pump/{take:02}.wav", samples, RATE, "FLOAT")
    return directory


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_recordings(tmp_path_factory.mktemp("vibration"))


@pytest.fixture(scope="module")
def vibration_model(data, tmp_path_factory):
    return learn(data, out=tmp_path_factory.mktemp("model") / "pump.onnx")["pump"]


@pytest.fixture(scope="module")
def vibration_scorer(vibration_model):
    return Scorer(vibration_model, "cpu")


def test_statuses_in_physical_units_at_a_low_rate(vibration_scorer):
    def get_status(samples):
        return vibration_scorer.score(samples, sample_rate=RATE).status

    assert [get_status(synthesize_vibration(take)) for take in range(100, 105)].count("normal") >= 4
    assert get_status(synthesize_vibration(100, gain=60)) == "anomalous"  # An RMS of about 1 g.
    saturated = synthesize_vibration(100, gain=200, rate=8000).clip(-20, 20)
    assert vibration_scorer.score(saturated, sample_rate=8000).status == "clipped"
    assert vibration_scorer.score(np.full(16_000, GRAVITY), sample_rate=8000).status == "constant"
    with pytest.raises(AudioError, match="bandwidth is too low"):
        vibration_scorer.score(synthesize_vibration(100, rate=1600), sample_rate=1600)


def test_severe_impacts_are_anomalous_at_the_least_headroom(tmp_path):
    def synthesize_normal(take):
        samples = synthesize_vibration(take, rate=8000)
        return (samples - samples.mean()) / samples.std() / 130  # Just under a power of two.

    for take in range(22):
        np.savez(tmp_path / f"{take:02}.npz", accel=synthesize_normal(take), fs=8000)
    scorer = Scorer(learn(tmp_path, "pump", tmp_path / "pump.onnx")["pump"], "cpu")
    samples = synthesize_normal(100)
    indices = np.arange(len(samples))
    impacts = np.exp(-(indices % 163) / 8) * np.sin(2 * indices)
    samples += 40 * samples.std() * impacts / impacts.std()
    assert scorer.score(samples, sample_rate=8000).status == "anomalous"


def test_check_blames_neither_the_gain_nor_the_bandwidth(data):
    (report,) = check(data)
    assert (report.seconds, report.duplicates) == (44, [])
    assert not [warning for warning in report.warnings if "gain" in warning or "ends at" in warning]


def test_a_frozen_model_takes_the_same_unit(cli, vibration_model, vibration_scorer):
    assert cli("freeze", vibration_model, "--id", "id_00", "--out", "frozen.onnx").exit_code == 0
    samples = synthesize_vibration(100, gain=20, rate=8000)[:16_000]
    session = onnxruntime.InferenceSession("frozen.onnx")
    score, error_code = session.run(["score", "error_code"], {"audio": samples[None]})
    expected = vibration_scorer.score_raw_windows([samples], ["id_00"])[0].score
    assert (score[0], error_code[0]) == (pytest.approx(expected, abs=1e-2), 0)


def test_learning_again_keeps_the_full_scale_of_an_enrolled_model(vibration_model, tmp_path):
    (path := tmp_path / "pump.onnx").write_bytes(vibration_model.read_bytes())
    enroll(path, "id_00", synthesize_vibration(50), sample_rate=RATE, yes=True)
    learn(write_recordings(tmp_path / "louder", gain=8), out=path)
    model = read_model(path)
    assert model.spec.full_scale == read_model(vibration_model).spec.full_scale
    assert model.enrolled_ids == ("id_00",)


def test_learning_in_place_from_a_live_accelerometer(cli, tmp_path):
    (tmp_path / "gateway.toml").write_text(
        'state_dir = "state"\n[[machine]]\nid = "north"\nlearn = "40s"\nsource = "-"\n'
        f'rate = {RATE}\nsample_format = "FLOAT_LE"\nfull_scale = 64\n'
    )
    samples = synthesize_vibration(0, seconds=41).astype("<f4")
    result = cli("watch", "--config", "gateway.toml", input=samples.tobytes())
    assert result.exit_code == 0, result.output
    assert parse_json_lines(result.stdout)[0]["status"] == "learning"
    scorer = Scorer(tmp_path / "state/models/north.onnx", "cpu")
    assert scorer.score(samples[: 10 * RATE], sample_rate=RATE).status == "normal"


@pytest.mark.parametrize(
    ("name", "subtype", "rms", "offset", "expected"),
    [
        ("pcm.wav", "PCM_16", 0.1, 0, 1),
        ("g.wav", "FLOAT", 0.1, 0, 32),
        ("gravity.wav", "FLOAT", 0.001, 1, 8),
        ("quiet.wav", "FLOAT", 1e-4, 0, 1),
        ("volts.npz", None, 1e-4, 0, 2**-5),
        ("counts.npz", None, 300, 0, 2**17),
    ],
)
def test_choose_full_scale(tmp_path, name, subtype, rms, offset, expected):
    path, audio_format = tmp_path / name, AudioFormat(RATE, RATE)
    samples = np.random.default_rng(0).normal(offset, rms, RATE)
    soundfile.write(path, samples, RATE, subtype) if subtype else np.savez(path, x=samples, fs=RATE)
    assert choose_full_scale([path, tmp_path / "missing.wav"], audio_format) == expected
    assert choose_full_scale([path], audio_format, 3) == 3
    with pytest.raises(ConfigError, match="full_scale must be between"):
        choose_full_scale([path], audio_format, float("nan"))


@pytest.mark.parametrize(
    ("source_rate", "model_rate", "min_rate"),
    [(500, 8000, 900), (1000, 8000, 900), (6667, 8000, 6000), (19_998, 20_000, 18_000)],
)
def test_the_rates_of_a_model(source_rate, model_rate, min_rate):
    assert floor_to_supported_rate(source_rate) == model_rate
    audio_format = AudioFormat(model_rate, round(0.9 * model_rate))
    assert accept_source_rate(audio_format, source_rate).min_sample_rate == min_rate

"""`compact` in wind, with a missing line, a faint bearing or a fault in its training audio."""

import numpy as np
import pytest
import soundfile
import soxr
from changes import add_faint_bearing_fault, add_wind

from asd_edge import Scorer, Stream, enroll, learn
from asd_edge.gateway.explanation import explain
from helpers import SAMPLE_RATE, synthesize_clip

BELT_HZ = 43


def add_line(samples, frequency_hz, level_db):
    tone = np.sin(2 * np.pi * frequency_hz * np.arange(len(samples)) / SAMPLE_RATE)
    return samples + tone * 2**0.5 * samples.std() * 10 ** (level_db / 20)


def synthesize_belt_drive(take, **options):
    """Return 10 s of the synthetic pump, with a line at `BELT_HZ`."""
    return add_line(synthesize_clip(take, 10, **options), BELT_HZ, -15)


def add_gusts(samples, seed, level_db, high_pass_hz=0):
    """Add wind, as recorded through a second-order high-pass at `high_pass_hz`."""
    wind = add_wind(samples, SAMPLE_RATE, np.random.default_rng(seed), level_db) - samples
    frequencies_hz = np.fft.rfftfreq(len(wind), 1 / SAMPLE_RATE) + 1e-3
    response = (1 + (high_pass_hz / frequencies_hz) ** 4) ** -0.5
    filtered = np.fft.irfft(np.fft.rfft(wind) * response)
    return samples + filtered * wind.std() / filtered.std()


def learn_model(directory, clips, sample_rate=SAMPLE_RATE):
    """Write each of `clips` to `directory`/pump, and return the path of their model."""
    (directory / "pump").mkdir()
    for index, clip in enumerate(clips):
        soundfile.write(directory / "pump" / f"{index:03}.wav", clip, sample_rate, "PCM_24")
    return learn(directory, out=directory / "pump.onnx")["pump"]


def get_status(scorer, samples, sample_rate=SAMPLE_RATE):
    return scorer.score(samples, sample_rate=sample_rate).status


@pytest.fixture(scope="module")
def belt_scorer(tmp_path_factory):
    clips = map(synthesize_belt_drive, range(10))
    return Scorer(learn_model(tmp_path_factory.mktemp("belt"), clips), "cpu")


@pytest.mark.parametrize("high_pass_hz", [0, 40])
def test_wind_is_not_flagged(belt_scorer, high_pass_hz):
    clips = [add_gusts(synthesize_belt_drive(100), seed, -12, high_pass_hz) for seed in range(8)]
    assert {get_status(belt_scorer, clip) for clip in clips} == {"normal"}


def test_single_gusts_in_calm_windows_raise_no_alarm(belt_scorer):
    samples = synthesize_belt_drive(100)
    gain = np.pad(2 * np.hanning(4 * SAMPLE_RATE), (0, 6 * SAMPLE_RATE))
    clips = [samples + gain * (add_gusts(samples, seed, -9) - samples) for seed in range(30)]
    readings = Stream(belt_scorer, sample_rate=SAMPLE_RATE).feed(np.concatenate(clips))
    assert len(readings) == len(clips)
    assert not any(reading.alarm for reading in readings)


def test_a_missing_line_is_flagged_and_explained(belt_scorer):
    samples = synthesize_clip(100, 10)
    assert get_status(belt_scorer, samples) == "anomalous"
    difference = explain(belt_scorer, samples, sample_rate=SAMPLE_RATE).differences[0]
    assert difference.view == "missing_line"
    assert difference.peak_hz == pytest.approx(BELT_HZ, rel=0.15)
    assert "is gone" in str(difference)


@pytest.mark.parametrize(
    ("gain_db", "speed", "expected"),
    [(5, 1, "normal"), (-5, 1, "normal"), (-5, 1.2, "anomalous"), (-7, 1.2, "unheard")],
)
def test_a_drift_in_gain_of_5_db_changes_no_status(belt_scorer, gain_db, speed, expected):
    mean_rms = np.mean([synthesize_belt_drive(take).std() for take in range(10)])
    samples = synthesize_belt_drive(100, speed=speed)
    samples *= mean_rms / samples.std() * 10 ** (gain_db / 20)
    assert get_status(belt_scorer, samples) == expected


def test_a_mode_that_was_learnt_in_wind_does_not_mask_a_new_line(tmp_path):
    windless = [synthesize_belt_drive(take, speed=1.2) for take in range(5)]
    windy = [add_gusts(synthesize_belt_drive(take), take, -3) for take in range(5, 10)]
    scorer = Scorer(learn_model(tmp_path, windless + windy), "cpu")
    samples = synthesize_belt_drive(100)
    assert get_status(scorer, samples) == "normal"
    assert get_status(scorer, add_line(samples, 19, -20)) == "anomalous"


def test_one_faulty_run_is_rejected_and_reported_and_can_be_enrolled(tmp_path, caplog):
    clips = [synthesize_clip(take) for take in range(40)]
    clips[20:22] = [add_line(clip, 3100, -20) for clip in clips[20:22]]
    path, fault = learn_model(tmp_path, clips), add_line(synthesize_clip(100), 3100, -20)
    rejections = [message for message in caplog.messages if message.startswith("left out")]
    assert len(rejections) == 2
    assert "020.wav" in rejections[0]
    assert "021.wav" in rejections[1]
    assert get_status(Scorer(path, "cpu"), fault) == "anomalous"

    enroll(path, "id_00", sorted(tmp_path.glob("pump/02[01].wav")), yes=True)
    assert get_status(Scorer(path, "cpu"), fault) == "normal"


@pytest.mark.parametrize(
    ("sample_rate", "resonances_hz"), [(16_000, (2150, 3300, 5000)), (48_000, (2150, 5000, 11_000))]
)
def test_a_faint_bearing_is_found_between_envelope_bands(tmp_path, sample_rate, resonances_hz):
    rng = np.random.default_rng(0)

    def record(take):
        samples = soxr.resample(synthesize_clip(take), SAMPLE_RATE, sample_rate)
        return samples + 0.3 * samples.std() * rng.standard_normal(len(samples))

    scorer = Scorer(learn_model(tmp_path, map(record, range(24)), sample_rate), "cpu")
    samples = record(100)
    assert get_status(scorer, samples, sample_rate) == "normal"
    statuses = {
        hz: get_status(scorer, add_faint_bearing_fault(samples, sample_rate, rng, hz), sample_rate)
        for hz in resonances_hz
    }
    assert statuses == dict.fromkeys(resonances_hz, "anomalous")


def test_a_background_tone_beside_a_line_is_learnt(real_data, tmp_path):
    paths = sorted((real_data / "trial/slider/healthy").glob("*.flac"))
    samples = np.concatenate([soundfile.read(path)[0] for path in paths])
    (tmp_path / "slider").mkdir()
    for index, clip in enumerate(np.split(samples[: 120 * SAMPLE_RATE], 12)):
        soundfile.write(tmp_path / f"slider/{index:02}.wav", clip, SAMPLE_RATE)
    scorer = Scorer(learn(tmp_path / "slider", "slider", tmp_path / "m.onnx")["slider"], "cpu")
    assert scorer.model.machines["id_00"].stats.window_count == 12


def test_a_real_misfire_inside_one_long_recording_is_not_learnt(real_data, tmp_path):
    healthy_paths, faulty_paths = (
        sorted((real_data / "trial/car_1" / split).glob("*.flac"))
        for split in ("healthy", "faulty")
    )
    samples = np.concatenate([soundfile.read(path)[0] for path in healthy_paths[:3]])
    misfire, rate = soundfile.read(faulty_paths[0])
    (tmp_path / "car").mkdir()
    mixed = np.insert(samples, int(0.7 * len(samples)), misfire[: 25 * rate])
    soundfile.write(tmp_path / "car/long.wav", mixed, rate)
    scorer = Scorer(learn(tmp_path / "car", "car", tmp_path / "car.onnx")["car"], "cpu")
    assert {result.status for result in scorer.score_windows(faulty_paths[1])} == {"anomalous"}


@pytest.mark.parametrize("machine", ["fan/id_06", "pump/id_00"])
def test_enrolling_another_speed_keeps_real_faults_detected(real_data, tmp_path, machine):
    machine_type, machine_id = machine.split("/")
    path = learn(real_data / "mimii16" / machine_type, machine_type, tmp_path / "m.onnx")[
        machine_type
    ]
    normal_paths, fault_paths = (
        sorted((real_data / "mimii16" / machine / label).glob("*"))
        for label in ("normal", "abnormal")
    )

    def count_detections():
        return sum(
            r.status == "anomalous" for r in Scorer(path).score_batch(fault_paths, machine_id)
        )

    count_before = count_detections()
    faster_clips = [
        np.resize(soxr.resample(soundfile.read(clip)[0], 1.1, 1), 10 * SAMPLE_RATE)
        for clip in normal_paths[2:8]
    ]
    enroll(path, machine_id, faster_clips, sample_rate=SAMPLE_RATE, yes=True)
    assert count_detections() >= count_before - 1 >= 2

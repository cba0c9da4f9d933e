import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from matplotlib.image import imread

from asd_edge import Scorer, enroll
from asd_edge.gateway.explanation import explain
from helpers import SAMPLE_RATE, synthesize_clip


def synthesize_tone(hz, start, end, seconds=10, level=0.03):
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    return level * np.sin(2 * np.pi * hz * time) * ((start <= time) & (time < end))


def find_differences(scorer, samples):
    return explain(scorer, samples, "id_00", sample_rate=SAMPLE_RATE).differences


def test_a_3_khz_tone_from_second_4_to_6_is_reported_and_plotted(cli, model_path):
    soundfile.write(
        "$x^$ clip.wav", synthesize_clip(seconds=10) + synthesize_tone(3000, 4, 6), SAMPLE_RATE
    )
    result = cli("explain", model_path, "$x^$ clip.wav", "--id", "id_00")
    match = re.search(
        r"1\. a new tone at 3,000 Hz, (\d+) dB.* ([\d.]+) to ([\d.]+) s", result.stdout
    )
    db, start, end = map(float, match.groups())
    assert db > 10
    assert "2. " not in result.stdout
    assert (start, end) == pytest.approx((4, 6), abs=0.15)
    assert imread("$x^$ clip-explained.png")[..., :3].std() > 0.1


def test_a_tone_ten_times_as_strong_is_20_db_louder(scorer):
    weak, strong = (
        find_differences(
            scorer, synthesize_clip(seconds=10) + synthesize_tone(3000, 4, 6, level=level)
        )[0]
        for level in (0.05, 0.5)
    )
    assert strong.db - weak.db == pytest.approx(20, abs=1)


def test_steady_and_transient_tones_are_distinguished(scorer):
    samples = (
        synthesize_clip(seconds=9.3)
        + synthesize_tone(5000, 0, 10, 9.3)
        + synthesize_tone(1500, 8.2, 9, 9.3)
    )
    brief, steady = sorted(
        find_differences(scorer, samples), key=lambda difference: difference.peak_hz
    )
    assert (steady.throughout, brief.throughout) == (True, False)
    assert (steady.peak_hz, brief.peak_hz) == pytest.approx((5000, 1500), rel=0.04)
    assert (brief.start, brief.end) == pytest.approx((8.2, 9), abs=0.15)


def test_an_attenuated_band_is_reported_as_quieter(scorer):
    spectrum = np.fft.rfft(synthesize_clip())
    spectrum[2 * 2000 : 2 * 2600] /= 10
    missing = find_differences(scorer, np.fft.irfft(spectrum))[0]
    assert missing.db == pytest.approx(-20, abs=3)
    assert (missing.low_hz, missing.high_hz) == pytest.approx((2000, 2600), abs=150)


def test_a_normal_clip_has_no_differences(scorer):
    assert not any(
        find_differences(scorer, synthesize_clip(clip_index)) for clip_index in range(100, 110)
    )


def synthesize_impacts(rate_hz, ring_hz):
    seconds_since_impact = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE % (1 / rate_hz)
    return (
        0.05
        * np.exp(-seconds_since_impact * 1000)
        * np.sin(2 * np.pi * ring_hz * seconds_since_impact)
    )


def synthesize_hiss(hz):
    noise = np.fft.rfft(np.random.default_rng(0).normal(0, 0.015, 2 * SAMPLE_RATE))
    return np.fft.irfft(noise * (np.arange(len(noise)) > 2 * hz))


@pytest.mark.parametrize(
    ("samples", "expected_pattern"),
    [
        (
            synthesize_clip() + synthesize_impacts(87, 4500),
            r"impacts 87 times a second, at [34][.\d]* to [456][.\d]* kHz",
        ),
        (
            synthesize_clip() * (1 + 20 * synthesize_tone(23, 0, 2, seconds=2)),
            "the whole sound pulses 23 times a second",
        ),
        (
            synthesize_clip() + synthesize_hiss(5000),
            r"hiss or rubbing at [45][.\d]* to [67][.\d]* kHz, .* louder",
        ),
        (
            soxr.resample(synthesize_clip(seconds=2.5), 1.25, 1),
            "2[456]% faster, like the same machine at another speed",
        ),
        (synthesize_clip() / 4, "1[123] dB quieter overall"),
    ],
    ids=["impacts", "wobble", "hiss", "speed", "level"],
)
def test_each_fault_type_gives_one_cause(scorer, samples, expected_pattern):
    (cause,) = find_differences(scorer, samples)
    assert re.fullmatch(expected_pattern, str(cause))


def test_one_knock_in_another_band_does_not_hide_the_rate_of_impacts(scorer):
    knock = synthesize_tone(600, 0.9, 0.92, seconds=2, level=0.3)
    causes = find_differences(scorer, synthesize_clip() + synthesize_impacts(87, 4500) + knock)
    assert any("impacts 87 times a second" in str(cause) for cause in causes)


@pytest.mark.parametrize(("impact_rate_hz", "expected_rates"), [(87, ["13", "87"]), (13, ["13"])])
def test_periodic_impacts_in_two_bands_give_one_cause_per_rate(
    scorer, impact_rate_hz, expected_rates
):
    seconds = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE % (1 / 13)
    envelope = 0.3 * np.exp(-100 * seconds) * (1 - np.exp(-1000 * seconds))
    knocks = envelope * np.sin(2 * np.pi * 600 * seconds)
    samples = synthesize_clip() + knocks + synthesize_impacts(impact_rate_hz, 4500)
    text = "\n".join(map(str, find_differences(scorer, samples)))
    assert re.findall(r"impacts (\S+) times a second", text) == expected_rates


def test_a_version_1_model_reports_the_band(format_v1_directory):
    (difference, *_) = find_differences(
        Scorer(format_v1_directory / "model.onnx", "cpu"), synthesize_clip(seconds=1, fault="rub")
    )
    assert re.fullmatch(r"\d+ dB louder at .* kHz", str(difference))


def test_a_tone_in_real_factory_noise_is_reported(real_data, model_copy):
    normal = sorted((real_data / "mimii16/slider/id_02/normal").iterdir())
    enroll(model_copy, "slider", normal[1:])
    samples, _ = soundfile.read(normal[0])
    samples += synthesize_tone(3000, 4, 6, level=samples.std())
    differences = explain(
        Scorer(model_copy, "cpu"), samples, "slider", sample_rate=SAMPLE_RATE
    ).differences
    times = [(d.start, d.end) for d in differences if d.peak_hz == pytest.approx(3000, abs=100)]
    assert times == [pytest.approx((4, 6), abs=0.15)]


def test_a_long_recording_is_explained_at_its_worst_window(scorer):
    samples = synthesize_clip(seconds=70) + synthesize_tone(3000, 64.4, 65.8, seconds=70, level=0.3)
    difference = find_differences(scorer, samples)[0]
    assert (difference.start, difference.end) == pytest.approx((64.4, 65.8), abs=0.15)


def test_a_dead_microphone_is_not_explained_as_a_quiet_machine(cli, model_path):
    soundfile.write("dead.wav", np.zeros(2 * SAMPLE_RATE), SAMPLE_RATE)
    result = cli("explain", model_path, "dead.wav", "--id", "id_00", "--json", "--out", "a.svg")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["status"], report["differences"]) == (1, "silent", [])


def test_the_error_for_an_unreadable_clip_has_its_path(cli, model_path):
    result = cli("explain", model_path, "missing.wav", "--id", "id_00")
    assert (result.exit_code, "missing.wav: cannot read" in result.stderr) == (1, True)


def test_explain_prints_the_causes_without_matplotlib(cli, model_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    soundfile.write(
        "clip.wav", synthesize_clip() + synthesize_tone(3000, 0, 2, seconds=2), SAMPLE_RATE
    )
    result = cli("explain", model_path, "clip.wav", "--id", "id_00")
    assert (result.exit_code, list(Path().glob("*.png"))) == (0, [])
    assert "a new tone" in result.stdout
    assert "extra `plot`" in result.stderr


def test_out_cannot_overwrite_the_recording(cli, model_path):
    soundfile.write("clip.wav", synthesize_clip(), SAMPLE_RATE)
    result = cli("explain", model_path, "clip.wav", "--id", "id_00", "--out", "clip.wav")
    assert (result.exit_code, soundfile.info("clip.wav").frames) == (1, 2 * SAMPLE_RATE)


def test_a_dropout_in_a_clip_does_not_hide_its_fault(scorer):
    samples = synthesize_clip(seconds=6) + synthesize_tone(3000, 4.4, 5.8, seconds=6, level=0.3)
    samples[: 2 * SAMPLE_RATE] = 0
    difference = find_differences(scorer, samples)[0]
    assert (difference.start, difference.end) == pytest.approx((4.4, 5.8), abs=0.15)

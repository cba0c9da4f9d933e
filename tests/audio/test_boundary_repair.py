"""Recorder artefacts are repaired at the boundaries of a clip, and reported anywhere else."""

import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr

from asd_edge import Status, Stream
from asd_edge.audio.boundary_repair import pad_to_window, repair_onset
from asd_edge.audio.files import read_file_blocks, read_span
from helpers import SAMPLE_RATE, synthesize_clip

TIMES = np.arange(2 * SAMPLE_RATE, dtype=np.float32) / SAMPLE_RATE


def zero_start(audio, seconds=0.2):
    return np.where(seconds > TIMES, 0, audio)


def make_decay(amplitude=0.5, decay_seconds=0.1):
    return amplitude * np.exp(-TIMES / decay_seconds)


def make_dither():
    return np.random.default_rng(0).integers(-1, 2, len(TIMES)).astype(np.float32) / 2**15


def repair_in_blocks(audio):
    return np.concatenate([*repair_onset(np.array_split(audio, 7), SAMPLE_RATE)])


RECORDER_ARTEFACTS = {
    "one sample short": lambda audio: audio[:-1],
    "a buffer short": lambda audio: audio[:-1024],
    "zeros in place of the start": zero_start,
    "zeros before the start": lambda audio: np.pad(audio, (SAMPLE_RATE // 5, 0)),
    "dithered zeros": lambda audio: zero_start(audio) + make_dither(),
    "zeros, and short": lambda audio: zero_start(audio)[:-500],
    "zeros in place of the end": lambda audio: zero_start(audio[::-1], 0.15)[::-1],
    "zeros after the end": lambda audio: np.pad(audio, (0, SAMPLE_RATE // 5)),
    "zeros at both ends": lambda audio: zero_start(zero_start(audio)[::-1], 0.1)[::-1],
    "a DC transient": lambda audio: audio + make_decay(),
    "a quick negative DC transient": lambda audio: audio + make_decay(-0.6, 0.03),
    "a slow DC transient": lambda audio: audio + make_decay(0.4, 0.7),
    "a DC transient that overshoots": lambda audio: (
        audio + make_decay(0.8, 0.08) - make_decay(0.3, 0.2)
    ),
    "a DC transient that saturates": lambda audio: np.minimum(audio + make_decay(3), 1),
    "zeros, then a DC transient": lambda audio: zero_start(audio + make_decay(0.5 * np.e**2)),
}


@pytest.mark.parametrize("artefact", RECORDER_ARTEFACTS)
def test_a_boundary_artefact_does_not_change_the_verdict(scorer, artefact):
    for audio in (synthesize_clip(101), synthesize_clip(102), synthesize_clip(fault="whine")):
        expected = scorer.score(audio, "id_00", sample_rate=SAMPLE_RATE)
        result = scorer.score(RECORDER_ARTEFACTS[artefact](audio), "id_00", sample_rate=SAMPLE_RATE)
        assert result.status == expected.status
        assert result.score == pytest.approx(expected.score, abs=1, rel=0.1)


@pytest.mark.parametrize(
    ("start_seconds", "stop_seconds"), [(0, 0.7), (0.05, 0.25), (0.9, 1.1), (1.75, 1.95), (1.3, 2)]
)
def test_a_dropout_has_the_status_silent(scorer, start_seconds, stop_seconds):
    audio = np.where((start_seconds <= TIMES) & (stop_seconds > TIMES), 0, synthesize_clip())
    assert scorer.score(audio, "id_00", sample_rate=SAMPLE_RATE).status is Status.SILENT


def test_a_dropout_at_the_start_of_a_later_window_has_the_status_silent(scorer):
    audio = np.concatenate([synthesize_clip(), zero_start(synthesize_clip(101))])
    results = list(scorer.score_windows(audio, "id_00", sample_rate=SAMPLE_RATE))
    assert results[1].status is Status.SILENT
    assert Stream(scorer, "id_00", sample_rate=SAMPLE_RATE).feed(audio)[1].status is Status.SILENT


@pytest.mark.parametrize("frequency_hz", [40, 300, 1500])
@pytest.mark.parametrize("decay_seconds", [0.005, 0.05])
def test_an_impact_at_sample_zero_is_not_repaired(frequency_hz, decay_seconds):
    audio = synthesize_clip() + make_decay(0.7, decay_seconds) * np.cos(
        2 * np.pi * frequency_hz * TIMES
    )
    np.testing.assert_array_equal(repair_in_blocks(audio), audio)


def test_an_impact_in_near_silence_is_not_repaired():
    audio = make_dither() + np.roll(
        make_decay(0.5, 0.005) * np.sin(2 * np.pi * 800 * TIMES), SAMPLE_RATE // 5
    )
    np.testing.assert_array_equal(repair_in_blocks(audio), audio)


def test_a_slow_dc_transient_is_removed_completely():
    audio = synthesize_clip(seconds=10)
    repaired = repair_in_blocks(
        audio + 0.5 * np.exp(-np.arange(len(audio), dtype=np.float32) / SAMPLE_RATE)
    )
    np.testing.assert_allclose(repaired[SAMPLE_RATE // 20 :], audio[SAMPLE_RATE // 20 :], atol=0.01)


def test_an_impact_during_a_dc_transient_is_preserved():
    impact = np.roll(make_decay(0.3, 0.005) * np.sin(2 * np.pi * 800 * TIMES), SAMPLE_RATE // 10)
    repaired = repair_in_blocks(synthesize_clip() + impact + make_decay())
    np.testing.assert_allclose(
        repaired[SAMPLE_RATE // 20 :], (synthesize_clip() + impact)[SAMPLE_RATE // 20 :], atol=0.01
    )


@pytest.mark.parametrize("gain", [1, 0.001])
def test_clean_audio_is_unchanged(gain):
    for seed in range(100, 130):
        audio = gain * synthesize_clip(seed) + 0.1 * (seed % 2)
        np.testing.assert_array_equal(repair_in_blocks(audio), audio)


def test_padding_adds_no_click_and_no_repetition():
    tone = np.sin(2 * np.pi * 123 * TIMES) / 2
    padded = pad_to_window(tone[:-1000], len(tone), SAMPLE_RATE)
    assert np.abs(np.diff(padded, 2)).max() < 2 * np.abs(np.diff(tone, 2)).max()
    noise = np.random.default_rng(0).normal(size=len(tone)).astype(np.float32)
    padded = pad_to_window(noise[:-1000], len(noise), SAMPLE_RATE)
    assert np.correlate(padded[:-1000], padded[-500:]).max() < 0.5 * 500


def test_read_span_and_read_file_blocks_repair_the_onset_identically(scorer, tmp_path):
    path, audio_format = tmp_path / "a.wav", scorer.audio_format
    soundfile.write(
        path,
        np.pad(soxr.resample(synthesize_clip(seconds=3), SAMPLE_RATE, 48_000), (9600, 0)),
        48_000,
    )
    decoded = np.concatenate([*read_file_blocks(path, audio_format)])
    assert decoded[:1000].std() > decoded.std() / 2
    for start in (0, 1000):
        np.testing.assert_allclose(
            read_span(path, audio_format, start, 900), decoded[start:][:900], atol=1e-5
        )


@pytest.mark.parametrize("rate", [SAMPLE_RATE, 48_000])
def test_read_span_and_read_file_blocks_repair_the_end_identically(scorer, tmp_path, rate):
    audio = soxr.resample(synthesize_clip(seconds=10), SAMPLE_RATE, rate)
    soundfile.write(path := tmp_path / "a.wav", np.pad(audio, (0, rate * 4 // 10)), rate)
    decoded = np.concatenate([*read_file_blocks(path, scorer.audio_format)])
    assert len(decoded) == 10.4 * SAMPLE_RATE
    assert decoded[-1000:].std() > decoded.std() / 2
    for start in (159_000, len(decoded) - 1000):
        span = read_span(path, scorer.audio_format, start, 900)
        np.testing.assert_allclose(span, decoded[start:][:900], atol=1e-5)


def test_onset_repair_uses_less_than_ten_times_the_input_memory():
    rate = 48_000
    audio = soxr.resample(
        np.concatenate(
            [synthesize_clip() + make_decay(), synthesize_clip(101), synthesize_clip(102)]
        ),
        SAMPLE_RATE,
        rate,
    )
    tracemalloc.start()
    try:
        (result,) = repair_onset([audio], rate)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert abs(result[: rate // 10].mean()) < 0.01
    assert peak < 10 * audio.nbytes

"""Defects of the signal path are named, and neither blame a healthy machine nor hide a fault."""

from dataclasses import replace
from unittest.mock import Mock

import changes
import numpy as np
import pytest
import soundfile
import soxr
from signal_defects import interleave_channels, lose_packets, write_coded_file

from asd_edge import Scorer, Stream
from asd_edge.audio.channel_count import Layout, classify_layout, has_half_sample_delay
from asd_edge.audio.diagnostics import SourceClues
from asd_edge.audio.dropouts import conceal_dropouts, find_splices, reinsert_packets
from asd_edge.audio.infrasound import remove_infrasound
from asd_edge.gateway.alarms import AlarmRule
from asd_edge.gateway.explanation import explain
from asd_edge.model_file.encoding import encode_model, read_model
from asd_edge.runtime.results import Result
from asd_edge.status import DEFECT_WARNINGS, Status
from defect_helpers import DEFECTS, learn_tonal_model, synthesize_tonal_audio
from helpers import SAMPLE_RATE, parse_json_lines, synthesize_clip
from stored_v2 import DIRECTORY

HEALTHY, FAULTY = synthesize_tonal_audio(100), synthesize_tonal_audio(101, has_fault=True)


@pytest.fixture(scope="module")
def tonal_scorer(tonal_model_path):
    return Scorer(tonal_model_path, "cpu")


def collect_statuses(scorer, samples, rate=SAMPLE_RATE, machine_id=None):
    return {str(r.status) for r in scorer.score_windows(samples, machine_id, sample_rate=rate)}


def collect_events(scorer, samples, rate=SAMPLE_RATE):
    stream = Stream(scorer, sample_rate=rate, alarm=AlarmRule(raise_seconds=3, clear_seconds=60))
    return [event for reading in stream.feed(samples) for event in reading.events]


@pytest.mark.parametrize("name", DEFECTS)
def test_a_defect_is_named_and_hides_no_fault(name, tonal_scorer):
    status, apply_defect = DEFECTS[name]
    healthy, faulty = (apply_defect(samples)[: 3 * SAMPLE_RATE] for samples in (HEALTHY, FAULTY))
    assert collect_statuses(tonal_scorer, healthy) == {status}
    assert collect_statuses(tonal_scorer, faulty) == {"anomalous"}
    assert collect_events(tonal_scorer, healthy) == []
    assert "alarm_raised" in collect_events(tonal_scorer, faulty)


@pytest.mark.parametrize("fill", ["zeros", "held", "spliced"])
def test_dropouts_are_found_after_resampling(fill, tonal_scorer):
    rate = 44_100
    samples = lose_packets(soxr.resample(HEALTHY, SAMPLE_RATE, rate), rate, fill, 10, 0.08)
    assert collect_statuses(tonal_scorer, samples, rate) == {"dropout"}


def test_stereo_read_as_mono_is_found_before_resampling(tonal_scorer, cli, tonal_model_path):
    samples = interleave_channels(soxr.resample(HEALTHY, SAMPLE_RATE, 48_000), "same")
    assert collect_statuses(tonal_scorer, samples, 48_000) == {"bad_format"}
    readings = Stream(tonal_scorer, sample_rate=48_000).feed(samples)
    assert {reading.status for reading in readings} == {"bad_format"}
    soundfile.write("misread.wav", samples, 48_000)
    rows = parse_json_lines(cli("watch", tonal_model_path, "misread.wav").stdout)
    assert {row["status"] for row in rows if "status" in row} == {"bad_format"}


def test_stereo_read_as_mono_hides_no_fault_after_resampling():
    scorer = Scorer(DIRECTORY / "compact.onnx", "cpu")
    faulty = soxr.resample(synthesize_clip(100, 2, "whine"), SAMPLE_RATE, 48_000)
    result = scorer.score(interleave_channels(faulty, "same"), "id_00", sample_rate=48_000)
    assert result.status == "anomalous"
    assert result.message == DEFECT_WARNINGS[Status.BAD_FORMAT]


def test_mono_read_as_stereo_is_named_and_real_stereo_is_not():
    scorer = Scorer(DIRECTORY / "compact.onnx", "cpu")
    misread = synthesize_clip(100, 4).reshape(-1, 2)
    assert collect_statuses(scorer, misread, machine_id="id_00") == {"bad_format"}
    faulty = synthesize_clip(100, 2, "whine")
    for second in (faulty, 0 * faulty, np.roll(faulty, 1), synthesize_clip(101, 2, "whine")):
        stereo = np.column_stack([faulty, second])
        assert collect_statuses(scorer, stereo, machine_id="id_00") == {"anomalous"}
    hiss = np.diff(np.random.default_rng(0).normal(0, 0.02, (len(faulty) + 1, 2)), axis=0)
    stereo = synthesize_clip(100, 2)[:, None] + hiss
    assert collect_statuses(scorer, stereo, machine_id="id_00") == {"anomalous"}


def test_mono_with_a_flat_noise_floor_is_told_from_spaced_microphones():
    frequencies = np.linspace(0, 1, 4097)  # In units of the Nyquist frequency.
    spectra = np.fft.rfft(np.random.default_rng(0).standard_normal((2, 8192)))
    first, second = spectra * (1 + 100 * np.exp(-((frequencies / 0.15) ** 2)))
    assert classify_layout(np.fft.irfft(first)) is Layout.ONE_CHANNEL
    coherence = np.sinc(2 * frequencies * 8000 * 0.1 / 343)  # A diffuse field, 0.1 m apart.
    stereo = np.fft.irfft([first, coherence * first + np.sqrt(1 - coherence**2) * second]).T
    assert classify_layout(stereo.ravel()) is not Layout.ONE_CHANNEL


def test_the_model_tells_mono_of_unknown_layout_from_delayed_microphones(tonal_scorer, monkeypatch):
    monkeypatch.setattr("asd_edge.runtime.diagnosis.classify_layout", lambda _: Layout.UNKNOWN)
    assert collect_statuses(tonal_scorer, HEALTHY.reshape(-1, 2)) == {"bad_format"}
    delayed = soxr.resample(FAULTY, 1, 2).reshape(-1, 2)
    assert has_half_sample_delay(delayed[:4096])
    assert collect_statuses(tonal_scorer, delayed) == {"anomalous"}


def test_only_mono_read_as_stereo_has_a_half_sample_delay():
    noise = np.random.default_rng(0).standard_normal(8193)
    mono = noise[1:] - 0.3 * noise[:-1]  # Its spectrum rises, so its layout is not ONE_CHANNEL.
    assert has_half_sample_delay(mono.reshape(-1, 2))
    first, second = mono.reshape(2, -1)
    for other in (first, first + second, np.roll(first, 1), 0 * first, np.nan * first):
        assert not has_half_sample_delay(np.column_stack([first, other]))


def test_a_splice_in_stereo_read_as_mono_raises_no_alarm(tonal_scorer):
    spliced = np.delete(HEALTHY, np.add.outer([2000, 5000], np.arange(70)))
    window = interleave_channels(spliced, "same")[:SAMPLE_RATE]
    assert collect_statuses(tonal_scorer, window) == {"bad_format"}


def test_a_model_of_doubled_samples_still_finds_faults(tmp_path):
    double_samples = DEFECTS["same channels"][1]
    scorer = Scorer(learn_tonal_model(tmp_path, double_samples), "cpu")
    assert collect_statuses(scorer, double_samples(FAULTY)) == {"anomalous"}


def test_concealed_windows_raise_sensor_trouble_and_offset_false_positives(tonal_scorer):
    lossy = DEFECTS["zeros"][1](synthesize_tonal_audio(102, 10))
    samples = np.concatenate(
        [part for start in range(7) for part in (FAULTY[start : start + SAMPLE_RATE], lossy)]
    )
    assert collect_events(tonal_scorer, samples) == ["sensor_trouble_raised"]


def test_a_stream_examines_normal_windows_that_could_raise_an_alarm(tonal_model_path):
    model = read_model(tonal_model_path)
    machines = {name: machine.with_threshold(1000) for name, machine in model.machines.items()}
    scorer = Scorer(encode_model(replace(model, machines=machines)), "cpu")
    samples = DEFECTS["held"][1](HEALTHY)
    assert collect_statuses(scorer, samples) == {"normal"}
    readings = Stream(scorer, sample_rate=SAMPLE_RATE).feed(samples)
    assert {reading.status for reading in readings} == {"dropout"}


def test_dense_splices_are_not_normal_and_concealment_can_restore_a_fault(tonal_scorer):
    def diagnose_as_normal(samples, loss):
        """Diagnose a window whose splices have lowered its score to -1."""
        window = lose_packets(samples, SAMPLE_RATE, "spliced", 2.5, loss)[:SAMPLE_RATE]
        result = Result("id_00", -1, 2, Status.NORMAL)
        return tonal_scorer.diagnoser.diagnose(result, window, SourceClues()).result.status

    assert diagnose_as_normal(HEALTHY, 0.03) == "dropout"
    assert diagnose_as_normal(HEALTHY, 0.003) == "normal"
    assert diagnose_as_normal(FAULTY, 0.03) == "anomalous"


def test_reinserting_lost_packets_restores_the_phase_and_needs_equal_packets():
    window = lose_packets(HEALTHY, SAMPLE_RATE, "spliced", 2.5, 0.04)[:SAMPLE_RATE]
    restored = reinsert_packets(window, find_splices(window - window.mean()), SAMPLE_RATE)
    damaged_peak, restored_peak, clean_peak = (
        np.abs(np.fft.rfft(samples[:SAMPLE_RATE])).max() for samples in (window, restored, HEALTHY)
    )
    assert damaged_peak < 0.7 * clean_peak
    assert restored_peak > 0.9 * clean_peak
    starts = np.sort(np.random.default_rng(0).choice(SAMPLE_RATE, 30)).tolist()
    assert reinsert_packets(window, [(start, start + 20) for start in starts], SAMPLE_RATE) is None


def test_a_stream_searches_normal_windows_for_a_minute_after_a_dropout(tonal_scorer, monkeypatch):
    monkeypatch.setattr("asd_edge.gateway.stream.DEBOUNCE_SECONDS", 2)
    monkeypatch.setattr("asd_edge.gateway.stream.MIN_SUSPECT_SCORE", 100)
    monkeypatch.setattr(tonal_scorer, "diagnoser", spy := Mock(wraps=tonal_scorer.diagnoser))
    stream = Stream(tonal_scorer, sample_rate=SAMPLE_RATE)
    stream.feed(synthesize_tonal_audio(103, 1))
    assert spy.diagnose.call_count == 0
    stream.feed(np.concatenate([DEFECTS["zeros"][1](synthesize_tonal_audio(104, 1)), HEALTHY]))
    assert spy.diagnose.call_count == 3


@pytest.mark.parametrize("codec", ["AAC", "Opus", "MP3"])
def test_a_lossy_file_is_named_from_its_codec(codec, tonal_scorer, tmp_path):
    path = write_coded_file(tmp_path / "faulty", 3 * FAULTY - 2 * HEALTHY, SAMPLE_RATE, codec)
    result = tonal_scorer.score(path)
    assert result.status == "anomalous"
    assert "lossy codec" in result.message


@pytest.mark.parametrize("fault", ["whine", "knock", "rub"])
def test_clean_faulty_audio_keeps_the_graphs_result(fault):
    scorer, clip = Scorer(DIRECTORY / "compact.onnx", "cpu"), synthesize_clip(100, 1, fault)
    (expected,) = scorer.score_raw_windows([clip], ["id_00"])
    assert scorer.score(clip, "id_00", sample_rate=SAMPLE_RATE) == expected


@pytest.mark.parametrize("fault", ["bearing", "knock"])
def test_impacts_are_not_dropouts(fault):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        window = changes.FAULTS[fault](HEALTHY[:SAMPLE_RATE], SAMPLE_RATE, rng)
        assert conceal_dropouts(window.astype(np.float32), SAMPLE_RATE) is None


def test_an_explanation_describes_the_fault_and_not_the_dropouts(tonal_scorer):
    clean, damaged = (
        explain(tonal_scorer, samples[:SAMPLE_RATE], sample_rate=SAMPLE_RATE)
        for samples in (FAULTY, DEFECTS["zeros"][1](FAULTY))
    )
    assert damaged.differences[0].overlaps(clean.differences[0], 1.03)
    assert "dropouts" in damaged.result.message


def test_dropouts_in_learning_audio_are_concealed_with_a_warning(tmp_path, caplog):
    scorer = Scorer(learn_tonal_model(tmp_path, DEFECTS["held"][1]), "cpu")
    assert "concealed short dropouts in 48 of 48 windows" in caplog.text
    assert collect_statuses(scorer, HEALTHY) == {"normal"}
    assert collect_statuses(scorer, FAULTY) == {"anomalous"}


def test_diagnosis_can_be_turned_off(tonal_model_path):
    scorer = Scorer(tonal_model_path, "cpu", diagnose=False)
    assert collect_statuses(scorer, DEFECTS["same channels"][1](HEALTHY)) == {"anomalous"}


def test_coarse_quantisation_is_not_a_gap():
    samples = np.round(2 * np.sin(np.arange(SAMPLE_RATE) / 6) ** 3).astype(np.float32) / 128
    samples *= np.arange(SAMPLE_RATE) % 400 > 30
    assert conceal_dropouts(samples, SAMPLE_RATE) is None


def test_gaps_are_not_a_stuck_buffer_and_a_loop_is():
    scorer, clip = Scorer(DIRECTORY / "compact.onnx", "cpu"), synthesize_clip(100, 1)
    damaged = (lose_packets(clip, SAMPLE_RATE, "held", 20, 0.1, seed) for seed in range(100))
    window = next(
        w for w in damaged if scorer.score_raw_windows([w], ["id_00"])[0].status == "stuck"
    )
    (reading,) = Stream(scorer, "id_00", sample_rate=SAMPLE_RATE).feed(window)
    assert reading.status == "dropout"
    loop = np.resize(clip[:3001], SAMPLE_RATE)
    assert collect_statuses(scorer, loop, machine_id="id_00") == {"stuck"}


def test_gaps_at_both_ends_of_a_window_are_filled():
    window = HEALTHY[:SAMPLE_RATE].copy()
    window[:300] = window[-300:] = 0
    error = conceal_dropouts(window, SAMPLE_RATE) - HEALTHY[:SAMPLE_RATE]
    assert np.abs(error).max() < 0.01


def test_splices_at_a_windows_edges_or_within_one_period_are_concealed(tonal_scorer):
    cuts = np.add.outer([40, 4000, 4150, 4300, SAMPLE_RATE + 200], np.arange(50))
    result = tonal_scorer.score(np.delete(HEALTHY, cuts)[:SAMPLE_RATE], sample_rate=SAMPLE_RATE)
    assert result.status == "dropout"


def test_both_splices_of_a_stale_buffer_are_concealed(tonal_scorer):
    window = HEALTHY[:SAMPLE_RATE].copy()
    window[5000:5032] = window[4930:4962]  # Half a period earlier, so both edges are steps.
    assert tonal_scorer.score(window, sample_rate=SAMPLE_RATE).status == "dropout"


def test_removing_infrasound_keeps_a_slow_shaft():
    times = np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE
    shaft, click = 0.01 * np.sin(2 * np.pi * 6 * times), 1.0 * (times == 2)
    spectrum = np.abs(np.fft.rfft(remove_infrasound(np.float32(shaft + click), SAMPLE_RATE)))
    assert spectrum[24] == pytest.approx(0.01 * len(times) / 2, rel=0.01)
    assert spectrum[1:20].max() < 0.05  # The click has a magnitude of 1 in every bin.
    assert spectrum[50:].min() > 0.9

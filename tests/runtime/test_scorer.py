import math
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from asd_edge import AsdEdgeError, Scorer, Status, limits
from asd_edge.audio.windows import cut_windows
from asd_edge.runtime.results import read_result
from helpers import SAMPLE_RATE, synthesize_clip


@pytest.fixture
def score(scorer):
    return lambda audio, rate=SAMPLE_RATE: scorer.score(audio, machine_id="id_00", sample_rate=rate)


def test_a_fault_is_anomalous_and_normal_audio_is_normal(scorer, score):
    normal, faulty = score(synthesize_clip()), score(synthesize_clip(fault="rub"))
    assert (normal.status, faulty.status) == ("normal", "anomalous")
    assert normal.score < normal.threshold == faulty.threshold < faulty.score
    assert (scorer.engine, scorer.machine_ids) == ("cpu", ["id_00", "id_01", "id_02"])


@pytest.mark.parametrize("buffer_type", [bytes, bytearray, memoryview])
def test_a_model_in_memory_scores_as_its_file_does(model_path, score, buffer_type):
    loaded = Scorer(buffer_type(model_path.read_bytes()), "cpu")
    assert loaded.score(synthesize_clip(), "id_00", sample_rate=SAMPLE_RATE) == score(
        synthesize_clip()
    )


def test_invalid_model_bytes_are_rejected(model_path):
    with pytest.raises(AsdEdgeError, match="cannot use these 1000 bytes as a model"):
        Scorer(model_path.read_bytes()[:1000])
    with pytest.raises(AsdEdgeError, match="at most 256 MiB"):
        Scorer(bytes(limits.MAX_MODEL_BYTES + 1))


def test_audio_of_another_machine_is_anomalous(scorer):
    assert (
        scorer.score(synthesize_clip(), "ID_01", sample_rate=SAMPLE_RATE).status is Status.ANOMALOUS
    )


@pytest.mark.parametrize("machine_id", ["id_07", None])
def test_an_unknown_or_missing_id_lists_the_known_ones(scorer, machine_id):
    with pytest.raises(AsdEdgeError, match="id_00, id_01, id_02"):
        scorer.score(synthesize_clip(), machine_id, sample_rate=SAMPLE_RATE)


def test_every_dtype_and_memory_layout_gives_the_same_score(score):
    int16 = (synthesize_clip() * 32768).astype(np.int16)
    floats = int16 / 32768
    arrays = [
        floats, floats.astype(np.float32), floats.astype(">f4"), int16.astype(">i2"),
        int16.astype(np.int32) << 16, np.repeat(int16, 3)[::3], floats[None], floats[:, None],
        np.c_[int16, -int16], np.asfortranarray(np.c_[floats, 0 * floats]),
    ]  # fmt: skip
    assert {score(array).score for array in arrays} == {score(int16).score}


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (synthesize_clip() * 32768, SAMPLE_RATE, "int16 scale"),
        (
            np.stack([synthesize_clip(), synthesize_clip()]),
            SAMPLE_RATE,
            "channel axis .* is ambiguous",
        ),
        (np.where(np.arange(32_000) == 5, np.nan, synthesize_clip()), SAMPLE_RATE, "NaN"),
        (np.where(np.arange(32_000) == 5, np.inf, synthesize_clip()), SAMPLE_RATE, "infinity"),
        (synthesize_clip()[:30_399], SAMPLE_RATE, "too short"),
        (synthesize_clip()[:0], SAMPLE_RATE, "too short"),
        (synthesize_clip(), 8000, "bandwidth"),
        (synthesize_clip(), None, "needs its sample_rate"),
        (synthesize_clip(), 0, "sample rate"),
        (synthesize_clip(), math.nan, "sample rate"),
        (synthesize_clip(), 10**7, "sample rate"),
        (synthesize_clip().astype(np.int64), SAMPLE_RATE, "int16, int32, float32 or float64"),
        (synthesize_clip().tobytes(), SAMPLE_RATE, "path or a numpy array"),
        (np.broadcast_to(np.float32(0.1), 10**11), SAMPLE_RATE, "score_windows"),
    ],
    ids=range(14),
)
def test_invalid_audio_raises_an_error_with_the_cause(score, audio, rate, message):
    with pytest.raises(AsdEdgeError, match=message):
        score(audio, rate)


@pytest.mark.parametrize(
    ("audio", "status"),
    [
        (np.zeros(32_000), "silent"),
        (np.random.default_rng(0).integers(-1, 2, 32_000).astype(np.int16), "silent"),
        (np.random.default_rng(0).normal(0, 3e-4, 32_000), "silent"),
        (np.full(32_000, 0.3), "constant"),
        (np.full(32_000, 32_767, np.int16), "constant"),
        (np.clip(30 * synthesize_clip(), -1, 1), "clipped"),
        (
            soxr.resample(soxr.resample(synthesize_clip(), SAMPLE_RATE, 8000), 8000, SAMPLE_RATE),
            "narrowband",
        ),
    ],
    ids=range(7),
)
def test_a_sensor_fault_has_a_specific_status_and_an_infinite_score(score, audio, status):
    result = score(audio)
    assert (result.status, result.score, result.to_dict()["score"]) == (status, math.inf, None)
    assert result.message


def test_a_score_that_is_not_finite_is_never_normal():
    assert read_result("a", 2, 0, math.nan, [0, math.nan, -30, 0.1, 0]).status == "error"


def test_a_longer_clip_gets_its_worst_window_and_the_last_ends_with_the_clip(scorer, score):
    clip = np.concatenate([synthesize_clip(seconds=4.2), synthesize_clip(seconds=0.8, fault="rub")])
    windows = list(scorer.score_windows(clip, "id_00", sample_rate=SAMPLE_RATE))
    assert [(w.start, w.status) for w in windows] == [
        (0, "normal"),
        (2, "normal"),
        (3, "anomalous"),
    ]
    assert score(clip) == windows[-1]


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(1, 40), st.integers(0, 200), st.lists(st.integers(0, 240)))
def test_windows_do_not_depend_on_block_boundaries(window, extra_samples, split_indices):
    audio = np.arange(window + extra_samples, dtype=np.float32)
    windows = list(cut_windows(np.split(audio, sorted(split_indices)), window, SAMPLE_RATE))
    assert [start for start, _ in windows] == sorted(
        {*range(0, extra_samples + 1, window), extra_samples}
    )
    assert all(np.array_equal(samples, audio[start : start + window]) for start, samples in windows)


def test_a_long_recording_is_scored_in_constant_memory(scorer, tmp_path):
    with soundfile.SoundFile(tmp_path / "long.wav", "w", SAMPLE_RATE, 1) as file:
        for clip in [synthesize_clip(seconds=10)] * 180:
            file.write(clip)
    tracemalloc.start()
    window_count = sum(1 for _ in scorer.score_windows(tmp_path / "long.wav", "id_00"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert window_count == 900
    assert peak < 1800 * SAMPLE_RATE * 4 / 5


def test_workers_change_no_result_of_a_truncated_recording(scorer, tmp_path, monkeypatch):
    def score_slowly(*arguments, score=scorer.backend.score):
        time.sleep(0.01)  # The decoder reaches the cut before earlier windows are scored.
        return score(*arguments)

    monkeypatch.setattr("asd_edge.audio.samples._BLOCK_SAMPLES", 2**16)
    clips = [synthesize_clip(take, fault="rub" if take % 3 else None) for take in range(20)]
    soundfile.write(path := tmp_path / "long.flac", np.concatenate(clips), SAMPLE_RATE)
    path.write_bytes(path.read_bytes()[:-20_000])
    serial = [result.to_dict() for result in scorer.score_windows(path, "id_00")]
    monkeypatch.setattr(scorer.backend, "score", score_slowly)
    parallel = [result.to_dict() for result in scorer.score_windows(path, "id_00", workers=8)]
    assert parallel == serial
    assert len(serial) == 20
    assert "cut short" in serial[-1]["message"]
    assert serial[10]["message"] is None


@pytest.mark.parametrize(("seconds", "is_parallel"), [(2, False), (6, True)])
def test_workers_start_only_for_more_than_one_window(scorer, monkeypatch, seconds, is_parallel):
    threads = set()

    def record_thread(*arguments, score=scorer.backend.score):
        threads.add(threading.current_thread())
        return score(*arguments)

    monkeypatch.setattr(scorer.backend, "score", record_thread)
    samples = synthesize_clip(seconds=seconds)
    list(scorer.score_windows(samples, "id_00", sample_rate=SAMPLE_RATE, workers=2))
    assert (threads != {threading.current_thread()}) == is_parallel


@pytest.mark.parametrize("workers", [0, -1, "2", 2.5, limits.MAX_THREADS + 1])
def test_an_invalid_worker_count_is_rejected_before_iteration(scorer, workers):
    with pytest.raises(AsdEdgeError, match=f"workers must be .*, not {workers!r}"):
        scorer.score_windows(synthesize_clip(), "id_00", sample_rate=SAMPLE_RATE, workers=workers)


def test_a_batch_continues_after_an_invalid_clip_and_matches_single_scores(scorer):
    clips, ids = (
        [synthesize_clip(), "missing.wav", synthesize_clip(machine="pump/id_02")],
        ["id_00", "id_01", "id_02"],
    )
    first, failed, last = scorer.score_batch(clips, ids, sample_rate=SAMPLE_RATE)
    assert (failed.status, failed.score, failed.machine_id) == ("error", math.inf, "id_01")
    assert [first, last] == [
        scorer.score(clips[i], ids[i], sample_rate=SAMPLE_RATE) for i in (0, 2)
    ]
    with pytest.raises(AsdEdgeError, match="at most 4096"):
        scorer.score_batch(
            clips[:1] * (limits.MAX_BATCH_CLIPS + 1), "id_00", sample_rate=SAMPLE_RATE
        )


def test_threads_sharing_a_scorer_match_sequential_scoring(score):
    clips = [synthesize_clip(take) for take in range(100, 108)] * 10
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(score, clips)) == [score(clip) for clip in clips]


def test_the_channel_argument_selects_a_channel(model_path, score):
    second_channel_scorer = Scorer(model_path, "cpu", channel=1)
    stereo = np.c_[synthesize_clip(fault="rub"), synthesize_clip()]
    assert second_channel_scorer.score(stereo, "id_00", sample_rate=SAMPLE_RATE) == score(
        synthesize_clip()
    )
    with pytest.raises(AsdEdgeError, match="no channel 2"):
        Scorer(model_path, "cpu", channel=2).score(stereo, "id_00", sample_rate=SAMPLE_RATE)


@pytest.mark.parametrize(
    "invalid_arguments", [{"path": None}, {"threads": "2"}, {"threads": 2.0}, {"channel": "1"}]
)
def test_an_argument_of_the_wrong_type_raises_asd_edge_error(model_path, invalid_arguments):
    with pytest.raises(AsdEdgeError):
        Scorer(**{"path": model_path} | invalid_arguments)


@pytest.mark.parametrize("rate", [16_000, 48_000])
@pytest.mark.parametrize("start", [0.01, 0.777, 1.91])
def test_a_dropout_is_silent_and_not_anomalous(score, rate, start):
    clip = soxr.resample(synthesize_clip(), SAMPLE_RATE, rate)
    clip[round(start * rate) : round((start + 0.08) * rate)] = 0
    assert score(clip, rate).status == "silent"


def test_silence_later_in_a_clip_hides_no_fault_and_is_never_normal(score):
    statuses = [
        score(np.append(synthesize_clip(fault=f), np.zeros(2 * SAMPLE_RATE))).status
        for f in ("rub", None)
    ]
    assert statuses == ["anomalous", "silent"]


@pytest.mark.parametrize(
    ("audio", "machine_id"), [("a\0.wav", "id_00"), (synthesize_clip(), ["id_00"])]
)
def test_an_invalid_path_or_machine_id_raises_asd_edge_error(scorer, audio, machine_id):
    with pytest.raises(AsdEdgeError):
        scorer.score(audio, machine_id, sample_rate=SAMPLE_RATE)

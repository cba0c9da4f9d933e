"""Staging and the choice of execution path, on a simulated stream. test_gpu.py has a real one."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from host_overhead import measure_host_overhead
from simulated_stream import SimulatedStream, attach_simulated_gpu

from asd_edge import Scorer
from asd_edge.engines import gpu_runner, sessions
from asd_edge.errors import EngineError
from helpers import SAMPLE_RATE, synthesize_clip

CLIPS = [synthesize_clip(take, fault="rub" if take % 3 == 0 else None) for take in range(100, 107)]


@pytest.fixture(autouse=True)
def prefer_graphs(monkeypatch):
    monkeypatch.setattr(gpu_runner, "MIN_GRAPH_SPEEDUP", 0)  # A simulated graph is no faster.
    monkeypatch.setattr(gpu_runner, "MAX_GRAPH_SECONDS", math.inf)
    monkeypatch.setattr(gpu_runner, "PATH_TIMED_RUNS", 1)


@pytest.fixture
def staged(model_path):
    return Scorer(model_path, "cpu")


def score_clips(scorer, count, offset=0, clips=CLIPS):
    batch = list(itertools.islice(itertools.cycle(clips), offset, offset + count))
    ids = list(itertools.islice(itertools.cycle(scorer.machine_ids), offset, offset + count))
    return scorer.score_batch(batch, ids, sample_rate=SAMPLE_RATE)


def assert_same_results(actual, expected):
    assert [(r.machine_id, r.status) for r in actual] == [
        (r.machine_id, r.status) for r in expected
    ]
    assert [r.score for r in actual] == pytest.approx([r.score for r in expected], abs=0.01)


@pytest.mark.parametrize(
    ("min_speedup", "expected_path"),
    [(0, "CUDA graph"), (1e9, "IO binding (the CUDA graph is no faster)")],
)
def test_every_batch_size_gives_the_plain_results(
    scorer, staged, monkeypatch, min_speedup, expected_path
):
    monkeypatch.setattr(gpu_runner, "MIN_GRAPH_SPEEDUP", min_speedup)
    attach_simulated_gpu(staged, max_batch=6)
    for offset, count in enumerate([1, 3, 5, 6, 2, 7, 31, 1]):
        assert_same_results(score_clips(staged, count, offset), score_clips(scorer, count, offset))
        assert str(staged.backend.get_execution_path(count)) == expected_path


def test_any_array_type_and_length_is_staged(scorer, staged):
    attach_simulated_gpu(staged, max_batch=4)
    int16 = (synthesize_clip(seconds=5) * 2**15).astype(np.int16)
    clips = [
        int16[:32_000], int16, int16.astype(">i2"), int16.astype(np.int32) << 16, int16 / 2**15,
        np.c_[int16, -int16], int16[:31_000], np.tile(int16[:32_000], 2),
    ]  # fmt: skip
    assert_same_results(score_clips(staged, 8, clips=clips), score_clips(scorer, 8, clips=clips))


def test_a_nan_clip_affects_neither_its_batch_nor_a_later_one(scorer, staged):
    attach_simulated_gpu(staged, max_batch=4)
    clips = [*CLIPS[:3], np.full(32_000, np.nan)]
    for count in (4, 3):
        expected = score_clips(scorer, count, clips=clips)
        assert_same_results(score_clips(staged, count, clips=clips), expected)


def test_references_are_uploaded_once_in_any_order_of_machines(staged):
    stream = attach_simulated_gpu(staged, max_batch=2)
    score_clips(staged, 4)
    stream.uploaded_bytes.clear()
    score_clips(staged, 8, offset=1)
    assert stream.uploaded_bytes == {CLIPS[0].nbytes: 8 * CLIPS[0].nbytes}


def test_threads_get_their_own_results(scorer, staged):
    attach_simulated_gpu(staged, max_batch=2)
    with ThreadPoolExecutor(4) as pool:
        batches = list(pool.map(lambda offset: score_clips(staged, 3, offset), range(12)))
    for offset, results in enumerate(batches):
        assert_same_results(results, score_clips(scorer, 3, offset))


class StaleGraphStream(SimulatedStream):
    def capture_graph(self, enqueue_work):
        return lambda: None


class NoCaptureStream(SimulatedStream):
    def capture_graph(self, enqueue_work):
        raise EngineError("capture is unsupported")


class StaleReferenceStream(SimulatedStream):
    def enqueue_copy(self, target, source, byte_count):
        if not (self.is_on_device(target) and self.is_on_device(source)):
            super().enqueue_copy(target, source, byte_count)


@pytest.mark.parametrize(
    ("stream_class", "expected_path"),
    [
        (StaleGraphStream, "IO binding (the CUDA graph failed: its results differ"),
        (NoCaptureStream, "IO binding (the CUDA graph failed: capture is unsupported)"),
        (StaleReferenceStream, "plain run (the IO binding failed: its results differ"),
    ],
)
def test_a_faulty_path_falls_back_and_says_why(scorer, staged, caplog, stream_class, expected_path):
    attach_simulated_gpu(staged, max_batch=2, stream=stream_class())
    assert_same_results(score_clips(staged, 4), score_clips(scorer, 4))
    assert str(staged.backend.get_execution_path(2)).startswith(expected_path)
    assert [expected_path in message for message in caplog.messages] == [True]


def test_a_capture_that_fails_once_is_repeated(staged, monkeypatch, caplog):
    stream = attach_simulated_gpu(staged, max_batch=2)

    def fail_once(enqueue_work):
        monkeypatch.delattr(stream, "capture_graph")
        raise EngineError("the capture was invalidated")

    stream.capture_graph = fail_once
    assert (str(staged.backend.get_execution_path(1)), caplog.messages) == ("CUDA graph", [])


def test_a_long_run_gets_no_second_session(staged, monkeypatch):
    monkeypatch.setattr(gpu_runner, "MAX_GRAPH_SECONDS", 0)
    attach_simulated_gpu(staged, max_batch=2, stream=NoCaptureStream())
    assert "too long" in staged.backend.get_execution_path(1).fallback_reason


def test_an_engine_build_on_another_thread_does_not_block_scoring(scorer, staged, monkeypatch):
    monkeypatch.setattr(sessions, "GPU_SETUP_TIMEOUT_SECONDS", 0)
    attach_simulated_gpu(staged, max_batch=2)
    with sessions.GPU_SETUP_LOCK, ThreadPoolExecutor(1) as pool:
        assert_same_results(pool.submit(score_clips, staged, 2).result(), score_clips(scorer, 2))
    assert staged.backend.get_execution_path(2).name == "CUDA graph"


@pytest.mark.parametrize("fault", ["stale audio", "stale reference", "reversed rows"])
def test_the_check_catches_a_wrong_answer(scorer, fault):
    plain, reference = scorer.backend.runner, scorer.model.get_example_reference()[0]
    faulty = {
        "stale audio": lambda windows, references: plain([CLIPS[1]] * 2, references),
        "stale reference": lambda windows, references: plain(windows, [reference] * 2),
        "reversed rows": lambda windows, references: plain(windows[::-1], references[::-1]),
    }[fault]
    arguments = plain, CLIPS[1], (reference, reference + 1), 2
    gpu_runner.check_runner(plain, *arguments)
    with pytest.raises(EngineError, match="differ from a plain run"):
        gpu_runner.check_runner(faulty, *arguments)


def test_the_host_benchmark_counts_no_upload_beside_the_audio(model_path):
    figures = {name: value for name, value, _ in measure_host_overhead(model_path, rounds=1)}
    assert figures["Bytes uploaded beside the audio"] == "0"

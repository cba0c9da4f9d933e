"""A Scorer that is passed to another process, by a fork or by pickling."""

import multiprocessing
import pickle
import subprocess
import sys
from functools import partial

import pytest

from asd_edge import AsdEdgeError, Scorer
from asd_edge.engines import process_local
from asd_edge.errors import EngineError
from helpers import SAMPLE_RATE, synthesize_clip

PREFORK_SERVER = """
import os, signal, sys
from asd_edge import Scorer
from asd_edge.datasets.synthetic import synthesize_audio

path, action = sys.argv[1:]
scorer, clip = Scorer(path, "cpu", threads=2), synthesize_audio("pump/id_00", 100, 2)
expected = scorer.score(clip, "id_00", sample_rate=16_000)
if os.fork() == 0:
    signal.alarm(30)
    if action == "reload":
        scorer = Scorer(path, "cpu", threads=2)
    sys.exit(action != "exit" and scorer.score(clip, "id_00", sample_rate=16_000) != expected)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 0
assert scorer.score(clip, "id_00", sample_rate=16_000) == expected
"""


@pytest.mark.parametrize("action", ["exit", "score", "reload"])
def test_a_forked_worker_scores_and_exits(model_path, action):
    command = [sys.executable, "-c", PREFORK_SERVER, model_path, action]
    completed = subprocess.run(command, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr


def test_a_process_pool_matches_sequential_scoring(scorer):
    score = partial(scorer.score, machine_id="id_00", sample_rate=SAMPLE_RATE)
    clips = [synthesize_clip(), synthesize_clip(fault="rub")]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map_async(score, clips).get(60) == list(map(score, clips))


def test_a_pickled_scorer_keeps_its_options_and_one_engine_for_all_tasks(model_copy):
    pickled = pickle.dumps(Scorer(model_copy, "cpu", threads=2, channel=1))
    model_copy.unlink()
    first, second = pickle.loads(pickled), pickle.loads(pickled)
    assert (first.backend.details["threads"], first.audio_format.channel) == (2, 1)
    assert first.backend is second.backend


def test_an_engine_failure_in_a_worker_is_raised_by_the_call(model_path, monkeypatch):
    def fail_to_open(*arguments):
        raise EngineError("no GPU in this process")

    pickled = pickle.dumps(Scorer(model_path, "cpu"))
    monkeypatch.setattr(process_local, "open_engine", fail_to_open)
    unpickled = pickle.loads(pickled)
    with pytest.raises(AsdEdgeError, match="no GPU in this process"):
        unpickled.score(synthesize_clip(), "id_00", sample_rate=SAMPLE_RATE)

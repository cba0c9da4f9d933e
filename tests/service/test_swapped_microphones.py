"""A machine whose source delivers another machine's audio is told which machine that is."""

import json

import numpy as np
import pytest
import soundfile

from asd_edge import Stream
from asd_edge.cli.replay import _print_summary
from asd_edge.gateway import similar_machine
from asd_edge.gateway.alarms import AlarmRule
from asd_edge.gateway.events import EventKind
from asd_edge.service.alarms.manager import AlarmManager
from asd_edge.service.models import LiveModel
from asd_edge.service.monitor import MachineInfo, Observation
from asd_edge.service.replay import MachineSummary
from asd_edge.service.reports import Event
from defect_helpers import synthesize_tonal_audio
from helpers import SAMPLE_RATE, parse_json_lines, synthesize_clip

SOUTH_AUDIO = synthesize_clip(machine="pump/id_01")


@pytest.fixture(scope="module")
def machines(model_path, tonal_model_path):
    pumps, tonal = (LiveModel(str(path), "cpu", 1) for path in (model_path, tonal_model_path))
    rows = [("north", "id_00", pumps), ("south", "id_01", pumps), ("mill", "id_00", tonal)]
    return {
        name: MachineInfo(name, machine_id, "-", True, model) for name, machine_id, model in rows
    }


def collect_message(machines, *inputs):
    """Return the last event's message, after one minute of each (machine name, window)."""
    manager = AlarmManager(dict.fromkeys(machines, AlarmRule(raise_seconds=2)))
    for machine in machines.values():
        manager.expire_state(machine)
    reports = []
    for name, samples in inputs:
        machine = machines[name]
        stream = Stream(machine.model.scorer, machine.machine_id, sample_rate=SAMPLE_RATE)
        observation = Observation(machine, 0, stream.feed(samples)[0])
        for _ in range(30):
            reports += manager.process_observation(observation)[1:]
    return reports[-1].message


@pytest.mark.parametrize(
    ("samples", "expected_name"),
    [
        (SOUTH_AUDIO, "south"),
        (synthesize_clip(machine="pump/id_02"), "id_02"),
        (synthesize_tonal_audio(100, 2), "mill"),
    ],
    ids=["watched", "only in the model", "in another model"],
)
def test_an_event_names_the_machine_that_the_audio_comes_from(machines, samples, expected_name):
    assert f"it sounds like {expected_name}," in collect_message(machines, ("north", samples))


def test_a_fault_or_a_peer_that_is_normal_at_its_own_source_is_no_swap(machines):
    assert "sounds like" not in collect_message(machines, ("north", synthesize_clip(fault="whine")))
    inputs = ("south", SOUTH_AUDIO), ("north", SOUTH_AUDIO)
    assert "sounds like" not in collect_message(machines, *inputs)


def test_explain_names_the_similar_machine(cli, model_path, monkeypatch):
    monkeypatch.setattr("asd_edge.gateway.plot.save_explanation_plot", lambda *_: None)
    soundfile.write("clip.wav", SOUTH_AUDIO, SAMPLE_RATE)
    argv = "explain", model_path, "clip.wav", "--id", "id_00"
    assert "it sounds like id_01" in cli(*argv).stdout
    assert json.loads(cli(*argv, "--json").stdout)["similar_machine_id"] == "id_01"


def test_score_names_the_similar_machine_in_each_swapped_window(cli, model_path):
    clips = [synthesize_clip(), SOUTH_AUDIO, synthesize_clip(fault="whine")]
    soundfile.write("clip.wav", np.concatenate(clips), SAMPLE_RATE)
    argv = "score", model_path, "clip.wav", "--id", "id_00", "--format", "jsonl", "--windows"
    messages = [row["message"] for row in parse_json_lines(cli(*argv).stdout)]
    assert messages == [None, similar_machine.describe_similar_machine("id_01"), None]


@pytest.mark.parametrize(
    ("samples", "expected_counts"),
    [
        (synthesize_clip(), []),
        (synthesize_clip(fault="whine"), [2] * 9),
        (SOUTH_AUDIO, [2] * 8 + [1] * 55 + [2]),
    ],
    ids=["normal", "fault", "swapped"],
)
def test_the_candidates_for_many_files_are_bounded(
    scorer, tmp_path, monkeypatch, samples, expected_counts
):
    candidate_counts, find = [], similar_machine.find_similar_machine

    def count_candidates(samples, rate, candidates):
        candidate_counts.append(len(candidates))
        return find(samples, rate, candidates)

    monkeypatch.setattr(similar_machine, "find_similar_machine", count_candidates)
    soundfile.write(path := tmp_path / "clip.wav", samples, SAMPLE_RATE)
    annotator, result = similar_machine.SwapAnnotator(scorer), scorer.score(path, "id_00")
    messages = {annotator.annotate_result(path, result).message for _ in range(64)}
    assert (candidate_counts, len(messages)) == (expected_counts, 1)


def test_replay_names_the_similar_machine_after_another_cause(capsys):
    summary = MachineSummary()
    message = f"it is quiet; check the gain; {similar_machine.describe_similar_machine('south')}"
    summary.insert_event(Event(EventKind.UNHEARD_RAISED, 1e9, machine="north", message=message))
    _print_summary("north", summary)
    assert "it is quiet; it sounds like south," in capsys.readouterr().out

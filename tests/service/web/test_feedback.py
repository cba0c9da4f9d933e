"""Labelling, enrolment and undo, through Flask's test client."""

import re
import shutil
from html import unescape

import pytest
from page_rig import PageRig, extract_text, make_machine, synthesize_faster

from asd_edge import limits
from asd_edge.calibration import teaching, training_windows
from asd_edge.gateway.events import EventKind
from asd_edge.model_file.encoding import read_model
from asd_edge.service.web import feedback_status
from helpers import SAMPLE_RATE, synthesize_clips
from speed_models import synthesize_at_speed


@pytest.fixture
def rig(tmp_path, model_copy):
    return PageRig(tmp_path, model_copy)


def teach_alarm(rig, alarm_id="a1"):
    path = rig.raise_alarm(alarm_id, windows=synthesize_faster(200))
    form = rig.read_hidden_fields(f"{path}/false")
    rig.write_clip(f"{alarm_id}-after.wav", synthesize_faster(300, 2))  # During the preview.
    for _ in range(2):  # A double click.
        assert rig.post(f"{path}/teach", sure="on", **form).status_code == 200
    return path


def open_undo(rig, alarm_path):
    """Press the alarm's undo button, and return the path of the confirmation."""
    change_id = re.search(r'name="change" value="(\w+)"', rig.client.get(alarm_path).text)[1]
    return rig.post(f"{alarm_path}/undo", change=change_id).request.full_path


def get_window_count(rig):
    return read_model(rig.model_path).machines["id_00"].stats.window_count


def test_a_real_fault_that_was_taught_as_normal_says_so_and_offers_to_remove_that(rig):
    original_count = get_window_count(rig)
    teach_alarm(rig)
    path = rig.raise_alarm("a2", windows=synthesize_faster(400, 6))
    text = extract_text(rig.post(f"{path}/real"))
    assert "It was taught as normal by this change: Teach north 32 s" in text
    assert "refuses any change" not in text

    undo_path = open_undo(rig, path)
    text = extract_text(rig.post(undo_path, **rig.read_hidden_fields(undo_path)))
    assert "The model keeps it, flags 6 of its 6 windows" in text
    assert get_window_count(rig) == original_count
    assert (rig.history.alarm("a1").label, rig.history.alarm("a2").label) == (None, "real")
    assert [entry.kind for entry in rig.history.read_timeline("a1")] == (
        "raised labelled taught cleared undone".split()
    )
    assert "It cannot be taught" in rig.get_text("/alarms/a1/false")
    rig.post(f"{path}/unmark")
    assert not read_model(rig.model_path).get_overrides("id_00").known_faults


def test_undo_leaves_another_machines_later_change_and_survives_a_double_click(rig):
    original_count = get_window_count(rig)
    teach_alarm(rig)
    assert "Undo" not in rig.get_text("/machine?name=south")
    teaching.propose_threshold(rig.model_path, "id_01", value=7).apply()
    view = rig.client.get("/machine?name=north").text
    undo_path = unescape(re.search(r'href="(/machine/undo.*?)"', view)[1])
    form = rig.read_hidden_fields(undo_path)
    assert [rig.post(undo_path, **form).status_code for _ in range(2)] == [200, 200]
    assert get_window_count(rig) == original_count
    assert read_model(rig.model_path).machines["id_01"].threshold == 7
    assert "Move the threshold of south" in rig.get_text("/machine?name=south")


def test_an_undo_is_refused_if_it_would_take_a_change_that_was_not_shown(rig):
    undo_path = open_undo(rig, teach_alarm(rig))
    form = rig.read_hidden_fields(undo_path)
    teaching.propose_threshold(rig.model_path, "id_00", value=7).apply()
    assert rig.post(undo_path, **form).status_code == 409
    assert len(read_model(rig.model_path).undo) == 2
    assert "Move the threshold of north" in rig.get_text(undo_path)


def test_an_enrolment_too_old_to_undo_keeps_its_label(rig, monkeypatch):
    path = teach_alarm(rig)
    rig.history.set_taught("a1", "0123456789abcdef")  # The step is also found by its audio.
    assert "Undo" in rig.get_text(path)
    monkeypatch.setattr(limits, "MAX_UNDO_STEPS", 1)
    teaching.propose_threshold(rig.model_path, "id_01", value=7).apply()
    text = rig.get_text(path)
    assert ("too old to undo" in text, "Take back" in text) == (True, False)
    assert rig.post(f"{path}/unmark").status_code == 409
    assert rig.history.alarm("a1").label == "false"


@pytest.mark.parametrize("lost_part", ["clip", "digests", "model"])
def test_an_old_enrolment_that_cannot_be_checked_keeps_its_label(rig, monkeypatch, lost_part):
    path = teach_alarm(rig)
    monkeypatch.setattr(limits, "MAX_UNDO_STEPS", 1)
    for module in (training_windows, feedback_status):
        monkeypatch.setattr(module, "MAX_DIGESTS", 2 if lost_part == "digests" else 1000)
    teaching.enroll(rig.model_path, "id_00", synthesize_faster(400, 2), sample_rate=SAMPLE_RATE)
    if lost_part != "digests":
        (rig.model_path if lost_part == "model" else rig.directory / "a1.wav").unlink()
    assert "Take back" not in rig.get_text(path)
    assert rig.post(f"{path}/unmark").status_code == 409
    assert rig.history.alarm("a1").label == "false"


def test_an_enrolment_that_the_cli_undid_can_be_taken_back(rig, cli):
    path = teach_alarm(rig)
    assert cli("undo", rig.model_path, "--id", "id_00").exit_code == 0
    assert "that has been undone" in rig.get_text(path)
    assert "Was it a fault?" in extract_text(rig.post(f"{path}/unmark"))


def test_a_real_fault_at_the_very_end_of_its_clip_is_not_called_normal(rig):
    windows = synthesize_clips("pump/id_00", range(100, 119)) + synthesize_faster(400, 1)
    clip = rig.write_clip("anomaly-20231115T100000.000Z.wav", windows)
    rig.store_event(EventKind.ALARM_RAISED, alarm_id="a1", clip=clip)
    assert "The model keeps it" in extract_text(rig.post("/alarms/a1/real"))
    assert re.search(r"Mark the alarm of 1\d Nov 2023", rig.get_text("/machine?name=north"))


def test_an_after_clip_that_differs_from_the_minute_before_the_alarm_can_be_taught(rig):
    original_count, stem = get_window_count(rig), "anomaly-20231115T100000.000Z"
    windows = synthesize_clips("pump/id_00", range(100, 110)) + synthesize_faster(200, 2)
    rig.store_event(
        EventKind.ALARM_RAISED, alarm_id="a1", clip=rig.write_clip(f"{stem}.wav", windows)
    )
    rig.write_clip(f"{stem}-after.wav", synthesize_faster(202, 10))
    text = rig.get_text("/alarms/a1/false")
    assert "Teach north 44 s" in text
    assert re.search(r"flagged 1[23] of 22 [01] of 22", text)
    rig.post("/alarms/a1/teach", sure="on", **rig.read_hidden_fields("/alarms/a1/false"))
    assert get_window_count(rig) == original_count + 22


def test_an_alarm_at_a_speed_is_marked_and_taught_at_that_speed(tmp_path, speed_model_path):
    rig = PageRig(tmp_path, shutil.copy(speed_model_path, tmp_path))
    rig.publish_state(make_machine("north", machine_id="adjustable"))
    windows = [synthesize_at_speed(50, seed, has_fault=True) for seed in range(200, 206)]
    path = rig.raise_alarm("a1", windows=windows, machine_id="adjustable", speed=50)
    text = extract_text(rig.post(f"{path}/real"))
    assert ("at a speed of 50" in text, "keeps it, flags 6 of its 6" in text) == (True, True)
    rig.post(f"{path}/unmark")
    assert "flagged 6 of 6" in rig.get_text(f"{path}/false")
    rig.post(f"{path}/teach", sure="on", **rig.read_hidden_fields(f"{path}/false"))
    assert rig.history.alarm("a1").taught

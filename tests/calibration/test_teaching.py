import json
import shutil
from datetime import datetime, timezone

import numpy as np
import pytest
import soundfile
from click import testing

from asd_edge import AsdEdgeError, Scorer, enroll, limits, set_false_flag_rate
from asd_edge.calibration import teaching
from asd_edge.errors import NeedsConsentError
from asd_edge.model_file.encoding import encode_entries, read_model
from helpers import SAMPLE_RATE, synthesize_clip, synthesize_clips
from stored_v2 import copy_fixture


def synthesize_faults(clip_indices=range(200, 210)):
    return synthesize_clips("pump/id_00", clip_indices, fault="rub")


def mark_faults(path, clips):
    return teaching.propose_marking(path, "id_00", clips, sample_rate=SAMPLE_RATE).apply()


def read_model_state(path):
    entries = encode_entries(read_model(path))
    return [(key, value) for key, value in entries.items() if key not in ("log", "undo")]


@pytest.mark.parametrize("forget", [False, True])
@pytest.mark.parametrize(
    "clips",
    [synthesize_clips("pump/id_00", fault="rub"), synthesize_clips("fan/id_00")],
    ids=["fault", "fan"],
)
def test_enrolling_anomalous_audio_requires_confirmation(model_copy, clips, forget):
    before = model_copy.read_bytes()
    with pytest.raises(NeedsConsentError, match=r"far from what is known of id_00.*--yes"):
        enroll(model_copy, "id_00", clips, sample_rate=SAMPLE_RATE, forget=forget)
    assert model_copy.read_bytes() == before


def test_one_fault_among_normal_clips_is_rejected(model_copy, caplog):
    enroll(
        model_copy,
        "id_00",
        [*synthesize_clips("pump/id_00"), synthesize_clip(1, fault="rub")],
        sample_rate=SAMPLE_RATE,
    )
    assert "left out array 30 at 0 s: its score is an outlier" in caplog.text
    results = Scorer(model_copy, "cpu").score_batch(
        synthesize_faults(), "id_00", sample_rate=SAMPLE_RATE
    )
    assert {result.status for result in results} == {"anomalous"}


@pytest.mark.parametrize(
    ("name", "expects_warning"), [("id_2", True), ("ID-02", True), ("id_20", False)]
)
def test_an_id_similar_to_an_existing_one_gives_a_warning(model_copy, name, expects_warning):
    proposal = teaching.propose_enrolment(
        model_copy, name, synthesize_clips("new"), sample_rate=SAMPLE_RATE
    )
    assert any("one named id_02" in warning for warning in proposal.warnings) == expects_warning


def test_enroll_command_has_a_dry_run_and_prompts_only_on_a_terminal(cli, model_copy, monkeypatch):
    clip, before = "anomaly-20270104T101500.000Z.wav", model_copy.read_bytes()
    soundfile.write(clip, synthesize_clip(speed=1.4), SAMPLE_RATE)
    argv = ["enroll", model_copy, "--id", "id_00", clip]
    dry_run = cli(*argv, "--dry-run")
    assert "Teach id_00 2 s of sound, as a new way of running" in dry_run.stdout
    assert "1 of its 1 windows lie above" in dry_run.stdout
    refused = cli(*argv, input="y\n")
    assert (refused.exit_code, "--yes" in refused.stderr) == (1, True)
    monkeypatch.setattr(testing._NamedTextIOWrapper, "isatty", lambda _: True, raising=False)
    assert cli(*argv, input="n\n").exit_code == 1
    assert model_copy.read_bytes() == before
    assert cli(*argv, input="y\n").exit_code == 0
    assert read_model(model_copy).machines["id_00"].stats.mode_count == 2


def test_duplicates_at_any_gain_count_once_but_a_pure_tone_counts_fully(model_copy):
    duplicates = [(synthesize_clip() * 0.98**step * 2**15).astype(np.int16) for step in range(30)]
    with pytest.raises(AsdEdgeError, match=r"has 2 s .* Duplicates count once"):
        enroll(model_copy, "new", duplicates, sample_rate=SAMPLE_RATE)
    tone = 0.1 * np.sin(2 * np.pi * 1000 * np.arange(60 * SAMPLE_RATE) / SAMPLE_RATE)
    assert (
        enroll(model_copy, "tone", tone, sample_rate=SAMPLE_RATE)
        .machines["tone"]
        .stats.window_count
        == 30
    )


@pytest.mark.parametrize("method", ["mean", "views"])
def test_an_overlapping_tail_does_not_count_as_a_window(model_copy, tmp_path, method):
    path = copy_fixture("mean.onnx", tmp_path) if method == "mean" else model_copy
    seconds = 1.02 * read_model(path).spec.window_seconds
    for total, clip_indices in [(40, range(40)), (70, range(40, 70))]:
        model = enroll(
            path,
            "new",
            synthesize_clips("new", clip_indices, seconds=seconds),
            sample_rate=SAMPLE_RATE,
        )
        stats = model.machines["new"].stats
        assert total - 3 <= stats.window_count <= total
        assert stats.held_out_window_count <= total


def test_a_long_recording_is_sampled_from_end_to_end(model_copy, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ENROLLED_WINDOWS", 40)
    samples = np.concatenate(
        [*synthesize_clips("new", range(60)), *synthesize_clips("new", range(40), speed=1.4)]
    )
    stats = enroll(model_copy, "new", samples, sample_rate=SAMPLE_RATE).machines["new"].stats
    assert stats.window_count < 50
    assert stats.mode_count == 2


def test_each_update_is_logged_and_undone_in_reverse_order(cli, model_copy):
    soundfile.write("rub.wav", synthesize_clip(fault="rub"), SAMPLE_RATE)
    soundfile.write("more.wav", synthesize_clip(seconds=40, machine="new"), SAMPLE_RATE)
    states = []
    for command, *argv in [
        ["enroll", "--id", "new", "more.wav"],
        ["mark", "--id", "id_00", "rub.wav"],
        ["threshold", "--id", "id_00", "--value", 1],
        ["threshold", "--false-flag-rate", "1%"],
        ["mark", "--id", "id_00", "--clear", "rub.wav"],
        ["remove", "--id", "id_01"],
    ]:
        states.append(read_model_state(model_copy))
        assert cli(command, model_copy, *argv, "--dry-run").exit_code == 0
        assert read_model_state(model_copy) == states[-1]
        assert cli(command, model_copy, *argv).exit_code == 0
        assert read_model_state(model_copy) != states[-1]
    assert Scorer(model_copy, "cpu").machine_ids == ["id_00", "id_02", "new"]
    for state in reversed(states):
        assert cli("undo", model_copy).exit_code == 0
        assert read_model_state(model_copy) == state
    assert "no change that can be undone" in cli("undo", model_copy).stderr

    log = json.loads(cli("log", model_copy, "--json").stdout)
    assert [entry["summary"] for entry in log[5:7]] == [
        "Remove the machine id_01.",
        "Undo: Remove the machine id_01.",
    ]
    assert (datetime.now(timezone.utc) - datetime.fromisoformat(log[0]["time"])).days == 0
    assert len(cli("log", model_copy).stdout.splitlines()) == 1 + 12


def test_the_log_and_the_undo_steps_are_bounded(model_copy, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LOG_ENTRIES", 5)
    for value in range(12):
        model = teaching.propose_threshold(model_copy, "id_00", value=value).apply()
    assert (len(model.log), len(model.undo)) == (5, 10)
    monkeypatch.setattr(limits, "MAX_UNDO_BYTES", 1)
    assert len(set_false_flag_rate(model_copy, 0.1).undo) == 1


def test_apply_keeps_an_update_written_since_the_proposal(model_copy):
    proposal = teaching.propose_enrolment(
        model_copy, "new", synthesize_clips("new"), sample_rate=SAMPLE_RATE
    )
    teaching.propose_removal(model_copy, "id_01").apply()
    undo = teaching.propose_undo(model_copy)
    assert list(proposal.apply().machines) == ["id_00", "id_02", "new"]
    with pytest.raises(AsdEdgeError, match="changed since the undo was proposed"):
        undo.apply()


@pytest.mark.parametrize("version", [1, 2])
def test_an_update_that_would_mask_a_known_fault_is_rejected(
    model_copy, format_v1_directory, version
):
    path = (
        shutil.copy(format_v1_directory / "model.onnx", model_copy) if version == 1 else model_copy
    )
    clip = synthesize_clip(1, read_model(path).spec.window_seconds, fault="rub")
    score = Scorer(path, "cpu").score(clip, "id_00", sample_rate=SAMPLE_RATE).score
    mark_faults(path, clip)
    assert not teaching.propose_threshold(path, "id_00", value=score - 0.01).masked_faults
    with pytest.raises(AsdEdgeError, match="hide known faults: array 0 of id_00"):
        teaching.propose_threshold(path, "id_00", value=score + 0.01).apply()
    if version == 1:
        return  # It cannot enrol.
    with pytest.raises(AsdEdgeError, match="hide known faults"):
        enroll(path, "id_00", synthesize_faults(), sample_rate=SAMPLE_RATE, yes=True)
    with pytest.raises(AsdEdgeError, match="marked as a real fault"):
        enroll(path, "id_00", clip, sample_rate=SAMPLE_RATE, yes=True)
    teaching.propose_unmarking(path, "id_00").apply()
    enroll(path, "id_00", synthesize_faults(), sample_rate=SAMPLE_RATE, yes=True)


def test_a_threshold_override_persists_through_other_updates(model_copy, scorer):
    def get_thresholds(model):
        return [machine.threshold for machine in model.machines.values()]

    first, *others = get_thresholds(scorer.model)
    by_rate = get_thresholds(teaching.propose_threshold(model_copy, "id_00", rate=0.001).apply())
    assert by_rate[0] > first
    assert by_rate[1:] == others
    teaching.propose_threshold(model_copy, "id_00", value=1.5).apply()
    enroll(model_copy, "id_00", synthesize_clip(), sample_rate=SAMPLE_RATE)
    assert get_thresholds(set_false_flag_rate(model_copy, 0.001))[0] == 1.5
    reset = get_thresholds(teaching.propose_threshold(model_copy, "id_00").apply())
    assert reset[0] == pytest.approx(by_rate[0], abs=0.1)


def test_gap_lowers_the_threshold_to_flag_a_known_fault(model_copy, scorer):
    def collect_statuses(model_scorer, clips):
        return {
            result.status
            for result in model_scorer.score_batch(clips, "id_00", sample_rate=SAMPLE_RATE)
        }

    with pytest.raises(AsdEdgeError, match="no known faults"):
        teaching.propose_threshold(model_copy, "id_00", gap=True)
    time = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    whines = [
        synthesize_clip() + 1e-4 * 1.05**step * np.sin(2 * np.pi * 5000 * time)
        for step in range(150)
    ]
    results = scorer.score_batch(whines, "id_00", sample_rate=SAMPLE_RATE)
    faint_faults = [
        clip for clip, result in zip(whines, results, strict=True) if result.status == "normal"
    ][-1:]
    mark_faults(model_copy, faint_faults)
    teaching.propose_threshold(model_copy, "id_00", gap=True).apply()
    assert collect_statuses(Scorer(model_copy, "cpu"), faint_faults) == {"anomalous"}
    assert collect_statuses(
        Scorer(model_copy, "cpu"), synthesize_clips("pump/id_00", range(200, 210))
    ) == {"normal"}


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (
            ["threshold", "--id", "id_00", "--value", "nan"],
            "value must be from -1000 to 1000, not nan",
        ),
        (["threshold", "--id", "id_00", "--value", 1, "--gap"], "only one of rate, value and gap"),
        (["threshold", "--value", 1], "--id"),
        (["remove", "--id", "id_9"], "unknown machine ID"),
        (["mark", "--id", "id_00", "silent.wav"], "the signal is silent"),
        (["mark", "--id", "id_00", "--clear", "silent.wav"], "unknown fault of id_00"),
    ],
)
def test_invalid_arguments_give_an_error_and_change_nothing(cli, model_copy, argv, message):
    soundfile.write("silent.wav", np.zeros(2 * SAMPLE_RATE), SAMPLE_RATE)
    before = model_copy.read_bytes()
    assert message in cli(argv[0], model_copy, *argv[1:]).stderr
    assert model_copy.read_bytes() == before

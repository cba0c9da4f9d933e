import json
import shutil
from dataclasses import replace

import pytest
import soundfile

from asd_edge import AsdEdgeError, Scorer, enroll, learn, set_false_flag_rate
from asd_edge.calibration import teaching
from asd_edge.model_file.encoding import encode_model, read_model
from asd_edge.model_file.versions import compute_fit_version, compute_model_version
from helpers import SAMPLE_RATE, parse_json_lines, synthesize_clip, synthesize_clips
from rollout_helpers import assert_local_changes_kept, read_version
from stored_v2 import copy_fixture


def test_update_keeps_local_changes_and_undo_restores_each_earlier_model(
    cli, taught_model, central_model, model_path
):
    taught_version, central_content = read_version(taught_model), central_model.read_bytes()
    result = cli("update", taught_model, "--from", central_model)
    assert "Keep what was enrolled for id_00; 1 known fault of id_00; the thr" in result.stderr
    assert_local_changes_kept(read_model(taught_model), central_model)
    assert central_model.read_bytes() == central_content

    updated_content = taught_model.read_bytes()
    assert "already includes" in cli("update", taught_model, "--from", central_model).stderr
    assert taught_model.read_bytes() == updated_content

    teaching.propose_undo(taught_model).apply()
    assert read_version(taught_model) == taught_version
    for _ in range(3):
        teaching.propose_undo(taught_model).apply()
    assert read_version(taught_model) == read_version(model_path)


def test_update_recovers_the_changes_of_an_overwritten_file(cli, taught_model, central_model):
    teaching.propose_threshold(taught_model, "id_02", value=3).apply()  # This writes the backup.
    taught_version = read_version(taught_model)
    shutil.copy(central_model, taught_model)
    assert cli("update", taught_model, "--from", taught_model).exit_code == 0
    assert_local_changes_kept(read_model(taught_model), central_model)
    assert compute_model_version(teaching.propose_undo(taught_model).apply()) == taught_version


def test_changes_of_both_models_are_merged(taught_model, central_model, tmp_path):
    new_path = shutil.copy(central_model, tmp_path / "new.onnx")
    fault = synthesize_clip(300, fault="rub")
    teaching.propose_marking(new_path, "id_00", fault, sample_rate=SAMPLE_RATE).apply()
    for machine_id in ("id_01", "id_02"):
        teaching.propose_threshold(new_path, machine_id, value=2.5).apply()
    set_false_flag_rate(taught_model, 0.005)
    model = teaching.propose_update(taught_model, new_path).apply()
    assert len(model.overrides["id_00"].known_faults) == 2
    assert [model.machines[name].threshold for name in ("id_01", "id_02")] == [3.5, 2.5]
    assert model.calibration.false_flag_rate == 0.005


def test_a_model_that_hides_a_known_fault_is_refused(taught_model, central_model, tmp_path):
    new_path, content = shutil.copy(central_model, tmp_path / "new.onnx"), taught_model.read_bytes()
    faults = synthesize_clips("pump/id_00", fault="rub")
    enroll(new_path, "id_00", faults, sample_rate=SAMPLE_RATE, yes=True)
    with pytest.raises(AsdEdgeError, match=r"the flag on the known fault .* of id_00"):
        teaching.propose_update(taught_model, new_path).apply(yes=True)
    assert taught_model.read_bytes() == content


def test_what_cannot_be_kept_is_named_and_requires_force(cli, central_model, tmp_path):
    path = copy_fixture("compact.onnx", tmp_path)
    content, version = path.read_bytes(), read_version(path)
    assert cli("update", path, "--from", central_model, "--dry-run").exit_code == 1
    result = cli("update", path, "--from", central_model)
    assert (result.exit_code, path.read_bytes()) == (1, content)
    assert "would lose the sound enrolled for" in result.stderr
    assert "since the fit method changes from views to compact" in result.stderr
    assert "Lost: the sound" in cli("update", path, "--from", central_model, "--force").stderr
    assert compute_fit_version(read_model(path)) == compute_fit_version(read_model(central_model))
    assert compute_model_version(teaching.propose_undo(path).apply()) == version


def test_another_machine_type_is_refused_and_reset_takes_it_as_it_is(cli, taught_model, model_path):
    model, new_path = read_model(model_path), taught_model.with_name("fan.onnx")
    new_path.write_bytes(encode_model(replace(model, spec=replace(model.spec, machine_type="fan"))))
    assert "type is fan, not pump" in cli("update", taught_model, "--from", new_path).stderr
    cli("update", taught_model, "--from", new_path, "--reset")
    assert read_version(taught_model) == read_version(new_path)


def test_a_dry_run_lists_the_recordings_whose_verdict_changes(cli, taught_model, central_model):
    soundfile.write("usual.wav", synthesize_clip(), SAMPLE_RATE)
    soundfile.write("fast.wav", synthesize_clip(200, speed=1.4), SAMPLE_RATE)
    content = taught_model.read_bytes()
    argv = "update", taught_model, "--from", central_model, "--id", "id_00", "usual.wav", "fast.wav"
    assert cli(*argv).exit_code == 2
    kept, reset = (cli(*argv, "--dry-run", *flags).stdout for flags in ([], ["--reset"]))
    assert kept.splitlines()[1].split() == "id_00 2 0 0 0 0 0".split()
    assert reset.splitlines()[1].split() == "id_00 2 1 0 1 0 0".split()
    assert reset.splitlines()[4].split()[1::2] == ["normal", "anomalous", "fast.wav"]
    assert taught_model.read_bytes() == content


def test_info_and_result_rows_have_the_same_version(cli, taught_model):
    soundfile.write("clip.wav", synthesize_clip(), SAMPLE_RATE)
    version = json.loads(cli("info", taught_model, "--json").stdout)["model"]["version"]
    argv = "score", taught_model, "clip.wav", "--id", "id_00", "--engine", "cpu", "--format"
    assert parse_json_lines(cli(*argv, "jsonl").stdout)[0]["model_version"] == version
    assert cli(*argv, "csv").stdout.splitlines()[1].endswith(f",{version}")


def test_source_date_epoch_gives_identical_bytes(fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    for name in ("a", "b"):
        shutil.copytree(fleet / "pump/id_00/normal", tmp_path / name / "pump/id_00/normal")
        learn(tmp_path / name, "pump", tmp_path / f"{name}.onnx")
        set_false_flag_rate(tmp_path / f"{name}.onnx", 0.01)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    model = read_model(tmp_path / "a.onnx")
    assert model.provenance["exported"] == model.log[0].time == "2023-11-14T22:13:20+00:00"
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "today")
    with pytest.raises(AsdEdgeError, match="SOURCE_DATE_EPOCH must be a Unix time"):
        set_false_flag_rate(tmp_path / "a.onnx", 0.02)


def forget_machine(path):
    clips = synthesize_clips("pump/id_00", speed=1.4)
    enroll(path, "id_00", clips, sample_rate=SAMPLE_RATE, forget=True, yes=True)


def score_original_sound(path):
    return Scorer(path, "cpu").score(synthesize_clip(200), "id_00", sample_rate=SAMPLE_RATE).status


def test_a_fit_to_other_recordings_reverses_no_forget_until_it_is_accepted(
    cli, taught_model, central_model
):
    forget_machine(taught_model)
    central = read_model(central_model)
    machine = central.machines["id_00"]
    stats = replace(machine.stats, digests=(1, 2, 3))  # Other recordings of the original sound.
    new_path = taught_model.with_name("new.onnx")
    machines = central.machines | {"id_00": replace(machine, stats=stats)}
    new_path.write_bytes(encode_model(replace(central, machines=machines)))

    result = cli("update", taught_model, "--from", new_path)
    assert "Skip the new model's fit of id_00" in result.stderr
    assert "--accept-fit id_00" in result.stderr
    assert score_original_sound(taught_model) == "anomalous"

    proposal = teaching.propose_update(taught_model, central_model, accept_fits=["id_00"])
    assert "includes audio that --forget discarded" in proposal.summary

    assert cli("update", taught_model, "--from", new_path, "--accept-fit", "id_00").exit_code == 0
    assert score_original_sound(taught_model) == "normal"
    assert "Skip" not in teaching.propose_update(taught_model, new_path).summary
    forget_machine(taught_model)
    assert not read_model(taught_model).overrides["id_00"].accepts_new_fits


def test_a_local_enrolment_reverses_no_forget_of_the_new_model(taught_model, central_model):
    new_path = shutil.copy(central_model, taught_model.with_name("new.onnx"))
    forget_machine(new_path)
    with pytest.raises(AsdEdgeError, match="enrolled for id_00 before the new model's --forget"):
        teaching.propose_update(taught_model, new_path).apply()
    teaching.propose_update(taught_model, new_path, force=True).apply()
    assert score_original_sound(taught_model) == "anomalous"

"""Models that commit 26388a7 stored must behave as they did with that release."""

import json

import pytest

from asd_edge import AsdEdgeError, enroll, set_false_flag_rate
from asd_edge.calibration.teaching import propose_threshold, propose_undo
from asd_edge.model_file.encoding import decode_model, encode_model, read_model
from asd_edge.runtime.info import describe_machines
from stored_v2 import (
    DIRECTORY,
    approximate,
    copy_fixture,
    enroll_more_audio,
    explain_faults,
    read_expected,
    score_clips,
    write_fault,
)

# Audit records hold these, so every release must compute the same ones.
VERSIONS = {
    "compact.onnx": {"version": "324f3490ecfc", "fit_version": "e7c0b69251b4"},
    "mean.onnx": {"version": "7d6055c0dd2f", "fit_version": "7bd3bc5a7baa"},
}
parametrize_models = pytest.mark.parametrize("name", VERSIONS)


def describe_behaviour(model_path):
    machines = describe_machines(read_model(model_path))
    return {"machines": machines, "scores": score_clips(model_path)}


@parametrize_models
def test_a_stored_model_gives_its_scores_explanations_info_and_log(cli, name):
    path, expected = DIRECTORY / name, read_expected(name)
    assert score_clips(path) == approximate(expected["scores"])
    assert explain_faults(path) == expected["explanations"]
    expected["info"]["can_enroll"] &= name == "mean.onnx"
    model_info = json.loads(cli("info", path, "--json").stdout)["model"]
    assert model_info == expected["info"] | VERSIONS[name]
    assert json.loads(cli("log", path, "--json").stdout) == expected["log"]


@pytest.mark.parametrize("name", ["compact.onnx", "mean.onnx", "upgraded.onnx"])
def test_a_stored_model_is_written_back_byte_for_byte(name):
    content = (DIRECTORY / name).read_bytes()
    assert encode_model(decode_model(content)) == content


@parametrize_models
def test_each_stored_undo_step_restores_the_earlier_model(tmp_path, name):
    path = copy_fixture(name, tmp_path)
    for expected in read_expected(name)["after_undo"]:
        propose_undo(path).apply()
        assert describe_behaviour(path) == approximate(expected)
    with pytest.raises(AsdEdgeError, match="no change that can be undone"):
        propose_undo(path)


def test_enrolment_uses_the_stored_parameters_and_tunables(tmp_path):
    name = "mean.onnx"
    path = copy_fixture(name, tmp_path)
    enroll_more_audio(path)
    assert describe_behaviour(path) == approximate(read_expected(name)["after_enrolment"])
    assert read_model(path).calibration == read_model(DIRECTORY / name).calibration


def test_a_stored_compact_model_says_how_to_learn_it_again_and_is_not_changed(tmp_path):
    path = copy_fixture("compact.onnx", tmp_path)
    with pytest.raises(AsdEdgeError, match=r"cannot enrol.*asd-edge learn"):
        enroll(path, "id_00", tmp_path / "never_read.wav")
    assert path.read_bytes() == (DIRECTORY / "compact.onnx").read_bytes()


def test_a_stored_mark_reports_a_threshold_that_would_mask_it():
    proposal = propose_threshold(DIRECTORY / "compact.onnx", "id_00", value=100)
    assert proposal.masked_faults == ("rub.wav of id_00",)


@parametrize_models
def test_stored_marks_and_thresholds_constrain_later_changes(tmp_path, name):
    path = copy_fixture(name, tmp_path)
    with pytest.raises(AsdEdgeError, match=r"rub\.wav" if name == "mean.onnx" else "cannot enrol"):
        enroll(path, "id_00", write_fault(tmp_path, "rub"), yes=True)

    before, after = read_model(path).machines, set_false_flag_rate(path, 0.2).machines
    assert after["id_00"].threshold < before["id_00"].threshold
    assert after["id_01"].threshold == 4.25
    assert after["spare"].threshold == before["spare"].threshold


def test_a_version_2_file_without_tunables_takes_those_of_version_1(tmp_path):
    """`mark` and `undo` on a version 1 model write version 2 with an empty `tunables` table."""
    path, expected = copy_fixture("upgraded.onnx", tmp_path), read_expected("upgraded.onnx")
    assert score_clips(path) == approximate(expected["scores"])
    tunables = read_model(path).calibration.tunables
    assert set_false_flag_rate(path, 0.04).calibration.tunables == tunables
    propose_undo(copy_fixture("upgraded.onnx", tmp_path)).apply()
    assert read_model(path).calibration.tunables == {}

    with pytest.raises(AsdEdgeError, match=r"version 1.*cannot enrol"):
        enroll_more_audio(path)
    assert set_false_flag_rate(path, 0.04).calibration.tunables == tunables

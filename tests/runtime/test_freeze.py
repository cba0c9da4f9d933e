"""`freeze --out`: the frozen graph's results, and the files that it may replace."""

import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
from onnx import numpy_helper

from asd_edge import AsdEdgeError, Scorer, learn
from asd_edge.model_file.encoding import encode_model, read_model
from asd_edge.runtime.freeze.schema import STATUSES, ErrorCode
from asd_edge.speeds import WindowSpeed
from asd_edge.status import STATUS_CODES
from frozen_models import assert_frozen_matches_scorer, make_test_windows, read_metadata, run_frozen
from helpers import (
    SAMPLE_RATE,
    SMALL_XVECTOR_SETTINGS,
    assert_tensorrt_builds,
    round_to_tf32,
    run_cli,
    synthesize_clip,
)
from speed_models import synthesize_at_speed

ROOT = Path(__file__).parents[2]
FORMS = {"one machine": ["--id", "id_01"], "all machines": ["--all"]}


@pytest.fixture
def freeze(cli, tmp_path):
    def freeze_to_file(model, *arguments, name="frozen.onnx"):
        result = cli("freeze", model, "--out", name, *arguments)
        assert result.exit_code == 0, result.output
        return tmp_path / name

    return freeze_to_file


@pytest.fixture(scope="module")
def learned_model(fleet, tmp_path_factory):
    return learn(fleet, "pump", tmp_path_factory.mktemp("learned") / "pump.onnx")["pump"]


@pytest.mark.parametrize("form", FORMS)
def test_both_forms_match_scorer_and_build_with_tensorrt(freeze, model_path, form):
    path = freeze(model_path, *FORMS[form])
    graph = onnx.load(path).graph
    expected_inputs = ["audio"] if form == "one machine" else ["audio", "machine_index"]
    assert [value.name for value in graph.input] == expected_inputs
    expected_outputs = ["score", "status", "threshold", "level_db", "error_code"]
    assert [value.name for value in graph.output] == expected_outputs
    assert_frozen_matches_scorer(path, model_path)
    if form == "one machine":  # test_freeze_triton.py builds the other form.
        assert_tensorrt_builds(path.read_bytes())


@pytest.mark.parametrize("self_test", ["--self-test", "--no-self-test"])
@pytest.mark.parametrize("form", FORMS)
def test_a_learned_model_matches_scorer(freeze, learned_model, form, self_test):
    assert_frozen_matches_scorer(freeze(learned_model, *FORMS[form], self_test), learned_model)


@pytest.mark.parametrize("name", ["model.onnx", "fp16.onnx", "int8.onnx"])
def test_a_format_1_model_matches_scorer(freeze, format_v1_directory, name):
    tolerance = 1e-3 if name == "model.onnx" else 0.1
    assert_frozen_matches_scorer(
        freeze(format_v1_directory / name, "--all"), format_v1_directory / name, tolerance
    )


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("xvector", SMALL_XVECTOR_SETTINGS),
        ("residual-ae", {"bands": 32}),
        ("autoencoder", {"bands": 32}),
    ],
)
def test_each_other_recipe_matches_scorer(freeze, two_machines, tmp_path, recipe, settings):
    from asd_edge.export import export
    from asd_edge.training import train

    train(two_machines, "pump", recipe, settings | {"epochs": 1}, work_dir=tmp_path)
    model = export("pump", out=tmp_path / "pump.onnx", work_dir=tmp_path)
    assert_frozen_matches_scorer(freeze(model, "--all"), model)


def test_the_documented_status_indices_cover_every_status_of_the_graph():
    row = re.search(r"^\| `status` .*", (ROOT / "docs/serving.md").read_text(), re.M)[0]
    documented = {int(index): name for index, name in re.findall(r"(\d+) `(\w+)`", row)}
    assert documented == dict(enumerate(STATUSES))
    assert set(STATUSES) == {*STATUS_CODES, "error"}


@pytest.mark.parametrize("arguments", [["--all"], ["--id", "adjustable", "--no-self-test"]])
def test_a_machine_with_speeds_adds_the_input_speed(freeze, speed_model_path, arguments):
    path, scorer = freeze(speed_model_path, *arguments), Scorer(speed_model_path, "cpu")
    metadata, speeds = read_metadata(path), [40, 45, 60, 70, -50, np.nan, np.inf, 2e6]
    assert json.loads(metadata["speed_ranges"]) == {
        "adjustable": list(scorer.get_speed_range("adjustable"))
    }
    known_ids = json.loads(metadata.get("machine_ids", '["adjustable"]'))
    indices, speeds = np.repeat(range(len(known_ids)), len(speeds)), speeds * len(known_ids)
    windows = [synthesize_at_speed(speed if 40 <= speed <= 60 else 50) for speed in speeds]
    outputs = run_frozen(path, windows, indices if "--all" in arguments else None, speeds)
    expected = scorer.score_raw_windows(
        windows,
        [known_ids[index] for index in indices],
        [WindowSpeed(speed) if speed < 1e6 else None for speed in speeds],
    )
    assert outputs["status_name"] == [result.status for result in expected]
    assert {"normal", "speed_out_of_range", "speed_unknown"} <= set(outputs["status_name"])
    assert outputs["score"] == pytest.approx([result.score for result in expected], abs=1e-3)


def test_a_machine_without_speeds_adds_no_input(freeze, speed_model_path):
    path = freeze(speed_model_path, "--id", "fixed")
    assert [value.name for value in onnx.load(path).graph.input] == ["audio"]
    assert "speed_ranges" not in read_metadata(path)


def test_an_invalid_index_is_an_error_in_its_row_only(freeze, learned_model):
    indices = [0, -1, -3, 3, 2**24, 2**31 - 1, -(2**31), 0]
    outputs = run_frozen(
        freeze(learned_model, "--all"), [synthesize_clip()] * len(indices), indices
    )
    assert outputs["status_name"] == ["normal", *["error"] * 6, "normal"]
    assert outputs["error_code"].tolist() == [0, *[ErrorCode.MACHINE_INDEX] * 6, 0]
    assert (outputs["score"] > outputs["threshold"])[1:-1].all()
    assert np.isposinf(outputs["score"][1:-1]).all()


def test_the_metadata_explains_invalid_samples(freeze, learned_model):
    path, windows = freeze(learned_model, "--id", "id_00"), make_test_windows(2 * SAMPLE_RATE)
    outputs = run_frozen(path, [windows[name] for name in ("nan", "int16 scale", "silent")])
    messages = [json.loads(read_metadata(path)["errors"])[code] for code in outputs["error_code"]]
    assert "NaN" in messages[0]
    assert "32768" in messages[1]
    assert messages[2] == ""


@pytest.mark.parametrize(
    ("output_name", "offset", "expected_code"),
    [
        ("score", np.nan, ErrorCode.NON_FINITE_SCORE),
        ("score", -np.inf, ErrorCode.NON_FINITE_SCORE),
        ("details", 0.5, ErrorCode.UNKNOWN_STATUS),
        ("features", np.nan, ErrorCode.SELF_TEST),
    ],
)
def test_a_corrupt_result_is_an_error(
    freeze, format_v1_directory, tmp_path, output_name, offset, expected_code
):
    model = read_model(format_v1_directory / "model.onnx")
    proto = onnx.load_model_from_string(model.graph)
    for node in proto.graph.node:
        for names in (node.input, node.output):
            names[:] = ["intact" if name == output_name else name for name in names]
    proto.graph.initializer.append(numpy_helper.from_array(np.float32(offset), "offset"))
    proto.graph.node.append(onnx.helper.make_node("Add", ["intact", "offset"], [output_name]))
    corrupt = dataclasses.replace(model, graph=proto.SerializeToString())
    (tmp_path / "corrupt.onnx").write_bytes(encode_model(corrupt))
    outputs = run_frozen(freeze("corrupt.onnx", "--id", "id_00"), [synthesize_clip(seconds=1)])
    assert (outputs["status_name"], outputs["error_code"][0]) == (["error"], expected_code)
    assert np.isposinf(outputs["score"][0])


@pytest.mark.parametrize("has_self_test", [True, False])
def test_the_self_test_detects_simulated_tf32(freeze, learned_model, has_self_test):
    """Only the weights of matrix products are rounded here, where TF32 rounds both operands."""
    path = freeze(learned_model, "--id", "id_00", *([] if has_self_test else ["--no-self-test"]))
    proto = onnx.load(path)
    products = [node for node in proto.graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    operands = {name for node in products for name in node.input}
    for tensor in proto.graph.initializer:
        if tensor.name in operands:
            rounded = round_to_tf32(numpy_helper.to_array(tensor))
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    onnx.save(proto, path)
    outputs = run_frozen(path, [synthesize_clip(100), synthesize_clip(101)])
    expected_code = ErrorCode.SELF_TEST if has_self_test else ErrorCode.NONE
    assert outputs["error_code"].tolist() == [expected_code] * 2


@pytest.mark.parametrize("environment", ["current", "jetpack5"])
def test_the_documented_client_runs(model_path, scorer, tmp_path, environment):
    """The jetpack5 environment has ONNX Runtime 1.16 and no torch."""
    python = sys.executable
    if environment == "jetpack5":
        if not (ROOT / ".tools/envs/jetpack5/.installed").exists():
            pytest.skip("the jetpack5 install is made by `make test`")
        python = ROOT / ".tools/envs/jetpack5/bin/python"
    arguments = "--id", "id_00", "--out", "pump-id_00.onnx"
    frozen = run_cli("freeze", model_path, *arguments, python=python, cwd=tmp_path)
    assert frozen.returncode == 0, frozen.stderr
    assert "NVIDIA_TF32_OVERRIDE=0" in frozen.stderr
    soundfile.write(tmp_path / "clip.wav", synthesize_clip(fault="rub"), SAMPLE_RATE)
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.S)[1]
    assert len(source.splitlines()) <= 10
    stdout = subprocess.check_output([python, "-c", source], cwd=tmp_path, text=True, timeout=120)
    status, score = stdout.split()
    expected = scorer.score(tmp_path / "clip.wav", "id_00")
    assert status == expected.status == "anomalous"
    assert float(score) == pytest.approx(expected.score, abs=1e-3)


def test_only_a_model_of_several_machines_needs_an_id(cli, freeze, format_v1_directory, tmp_path):
    result = cli("freeze", format_v1_directory / "model.onnx", "--out", "frozen.onnx")
    assert result.exit_code == 1
    assert "--id, or give --all; the model has id_00, id_01" in result.stderr
    result = cli(
        "freeze", format_v1_directory / "model.onnx", "--out", "frozen.onnx", "--id", "id_07"
    )
    assert "unknown machine ID 'id_07'" in result.stderr
    assert not (tmp_path / "frozen.onnx").exists()

    model = read_model(format_v1_directory / "model.onnx")
    single_machine_model = dataclasses.replace(model, machines={"id_01": model.machines["id_01"]})
    (tmp_path / "single.onnx").write_bytes(encode_model(single_machine_model))
    assert read_metadata(freeze("single.onnx"))["machine_id"] == "id_01"


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--out", "a.onnx", "--triton", "models"],
        ["--out", "a.onnx", "--id", "id_00", "--all"],
        ["--out", "a.onnx", "--all", "--max-batch", 4],
        ["--triton", "models", "--id", "id_00"],
    ],
)
def test_conflicting_options_are_usage_errors(cli, format_v1_directory, tmp_path, arguments):
    assert cli("freeze", format_v1_directory / "model.onnx", *arguments).exit_code == 2
    assert not list(tmp_path.iterdir())


def test_the_source_model_is_never_replaced(cli, format_v1_directory, tmp_path):
    content = (format_v1_directory / "model.onnx").read_bytes()
    (tmp_path / "pump.onnx").write_bytes(content)
    (tmp_path / "link.onnx").symlink_to("pump.onnx")
    for name in ("pump.onnx", "link.onnx"):
        result = cli("freeze", "pump.onnx", "--all", "--out", name, "--force")
        assert "is the source model" in result.stderr
    assert (tmp_path / "pump.onnx").read_bytes() == content


def test_only_a_frozen_file_is_replaced_without_force(cli, freeze, format_v1_directory, tmp_path):
    source, path = format_v1_directory / "model.onnx", tmp_path / "frozen.onnx"
    for content in (b"notes", (format_v1_directory / "int8.onnx").read_bytes()):
        path.write_bytes(content)
        assert "is not a frozen model" in cli("freeze", source, "--all", "--out", path).stderr
        assert path.read_bytes() == content
    assert "not a regular file" in cli("freeze", source, "--all", "--out", ".", "--force").stderr
    freeze(source, "--id", "id_01", "--force")
    assert json.loads(read_metadata(freeze(source, "--all"))["machine_ids"]) == ["id_00", "id_01"]


def test_loading_a_frozen_file_reports_that_it_is_frozen(cli, freeze, format_v1_directory):
    path = freeze(format_v1_directory / "model.onnx", "--all")
    with pytest.raises(AsdEdgeError, match="it is a frozen model"):
        Scorer(path)
    assert "it is a frozen model" in cli("info", path).stderr
    assert "it is a frozen model" in cli("freeze", path, "--triton", "models").stderr

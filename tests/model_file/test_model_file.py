import os
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asd_edge import AsdEdgeError, Scorer, limits, set_false_flag_rate
from asd_edge.model_file import encoding
from asd_edge.model_file.encoding import decode_model, encode_model
from helpers import SAMPLE_RATE, synthesize_clip


def edit_model_file(path, modify_proto=None, **entries):
    model = onnx.load(path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    entries = {key.removeprefix("asd_edge."): value for key, value in metadata.items()} | entries
    del entries["metadata_crc32"]
    entries["metadata_crc32"] = encoding._compute_entries_checksum(entries)
    onnx.helper.set_model_props(model, {f"asd_edge.{key}": value for key, value in entries.items()})
    if modify_proto:
        modify_proto(model)
    path.write_bytes(model.SerializeToString())
    return path


def test_a_model_round_trips_through_encode_model_and_onnx(model_copy, scorer):
    content = model_copy.read_bytes()
    assert encode_model(decode_model(content)) == content
    edit_model_file(model_copy, lambda model: model.metadata_props.add(key="site", value="Oulu"))
    assert set_false_flag_rate(model_copy, 0.02).foreign_metadata == {"site": "Oulu"}
    original, rewritten = (
        each_scorer.score(synthesize_clip(), "id_00", sample_rate=SAMPLE_RATE)
        for each_scorer in (scorer, Scorer(model_copy, "cpu"))
    )
    assert original.score == rewritten.score


def replace_arrays(model, **arrays):
    machine = model.machines["id_00"]
    changed = replace(machine, stats=replace(machine.stats, arrays=arrays))
    return replace(model, machines={"id_00": changed})


def test_method_arrays_round_trip_with_their_shapes(scorer):
    arrays = {"masks": np.arange(24, dtype=np.float32).reshape(2, 3, 4), "none": np.zeros((0, 5))}
    decoded = decode_model(encode_model(replace_arrays(scorer.model, **arrays)))
    np.testing.assert_equal(decoded.machines["id_00"].stats.arrays, arrays)


def test_a_non_finite_array_is_not_written(scorer):
    with pytest.raises(AsdEdgeError, match="not finite"):
        encode_model(replace_arrays(scorer.model, masks=np.array([np.nan])))


def test_a_newer_format_version_raises_an_upgrade_error(model_copy):
    with pytest.raises(AsdEdgeError, match=r"format version 3.*upgrade"):
        Scorer(edit_model_file(model_copy, format_version="3"))


def test_a_non_model_file_raises_an_error_with_the_cause(model_copy, fleet, tmp_path):
    (tmp_path / "half.onnx").write_bytes(model_copy.read_bytes()[:50_000])
    (tmp_path / "empty.onnx").touch()
    with open(tmp_path / "huge.onnx", "wb") as file:
        file.truncate(limits.MAX_MODEL_BYTES + 1)
    expected_messages = {
        tmp_path / "half.onnx": "cut short",
        tmp_path / "empty.onnx": "not written by",
        tmp_path / "huge.onnx": "at most 256 MiB",
        tmp_path / "missing.onnx": "No such file",
        tmp_path: "not a file",
        next(fleet.rglob("*.wav")): "not an ONNX file",
        edit_model_file(
            model_copy, lambda model: model.ClearField("metadata_props")
        ): "not written by",
    }
    for path, expected_message in expected_messages.items():
        with pytest.raises(AsdEdgeError, match=expected_message):
            Scorer(path)


def test_a_flipped_bit_in_the_weights_is_detected(model_copy):
    content = bytearray(model_copy.read_bytes())
    weights = max((tensor.raw_data for tensor in onnx.load(model_copy).graph.initializer), key=len)
    content[content.index(weights) + 1001] ^= 1
    model_copy.write_bytes(content)
    with pytest.raises(AsdEdgeError, match="graph is damaged"):
        Scorer(model_copy)


def test_a_flipped_bit_in_a_threshold_is_detected(model_copy):
    content = bytearray(model_copy.read_bytes())
    content[content.index(b"asd_edge.reference.id_00") + 31] ^= 1
    model_copy.write_bytes(content)
    with pytest.raises(AsdEdgeError, match="metadata is damaged"):
        Scorer(model_copy)


@pytest.mark.parametrize("location", ["initializer", "attribute", "subgraph", "engine file"])
def test_a_model_cannot_make_the_runtime_read_another_file(model_copy, location):
    external_tensor = onnx.TensorProto(name="outside", data_type=1, dims=[1], data_location=1)
    external_tensor.external_data.add(key="location", value=os.path.basename(model_copy))
    subgraph = onnx.helper.make_graph([], "inner", [], [], [external_tensor])
    nodes = {
        "attribute": onnx.helper.make_node("Constant", [], ["x"], value=external_tensor),
        "subgraph": onnx.helper.make_node("Identity", [], ["x"], body=subgraph),
        "engine file": onnx.helper.make_node("EPContext", [], ["x"], domain="com.microsoft"),
    }

    def insert_external_reference(model):
        if location in nodes:
            model.graph.node.append(nodes[location])
        else:
            model.graph.initializer.append(external_tensor)

    with pytest.raises(AsdEdgeError, match=r"other files|subgraphs|allow-list"):
        Scorer(edit_model_file(model_copy, insert_external_reference))


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.data(),
    st.sampled_from(
        ["", "-1", "0", "nan", "1e999", "9" * 30, "[]", "{}", "null", "AAAA", "[" * 9999]
    ),
)
def test_corrupt_metadata_raises_or_leaves_the_score_unchanged(
    model_path, scorer, tmp_path_factory, data, value
):
    path = tmp_path_factory.getbasetemp() / "damaged.onnx"
    path.write_bytes(model_path.read_bytes())
    keys = [entry.key.removeprefix("asd_edge.") for entry in onnx.load(path).metadata_props]
    edit_model_file(path, **{data.draw(st.sampled_from(keys)): value})
    try:
        result = Scorer(path, "cpu").score(synthesize_clip(), "id_00", sample_rate=SAMPLE_RATE)
    except AsdEdgeError:
        return
    assert result.score == pytest.approx(
        scorer.score(synthesize_clip(), "id_00", sample_rate=SAMPLE_RATE).score, abs=1e-3
    )

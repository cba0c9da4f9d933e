"""The C library rejects the model files that Python rejects."""

import dataclasses
import os

import onnx
import pytest
from c_programs import SANITIZED, needs_builds, run_program

from asd_edge import AsdEdgeError, Scorer, limits
from asd_edge.model_file import onnx_container
from asd_edge.model_file.encoding import encode_model, read_model
from asd_edge.runtime.freeze.output import write_frozen_file

pytestmark = needs_builds


def assert_rejected(path, expected_message):
    process = run_program(*SANITIZED, path)
    assert (process.returncode, process.stdout) == (1, "")
    assert expected_message in process.stderr
    with pytest.raises(AsdEdgeError):
        Scorer(path, "cpu")


@pytest.mark.parametrize(
    ("key", "value", "expected_message"),
    [
        ("format_version", "3", "format version 3, and this release reads versions 1 to 2"),
        ("format_version", None, "not written by `asd-edge export`"),
        ("graph_crc32", "1", "its graph is damaged"),
        ("channel", "1", "the checksum differs"),
        ("sample_rate", "0", "sample_rate"),
        ("sample_rate", "16000.5", "sample_rate"),
        ("window_samples", "99999999999", "window_samples"),
        ("speed_column", "0", "speed_column"),
        ("speed_column", "9999999", "speed_column"),
        ("channel", "64", "channel"),
        ("machine_type", "x" * 129, "128 characters"),
        ("probe_loop", None, "probe_loop: an array is missing"),
        ("reference.id_01", "not base64 here!", "malformed"),
        ("reference.id_01", "AADAfw==", "not finite"),
        ("reference.id_01", "", "an array is missing"),
        ("reference.id_01", "AACAPwAAgD8AAIA/", "reference.id_01 has 3 values; expected"),
        ("reference.a\nb", "AACAPwAAgD8AAIA/", "not printable"),
    ],
)
def test_corrupt_metadata_is_rejected(model_copy, key, value, expected_message):
    bare, metadata = onnx_container.split_metadata(model_copy.read_bytes())
    metadata[f"asd_edge.{key}"] = value
    entries = {name: text for name, text in metadata.items() if text is not None}
    model_copy.write_bytes(onnx_container.join_metadata(bare, entries))
    assert_rejected(model_copy, expected_message)


def test_cpu_engine_that_fails_the_probe_check_is_rejected(model_copy):
    model = read_model(model_copy)
    probe = dataclasses.replace(model.probe, features=model.probe.features + 1)
    model_copy.write_bytes(encode_model(dataclasses.replace(model, probe=probe)))
    assert_rejected(model_copy, "features of a known clip")


@pytest.mark.parametrize("has_index_input", [False, True])
def test_frozen_model_gets_pythons_message(format_v1_directory, tmp_path, has_index_input):
    path = tmp_path / "frozen.onnx"
    write_frozen_file(
        format_v1_directory / "model.onnx", path, "id_00", has_index_input=has_index_input
    )
    with pytest.raises(AsdEdgeError, match="it is a frozen model") as raised:
        Scorer(path, "cpu")
    assert_rejected(path, str(raised.value))


def make_external_tensor():
    tensor = onnx.TensorProto(name="outside", data_type=onnx.TensorProto.FLOAT, dims=[1])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="neighbour.bin")
    return tensor


def make_graph_fields(operator, **attributes):
    return {"node": [onnx.helper.make_node(operator, [], ["extra"], **attributes)]}


@pytest.mark.parametrize(
    ("graph_fields", "expected_message"),
    [
        ({"initializer": [make_external_tensor()]}, "other files"),
        (make_graph_fields("Constant", value=make_external_tensor()), "other files"),
        (make_graph_fields("Constant", value=[make_external_tensor()]), "subgraphs"),
        (make_graph_fields("Identity", body=onnx.GraphProto(name="inner")), "subgraphs"),
        ({"sparse_initializer": [onnx.SparseTensorProto(values=make_external_tensor())]}, "sparse"),
        (make_graph_fields("EPContext"), "allow-list: EPContext"),
        (make_graph_fields("Conv", domain="com.microsoft"), "allow-list: com.microsoft"),
    ],
)
def test_graph_that_could_open_other_files_is_rejected(model_copy, graph_fields, expected_message):
    model = read_model(model_copy)
    changed = onnx.load_model_from_string(model.graph)
    changed.graph.MergeFrom(onnx.GraphProto(**graph_fields))
    graph = changed.SerializeToString()
    model_copy.write_bytes(encode_model(dataclasses.replace(model, graph=graph)))
    assert_rejected(model_copy, expected_message)


def test_file_that_is_not_a_model_is_rejected(model_path, tmp_path):
    content = model_path.read_bytes()
    second_graph = onnx.ModelProto(graph=onnx.GraphProto(initializer=[make_external_tensor()]))
    files = {
        "not written by": b"",
        "cut short": content[:1000],
        "two graphs": content + second_graph.SerializeToString(),
    }
    path = tmp_path / "model.onnx"
    for expected_message, invalid_content in files.items():
        path.write_bytes(invalid_content)
        assert_rejected(path, expected_message)
    os.truncate(path, limits.MAX_MODEL_BYTES + 1)
    assert_rejected(path, "at most 256 MiB")
    os.mkfifo(tmp_path / "pipe")
    assert_rejected(tmp_path / "pipe", "not a file")
    assert_rejected(tmp_path / "absent.onnx", "No such file")

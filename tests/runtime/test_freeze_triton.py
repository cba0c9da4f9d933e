"""`freeze --triton`. No server runs here: the config is parsed with NVIDIA's schema."""

import dataclasses
import json
import shutil

import numpy as np
import onnx
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from asd_edge.model_file.encoding import encode_model, read_model
from frozen_models import assert_frozen_matches_scorer, run_frozen
from helpers import assert_tensorrt_builds, copy_with_cpu_target, synthesize_clip


@pytest.fixture
def freeze(cli, tmp_path):
    def freeze_to_repository(model, *arguments, name="pump"):
        result = cli("freeze", model, "--triton", "models", *arguments)
        assert result.exit_code == 0, result.output
        config_text = (tmp_path / "models" / name / "config.pbtxt").read_text("ascii")
        return text_format.Parse(config_text, model_config_pb2.ModelConfig())

    return freeze_to_repository


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "models/pump"


@pytest.fixture
def source(format_v1_directory):
    return read_model(format_v1_directory / "model.onnx")


@pytest.fixture
def write_variant(source, tmp_path):
    def write_model(machines, machine_type="pump"):
        spec = dataclasses.replace(source.spec, machine_type=machine_type)
        variant = dataclasses.replace(source, spec=spec, machines=machines)
        (tmp_path / "variant.onnx").write_bytes(encode_model(variant))
        return tmp_path / "variant.onnx"

    return write_model


def get_accelerators(config):
    accelerators = config.optimization.execution_accelerators.gpu_execution_accelerator
    return {accelerator.name: dict(accelerator.parameters) for accelerator in accelerators}


def get_labels(directory, config, output_name, one_hot_rows):
    """Return each row's label as Triton does: the label file's line at the argmax index."""
    file_name = next(item.label_filename for item in config.output if item.name == output_name)
    lines = (directory / file_name).read_bytes().decode().split("\n")
    assert (one_hot_rows.sum(axis=1) == 1).all()
    return [lines[index] for index in one_hot_rows.argmax(axis=1)]


def test_the_config_describes_the_graph(freeze, model_path, directory):
    config = freeze(model_path, "--max-batch", 8, "--cache-dir", "/cache")
    assert (config.name, config.backend, config.max_batch_size) == ("pump", "onnxruntime", 8)
    assert config.HasField("dynamic_batching")
    assert config.instance_group[0].kind == model_config_pb2.ModelInstanceGroup.KIND_GPU
    assert config.parameters["asd_edge.sample_rate"].string_value == "16000"
    graph = onnx.load(directory / "1/model.onnx").graph
    types = {model_config_pb2.TYPE_FP32: "FLOAT", model_config_pb2.TYPE_INT32: "INT32"}
    for item, value in zip(
        [*config.input, *config.output], [*graph.input, *graph.output], strict=True
    ):
        shape = item.reshape.shape if item.HasField("reshape") else item.dims
        element_type = onnx.TensorProto.DataType.Value(types[item.data_type])
        assert value == onnx.helper.make_tensor_value_info(
            item.name, element_type, ["batch", *shape]
        )
        assert np.prod(item.dims) == np.prod(shape)
        assert item.dims

    accelerators = get_accelerators(config)
    assert list(accelerators) == ["tensorrt", "cuda"]
    assert accelerators["cuda"] == {"use_tf32": "0"}
    assert accelerators["tensorrt"].pop("trt_engine_cache_path").startswith("/cache/asd-edge-")
    assert accelerators["tensorrt"] == {  # Any key that the backend does not know fails the load.
        "precision_mode": "FP32",
        "trt_engine_cache_enable": "1",
        "trt_profile_min_shapes": "audio:1x32000,machine_index:1",
        "trt_profile_opt_shapes": "audio:8x32000,machine_index:8",
        "trt_profile_max_shapes": "audio:8x32000,machine_index:8",
    }
    assert_frozen_matches_scorer(directory / "1/model.onnx", model_path)


@pytest.mark.parametrize("name", ["fp16.onnx", "int8.onnx"])
def test_tensorrt_builds_lower_precision_as_triton_optimizes_it(
    freeze, format_v1_directory, directory, name
):
    config = freeze(format_v1_directory / name)
    is_optimized = config.optimization.graph.level != 2
    assert is_optimized == (name == "fp16.onnx")
    assert get_accelerators(config)["tensorrt"]["precision_mode"] == "FP32"
    assert_tensorrt_builds((directory / "1/model.onnx").read_bytes(), optimize=is_optimized)


def test_unsigned_int8_defaults_to_the_cpu_engine(cli, freeze, format_v1_directory, tmp_path):
    model = copy_with_cpu_target(format_v1_directory / "int8.onnx", tmp_path / "unsigned.onnx")
    result = cli("freeze", model, "--triton", "models", "--engine", "trt")
    assert "TensorRT cannot take the unsigned int8" in result.stderr
    assert not (tmp_path / "models").exists()
    config = freeze(model)
    assert config.instance_group[0].kind == model_config_pb2.ModelInstanceGroup.KIND_CPU
    assert not config.HasField("optimization")


def test_the_cuda_engine_has_tf32_off(freeze, format_v1_directory):
    config = freeze(format_v1_directory / "model.onnx", "--engine", "cuda")
    assert get_accelerators(config) == {"cuda": {"use_tf32": "0"}}


def test_the_input_speed_is_in_the_config_and_builds_with_tensorrt(
    freeze, speed_model_path, tmp_path
):
    config = freeze(speed_model_path, name="tonal")
    assert [tensor.name for tensor in config.input] == ["audio", "machine_index", "speed"]
    assert get_accelerators(config)["tensorrt"]["trt_profile_max_shapes"].endswith(",speed:16")
    assert_tensorrt_builds((tmp_path / "models/tonal/1/model.onnx").read_bytes())


def test_special_characters_in_names_are_preserved_in_the_config_and_labels(
    freeze, write_variant, source, tmp_path
):
    machine_ids = ['a" } name: "b', "back\\slash\\n # :1", "泵 №\u2028é"]
    machine_type = '../Pump "A"/é'
    machines = dict.fromkeys(machine_ids, source.machines["id_00"])
    config = freeze(write_variant(machines, machine_type), name="Pump_A")
    assert config.parameters["asd_edge.machine_type"].string_value == machine_type
    assert json.loads(config.parameters["asd_edge.machine_ids"].string_value) == machine_ids

    directory, window = tmp_path / "models/Pump_A", synthesize_clip(seconds=1)
    outputs = run_frozen(directory / "1/model.onnx", [window, 0 * window] * 2, [2, 1, -1, 0])
    machine_labels = get_labels(directory, config, "machine_class", outputs["machine_class"])
    assert machine_labels == [machine_ids[2], machine_ids[1], "", machine_ids[0]]
    status_labels = get_labels(directory, config, "status_class", outputs["status_class"])
    assert status_labels == ["normal", "silent", "error", "silent"]


def test_a_name_with_a_parent_path_is_rejected(cli, format_v1_directory, tmp_path):
    result = cli(
        "freeze", format_v1_directory / "model.onnx", "--triton", "models", "--name", "../pump"
    )
    assert "--name must match" in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_changed_threshold_changes_both_engine_cache_keys(
    freeze, write_variant, source, directory
):
    def get_cache_keys(machines):
        tensorrt = get_accelerators(freeze(write_variant(machines)))["tensorrt"]
        initializers = onnx.load(directory / "1/model.onnx").graph.initializer
        return {tensorrt["trt_engine_cache_path"], *(tensor.name for tensor in initializers)}

    original_keys = get_cache_keys(source.machines)
    assert get_cache_keys(source.machines) == original_keys
    changed = source.machines | {"id_01": source.machines["id_01"].with_threshold(7)}
    assert get_cache_keys(changed).isdisjoint(original_keys)


def test_indices_never_move_to_another_machine(cli, freeze, write_variant, source, directory):
    machine = source.machines["id_00"]
    a, b, c = (machine.with_threshold(threshold) for threshold in (11, 12, 13))
    freeze(write_variant({"b": b, "c": c}))
    freeze(write_variant({"a": a, "c": c, "b": b}))
    assert (directory / "machines.txt").read_text() == "b\nc\na\n"

    model = write_variant({"a": a, "c": c})
    assert "the new model lacks: b;" in cli("freeze", model, "--triton", "models").stderr
    freeze(model, "--force")
    freeze(model)
    assert (directory / "machines.txt").read_text() == "\nc\na\n"
    outputs = run_frozen(directory / "1/model.onnx", [synthesize_clip(seconds=1)] * 3, [0, 1, 2])
    assert outputs["status_name"] == ["error", "normal", "normal"]
    assert outputs["threshold"][1:].tolist() == [13, 11]


def test_another_type_with_the_same_name_is_refused(cli, freeze, write_variant, source):
    freeze(write_variant(source.machines, "泵"), name="model")
    result = cli("freeze", write_variant(source.machines, "阀"), "--triton", "models")
    assert "serves machines of the type 泵" in result.stderr


def test_an_edited_config_is_kept(cli, freeze, format_v1_directory, directory):
    freeze(format_v1_directory / "model.onnx")
    with (directory / "config.pbtxt").open("a") as file:
        file.write("instance_group { count: 2 }\n")
    files = {path: path.read_bytes() for path in directory.rglob("*.*")}
    assert (
        "was edited"
        in cli("freeze", format_v1_directory / "int8.onnx", "--triton", "models").stderr
    )
    assert {path: path.read_bytes() for path in directory.rglob("*.*")} == files
    assert len(freeze(format_v1_directory / "int8.onnx", "--force").instance_group) == 1


def test_the_version_that_triton_serves_is_replaced(freeze, format_v1_directory, directory):
    freeze(format_v1_directory / "model.onnx")
    previous = (directory / "1/model.onnx").read_bytes()
    for version in ("9", "10"):
        shutil.copytree(directory / "1", directory / version)
    freeze(format_v1_directory / "int8.onnx")
    paths = directory.glob("*/model.onnx")
    assert [path.parent.name for path in paths if path.read_bytes() != previous] == ["10"]

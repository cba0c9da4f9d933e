"""Engine logic that needs no GPU. test_gpu.py has the tests that need one."""

import dataclasses
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from asd_edge import AsdEdgeError, Scorer
from asd_edge.engines import engine_cache, loader, nvidia, probe, providers, sessions
from asd_edge.engines.requirements import GpuSetup
from asd_edge.errors import EngineError
from helpers import round_to_tf32

requires_cpu_wheel = pytest.mark.skipif(
    providers.CUDA in onnxruntime.get_available_providers(), reason="this is onnxruntime-gpu"
)


@requires_cpu_wheel
def test_a_named_engine_raises_and_auto_reports_the_skipped_engines(model_path, capfd):
    for engine in ("trt", "cuda"):
        with pytest.raises(AsdEdgeError, match=f"the {engine} engine cannot run here"):
            Scorer(model_path, engine)
    with pytest.raises(AsdEdgeError, match="unknown engine 'tpu'"):
        Scorer(model_path, "tpu")
    scorer = Scorer(model_path)
    assert (scorer.engine, list(scorer.engine_notes)) == ("cpu", ["trt", "cuda"])
    assert capfd.readouterr() == ("", "")


def test_a_partially_uninstalled_runtime_is_reported(monkeypatch):
    monkeypatch.delattr(onnxruntime, "get_available_providers")
    with pytest.raises(AsdEdgeError, match="partially uninstalled"):
        sessions.import_onnxruntime()


def test_provider_options_match_the_runtime_version_and_profile_every_input():
    def build_options(version):
        widths = {"audio": 160_000, "reference": 131}
        tensorrt = providers.build_tensorrt_provider(version, 0, widths, 16, Path("e"), Path("t"))
        return providers.build_cuda_provider(version, 0)[1] | tensorrt[1]

    old, new = build_options((1, 16)), build_options((1, 23))
    assert new.keys() - old.keys() == {"use_tf32", "trt_timing_cache_path"}
    assert new["use_tf32"] == 0
    assert old["trt_profile_min_shapes"] == "audio:1x160000,reference:1x131"
    assert old["trt_profile_max_shapes"] == "audio:16x160000,reference:16x131"


def transform_weights(model, scope, transform):
    graph = onnx.load_model_from_string(model.graph)
    inputs = {
        name for node in graph.graph.node if node.name.startswith(scope) for name in node.input
    }
    for tensor in graph.graph.initializer:
        if tensor.name in inputs and len(tensor.dims) > 1:
            values = transform(onnx.numpy_helper.to_array(tensor))
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    return dataclasses.replace(model, graph=graph.SerializeToString())


@pytest.mark.parametrize(
    ("scope", "transform", "message"),
    [("/dft/", round_to_tf32, "TF32"), ("/network/", np.negative, "features")],
    ids=["weights rounded as by TF32", "an engine of other weights"],
)
def test_the_probe_detects_an_incorrect_engine(scorer, scope, transform, message):
    probe.check_probe(scorer.model, scorer.backend.measure_probe_errors(scorer.model), "cpu")
    wrong_engine = loader.open_cpu_engine(
        transform_weights(scorer.model, scope, transform).graph, 0
    )
    with pytest.raises(AsdEdgeError, match=message):
        probe.check_probe(scorer.model, wrong_engine.measure_probe_errors(scorer.model), "cuda")


def test_the_cache_key_depends_on_weights_gpu_and_settings_but_not_on_machines(
    scorer, tmp_path, monkeypatch
):
    monkeypatch.setenv(providers.TF32_VARIABLE, "0")
    monkeypatch.setattr(
        engine_cache, "build_with_cache", lambda engine_directory, *_: engine_directory
    )
    model = scorer.model

    def get_cache_directory(model=model, gpu="Orin", tensorrt=(10, 3, 0), max_batch=16):
        setup = GpuSetup(nvidia.Gpu(gpu, (8, 7), (12, 6)), tensorrt)
        options = loader.EngineOptions(max_batch=max_batch, cache_dir=tmp_path)
        return loader._open_tensorrt(model, options, setup)

    retrained = transform_weights(model, "/network/", np.negative)
    other_directories = (
        get_cache_directory(retrained),
        get_cache_directory(gpu="Thor"),
        get_cache_directory(tensorrt=(10, 7, 0)),
        get_cache_directory(max_batch=4),
    )
    assert len({get_cache_directory(), *other_directories}) == 5
    one_machine = dataclasses.replace(model, machines={"id_00": model.machines["id_00"]})
    assert get_cache_directory(one_machine) == get_cache_directory()


@pytest.mark.parametrize("marked_complete", [False, True])
def test_a_partially_written_cache_is_rebuilt_once(tmp_path, marked_complete):
    engine_directory, timing_directory, builds = tmp_path / "engine", tmp_path / "timings", []

    def build_engine():
        engine = engine_directory / "a.engine"
        if not engine.exists():
            builds.append(engine.write_text("complete engine"))
        if engine.read_text() != "complete engine":
            raise EngineError("cannot deserialise")
        return "loaded"

    engine_directory.mkdir()
    (engine_directory / "a.engine").write_text("compl")
    if marked_complete:
        (engine_directory / "complete").touch()
    assert [
        engine_cache.build_with_cache(engine_directory, timing_directory, build_engine)
        for _ in range(3)
    ] == ["loaded"] * 3
    assert len(builds) == 1


def test_a_stream_session_frees_memory_synchronously_on_cuda_and_needs_release_1_18():
    cuda, tensorrt = (providers.CUDA, {"device_id": 1}), (providers.TENSORRT, {})
    assert providers.add_stream_option((1, 18), [cuda], 42) == [
        (providers.CUDA, {"device_id": 1, "user_compute_stream": "42", "enable_cuda_graph": 1})
    ]
    for _, options in providers.add_stream_option((1, 18), [tensorrt, cuda], 42):
        assert (options["user_compute_stream"], "enable_cuda_graph" in options) == ("42", False)
    with pytest.raises(EngineError, match=r"1\.18 or later"):
        providers.add_stream_option((1, 17), [cuda], 42)

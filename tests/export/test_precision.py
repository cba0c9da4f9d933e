import numpy as np
import onnx
import pytest
import torch
from torch import nn

from asd_edge import AsdEdgeError, Scorer
from asd_edge.detectors.xvector.network import Encoder
from asd_edge.engines.sessions import create_session
from asd_edge.export import export, graph, quantization
from asd_edge.export.channel_packing import pack_channels
from asd_edge.export.half_precision import to_half
from asd_edge.model_file.encoding import read_model
from helpers import SAMPLE_RATE, assert_tensorrt_builds, synthesize_clip

SPECTROGRAMS = np.random.default_rng(0).standard_normal((3, 32, 41), dtype=np.float32)


@pytest.fixture(scope="module")
def encoder():
    torch.manual_seed(0)
    module = nn.Sequential(Encoder(32, 16), nn.Conv1d(60, 8, 3))
    traced = graph.trace_module(module, {"x": torch.zeros(1, 32, 41)}, ["y"])
    return traced, {node.name for node in traced.graph.node if node.op_type == "Conv"}


def compute_relative_error(model, original):
    onnx.checker.check_model(model, full_check=True)
    actual, expected = (
        create_session(candidate.SerializeToString()).run(None, {"x": SPECTROGRAMS})[0]
        for candidate in (model, original)
    )
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_channel_packing_preserves_the_output(encoder):
    packed = pack_channels(*encoder)
    kernels = [list(tensor.dims) for tensor in packed.graph.initializer if len(tensor.dims) == 4]
    assert sorted(kernels) == [[16, 8, 1, 7], [16, 8, 3, 3], [16, 16, 5, 5]]
    assert compute_relative_error(packed, encoder[0]) < 1e-5


def test_half_precision_preserves_the_output(encoder):
    assert 0 < compute_relative_error(to_half(*encoder), encoder[0]) < 3e-3


@pytest.mark.parametrize("unsigned", [False, True])
def test_int8_preserves_the_output(encoder, unsigned):
    quantized = quantization.to_int8(*encoder, [{"x": SPECTROGRAMS}], unsigned)
    assert 1e-4 < compute_relative_error(quantized, encoder[0]) < 0.05


@pytest.fixture(scope="module", params=["xvector", "residual-ae", "autoencoder"])
def trained_work_dir(request, train_cached):
    if request.param != "residual-ae":
        return request.getfixturevalue(f"{request.param}_work_dir")
    settings = {"bands": 32, "learning_rate": 0.004, "batch_size": 128, "epochs": 4}
    return train_cached("residual-ae", "residual-ae", settings)


@pytest.fixture(scope="module")
def fp32_scores(trained_work_dir, export_cached):
    return score_normal_and_faulty(export_cached(trained_work_dir, "fp32", "any"))


def score_normal_and_faulty(path):
    scorer = Scorer(path, "cpu")
    return [
        scorer.score(synthesize_clip(fault=fault), "id_00", sample_rate=SAMPLE_RATE).score
        for fault in (None, "rub")
    ]


@pytest.mark.parametrize(
    ("precision", "target", "stored_as"),
    [("fp16", "any", "FLOAT16"), ("int8", "any", "INT8"), ("int8", "cpu", "UINT8")],
)
def test_lower_precision_applies_only_to_the_network(
    trained_work_dir, fp32_scores, export_cached, precision, target, stored_as
):
    path = export_cached(trained_work_dir, precision, target)
    saved = onnx.load(path)
    types = {
        tensor.name: onnx.TensorProto.DataType.Name(tensor.data_type)
        for tensor in saved.graph.initializer
    }
    assert stored_as in types.values()
    non_network_nodes = [node for node in saved.graph.node if not node.name.startswith("/network/")]
    assert {types[name] for node in non_network_nodes for name in node.input if name in types} <= {
        "BOOL",
        "FLOAT",
        "INT64",
    }

    normal, faulty = score_normal_and_faulty(path)
    assert normal == pytest.approx(fp32_scores[0], abs=0.3)
    assert faulty - normal > (fp32_scores[1] - fp32_scores[0]) / 2 > 0
    if target == "any":
        assert "UINT8" not in types.values()
        assert_tensorrt_builds(path.read_bytes())


def test_only_reduced_precision_widens_the_probe_tolerance(xvector_work_dir, export_cached):
    fp32, fp16 = (
        read_model(export_cached(xvector_work_dir, precision, "any")).probe.feature_tolerance
        for precision in ("fp32", "fp16")
    )
    assert fp16 == pytest.approx(5 * fp32, rel=0.02)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_compact_is_exported_at_fp32_with_a_warning(work_dir, scorer, tmp_path, caplog, precision):
    path = export("pump", out=tmp_path / "pump.onnx", precision=precision, work_dir=work_dir)
    assert f"precision {precision} has no effect" in caplog.text
    model = read_model(path)
    assert model.provenance["precision"] == "fp32"
    assert len(model.graph) == len(scorer.model.graph)


def test_the_parity_check_rejects_an_inaccurate_int8_graph(xvector_work_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(quantization, "_MAX_QUANTIZED_WEIGHT", 1)
    with pytest.raises(AsdEdgeError, match="int8 graph differs from PyTorch"):
        export("pump", out=tmp_path / "pump.onnx", precision="int8", work_dir=xvector_work_dir)
    assert not (tmp_path / "pump.onnx").exists()

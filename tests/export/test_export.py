import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import soundfile
import torch

from asd_edge import AsdEdgeError, Scorer
from asd_edge.detectors.autoencoder.network import TOPOLOGIES
from asd_edge.export import export, graph, pipeline
from asd_edge.model_file.encoding import encode_model, read_model
from asd_edge.training import train
from asd_edge.training.recipes.xvector import PRESETS
from helpers import SAMPLE_RATE, SMALL_XVECTOR_SETTINGS, assert_tensorrt_builds, synthesize_clip

# `slider` alone keeps the 10 s window and the encoder's width, so that export and TensorRT are
# still tested at full size. A hop of 80 samples makes training slow unless the crops are short.
SMALL_SETTINGS = {"window_seconds": 2, "encoder_channels": 8}
SHORT_INPUT_SETTINGS = {
    "slider": {"crop_seconds": 0.2},
    "ToyConveyor": {"encoder_channels": 8},  # Its crops are sevenths of the window.
    "pump": {"crop_seconds": 0.2, **SMALL_SETTINGS},
    "ToyCar": {"crop_seconds": 0.2, **SMALL_SETTINGS},
}
RECIPE_AND_SETTINGS_BY_NETWORK = {
    **{
        name: ("xvector", {"preset": name} | SHORT_INPUT_SETTINGS.get(name, SMALL_SETTINGS))
        for name in PRESETS
    },
    **{name: ("residual-ae", {"network": name}) for name in TOPOLOGIES if name != "baseline"},
    "autoencoder": ("autoencoder", {}),
    "compact": ("compact", {}),
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=[pytest.mark.slow] * (n == "slider"))
        for n in RECIPE_AND_SETTINGS_BY_NETWORK
    ],
)
def test_every_preset_exports_portably_for_any_batch_and_builds_in_tensorrt(
    name, two_machines, tmp_path
):
    recipe, settings = RECIPE_AND_SETTINGS_BY_NETWORK[name]
    train(two_machines, "pump", recipe, settings | {"epochs": 1}, work_dir=tmp_path)
    path = export("pump", out=tmp_path / "model/pump.onnx", work_dir=tmp_path)
    assert [file.name for file in path.parent.glob("[!.]*")] == ["pump.onnx"]

    saved = onnx.load(path)
    assert (saved.ir_version, [(opset.domain, opset.version) for opset in saved.opset_import]) == (
        8,
        [("", 17)],
    )
    constants = {tensor.name for tensor in saved.graph.initializer}
    assert not [node.name for node in saved.graph.node if constants.issuperset(node.input)]
    # A GPU engine would run Shape on the CPU. A layer's BatchNorm must be folded into its weights.
    assert "Shape" not in {node.op_type for node in saved.graph.node}
    batch_norms = [node.name for node in saved.graph.node if node.op_type == "BatchNormalization"]
    gate_norms = ["/BatchNormalization"] * (recipe == "compact")
    assert batch_norms == ["/signal_meter/BatchNormalization", *gate_norms]

    scorer = Scorer(path, "cpu")
    clips = np.stack(
        [synthesize_clip(seconds=scorer.window_seconds, fault=fault) for fault in (None, "rub")]
    )
    batch_scores, _ = scorer.backend.run(clips, scorer.model.get_example_reference(2))
    single_scores = [
        result.score for result in scorer.score_batch(clips, "id_00", sample_rate=SAMPLE_RATE)
    ]
    np.testing.assert_allclose(batch_scores, single_scores, rtol=1e-3, atol=1e-2)
    assert_tensorrt_builds(path.read_bytes())


def test_the_tensorrt_check_can_fail():
    unsupported = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        g (float[N, 5000] x) => (float[N, 4000] y) <int64[1] k = {4000}> { y, i = TopK(x, k) }"""
    )
    with pytest.raises(AssertionError):
        assert_tensorrt_builds(unsupported.SerializeToString())


def test_both_front_ends_give_the_same_score(work_dir, scorer, tmp_path):
    conv = Scorer(export("pump", out=tmp_path / "c.onnx", front_end="conv", work_dir=work_dir))
    assert [model_scorer.model.provenance["front_end"] for model_scorer in (scorer, conv)] == [
        "factored",
        "conv",
    ]
    factored_score, conv_score = (
        model_scorer.score(synthesize_clip(), "id_00", sample_rate=SAMPLE_RATE).score
        for model_scorer in (scorer, conv)
    )
    assert factored_score == pytest.approx(conv_score, abs=0.01)
    assert_tensorrt_builds((tmp_path / "c.onnx").read_bytes())


@pytest.mark.parametrize(
    ("corrupted_part", "failing_clip_kind"),
    [("front end", "real"), ("weights", "real"), ("floor", "tonal|near-silent")],
)
def test_the_parity_check_rejects_a_corrupted_graph_and_keeps_the_old_file(
    work_dir, model_copy, monkeypatch, corrupted_part, failing_clip_kind
):
    original_trace = graph.trace_module

    def trace_corrupted(*arguments):
        model = original_trace(*arguments)
        scope, operator, factor = {
            "front end": ("/dft/", "MatMul", 1.01),
            "weights": ("/network/", "Conv", 1.1),
            "floor": ("/Add", "Add", 3),
        }[corrupted_part]
        nodes = [
            node
            for node in model.graph.node
            if node.name.startswith(scope) and node.op_type == operator
        ]
        nodes = nodes[:1] if corrupted_part == "floor" else nodes
        for tensor in model.graph.initializer:
            if any(tensor.name in node.input for node in nodes):
                values = onnx.numpy_helper.to_array(tensor) * np.float32(factor)
                tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(values), tensor.name))
        return model

    monkeypatch.setattr(pipeline.graph, "trace_module", trace_corrupted)
    before = model_copy.read_bytes()
    with pytest.raises(
        AsdEdgeError, match=f"differs from PyTorch .* on a ({failing_clip_kind}) clip"
    ):
        export("pump", out=model_copy, work_dir=work_dir)
    assert model_copy.read_bytes() == before


def test_an_operator_off_the_allow_list_is_refused():
    exported = graph.trace_module(torch.nn.Softplus(), {"x": torch.zeros(1, 4)}, ["y"])
    with pytest.raises(AsdEdgeError, match="off the allow-list: Softplus"):
        graph.check_portable(exported.SerializeToString())


def test_export_never_silently_replaces_another_file(work_dir, model_copy):
    notes = model_copy.with_name("notes.txt")
    notes.write_text("mine")
    with pytest.raises(AsdEdgeError, match="in the way"):
        export("pump", out=notes, work_dir=work_dir)
    export("pump", out=notes, work_dir=work_dir, force=True)
    assert read_model(notes).machines


def test_moved_recordings_are_found_and_changed_ones_are_refused(two_machines, tmp_path):
    data = shutil.copytree(two_machines, tmp_path / "data")
    train(data, "pump", "xvector", SMALL_XVECTOR_SETTINGS | {"epochs": 1}, work_dir=tmp_path)
    moved, out = data.rename(tmp_path / "moved"), tmp_path / "pump.onnx"
    with pytest.raises(AsdEdgeError, match="--data"):
        export("pump", out=out, work_dir=tmp_path)
    assert (
        str(tmp_path).encode()
        not in export("pump", out=out, work_dir=tmp_path, data=moved).read_bytes()
    )
    soundfile.write(
        next(moved.rglob("*.wav")), synthesize_clip(seconds=10, fault="rub"), SAMPLE_RATE
    )
    with pytest.raises(AsdEdgeError, match="changed since training"):
        export("pump", out=out, work_dir=tmp_path, data=moved)


def test_too_little_audio_for_a_threshold_is_rejected_with_the_required_duration(
    two_machines, tmp_path
):
    data = shutil.copytree(two_machines, tmp_path / "data", ignore=shutil.ignore_patterns("0003*"))
    train(data, "pump", "xvector", SMALL_XVECTOR_SETTINGS | {"epochs": 1}, work_dir=tmp_path)
    with pytest.raises(AsdEdgeError, match=r"has 30 s .* at least 40 s"):
        export("pump", out=tmp_path / "pump.onnx", work_dir=tmp_path)


def test_another_types_model_is_not_replaced(scorer, work_dir, tmp_path):
    fan = replace(scorer.model, spec=replace(scorer.model.spec, machine_type="fan"))
    (tmp_path / "fan.onnx").write_bytes(encode_model(fan))
    with pytest.raises(AsdEdgeError, match="is the model of fan"):
        export("pump", out=tmp_path / "fan.onnx", work_dir=work_dir)

import numpy as np
import pytest
import torch

from asd_edge import Scorer
from asd_edge.detectors.autoencoder.network import TOPOLOGIES, AutoencoderNetwork, Stage
from asd_edge.detectors.autoencoder.recipe import ResidualAutoencoderRecipe, augment_clip
from asd_edge.training import train
from asd_edge.training.checkpoint import load_checkpoint
from asd_edge.training.recipes import resolve_settings
from helpers import SAMPLE_RATE, synthesize_clip


def test_the_baseline_has_the_official_size():
    network = AutoencoderNetwork(TOPOLOGIES["baseline"], 128, 5, 128, 8)
    assert sum(parameter.numel() for parameter in network.parameters()) == 267_928


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", TOPOLOGIES)
def test_the_contractive_loss_and_its_gradient_equal_autograds_full_jacobian(name, training):
    torch.manual_seed(0)
    stage = Stage(TOPOLOGIES[name], size=20, width=12, bottleneck=4).double()
    vectors = torch.randn(4000, 20, dtype=torch.double)
    for layer in stage.encoder:  # Make the running statistics those of this batch.
        layer.norm.momentum = 1
        torch.nn.init.uniform_(layer.norm.weight, 0.5, 2)
    stage.encode(vectors)

    slopes = []
    stage.train(training).encode(vectors, slopes)
    actual = stage.compute_contractive_penalty(slopes)[:6]
    stage.eval()
    jacobians = [
        torch.autograd.functional.jacobian(stage.encode, vector[None], create_graph=True)
        for vector in vectors[:6]
    ]
    expected = torch.stack([jacobian.square().sum() for jacobian in jacobians])
    assert expected.max() > 0
    # Running variances are unbiased and batch variances are not: 1/4000 apart per layer.
    torch.testing.assert_close(actual, expected, rtol=5e-3 if training else 1e-9, atol=0)
    if not training:
        weight = stage.encoder[1].linear.weight
        torch.testing.assert_close(
            *(torch.autograd.grad(penalty.sum(), weight) for penalty in (actual, expected))
        )


def test_the_second_stage_encodes_the_first_residual_and_the_outputs_are_summed():
    network = AutoencoderNetwork(TOPOLOGIES["iteration-residual"], 4, 5, 16, 4).eval()
    vectors, (first_stage, second_stage) = torch.randn(8, 20), network.stages
    first = first_stage.decoder(first_stage.encode(vectors))
    second = second_stage.decoder(second_stage.encode(vectors - first))
    torch.testing.assert_close(network.compute_residual(vectors), vectors - (first + second))


@pytest.mark.parametrize(
    ("machine_type", "preset", "network", "contractive", "augment"),
    [
        ("ToyCar", None, "encoder-residual", False, False),
        ("ToyConveyor", None, "mix-residual-13", True, False),
        ("fan", None, "mix-residual-1324", False, False),
        ("pump", None, "mix-residual-13", True, False),
        ("slider", None, "mix-residual-1324", False, False),
        ("valve", None, "iteration-residual", False, True),
        ("slider", "submission-2", "mix-residual-13", False, False),
        ("ToyCar", "submission-3", "iteration-residual", False, False),
    ],
)
def test_each_type_gets_the_preset_from_the_report(
    machine_type, preset, network, contractive, augment
):
    actual = resolve_settings(ResidualAutoencoderRecipe, machine_type, {"preset": preset})
    assert (actual.network, actual.contractive_weight > 0, actual.augment) == (
        network,
        contractive,
        augment,
    )


def test_the_augmentations_match_the_report():
    tone = np.sin(2 * np.pi * 1000 * np.arange(SAMPLE_RATE) / SAMPLE_RATE + 1).astype(np.float32)
    clip, rng = synthesize_clip(), np.random.default_rng(0)
    assert np.std(augment_clip(clip, "noise", rng) - clip) == pytest.approx(0.005, rel=0.02)
    np.testing.assert_array_equal(augment_clip(clip, "shift", rng)[1600:], clip[:-1600])
    assert np.abs(np.fft.rfft(augment_clip(tone, "speed", rng))).argmax() == 1200


def test_training_stops_when_the_held_out_loss_stalls(two_machines, tmp_path):
    settings = {"epochs": 200, "patience": 1, "learning_rate": 1.0, "width": 8}
    (path,) = train(two_machines, "pump", "residual-ae", settings, work_dir=tmp_path).values()
    state = load_checkpoint(path, "pump").state
    assert state.converged
    assert state.epochs_done < 200


def test_a_trained_autoencoder_flags_a_loud_fault(autoencoder_work_dir, export_cached):
    scorer = Scorer(export_cached(autoencoder_work_dir, "fp32", "any"), "cpu")
    normal, faulty = (
        scorer.score(synthesize_clip(fault=fault), "id_00", sample_rate=SAMPLE_RATE)
        for fault in (None, "rub")
    )
    assert (normal.status, faulty.status) == ("normal", "anomalous")

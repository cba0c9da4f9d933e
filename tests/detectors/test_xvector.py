import numpy as np
import pytest
import torch

from asd_edge import AsdEdgeError
from asd_edge.datasets.layouts import scan
from asd_edge.detectors.xvector.network import (
    XVectorArchitecture,
    XVectorNetwork,
    compute_log_cosine_distance,
    compute_softmax_log_odds,
)
from asd_edge.training import train
from asd_edge.training.checkpoint import load_checkpoint
from asd_edge.training.recipes import resolve_settings
from asd_edge.training.recipes.xvector import XVectorRecipe
from helpers import SMALL_XVECTOR_SETTINGS


def train_recipe(data, machine_type, work_dir, **settings):
    settings = SMALL_XVECTOR_SETTINGS | {"epochs": 1} | settings
    path = train(data, machine_type, "xvector", settings, work_dir=work_dir)[machine_type]
    return load_checkpoint(path, machine_type).recipe


def test_the_network_has_the_papers_size():
    network = XVectorNetwork(XVectorArchitecture(), bands=128, types=6, classes=41)
    assert network.encoder.width == 348
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(
        2.07e6, rel=0.005
    )


def test_a_type_finds_its_preset_in_any_case_and_an_unknown_type_gets_the_general_one():
    toy_car, press = (resolve_settings(XVectorRecipe, name, {}) for name in ("toycar", "press"))
    assert (toy_car.hop, toy_car.fmax, toy_car.scoring, toy_car.epochs) == (
        80,
        4000,
        "softmax",
        100,
    )
    assert (press.hop, press.scoring) == (512, "cosine")
    assert resolve_settings(XVectorRecipe, "press", {"preset": "pump", "hop": 160}).bands == 256


def test_the_softmax_score_keeps_its_order_where_the_probability_rounds_to_0_or_1():
    margins = torch.tensor([300.0, 120, 40, 20, 0, -20, -40, -120, -300])
    logits = torch.stack([margins, torch.zeros(9), torch.zeros(9)], dim=1)
    assert (logits.softmax(dim=1)[:4, 0] == 1).all()
    scores = compute_softmax_log_odds(logits, torch.tensor([[0.0, 1, 1]]))
    assert (scores.diff(dim=0) > 1).all()


def test_both_scores_match_the_papers_definitions():
    torch.manual_seed(0)
    a, b = torch.randn(2, 5, 4)
    log_odds = compute_softmax_log_odds(a, torch.tensor([[1.0, 0, 1, 1]]))[:, 0]
    torch.testing.assert_close(log_odds.sigmoid(), 1 - a.softmax(dim=1)[:, 1])
    distance = compute_log_cosine_distance(a, b)[:, 0].exp()
    torch.testing.assert_close(distance, 1 - torch.cosine_similarity(a, b))


def test_other_types_are_classes_and_normalisation_is_per_type(fleet, tmp_path):
    recipe = train_recipe(fleet, "pump", tmp_path)
    assert len(recipe.network.head.directions) == 6
    for group, machine_type in enumerate(recipe.corpus.types):
        pieces = [piece for piece in recipe.pieces if recipe.corpus.type_of(piece) == machine_type]
        normalized = recipe.network.normalization(torch.cat([*recipe.spectrograms(pieces)]), group)
        assert normalized.mean(dim=(0, 2)).abs().max() < 1e-3
        assert (normalized.std(dim=(0, 2)) - 1).abs().max() < 1e-2


def test_toyconveyor_trains_on_seven_segments_labelled_by_machine_or_other(fleet, tmp_path):
    recipe = train_recipe(fleet, "pump", tmp_path, preset="ToyConveyor", hop=128)
    assert recipe.network.head.out_features == 3 + 1
    rng, corrupted_counts = np.random.default_rng(0), []
    for unit in recipe.units(rng) * 4:
        piece = recipe.pieces[unit.item()]
        audio, _, labels = recipe.load(unit, rng)
        assert audio.shape == (7 + 1, 32_000 // 7)
        assert np.isin(audio[:7], recipe.corpus.read(piece, 0, piece.length)).all()
        assert set(labels) - {3} == {piece.machine}
        corrupted_counts.append((labels == 3).sum())
    assert max(corrupted_counts) == 1
    assert 0.35 < np.mean(corrupted_counts) < 0.65

    logits = torch.tensor([[0.3, 1.2, -0.5, 0.8]])
    log_odds = recipe.network.distance(logits, torch.tensor(recipe.fixed_reference(1))[None])
    probability = logits.softmax(dim=1)[0]
    assert 2 * log_odds.sigmoid().item() == pytest.approx(1 - probability[1] + probability[3])


@pytest.mark.parametrize("machine_type", ["ToyCar", "ToyConveyor"])
def test_the_toy_presets_train_on_real_dcase_clips(real_data, tmp_path, machine_type):
    recipe = train_recipe(real_data / "toys2020", machine_type, tmp_path)
    assert recipe.corpus.window_samples[machine_type] == 160_000
    assert len(recipe.corpus.machines) == {"ToyCar": 7, "ToyConveyor": 3}[machine_type]


def test_a_single_machine_is_rejected_with_a_suggested_recipe(fleet, tmp_path):
    single_machine_clips = [
        clip for clip in scan(fleet) if (clip.machine_type, clip.machine_id) == ("pump", "id_00")
    ]
    with pytest.raises(AsdEdgeError, match=r"softmax over one ID.*compact"):
        train(fleet, recipe="xvector", clips=single_machine_clips, work_dir=tmp_path)

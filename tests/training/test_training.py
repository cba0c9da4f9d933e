import os
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import soundfile
import soxr
import torch

from asd_edge import AsdEdgeError, Scorer
from asd_edge.export import export
from asd_edge.training import corpus, loop, train
from asd_edge.training.checkpoint import load_checkpoint
from asd_edge.training.recipes import find_recipe
from helpers import SAMPLE_RATE, SMALL_XVECTOR_SETTINGS, synthesize_clip, write_xvector_config

SMALL_SETTINGS = {"xvector": SMALL_XVECTOR_SETTINGS, "residual-ae": {"width": 8}, "compact": {}}


def train_checkpoint(data, work_dir, recipe="xvector", **settings):
    settings = SMALL_SETTINGS[recipe] | {"epochs": 3} | settings
    return load_checkpoint(train(data, "pump", recipe, settings, work_dir=work_dir)["pump"], "pump")


def has_same_weights(first, second):
    pairs = zip(
        *(checkpoint.recipe.network.state_dict().values() for checkpoint in (first, second)),
        strict=True,
    )
    return all(torch.equal(a, b) for a, b in pairs)


@pytest.fixture(scope="module")
def get_baseline(fleet, tmp_path_factory):
    """A function from a recipe name to its checkpoint on `fleet`, trained once per module."""
    return cache(
        lambda recipe: train_checkpoint(fleet, tmp_path_factory.mktemp("baseline"), recipe)
    )


def test_only_the_seed_determines_the_weights_and_the_global_rng_is_unchanged(
    fleet, get_baseline, tmp_path
):
    baseline = get_baseline("xvector")
    torch.rand(3)
    rng_state = torch.get_rng_state()
    assert has_same_weights(baseline, train_checkpoint(fleet, tmp_path))
    assert torch.equal(rng_state, torch.get_rng_state())
    assert not has_same_weights(baseline, train_checkpoint(fleet, tmp_path, seed=1))


@pytest.mark.parametrize("recipe", ["xvector", "residual-ae"])
def test_an_interrupted_run_resumes_to_the_same_weights(
    fleet, get_baseline, tmp_path, monkeypatch, recipe
):
    uninterrupted = get_baseline(recipe)
    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    original_learning_rate, progress_values = find_recipe(recipe).learning_rate, []

    def interrupt_once(self, progress):
        progress_values.append(progress)
        if progress > 0.6 and sum(p > 0.6 for p in progress_values) == 1:
            raise KeyboardInterrupt
        return original_learning_rate(self, progress)

    monkeypatch.setattr(find_recipe(recipe), "learning_rate", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        train_checkpoint(fleet, tmp_path, recipe)
    assert has_same_weights(uninterrupted, train_checkpoint(fleet, tmp_path, recipe))
    assert progress_values.count(0) == 1


def test_compact_ignores_training_settings_and_names_them(cli, two_machines, tmp_path):
    (tmp_path / "my.toml").write_text("network = true\ncrop_seconds = 3\nbands = 64\n")
    result = cli("train", "--data", two_machines, *"--config my.toml --epochs 5 --seed 2".split())
    assert "on the recipe compact: crop_seconds, epochs, network, seed\n" in result.stderr
    checkpoint = load_checkpoint(tmp_path / result.stdout.strip(), "pump")
    assert (checkpoint.recipe.settings.bands, checkpoint.state.epochs_done) == (64, 0)
    assert "no effect" not in cli("train", "--data", two_machines).stderr


def test_compact_rejects_a_window_with_too_few_frames(two_machines, tmp_path):
    with pytest.raises(AsdEdgeError, match="a window has 10 frames, and compact needs 15"):
        train(two_machines, settings={"window_seconds": 1, "n_fft": 2048}, work_dir=tmp_path)


def test_a_finished_run_is_extended_to_more_epochs(fleet, get_baseline, tmp_path, caplog):
    train_checkpoint(fleet, tmp_path, epochs=2)
    with caplog.at_level("INFO"):
        extended = train_checkpoint(fleet, tmp_path)
    assert "after epoch 2" in caplog.text
    assert has_same_weights(extended, get_baseline("xvector"))


def test_anomalous_and_test_clips_change_nothing(fleet, tmp_path):
    clean = shutil.copytree(fleet, tmp_path / "clean", ignore=shutil.ignore_patterns("test"))
    mixed = shutil.copytree(fleet, tmp_path / "mixed")
    for name in ("ABNORMAL/a.wav", "normal/Anomaly_7.wav", "Test/b.wav"):
        (mixed / "pump/id_00" / name).parent.mkdir(exist_ok=True)
        soundfile.write(mixed / "pump/id_00" / name, synthesize_clip(fault="rub"), SAMPLE_RATE)
    first, second = (
        train_checkpoint(clean, tmp_path / "a", epochs=1),
        train_checkpoint(mixed, tmp_path / "b", epochs=1),
    )
    assert first.recipe.corpus.pieces == second.recipe.corpus.pieces
    assert has_same_weights(first, second)


def test_an_uncached_corpus_gives_the_same_weights(fleet, get_baseline, tmp_path, monkeypatch):
    in_memory = get_baseline("xvector")
    monkeypatch.setattr(corpus, "_MAX_CACHED_SAMPLES", 0)
    assert has_same_weights(in_memory, train_checkpoint(fleet, tmp_path))


def test_unusable_recordings_are_excluded_and_logged(fleet, tmp_path, caplog):
    data = shutil.copytree(fleet / "pump", tmp_path / "data/pump")
    noise_floor = np.random.default_rng(0).normal(0, 1e-4, 2 * SAMPLE_RATE)
    samples_by_reason = {
        "silent": np.zeros(2 * SAMPLE_RATE),
        "dead microphone": noise_floor,
        "clipped": np.clip(100 * synthesize_clip(), -1, 1),
        "NaN": np.where(np.arange(2 * SAMPLE_RATE) == 77, np.nan, synthesize_clip()),
        "too short": synthesize_clip(seconds=0.5),
        "treble is missing": soxr.resample(
            soxr.resample(synthesize_clip(), SAMPLE_RATE, 8000), 8000, SAMPLE_RATE
        ),
    }
    for index, samples in enumerate(samples_by_reason.values()):
        soundfile.write(data / f"id_00/normal/unusable{index}.wav", samples, SAMPLE_RATE, "FLOAT")
    (data / "id_00/normal/unusable9.wav").write_text("notes")
    pieces = train_checkpoint(data.parent, tmp_path / "work", epochs=1).recipe.corpus.pieces
    assert len(pieces) == 3 * 24
    for index, reason in [*enumerate(samples_by_reason), (9, "not audio")]:
        assert any(f"unusable{index}.wav" in line and reason in line for line in caplog.messages), (
            reason
        )


def test_one_long_resampled_recording_per_machine_is_enough(tmp_path):
    for name in ("north", "south"):
        (tmp_path / "data" / name).mkdir(parents=True)
        audio = soxr.resample(synthesize_clip(0, 64, machine=name), SAMPLE_RATE, 44_100)
        soundfile.write(tmp_path / "data" / name / "minute.flac", np.c_[audio, -audio], 44_100)
    pieces = train_checkpoint(tmp_path / "data", tmp_path).recipe.corpus.pieces_of(0)
    assert [piece.start // SAMPLE_RATE for piece in pieces] == [0, 10, 20, 30, 40, 50]
    assert [piece.held_out for piece in pieces] == [False] * 4 + [True] * 2
    scorer = Scorer(export("pump", out=tmp_path / "pump.onnx", work_dir=tmp_path), "cpu")
    assert (scorer.machine_ids, scorer.window_seconds) == (["north", "south"], 10)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hopp": 256}, "unknown setting 'hopp'; did you mean 'hop'"),
        ({"hop": "256"}, "hop must be a whole number"),
        ({"fmax": 9000}, "fmax must be between"),
        ({"fmin": 7199, "fmax": 7200, "spectrogram": "mel "}, "bins apart"),
        ({"head": "svm"}, "head must be one of ams, fc"),
        ({"preset": "lathe"}, "unknown preset 'lathe'; known: fan"),
        ({"crop_seconds": 0.2}, "needs 28"),
    ],
)
def test_an_invalid_setting_is_named_in_the_error(fleet, tmp_path, settings, message):
    with pytest.raises(AsdEdgeError, match=message):
        train_checkpoint(fleet, tmp_path, **settings)


def test_a_config_file_as_notepad_saves_it_overrides_the_preset(cli, two_machines, tmp_path):
    lines = [f"  {key}  =  {value} " for key, value in SMALL_XVECTOR_SETTINGS.items()]
    (tmp_path / "my.toml").write_bytes("\r\n".join([*lines, "epochs = 7"]).encode("utf-8-sig"))
    argv = "--machine Pump --recipe xvector --config my.toml --epochs 1".split()
    result = cli("train", "--data", two_machines, *argv)
    settings = load_checkpoint(tmp_path / result.stdout.strip(), "pump").recipe.settings
    assert (settings.bands, settings.fmin, settings.epochs) == (32, 100, 1)


def test_a_pickled_checkpoint_is_not_executed(work_dir, tmp_path):
    class PicklePayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    copy = shutil.copytree(work_dir, tmp_path / "work")
    torch.save(PicklePayload(), next(copy.glob("pump/*.safetensors")))
    with pytest.raises(AsdEdgeError, match="not a usable checkpoint"):
        export("pump", out=tmp_path / "pump.onnx", work_dir=copy)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_two_processes_under_torchrun_share_one_run(cli, fleet, get_baseline, tmp_path):
    script = tmp_path / "worker.py"
    script.write_text(
        "import os, torch\n"
        "from asd_edge.training import run\n"
        "run_training_loop = run.run_training_loop\n"
        "def train_and_save_weights(recipe, *rest):\n"
        "    run_training_loop(recipe, *rest)\n"
        "    weights = [p.detach() for p in recipe.network.parameters()]\n"
        "    torch.save(weights, os.environ['RANK'] + '.pt')\n"
        "run.run_training_loop = train_and_save_weights\n"
        "from asd_edge.cli import main\n"
        "main(standalone_mode=False)\n"
    )
    # The workers are forks of a launcher that has done the slow imports.
    imports = "import asd_edge.training.run, torch._dynamo, torch.distributed.run as torchrun"
    launcher = [sys.executable, "-c", f"{imports}; torchrun.main()", "--nproc-per-node=2"]
    launcher += ["--run-path", "--start-method=fork"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    argv = ["train", "--data", fleet, "--machine", "pump", "--epochs", "3", "--device", "cpu"]
    argv += ["--recipe", "xvector", "--config", write_xvector_config(tmp_path)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(
        [*launcher, script, *argv], cwd=tmp_path, env=environment, check=True, timeout=300
    )
    leader, follower = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert all(map(torch.equal, leader, follower))
    single_process_weights = get_baseline("xvector").recipe.network.parameters()
    assert not all(map(torch.equal, leader, single_process_weights))
    assert cli("export", "--machine", "pump").exit_code == 0


def test_dead_microphone_audio_is_excluded_even_if_it_is_the_majority(tmp_path):
    noise_floor = np.random.default_rng(0).normal(0, 2e-4, 200 * SAMPLE_RATE)
    for name, audio in {
        "a/1": synthesize_clip(0, 40),
        "a/2": noise_floor,
        "b/1": noise_floor,
    }.items():
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / f"data/{name}.wav", audio, SAMPLE_RATE)
    pieces = train_checkpoint(tmp_path / "data", tmp_path, "compact").recipe.corpus.pieces
    assert [piece.path for piece in pieces] == ["a/1.wav"] * 4


@pytest.mark.parametrize(
    ("durations", "window_seconds", "piece_count"),
    [([30, 30, 30, 1.1, 1.1], 10, 9), ([19, 19, 19], 10, 6), ([2] * 29 + [1.9], 1.9, 30)],
)
def test_the_window_length_adapts_to_uneven_recording_durations(
    tmp_path, durations, window_seconds, piece_count
):
    for clip_index, seconds in enumerate(durations):
        soundfile.write(
            tmp_path / f"{clip_index}.wav", synthesize_clip(clip_index, seconds), SAMPLE_RATE
        )
    built_corpus = train_checkpoint(tmp_path, tmp_path, "compact").recipe.corpus
    assert (built_corpus.window_samples["pump"], len(built_corpus.pieces)) == (
        window_seconds * SAMPLE_RATE,
        piece_count,
    )

import json
import shutil
from pathlib import Path

import pytest

from asd_edge import AsdEdgeError, training
from asd_edge.datasets.layouts import Clip, scan
from asd_edge.evaluation import split_folds


def list_stems(clips):
    return [clip.path.stem for clip in clips]


def test_each_fold_tests_one_contiguous_block_and_every_anomalous_clip():
    normal = [Clip(Path(f"{index:02}.wav"), "fan", "a", "normal") for index in reversed(range(11))]
    other_clips = [
        Clip(Path("x.wav"), "fan", "a", "anomalous"),
        Clip(Path("y.wav"), "fan", "a", None),
    ]
    folds = split_folds(normal + other_clips)
    assert [" ".join(list_stems(fold.test)) for fold in folds] == [
        "00 01 02 x", "03 04 x", "05 06 x", "07 08 x", "09 10 x"
    ]  # fmt: skip
    for fold in folds:
        assert sorted(list_stems(fold.train + fold.test)) == sorted([*list_stems(normal), "x"])
        assert all(clip.is_trainable for clip in fold.train)
        assert not any(clip.is_trainable for clip in fold.test)


def test_daily_directories_stay_in_one_fold():
    paths = [Path(f"fan/a/2025-01-0{day}/{index}.wav") for day in (1, 2) for index in (0, 1)]
    first, _ = split_folds([Clip(path, "fan", "a", "normal") for path in paths], 2)
    assert [clip.path for clip in first.test] == paths[:2]


def test_one_recording_at_two_noise_levels_stays_in_one_fold():
    paths = [Path(f"{snr}_dB/fan/id_00/normal/{index}.wav") for snr in (0, 6) for index in (0, 1)]
    first, _ = split_folds([Clip(path, "fan", "id_00", "normal") for path in paths], 2)
    assert (list_stems(first.test), list_stems(first.train)) == (["0", "0"], ["1", "1"])


def test_a_dataset_with_only_test_clips_is_resplit(real_data):
    for fold in split_folds(scan(real_data / "valve2023")):
        assert (sum(clip.is_trainable for clip in fold.train), len(fold.test)) == (40, 60)


def test_too_few_clips_for_the_folds_are_refused():
    with pytest.raises(AsdEdgeError, match="5 folds need 5 normal clips of a machine, not 1"):
        split_folds([Clip(Path("0.wav"), "fan", "a", "normal")])


def test_a_recipe_is_evaluated_on_held_out_clips(cli, fleet, tmp_path, monkeypatch):
    data = shutil.copytree(fleet / "pump", tmp_path / "data" / "pump").parent
    shutil.copytree(fleet / "fan/id_00/test/abnormal", data / "pump/id_09/abnormal")
    Path("small.toml").write_text(
        "encoder_channels = 8\npooled_channels = 64\nbands = 64\nhop = 512"
    )
    training_clips, train = [], training.train
    monkeypatch.setattr(
        training,
        "train",
        lambda *args, **kwargs: training_clips.extend(kwargs["clips"]) or train(*args, **kwargs),
    )

    argv = "--recipe xvector --config small.toml --epochs 12 --folds 3 --fold 1 --json".split()
    result = cli("evaluate", "--data", data, *argv)

    report = json.loads(result.stdout)
    assert (len(training_clips), {clip.label for clip in training_clips}) == (60, {"normal"})
    assert {str(clip.path) for clip in training_clips}.isdisjoint(
        row["path"] for row in report["clips"]
    )
    assert [report["mean"][key] for key in ("normal", "anomalous", "no_verdict")] == [30, 24, 6]
    assert report["mean"]["auc"] > 0.7
    assert (result.exit_code, "the model has no machine id_09" in result.stderr) == (1, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "small.toml"]


def test_a_fold_that_does_not_exist_is_refused(cli, fleet):
    result = cli("evaluate", fleet, "--fold", 5)
    assert (result.exit_code, "run from 0 to 4" in result.stderr) == (1, True)

import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from matplotlib.image import imread
from sklearn.metrics import roc_auc_score

from asd_edge import AsdEdgeError, Scorer
from asd_edge.datasets.synthetic import synthesize_audio
from asd_edge.evaluation import evaluate_model, summarise
from asd_edge.evaluation.picture import save_picture
from asd_edge.model_file.encoding import encode_model


@pytest.fixture
def pump_clips(fleet, tmp_path):
    """The test clips of one pump, with no directory that names the machine."""
    return shutil.copytree(fleet / "pump/id_01/test", tmp_path / "clips")


def test_a_model_is_evaluated_on_the_test_clips_of_its_machine_type(scorer, fleet):
    summary = evaluate_model(scorer, fleet)
    assert list(summary.machines) == ["pump/id_00", "pump/id_01", "pump/id_02"]
    paths = sorted((fleet / "pump/id_01/test").rglob("*.wav"))
    results = [scorer.score(path, "id_01") for path in paths]
    anomalous_mask = np.array([path.parent.name == "abnormal" for path in paths])
    flags = np.array([result.status == "anomalous" for result in results])
    metrics = summary.machines["pump/id_01"]
    assert (metrics.normal, metrics.anomalous) == (6, 6)
    assert metrics.auc == pytest.approx(
        roc_auc_score(anomalous_mask, [result.score for result in results])
    )
    assert (metrics.found, metrics.false_flags) == (
        flags[anomalous_mask].mean(),
        flags[~anomalous_mask].mean(),
    )


@pytest.mark.parametrize("subdirectory", ["pump/id_01", "pump/id_01/test"])
def test_a_machine_directory_is_scored_as_that_machine(scorer, fleet, subdirectory):
    summary = evaluate_model(scorer, fleet / subdirectory)
    assert summary.machines == evaluate_model(scorer, fleet, machine_id="ID_01").machines
    assert list(summary.machines) == ["pump/id_01"]


def test_clips_without_a_machine_id_are_rejected(scorer, pump_clips):
    with pytest.raises(AsdEdgeError, match="name the machine ID"):
        evaluate_model(scorer, pump_clips)


def test_data_of_other_machines_is_refused(scorer, pump_clips, tmp_path):
    shutil.copytree(pump_clips, tmp_path / "data/pump/north")
    with pytest.raises(AsdEdgeError, match="none of the model's machines"):
        evaluate_model(scorer, tmp_path / "data")


def test_corrupt_and_silent_clips_are_reported_and_are_not_true_positives(
    cli, model_path, pump_clips
):
    (pump_clips / "abnormal/broken.wav").write_text("not audio")
    soundfile.write(pump_clips / "abnormal/dead.wav", np.zeros(32_000), 16_000)
    result = cli("evaluate", model_path, "--data", pump_clips, "--id", "id_01", "--json")
    mean = json.loads(result.stdout)["mean"]
    assert (result.exit_code, mean["anomalous"], mean["no_verdict"]) == (1, 8, 2)
    assert 0 < mean["found"] <= 6 / 8
    assert "broken.wav" in result.stderr
    assert "dead.wav: the signal is silent" in result.stderr


def test_a_long_recording_counts_once_by_its_worst_window(scorer, pump_clips):
    segments = [
        synthesize_audio("pump/id_01", 90, 62),
        synthesize_audio("pump/id_01", 91, 2, "rub"),
    ]
    path = pump_clips / "abnormal/long.wav"
    soundfile.write(path, np.concatenate(segments), 16_000)
    summary = evaluate_model(scorer, pump_clips, machine_id="id_01")
    scores = [row.score for row in summary.clips if row.clip.path == path]
    assert scores == [max(result.score for result in scorer.score_windows(path, "id_01"))]


def test_the_table_and_the_plot_need_no_torch(model_path, fleet, tmp_path):
    program = "import sys; sys.modules['torch'] = None; from asd_edge.cli import main; main()"
    argv = ["evaluate", model_path, fleet, "--plot", tmp_path / "roc.png"]
    result = subprocess.run([sys.executable, "-c", program, *argv], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[4].split()[:4] == ["mean", "18", "18", "0"]
    assert imread(tmp_path / "roc.png").std() > 0.05


def test_a_plot_of_only_normal_clips_does_not_parse_names_as_mathtext(tmp_path):
    save_picture(summarise([("$\\no$", 0, "normal", 1.0)]), tmp_path / "roc.svg")
    assert "$\\no$" in (tmp_path / "roc.svg").read_text()


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("m.onnx", "name one directory"),
        ("m.onnx . --epochs 3", "--epochs is for cross-validation"),
        ("--data . --id a", "--id needs a MODEL"),
        ("--data . --plot roc.doc", "png, svg, pdf"),
    ],
)
def test_invalid_options_are_rejected_before_any_work(cli, argv, message):
    result = cli("evaluate", *argv.split())
    assert result.exit_code != 0
    assert message in result.stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize("machine_id", [None, "id_01", "section_00"])
def test_a_single_machine_model_is_evaluated_on_a_machine_with_another_id(
    scorer, model_copy, pump_clips, tmp_path, machine_id
):
    expected = evaluate_model(scorer, pump_clips, machine_id="id_01").mean
    single_machine_model = dataclasses.replace(
        scorer.model, machines={"id_01": scorer.model.machines["id_01"]}
    )
    model_copy.write_bytes(encode_model(single_machine_model))
    directory = tmp_path / "data/pump/test"
    directory.mkdir(parents=True)
    for index, path in enumerate(pump_clips.rglob("*.wav")):
        path.rename(directory / f"section_00_source_test_{path.parent.name}_{index:04}.wav")
    summary = evaluate_model(Scorer(model_copy, "cpu"), tmp_path / "data", machine_id=machine_id)
    assert summary.mean == expected


def test_training_clips_are_excluded_under_any_file_name(cli, model_path, fleet, pump_clips):
    for index, path in enumerate(sorted((fleet / "pump/id_01/normal").iterdir())[:5]):
        shutil.copy(path, pump_clips / f"normal/copy{index}.wav")
    result = cli("evaluate", model_path, pump_clips, "--id", "id_01", "--json")
    assert json.loads(result.stdout)["mean"]["normal"] == 6
    assert "excluding 5 normal clips that the model was trained on" in result.stderr

    for path in list((pump_clips / "normal").glob("0*.wav")):
        path.unlink()
    result = cli("evaluate", model_path, pump_clips, "--id", "id_01")
    assert result.exit_code == 1
    assert "was trained on all 5 normal clips" in result.stderr

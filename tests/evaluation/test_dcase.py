import csv
import math
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.stats import hmean
from sklearn.metrics import roc_auc_score

from asd_edge import AsdEdgeError
from asd_edge.datasets.layouts import scan
from asd_edge.evaluation import ScoredClip, dcase_files


def read_csv(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def create_scored_clips(directory, scores):
    """Create an empty file for each path in `scores`, and return their rows at threshold 1."""
    for name in scores:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    clips = {clip: scores[clip.path.relative_to(directory).as_posix()] for clip in scan(directory)}
    return [
        ScoredClip(clip.machine, 0, clip.label, float(score), 1, clip)
        for clip, score in clips.items()
    ]


def test_the_official_baselines_result_is_reproduced(real_data, tmp_path):
    files = sorted((real_data / "metrics").glob("anomaly_score_*"))
    scores = {f"ToyCar/test/{name}": score for file in files for name, score in read_csv(file)}
    dcase_files.write_files(create_scored_clips(tmp_path / "data", scores), tmp_path)

    for file in files:
        assert read_csv(tmp_path / file.name) == sorted(read_csv(file))
    actual, official = read_csv(tmp_path / "result.csv"), read_csv(real_data / "metrics/result.csv")
    assert actual[:2] == official[:2]
    assert [row[:1] for row in actual] == [row[:1] for row in official]
    numbers = [np.array(rows[2:7])[:, 1:].astype(float) for rows in (actual, official)]
    np.testing.assert_allclose(*numbers, rtol=0, atol=1e-9)


@pytest.mark.parametrize("year", [2021, 2023])
def test_later_years_are_scored_by_domain(tmp_path, year):
    target, anomalous = np.arange(80) % 2 == 1, np.arange(80) >= 40
    values, scores = np.random.default_rng(0).normal(anomalous + 0.7 * target), {}
    for index, value in enumerate(values):
        domain, label = ["source", "target"][index % 2], ["normal", "anomaly"][index // 40]
        directory = f"{domain}_test" if year == 2021 else "test"
        scores[f"fan/{directory}/section_00_{domain}_test_{label}_{index:04}.wav"] = value
    dcase_files.write_files(create_scored_clips(tmp_path / "data", scores), tmp_path)

    def compute_expected_auc(selection_mask, max_fpr=None):
        return roc_auc_score(anomalous[selection_mask], values[selection_mask], max_fpr=max_fpr)

    if year == 2021:
        expected = [
            compute_expected_auc(~target),
            compute_expected_auc(target),
            compute_expected_auc(~target, 0.1),
            compute_expected_auc(target, 0.1),
        ]
        assert len(read_csv(tmp_path / "anomaly_score_fan_section_00_target_test.csv")) == 40
    else:
        expected = [
            compute_expected_auc(~target | anomalous),
            compute_expected_auc(target | anomalous),
            compute_expected_auc(slice(None), 0.1),
        ]
        assert len(read_csv(tmp_path / "decision_result_fan_section_00_test.csv")) == 80
    result = read_csv(tmp_path / "result.csv")
    assert result[1][:3] == ["section", "AUC (source)", "AUC (target)"]
    assert list(map(float, result[2][1:])) == pytest.approx(expected, abs=1e-12)
    assert float(result[-1][1]) == pytest.approx(hmean(expected), abs=1e-12)


def test_a_clip_with_no_verdict_is_written_as_nan(tmp_path):
    scores = {
        f"fan/test/id_01_{index}.wav": score for index, score in enumerate([0.5, 2, math.inf])
    }
    dcase_files.write_files(create_scored_clips(tmp_path / "data", scores), tmp_path)
    assert [row[1] for row in read_csv(tmp_path / "anomaly_score_fan_id_01.csv")] == [
        "0.5",
        "2.0",
        "nan",
    ]
    assert [row[1] for row in read_csv(tmp_path / "decision_result_fan_id_01.csv")] == [
        "0",
        "1",
        "nan",
    ]


def test_successive_calls_merge_into_one_result_and_escape_formulas(tmp_path):
    names = [
        "fan/a/test/=normal",
        "fan/a/test/anomaly",
        "pump/a/test/anomaly",
        "pump/a/test/normal",
    ]
    rows = create_scored_clips(
        tmp_path / "data", {f"{name}.wav": index for index, name in enumerate(names)}
    )
    for type_rows in (rows[:2], rows[2:]):
        dcase_files.write_files(type_rows, tmp_path, scan(tmp_path / "data"))
    assert [row[1] for row in read_csv(tmp_path / "result.csv") if "Average" in row] == [
        "1.0",
        "0.0",
    ]
    assert read_csv(tmp_path / "anomaly_score_fan_a.csv")[0][0] == "'=normal.wav"


def test_duplicate_file_names_are_rejected(tmp_path):
    rows = create_scored_clips(
        tmp_path, {"fan/id_00/normal/0.wav": 0, "fan/id_00/abnormal/0.wav": 1}
    )
    with pytest.raises(AsdEdgeError, match=r"2 clips of fan/id_00 share one: 0\.wav"):
        dcase_files.write_files(rows, tmp_path)


@pytest.fixture
def challenge(fleet, tmp_path):
    """Two pumps in the DCASE 2020 layout: one in the development set, one in the evaluation set."""
    data, labels = tmp_path / "data", ["pump"]
    for part, name in [("dev_data", "id_00"), ("eval_data", "id_01")]:
        for index, path in enumerate(sorted((fleet / "pump" / name).rglob("*.wav"))):
            split = "test" if path.parent.parent.name == "test" else "train"
            is_anomalous = path.parent.name == "abnormal"
            target = f"{'anomaly' if is_anomalous else 'normal'}_{name}_{index:08}.wav"
            if (part, split) == ("eval_data", "test"):
                labels.append(f"{name}_{index:08}.wav,{target},{int(is_anomalous)}")
                target = f"{name}_{index:08}.wav"
            (data / part / "pump" / split).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, data / part / "pump" / split / target)
    (data / "eval_data_list.csv").write_text("\n".join(labels))
    return data


def test_a_submission_is_written_without_labels(cli, challenge, model_path, scorer):
    (challenge / "eval_data_list.csv").unlink()
    argv = ["evaluate", model_path, challenge / "eval_data"]
    assert "none of the clips is labelled" in cli(*argv).stderr
    (challenge / "eval_data/plan.pdf").touch()
    run = cli(*argv, "--dcase-out", "out")
    assert (run.exit_code, run.stderr.count("1 '.pdf'")) == (0, 1)
    rows = read_csv("out/anomaly_score_pump_id_01.csv")
    result = scorer.score(challenge / "eval_data/pump/test" / rows[0][0], "id_01")
    assert (len(rows), float(rows[0][1])) == (12, pytest.approx(result.score, abs=1e-4))
    assert not Path("out/result.csv").exists()


def test_the_benchmark_compares_each_part_with_the_published_results(cli, challenge):
    script = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/dcase2020.py"))
    argv = [str(challenge), *"--recipe autoencoder --epochs 1 --out out".split()]
    lines = CliRunner().invoke(script["main"], argv, catch_exceptions=False).stdout.splitlines()
    actual = [line.split()[1] for line in lines if line.startswith("autoencoder ")]
    results = [f"out/data/autoencoder/{part}/result.csv" for part in ("development", "evaluation")]
    assert actual == [f"{100 * float(read_csv(path)[2][1]):.1f}" for path in results]
    assert [line.split()[5] for line in lines if line.startswith("Lopez")] == ["93.2", "94.0"]
    assert sum("cannot be compared" in line for line in lines) == 2

"""benchmarks/gpu_report.py, rehearsed on the CPU with tiny models."""

import shutil
import subprocess
import sys

import gpu_report
import prepare
import pytest


@pytest.fixture(scope="module")
def models(format_v1_directory, tmp_path_factory):
    """`compact` is prepared as usual, and a stored model stands in for each of the others."""
    directory = tmp_path_factory.mktemp("models")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prepare, "RUNS", {"compact": ("compact", {})})
        patch.setattr(prepare, "EXPORTS", {"compact": ("compact", {})})
        prepare.prepare_models(directory)
    for name in prepare.EXPORTS.keys() - {"compact"}:
        shutil.copy(format_v1_directory / "model.onnx", directory / f"{name}.onnx")
    for run in prepare.RUNS.keys() - {"compact"}:
        shutil.copy(directory / "compact-plain.onnx", directory / f"{run}-plain.onnx")
    shutil.copytree(directory / "compact", directory / "hop512")
    return directory


def run_rehearsal(models, output_directory, seconds):
    options = ["--engine=cpu", "--rounds=1", "--batch=2", "--idle-seconds=0.1"]
    options += [f"--seconds={seconds}", f"--models={models}", f"--out={output_directory}"]
    command = [sys.executable, gpu_report.__file__, *options]
    process = subprocess.run(command, capture_output=True, text=True)
    assert "Traceback" not in process.stderr, process.stderr
    return process.returncode, (output_directory / "report.md").read_text()


@pytest.mark.slow
def test_a_rehearsal_takes_every_step_and_one_failure_loses_no_other(models, tmp_path):
    exit_code, report = run_rehearsal(models, tmp_path, seconds=1000)
    speed, not_measured, tests = report.split("\n## ")[1:]
    assert "a rehearsal on the CPU" in report
    rows = [line.split(" | ") for line in speed.splitlines()[4:] if line]
    assert [row[2] for row in rows] == ["1", "2", "1, after 0.1 s idle", "1", "2", "1", "1", "1"]
    ours, *baselines = (float(rows[0][column]) for column in (3, 5, 6, 7))
    assert float(rows[0][8].rstrip("x")) == pytest.approx(min(baselines) / ours, rel=0.03)
    (failure,) = not_measured.strip().splitlines()[2:]  # The slider has no checkpoint.
    assert (exit_code, failure.startswith("- Eager PyTorch, in slider")) == (1, True)
    assert " passed" in tests


def test_a_report_that_times_out_says_what_is_missing(models, tmp_path):
    exit_code, report = run_rehearsal(models, tmp_path, seconds=0)
    assert (exit_code, report.count("not reached")) == (1, 4)

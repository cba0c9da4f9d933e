import csv
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from helpers import SAMPLE_RATE, parse_json_lines, run_cli, synthesize_clip

REPOSITORY_ROOT = Path(__file__).parents[2]


def test_export_and_bench_find_the_last_training_and_export(cli, work_dir, tmp_path):
    assert "run `asd-edge train`" in cli("export", "--machine", "pump").stderr
    shutil.copytree(work_dir, tmp_path / "asd-edge-work")
    assert "known: pump" in cli("export", "--machine", "lathe").stderr
    assert "known: compact" in cli("export", "--machine", "pump", "--recipe", "xvector").stderr
    assert "pump.onnx: pump, recipe compact" in cli("export", "--machine", "Pump").stdout

    report = json.loads(cli("bench", "--engine", "cpu", "--json", "--seconds", 0.1).stdout)
    assert (report["model"], report["engine"]) == (str(tmp_path / "pump.onnx"), "cpu")
    assert (
        0
        < report["latency_ms"]["p50"]
        <= report["latency_ms"]["p95"]
        <= report["latency_ms"]["p99"]
    )
    assert list(report["clips_per_second"]) == ["1", "4", "16"]
    assert report["peak_memory_mb"] > 10
    assert "p99" in cli("bench", "--seconds", 0).stdout


def test_invalid_file_gives_error_row_and_batch_continues(cli, model_path, tmp_path):
    soundfile.write(tmp_path / "a.wav", synthesize_clip(), SAMPLE_RATE)
    soundfile.write(tmp_path / "c.wav", synthesize_clip(fault="rub"), SAMPLE_RATE)
    arguments = "score", model_path, ".", "--id", "id_00", "--format", "jsonl"
    assert cli(*arguments).exit_code == 0
    (tmp_path / "b.wav").write_text("plain text")
    result = cli(*arguments)
    rows = parse_json_lines(result.stdout)
    assert result.exit_code == 1
    assert [(row["path"], row["status"]) for row in rows] == [
        ("a.wav", "normal"), ("b.wav", "error"), ("c.wav", "anomalous"),
    ]  # fmt: skip
    assert rows[1]["score"] is None
    assert "not audio" in rows[1]["message"]


def test_a_long_recording_gets_a_row_for_each_window(cli, model_path, tmp_path):
    soundfile.write(
        tmp_path / "long.wav", np.tile(synthesize_clip(), 36)[:-SAMPLE_RATE], SAMPLE_RATE
    )
    result = cli("score", model_path, "long.wav", "--id", "id_00", "--format", "jsonl")
    assert [row["start"] for row in parse_json_lines(result.stdout)] == [*range(0, 70, 2), 69]


def test_file_names_are_escaped_in_every_format(model_path, tmp_path):
    names = ["=SUM(A1), x.wav", "a\x1b[2J\nb.wav", os.fsdecode(b"caf\xe9.wav")]
    for name in names:
        soundfile.write(os.fsencode(tmp_path / name), synthesize_clip(), SAMPLE_RATE)

    def run_score(output_format):
        return run_cli(
            "score", model_path, ".", "--id", "id_00", "--format", output_format, cwd=tmp_path
        ).stdout

    assert [row["path"] for row in parse_json_lines(run_score("jsonl"))] == names
    rows = list(csv.DictReader(io.StringIO(run_score("csv"))))
    assert [row["path"] for row in rows] == [f"'{names[0]}", names[1], "caf\\udce9.wav"]
    assert float(rows[0]["score"]) < float(rows[0]["threshold"])
    table = run_score("table")
    assert "\x1b" not in table
    assert len(table.splitlines()) == 4


def test_failure_exits_with_1_and_usage_error_with_2(cli, model_path):
    assert cli("score", model_path).exit_code == 2
    assert cli("threshold", model_path, "--false-flag-rate", "2").exit_code == 2
    result = cli("score", "missing.onnx", "a.wav")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "cannot read the model" in result.stderr


def test_info_shows_machine_statistics_and_engines(cli, model_path):
    info = json.loads(cli("info", model_path, "--json").stdout)
    assert info["model"]["machines"]["id_01"]["normal_seconds"] == 48
    assert info["engines"]["cpu"]["works"]
    assert "unseen windows" in cli("info", model_path).stdout


def test_cli_import_loads_neither_numpy_nor_torch():
    script = "import sys, asd_edge.cli; assert not {'numpy', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(not (REPOSITORY_ROOT / ".git").exists(), reason="this is not a git checkout")
def test_the_wheel_built_from_a_git_url_runs_the_demo_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", f"git+{REPOSITORY_ROOT.as_uri()}"], cwd=tmp_path, check=True
    )
    site_directory, wheel = tmp_path / "site", next(tmp_path.glob("*.whl"))
    subprocess.run([*pip, "install", "--no-deps", "--target", site_directory, wheel], check=True)
    run_options = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": str(site_directory)},
        "text": True,
    }
    locate_package = [sys.executable, "-c", "import asd_edge; print(asd_edge.__file__)"]
    assert subprocess.check_output(locate_package, **run_options).startswith(str(site_directory))

    stdout = subprocess.check_output([site_directory / "bin/asd-edge", "demo"], **run_options)
    verdicts = [
        (line.split()[0], "abnormal" in line) for line in stdout.splitlines() if ".wav" in line
    ]
    assert verdicts == [("anomalous", True)] * 3 + [("normal", False)] * 3
    assert "p99" in stdout


def test_empty_directory_gives_error_row_and_batch_continues(cli, model_path, fleet, tmp_path):
    (tmp_path / "empty").mkdir()
    clip = fleet / "pump/id_00/normal/0000.wav"
    result = cli("score", model_path, "empty", clip, "--id", "id_00", "--format", "jsonl")
    assert [row["status"] for row in parse_json_lines(result.stdout)] == ["error", "normal"]
    assert result.exit_code == 1


def test_unencodable_file_name_does_not_abort_batch(model_path, tmp_path):
    soundfile.write(tmp_path / "ポ.wav", synthesize_clip(), SAMPLE_RATE)
    cp1252_environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = run_cli("score", model_path, tmp_path, "--id", "id_00", env=cp1252_environment)
    assert (result.returncode, result.stdout[-11:]) == (0, "\\u30dd.wav\n")

"""`--rate` and `--column` in every command that reads recordings."""

import json

import numpy as np
import pytest
import soundfile

from asd_edge import Scorer, TableOptions, learn
from helpers import SAMPLE_RATE, parse_json_lines, synthesize_clip

RATE = ("--rate", SAMPLE_RATE)
COLUMN = ("--column", "drive")


def write_table(path, take, fault=None):
    """Write a table with no sample rate and two signals in m/s², of which the first is silent."""
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = 9.81 + 50 * synthesize_clip(take, seconds=2, fault=fault)
    np.savez(path, spare=np.zeros_like(samples), drive=samples)
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")
    for take in range(22):
        write_table(directory / f"pump/id_00/normal_{take:02}.npz", take)
    write_table(directory / "pump/id_00/test/normal_30.npz", 30)
    write_table(directory / "pump/id_00/test/abnormal_31.npz", 31, "whine")
    (directory / "speeds.csv").write_text("file,speed\nnormal_30.npz,1450\n")
    return directory


@pytest.fixture(scope="module")
def table_model(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "pump.onnx"
    return learn(data, out=path, table=TableOptions(SAMPLE_RATE, "drive"))["pump"]


def test_a_table_scores_as_its_samples_do_in_a_wav_file(cli, table_model, tmp_path):
    path = write_table(tmp_path / "today/clip.npz", 40)
    soundfile.write(path.with_suffix(".wav"), np.load(path)["drive"], SAMPLE_RATE, "FLOAT")
    # The model supplies the column, but never the rate.
    result = cli("score", table_model, "today", "--format", "jsonl")
    assert (result.exit_code, parse_json_lines(result.stdout)[0]["status"]) == (1, "error")
    result = cli("score", table_model, "today", "--format", "jsonl", *RATE)
    table_row, wav_row = parse_json_lines(result.stdout)
    expected = Scorer(table_model, "cpu").score(path, sample_rate=SAMPLE_RATE).score
    assert table_row["score"] == wav_row["score"] == expected


def test_commands_pass_the_options_on(cli, data, table_model, tmp_path):
    (model := tmp_path / "pump.onnx").write_bytes(table_model.read_bytes())
    normal = write_table(tmp_path / "later/2026-05-09_1200.npz", 41)
    fault = data / "pump/id_00/test/abnormal_31.npz"
    for argv in [
        ("check", "--data", data),
        ("evaluate", model, data),
        ("enroll", model, normal, "--id", "id_00", "--yes"),
        ("mark", model, fault, "--id", "id_00"),
        ("replay", model, normal.parent, "--json"),
        ("watch", model, normal.parent),
    ]:
        assert cli(*argv, *RATE, *COLUMN).exit_code == 0, argv
    assert (
        "signals; choose with --column"
        in cli("explain", model, normal, *RATE, "--column", "x").output
    )


def test_export_reads_the_tables_as_train_did(cli, data, table_model):
    assert cli("train", "--data", data, *RATE, *COLUMN).exit_code == 0
    assert cli("export", "--machine", "pump").exit_code == 0
    info = json.loads(cli("info", "pump.onnx", "--json").stdout)["model"]
    assert (info["sample_rate"], info["column"]) == (SAMPLE_RATE, "drive")
    assert info["full_scale"] == Scorer(table_model, "cpu").model.spec.full_scale > 8

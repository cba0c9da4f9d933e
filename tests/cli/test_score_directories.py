"""`score` infers each recording's machine ID from its directory."""

import pytest
import soundfile

from helpers import SAMPLE_RATE, parse_json_lines, synthesize_clip


@pytest.fixture
def run_score(cli, model_path, tmp_path):
    for name in ["pump/ID_00/a.wav", "pump/id_02/may/a.wav", "pump/id_9/a.wav", "pump/loose.wav"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / name, synthesize_clip(), SAMPLE_RATE)
    return lambda *argv: cli("score", model_path, *argv, "--format", "jsonl")


@pytest.mark.parametrize(
    ("argv", "expected_ids"),
    [
        ("pump", "id_00 id_02"),
        (".", "id_00 id_02"),
        ("pump/id_02/may pump/ID_00/a.wav", "id_02 id_00"),
        ("pump --id id_01", "id_01 id_01 id_01 id_01"),
    ],
)
def test_directory_names_give_machine_ids_unless_id_is_passed(run_score, argv, expected_ids):
    assert [
        row["machine_id"] for row in parse_json_lines(run_score(*argv.split()).stdout)
    ] == expected_ids.split()


def test_unassigned_paths_are_reported_and_not_scored(run_score):
    stderr = run_score("pump").stderr
    assert "id_9': the model has no such machine" in stderr
    assert "loose.wav': it is in no machine directory" in stderr
    result = run_score("pump/id_9")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "give --id" in result.stderr


def test_manifest_gives_machine_ids_unless_id_is_passed(run_score, tmp_path):
    (tmp_path / "manifest.csv").write_text(
        "file,machine,label\nloose.wav,ID_01,7\npump/ID_00/a.wav,id_02,7\npump/id_9/a.wav,east,7\n"
    )
    result = run_score("pump")
    machine_ids = [row["machine_id"] for row in parse_json_lines(result.stdout)]
    assert machine_ids == ["id_02", "id_02", "id_01"]
    assert "lacks the manifest's machines ['east']" in result.stderr
    assert "give --id" in run_score("pump/id_9").stderr
    assert len(parse_json_lines(run_score("pump/id_9", "--id", "id_00").stdout)) == 1


def test_other_files_of_all_machines_are_counted_in_one_line(run_score, tmp_path):
    for name in ["pump/plan.pdf", "pump/ID_00/a.jpg", "pump/id_02/may/a.jpg"]:
        (tmp_path / name).touch()
    assert "skipped 3 files by type: 2 '.jpg', 1 '.pdf'\n" in run_score("pump").stderr

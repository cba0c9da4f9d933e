import dataclasses
import json
import os
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import soundfile

from asd_edge.model_file.encoding import encode_model
from gateway_helpers import synthesize_pcm
from helpers import SAMPLE_RATE, synthesize_clip


def write_recording(path, pattern, machine="pump/id_00"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, synthesize_pcm(pattern, machine), SAMPLE_RATE)


@pytest.fixture
def replay(cli, model_path, config):
    """A function that runs `asd-edge replay` with `SHORT_RULE`."""
    return lambda *argv: cli("replay", model_path, *argv, "--config", config())


def select_columns(result, *columns):
    return [tuple(day[column] for column in columns) for day in json.loads(result.stdout)]


def test_alarms_are_counted_by_machine_and_day(replay):
    write_recording("past/id_00/b_20240501_120000.wav", "nBnS")
    write_recording("past/id_00/a_2024-05-02T23-59-56.flac", "nnFFFFFF")  # It runs past midnight.
    write_recording("past/ID_01/20240501_080000.wav", "FFFFFF", "pump/id_01")
    write_recording("past/id_09/20240501_080000.wav", "n")
    result = replay("past", "--json")
    assert select_columns(result, "machine", "day", "windows", "no_verdict", "alarms") == [
        ("id_00", "2024-05-01", 4, 1, 0),
        ("id_00", "2024-05-02", 2, 0, 0),
        ("id_00", "2024-05-03", 6, 0, 1),
        ("id_01", "2024-05-01", 6, 0, 1),
    ]
    assert "id_09" in result.stderr


def test_a_manifest_assigns_recordings_to_machines(replay):
    write_recording("mixed/20260501_100000.wav", "nnn")
    write_recording("mixed/20260501_110000.wav", "nn", "pump/id_01")
    Path("mixed/manifest.csv").write_text(
        "file,machine\n20260501_100000,id_00\n20260501_110000,id_01\n"
    )
    days = select_columns(replay("mixed", "--json"), "machine", "windows")
    assert days == [("id_00", 3), ("id_01", 2)]


def test_clips_without_a_date_in_their_name_use_the_modification_time(replay):
    for day, name in enumerate("dcba", 1):
        write_recording(f"past/{name}.wav", "F")
        os.utime(f"past/{name}.wav", (0, datetime(2024, 5, day, 12).timestamp()))
    result = replay("past", "--id", "id_00", "--json")
    assert select_columns(result, "day", "alarms")[-2:] == [("2024-05-03", 0), ("2024-05-04", 1)]


def test_an_unparsed_time_zone_is_a_warning(cli, model_path):
    write_recording("20240501_120000_NZDT.wav", "n")
    result = cli("-q", "replay", model_path, "20240501_120000_NZDT.wav", "--id", "id_00", "--json")
    assert "set TZ" in result.stderr


def test_bad_files_are_named_and_the_replay_continues(replay):
    write_recording("past/20240501_3.wav", "FFFF")
    soundfile.write("past/20240501_1.wav", synthesize_pcm("n")[:100], SAMPLE_RATE)
    Path("past/20240501_2.wav").write_text("notes")
    result = replay("past", "--id", "id_00", "--json")
    assert (result.exit_code, select_columns(result, "no_verdict", "alarms")) == (1, [(2, 1)])
    assert "_1.wav': too short" in result.stderr
    assert "_2.wav': not audio" in result.stderr


def test_a_replay_uses_a_gateways_rule_and_none_of_its_outputs(cli, model_path, config):
    write_recording("20240501.wav", "FF")
    path = config(alarm={"raise_seconds": 4}, clips={"folder": "clips"})
    result = cli("replay", model_path, "20240501.wav", "--id", "id_00", "--config", path, "--days")
    assert result.stdout.splitlines()[1].split()[:6] == ["id_00", "2024-05-01", "2", "2", "0", "1"]
    assert not Path("clips").exists()


def test_a_directory_that_names_no_machine_is_an_error_that_lists_the_known_ones(replay):
    write_recording("past/a.wav", "n")
    assert "id_00, id_01, id_02" in replay("past").stderr


def test_a_persistent_fault_raises_an_alarm_from_files_slightly_longer_than_a_window(
    replay, tmp_path
):
    for take in range(6):
        soundfile.write(
            tmp_path / f"20240501_1200{take}0.wav", synthesize_clip(take, 2.2, "rub"), SAMPLE_RATE
        )
    (day,) = json.loads(replay(tmp_path, "--id", "id_00", "--json").stdout)
    assert (day["anomalous"], day["alarms"]) == (12, 1)


def test_a_single_machine_model_ignores_another_machines_directory(cli, scorer):
    single_machine_model = dataclasses.replace(
        scorer.model, machines={"id_00": scorer.model.machines["id_00"]}
    )
    Path("lone.onnx").write_bytes(encode_model(single_machine_model))
    write_recording("past/id_00/20240501.wav", "nn")
    write_recording("past/id_01/20240501.wav", "FFFFFF", "pump/id_01")
    assert select_columns(cli("replay", "lone.onnx", "past", "--json"), "windows", "alarms") == [
        (2, 0)
    ]


def test_an_alarm_is_listed_on_each_day_it_is_active_and_ends_at_a_long_gap(replay):
    for day, pattern in (("0501", "FFFFF"), ("0502", "FFF"), ("0601", "FFF")):
        write_recording(f"past/id_00/2024{day}_120000.wav", pattern)
    write_recording("past/stray.wav", "n")
    columns = "alarms", "alarms_standing", "seconds_in_alarm"
    assert select_columns(replay("past", "--json"), *columns) == [(1, 1, 2), (0, 1, 6), (0, 0, 0)]
    result = replay("past")
    assert "alarms: 1, standing for 8 s" in result.stdout
    assert "alarm from 2024-05-01 12:00:08 to 2024-05-02 12:00:06: " in result.stdout
    assert "stray.wav" in result.stderr
    assert Path("pump-replay.png").read_bytes().startswith(b"\x89PNG")


def test_the_plot_of_low_scores_has_round_ticks(replay, monkeypatch):
    figures = []
    monkeypatch.setattr("asd_edge.service.replay_plot.save_figure", lambda f, _: figures.append(f))
    write_recording("past/id_00/20240501_120000.wav", "nnn")
    replay("past")
    ticks = figures[0].axes[0].get_yticks()
    assert len(ticks) > 3
    assert list(ticks) == pytest.approx(ticks.round(2))


def test_a_rise_over_days_shows_as_a_trend_before_any_alarm(cli, model_path):
    Path("past").mkdir()
    for number in range(24):
        clip = synthesize_clip(100 + number, fault="rub" if number >= 18 else None)
        soundfile.write(
            f"past/202405{1 + number // 3:02}_{number % 3 * 8:02}0000.wav", clip, SAMPLE_RATE
        )
    result = cli("replay", model_path, "past", "--id", "id_00")
    assert "alarms: 0" in result.stdout
    assert "trend from 2024-05-07" in result.stdout


def test_a_real_bearings_trend_warns_hours_before_its_alarm_and_not_while_healthy(cli, real_data):
    bearing = real_data / "trial/bearing"
    shutil.copytree(bearing / "learn", "data/bearing/id_00")
    cli("train", "--data", "data")
    cli("export", "--machine", "bearing")
    Path("past").mkdir()
    damage = datetime(2004, 2, 16, 4, 30).astimezone()
    for role, first in (("healthy", 144 - 540), ("faulty", 0)):  # A snapshot every ten minutes.
        for number, file in enumerate(sorted((bearing / role).iterdir()), first):
            recorded_at = damage + timedelta(minutes=10 * number)
            Path(f"past/{recorded_at:%Y%m%d_%H%M%S}.flac").symlink_to(file)
    days = json.loads(cli("replay", "bearing.onnx", "past", "--json").stdout)
    spans = [span for day in days for span in day["spans"]][::-1]
    start_times = {span["condition"]: datetime.fromisoformat(span["start"]) for span in spans}
    assert min(start_times.values()) > damage
    assert start_times["alarm"] - start_times["trend"] > timedelta(hours=8)

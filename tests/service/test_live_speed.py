"""A machine that was learnt with speeds, in a gateway."""

import json
import math
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from asd_edge.detectors.compact.feature_layout import FeatureGroup, FeatureLayout
from asd_edge.gateway.stream import PauseStatus, score_pending_windows
from asd_edge.model_file.encoding import encode_model, read_model
from asd_edge.model_file.schema import PROFILE_MEAN
from asd_edge.service.fleet import build_fleet
from asd_edge.service.history.database import open_database
from asd_edge.service.settings import read_settings
from asd_edge.service.sources.base import SegmentStart
from asd_edge.service.web.conditions import list_conditions
from asd_edge.service.web.level_advice import get_level_advice
from asd_edge.service.web.live import LiveMachine
from asd_edge.status import SPEED_STATUSES, Status
from gateway_helpers import (
    WINDOW_SAMPLES,
    filter_records,
    find_free_port,
    list_event_names,
    list_window_records,
    scrape_metrics,
    synthesize_pcm,
    wait_until,
)
from helpers import SAMPLE_RATE, parse_json_lines

MACHINE = {"id": "id_00", "source": "-", "rate": SAMPLE_RATE, "stall_seconds": 600}


@pytest.fixture
def model_copy(model_path, tmp_path):
    """The pump model, in which id_00 accepts speeds from 800 to 1200."""
    model = read_model(model_path)
    machine, column = model.machines["id_00"], model.spec.speed_column
    reference = machine.reference.copy()
    reference[column : column + 4] = 0, -1, 800, 1200
    layout = FeatureLayout(len(PROFILE_MEAN.read(machine.stats.arrays)[0]), SAMPLE_RATE)
    baselines = layout.get_part(reference[None], "baselines")
    baselines[..., layout.group_slices[FeatureGroup.SPEED]] = 1e6
    machines = {**model.machines, "id_00": replace(machine, reference=reference)}
    (path := tmp_path / "pump.onnx").write_bytes(encode_model(replace(model, machines=machines)))
    return path


def write_recordings(directory, patterns_and_speeds):
    directory.mkdir()
    rows = ["file,speed"]
    for index, (pattern, speed) in enumerate(patterns_and_speeds):
        name = f"20240501_12{index:02}00.wav"
        soundfile.write(directory / name, synthesize_pcm(pattern), SAMPLE_RATE)
        rows.append(f"{name},{speed}")
    (directory / "speeds.csv").write_text("\n".join(rows))


def test_a_live_speed_reaches_the_records_the_metrics_and_the_history(watch, config, tmp_path):
    def score_until(status, speed):
        def score_next_window():
            count = len(gateway.scored_records) + 1
            gateway.send_pcm(synthesize_pcm("nn")[count % 2 * WINDOW_SAMPLES :][:WINDOW_SAMPLES])
            gateway.wait_for_scored(count)
            return filter_records(gateway.scored_records[-1:], status=status, speed=speed)

        (record,) = wait_until(score_next_window)
        expected = pytest.approx(speed or math.nan, nan_ok=True)
        wait_until(lambda: scrape_metrics(port).get(("asd_edge_speed", "id_00")) == expected)
        return record

    speed_file, port = tmp_path / "speed", find_free_port()
    path = config(MACHINE | {"speed_file": "speed"}, state_dir="state", metrics={"port": port})
    gateway = watch("--config", path)
    assert f"{speed_file} cannot be read" in score_until("speed_unknown", None)["message"]
    speed_file.write_text("1000")
    score_until("normal", 1000)
    speed_file.write_text("3000")
    record = score_until("speed_out_of_range", 3000)
    assert record["score"] is None
    assert "(3000, not 800 to 1200)" in record["message"]
    gateway.terminate()
    with closing(open_database(tmp_path / "state", 0)) as database:
        stored = database.execute("SELECT time, speed FROM windows WHERE speed").fetchall()
    speeds = [record["speed"] for record in gateway.scored_records]
    assert [speed for _, speed in stored] == list(filter(None, speeds))


def test_a_lasting_unknown_speed_is_an_event_that_names_the_cause(cli, config):
    pcm = synthesize_pcm("nF").tobytes() * 50
    result = cli("watch", "--config", config(MACHINE | {"grace_seconds": 0}), input=pcm)
    records = parse_json_lines(result.stdout)
    assert {record["status"] for record in list_window_records(records)} == {"speed_unknown"}
    assert list_event_names(records) == ["unjudged_raised"]
    assert "give it a speed_file" in filter_records(records, event="unjudged_raised")[0]["message"]


@pytest.mark.parametrize(
    ("speeds", "expected_text"),
    [
        ((0, 0), "has stopped"),
        ((0.4, 0.4), "has stopped"),
        ((700, 300), "(500, not 800 to 1200), and is changing"),
        ((500, 500), "(500, not 800 to 1200); if that is normal, enrol"),
    ],
)
def test_enrolment_is_advised_only_at_a_steady_running_speed(config, speeds, expected_text):
    (monitor,) = build_fleet(read_settings(config(MACHINE))).monitors
    windows = []
    for speed, half in zip(speeds, np.split(synthesize_pcm("n"), 2), strict=True):
        monitor.stream.set_speed(speed)
        windows += monitor.stream.cut_windows(half)
    windows += monitor.stream.flush_windows()
    ((pending, result),) = score_pending_windows([(monitor.stream, w) for w in windows])
    message = monitor.observe_window(SegmentStart("-"), pending, result).reading.message
    assert expected_text in message
    assert ("enrol" in message) == ("enrol" in expected_text)


def test_an_alarms_clips_hold_only_the_windows_at_its_speed(cli, config, tmp_path):
    parts = [("nn", 800), ("n", 3000), ("FFFFF", 1000), ("F", 1010), ("F", 1200)]
    write_recordings(tmp_path / "past", parts)
    path = config({"id": "id_00", "source": "past"}, clips={"folder": "clips"})
    records = parse_json_lines(cli("watch", "--config", path).stdout)
    (alarm,) = filter_records(records, event="alarm_raised")
    assert alarm["speed"] == 1000
    clips = sorted(tmp_path.glob("clips/id_00/*.wav"))
    assert [soundfile.info(clip).duration for clip in clips] == [4, 8]  # After, and before.


@pytest.mark.parametrize(("options", "expected_count"), [((), 3), (("--speed", 1000), 0)])
def test_replay_takes_speeds_from_a_table_or_an_option(
    options, expected_count, cli, model_copy, tmp_path
):
    write_recordings(tmp_path / "past", [("nn", 1000), ("n", 3000), ("nn", "")])
    result = cli("replay", model_copy, "past", "--id", "id_00", "--json", *options)
    assert [day["no_verdict"] for day in json.loads(result.stdout)] == [expected_count]


@pytest.mark.parametrize("status", [*Status, *PauseStatus])
def test_the_page_shows_only_a_normal_window_as_normal(status):
    values = dict.fromkeys(LiveMachine.__annotations__) | {"level_db": -70, "peak_db": -60}
    machine = LiveMachine(**values | {"active_conditions": (), "latest": {"status": status.value}})
    (condition,) = list_conditions(machine)
    assert (condition.key == "normal") == (status is Status.NORMAL)
    if status in SPEED_STATUSES:
        assert condition.key == "unjudged"
        assert get_level_advice(machine).detail.endswith("Leave the gain as it is.")

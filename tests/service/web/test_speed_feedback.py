"""From a learning period with a speed signal, through an alarm, to teaching on the page."""

import numpy as np
import pytest
import soundfile
from page_rig import MACHINE_IDS, PageRig, extract_text

from asd_edge import Scorer
from asd_edge.datasets.speeds import find_speeds
from asd_edge.runtime.results import Result
from asd_edge.service.learning.sample import Sample
from asd_edge.service.settings import read_settings
from asd_edge.service.watcher import Watcher
from asd_edge.speeds import WindowSpeed
from asd_edge.status import Status
from gateway_helpers import filter_records, list_window_records, write_config
from helpers import SAMPLE_RATE, parse_json_lines, synthesize_clips


def synthesize_windows(speed, first_take, count, **options):
    """Return 2 s windows of a machine whose nominal speed is 50."""
    takes = range(first_take, first_take + count)
    return synthesize_clips("pump/id_01", takes, speed=speed / 50, **options)


@pytest.fixture
def write_learning_config(tmp_path, model_copy):
    def write(**keys):
        machine = {"id": "id_03", "source": "-", "rate": SAMPLE_RATE, "learn": "96s"} | keys
        tables = {"alarm": {"raise_seconds": 12}, "clips": {"folder": "clips"}}
        return write_config(tmp_path / "gateway.toml", model_copy, [machine], "state", **tables)

    return write


def test_a_machine_is_learnt_judged_and_taught_at_its_live_speeds(
    cli, write_learning_config, model_copy, tmp_path, monkeypatch
):
    def run_gateway(speed, windows):
        (tmp_path / "speed").write_text(str(speed))
        pcm = np.round(np.concatenate(windows) * 32767).astype("<i2").tobytes()
        result = cli("watch", "--config", path, input=pcm)
        assert result.exit_code == 0, result.output
        records = parse_json_lines(result.stdout)
        return records, [record["status"] for record in list_window_records(records)]

    path = write_learning_config(speed_file="speed", rpm_scale=60)
    path.write_text(f"{path.read_text()}orders = {{ gear = 20 }}\n")
    records, statuses = run_gateway("unknown", synthesize_windows(45, 100, 1))
    assert (statuses, records[0]["progress"]) == (["speed_unknown"], 0)
    run_gateway(45, synthesize_windows(45, 100, 24))
    records, _ = run_gateway(55, synthesize_windows(55, 200, 24))
    (finished,) = filter_records(records, event="learning_finished")
    assert "It covers the speeds 44.3" in finished["message"]
    assert run_gateway(50, synthesize_windows(50, 300, 10))[1].count("normal") >= 8

    tone = 0.02 * np.sin(2 * np.pi * 20 * 50 * np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE)
    records, _ = run_gateway(50, [window + tone for window in synthesize_windows(50, 400, 16)])
    (alarm,) = filter_records(records, event="alarm_raised")
    assert alarm["explanation"][0].startswith("gear: ")

    monkeypatch.setitem(MACHINE_IDS, "north", "id_03")
    (page_directory := tmp_path / "page").mkdir()
    rig, samples = PageRig(page_directory, model_copy), soundfile.read(alarm["clip"])[0]
    alarm_path = rig.raise_alarm("a1", windows=[samples], speed=alarm["speed"])
    assert rig.client.get(f"{alarm_path}/picture.png").status_code == 200
    assert "flags 6 of its 6 windows" in extract_text(rig.post(f"{alarm_path}/real"))
    rig.post(f"{alarm_path}/unmark")
    rig.write_clip("a1-after.wav", [window + tone for window in synthesize_windows(50, 500, 12)])
    form = rig.read_hidden_fields(f"{alarm_path}/false")
    assert rig.post(f"{alarm_path}/teach", sure="on", **form).status_code == 200
    scorer = Scorer(model_copy, "cpu")
    for speed, expected_status in ((50, "normal"), (55, "anomalous")):
        window = synthesize_windows(speed, 600, 1)[0] + tone
        result = scorer.score(window, "id_03", sample_rate=SAMPLE_RATE, speed=speed)
        assert result.status == expected_status


@pytest.mark.parametrize(
    ("keys", "speed", "expected_status"),
    [
        ({"speed_file": "speed"}, WindowSpeed(50, 1), "normal"),
        ({"speed_file": "speed"}, WindowSpeed(50, 5), "speed_changing"),
        ({}, None, "normal"),
    ],
)
def test_a_ramp_is_not_learnt(keys, speed, expected_status, write_learning_config):
    session = Watcher(read_settings(write_learning_config(**keys)))._learning_sessions["id_03"]
    result = Result("id_03", 9, 3, Status.ANOMALOUS)
    assert session.discard_verdict(result, speed).status == expected_status


@pytest.mark.parametrize(
    ("speeds", "expected_count"), [([None, 1.234, 60], 2), ([None, None, 50], 3)]
)
def test_a_sample_keeps_its_speeds_only_if_most_windows_have_one(speeds, expected_count, tmp_path):
    for speed in speeds:  # Each after a restart.
        Sample(tmp_path, "pump").offer_window(np.zeros(100), SAMPLE_RATE, speed=speed)
    paths = Sample(tmp_path, "pump").select_training_paths()
    assert find_speeds(paths) == (speeds[1:] if expected_count == 2 else [None] * 3)

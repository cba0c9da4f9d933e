"""A state directory that commit 26388a7 stored must behave as it did with that release."""

import json
import sqlite3
from contextlib import closing

import pytest
from webhook import WebhookHandler, append_notify_tables, run_server

from asd_edge import Scorer
from asd_edge.service.history import History
from gateway_helpers import filter_records, list_event_names, list_window_records
from helpers import parse_json_lines
from stored_v2 import (
    approximate,
    copy_fixture,
    read_expected,
    synthesize_channels,
    write_gateway_config,
)

EXPECTED = read_expected("state")


@pytest.fixture
def state_dir(tmp_path):
    return copy_fixture("state", tmp_path)


@pytest.fixture
def run_gateway(cli, state_dir, tmp_path):
    """Return a function from PCM to (JSON records, titles of all notifications so far)."""
    copy_fixture("compact.onnx", tmp_path)
    with run_server(WebhookHandler) as server:
        table = {"name": "chat", "url": f"json://127.0.0.1:{server.server_port}/chat"}
        config = append_notify_tables(write_gateway_config(tmp_path), table)

        def run(pcm):
            result = cli("watch", "--config", config, input=pcm.tobytes())
            assert result.exit_code == 0, result.output
            return parse_json_lines(result.stdout), [body["title"] for *_, body in server.received]

        yield run


def read_machine_states(state_dir):
    with closing(sqlite3.connect(state_dir / "history.sqlite")) as database:
        rows = database.execute("SELECT name, state FROM machines")
        return {name: json.loads(state) for name, state in rows}


def test_a_stored_history_gives_its_alarms_events_and_scores(cli, state_dir):
    history = History(state_dir)
    listed = json.loads(cli("alarms", "--state-dir", state_dir, "--json").stdout)
    assert json.dumps(listed) == json.dumps(EXPECTED["alarms"])
    assert [alarm.taught for alarm in history.alarms()] == EXPECTED["taught"]
    assert json.dumps([e.to_record() for e in history.events()]) == json.dumps(EXPECTED["events"])
    series = {
        m.name: history.series(m.name, *EXPECTED["span"], points=1) for m in history.machines()
    }
    assert {point.speed for points in series.values() for point in points} == {None}  # A new field.
    machines = {
        machine.name: {
            "latest": machine.latest,
            "models": history.models(machine.name),
            "series": [point[:-1] for point in series[machine.name]],
        }
        for machine in history.machines()
    }
    assert json.loads(json.dumps(machines)) == EXPECTED["machines"]


def test_a_restart_keeps_the_alarm_and_the_mute_and_delivers_the_events(run_gateway, state_dir):
    records, titles = run_gateway(synthesize_channels(500, 1, ["id_00", "id_01"]))
    assert list_event_names(records) == ["alarm_acknowledged", "muted", "trend_cleared"]
    assert filter_records(records, event="trend_cleared", machine="north")  # Its model changed.
    assert titles == EXPECTED["notifications"]
    assert filter_records(records, machine="id_00", alarm=True, warning=True)
    assert filter_records(records, machine="id_01", status="anomalous", muted=True)
    # `scale` of the machine in its learning period is a digest of the running code's placeholder.
    states, expected = read_machine_states(state_dir), EXPECTED["after_restart"]
    for name, state in states.items():  # Drop what later releases have added.
        state["alarms"] = {key: state["alarms"][key] for key in expected[name]["alarms"]}
        state["scale"] = state["scale"].split()[0]
    assert states.pop("north")["alarms"] == approximate(expected["north"]["alarms"])
    assert states == {name: approximate(expected[name], 1e-12) for name in states}
    # The same file: release 0.2.0 included the log and the undo steps in the version.
    versions = [change.version for change in History(state_dir).models("id_00")]
    assert versions == ["b65763719c76", "324f3490ecfc"]

    records, _ = run_gateway(synthesize_channels(501, 15, ["id_01"]))
    (cleared,) = filter_records(records, event="alarm_cleared")
    assert cleared["alarm_id"] == EXPECTED["alarms"][0]["id"]
    assert not filter_records(records, event="alarm_raised")


def test_a_stored_alarm_follows_a_renamed_machine(run_gateway, state_dir, tmp_path):
    with closing(sqlite3.connect(state_dir / "history.sqlite")) as database, database:
        database.execute("UPDATE models SET path = ?", [str(tmp_path / "compact.onnx")])
    config = tmp_path / "gateway.toml"
    config.write_text(config.read_text().replace('id = "id_00"', 'id = "id_00"\nname = "new"'))
    records, _ = run_gateway(synthesize_channels(500, 1, ["id_00"]))
    assert filter_records(records, machine="new", alarm=True)
    assert History(state_dir).alarms("new")[0].id == EXPECTED["alarms"][0]["id"]


def test_learning_into_a_stored_compact_model_is_refused_and_keeps_the_sample(
    cli, state_dir, tmp_path
):
    copy_fixture("compact.onnx", tmp_path)
    expected_paths = sorted(state_dir.glob("learning/north/*"))
    result = cli("watch", "--config", write_gateway_config(tmp_path, "compact.onnx"), input=b"")
    assert result.exit_code == 1
    assert 'model = "north.onnx"' in result.stderr
    assert sorted(state_dir.glob("learning/north/*")) == expected_paths


def test_a_restart_finishes_the_learning_period(run_gateway, tmp_path):
    with (tmp_path / "gateway.toml").open("a") as config:
        config.write('[clips]\nfolder = "clips"\n')  # It keeps the audio.
    records, _ = run_gateway(synthesize_channels(500, 24))
    north = filter_records(list_window_records(records), machine="north")
    assert north[0]["progress"] == pytest.approx(23 / 44, abs=1e-4)
    assert [record["status"] for record in north] == ["learning"] * 22 + ["normal"] * 2
    assert len(filter_records(records, event="learning_finished")) == 1
    assert len(list(tmp_path.glob("state/learnt/north/*.flac"))) == 44
    assert "north" in Scorer(tmp_path / "north.onnx", "cpu").machine_ids


def test_a_gateway_names_a_missing_key_and_keeps_the_damaged_history(run_gateway, state_dir):
    with closing(sqlite3.connect(state_dir / "history.sqlite")) as database, database:
        database.execute("UPDATE machines SET state = replace(state, '\"calm\"', '\"other\"')")
    records, _ = run_gateway(synthesize_channels(500, 1))
    (failed,) = filter_records(records, event="history_failed")
    assert "'alarms.calm' is missing" in failed["message"]
    assert len(list(state_dir.glob("damaged-*.sqlite"))) == 1

import json
import resource
import shutil
import sqlite3
import subprocess
import threading
import time
from contextlib import closing

import numpy as np
import pytest

from asd_edge import AsdEdgeError
from asd_edge.service.history import History, recorder, retention, writer
from asd_edge.service.history.database import (
    SCHEMA_VERSION,
    begin_transaction,
    insert_event,
    open_database,
)
from asd_edge.service.outputs.json_lines import JsonLinesOutput
from gateway_helpers import (
    RAISED_EVENTS,
    filter_records,
    list_event_names,
    list_window_records,
    synthesize_pcm,
    wait_until,
)
from helpers import SAMPLE_RATE, build_cli_command, parse_json_lines

TWO_WINDOW_RULE = {"raise_seconds": 4, "clear_seconds": 1}


@pytest.fixture
def config_path(config):
    return config(state_dir="state", alarm=TWO_WINDOW_RULE)


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "state")


@pytest.fixture
def run_gateway(cli, config_path):
    """A function that runs a gateway on a pattern of `synthesize_pcm`, and returns its records."""
    return lambda pattern: parse_json_lines(
        cli("watch", "--config", config_path, input=synthesize_pcm(pattern).tobytes()).stdout
    )


def test_windows_events_and_the_model_version_are_stored(run_gateway, history):
    started_at, records = time.time() - 1, run_gateway("FFSF")
    points = history.series("id_00", started_at, time.time(), points=1)
    scores = [record["score"] for record in list_window_records(records) if record["score"]]
    assert [point[1:6] for point in points] == [(4, 3, 1, np.median(scores), max(scores))]
    assert [e.to_record() for e in history.events()][::-1] == [r for r in records if "event" in r]
    assert [m.version for m in history.models("id_00")] == [history.events()[0].model_version]
    assert history.machines()[0].latest == records[-1]


def test_an_alarm_survives_a_restart_and_clears_with_the_same_id(run_gateway, history):
    (raised,) = filter_records(run_gateway("FFF"), event="alarm_raised")
    assert [record["alarm"] for record in run_gateway("FFF")] == [True] * 3
    (cleared,) = filter_records(run_gateway("n"), event="alarm_cleared")
    (alarm,) = history.alarms()
    assert alarm.id == raised["alarm_id"] == cleared["alarm_id"]
    assert alarm.cleared_at > alarm.raised_at


def test_an_alarm_stored_by_the_removed_rule_is_restored_and_clears(run_gateway, tmp_path):
    (raised,) = filter_records(run_gateway("FF"), event="alarm_raised")
    # That rule stored only the alarm flag.
    with closing(open_database(tmp_path / "state", 1)) as database:
        database.execute(
            """UPDATE machines SET state =
            json_set(state, '$.alarms.evidence', 0.0, '$.alarms.warning', json('false'))"""
        )
    records = run_gateway("Sn")
    assert [record["alarm"] for record in list_window_records(records)] == [True, False]
    assert list_event_names(records) == ["alarm_cleared"]
    assert records[-1]["alarm_id"] == raised["alarm_id"]


def test_a_config_without_a_state_dir_has_a_separate_history(cli, config):
    first, second = config(), config()
    cli("watch", "--config", first, input=synthesize_pcm("FFFF").tobytes())
    cli("watch", "--config", second, input=synthesize_pcm("n").tobytes())
    listed = [
        cli("alarms", "--config", config_path, "--json").stdout for config_path in (first, second)
    ]
    assert [len(json.loads(text)) for text in listed] == [1, 0]


def test_commands_given_while_no_gateway_runs_are_applied_and_sent_by_the_next(
    cli, run_gateway, config_path
):
    alarm_id = run_gateway("FF")[-1]["alarm_id"]
    for verb in ("acknowledge", "acknowledge", "clear", "clear"):
        assert cli(verb, alarm_id, "--config", config_path).exit_code == 0
    records = run_gateway("FF")
    assert list_event_names(records) == ["alarm_acknowledged", "alarm_cleared", "alarm_raised"]
    assert records[-1]["alarm_id"] != alarm_id
    assert "standing" in cli("alarms", "--config", config_path).stdout.splitlines()[1]


def test_a_running_gateway_applies_a_clear_and_a_mute_that_expires(
    cli, watch, config_path, history
):
    gateway = watch("--config", config_path)
    gateway.send_pcm(synthesize_pcm("FF"))
    history.clear(gateway.wait_for_record(event="alarm_raised")["alarm_id"])
    assert "muted until" in cli("mute", "ID_00", "--for", "8h", "--config", config_path).stdout
    gateway.wait_for_record(event="muted")
    gateway.send_pcm(synthesize_pcm("FFF"))
    gateway.wait_for_record(3, status="anomalous", muted=True, alarm=False)
    history.mute("id_00", time.time() + 1)
    gateway.wait_for_record(event="unmuted")
    gateway.send_pcm(synthesize_pcm("FF"))
    gateway.wait_for_record(2, event="alarm_raised")
    assert len(filter_records(gateway.records, event="alarm_cleared")) == 1

    second = cli("watch", "--config", config_path, input=b"")
    assert (second.exit_code, "another gateway" in second.stderr) == (1, True)


def test_a_mute_survives_a_restart(cli, run_gateway, config_path):
    run_gateway("S")
    cli("mute", "id_00", "--for", "1h", "--config", config_path)
    assert list_event_names(run_gateway("FFF")) == ["muted"]
    cli("unmute", "id_00", "--config", config_path)
    assert list_event_names(run_gateway("FFF")) == ["unmuted", *RAISED_EVENTS]


@pytest.mark.parametrize(
    ("argv", "expected_message"),
    [
        (("clear", "abc"), "no alarm 'abc'"),
        (("mute", "id_09", "--for", "1h"), "known: id_00"),
        (("mute", "id_00", "--for", "8"), "such as"),
        (("mute", "id_00", "--for", "999d"), "within the next"),
        (("alarms", "--state-dir", "nowhere"), "no history in nowhere"),
        (("alarms", "--state-dir", "nowhere"), "a run on recordings only prints"),
    ],
)
def test_an_invalid_command_names_its_cause(cli, run_gateway, config_path, argv, expected_message):
    run_gateway("S")
    assert expected_message in cli(*argv, "--config", config_path).stderr


def test_a_note_and_a_label_are_stored_verbatim(run_gateway, history):
    alarm_id, note = run_gateway("FF")[-1]["alarm_id"], "'); DROP TABLE alarms; <b>ü</b>"
    history.set_note(alarm_id, note)
    history.set_label(alarm_id, "false")
    assert (history.alarm(alarm_id).note, history.alarm(alarm_id).label) == (note, "false")
    with pytest.raises(AsdEdgeError, match="real or false"):
        history.set_label(alarm_id, "maybe")


def test_past_recordings_start_with_empty_state_and_do_not_change_the_live_history(
    cli, run_gateway, config, fleet
):
    run_gateway("FF")
    before = (file := config().parent / "state/history.sqlite").read_bytes()
    replayed_machine = {"id": "id_00", "source": next((fleet / "pump/id_00/normal").iterdir())}
    result = cli("watch", "--config", config(replayed_machine, state_dir="state"))
    assert [record["alarm"] for record in parse_json_lines(result.stdout)] == [False]
    assert file.read_bytes() == before


@pytest.mark.parametrize("first_damaged_byte", [0, 4096])
def test_a_corrupt_history_is_renamed_and_alarms_continue(
    run_gateway, history, tmp_path, first_damaged_byte
):
    run_gateway("S")
    content = (file := tmp_path / "state/history.sqlite").read_bytes()
    file.write_bytes(damaged := content[:first_damaged_byte].ljust(len(content), b"x"))
    records = run_gateway("FF")
    assert sorted(list_event_names(records)) == sorted(
        [*RAISED_EVENTS, "history_failed", "history_restored"]
    )
    assert [old.read_bytes() for old in file.parent.glob("damaged-*.sqlite")] == [damaged]
    assert len(history.alarms()) == 1
    assert not list_event_names(run_gateway("F"))


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE machines SET state = replace(state, 'evidence', 'evidencd')",
        "UPDATE machines SET state = replace(state, 'trend', 'trenf')",
        "UPDATE machines SET state = CAST(x'ff' AS TEXT)",
        "UPDATE alarms SET line = replace(line, 'alarm_raised', 'alarm_raisdd')",
    ],
)
def test_a_flipped_bit_that_sqlite_does_not_detect_counts_as_corruption(
    run_gateway, history, tmp_path, damage
):
    run_gateway("FF")
    with closing(open_database(tmp_path / "state", 1)) as database:
        database.execute(damage)
    assert list_event_names(run_gateway("FF")) == [
        "history_failed",
        "history_restored",
        *RAISED_EVENTS,
    ]
    assert len(history.alarms()) == 1


def test_an_alarm_survives_corruption_that_is_detected_only_at_shutdown(
    run_gateway, history, monkeypatch
):
    damage = [sqlite3.DatabaseError("database disk image is malformed")]

    def prune_rows(_):  # A short run prunes only as it stops.
        if damage:
            raise damage.pop()

    monkeypatch.setattr(retention, "prune_rows", prune_rows)
    (raised,) = filter_records(run_gateway("FF"), event="alarm_raised")
    assert "alarm_raised" not in list_event_names(run_gateway("FF"))
    assert [alarm.id for alarm in history.alarms()] == [raised["alarm_id"]]


def test_a_history_deleted_under_a_running_gateway_is_reported_and_recreated(
    watch, config_path, history, tmp_path
):
    gateway = watch("--config", config_path)
    gateway.send_pcm(synthesize_pcm("FF"))
    raised = gateway.wait_for_record(event="alarm_raised")
    shutil.rmtree(tmp_path / "state")
    assert "removed" in gateway.wait_for_record(event="history_failed")["message"]
    gateway.close_stdin()
    assert [alarm.id for alarm in history.alarms()] == [raised["alarm_id"]]


def test_a_hanging_disk_blocks_no_alarm_and_the_backlog_is_stored_later(
    run_gateway, history, monkeypatch
):
    disk_recovered, write = threading.Event(), JsonLinesOutput.write

    def insert_event_after_recovery(*arguments):
        assert disk_recovered.wait(60)
        insert_event(*arguments)

    def write_and_recover(output, report):
        write(output, report)
        if getattr(report, "kind", None) == "alarm_cleared":
            assert not history.alarms()
            disk_recovered.set()

    monkeypatch.setattr(recorder, "_EVENT_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(writer, "insert_event", insert_event_after_recovery)
    monkeypatch.setattr(JsonLinesOutput, "write", write_and_recover)
    assert list_event_names(run_gateway("FFn")) == [
        *RAISED_EVENTS,
        "warning_cleared",
        "alarm_cleared",
    ]
    assert [alarm.cleared_at is not None for alarm in history.alarms()] == [True]
    assert not list_event_names(run_gateway("S"))


def test_a_history_from_a_later_release_is_not_modified(run_gateway, tmp_path):
    run_gateway("S")
    with closing(sqlite3.connect(file := tmp_path / "state/history.sqlite")) as database:
        database.execute(f"PRAGMA user_version = {SCHEMA_VERSION + 1}")
    before, records = file.read_bytes(), run_gateway("FF")
    assert list_event_names(records) == ["history_failed", *RAISED_EVENTS]
    assert "later release" in records[0]["message"]
    assert file.read_bytes() == before


def test_a_full_disk_blocks_no_alarm_and_the_backlog_is_stored_later(watch, config_path, history):
    gateway = watch("--config", config_path)
    gateway.send_pcm(synthesize_pcm("S"))
    gateway.wait_for_scored(1)
    unlimited = resource.RLIM_INFINITY
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (4096, unlimited))
    gateway.send_pcm(synthesize_pcm("FF"))
    raised = gateway.wait_for_record(event="alarm_raised")
    gateway.wait_for_record(event="history_failed")
    wait_until(lambda: "alarms go on" in gateway.log)
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert gateway.close_stdin() == 0
    assert [alarm.id for alarm in history.alarms()] == [raised["alarm_id"]]


def test_an_alarm_survives_a_restart_on_a_full_disk(run_gateway, config_path):
    run_gateway("FF")
    limited = ["prlimit", "--fsize=4096", *build_cli_command("watch", "--config", config_path)]
    result = subprocess.run(
        limited, input=synthesize_pcm("FF").tobytes(), capture_output=True, check=True
    )
    records = parse_json_lines(result.stdout)
    assert list_event_names(records) == ["history_failed"]
    assert [record["alarm"] for record in list_window_records(records)] == [True, True]


def test_an_alarm_survives_a_restart_while_the_history_is_locked(run_gateway, history, tmp_path):
    run_gateway("FF")
    with (
        closing(open_database(tmp_path / "state", 1)) as other_writer,
        begin_transaction(other_writer),
    ):
        records = run_gateway("FF")
    assert list_event_names(records) == ["history_failed"]
    assert [record["alarm"] for record in list_window_records(records)] == [True, True]


def test_old_windows_are_aggregated_into_hours_and_a_series_spans_both(
    run_gateway, history, tmp_path, monkeypatch
):
    run_gateway("S")
    monkeypatch.setattr(retention, "MAX_WINDOWS", 15)
    monkeypatch.setattr(retention, "MAX_HOURS_PER_MACHINE", 4)
    rows = [(time, time // 3600) for time in range(0, 6 * 3600, 600)]
    with closing(open_database(tmp_path / "state", 1)) as database, begin_transaction(database):
        database.execute("DELETE FROM windows")
        database.execute("DELETE FROM hours")
        database.executemany("INSERT INTO windows VALUES (1, ?, 'normal', ?, 9, -20, NULL)", rows)
        retention.aggregate_hours(database, range(0, 5 * 3600, 3600))
        retention.prune_rows(database)
    hours = [(6, 1), (6, 2), (6, 3)]
    recent = history.series("id_00", 0, 6 * 3600)
    assert [(p.windows, p.score) for p in recent] == hours + [(1, 4)] * 6 + [(1, 5)] * 6
    year = history.series("id_00", 0, 365 * 86_400, points=365 * 24)
    assert [(p.windows, p.score) for p in year] == [*hours, (6, 4), (6, 5)]


def test_a_machine_can_override_the_alarm_rule(cli, config):
    config_path = config({"id": "id_00", "source": "-", "rate": SAMPLE_RATE})
    config_path.write_text(config_path.read_text() + "[machine.alarm]\nraise_seconds = 4\n")
    result = cli("watch", "--config", config_path, input=synthesize_pcm("FF").tobytes())
    assert list_event_names(parse_json_lines(result.stdout)) == ["warning_raised", "alarm_raised"]

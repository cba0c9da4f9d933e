"""The HTTP API, through Flask's test client."""

import io
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest
import scipy.io
import soundfile
from page_rig import API_TOKEN, PageRig, make_machine

from asd_edge.gateway.events import EventKind
from asd_edge.service.history import retention
from asd_edge.service.history.database import begin_transaction, open_database
from asd_edge.service.web import live as live_module
from asd_edge.service.web.api import scoring
from gateway_helpers import synthesize_pcm
from helpers import SAMPLE_RATE

START = 1_700_042_400  # 2023-11-15T10:00:00Z


@pytest.fixture
def rig(tmp_path, model_path):
    return PageRig(tmp_path, model_path)


def encode_wav(samples):
    soundfile.write(content := io.BytesIO(), samples, SAMPLE_RATE, format="WAV")
    return content.getvalue()


def read_all_pages(rig, path, key, on_page=lambda: None):
    items, cursor = [], None
    while True:
        page = rig.call_api("GET", path + (f"&cursor={cursor}" if cursor else "")).json
        items += page[key]
        if not (cursor := page["next_cursor"]):
            return items
        on_page()


def test_a_machine_without_a_verdict_has_no_score_and_is_not_normal(rig):
    rig.publish_state(
        make_machine("north", "anomalous", ["alarm", "warning"], score=9.0, alarm_id="a1"),
        make_machine("south", "speed_unknown", speed_error="it is stale"),
    )
    north, south = rig.call_api("GET", "/machines").json["machines"]
    assert (north["condition"], north["alarm"], north["alarm_id"]) == ("alarm", True, "a1")
    assert (south["condition"], south["latest"]["score"]) == ("unjudged", None)
    assert rig.call_api("GET", "/machines/south").json == south


@pytest.mark.parametrize("name", ["=Lüfter <i>1</i> & ../2", "/a//b/", "line 2/muted"])
def test_a_name_may_have_slashes(rig, name):
    rig.add_machine(name)
    assert rig.call_api("GET", f"/machines/{name}").json["name"] == name
    assert rig.call_api("GET", f"/machines/{name}/history").json["points"] == []
    assert rig.call_api("POST", f"/machines/{name}/mute", json={"seconds": 9}).status_code == 204


def test_a_stopped_scoring_loop_fails_the_health_check_and_hides_the_state(rig, monkeypatch):
    assert rig.call_api("GET", "/health").json["status"] == "ok"
    monkeypatch.setattr(live_module, "STALE_SECONDS", -1)
    for path in ("/health", "/machines", "/machines/north"):
        response = rig.call_api("GET", path)
        assert response.status_code == 503
        assert "nothing has been scored" in response.json["error"]


def test_a_failed_history_fails_the_health_check_and_leaves_the_live_state(rig):
    rig.live.history_error = "the disk is full"
    assert "the disk is full" in rig.call_api("GET", "/health").json["error"]
    rig.live.history_error = None
    (rig.directory / "history.sqlite").write_bytes(b"damaged" * 1000)
    paths = ("/health", "/alarms/a1", "/machines")
    assert [rig.call_api("GET", path).status_code for path in paths] == [503, 503, 200]


def test_history_pages_have_each_window_once_despite_equal_times_and_pruning(rig):
    rows = [(START + 600.1 * (index // 3), index) for index in range(36)]
    with closing(open_database(rig.directory, 0)) as database:
        with begin_transaction(database):
            for machine in (1, 2):
                statement = f"INSERT INTO windows VALUES ({machine}, ?, 'normal', ?, 3, -30, 900)"
                database.executemany(statement, rows)
            retention.aggregate_hours(database, [START, START + 3600])
        path = "/machines/north/history?limit="
        hours = read_all_pages(rig, f"{path}1&resolution=hour", "points")
        assert [(hour["time"][11:16], hour["windows"]) for hour in hours] == [
            ("10:00", 18),
            ("11:00", 18),
        ]
        span = f"since=2023-11-15T11:10:00+01:00&until={START + 1800}"
        points = read_all_pages(rig, f"{path}2&{span}", "points")
        assert [point["score"] for point in points] == list(range(3, 9))
        prune = "DELETE FROM windows WHERE rowid = (SELECT min(rowid) FROM windows)"
        points = read_all_pages(rig, f"{path}4", "points", lambda: database.execute(prune))
    assert [point["score"] for point in points] == list(range(36))


def test_alarms_are_filtered_and_paged_while_new_ones_arrive(rig):
    for alarm_id, machine in (("a1", "north"), ("a2", "south"), ("a3", "north")):
        rig.raise_alarm(alarm_id, machine)
    rig.store_event(EventKind.ALARM_CLEARED, alarm_id="a1")
    rig.history.acknowledge("a2")

    def list_ids(query, *callback):
        alarms = read_all_pages(rig, f"/alarms?limit=1&{query}", "alarms", *callback)
        return [alarm["id"] for alarm in alarms]

    assert list_ids("machine=north") == list_ids("answered=false") == ["a3", "a1"]
    assert (list_ids("active=true"), list_ids("active=false")) == (["a3", "a2"], ["a1"])
    assert list_ids("", lambda: rig.raise_alarm(str(time.time()))) == ["a3", "a2", "a1"]


def test_commands_enter_the_timeline_with_their_author(rig):
    rig.raise_alarm("a1")
    assert rig.call_api("POST", "/alarms/a1/acknowledge").json["acknowledged_at"]
    # As `curl -d` sends it.
    options = {"content_type": "application/x-www-form-urlencoded"}
    rig.call_api("POST", "/alarms/a1/note", data='{"note": "a&note=b", "author": "Jo"}', **options)
    for seconds in (60, 7200):
        rig.call_api("POST", "/machines/north/mute", json={"seconds": seconds})
    assert rig.live.machines["north"].muted_until == pytest.approx(time.time() + 7200, abs=60)
    rig.call_api("POST", "/machines/north/unmute")
    alarm = rig.call_api("POST", "/alarms/a1/clear", json={"author": "Al"}).json
    assert (alarm["active"], alarm["answered"], alarm["note"]) == (False, True, "a&note=b")
    entries = rig.call_api("GET", "/alarms/a1/timeline").json["entries"]
    assert ", ".join(f"{entry['kind']} {entry['author'] or '-'}" for entry in entries) == (
        "raised -, acknowledged -, note Jo, muted -, muted -, unmuted -, cleared Al"
    )


@pytest.mark.parametrize(
    ("request_line", "body", "expected_code", "expected_text"),
    [
        ("POST /alarms/a1/clear", "{author: Jo}", 400, "Invalid JSON"),
        ("POST /alarms/a1/note", '{"note": " "}', 400, "body note"),
        ("POST /alarms/a1/note", " " * 200_001, 413, "exceeds"),
        ("POST /alarms/a2/clear", "", 404, "no alarm 'a2'"),
        ("GET /machines/north/mute", "", 405, "not allowed"),
        ("GET /alarms?machin=north", "", 400, "query machin"),
        ("GET /alarms?machine=west", "", 404, "known: north, south"),
        ("GET /alarms?since=2023-11-15T10:00", "", 400, "timezone"),
        ("GET /alarms?since=-1", "", 400, "Unix time"),
        ("GET /alarms?limit=1001", "", 400, "1000"),
        ("PUT /machines/north/running", '{"running": "false"}', 400, "boolean"),
        ("PUT /machines/north/speed", '{"speed": NaN}', 400, "finite"),
        ("PUT /machines/north/speed", "", 400, "required"),
        ("PUT /machines/south/speed", '{"speed": 5}', 409, "speed_file"),
        ("GET /unknown", "", 404, "not found"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_invalid_request_names_its_cause_and_changes_nothing(
    rig, request_line, body, expected_code, expected_text
):
    signal_keys = {"running": None, "speed": "speed_file"}
    rig.publish_state(make_machine("north"), make_machine("south", signal_keys=signal_keys))
    rig.raise_alarm("a1")
    response = rig.call_api(*request_line.split(), data=body)
    assert (response.status_code, expected_text in response.json["error"]) == (expected_code, True)
    assert not rig.history.alarm("a1").is_answered


def test_an_upload_gets_the_result_of_the_scorer_as_audio_or_as_a_table(rig, scorer):
    samples = synthesize_pcm("nF")
    expected = scorer.score(samples, "id_00", sample_rate=SAMPLE_RATE)
    table = "".join(f"{value / 32768}\n" for value in samples)
    for query, options in (
        ("", {"data": encode_wav(samples), "content_type": "application/x-www-form-urlencoded"}),
        (f"?rate={SAMPLE_RATE}", {"data": table, "content_type": "text/csv"}),
    ):
        result = rig.call_api("POST", f"/machines/north/score{query}", **options).json
        assert (result["status"], result["start"]) == ("anomalous", 2)
        assert result["score"] == pytest.approx(expected.score, rel=1e-4)
    assert rig.history.alarms() == []


def test_an_upload_is_not_scored_with_a_file_that_the_gateway_has_not_loaded(rig):
    rig.model_version = "0" * 12
    rig.refresh_state()
    response = rig.call_api("POST", "/machines/north/score", data=encode_wav(synthesize_pcm("n")))
    assert response.status_code == 503
    assert "rejected or is still loading" in response.json["error"]


def test_an_upload_beyond_a_limit_is_refused_with_the_reason(rig):
    def upload(name="north", **options):
        response = rig.call_api("POST", f"/machines/{name}/score", **options)
        return f"{response.status_code} {response.json.get('error')}"

    rig.publish_state(make_machine("north"), make_machine("south", "learning"))
    scipy.io.savemat(mat_file := io.BytesIO(), {"x": np.zeros(1000)})
    assert upload(data=encode_wav(np.zeros(61 * SAMPLE_RATE))).startswith("400 the clip exceeds 60")
    assert upload(data=encode_wav(np.zeros(100))).startswith("400 too short")
    assert upload(data=b"text").startswith("400 not audio")
    assert upload(data=bytes(scoring.MAX_UPLOAD_BYTES + 1)).startswith("413")
    assert upload(data=mat_file.getvalue()).startswith("415 a MAT file")
    assert upload(data={"clip": (io.BytesIO(b"RIFF"), "a.wav")}).startswith("415 send the file")
    assert upload("south").startswith("409")
    with ExitStack() as stack:  # It would block if a failed upload had kept its slot.
        for _ in range(scoring.MAX_CONCURRENT_UPLOADS):
            stack.enter_context(scoring._upload_slots)
        assert upload().startswith("429")


def test_the_api_token_opens_only_the_api(rig):
    client, headers = rig.client.application.test_client(), {"Authorization": f"Bearer {API_TOKEN}"}
    assert client.get("/", headers=headers).status_code == 401
    assert client.get("/api/v1/machines", headers=headers).status_code == 200

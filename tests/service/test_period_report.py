import re
import sqlite3
import time
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path

import pytest

from asd_edge.gateway.events import EventKind
from asd_edge.service.demo.synthetic_history import insert_machine
from asd_edge.service.history import History
from asd_edge.service.history.database import begin_transaction, insert_event, open_database
from asd_edge.service.period_report.period import Period, parse_period
from asd_edge.service.period_report.summary import read_machine_summaries
from asd_edge.service.reports import Event
from gateway_helpers import synthesize_pcm
from stored_v2 import copy_fixture

HOUR, DAY = 3600, 86_400
START = 1_714_521_600  # 2024-05-01 00:00 UTC
WEEK_ARGV = "--since", "2024-05-01T00:00Z", "--period", "7d"
HOSTILE_TEXT = '</td><script>alert("&amp;")</script>'


class ParsedReport(HTMLParser):
    """The tags and attribute names of a report, and its text by section with `|` between nodes."""

    def __init__(self, html):
        super().__init__()
        self.names, self.sections, self._heading, self._tag = set(), {}, "", ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self._tag = tag
        self.names |= {tag, *dict(attributes)}

    def handle_data(self, text):
        self._heading = text if self._tag == "h2" else self._heading
        self.sections[self._heading] = self.sections.get(self._heading, "") + f"|{text}"


def write_history(directory, scores_by_machine, events=()):
    """Store a list of hourly medians from `START` on for each machine. None is an hour off."""
    directory.mkdir(parents=True)
    with closing(open_database(directory, 0)) as database, begin_transaction(database):
        for name, scores in scores_by_machine.items():
            number = insert_machine(database, name)
            database.execute("INSERT INTO models VALUES (?, 0, 'v1', 'm', 'cpu', 10)", [number])
            database.executemany(
                "INSERT INTO hours VALUES (?1, ?2, 360, 0, 360 * (?3 IS NULL), ?3, ?3, 2, -30)",
                [(number, START + index * HOUR, score) for index, score in enumerate(scores)],
            )
        for event in events:
            insert_event(database, event)
    return directory


def create_alarm_events(machine, alarm_id, start_hour, end_hour=None, acknowledge_seconds=None):
    raised_at = START + start_hour * HOUR
    times = {
        EventKind.ALARM_RAISED: raised_at,
        EventKind.ALARM_ACKNOWLEDGED: acknowledge_seconds and raised_at + acknowledge_seconds,
        EventKind.ALARM_CLEARED: end_hour and START + end_hour * HOUR,
    }
    return [Event(k, t, machine=machine, alarm_id=alarm_id) for k, t in times.items() if t]


def run_report(cli, *argv):
    result = cli("report", *argv)
    assert result.exit_code == 0, result.stderr
    return ParsedReport(Path(result.stdout.strip()).read_text("utf-8"))


def test_two_gateways_give_alarms_trends_and_hours_judged(cli, tmp_path):
    events = [
        *create_alarm_events("pump", "a1", 10, 13, acknowledge_seconds=600),
        *create_alarm_events("pump", "a2", 160),
        *create_alarm_events("fan", "a3", 20, 90, acknowledge_seconds=1800),
        *create_alarm_events("fan", "a4", -9, -8),
        Event(EventKind.MUTED, START - HOUR, machine="fan", until=START + 9 * HOUR),
        Event(EventKind.UNMUTED, START + 4 * HOUR, machine="fan"),
    ]
    scores = {"fan": [0] * 168, "pump": [0] * 100 + [None] * 20, "dead": []}
    history = History(first := write_history(tmp_path / "a/state", scores, events))
    history.set_label("a1", "real")
    history.set_label("a3", "false")
    second = write_history(tmp_path / "b/state", {"pump": [0] * 140 + [1.5] * 28})
    argv = [item for path in (first, second, first) for item in ("--state-dir", path)]
    sections = run_report(cli, *argv, *WEEK_ARGV).sections

    assert "|3|alarms raised|1 real, 1 false|1 not labelled|1|active at the end" in sections[""]
    assert "|20 min|to acknowledge|median; longest 30 min|1 not acknowledged" in sections[""]
    assert "|436.0 of 672.0 h|" in sections[""]
    assert re.findall(r"\|(\w+\|./state)", sections["Worst machines"]) == [
        "pump|a/state",
        "pump|b/state",
        "fan|a/state",  # Its alarm was the longest, but false.
    ]
    assert sections["Rising trends"].endswith("|Rising|the median score has risen from 0.0 to 1.5")
    assert re.findall(r"\|(a\d)\|", sections["Alarms"]) == ["a2", "a3", "a1"]
    assert "|a1|3 h|Cleared by itself|after 10 min|Real fault" in sections["Alarms"]
    for row in (
        "dead|a/state|0%|0.0|0.0|168.0|0.0|v1",
        "pump|a/state|59%|100.0|20.0|48.0|0.0|v1",
        "fan|a/state|100%|168.0|0.0|0.0|4.0|v1",
    ):
        assert row in sections["Hours judged"]


def test_user_text_stays_text_and_nothing_is_loaded(cli, tmp_path):
    events = create_alarm_events(HOSTILE_TEXT, "a1", 1)
    history = History(write_history(tmp_path / "<img src=x>", {HOSTILE_TEXT: [0] * 9}, events))
    history.acknowledge("a1", HOSTILE_TEXT)
    history.set_note("a1", f"{HOSTILE_TEXT}\0")
    report = run_report(cli, "--state-dir", "<img src=x>", *WEEK_ARGV)
    assert report.names.isdisjoint({"script", "img", "link", "src", "href"})
    assert report.sections["Alarms"].count(HOSTILE_TEXT) == 3
    assert report.sections["Alarms"].endswith("\N{REPLACEMENT CHARACTER}")


def test_a_period_counts_only_its_part_of_an_hour(tmp_path):
    path = write_history(tmp_path / "state", {"pump": [0, 0, 0]}) / "history.sqlite"
    with closing(sqlite3.connect(path)) as database, database:  # The first hours' are pruned.
        database.executemany(
            "INSERT INTO windows (rowid, machine, time, status, score) VALUES (?, 1, ?, ?, ?)",
            [
                (9 + n, START + 3 * HOUR + 10 * n, *(("normal", 0) if n < 6 else ("silent", None)))
                for n in range(360)
            ],
        )
    (pump,) = read_machine_summaries("", path, Period(START + 1800, START + 3 * HOUR + 100))
    assert (pump.coverage, pump.unjudged_status) == ((2.5 * HOUR + 60, 0, 40), "silent")


def test_a_gateway_stores_its_window_length(cli, config):
    path = config(state_dir="state")
    cli("watch", "--config", path, input=synthesize_pcm("nnS").tobytes())
    period = Period(time.time() - DAY, time.time() + HOUR)
    (machine,) = read_machine_summaries("", Path("state/history.sqlite"), period)
    assert (machine.coverage.judged_seconds, machine.coverage.no_verdict_seconds) == (4, 2)
    assert machine.model_versions[0] in run_report(cli, "--config", path).sections["Hours judged"]


def test_a_history_of_the_first_release_is_read_and_not_migrated(tmp_path):
    path = copy_fixture("state", tmp_path) / "history.sqlite"
    content, names = path.read_bytes(), set(path.parent.iterdir())
    with closing(sqlite3.connect(path)) as database:
        alarms = database.execute("SELECT id, raised_at FROM alarms").fetchall()
    (summary, *_) = summaries = read_machine_summaries("", path, Period(0, alarms[-1][1] + DAY))
    assert {alarm.id for item in summaries for alarm, _ in item.alarms} == set(dict(alarms))
    assert summary.coverage.judged_seconds > 0
    assert (path.read_bytes(), set(path.parent.iterdir())) == (content, names)


def test_a_date_as_the_end_includes_that_day():
    assert parse_period("2024-05-01", "2024-05-07", None) == parse_period("2024-05-01", None, "7d")


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (("--since", "01.05.2024"), "--since must be a date"),
        (("--since", "2999-01-01"), "must start in the past"),
        (("--period", "99999d"), "at most 3660 days"),
        (("--out", "gateway.toml"), "must end in .html"),
        (("--state-dir", "missing"), "there is no history"),
        (("--state-dir", __file__), "is not a database"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(cli, tmp_path, argv, message):
    write_history(tmp_path / "state", {})
    assert message in cli("report", "--state-dir", "state", *argv).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["state"]

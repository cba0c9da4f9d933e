"""A machine's view and its downloads, through Flask's test client."""

import csv
import io
import json
import re
from contextlib import closing
from datetime import datetime

import pytest
from page_rig import NOON, PageRig, make_machine

from asd_edge.service.history.database import open_database
from asd_edge.service.web.charts import ChartScale

VIEW = f"/machine?name=north&until={NOON}"


@pytest.fixture
def rig(tmp_path, central_european_time):
    """A rig at UTC+1, with a history of the four hours before `NOON`."""
    rig = PageRig(tmp_path, tmp_path / "missing.onnx")
    rig.store_four_hours(NOON)
    return rig


@pytest.mark.parametrize(
    ("status", "level_db", "expected_text"),
    [
        ("off", -80, "The machine is off. Leave the gain"),
        ("silent", -80, "check the microphone"),
        ("normal", -120, "check the microphone"),
        ("unheard", -70, "may have stopped"),
        ("normal", -70, "raises a false alarm"),
        ("anomalous", -5, "Check the machine first"),
        ("learning", -70, "raises no alarms yet"),
    ],
)
def test_only_a_learning_machine_is_told_to_change_the_gain(rig, status, level_db, expected_text):
    rig.publish_state(make_machine("north", status, level_db=level_db, peak_db=level_db + 4))
    text = rig.get_text("/machine/now?name=north")
    assert expected_text in text
    assert bool(re.search("(?i)(raise|lower) the gain", text)) == (status == "learning")


def test_a_missing_model_and_an_unreadable_history_are_named_beside_the_live_state(rig):
    (rig.directory / "history.sqlite").write_bytes(b"damaged" * 1000)
    text = rig.get_text("/machine?name=north")
    for expected in ("Normal", "Live level", "history cannot be read", "model file cannot be read"):
        assert expected in text
    assert "Nothing yet" not in text


def test_an_earlier_day_explains_its_gaps_and_silence_stays_off_the_level_axis(rig):
    html = rig.client.get(VIEW).text
    readouts = json.loads(re.search("data-readouts='(.*?)'", html)[1])
    assert [
        text.replace("15 Nov 2023, ", "") for left, right, text in readouts if left < right
    ] == [
        "Not recorded\n14 Nov 2023, 12:00 to 08:00",
        "Off\n09:00 to 10:00",
        "Sensor trouble\n10:00 to 11:00",
    ]
    assert "Wed 15 Nov" in html
    assert re.findall('"end">\N{MINUS SIGN}(\\d\\d+)', html)[0] == "70"
    for until in (NOON - 86_400, NOON + 86_400):
        assert f"span=day&amp;until={until}" in html
    assert rig.client.get("/machine?name=north&until=yesterday").status_code == 400


def test_a_days_label_stands_between_its_two_midnights(rig):
    scale = ChartScale.from_scores(NOON - 7 * 86_400, NOON, [])
    ticks = {label: x for x, label in scale.compute_time_ticks()}
    assert ticks["Mon 13"] == scale.to_x(NOON - 2 * 86_400)
    assert (scale.to_x(datetime(2023, 11, 14).timestamp()), []) in scale.compute_day_lines()


@pytest.mark.parametrize(
    ("span", "is_pruned", "row_kind", "row_count", "statuses"),
    [
        ("day", False, "window", 240, {"normal", "off", "silent"}),
        ("day", True, "hour", 4, {"normal", "no_verdict"}),
        ("week", False, "hour", 4, {"normal", "no_verdict"}),
    ],
)
def test_a_csv_has_its_name_one_kind_of_row_a_status_and_local_times(
    rig, span, is_pruned, row_kind, row_count, statuses
):
    with closing(open_database(rig.directory, 0)) as database:
        database.execute("DELETE FROM windows WHERE rowid < ?", [90 * is_pruned])
    response = rig.client.get(f"/history.csv?name=north&span={span}&until={NOON}")
    expected_name = f"north-{span}-to-2023-11-15-1200-by-{row_kind}.csv"
    assert response.headers["Content-Disposition"].endswith(expected_name)
    rows = list(csv.DictReader(io.StringIO(response.text)))
    assert [int(row["windows"]) for row in rows] == [240 // row_count] * row_count
    assert {row["status"] for row in rows} == statuses
    assert re.fullmatch(r"2023-11-15T08:00:0[01]\.000\+01:00", rows[0]["time"])

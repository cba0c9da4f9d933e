"""The views of given live states, without a gateway."""

import json
import re
import time

import pytest
from page_rig import PageRig, make_machine

from asd_edge.service.web import live as live_module
from asd_edge.service.web.app import create_app
from asd_edge.service.web.charts import ChartScale
from asd_edge.service.web.context import SPANS
from asd_edge.service.web.live import LiveState, SiteConfig


@pytest.fixture
def render_fleet(tmp_path):
    """A function that returns the fleet's HTML. There is no history, as after a disk failure."""

    def render(*machines, history_error=None):
        (live := LiveState()).apply_update(
            json.dumps({"machines": machines, "history_error": history_error})
        )
        app = create_app(
            SiteConfig(str(tmp_path), "test", "http://localhost", None, "t", "a"), live
        )
        return app.test_client().get("/?token=t").text

    return render


@pytest.fixture
def rig(tmp_path):
    return PageRig(tmp_path, tmp_path / "missing.onnx")


def find_badges(html):
    return re.findall(r'<use href="#i-(\w+)"/></svg>([\w ]+)', html)


def test_machines_are_sorted_by_severity_and_each_condition_has_a_distinct_label_and_icon(
    render_fleet,
):
    html = render_fleet(
        make_machine("a"),
        make_machine("b", "off"),
        make_machine("c", muted_until=time.time() + 60),
        make_machine("d", "learning"),
        make_machine("e", active_conditions=["trend"]),
        make_machine("f", "unheard"),
        make_machine("g", "stuck"),
        make_machine("h", active_conditions=["warning"]),
        make_machine("i", active_conditions=["alarm", "warning"]),
    )
    icons, labels = zip(*find_badges(html), strict=True)
    assert ", ".join(labels) == (
        "Alarm, Warning, Sensor trouble, Not heard, Rising, Learning, Muted, Off, Normal"
    )
    shapes = {re.search(f'id="i-{icon}".*? d="(.*?)"', html)[1] for icon in icons}
    assert len(shapes) == len(labels)
    assert '<progress value="0.25"' in html


@pytest.mark.parametrize(
    "overrides",
    [{"status": "stalled"}, {"status": "silent"}, {"has_ended": True}, {"latest": None}],
)
def test_a_machine_without_a_verdict_is_never_shown_as_normal(render_fleet, overrides):
    assert [word for _, word in find_badges(render_fleet(make_machine("a", **overrides)))] in (
        ["Sensor trouble"],
        ["No sound yet"],
    )


def test_a_mute_does_not_hide_an_active_alarm(render_fleet):
    muted = make_machine("a", active_conditions=["alarm"], muted_until=time.time() + 60)
    html = render_fleet(muted)
    assert [word for _, word in find_badges(html)] == ["Alarm", "Muted"]
    assert "<strong>1</strong> alarm" in html


def test_a_high_score_is_not_called_normal_before_the_warning(render_fleet):
    html = render_fleet(make_machine("a", "anomalous", score=20))
    assert find_badges(html) == [("building", "Evidence building")]


def test_unanswered_alarms_come_first_and_then_the_higher_scores(rig):
    rig.raise_alarm("a1", "north")
    rig.raise_alarm("a2", "south")
    rig.publish_state(
        make_machine("north", "anomalous", ["alarm"], score=5, alarm_id="a1"),
        make_machine("south", "anomalous", ["alarm"], score=31, alarm_id="a2"),
    )
    for alarm_id, expected_order in (("a2", ["a2", "a1"]), ("a1", ["a1", "a2"])):
        assert re.findall(r"/alarms/(a\d)", rig.client.get("/").text) == expected_order
        rig.history.acknowledge(alarm_id)


def test_a_fault_that_has_just_begun_is_not_ranked_by_the_normal_windows_before_it(rig):
    weak = make_machine("north", "anomalous", ["alarm"], score=5)
    for index in range(5):
        normal = make_machine("south")
        normal["latest"]["score"] = index / 10
        rig.publish_state(weak, normal)
    rig.publish_state(weak, make_machine("south", "anomalous", ["alarm"], score=31))
    assert re.findall("<strong>(north|south)", rig.client.get("/").text) == ["south", "north"]


def test_a_mute_shows_at_once_keeps_the_span_and_is_not_replaced_by_a_second_press(rig):
    for duration in ("8h", "1h"):
        response = rig.post("/machine/mute?name=north&span=week", **{"for": duration})
        assert "Unmute" in response.text
        assert response.request.args["span"] == "week"
        rig.publish_state(make_machine("north"))  # The gateway has not applied it yet.
    (event,) = rig.history.events()
    assert event.until - event.time == pytest.approx(8 * 3600, abs=5)


def test_notices_report_stale_scoring_a_failed_disk_and_an_unused_gpu(render_fleet, monkeypatch):
    assert 'class="notice' not in render_fleet(make_machine("a")).partition('id="notices"')[2]
    monkeypatch.setattr(live_module, "STALE_SECONDS", -1)
    html = render_fleet(
        make_machine("a", gpu_fallback_reason="no driver"), history_error="the disk is full"
    )
    for text in ("Nothing has been scored since", "the disk is full", "no driver"):
        assert text in html


def test_a_line_breaks_at_gaps_and_missing_scores():
    values = [(0, 1), (1, 1), (2, None), (3, 1), (4, 1), (90, 1), (91, 1)]
    assert ChartScale.from_scores(0, 100, [1]).build_path(values).count("M") == 3


def test_a_huge_score_leaves_room_below_the_threshold():
    scale = ChartScale.from_scores(0, 1, [0, 3, 800])
    assert 0 < scale.to_y(800) < scale.to_y(3) < scale.to_y(0) - 10 < 90


@pytest.mark.parametrize("span", SPANS.values())
def test_every_span_has_three_to_seven_time_labels(span):
    for now in range(1_800_000_000, 1_832_000_000, 777_777):
        assert 3 <= len(ChartScale.from_scores(now - span, now, []).compute_time_ticks()) <= 7

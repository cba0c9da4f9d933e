"""Operators' flows in Chromium, with given live states. All share one browser and one server.

The second operator is the rig's Flask client.
"""

import csv
import math
import threading

import pytest
from page_rig import NOON, PageRig, make_machine, synthesize_faster
from selenium.webdriver import ActionChains
from werkzeug.serving import make_server

from asd_edge import limits
from asd_edge.calibration import teaching
from asd_edge.gateway.events import EventKind
from asd_edge.model_file.encoding import read_model
from asd_edge.service.web import live
from browser import DESKTOP_SIZE, PHONE_SIZE, PageDriver, resize_viewport
from gateway_helpers import wait_until


@pytest.fixture(scope="module")
def server(chromium):
    """A server of the WSGI app that a test assigns to its `app`."""
    server = make_server("127.0.0.1", 0, None, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    yield server
    chromium.get("about:blank")
    server.shutdown()


@pytest.fixture
def rig(tmp_path, model_copy, monkeypatch):
    monkeypatch.setattr(live, "STALE_SECONDS", math.inf)
    return PageRig(tmp_path, model_copy)


@pytest.fixture
def page(chromium, server, rig):
    server.app = rig.client.application
    resize_viewport(chromium, DESKTOP_SIZE)
    return PageDriver(chromium, server.port)


def open_preview(page, rig):
    page.open(rig.raise_alarm("a1", windows=synthesize_faster(200, 8)) + "?token=token")
    page.click("No, a false alarm")
    page.find_element("[name=sure]").click()


def teach_as_colleague(rig, path):
    rig.post(f"{path}/teach", sure="on", **rig.read_hidden_fields(f"{path}/false"))


def get_window_count(rig):
    return read_model(rig.model_path).machines["id_00"].stats.window_count


def test_a_browser_without_the_token_can_neither_see_nor_hear_an_alarm(page, rig):
    path = rig.raise_alarm("a1", windows=synthesize_faster(200, 1))
    page.browser.execute_cdp_cmd("Network.clearBrowserCookies", {})
    for view in (path, f"{path}/alarm.wav"):
        page.open(view)
        assert page.get_text().startswith("Open the address that `asd-edge watch` printed")


def test_notes_survive_every_button_and_a_colleagues_note_and_are_confirmed_in_view(page, rig):
    path = rig.raise_alarm("a1")
    resize_viewport(page.browser, PHONE_SIZE)
    page.open(f"{path}?token=token")
    page.find_element("#note").send_keys("a")
    rig.post(f"{path}/note", note="colleague", author="Al")
    page.refresh_fragments()
    page.click("Save note")
    box = "document.querySelector('.confirmation').getBoundingClientRect()"
    assert page.evaluate(f"{box}.top > 0 && {box}.bottom < innerHeight")
    for note, button in (("b", "1 hour"), ("c", "Yes, a real fault")):
        page.find_element("#note").send_keys(note)
        page.click(button)
    assert page.get_texts("#timeline .note") == ["colleague", "a", "b", "c"]
    assert (rig.history.alarm("a1").label, "Unmute" in page.get_text()) == ("real", True)


def test_a_phone_marks_counts_and_filters_unanswered_alarms_even_with_large_text(page, rig):
    rig.post(rig.raise_alarm("a1") + "/clear")
    rig.raise_alarm("a2", "south")
    rig.store_event(EventKind.ALARM_CLEARED, "south", alarm_id="a2")
    resize_viewport(page.browser, PHONE_SIZE)
    page.open("/alarms?token=token")
    assert page.find_element("#unanswered-count").text.split() == ["1", "unanswered"]
    assert page.get_texts(".list strong") == ["south", "north"]
    page.click("Unanswered")
    assert page.get_texts(".list strong, .list .tag") == ["south", "Unanswered"]
    line_counts = page.browser.execute_script("""
        document.querySelectorAll("nav a").forEach((tab) => (tab.style.fontSize = "40px"));
        return [...document.querySelectorAll("nav a")].map((tab) => {
          const range = new Range();
          range.selectNodeContents(tab.firstChild);
          return range.getClientRects().length;
        });""")
    assert line_counts == [1] * 4


def test_an_open_preview_keeps_a_colleagues_verdict_and_links_back(page, rig):
    original_count = get_window_count(rig)
    open_preview(page, rig)
    rig.post("/alarms/a1/real")
    page.click("Teach this sound")
    assert "marked this alarm as real" in page.get_text()
    page.click("Back to the alarm")
    assert "A real fault" in page.get_text()
    assert get_window_count(rig) == original_count


def test_teaching_survives_the_after_clip_and_undo_survives_a_double_click(page, rig):
    original_count = get_window_count(rig)
    open_preview(page, rig)
    rig.write_clip("a1-after.wav", synthesize_faster(300, 2))
    page.click("Teach this sound")
    assert "taught as normal" in page.get_text()
    assert get_window_count(rig) == original_count + 8  # Only the previewed clip.

    teaching.propose_threshold(rig.model_path, "id_01", value=7).apply()
    page.open("/machine?name=north")
    page.click("Undo")
    (change,) = page.get_texts("main li")
    assert change.startswith("Teach north 16 s")
    page.click("Undo", is_double=True)
    assert page.get_texts("h1") == ["north"]
    assert get_window_count(rig) == original_count
    assert read_model(rig.model_path).machines["id_01"].threshold == 7


def test_a_real_fault_that_was_taught_as_normal_offers_to_remove_that(page, rig):
    teach_as_colleague(rig, rig.raise_alarm("a1", windows=synthesize_faster(200, 8)))
    page.open(rig.raise_alarm("a2", windows=synthesize_faster(400, 4)) + "?token=token")
    page.click("Yes, a real fault")
    assert "It was taught as normal by this change: Teach north 16 s" in page.get_text()
    page.click("Remove that")
    page.click("Undo")
    assert "The model keeps it, flags 4 of its 4 windows" in page.get_text()


def test_take_back_is_refused_once_the_enrolment_is_over_ten_changes_old(page, rig):
    path = rig.raise_alarm("a1", windows=synthesize_faster(200, 8))
    rig.post(f"{path}/false")
    page.open(f"{path}?token=token")
    page.evaluate("refreshFragments = async () => {}")  # As in a tab that was suspended.
    teach_as_colleague(rig, path)
    for index in range(limits.MAX_UNDO_STEPS):
        teaching.propose_threshold(rig.model_path, "id_00", value=4 + index / 10).apply()
    page.click("Take back")
    assert "so the label stays" in page.get_text()
    page.click("Back to the alarm")
    text = page.get_text()
    assert ("too old to undo" in text, "Take back" in text) == (True, False)
    assert rig.history.alarm("a1").label == "false"


def test_one_clip_plays_at_a_time_and_the_plot_keeps_its_size_on_a_phone(page, rig):
    def play_clip(part):
        player = page.find_element(f"audio[src$='{part}.wav']")
        wait_until(lambda: player.get_property("duration"))
        page.browser.execute_script("arguments[0].loop = true", player)
        actions = ActionChains(page.browser, duration=0).scroll_to_element(player)
        play_button_x = 24 - player.size["width"] // 2
        actions.move_to_element_with_offset(player, play_button_x, 0).click().perform()
        wait_until(lambda: player.get_property("currentTime"))

    def list_playing_clips():
        playing = "[...document.querySelectorAll('audio')].filter(audio => !audio.paused)"
        return page.evaluate(f"{playing}.map(audio => audio.src.split('/').pop())")

    rig.write_clip("a1-usual.wav", synthesize_faster(200, 8))
    page.open(rig.raise_alarm("a1", windows=synthesize_faster(200, 8)) + "?token=token")
    for part in ("alarm", "usual"):
        play_clip(part)
        assert list_playing_clips() == [f"{part}.wav"]
    rig.write_clip("a1-after.wav", synthesize_faster(300, 2))
    page.refresh_fragments()
    assert list_playing_clips() == ["usual.wav"]
    play_clip("after")
    assert list_playing_clips() == ["after.wav"]

    resize_viewport(page.browser, PHONE_SIZE)
    assert page.find_element("img.plot").size["width"] >= 1000
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_SIZE[0]


def test_the_fleet_sorts_by_severity_counts_a_muted_alarm_and_shows_building_evidence(page, rig):
    rig.raise_alarm("a1", "north")
    rig.raise_alarm("a2", "south")
    rig.publish_state(
        make_machine("east", "anomalous", score=20),
        make_machine("north", "anomalous", ["alarm"], score=5, alarm_id="a1"),
        make_machine("south", "anomalous", ["alarm"], score=31, alarm_id="a2"),
    )
    page.open("/?token=token")
    assert page.get_texts(".description strong") == ["south", "north", "east"]
    rig.post("/alarms/a2/mute", **{"for": "1h"})
    page.refresh_fragments()
    assert page.get_texts(".description strong") == ["north", "south", "east"]
    assert page.get_texts(".counts span") == ["2 alarm", "1 evidence building"]


def test_a_mute_shows_at_once_keeps_the_span_and_ignores_a_second_press(page, rig):
    page.open("/machine?name=north&span=week&token=token")
    page.click("8 hours", is_double=True)
    assert page.get_texts("#live-state button, .spans [aria-current]") == ["Unmute", "Week"]
    (event,) = rig.history.events()
    assert event.until - event.time == pytest.approx(8 * 3600, abs=5)


def test_a_machines_advice_and_axes_follow_its_state_beside_unreadable_files(page, rig):
    (rig.directory / "history.sqlite").write_bytes(b"damaged" * 1000)
    rig.model_path.unlink()
    rig.publish_state(make_machine("fan.x", axis="x"))
    page.open("/machine?name=fan.x&token=token")
    for expected in ("Live level", "history cannot be read", "model file cannot be read"):
        assert expected in page.get_text()
    for status, expected in (
        ("off", "The machine is off. Leave the gain"),
        ("silent", "check the microphone"),
        ("stalled", "The source says: device is busy"),
        ("learning", "raises no alarms yet"),
    ):
        error = "device is busy" if status == "stalled" else None
        values = {"level_db": -70, "peak_db": -66, "source_error": error}
        rig.publish_state(
            make_machine("fan.x", status, axis="x", **values), make_machine("fan.z", axis="z")
        )
        page.refresh_fragments("/machine/now?name=fan.x")
        text = page.get_text()
        assert (expected in text, "raise the gain" in text) == (True, status == "learning")
    assert page.get_texts(".axis strong") == ["x", "z"]


def test_an_earlier_day_has_dates_readouts_and_a_csv_in_the_gateways_zone(
    page, rig, central_european_time
):
    rig.store_four_hours(NOON)
    page.open(f"/machine?name=north&until={NOON + 86_400}&token=token")
    page.click("Earlier")
    labels = page.evaluate("[...document.querySelectorAll('.chart text')].map(e => e.textContent)")
    assert {"Tue 14 Nov", "Wed 15 Nov", "\N{MINUS SIGN}70"} <= set(labels)
    assert "\N{MINUS SIGN}200" not in labels
    _, off_gap, silent_gap = page.browser.find_elements("css selector", ".score-chart .gap")
    ActionChains(page.browser, duration=0).move_to_element(off_gap).perform()
    assert page.get_texts("#readout") == ["Off\n15 Nov 2023, 09:00 to 15 Nov 2023, 10:00"]
    box = page.browser.execute_script("return arguments[0].getBoundingClientRect()", silent_gap)
    point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + 20}
    for event_type, points in (("touchStart", [point]), ("touchEnd", [])):
        parameters = {"type": event_type, "touchPoints": points}
        page.browser.execute_cdp_cmd("Input.dispatchTouchEvent", parameters)
    page.wait_for_text("Sensor trouble\n15 Nov 2023, 10:00 to")
    assert "Times are in CET (+0100)" in page.get_text()

    parameters = {"behavior": "allow", "downloadPath": str(rig.directory)}
    page.browser.execute_cdp_cmd("Browser.setDownloadBehavior", parameters)
    page.find_element("a[href^='/history.csv']").click()
    path = rig.directory / "north-day-to-2023-11-15-1200-by-window.csv"
    wait_until(lambda: path.exists() and path.stat().st_size)
    row = next(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert (row["time"], row["status"]) == ("2023-11-15T08:00:01.000+01:00", "normal")

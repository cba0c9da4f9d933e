"""The main flows in Chromium, against a real gateway."""

import csv
import io
import os
import re
import signal
import socket
import sys
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest
import soundfile
from selenium.webdriver.common.by import By

from asd_edge import Scorer
from asd_edge.service.history import History
from asd_edge.service.links import get_machine_path
from browser import DESKTOP_SIZE, PHONE_SIZE, PageDriver, resize_viewport
from gateway_helpers import find_free_port, synthesize_pcm, wait_until
from helpers import SAMPLE_RATE, synthesize_clip

NAME = "=Lüfter <i>1</i> & ../2"
NOTE = "@note </textarea><b>bold</b>\nsecond line"


class GatewayPageDriver(PageDriver):
    def __init__(self, browser, gateway, port, history):
        super().__init__(browser, port)
        self.gateway, self.port, self.history = gateway, port, history
        self.login_url = re.search(r"the page is at (\S+)", gateway.log)[1]
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )
        self._opener.addheaders = [("Origin", self.address)]
        self._opener.open(self.login_url).close()
        browser.get(self.login_url)

    def download(self, path, form=None):
        with self._opener.open(
            self.address + path, form and urlencode(form).encode(), 60
        ) as response:
            return response.read()

    def download_csv(self, path):
        return list(csv.DictReader(io.StringIO(self.download(path).decode("utf-8-sig"))))

    def raise_alarm(self, samples=None):
        self.gateway.send_pcm(synthesize_pcm("n" * 6 + "F" * 4) if samples is None else samples)
        alarm = self.gateway.wait_for_record(event="alarm_raised")
        wait_until(Path(alarm["clip"]).exists)
        return f"/alarms/{alarm['alarm_id']}"


@pytest.fixture
def page(chromium, watch, config, tmp_path):
    machine = {
        "id": "id_00",
        "name": NAME,
        "source": "-",
        "rate": SAMPLE_RATE,
        "stall_seconds": 600,
        "speed": 1450,
        "velocity": {"unit": "g", "scale": 16},
    }
    tables = {"page": {"port": (port := find_free_port())}, "clips": {"folder": "clips"}}
    gateway = watch("--config", config(machine, state_dir="state", **tables))
    wait_until(lambda: "the page is at" in gateway.log)
    resize_viewport(chromium, DESKTOP_SIZE)
    chromium.get_log("browser")
    yield GatewayPageDriver(chromium, gateway, port, History(tmp_path / "state"))
    chromium.get("about:blank")


def test_an_operator_views_and_handles_an_alarm(page):
    assert page.browser.current_url == f"{page.address}/"  # Without the token.
    page.wait_for_text("No sound yet")
    path = page.raise_alarm()
    page.wait_for_text("1 alarm")  # With no reload.
    page.click(NAME)
    assert page.browser.current_url == page.address + path
    (alarm,) = page.history.alarms()
    page.wait_for_text(alarm.raised.explanation[0][1:])
    wait_until(lambda: page.evaluate("document.querySelector('img.plot').naturalWidth"))
    durations = "[...document.querySelectorAll('audio')].map(sound => sound.duration)"
    wait_until(lambda: all(page.evaluate(durations)))
    assert page.evaluate(durations)[0] == 20
    faulty, usual = (
        soundfile.read(io.BytesIO(page.download(f"{path}/{part}.wav")))[0]
        for part in ("alarm", "usual")
    )
    assert np.abs(faulty).max() == pytest.approx(0.9, abs=0.01)
    assert usual[: 2 * SAMPLE_RATE].tobytes() in faulty[: 12 * SAMPLE_RATE].tobytes()

    page.browser.find_element(By.ID, "note").send_keys(NOTE)
    page.browser.find_element(By.NAME, "author").send_keys("Jo")
    page.click("Acknowledge")
    page.gateway.wait_for_record(event="alarm_acknowledged")
    page.wait_for_text("Acknowledged · Jo")
    assert page.evaluate("document.querySelector('#timeline .note').textContent") == NOTE
    page.wait_for_text("Note saved")
    # The second click of a double click.
    click = "new MouseEvent('click', {detail: 2, bubbles: true, cancelable: true})"
    assert (
        page.evaluate(f"document.querySelector('[value=\"1h\"]').dispatchEvent({click})") is False
    )
    page.click("8 hours")
    page.gateway.wait_for_record(event="muted")
    page.click("Unmute")
    page.gateway.wait_for_record(event="unmuted")

    resize_viewport(page.browser, PHONE_SIZE)
    for view in (
        "/",
        "/alarms",
        path,
        get_machine_path(NAME),
        get_machine_path(NAME) + "&span=year",
    ):
        page.open(view)
        page.wait_for_text(NAME)
        assert page.evaluate("document.querySelectorAll('main i, main b').length") == 0
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE_SIZE[0]
    page.wait_for_text("1450")
    page.wait_for_text("mm/s")
    assert page.evaluate("document.querySelector('.alarm-mark').getAttribute('href')") == path
    page.browser.find_element(By.CLASS_NAME, "score-chart").click()
    assert "Not recorded" in page.browser.find_element(By.ID, "readout").text
    assert page.browser.get_log("browser") == []
    notice = "refreshFragments('/machine?name=none').then(() => unreachableNotice.innerText)"
    assert "404: This gateway does not watch" in page.evaluate(notice)

    (row,) = page.download_csv("/alarms.csv")
    assert (row["id"], row["machine"], row["note"]) == (alarm.id, f"'{NAME}", f"'{NOTE}")
    rows = page.download_csv("/history.csv?span=hour")
    assert [sum(int(row[key]) for row in rows) for key in ("windows", "anomalous")] == [10, 4]
    for invalid_path in (
        "/alarms/none",
        "/machine?name=none",
        "/history.csv?span=ever",
        f"{path}/x.wav",
    ):
        with pytest.raises(urllib.error.HTTPError, match=r"40[04]"):
            page.download(invalid_path)


def test_a_false_alarm_is_previewed_enrolled_and_undone(page, model_copy):
    faster = [synthesize_clip(take, speed=1.3) for take in range(200, 217)]

    def get_status():
        scorer = Scorer(model_copy, "cpu")
        return scorer.score(faster[-1], "id_00", sample_rate=SAMPLE_RATE).status

    page.open(path := page.raise_alarm((np.concatenate(faster[:-1]) * 32767).astype("<i2")))
    original_content = model_copy.read_bytes()
    page.click("No, a false alarm")
    page.wait_for_text("This sound is far from what is known")
    page.browser.find_element(By.CSS_SELECTOR, "button.primary").click()  # Without the tick.
    assert (model_copy.read_bytes(), get_status()) == (original_content, "anomalous")
    page.browser.find_element(By.NAME, "sure").click()
    page.click("Teach this sound")
    page.gateway.wait_for_record(event="model_loaded")
    (alarm,) = page.history.alarms()
    assert (get_status(), alarm.label, bool(alarm.cleared_at)) == ("normal", "false", True)

    page.open(get_machine_path(NAME))
    page.wait_for_text("Changes to the model")
    wait_until(
        lambda: (
            page.open(get_machine_path(NAME))
            or page.evaluate("!!document.querySelector('.change-mark')")
        )
    )
    page.open(path)
    page.click("Undo")
    page.wait_for_text(f"Teach {NAME} ")
    page.click("Undo")
    assert (get_status(), page.history.alarm(alarm.id).label) == ("anomalous", None)


def test_the_level_meter_updates_within_a_window_and_stale_data_is_marked(page):
    page.open(get_machine_path(NAME))
    page.wait_for_text("No sound is arriving")
    tone = np.sin(np.arange(SAMPLE_RATE // 2))
    for amplitude, level, advice in ((4634, "20", "usable"), (32_767, "3", "clipping")):
        page.gateway.send_pcm((amplitude * tone).astype("<i2"))
        page.wait_for_text(f"\N{MINUS SIGN}{level} dBFS")
        page.wait_for_text(advice)
    assert not page.gateway.scored_records
    page.gateway.kill()
    page.wait_for_text("This is out of date. The gateway has not answered")
    with socket.socket() as probe:  # The page's process did not outlive the gateway.
        assert probe.connect_ex(("127.0.0.1", page.port))


def test_a_lost_source_shows_its_own_error(watch, config):
    command = [sys.executable, "-S", "-c", "raise SystemExit('device is busy')"]
    machine = {"id": "id_00", "command": command, "rate": SAMPLE_RATE}
    gateway = watch("--config", config(machine, page={"port": find_free_port()}))
    login_url = wait_until(lambda: re.search(r"the page is at (\S+)", gateway.log))[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    url = login_url.replace("/?", "/machine/now?name=id_00&")
    wait_until(lambda: re.search(b"The source says:.*device is busy", opener.open(url).read()))


def test_another_site_in_the_same_browser_can_neither_read_nor_change(page):
    target = page.address + page.raise_alarm()
    script = f"""<script>
      const loads = (tag, src) => new Promise(done => {{
        const item = Object.assign(document.createElement(tag), {{src}});
        item.onload = item.onloadedmetadata = () => done(true);
        item.onerror = () => done(false);
      }});
      fetch("{target}/acknowledge", {{method: "POST", mode: "no-cors"}}).catch(() => {{}})
        .then(() => Promise.all([
          fetch("{target}").then(() => true, () => false),
          loads("audio", "{target}/alarm.wav"),
          loads("img", "{page.address}/static/logo.svg"),
        ])).then(outcomes => window.outcomes = outcomes);
    </script>"""

    class OtherSiteHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{script}".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), OtherSiteHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        page.browser.get(f"http://127.0.0.1:{server.server_port}/")
        assert wait_until(lambda: page.evaluate("window.outcomes")) == [False] * 3
        server.shutdown()
    assert page.history.alarms()[0].acknowledged_at is None


def test_slow_clients_and_a_stopped_web_process_block_nothing_and_a_killed_one_restarts(page):
    with ExitStack() as stack:
        for _ in range(50):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", page.port)))
            client.sendall(b"GET / HTTP/1.1\r\nHost: local")
        assert b"Machines" in page.download("/")
    pid = page.gateway.process.pid
    (server,) = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    os.kill(server, signal.SIGSTOP)
    try:
        page.raise_alarm()
    finally:
        os.kill(server, signal.SIGKILL)
    wait_until(lambda: b"is-alarm" in page.download("/"))

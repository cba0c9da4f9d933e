import subprocess
import urllib.request
from contextlib import suppress

import pytest

from asd_edge import Scorer, Stream
from asd_edge.service.demo import player
from asd_edge.service.history import History
from gateway_helpers import find_free_port, wait_until
from helpers import SAMPLE_RATE, build_cli_command


@pytest.mark.slow
def test_the_live_demo_serves_labelled_machines_with_a_history_and_a_growing_fault(tmp_path):
    port, opener = find_free_port(), urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch_fleet_view():
        with suppress(subprocess.TimeoutExpired):  # Also spares the CPU.
            pytest.fail(f"it ended with {demo.wait(0.3)}")
        with suppress(OSError), opener.open(url) as response:
            return response.read().decode()
        return ""

    with subprocess.Popen(
        build_cli_command("demo", "--live", "--port", port, "--folder", tmp_path),
        stdout=subprocess.PIPE,
        text=True,
    ) as demo:
        try:
            url = next(line for line in demo.stdout if line.startswith("Open")).split()[1]
            wait_until(fetch_fleet_view)
            states = ("sensor", "learning", "off", "muted", "normal")
            wait_until(
                lambda: (html := fetch_fleet_view()) and all(f"row is-{s}" in html for s in states)
            )
            (directory,) = tmp_path.iterdir()
            history = History(directory)
            assert all(record.name.startswith("Synthetic") for record in history.machines())
            assert len(history.hourly_scores(0)["Synthetic feed pump"]) > 3 * 24
            assert [bool(alarm.raised.explanation) for alarm in history.alarms()] == [True] * 2
            scorer = Scorer(next(directory.glob("*.onnx")), "cpu")
        finally:
            demo.terminate()
    assert (demo.returncode, list(tmp_path.iterdir())) == (0, [])

    # Score the feed pump's later audio without waiting for it.
    stream = Stream(scorer, "id_00", sample_rate=SAMPLE_RATE)
    clips = player.generate_clips("synthetic-pump/id_00", "failing")
    statuses = [reading.status for _ in range(50) for reading in stream.feed(next(clips))]
    assert statuses[:10].count("normal") >= 8
    assert statuses[-10:].count("anomalous") >= 8

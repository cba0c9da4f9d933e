"""Synthetic PCM, gateway configs, and a gateway that runs as a subprocess."""

import json
import socket
import subprocess
import sys
import threading
import time
import urllib.request

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from helpers import SAMPLE_RATE, build_cli_command, synthesize_clip

WINDOW_SAMPLES = 2 * SAMPLE_RATE
SHORT_RULE = {"raise_seconds": 8, "clear_seconds": 12}
"""With 2 s windows: a warning after two anomalous windows, and an alarm after four."""
RAISED_EVENTS = ["warning_raised", "alarm_raised"]
_TIMEOUT_SECONDS = 60  # Only a failing test waits this long.


def synthesize_pcm(pattern, machine="pump/id_00"):
    """Return int16 samples of `machine`, with one 2 s window for each letter of `pattern`.

    n: normal, F: faulty, B: a transient, S: silent, D: a DC level, C: clipped.
    """
    windows = []
    for clip_index, letter in enumerate(pattern, 100):
        window = synthesize_clip(clip_index, machine=machine)
        noise = np.random.default_rng(clip_index).normal(0, 0.1, WINDOW_SAMPLES)
        tone = 0.2 * np.sin(2 * np.pi * 3000 * np.arange(WINDOW_SAMPLES) / SAMPLE_RATE)
        windows.append(
            {
                "n": window,
                "F": window + noise + tone,
                "B": window + 2 * noise * np.exp(-np.arange(WINDOW_SAMPLES) / SAMPLE_RATE),
                "S": window * 0,
                "D": window * 0 + 0.25,
                "C": np.clip(window * 100, -1, 1),
            }[letter]
        )
    return np.round(np.concatenate(windows) * 32767).astype("<i2")


def make_player_command(path, samples, final_statement="time.sleep(600)"):
    """Return the argv of a program that outputs `samples`, then executes `final_statement`."""
    path.write_bytes(samples.tobytes())
    write_statement = (
        f"sys.stdout.buffer.write(open({str(path)!r}, 'rb').read()); sys.stdout.flush()"
    )
    return [
        sys.executable,
        "-S",
        "-c",
        f"import os, sys, time; {write_statement}; {final_statement}",
    ]


def write_config(path, model, machines, state_dir=None, **tables):
    def format_value(value):
        if isinstance(value, dict):
            return "{" + ", ".join(format_table(value).splitlines()) + "}"
        return json.dumps(value, default=str)

    def format_table(table):
        return "".join(f"{key} = {format_value(value)}\n" for key, value in table.items())

    text = format_table(
        {"model": model, "engine": "cpu"} | ({"state_dir": state_dir} if state_dir else {})
    )
    text += "".join(f"[{name}]\n{format_table(table)}" for name, table in tables.items())
    path.write_text(text + "".join(f"[[machine]]\n{format_table(machine)}" for machine in machines))
    return path


def filter_records(records, **fields):
    """Return the `records` that have all of `fields`."""
    return [record for record in list(records) if fields.items() <= record.items()]


def list_window_records(records):
    return [record for record in list(records) if "status" in record]


def list_event_names(records):
    return [record["event"] for record in list(records) if "event" in record]


def wait_until(condition, timeout_seconds=_TIMEOUT_SECONDS):
    """Poll `condition`, and return its first truthy result."""
    started_at = time.monotonic()
    deadline = started_at + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, (
            f"{condition!r} was still false after {timeout_seconds} s"
        )
        # Back off, since a poll of a browser or a server takes CPU time from what it waits for.
        time.sleep(min(0.02 + (time.monotonic() - started_at) / 20, 0.2))
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def make_certificate(directory):
    """Write a self-signed ca.pem and its key.pem for 127.0.0.1 into `directory`."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    names = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    argv = ["openssl", *request.split(), *names.split()]
    subprocess.run(argv, cwd=directory, check=True, capture_output=True)


def scrape_metrics(port):
    """Return {(metric name, *label values sorted by label name): value}."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


class GatewayProcess:
    """Runs `asd-edge watch` with `argv`, and collects its JSON lines in `records`."""

    def __init__(self, log_path, *argv, stdout=subprocess.PIPE, **options):
        self.records, self._log_path = [], log_path
        with log_path.open("w") as log:
            self.process = subprocess.Popen(
                build_cli_command("watch", *argv),
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=log,
                **options,
            )
        self._reader = threading.Thread(target=self._read_records, daemon=True)
        self._reader.start()
        wait_until(lambda: "watching" in self.log or self.process.poll() is not None)

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def scored_records(self):
        """The window records, without the stalled ones that a busy test host can add."""
        return [
            record for record in list_window_records(self.records) if record["status"] != "stalled"
        ]

    def send_pcm(self, samples):
        self.process.stdin.write(samples.tobytes())
        self.process.stdin.flush()

    def wait_for_record(self, count=1, **fields):
        """Wait for `count` records with `fields`, and return the last of them."""
        wait_until(lambda: len(filter_records(self.records, **fields)) >= count)
        return filter_records(self.records, **fields)[count - 1]

    def wait_for_scored(self, count):
        wait_until(lambda: len(self.scored_records) >= count)

    def close_stdin(self):
        self.process.stdin.close()
        return self._wait_for_exit()

    def terminate(self):
        self.process.terminate()
        return self._wait_for_exit()

    def kill(self):
        self.process.kill()
        self._wait_for_exit()

    def _wait_for_exit(self):
        code = self.process.wait(_TIMEOUT_SECONDS)
        self._reader.join()
        assert "Traceback" not in self.log
        return code

    def _read_records(self):
        for text in self.process.stdout or ():
            self.records.append(json.loads(text))

"""Time a running gateway's page and HTTP API, with a year of history for 40 machines.

    python benchmarks/page.py MODEL.onnx RECORDING.wav

Every machine is the model's first, and plays the recording in a loop. The history is synthetic:
hours for a year, as many windows as the file keeps, and an alarm a week for each machine.
"""

import argparse
import ctypes
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import soundfile

from asd_edge import Scorer
from asd_edge.gateway.events import EventKind
from asd_edge.gateway.trend import SECONDS_PER_HOUR, floor_to_hour
from asd_edge.service.demo.synthetic_history import insert_machine
from asd_edge.service.history.database import begin_transaction, insert_event, open_database
from asd_edge.service.history.retention import MAX_WINDOWS
from asd_edge.service.outputs.clips import get_after_clip_path
from asd_edge.service.reports import Event
from asd_edge.service.web.access_token import load_or_create_token
from asd_edge.service.web.context import SPANS

MACHINES, REPEATS, TARGET_MS = 40, 9, 300
# Named as by the gateway. The first, which the alarms of even weeks have, also has an after-clip.
CLIP_NAMES = ("anomaly-20260101T000000.000Z.wav", "anomaly-20260102T000000.000Z.wav")
LOOP = """import sys, time
sound = open(sys.argv[1], "rb").read()
while sys.stdout.buffer.write(sound):
    sys.stdout.flush()
    time.sleep(float(sys.argv[2]))"""


def write_year_of_history(directory, scorer, clips):
    now, random = time.time(), np.random.default_rng(0)
    with closing(open_database(directory, 0)) as database, begin_transaction(database):
        numbers = [insert_machine(database, f"m{number}") for number in range(MACHINES)]
        hours = range(floor_to_hour(now - SPANS["year"]), floor_to_hour(now), SECONDS_PER_HOUR)
        database.executemany(
            "INSERT INTO hours VALUES (?, ?, 360, 7, 0, ?, 3, 2.5, -30)",
            ((number, hour, random.normal()) for number in numbers for hour in hours),
        )
        times = now - scorer.window_seconds * np.arange(MAX_WINDOWS // MACHINES)[::-1]
        database.executemany(
            "INSERT INTO windows VALUES (?, ?, 'normal', ?, 2.5, -30, NULL)",
            (
                (number, timestamp, random.normal())
                for timestamp in times.tolist()
                for number in numbers
            ),
        )
        details = {"machine_id": scorer.machine_ids[0], "explanation": ("made up",)}
        for week in range(52, 0, -1):
            details["clip"] = str(clips[week % len(clips)])
            timestamp = now - week * SPANS["week"]
            for number in range(MACHINES):
                names = {"machine": f"m{number}", "alarm_id": f"a{number}w{week}"}
                insert_event(database, Event(EventKind.ALARM_RAISED, timestamp, **names, **details))
                insert_event(
                    database, Event(EventKind.ALARM_CLEARED, timestamp + SECONDS_PER_HOUR, **names)
                )


def write_config(directory, model, recording, port):
    scorer, (samples, rate) = Scorer(model, "cpu"), soundfile.read(recording, dtype="int16")
    samples = samples.reshape(len(samples), -1)[:, 0]
    (directory / "sound.pcm").write_bytes(samples.tobytes())
    clips = [directory / name for name in CLIP_NAMES]
    # Dither makes each window unique, as in a real clip. Enrolment skips repeated windows.
    random = np.random.default_rng(0)
    for path in [*clips, get_after_clip_path(clips[0])]:
        dither = random.integers(0, 2, 60 * rate, dtype="int16")
        soundfile.write(path, np.resize(samples, 60 * rate) ^ dither, rate)
    write_year_of_history(directory, scorer, clips)
    (directory / "loop.py").write_text(LOOP)
    seconds = len(samples) / rate
    command = [sys.executable, "-S", f"{directory}/loop.py", f"{directory}/sound.pcm", str(seconds)]
    text = f"model = '{model.absolute()}'\nengine = 'cpu'\nstate_dir = '.'\n[page]\nport = {port}\n"
    for number in range(MACHINES):
        text += f"[[machine]]\nid = '{scorer.machine_ids[0]}'\nname = 'm{number}'\nrate = {rate}\n"
        text += f"command = {command}\nstall_seconds = {seconds + 5}\n"
    (directory / "gateway.toml").write_text(text)
    return directory / "gateway.toml"


def fetch_ms(port, token, path, body=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders = [("Authorization", f"Bearer {token}")]
    started_at = time.perf_counter()
    with opener.open(f"http://127.0.0.1:{port}{path}", body) as response:
        response.read()
    return 1000 * (time.perf_counter() - started_at)


def find_web_process(gateway_pid):
    children = Path(f"/proc/{gateway_pid}/task/{gateway_pid}/children").read_text().split()
    return next(
        pid for pid in children if b"service.web" in Path(f"/proc/{pid}/cmdline").read_bytes()
    )


def read_cpu_ms(pid):
    """Return the CPU time of the process `pid`, including that of its finished threads."""
    clock_id = ctypes.c_int()
    if error_number := ctypes.CDLL(None).clock_getcpuclockid(int(pid), ctypes.byref(clock_id)):
        raise OSError(error_number, f"no CPU clock for the process {pid}")
    return 1000 * time.clock_gettime(clock_id.value)


def print_timings(port, token, web_pid, clip):
    """Return the highest median elapsed time of a view, in ms."""
    views = ["/", "/machine/now?name=m7", *(f"/machine?name=m7&span={span}" for span in SPANS)]
    views += ["/alarms", "/alarms/a7w1", "/alarms/a7w1/alarm.wav", "/alarms/a7w1/false"]
    views += ["/alarms/a7w2/false"]  # With an after-clip.
    others = ["/alarms/a7w1/picture.png", "/alarms.csv", "/history.csv?name=m7&span=year"]
    api_paths = [
        "machines",
        "machines/m7/history?limit=1000",
        "alarms?limit=1000",
        "machines/m7/score",
    ]
    print("| Request | First, ms | Median, ms | Median CPU, ms |\n|---|---|---|---|")
    slowest = 0
    for path in views + others + [f"/api/v1/{path}" for path in api_paths]:
        times, cpu_times = [], []
        for _ in range(REPEATS):
            cpu_before = read_cpu_ms(web_pid)
            times.append(fetch_ms(port, token, path, clip if path.endswith("score") else None))
            cpu_times.append(read_cpu_ms(web_pid) - cpu_before)
        elapsed_ms, cpu_ms = statistics.median(times), statistics.median(cpu_times)
        print(f"| `{path}` | {times[0]:.0f} | {elapsed_ms:.0f} | {cpu_ms:.0f} |", flush=True)
        slowest = max(slowest, elapsed_ms * (path in views))
    return slowest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("recording", type=Path)
    arguments = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory:
        config = write_config(Path(directory), arguments.model, arguments.recording, port)
        token = load_or_create_token(Path(directory))
        argv = [sys.executable, "-m", "asd_edge", "-q", "watch", "--config", config]
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as gateway:
            try:
                while gateway.poll() is None:
                    time.sleep(1)
                    with suppress(OSError):
                        fetch_ms(port, token, "/static/page.css")
                        break
                clip = Path(directory, CLIP_NAMES[0]).read_bytes()
                slowest = print_timings(port, token, find_web_process(gateway.pid), clip)
            finally:
                gateway.terminate()
    if slowest > TARGET_MS:
        sys.exit(f"a view takes {slowest:.0f} ms, and should take under {TARGET_MS}")


if __name__ == "__main__":
    main()

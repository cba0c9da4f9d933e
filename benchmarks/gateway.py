"""What `asd-edge watch` costs, with its history and every output. It needs Linux and mosquitto.

python benchmarks/gateway.py streams MODEL DIRECTORY   # CPU for many live streams
python benchmarks/gateway.py memory MODEL DIRECTORY    # memory over many windows
python benchmarks/gateway.py overload MODEL DIRECTORY  # memory when sources outrun the scoring
python benchmarks/gateway.py feed MODEL DIRECTORY      # `Stream.feed` against `Scorer.score`
python benchmarks/gateway.py history MODEL DIRECTORY   # the size of a year's synthetic history
"""

import argparse
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from collections import Counter
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import soundfile
import soxr

from asd_edge import Scorer, Stream
from asd_edge.audio.file_discovery import find_recordings
from asd_edge.gateway.events import EventKind
from asd_edge.gateway.trend import floor_to_hour
from asd_edge.model_file.encoding import read_model
from asd_edge.service.history import History, database, retention
from asd_edge.service.reports import Event

PACKET_SECONDS = 0.02  # As a camera or a sound card delivers.
WARM_UP_SECONDS = 20


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def run_gateway(model, machines, directory, extra_tables=""):
    """Yield the process, and a running count of its lines by status or event."""
    port = find_free_port()
    config = (
        f'model = {json.dumps(str(model.absolute()))}\nengine = "cpu"\nstate_dir = "state"\n'
        '[clips]\nfolder = "clips"\n'
        f"max_megabytes = 20\n[metrics]\nport = {find_free_port()}\n"
        f'[mqtt]\nhost = "127.0.0.1"\nport = {port}\ntls = false\n{extra_tables}'
    )
    for machine in machines:
        config += "[[machine]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in machine.items())
    (directory / "gateway.toml").write_text(config)
    mosquitto = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
    argv = [sys.executable, "-m", "asd_edge", "-q", "watch", "--config", directory / "gateway.toml"]
    counts = Counter()

    def count_lines():
        for line in map(json.loads, process.stdout):
            counts[line.get("status") or line["event"]] += 1

    with (
        subprocess.Popen([mosquitto, "-p", str(port)], stderr=subprocess.DEVNULL) as broker,
        subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
    ):
        counter = threading.Thread(target=count_lines)
        counter.start()
        try:
            yield process, counts
        finally:
            process.terminate()
            counter.join()
            broker.terminate()


def read_cpu_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def read_resident_megabytes(process):
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 1e6


def load_window(arguments, kind, seconds, number=0):
    clip = find_recordings(arguments.directory / kind)[number]
    samples, rate = soundfile.read(clip, dtype="int16", always_2d=True)
    resampled = soxr.resample(samples[:, 0], rate, arguments.rate)
    return np.resize(resampled, round(seconds * arguments.rate)).astype("<i2")


def load_two_windows(arguments, kind, seconds):
    """Return two different windows. A single looped one would be detected as stuck."""
    return [load_window(arguments, kind, seconds, number) for number in range(2)]


def read_written_bytes(process):
    text = Path(f"/proc/{process.pid}/io").read_text()
    return int(dict(line.split(": ") for line in text.splitlines())["write_bytes"])


def create_streams(arguments, window_seconds, directory):
    """Return the machines' tables, and a function that feeds their pipes in real time."""
    window = np.concatenate(load_two_windows(arguments, "normal", window_seconds))
    pipes = [directory / f"pipe{number}" for number in range(arguments.streams)]
    for pipe in pipes:
        os.mkfifo(pipe)
    common = {"id": arguments.directory.name, "rate": arguments.rate}
    machines = [common | {"name": pipe.name, "command": ["cat", str(pipe)]} for pipe in pipes]
    packets = np.array_split(window, round(len(window) / arguments.rate / PACKET_SECONDS))

    def write_packets():
        files = [pipe.open("wb", buffering=0) for pipe in pipes]
        started_at = time.monotonic()
        with suppress(BrokenPipeError):
            for number in range(sys.maxsize):
                time.sleep(max(0, started_at + number * PACKET_SECONDS - time.monotonic()))
                for file in files:
                    file.write(packets[number % len(packets)].tobytes())

    return machines, write_packets


def measure_streams(arguments, window_seconds, directory):
    machines, write_packets = create_streams(arguments, window_seconds, directory)
    with run_gateway(arguments.model, machines, directory) as (process, counts):
        threading.Thread(target=write_packets, daemon=True).start()
        time.sleep(WARM_UP_SECONDS)
        cpu_before, counts_before = read_cpu_seconds(process), counts.copy()
        written_before = read_written_bytes(process)
        time.sleep(arguments.seconds)
        written = (read_written_bytes(process) - written_before) / arguments.seconds * 86_400
        cpu_fraction = (read_cpu_seconds(process) - cpu_before) / arguments.seconds
        print(f"{len(machines)} streams at {arguments.rate} Hz for {arguments.seconds} s")
        print(f"{cpu_fraction:.1%} of one core, {read_resident_megabytes(process):.0f} MB resident")
        print(f"{written / 1e6:.0f} MB written a day, at this rate")
        print(dict(counts - counts_before))


def measure_memory(arguments, window_seconds, directory):
    # A fault now and then, so that alarms, events and clips take part.
    normal = load_two_windows(arguments, "normal", window_seconds)
    faulty = load_two_windows(arguments, "abnormal", window_seconds)
    machine = {"id": arguments.directory.name, "source": "-", "rate": arguments.rate}
    with run_gateway(arguments.model, [machine], directory) as (process, counts):
        for number in range(1, arguments.windows + 1):
            process.stdin.write((faulty if number % 100 < 15 else normal)[number % 2].tobytes())
            if number % (arguments.windows // 10) == 0:
                print(f"{number} windows: {read_resident_megabytes(process):.1f} MB", flush=True)
        process.stdin.close()
        process.wait()
    print(dict(counts))


def measure_overload(arguments, window_seconds, directory):
    """Each source writes two windows, then as fast as it can for `--seconds`, then nothing."""
    pcm, flag = directory / "pcm", directory / "overload"
    np.concatenate(load_two_windows(arguments, "normal", window_seconds)).tofile(pcm)
    script = 'cat "$1"; while sleep 1; do while [ -e "$2" ]; do cat "$1"; done; done'
    common = {"id": arguments.directory.name, "rate": arguments.rate, "stall_seconds": 3600}
    machines = [
        common | {"name": name, "command": ["sh", "-c", script, name, str(pcm), str(flag)]}
        for name in map(str, range(arguments.streams))
    ]
    with run_gateway(arguments.model, machines, directory) as (process, counts):
        time.sleep(WARM_UP_SECONDS)
        print(f"before: {read_resident_megabytes(process):.0f} MB", flush=True)
        flag.touch()
        peak_megabytes, deadline = 0, time.monotonic() + arguments.seconds
        while time.monotonic() < deadline:
            peak_megabytes = max(peak_megabytes, read_resident_megabytes(process))
            time.sleep(0.1)
        flag.unlink()
        print(f"peak: {peak_megabytes:.0f} MB", flush=True)
        previous_counts = None
        while counts != previous_counts:
            previous_counts = counts.copy()
            time.sleep(WARM_UP_SECONDS)
        print(f"after: {read_resident_megabytes(process):.0f} MB", dict(counts))


def measure_feed(arguments, window_seconds, directory):
    scorer, name = Scorer(arguments.model, "cpu", threads=1), arguments.directory.name
    windows = load_two_windows(arguments, "normal", window_seconds)
    arrays = np.array_split(np.concatenate(windows), round(2 * window_seconds / PACKET_SECONDS))

    def make_feed_call(packets):
        stream = Stream(scorer, name, sample_rate=arguments.rate)
        return lambda: [stream.feed(packet) for packet in packets]

    calls = {
        "score": lambda: [scorer.score(w, name, sample_rate=arguments.rate) for w in windows],
        "feed, bytes": make_feed_call([packet.tobytes() for packet in arrays]),
        "feed, arrays": make_feed_call(arrays),
    }
    seconds = {label: [] for label in calls}
    for _ in range(200):
        for label, call in calls.items():
            seconds[label].append(timeit.timeit(call, number=1, timer=time.process_time))
    for label, timings in seconds.items():
        ratio = np.median(timings) / np.median(seconds["score"])
        print(f"{label}: {np.median(timings) * 500:.2f} ms of CPU a window, {ratio:.2f}x")


def measure_history(arguments, window_seconds, directory):
    """The tables as full as a year leaves them, with an alarm each day for every machine."""
    machines, now, rng = range(1, arguments.streams + 1), time.time(), np.random.default_rng(0)
    phrases = ("12.3 dB louder at 3000 Hz (2500 to 3500 Hz), throughout",) * 3
    alarm = {"machine_id": "id_00", "path": "alsa:plughw:1,0", "start": 0.1, "score": np.pi}
    alarm |= {"threshold": np.e, "explanation": phrases, "message": "; ".join(phrases)}
    with (
        closing(database.open_database(directory, 1)) as connection,
        database.begin_transaction(connection),
    ):
        connection.executemany(
            "INSERT INTO machines (number, name) VALUES (?, ?)", [(n, f"m{n}") for n in machines]
        )
        ages = np.arange(retention.MAX_WINDOWS)[::-1] * window_seconds / len(machines)
        connection.executemany(
            "INSERT INTO windows VALUES (?, ?, 'normal', ?, 3.1, -20.1, 1450.5)",
            zip(itertools.cycle(machines), now - ages, rng.normal(size=len(ages))),
        )
        hours = range(floor_to_hour(now) - 365 * 86_400, floor_to_hour(now), 3600)
        connection.executemany(
            "INSERT INTO hours VALUES (?, ?, 360, 7, 0, 0.1, 3.3, 3.1, -20.1)",
            ((machine, hour) for hour in hours for machine in machines),
        )
        for number in range(retention.MAX_EVENTS):
            kind = (
                EventKind.ALARM_RAISED if number < 365 * len(machines) else EventKind.WARNING_RAISED
            )
            names = {"machine": f"m{machines[number % len(machines)]}", "alarm_id": str(number)}
            database.insert_event(connection, Event(kind, now, **names, **alarm))
    print(f"{(directory / database.FILE_NAME).stat().st_size / 1e6:.0f} MB")
    for days in (1 / 24, 1, 7, 365):
        started_at = time.process_time()
        points = History(directory).series("m1", now - days * 86_400, now)
        milliseconds = (time.process_time() - started_at) * 1000
        print(f"{days:.3g} days: {len(points)} points in {milliseconds:.0f} ms of CPU")


def main():
    measures = {
        "streams": measure_streams,
        "memory": measure_memory,
        "overload": measure_overload,
        "feed": measure_feed,
        "history": measure_history,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=measures)
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "directory", type=Path, help="<id>, whose first clips in normal/ and abnormal/ are looped."
    )
    parser.add_argument("--rate", type=int, default=16_000)
    parser.add_argument("--streams", type=int, default=40)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--windows", type=int, default=100_000)
    arguments = parser.parse_args()
    window_seconds = read_model(arguments.model).spec.window_seconds
    with tempfile.TemporaryDirectory() as directory:
        measures[arguments.measure](arguments, window_seconds, Path(directory))


if __name__ == "__main__":
    main()

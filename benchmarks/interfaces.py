"""Time and memory of each user-facing interface, on small and large input. Linux only.

Targets: `--help` under 0.15 s; one clip under 0.5 s and 120 MB; `Stream.feed` within 2x and 10,000
files within 1.5x of the inference time; two threads 1.7x of one; constant memory on long input.
commissioning.py times `learn` and `check`, page.py the history, and c_library.py the C library.
"""

import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
import soxr
from prepare import prepare_compact_model
from timing import describe_hardware, format_markdown_table, time_interleaved

from asd_edge import Scorer, Stream
from asd_edge.datasets.synthetic import synthesize_audio, write_fleet
from asd_edge.parallel import count_usable_cores

CLIP = synthesize_audio("pump/id_00", clip_index=100)
# The child reports its peak memory itself, since getrusage would include this process's.
_LAUNCHER_SCRIPT = """
import atexit, sys
status = open("/proc/self/status")
atexit.register(lambda: print(*(line for line in status if "VmHWM" in line), file=sys.stderr))
from asd_edge.cli import main
main()
"""


def measure_command(*argv, run_count=1, cwd=None):
    """Return the median wall time in seconds, and the peak RSS in MB, of `asd-edge *argv`."""
    seconds = []
    for _ in range(run_count):
        start = time.perf_counter()
        process = subprocess.run(
            [sys.executable, "-c", _LAUNCHER_SCRIPT, *map(str, argv)],
            stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, cwd=cwd,
        )  # fmt: skip
        seconds.append(time.perf_counter() - start)
        if process.returncode:
            sys.exit(process.stderr)
    return statistics.median(seconds), int(process.stderr.split()[-2]) * 1024 / 1e6


def make_score_call(scorer, clip=CLIP, sample_rate=16_000):
    return lambda: scorer.score(clip, "id_00", sample_rate=sample_rate)


def measure_library_calls(model, directory):
    scorer = Scorer(model, "cpu")
    stream = Stream(scorer, "id_00", sample_rate=16_000)
    packets = [packet.tobytes() for packet in np.split((CLIP * 32768).astype(np.int16), 500)]
    ms = time_interleaved(
        {
            "array": make_score_call(scorer),
            "48 kHz": make_score_call(scorer, soxr.resample(CLIP, 16_000, 48_000), 48_000),
            "file": make_score_call(scorer, directory / "clip.wav"),
            "batch": lambda: scorer.score_batch([CLIP] * 64, "id_00", sample_rate=16_000),
            "stream": lambda: [stream.feed(packet) for packet in packets],
        }
    )
    yield ["`Scorer.score`, an array", f"{ms['array']:.2f} ms"]
    yield ["`Scorer.score`, a WAV file", f"{ms['file']:.2f} ms"]
    yield ["`Scorer.score_batch`, 64 arrays", f"{ms['batch'] / 64:.2f} ms a clip"]
    yield ["`Stream.feed`, packets of 20 ms", f"{ms['stream']:.2f} ms a window"]
    resampling_ms = ms["48 kHz"] - ms["array"]
    measured = f"{resampling_ms:.2f} ms, {resampling_ms / ms['array']:.2f}x the inference time"
    yield ["Resampling from 48 kHz", measured]


def measure_threading(model):
    score = make_score_call(Scorer(model, "cpu"))
    with ThreadPoolExecutor(2) as pool:

        def make_threaded_call(thread_count):
            return lambda: list(
                pool.map(lambda _: [score() for _ in range(100)], range(thread_count))
            )

        ms = time_interleaved({1: make_threaded_call(1), 2: make_threaded_call(2)})
    yield ["Two threads sharing a `Scorer`", f"{2 * ms[1] / ms[2]:.2f}x of one"]

    threaded_scorer = Scorer(model, "cpu", threads=2)
    make_score_call(threaded_scorer)()
    cpu_start = time.process_time()
    time.sleep(2)
    yield ["An idle `Scorer`", f"{(time.process_time() - cpu_start) / 2:.2%} of a core"]


def measure_many_files(model, directory, file_count):
    """Return the table row for `score` on `file_count` files.

    The inference time is that of single-threaded `Scorer.score`, divided by the core count.
    """
    (directory / str(file_count)).mkdir()
    for index in range(file_count):
        os.link(directory / "clip.wav", directory / f"{file_count}/{index}.wav")
    score, runs = make_score_call(Scorer(model, "cpu")), []
    for _ in range(3):
        clip_seconds = time_interleaved({"score": score})["score"] / 1000
        inference_seconds = clip_seconds * file_count / count_usable_cores()
        seconds, peak_mb = measure_command(
            "score", model, file_count, "--id", "id_00", cwd=directory
        )
        runs.append((seconds / inference_seconds, seconds, peak_mb))
    ratio, seconds, peak_mb = statistics.median_low(runs)
    measured = f"{seconds:.2f} s, {peak_mb:.0f} MB; {ratio:.2f}x the inference time"
    return [f"`score`, {file_count:,} WAV files", measured]


def measure_commands(model, directory):
    def measure_row(label, *argv, run_count=1):
        seconds, peak_mb = measure_command(*argv, run_count=run_count, cwd=directory)
        return [label, f"{seconds:.2f} s, {peak_mb:.0f} MB"]

    def build_score_argv(path):
        return "score", model, path, "--id", "id_00"

    yield measure_row("`asd-edge --help`", "--help", run_count=9)
    yield measure_row("`score`, one clip", *build_score_argv("clip.wav"), run_count=9)
    yield measure_many_files(model, directory, 1000)
    yield measure_many_files(model, directory, 10_000)
    rng = np.random.default_rng(0)
    for hours in (1, 8):
        with soundfile.SoundFile(directory / "long.wav", "w", 16_000, 1) as file:
            for _ in range(hours * 360):
                # Add noise: a repeated window would be `stuck`, and enrolled only once.
                file.write(CLIP + 0.01 * rng.standard_normal(len(CLIP), np.float32))
        yield measure_row(
            f"`score`, an anomalous recording of {hours} h", *build_score_argv("long.wav")
        )
        shutil.copyfile(model, directory / "enrolled.onnx")
        yield measure_row(
            f"`enroll`, {hours} h", "enroll", "enrolled.onnx", "--id", "new", "long.wav"
        )

    yield measure_row(
        "`explain`, one clip", "explain", model, "clip.wav", "--id", "id_00", run_count=3
    )
    yield measure_row("`explain`, 8 h", "explain", model, "long.wav", "--id", "id_00")
    yield measure_row(
        "`replay`, one clip", "replay", model, "clip.wav", "--id", "id_00", run_count=3
    )
    yield measure_row("`replay`, 8 h", "replay", model, "long.wav", "--id", "id_00")

    write_fleet(
        directory / "fleet",
        machine_types=("a", "b", "c", "d"),
        machine_count=4,
        training_clip_count=10,
        test_clip_count=0,
    )
    yield measure_row("`train`, 16 machines of 100 s", "train", "--data", "fleet")
    yield measure_row("`export`", "export", "--machine", "a")
    yield measure_row("`enroll`, 100 s", "enroll", "a.onnx", "--id", "new", "fleet/b/id_00")
    write_fleet(
        directory / "tests",
        machine_types=("a",),
        machine_count=4,
        training_clip_count=10,
        test_clip_count=25,
    )
    yield measure_row("`evaluate`, 200 clips", "evaluate", "a.onnx", "tests")


def main():
    model = prepare_compact_model(__doc__).resolve()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        soundfile.write(directory / "clip.wav", CLIP, 16_000)
        print(describe_hardware(), end="\n\n")
        print(format_markdown_table(["Interface", "Measured"], []), end="")
        rows = itertools.chain(
            measure_library_calls(model, directory),
            measure_threading(model),
            measure_commands(model, directory),
        )
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()

"""The C library's CPU time against Python's, on one ONNX Runtime. Run `make c-release` first."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import soxr
from prepare import prepare_compact_model
from timing import describe_hardware, format_markdown_table

from asd_edge import Scorer, Stream
from asd_edge.datasets.synthetic import synthesize_audio
from asd_edge.engines.sessions import import_onnxruntime

PROGRAM = Path(__file__).parents[1] / "build/c/release/tests/stream_script"
ROUNDS, PASSES = 15, 30


def measure_python_ms(call):
    start = time.process_time()
    for _ in range(PASSES):
        call()
    return 1000 * (time.process_time() - start) / PASSES


def measure_c_and_python(model, path, rate, chunk_frames, fault=None):
    """Return the median CPU ms per window in C and in Python, measured alternately.

    A `chunk_frames` of 0 scores a clip instead of a stream. A `fault` makes the window anomalous,
    which adds the search for signal defects.
    """
    scorer = Scorer(model, "cpu")
    audio = synthesize_audio("pump/id_00", 100, scorer.window_seconds, fault)
    samples = (soxr.resample(audio, 16_000, rate) * 32767).astype(np.int16)
    samples.tofile(path)
    stream = Stream(scorer, "id_00", sample_rate=rate)
    packets = [
        part.tobytes()
        for part in np.split(samples, len(samples) // chunk_frames if chunk_frames else 1)
    ]

    def call():
        if chunk_frames:
            return [stream.feed(packet) for packet in packets]
        return scorer.score(samples, "id_00", sample_rate=rate)

    library = next(Path(import_onnxruntime().__path__[0]).rglob("libonnxruntime.so.*"))
    environment = os.environ | {"ASD_EDGE_ONNXRUNTIME": str(library)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(PROGRAM, env=environment, **pipes) as process:
        print(f'open "{model}" id_00 {rate} 1 -1 120 60 60', file=process.stdin)
        timings = []
        for _ in range(ROUNDS):
            print(f'time "{path}" {chunk_frames} {PASSES}', file=process.stdin, flush=True)
            timings.append((float(process.stdout.readline()), measure_python_ms(call)))
    return [f"{statistics.median(times):.2f}" for times in zip(*timings, strict=True)]


def main():
    model = prepare_compact_model(__doc__)
    model_rate = Scorer(model, "cpu").sample_rate
    cases = {f"`score`, {model_rate / 1000:g} kHz": (model_rate, 0)}
    cases["`score`, an anomalous clip"] = model_rate, 0, "rub"
    for rate in model_rate, 44_100, 48_000:
        cases[f"`Stream`, 10 ms chunks at {rate / 1000:g} kHz"] = rate, rate // 100
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "window.s16")
        rows = [[name, *measure_c_and_python(model, path, *case)] for name, case in cases.items()]
    print(
        describe_hardware()
        + "\n\n"
        + format_markdown_table(["CPU ms a window", "C", "Python"], rows)
    )


if __name__ == "__main__":
    main()

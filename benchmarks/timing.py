"""Timing and reporting for every benchmark."""

import platform
import statistics
import time

from asd_edge.engines.sessions import import_onnxruntime
from asd_edge.parallel import count_usable_cores
from asd_edge.runtime.bench import get_cpu_name


def measure_median_seconds(call, seconds):
    """Return the median seconds of `call`, repeated for `seconds` and at least once."""
    times = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_interleaved(calls, rounds=15, seconds_per_turn=0.1):
    """Return {name: median ms} for `calls`, interleaved so that system load affects all equally."""
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            times[name].append(measure_median_seconds(call, seconds_per_turn))
    return {name: 1000 * statistics.median(turns) for name, turns in times.items()}


def describe_hardware():
    return (
        f"{get_cpu_name()}, {count_usable_cores()} cores; Python {platform.python_version()}, "
        f"ONNX Runtime {import_onnxruntime().__version__}"
    )


def format_markdown_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + "\n"

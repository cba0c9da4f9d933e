"""Python's output for each query in reference_vectors.txt. Run this script to update that file."""

from pathlib import Path

import numpy as np

from asd_edge.engines import loader, providers
from asd_edge.gateway.alarms import AlarmRule, AlarmStateMachine
from asd_edge.gateway.run_tracker import PauseStatus
from asd_edge.gateway.speed_tracker import SpeedTracker
from asd_edge.model_file import onnx_container
from asd_edge.runtime.results import decode_status
from asd_edge.status import Status

VECTORS_PATH = Path(__file__).with_suffix(".txt")
STATUSES = {status.value: status for status in (*Status, *PauseStatus)}


def format_numbers(*values):
    return " ".join(f"{value:.9g}" for value in values)


class QueryEvaluator:
    """Evaluates queries in order, keeping the alarm state and the speed between them."""

    def __init__(self):
        self.speed_tracker = SpeedTracker()

    def evaluate_query(self, query):
        match query.split():
            case "status", code:
                return ": ".join(filter(None, decode_status(float(code), level_db=-30, peak=0.1)))
            case ["operators"]:
                return " ".join(sorted(onnx_container.PORTABLE_OPERATORS, key=str.lower))
            case ["engines"]:
                return ", ".join(["auto", *loader.ENGINES])
            case "provider", "options", release:
                version = tuple(map(int, release.split(".")))
                _, tensorrt = providers.build_tensorrt_provider(version, 0, {}, 1, Path(), Path())
                return " ".join(sorted({*providers.build_cuda_provider(version, 0)[1], *tensorrt}))
            case "default", "rule":
                return format_numbers(AlarmRule().raise_seconds, AlarmRule().clear_seconds)
            case "rule", window_seconds, raise_seconds, clear_seconds:
                rule = AlarmRule(
                    raise_seconds=float(raise_seconds), clear_seconds=float(clear_seconds)
                )
                self.alarms, self.seconds = AlarmStateMachine(rule), float(window_seconds)
                return "ok"
            case "speed", *arguments:
                return self.evaluate_speed_query(arguments)
            case ["clear"]:
                self.alarms.clear()
                return "ok"
            case "windows", count, status, *scores:
                return self.update_alarms(
                    int(count), STATUSES[status], *np.float32(scores).tolist()
                )
        raise ValueError(f"unknown query: {query}")

    def evaluate_speed_query(self, arguments):
        match arguments:
            case "of", "window", "to", end, *flags:
                speed = self.speed_tracker.end_window(float(end), "overlapping" in flags)
                return format_numbers(*speed) if speed else "unknown"
            case speed, "from", time:
                self.speed_tracker.set_speed(None if speed == "nan" else float(speed), float(time))
            case "time", "reset":
                self.speed_tracker.reset_time()
        return "ok"

    def update_alarms(self, count, status, score, threshold):
        events = [
            f"{event}@{number} "
            for number in range(1, count + 1)
            for event in self.alarms.update(status, score, threshold, self.seconds)
        ]
        state = self.alarms.state
        return "".join(events) + format_numbers(
            state.evidence,
            state.calm,
            state.sensor_trouble_seconds,
            state.unheard_seconds,
            state.recurrence_seconds,
            state.recurrence_recovery_seconds,
        )


def generate_vector_lines():
    evaluator = QueryEvaluator()
    for line in VECTORS_PATH.read_text().splitlines():
        query = line.partition(" -> ")[0]
        is_query = line and not line.startswith("#")
        yield f"{query} -> {evaluator.evaluate_query(query)}" if is_query else line


if __name__ == "__main__":
    VECTORS_PATH.write_text("\n".join([*generate_vector_lines(), ""]))

"""Run every GPU benchmark and test in a fixed time, and write report.md as the results come.

It uses no network. With no torch on this machine, run prepare.py on another and copy its directory
here. `--engine cpu` rehearses every step with no GPU.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gpu_graph import count_cuda_work
from gpu_workers import PLAIN_PROVIDERS, Worker, WorkerError
from prepare import DEFAULT_MODEL_DIRECTORY, prepare_models
from timing import describe_hardware, format_markdown_table

from asd_edge.engines.availability import describe_engines
from asd_edge.model_file.encoding import read_model
from asd_edge.storage import write_atomically

TARGET_RATIO, TARGET_MILLISECONDS = 2, 0.3
# So that one slow engine build leaves time for the steps after it.
MAX_STEP_FRACTION = 0.35
TURN_SECONDS, IDLE_REPEATS = 0.1, 3
GPU_TESTS = Path(__file__).parents[1] / "tests/engines/test_gpu.py"
TESTS = "tests"
# Name: (whether TF32 is allowed, the method of `Contenders` that adds it).
BASELINES = {
    "Plain export, TF32 off": (False, "add_plain_export"),
    "Plain export, defaults": (True, "add_plain_export"),
    "Eager PyTorch": (True, "add_eager_pytorch"),
}
HEADER = [
    "Model", "Engine", "Batch", "Ours, ms", "Baseline network", *BASELINES, "Ratio to the best",
    "Target", "Load, s", "Score difference from the CPU", "Execution path",
]  # fmt: skip


class Comparison(NamedTuple):
    models: tuple[str, ...]
    baseline_run: str
    """The run of prepare.py whose weights the baselines take."""
    batch_sizes: tuple[int, ...]
    has_idle_case: bool = False
    engine: str = ""

    def __str__(self):
        return f"{', '.join(self.models)} on {self.engine}, against {self.baseline_run}"


def plan_steps(engines, large_batch):
    """Return the steps, the most important first."""

    def repeat_for_engines(*fields):
        return [Comparison(*fields)._replace(engine=engine) for engine in engines]

    return [
        *repeat_for_engines(("compact",), "compact", (1, large_batch), True),
        TESTS,
        *repeat_for_engines(("compact",), "hop512", (1, large_batch)),
        *repeat_for_engines(("slider", "slider-fp16", "slider-int8"), "slider", (1,)),
    ]


@dataclass
class Report:
    path: Path
    preamble: list
    failures: dict
    """Why each step or contender has no result."""
    rows: list = field(default_factory=list)
    test_output: str = ""

    def write(self):
        missing = "\n".join(f"- {step}: {reason}" for step, reason in self.failures.items())
        sections = [
            *self.preamble,
            f"## Speed\n\n{format_markdown_table(HEADER, self.rows)}",
            f"## Not measured\n\n{missing or 'Nothing.'}",
            f"## Tests\n\n```\n{self.test_output}\n```\n",
        ]
        write_atomically(self.path, "\n\n".join(sections).encode())


def run_comparison(comparison, arguments, timeout_seconds, report):
    """Add a row to `report` for each model and batch size. The contenders take turns."""
    deadline = time.monotonic() + timeout_seconds
    setup = arguments.models, comparison.engine, max(comparison.batch_sizes)
    with (
        closing(Worker(deadline, False, *setup)) as exact_worker,
        closing(Worker(deadline, True, *setup)) as default_worker,
    ):
        requests = {
            model: (exact_worker, "add_scorer", model, arguments.out / "engines")
            for model in comparison.models
        } | {
            name: (default_worker if allows_tf32 else exact_worker, add, comparison.baseline_run)
            for name, (allows_tf32, add) in BASELINES.items()
        }
        workers, load_seconds = {}, {}
        for name, (worker, method, *values) in requests.items():
            try:
                load_seconds[name] = worker.request(method, name, *values)
                for size in comparison.batch_sizes:  # A first run plans, builds or captures.
                    worker.request("time_call", name, size, 0)
                workers[name] = worker
            except WorkerError as error:
                report.failures[f"{name}, in {comparison}"] = str(error)

        def add_rows(size, milliseconds, idle_label=""):
            for model in filter(workers.get, comparison.models):
                path, difference = exact_worker.request("describe_scorer", model, model, size)
                report.rows.append(
                    [
                        *(model, comparison.engine, f"{size}{idle_label}"),
                        *format_times(model, comparison, size, milliseconds, not idle_label),
                        *(f"{load_seconds[model]:.1f}", f"{difference:.2g}", path),
                    ]
                )

        for size in comparison.batch_sizes:
            add_rows(size, time_contenders(workers, size, arguments.rounds, TURN_SECONDS, 0))
        if comparison.has_idle_case:
            repeats, idle_seconds = min(arguments.rounds, IDLE_REPEATS), arguments.idle_seconds
            # TF32 does not change the time to wake up, so one plain export will do.
            subset = {name: worker for name, worker in workers.items() if "TF32" not in name}
            milliseconds = time_contenders(subset, 1, repeats, 0, idle_seconds)
            add_rows(1, milliseconds, f", after {idle_seconds:g} s idle")


def time_contenders(workers, batch_size, rounds, turn_seconds, idle_seconds):
    """Return each contender's median milliseconds over `rounds` turns."""
    times = {name: [] for name in workers}
    for _ in range(rounds):
        for name, worker in workers.items():
            time.sleep(idle_seconds)
            times[name].append(worker.request("time_call", name, batch_size, turn_seconds))
    return {name: statistics.median(values) for name, values in times.items()}


def format_times(model, comparison, batch_size, milliseconds, is_warm):
    """Return the cells from `Ours, ms` to `Target`."""
    ours = milliseconds[model]
    best = min((milliseconds[name] for name in BASELINES if name in milliseconds), default=None)
    verdicts = {}
    if model == "compact" and comparison.engine != "cpu" and is_warm:
        if best:
            verdicts[f"{TARGET_RATIO}x"] = best / ours >= TARGET_RATIO
        if batch_size == 1:
            verdicts[f"{TARGET_MILLISECONDS} ms"] = ours < TARGET_MILLISECONDS
    return [
        f"{ours:.3g}",
        comparison.baseline_run,
        *(f"{milliseconds[name]:.3g}" if name in milliseconds else "" for name in BASELINES),
        f"{best / ours:.2f}x" if best else "",
        "; ".join(f"{name}, {'met' if is_met else 'missed'}" for name, is_met in verdicts.items()),
    ]


def run_tests(engines, models_directory, timeout_seconds, report):
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", GPU_TESTS]
    environment = os.environ | {
        "ASD_EDGE_TEST_ENGINES": " ".join(engines),
        "ASD_EDGE_TEST_MODELS": str(models_directory.resolve()),
    }
    try:
        process = subprocess.run(
            command, capture_output=True, env=environment, timeout=timeout_seconds
        )
    except subprocess.TimeoutExpired as error:
        report.test_output = (error.stdout or b"").decode()
        raise WorkerError("timed out") from None
    report.test_output = (process.stdout + process.stderr).decode()
    if process.returncode:
        raise WorkerError("they did not pass")


def build_preamble(engines, engine_facts, models_directory):
    work = count_cuda_work(read_model(models_directory / "compact.onnx").graph)
    return [
        "# GPU report" + (": a rehearsal on the CPU" if engines == ["cpu"] else ""),
        describe_hardware(),
        "\n".join(f"- {name}: {facts}" for name, facts in engine_facts.items()),
        f"Counted from its graph, one clip of `compact` on CUDA costs at least {work}.",
    ]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=PLAIN_PROVIDERS, help="default: trt and cuda")
    parser.add_argument(
        "--models", type=Path, default=DEFAULT_MODEL_DIRECTORY, help="made if missing"
    )
    parser.add_argument("--out", type=Path, default=Path("gpu-report"))
    parser.add_argument("--seconds", type=float, default=900, help="once the models are made")
    parser.add_argument("--batch", type=int, default=64, help="the size timed beside 1")
    parser.add_argument("--rounds", type=int, default=7, help="of each timing")
    parser.add_argument("--idle-seconds", type=float, default=10, help="before an idle call")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    engine_facts = describe_engines()
    requested = [arguments.engine] if arguments.engine else ["trt", "cuda"]
    engines = [name for name in requested if engine_facts[name]["works"]]
    if not engines:
        sys.exit(f"{engine_facts[requested[-1]]['reason']} To rehearse, pass --engine cpu.")
    prepare_models(arguments.models)
    deadline = time.monotonic() + arguments.seconds

    steps = plan_steps(engines, arguments.batch)
    arguments.out.mkdir(parents=True, exist_ok=True)
    preamble = build_preamble(engines, engine_facts, arguments.models)
    report = Report(arguments.out / "report.md", preamble, dict.fromkeys(steps, "not reached"))
    report.write()
    for step in steps:
        timeout_seconds = min(deadline - time.monotonic(), MAX_STEP_FRACTION * arguments.seconds)
        if timeout_seconds <= 0:
            break
        print(step, file=sys.stderr)
        del report.failures[step]
        try:
            if step == TESTS:
                run_tests(engines, arguments.models, timeout_seconds, report)
            else:
                run_comparison(step, arguments, timeout_seconds, report)
        except WorkerError as error:
            report.failures[step] = str(error)
        report.write()
    print(report.path)
    sys.exit(1 if report.failures else 0)


if __name__ == "__main__":
    main()

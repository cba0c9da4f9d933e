"""`asd-edge bench`."""

import dataclasses
from pathlib import Path
from typing import Any

import click

from asd_edge import limits
from asd_edge.cli import options
from asd_edge.cli.output import print_fields, print_json, print_table


@click.command()
@click.argument("model", required=False, type=options.PATH)
@options.engine
@options.threads
@click.option(
    "--batch",
    "batch_sizes",
    type=click.IntRange(1, limits.MAX_ENGINE_BATCH),
    multiple=True,
    default=(1, 4, 16),
    show_default=True,
    help="A batch size to measure. Repeatable.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=2,
    show_default=True,
    help="Duration of each latency and throughput measurement.",
)
@click.option(
    "--cuda-graph/--no-cuda-graph",
    default=True,
    show_default=True,
    help="On a GPU, capture and replay a CUDA graph for each batch size.",
)
@options.as_json
@options.work_dir
def bench(
    model: Path | None,
    engine: str,
    threads: int | None,
    batch_sizes: tuple[int, ...],
    seconds: float,
    cuda_graph: bool,
    as_json: bool,
    work_dir: Path,
) -> None:
    """Measure latency and throughput on each available engine.

    MODEL defaults to the most recent export.
    """
    from asd_edge.engines.nvidia import is_gpu_expected
    from asd_edge.runtime.bench import run_benchmark
    from asd_edge.workspace import Workspace

    model_path = model or Workspace(work_dir).get_last_export_path()
    report = dataclasses.asdict(
        run_benchmark(model_path, engine, threads, batch_sizes, seconds, cuda_graph)
    )
    if as_json:
        print_json(report)
        return
    timings, skip_reasons = report.pop("engines"), report.pop("engine_notes")
    notes = {
        f"why not {name}": reason for name, reason in skip_reasons.items() if is_gpu_expected()
    }
    execution_paths = report.pop("execution_paths")
    if report["engine"] != "cpu":
        notes = {f"path at batch {size}": name for size, name in execution_paths.items()} | notes
    report["clips_per_second"] = {
        f"batch {size}:": rate for size, rate in report["clips_per_second"].items()
    }
    print_fields({name.replace("_", " "): value for name, value in report.items()} | notes)
    if len(timings) > 1:
        click.echo()
        _print_engine_comparison(timings)


def _print_engine_comparison(timings: dict[str, dict[str, Any]]) -> None:
    batch_sizes = next(iter(timings.values()))["clips_per_second"]
    header = ["engine", "load ms", "p50 ms", *(f"clips/s at batch {size}" for size in batch_sizes)]
    rows = (
        [name, timing["load_ms"], timing["latency_ms"]["p50"], *timing["clips_per_second"].values()]
        for name, timing in timings.items()
    )
    print_table(header, rows)

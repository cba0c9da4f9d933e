"""`asd-edge score`."""

import csv
import itertools
import json
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from asd_edge.audio.tables.options import TableOptions
from asd_edge.cli import options
from asd_edge.cli.output import format_cell
from asd_edge.errors import AudioError
from asd_edge.status import Status
from asd_edge.text import escape_csv_cell

if TYPE_CHECKING:
    from asd_edge import Scorer

_COLUMNS = (
    "path",
    "machine_id",
    "score",
    "threshold",
    "status",
    "start",
    "message",
    "model_version",
)
_log = logging.getLogger(__name__)


@click.command()
@click.argument("model", type=options.PATH)
@click.argument("paths", nargs=-1, required=True, type=options.PATH)
@click.option("--id", "machine_id", help="The machine ID. Default: inferred from directory names.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "jsonl"]),
    default="table",
    show_default=True,
    help="The output format.",
)
@click.option(
    "--windows", is_flag=True, help="Print one row per window. Always on for recordings over 60 s."
)
@options.speed
@options.engine
@options.threads
@options.channel
@options.table
def score(
    model: Path,
    paths: tuple[Path, ...],
    machine_id: str | None,
    output_format: str,
    windows: bool,
    speed: float | None,
    engine: str,
    threads: int | None,
    channel: int | None,
    table: TableOptions,
) -> None:
    """Score audio files and directories.

    Exits with 1 if any recording gets no verdict.
    """
    from asd_edge import Scorer
    from asd_edge.datasets.machine_directories import match_recordings
    from asd_edge.datasets.speeds import resolve_speeds
    from asd_edge.gateway.similar_machine import SwapAnnotator
    from asd_edge.model_file.versions import compute_model_version
    from asd_edge.runtime.file_scoring import score_files

    # With several files, one thread per file is faster than several threads on each file.
    is_one_file = len(paths) == 1 and not os.path.isdir(paths[0])
    scorer = Scorer(model, engine, threads if is_one_file else 1, channel=channel, table=table)
    if engine == "auto":
        log_engine_choice(scorer)
    machine_type = scorer.model.spec.machine_type
    machine_ids = scorer.model.accepted_ids if machine_id else scorer.model.sensor_ids
    jobs, errors = match_recordings(paths, machine_ids, machine_type, machine_id)
    error_rows = [
        (source, scorer.build_error_result(source_id, AudioError(error)))
        for source, source_id, error in errors
    ]
    if speed is not None and not scorer.model.speed_ranges:
        _log.warning("--speed has no effect, since the model was learnt without speeds")
    speeds = resolve_speeds([file for file, _ in jobs], scorer.model, speed)
    rows = itertools.chain(error_rows, score_files(scorer, jobs, threads, windows, speeds))
    id_width = max((len(scorer.model.expand_axes(name)[0]) for _, name in jobs), default=0)
    status_width = len(
        Status.SPEED_OUT_OF_RANGE if scorer.model.speed_ranges else Status.NARROWBAND
    )
    write_row, all_have_verdict = _create_row_writer(output_format, status_width, id_width), True
    model_version, annotator = compute_model_version(scorer.model), SwapAnnotator(scorer)
    for path, result in rows:
        fields = annotator.annotate_result(path, result).to_dict()
        write_row({"path": str(path), **fields, "model_version": model_version})
        all_have_verdict &= result.status.is_verdict
    sys.stdout.flush()
    sys.exit(0 if all_have_verdict else 1)


def log_engine_choice(scorer: "Scorer") -> None:
    """Log the selected engine. A fallback to the CPU was already logged when it was opened."""
    trt_skip_reason = scorer.engine == "cuda" and scorer.engine_notes.get("trt")
    _log.info("engine: %s%s", scorer.engine, f" ({trt_skip_reason})" if trt_skip_reason else "")


def _create_row_writer(
    output_format: str, status_width: int, id_width: int
) -> Callable[[dict[str, Any]], object]:
    """Print the header of `output_format`, and return a function that prints one result row."""
    if output_format == "jsonl":
        return lambda row: sys.stdout.write(json.dumps(row) + "\n")
    if output_format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(_COLUMNS)
        return lambda row: writer.writerow([escape_csv_cell(row[column]) for column in _COLUMNS])

    # Fixed widths with the path last, so that rows can be streamed.
    row_format = f"{{:<{status_width}}} {{:>8}} {{:>9}} {{:>8}}  {{:<{max(id_width, 7)}}}  {{}}\n"
    sys.stdout.write(row_format.format("status", "score", "threshold", "start", "machine", "path"))

    def write_row(row: dict[str, Any]) -> None:
        numbers = [
            "-" if row[key] is None else f"{row[key]:.2f}"
            for key in ("score", "threshold", "start")
        ]
        path_and_message = format_cell(row["path"]) + (
            f": {row['message']}" if row["message"] else ""
        )
        sys.stdout.write(
            row_format.format(row["status"], *numbers, row["machine_id"], path_and_message)
        )

    return write_row

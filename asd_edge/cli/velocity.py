"""`asd-edge velocity`."""

import dataclasses
import json
import math
import sys
from pathlib import Path
from typing import Any

import click

from asd_edge.cli import options
from asd_edge.cli.output import print_table
from asd_edge.errors import AudioError
from asd_edge.velocity_zones import are_valid_limits, find_zone

_COLUMNS = ("path", "axis", "rms_mm_s", "zone", "high_hz", "message")


def _parse_limits(context: click.Context, option: click.Parameter, text: str | None) -> list[float]:
    try:
        limits = [float(number) for number in text.split(",")] if text else []
    except ValueError:
        limits = [math.nan]
    if text and not are_valid_limits(limits):
        raise click.BadParameter(f"expected three increasing numbers, as in 1.4,2.8,4.5: {text}")
    return limits


@click.command()
@click.argument("paths", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--unit",
    required=True,
    type=click.Choice(["g", "mg", "m/s2"]),
    help="The unit of acceleration.",
)
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    help="The acceleration of a sample of 1. Required for integer PCM, where 1 is full scale.",
)
@click.option(
    "--limits",
    callback=_parse_limits,
    help="The upper limits of the zones A, B and C in mm/s, as in 1.4,2.8,4.5.",
)
@options.table
@click.option("--json", "as_json", is_flag=True, help="Print a JSON line for each axis.")
def velocity(paths: tuple[Path, ...], limits: list[float], as_json: bool, **arguments: Any) -> None:
    """Measure RMS velocity from 10 to 1,000 Hz, in mm/s. It needs no model.

    Exits with 1 if any recording cannot be measured.
    """
    from asd_edge.audio.file_discovery import expand_paths
    from asd_edge.audio.velocity import measure_velocity

    rows: list[dict[str, object]] = []
    for path in expand_paths(paths):
        empty_row = dict.fromkeys(_COLUMNS) | {"path": str(path)}
        try:
            for axis in measure_velocity(path, **arguments):
                zone = find_zone(axis.rms_mm_s, limits)
                rows.append(empty_row | dataclasses.asdict(axis) | {"zone": zone})
        except AudioError as error:
            rows.append(empty_row | {"message": str(error)})
    if as_json:
        click.echo("\n".join(map(json.dumps, rows)))
    else:
        header = ["path", "axis", "mm/s", "zone", "up to Hz", "message"]
        print_table(header, ([*row.values()] for row in rows))
    sys.exit(any(row["rms_mm_s"] is None for row in rows))

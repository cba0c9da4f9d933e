"""`asd-edge mark`."""

from pathlib import Path

import click

from asd_edge.audio.tables.options import TableOptions
from asd_edge.cli import options
from asd_edge.cli.model_update import apply_proposal


@click.command()
@options.model_argument
@click.argument("paths", nargs=-1, type=options.PATH)
@options.required_machine_id
@click.option(
    "--clear", is_flag=True, help="Remove the marks of PATHS, or all marks if PATHS is omitted."
)
@options.speed
@options.channel
@options.table
@options.dry_run
def mark(
    model: Path,
    paths: tuple[Path, ...],
    machine_id: str,
    clear: bool,
    speed: float | None,
    channel: int | None,
    table: TableOptions,
    dry_run: bool,
) -> None:
    """Mark recordings as known faults.

    A later model update is rejected if it would mask a known fault.
    """
    if not (paths or clear):
        raise click.UsageError("pass the fault recordings as PATHS, or --clear")

    from asd_edge.calibration.teaching import propose_marking, propose_unmarking

    if clear:
        apply_proposal(propose_unmarking(model, machine_id, paths or None), dry_run)
    else:
        apply_proposal(
            propose_marking(model, machine_id, paths, channel=channel, table=table, speed=speed),
            dry_run,
        )

"""`asd-edge enroll`."""

from pathlib import Path
from typing import Any

import click

from asd_edge.cli import options
from asd_edge.cli.model_update import apply_proposal


@click.command()
@options.model_argument
@click.argument("paths", nargs=-1, required=True, type=options.PATH)
@click.option("--id", "machine_id", required=True, help="A new or an existing machine ID.")
@click.option("--forget", is_flag=True, help="Discard this machine's existing normal audio first.")
@click.option(
    "-y",
    "--yes",
    is_flag=True,
    help="Accept outlying audio, or an ID similar to an existing one, without confirmation.",
)
@options.speed
@options.channel
@options.table
@options.dry_run
def enroll(
    model: Path, paths: tuple[Path, ...], machine_id: str, yes: bool, dry_run: bool, **flags: Any
) -> None:
    """Add a machine to a model, or normal audio to a machine."""
    from asd_edge.calibration.teaching import propose_enrolment

    apply_proposal(propose_enrolment(model, machine_id, paths, **flags), dry_run, yes)

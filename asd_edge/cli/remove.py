"""`asd-edge remove`."""

from pathlib import Path

import click

from asd_edge.cli import options
from asd_edge.cli.model_update import apply_proposal


@click.command()
@options.model_argument
@options.required_machine_id
@options.dry_run
def remove(model: Path, machine_id: str, dry_run: bool) -> None:
    """Remove a machine from a model."""
    from asd_edge.calibration.teaching import propose_removal

    apply_proposal(propose_removal(model, machine_id), dry_run)

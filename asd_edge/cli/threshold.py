"""`asd-edge threshold`."""

from pathlib import Path
from typing import Any

import click

from asd_edge.cli import options
from asd_edge.cli.model_update import apply_proposal


@click.command()
@options.model_argument
@click.option(
    "--id",
    "machine_id",
    help="The machine ID. With no other option, reset it to the model's false positive rate.",
)
@click.option(
    "--false-flag-rate",
    "rate",
    type=options.RateParamType(),
    help="The target false positive rate per window, such as 0.01 or 1%.",
)
@click.option("--value", type=float, help="With --id: set the threshold to this score.")
@click.option(
    "--gap",
    is_flag=True,
    help="With --id: lower the threshold to midway between normal scores and known faults.",
)
@options.dry_run
def threshold(model: Path, machine_id: str | None, dry_run: bool, **threshold_options: Any) -> None:
    """Set the thresholds of a model or of one machine."""
    if machine_id is None and threshold_options["rate"] is None:
        raise click.UsageError("pass --false-flag-rate, or select one machine with --id")

    from asd_edge.calibration.teaching import propose_threshold

    apply_proposal(propose_threshold(model, machine_id, **threshold_options), dry_run)

"""The confirmation and output shared by the commands that update a model."""

import sys
from typing import TYPE_CHECKING

import click

from asd_edge.cli.output import format_cell, print_machines

if TYPE_CHECKING:
    from asd_edge.calibration.teaching import Proposal


def apply_proposal(proposal: "Proposal", dry_run: bool, yes: bool = False) -> None:
    """Apply `proposal` and print the model's machines.

    With `dry_run`, only describe it, and exit with 1 if it would be refused. On a terminal, its
    warnings prompt for confirmation unless `yes` is set.
    """
    from asd_edge.runtime.info import describe_machines

    if dry_run:
        click.echo("\n".join([*map(format_cell, proposal.describe()), "Nothing was written."]))
        sys.exit(1 if proposal.is_refused else 0)
    for line in filter(None, [proposal.summary, proposal.score_summary]):
        click.echo(format_cell(line), err=True)
    if proposal.warnings and not (yes or proposal.is_refused) and sys.stdin.isatty():
        yes = click.confirm(
            format_cell(f"{' '.join(proposal.warnings)} Continue?"), abort=True, err=True
        )
    print_machines(describe_machines(proposal.apply(yes)))

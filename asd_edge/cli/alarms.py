"""`asd-edge alarms`."""

import time
from typing import TYPE_CHECKING

import click

from asd_edge.cli import options
from asd_edge.cli.history_options import pass_history
from asd_edge.cli.output import format_cell, format_local_time, print_json, print_table

if TYPE_CHECKING:
    from asd_edge.service.history import History


@click.command()
@click.argument("machine", required=False)
@click.option("--limit", type=click.IntRange(1, 10**9), default=20, show_default=True)
@options.as_json
@pass_history
def alarms(history: "History", machine: str | None, limit: int, as_json: bool) -> None:
    """List a gateway's alarms: the active ones, then the newest."""
    listed_alarms = history.alarms(machine, limit=limit)
    if as_json:
        print_json([alarm.to_record() for alarm in listed_alarms])
        return
    print_table(
        ["alarm", "machine", "raised", "cleared", "acknowledged", "explanation"],
        (
            [
                alarm.id,
                alarm.machine,
                format_local_time(alarm.raised_at),
                format_local_time(alarm.cleared_at) if alarm.cleared_at else "standing",
                alarm.acknowledged_at is not None,
                next(iter(alarm.raised.explanation or ()), None),
            ]
            for alarm in listed_alarms
        ),
    )
    for record in history.machines():
        if (until := record.state.muted_until) and until > time.time():
            click.echo(f"{format_cell(record.name)} is muted until {format_local_time(until)}")

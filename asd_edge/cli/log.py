"""`asd-edge log`."""

from datetime import datetime
from pathlib import Path

import click

from asd_edge.cli import options
from asd_edge.cli.output import format_local_time, print_json, print_table


@click.command()
@options.model_argument
@options.as_json
def log(model: Path, as_json: bool) -> None:
    """List a model's change log."""
    from asd_edge.model_file.encoding import read_model
    from asd_edge.model_file.schema import LOG_ENTRY_RECORD

    entries = read_model(model).log
    if as_json:
        print_json([LOG_ENTRY_RECORD.encode(entry) for entry in entries])
    else:
        rows = [
            (format_local_time(datetime.fromisoformat(entry.time).timestamp()), entry.summary)
            for entry in entries
        ]
        print_table(["time", "change"], rows)

"""`asd-edge info`."""

from pathlib import Path

import click

from asd_edge.cli import options
from asd_edge.cli.output import print_fields, print_json, print_machines


@click.command()
@click.argument("model", required=False, type=options.PATH)
@options.as_json
def info(model: Path | None, as_json: bool) -> None:
    """Show a model's metadata and the available engines."""
    from asd_edge.engines.availability import describe_engines
    from asd_edge.model_file.encoding import read_model
    from asd_edge.runtime.info import describe_model

    model_info = describe_model(read_model(model)) if model else None
    engines = describe_engines()
    if as_json:
        print_json({"model": model_info, "engines": engines})
        return
    if model_info:
        machines, provenance = model_info.pop("machines"), model_info.pop("provenance")
        fields = model_info | provenance
        print_fields({key.replace("_", " "): value for key, value in fields.items()})
        click.echo()
        print_machines(machines)
        click.echo()
    for name, engine_info in engines.items():
        print_fields(
            {
                f"{name:4}": {"works:": engine_info}
                if engine_info.pop("works")
                else engine_info["reason"]
            }
        )

"""`asd-edge export`."""

from typing import Any

import click

from asd_edge.cli import options
from asd_edge.cli.output import format_cell, print_machines
from asd_edge.errors import AsdEdgeError


@click.command()
@click.option("--machine", help="The machine type.")
@click.option("--all", "all_types", is_flag=True, help="Export every trained machine type.")
@click.option("--recipe", help="The recipe. Default: the last one trained for the machine type.")
@options.precision
@click.option("--out", type=options.PATH, help="The output file. Default: ./<type>.onnx.")
@options.false_flag_rate
@click.option(
    "--target",
    type=click.Choice(["any", "cpu"]),
    default="any",
    show_default=True,
    help="cpu optimises an int8 model for the CPU, and makes it incompatible with TensorRT.",
)
@click.option(
    "--front-end",
    type=click.Choice(["auto", "factored", "conv"]),
    default="auto",
    show_default=True,
    help="The spectrogram implementation. auto selects factored where it is supported.",
)
@click.option(
    "--data", type=options.DIRECTORY, help="The training data directory, if it has moved."
)
@click.option(
    "--force", is_flag=True, help="Overwrite an existing model even if data in it is lost."
)
@options.work_dir
def export(machine: str | None, all_types: bool, **arguments: Any) -> None:
    """Export a checkpoint as one waveform-to-score ONNX file."""
    if all_types == (machine is not None):
        raise click.UsageError("pass exactly one of --machine TYPE and --all")
    if all_types and arguments["out"]:
        raise click.UsageError("--out cannot be combined with --all, which writes ./<type>.onnx")

    from asd_edge import export as exporter
    from asd_edge.model_file.encoding import read_model
    from asd_edge.runtime.info import describe_machines
    from asd_edge.workspace import Workspace

    error_messages = []
    workspace = Workspace(arguments["work_dir"])
    for machine_type in [machine] if machine is not None else workspace.list_trained_types():
        try:
            path = exporter.export(machine_type, **arguments)
        except AsdEdgeError as error:  # Continue with the remaining machine types.
            error_messages.append(
                f"{format_cell(machine_type)}: {error}" if all_types else str(error)
            )
            continue
        model = read_model(path)
        click.echo(
            f"{format_cell(path)}: {model.spec.machine_type}, recipe {model.provenance['recipe']}"
        )
        print_machines(describe_machines(model))
    if error_messages:
        raise AsdEdgeError("\n".join(error_messages))

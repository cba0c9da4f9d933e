"""`asd-edge freeze`."""

import logging
from pathlib import Path

import click
from click.core import ParameterSource

from asd_edge import limits
from asd_edge.cli import options
from asd_edge.cli.output import format_cell, print_table

_TRITON_PARAMETERS = ("name", "engine", "max_batch", "cache_directory")
_log = logging.getLogger(__name__)


@click.command()
@click.argument("model", type=options.PATH)
@click.option("--out", "output_path", type=options.PATH, help="Write one ONNX file.")
@click.option("--id", "machine_id", help="The machine ID, if the model has several.")
@click.option(
    "--all",
    "is_all",
    is_flag=True,
    help="Include every machine; the input machine_index selects one.",
)
@click.option(
    "--triton",
    "repository",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write every machine into this Triton model repository.",
)
@click.option("--name", help="The Triton model name. Default: the machine type.")
@click.option(
    "--engine",
    type=click.Choice(["trt", "cuda", "cpu"], case_sensitive=False),
    help="The engine in Triton. Default: trt, or cpu for an int8 model with --target cpu.",
)
@click.option(
    "--max-batch",
    type=click.IntRange(1, limits.MAX_ENGINE_BATCH),
    default=16,
    show_default=True,
    help="The maximum Triton batch size, in windows.",
)
@click.option(
    "--cache-dir",
    "cache_directory",
    default="/var/tmp",
    show_default=True,
    help="An existing directory on the Triton server, for TensorRT's engines.",
)
@click.option(
    "--self-test/--no-self-test",
    "has_self_test",
    default=True,
    show_default=True,
    help="Check a known clip with each batch, which detects TF32 and costs one window.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Overwrite the output even if other files, edits or machines are lost.",
)
@click.pass_context
def freeze(
    context: click.Context,
    model: Path,
    output_path: Path | None,
    machine_id: str | None,
    is_all: bool,
    repository: Path | None,
    name: str | None,
    engine: str | None,
    max_batch: int,
    cache_directory: str,
    has_self_test: bool,
    force: bool,
) -> None:
    """Write a standalone model for any ONNX runtime or Triton."""
    if machine_id is not None and (is_all or repository):
        raise click.UsageError("--id selects one machine, so it excludes --all and --triton")

    from asd_edge.runtime.freeze.output import write_frozen_file, write_triton_model

    if output_path and not repository:
        sources = set(map(context.get_parameter_source, _TRITON_PARAMETERS))
        if sources != {ParameterSource.DEFAULT}:
            raise click.UsageError("--name, --engine, --max-batch and --cache-dir need --triton")
        frozen = write_frozen_file(
            model,
            output_path,
            machine_id,
            has_index_input=is_all,
            has_self_test=has_self_test,
            force=force,
        )
        summary = format_cell(output_path)
    elif repository and not output_path:
        directory, engine, frozen = write_triton_model(
            model,
            repository,
            name=name,
            engine=engine,
            max_batch=max_batch,
            cache_directory=cache_directory,
            has_self_test=has_self_test,
            force=force,
        )
        summary = f"{format_cell(directory)} (engine {engine})"
    else:
        raise click.UsageError("give either --out FILE or --triton DIRECTORY")

    click.echo(f"{summary}: inputs {', '.join(value.name for value in frozen.proto.graph.input)}")
    if is_all or repository:
        print_table(["machine_index", "machine"], enumerate(frozen.machine_ids))
    if engine in (None, "trt"):  # The other engines' configs disable TF32, or they lack it.
        _log.warning(
            "On an NVIDIA GPU, start the runtime with NVIDIA_TF32_OVERRIDE=0. Under TF32, %s.",
            "the self-test gives the status error" if has_self_test else "scores are wrong",
        )

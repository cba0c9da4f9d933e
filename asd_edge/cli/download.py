"""`asd-edge download`."""

import logging
from pathlib import Path

import click

from asd_edge.cli import options
from asd_edge.cli.output import format_cell, print_fields

_SUBSETS = ("development", "additional", "evaluation")


@click.command()
@click.argument("dataset", type=click.Choice(["dcase2020"], case_sensitive=False))
@click.option("--out", type=options.PATH, help="The output directory. Default: ./dcase2020.")
@click.option(
    "--set",
    "subsets",
    type=click.Choice(_SUBSETS),
    multiple=True,
    default=_SUBSETS,
    help="Download only this subset. Repeatable.",
)
@click.option(
    "--machine", "machine_types", multiple=True, help="Download only this machine type. Repeatable."
)
@click.option("--list", "list_only", is_flag=True, help="Only list sizes and licences.")
@click.option(
    "--server",
    default="https://zenodo.org",
    show_default=True,
    help="The URL of Zenodo or of a mirror.",
)
def download(
    dataset: str,
    out: Path | None,
    subsets: tuple[str, ...],
    machine_types: tuple[str, ...],
    list_only: bool,
    server: str,
) -> None:
    """Download, verify and extract a public dataset.

    An interrupted download resumes.
    """
    import pooch

    from asd_edge.datasets.download import download_sources, find_sources

    pooch.get_logger().setLevel(logging.WARNING)  # Its INFO log duplicates the progress bar.
    sources = find_sources(server, subsets, machine_types)
    for record in (source.record for source in sources):
        size_gb = sum(file.size for file in record.files) / 1e9
        print_fields(
            {
                "record": f"{record.title} ({record.page})",
                "by": "; ".join(record.authors),
                "licence": record.licence or "not stated; see the record's page",
                "files": f"{', '.join(file.name for file in record.files)} ({size_gb:.1f} GB)",
            }
        )
        click.echo()
    if not list_only:
        output_directory = out or Path(dataset)
        show_progress = logging.getLogger("asd_edge").isEnabledFor(logging.INFO)
        download_sources(sources, output_directory, show_progress)
        click.echo(format_cell(output_directory))

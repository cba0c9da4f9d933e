"""`asd-edge report`."""

import os
import sys
from collections import Counter
from datetime import datetime
from pathlib import Path

import click

from asd_edge.cli import options
from asd_edge.cli.output import format_cell


@click.command()
@click.option(
    "--config", "configs", multiple=True, type=options.PATH, help="A gateway's config. Repeatable."
)
@click.option(
    "--state-dir",
    "state_dirs",
    multiple=True,
    type=options.PATH,
    help="A gateway's state directory, or a copy of its history file. Repeatable.",
)
@click.option("--since", help="The start, such as 2025-05-01 or 2025-05-01T06:00.")
@click.option("--until", help="The end. A date includes that day. Default: now.")
@click.option("--period", "length", help="The length, such as 24h or 30d. Default: 7d.")
@click.option(
    "--out", type=options.PATH, help="The file, or - for stdout. Default: report-DATE.html."
)
def report(
    configs: tuple[Path, ...],
    state_dirs: tuple[Path, ...],
    since: str | None,
    until: str | None,
    length: str | None,
    out: Path | None,
) -> None:
    """Write an HTML report of a period, from one or several gateways' histories."""
    from asd_edge.service.period_report.document import ReportDocument
    from asd_edge.service.period_report.period import parse_period
    from asd_edge.service.period_report.summary import read_machine_summaries
    from asd_edge.storage import write_atomically

    if not (configs or state_dirs):
        raise click.UsageError("give each gateway's --config, or its --state-dir")
    period = parse_period(since, until, length)
    out = out or Path(f"report-{datetime.fromtimestamp(period.until - 1):%Y-%m-%d}.html")
    if str(out) != "-" and out.suffix.lower() not in (".html", ".htm"):
        raise click.UsageError(f"--out must end in .html, and {out} does not")
    gateways = _name_histories(configs, state_dirs)
    machines = [
        machine
        for name, path in gateways.items()
        for machine in read_machine_summaries(name, path, period)
    ]
    content = ReportDocument(list(gateways), machines, period).render()
    if str(out) == "-":
        sys.stdout.buffer.write(content)
    else:
        write_atomically(out, content)
        click.echo(format_cell(out))


def _name_histories(configs: tuple[Path, ...], state_dirs: tuple[Path, ...]) -> dict[str, Path]:
    """Return the path of each distinct history file, by a distinct name of its gateway."""
    from asd_edge.service.history.database import FILE_NAME
    from asd_edge.service.settings import read_settings

    sources = []  # (history's path, gateway's name, the argument as an absolute path)
    for config in configs:
        settings = read_settings(config)
        name = (settings.page and settings.page.title) or config.stem
        sources.append((Path(settings.state_dir or "", FILE_NAME), name, os.path.abspath(config)))
    for argument in map(Path, map(os.path.abspath, state_dirs)):
        path = argument / FILE_NAME if argument.is_dir() else argument
        name = path.parent.name if path.name == FILE_NAME else path.stem
        sources.append((path, name, str(argument)))
    distinct = {os.path.realpath(source[0]): source for source in sources}.values()
    name_counts = Counter(name for _, name, _ in distinct)
    common_directory = os.path.commonpath([argument for _, _, argument in distinct])
    return {
        name if name_counts[name] == 1 else os.path.relpath(argument, common_directory): path
        for path, name, argument in distinct
    }

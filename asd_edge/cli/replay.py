"""`asd-edge replay`."""

import importlib.util
import logging
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from asd_edge.audio.tables.options import TableOptions
from asd_edge.cli import options
from asd_edge.cli.output import format_cell, format_local_time, print_json, print_table
from asd_edge.durations import format_duration

if TYPE_CHECKING:
    from asd_edge.service.replay import MachineSummary

_log = logging.getLogger(__name__)
_DAY_COLUMNS = (
    "machine day windows anomalous no_verdict alarms alarms_standing seconds_in_alarm median_score"
).split()
_MAX_LISTED_SPANS = 10


@click.command()
@click.argument("model", type=options.PATH)
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--id", "machine_id", help="The machine. Without it, PATH has a directory for each.")
@click.option(
    "--config", type=options.PATH, help="A gateway's file, for its alarm rules and orders."
)
@click.option("--speed", type=float, help="The speed of all recordings, in place of a speeds.csv.")
@click.option("--days", is_flag=True, help="Print a row for each machine and day.")
@click.option("--out", type=options.PATH, help="The plot; by default ./<model>-replay.png.")
@options.channel
@options.table
@options.engine
@options.threads
@options.as_json
def replay(
    model: Path,
    path: Path,
    machine_id: str | None,
    config: Path | None,
    speed: float | None,
    days: bool,
    out: Path | None,
    channel: int | None,
    table: TableOptions,
    engine: Any,
    threads: int | None,
    as_json: bool,
) -> None:
    """Show the alarms and the trend in past recordings."""
    from asd_edge.service.dispatcher import Dispatcher
    from asd_edge.service.replay import SummaryOutput, build_replay_machines
    from asd_edge.service.settings import GatewaySettings, read_settings
    from asd_edge.service.watcher import Watcher

    if out:
        from asd_edge.plot_io import get_plot_format

        get_plot_format(out)  # Before hours of recordings are scored.
    gateway = read_settings(config) if config else GatewaySettings()
    machines = build_replay_machines(model, path, machine_id, channel, gateway, table, speed)
    values = {"model": str(model), "engine": engine, "threads": threads, "alarm": gateway.alarm}
    watcher = Watcher(GatewaySettings.from_values(values | {"machine": machines}))
    summaries = SummaryOutput()
    watcher.run(Dispatcher({"summaries": summaries}))
    if as_json:
        print_json(summaries.days)
    elif days:
        header = [column.replace("_", " ") for column in _DAY_COLUMNS]
        print_table(header, ([day[column] for column in _DAY_COLUMNS] for day in summaries.days))
    else:
        for name, machine in sorted(summaries.machines.items()):
            _print_summary(name, machine)
    if out or (not as_json and importlib.util.find_spec("matplotlib")):
        from asd_edge.service.replay_plot import save_replay_plot

        out = out or Path(f"{model.stem}-replay.png")
        save_replay_plot(summaries.machines, out)
        _log.info("plot: %s", format_cell(out))
    sys.exit(1 if watcher.had_errors else 0)


def _print_summary(name: str, machine: "MachineSummary") -> None:
    from asd_edge.gateway.similar_machine import SIMILAR_MACHINE_PREFIX

    dates = sorted(machine.days)
    day_records = [machine.days[date].to_record() for date in dates]
    total = {key: sum(record[key] for record in day_records) for key in _DAY_COLUMNS[2:-1]}
    click.echo(
        f"{format_cell(name)}: {dates[0]} to {dates[-1]}, {total['windows']} windows "
        f"({total['anomalous']} anomalous, {total['no_verdict']} with no verdict)"
    )
    in_alarm = format_duration(total["seconds_in_alarm"])
    click.echo(f"  alarms: {total['alarms']}, standing for {in_alarm} of the recorded sound")
    if medians := [
        record["median_score"] for record in day_records if record["median_score"] is not None
    ]:
        click.echo(
            f"  median score: {medians[0]:.1f} on the first day and {medians[-1]:.1f} on the last; "
            f"the threshold is {machine.threshold:.1f}"
        )
    spans = [span for span in machine.spans if span.condition != "warning"]
    for span in spans[:_MAX_LISTED_SPANS]:
        end = format_local_time(span.end) if span.end else "the end"
        reason, *details = (span.message or "").split("; ")
        reason = "; ".join([reason, *(d for d in details if d.startswith(SIMILAR_MACHINE_PREFIX))])
        condition = span.condition.replace("_", " ")
        click.echo(
            f"  {condition} from {format_local_time(span.start)} to {end}: {format_cell(reason)}"
        )
    if omitted_counts := Counter(
        span.condition.replace("_", " ") for span in spans[_MAX_LISTED_SPANS:]
    ):
        click.echo(f"  and later {format_cell(omitted_counts)}; --json has them all")

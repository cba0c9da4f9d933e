"""`asd-edge explain`."""

import dataclasses
import importlib.util
import logging
import sys
from contextlib import suppress
from pathlib import Path

import click

from asd_edge.audio.tables.options import TableOptions
from asd_edge.cli import options
from asd_edge.cli.output import format_cell, print_json
from asd_edge.errors import AsdEdgeError, AudioError
from asd_edge.gateway.parts.orders import (
    check_speed_and_orders,
    collect_orders,
    compute_bearing_orders,
)

_log = logging.getLogger(__name__)
_BEARING_FORMAT = "COUNT,DIAMETER,PITCH[,ANGLE]"


def _parse_order(text: str) -> tuple[str, float]:
    part, separator, order = text.rpartition("=")
    with suppress(ValueError):
        if separator:
            return part.strip(), float(order)
    raise click.BadParameter(
        f'expected PART=NUMBER, as in "outer race=7.09": {text}', param_hint="--order"
    )


def _parse_bearing(text: str) -> dict[str, float]:
    with suppress(ValueError):
        count, *dimensions = text.split(",")
        if len(dimensions) in (2, 3):
            return compute_bearing_orders(int(count), *map(float, dimensions))
    raise click.BadParameter(
        f"expected {_BEARING_FORMAT}, as in 16,8.4,71.5,15.2: {text}", param_hint="--bearing"
    )


@click.command()
@click.argument("model", type=options.PATH)
@click.argument("clip", type=options.PATH)
@click.option("--id", "machine_id", help="The machine ID. Optional if the model has only one.")
@click.option("--out", type=options.PATH, help="The plot file. Default: ./<clip>-explained.png.")
@options.speed
@click.option("--rpm", type=float, help="The shaft's rpm, to name the part. Default: the speed.")
@click.option(
    "--order",
    "order_texts",
    multiple=True,
    metavar="PART=ORDER",
    help='A part and its repetitions per turn of the shaft, as in "outer race=7.09". Repeatable.',
)
@click.option(
    "--bearing",
    metavar=_BEARING_FORMAT,
    help="A bearing's number of rolling elements, their diameter, its pitch diameter, and its "
    "contact angle in degrees.",
)
@options.channel
@options.table
@options.as_json
def explain(
    model: Path,
    clip: Path,
    machine_id: str | None,
    out: Path | None,
    speed: float | None,
    rpm: float | None,
    order_texts: tuple[str, ...],
    bearing: str | None,
    channel: int | None,
    table: TableOptions,
    as_json: bool,
) -> None:
    """Describe and plot how a clip differs from normal audio."""
    from asd_edge import Scorer
    from asd_edge.datasets.speeds import find_speeds, resolve_speeds
    from asd_edge.gateway.explanation import explain as explain_clip
    from asd_edge.gateway.similar_machine import describe_similar_machine

    if speed is None and rpm is None and (order_texts or bearing):
        (speed,) = find_speeds([clip])  # A model without speeds needs one for the orders too.
    try:
        bearing_orders = {} if bearing is None else _parse_bearing(bearing)
        orders = collect_orders([*bearing_orders.items(), *map(_parse_order, order_texts)])
        check_speed_and_orders((speed or None) if rpm is None else rpm, orders)
    except AsdEdgeError as error:
        raise click.UsageError(str(error)) from error
    # For one clip, initialising a GPU engine takes longer than scoring on the CPU.
    scorer = Scorer(model, "cpu", channel=channel, table=table)
    (speed,) = resolve_speeds([clip], scorer.model, speed)
    try:
        explanation = explain_clip(
            scorer, clip, machine_id, speed=speed, rpm=rpm, orders=orders, workers=None
        )
    except AudioError as error:
        raise AudioError(f"{format_cell(clip)}: {error}") from error
    result, similar_id = explanation.result, explanation.find_similar_machine(scorer)
    verdict = result.message or f"score {result.score:.2f}, threshold {result.threshold:.2f}"
    headline = f"{format_cell(clip.name)}, {result.machine_id}: {result.status} ({verdict})"
    if out or importlib.util.find_spec("matplotlib"):
        from asd_edge.gateway.plot import save_explanation_plot

        out = out or Path(f"{clip.stem}-explained.png")
        save_explanation_plot(explanation, headline, out)
        _log.info("plot: %s", format_cell(out))
    else:
        _log.warning("no plot was saved: matplotlib is missing; install the extra `plot`")

    if as_json:
        differences = [dataclasses.asdict(difference) for difference in explanation.differences]
        plot_path = out and str(out)
        print_json(
            {
                "path": str(clip),
                **result.to_dict(),
                "differences": differences,
                "similar_machine_id": similar_id,
                "picture": plot_path,
            }
        )
    else:
        click.echo(headline)
        if similar_id:
            click.echo(f"Note: {describe_similar_machine(similar_id)}.")
        for rank, difference in enumerate(explanation.differences, 1):
            click.echo(f"{rank}. {difference}")
        if result.status == "anomalous" and not explanation.differences:
            click.echo("No single band is outside its normal range.")
    sys.exit(0 if result.status.is_verdict else 1)

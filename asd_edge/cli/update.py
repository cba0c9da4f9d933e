"""`asd-edge update`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from asd_edge.audio.tables.options import TableOptions
from asd_edge.cli import options
from asd_edge.cli.model_update import apply_proposal
from asd_edge.cli.output import print_table
from asd_edge.status import Status

if TYPE_CHECKING:
    from asd_edge.calibration.teaching import Proposal
    from asd_edge.runtime.comparison import RecordingVerdict, VerdictComparison


@click.command()
@options.model_argument
@click.argument("recordings", nargs=-1, type=options.PATH)
@click.option("--from", "new_model", required=True, type=options.PATH, help="The new model.")
@click.option("--force", is_flag=True, help="Accept the loss of what cannot be kept.")
@click.option("--reset", is_flag=True, help="Discard all local changes.")
@click.option(
    "--accept-fit",
    "accept_fits",
    multiple=True,
    metavar="ID",
    help="Take new fits of this machine again, after `enroll --forget`.",
)
@options.dry_run
@click.option("--id", "machine_id", help="The machine of RECORDINGS. Default: by directory names.")
@options.speed
@options.channel
@options.table
def update(
    model: Path,
    recordings: tuple[Path, ...],
    new_model: Path,
    force: bool,
    reset: bool,
    accept_fits: tuple[str, ...],
    dry_run: bool,
    machine_id: str | None,
    speed: float | None,
    channel: int | None,
    table: TableOptions,
) -> None:
    """Replace a model with a new one, and keep what it was taught.

    With --dry-run, RECORDINGS are scored before and after the update, and the verdicts compared.
    """
    from asd_edge.calibration.teaching import propose_update

    if recordings and not dry_run:
        raise click.UsageError("recordings are only compared, with --dry-run")
    proposal = propose_update(model, new_model, force=force, reset=reset, accept_fits=accept_fits)
    if recordings:
        _print_comparisons(_compare_models(proposal, recordings, machine_id, speed, channel, table))
    apply_proposal(proposal, dry_run)


def _compare_models(
    proposal: "Proposal",
    recordings: tuple[Path, ...],
    machine_id: str | None,
    speed: float | None,
    channel: int | None,
    table: TableOptions,
) -> "list[VerdictComparison]":
    from asd_edge import Scorer
    from asd_edge.datasets.machine_directories import match_recordings
    from asd_edge.datasets.speeds import resolve_speeds
    from asd_edge.model_file.encoding import encode_model
    from asd_edge.runtime.comparison import compare_verdicts

    # On the CPU, since a TensorRT build takes minutes, and a gateway may be using the GPU.
    old_model = encode_model(proposal.base_model) if proposal.base_model else proposal.path
    old_scorer = Scorer(old_model, "cpu", 1, channel=channel, table=table)
    new_scorer = Scorer(encode_model(proposal.model), "cpu", 1, channel=channel, table=table)
    machine_ids = dict.fromkeys(
        name
        for model in (old_scorer.model, proposal.model)
        for name in (model.accepted_ids if machine_id else model.sensor_ids)
    )
    machine_type = old_scorer.model.spec.machine_type
    matches, errors = match_recordings(recordings, machine_ids, machine_type, machine_id)
    if errors:
        raise errors[0][2]
    ids_by_path = dict(matches)
    speed_model = proposal.model if proposal.model.speed_ranges else old_scorer.model
    speeds = resolve_speeds(list(ids_by_path), speed_model, speed)
    jobs = dict(zip(ids_by_path, zip(ids_by_path.values(), speeds, strict=True), strict=True))
    return compare_verdicts(old_scorer, new_scorer, jobs)


def _print_comparisons(comparisons: "list[VerdictComparison]") -> None:
    """Print the counts of each machine, and then each recording whose verdict changes."""
    by_machine: dict[str, list[VerdictComparison]] = {}
    for comparison in comparisons:
        by_machine.setdefault(comparison.machine_id, []).append(comparison)
    print_table(
        [
            *("machine", "recordings", "changed"),
            *("old anomalous", "new anomalous", "old no verdict", "new no verdict"),
        ],
        ([name, *_count_outcomes(items)] for name, items in by_machine.items()),
    )
    if changed := [comparison for comparison in comparisons if comparison.has_changed]:
        click.echo()
        print_table(
            ["machine", "old", "new", "path"],
            (
                [c.machine_id, _format_verdict(c.old), _format_verdict(c.new), c.path]
                for c in changed
            ),
        )
    click.echo()


def _count_outcomes(comparisons: "list[VerdictComparison]") -> list[int]:
    statuses_by_model = [
        [verdict.worst_result.status if verdict else Status.ERROR for verdict in verdicts]
        for verdicts in zip(*((c.old, c.new) for c in comparisons), strict=True)
    ]
    return [
        len(comparisons),
        sum(comparison.has_changed for comparison in comparisons),
        *(statuses.count(Status.ANOMALOUS) for statuses in statuses_by_model),
        *(sum(not status.is_verdict for status in statuses) for statuses in statuses_by_model),
    ]


def _format_verdict(verdict: "RecordingVerdict | None") -> str:
    if verdict is None:
        return "no such machine"
    result = verdict.worst_result
    text = (
        f"{result.status.value} {result.score:.2f}" if result.status.is_verdict else result.status
    )
    if verdict.result_count == 1:
        return str(text)
    return f"{text} ({verdict.anomalous_count} of {verdict.result_count} windows anomalous)"

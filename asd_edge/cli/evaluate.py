"""`asd-edge evaluate`."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from asd_edge.cli import options
from asd_edge.cli.output import format_cell, print_json, print_table

if TYPE_CHECKING:
    from asd_edge.evaluation import DetectionMetrics, ScoredClip, Summary

_MODEL_OPTIONS = ("machine_id", "dcase_out")
_CROSS_VALIDATION_OPTIONS = (
    "recipe preset config epochs seed folds fold precision false_flag_rate".split()
)
_MAX_LOGGED_CLIPS = 20
_log = logging.getLogger(__name__)


@click.command()
@click.argument("model", required=False, type=options.PATH)
@click.argument("directory", metavar="[DIR]", required=False, type=options.DIRECTORY)
@click.option("--data", type=options.DIRECTORY, help="The directory of labelled recordings.")
@click.option("--machine", help="The machine type. Default: the model's, or every type found.")
@click.option("--id", "machine_id", help="With MODEL: evaluate only this machine.")
@options.recipe
@options.preset
@options.config
@options.epochs
@options.seed
@click.option(
    "--folds",
    type=click.IntRange(2),
    default=5,
    show_default=True,
    help="The number of cross-validation folds.",
)
@click.option(
    "--fold",
    type=click.IntRange(0),
    multiple=True,
    help="Run only the fold with this zero-based index. Repeatable.",
)
@options.precision
@options.false_flag_rate
@options.engine
@options.channel
@options.table
@options.as_json
@click.option(
    "--plot", type=options.PATH, help="Plot ROC curves and scores to this .png, .svg or .pdf file."
)
@click.option(
    "--dcase-out",
    type=options.PATH,
    help="With MODEL: the output directory for DCASE submission files.",
)
def evaluate(
    model: Path | None,
    directory: Path | None,
    data: Path | None,
    as_json: bool,
    plot: Path | None,
    **flags: Any,
) -> None:
    """Evaluate a model or a recipe on labelled clips.

    Without MODEL, it cross-validates a recipe. Exits with 1 if any clip gets no verdict.
    """
    if model and model.is_dir() and not (directory or data):
        model, directory = None, model
    if (directory and data) or not (data := data or directory):
        raise click.UsageError("name one directory of labelled recordings, with --data")
    _reject_inapplicable_options(model is not None)
    if plot:  # Fail early on a missing extra or an unsupported extension: scoring can take hours.
        from asd_edge.evaluation import picture
        from asd_edge.plot_io import get_plot_format

        get_plot_format(plot)

    from asd_edge.evaluation import summarise

    scored_clips = _score_model(model, data, flags) if model else _score_recipe(data, flags)
    _log_excluded_clips(scored_clips)
    # A challenge's evaluation clips have no labels, so the DCASE files are the only output.
    if not flags["dcase_out"] or any(scored.label for scored in scored_clips):
        summary = summarise(scored_clips)
        if as_json:
            print_json(summary.to_dict())
        else:
            _print_summary(summary)
        if plot:
            picture.save_picture(summary, plot)
    sys.exit(0 if all(scored.has_verdict for scored in scored_clips) else 1)


def _reject_inapplicable_options(has_model: bool) -> None:
    """Raise UsageError for a cross-validation option with MODEL, or a model option without it."""
    context = click.get_current_context()
    for option in context.command.params:
        is_inapplicable = option.name in (
            _CROSS_VALIDATION_OPTIONS if has_model else _MODEL_OPTIONS
        )
        if (
            is_inapplicable
            and context.get_parameter_source(option.name or "") != ParameterSource.DEFAULT
        ):
            reason = (
                "is for cross-validation, which takes no MODEL" if has_model else "needs a MODEL"
            )
            raise click.UsageError(f"{option.opts[0]} {reason}")


def _score_model(model: Path, data: Path, flags: dict[str, Any]) -> list["ScoredClip"]:
    from asd_edge import Scorer
    from asd_edge.cli.score import log_engine_choice
    from asd_edge.datasets.layouts import scan
    from asd_edge.evaluation import dcase_files, score_clips, select_evaluation_clips

    scorer = Scorer(
        model, flags["engine"], threads=1, channel=flags["channel"], table=flags["table"]
    )
    if flags["engine"] == "auto":
        log_engine_choice(scorer)
    machine_type = flags["machine"] or scorer.model.spec.machine_type
    all_clips = scan(data, machine_type, scorer.audio_format.table)
    scored_clips = score_clips(
        scorer, select_evaluation_clips(scorer, data, machine_type, flags["machine_id"], all_clips)
    )
    if flags["dcase_out"]:
        dcase_files.write_files(scored_clips, flags["dcase_out"], all_clips)
    return scored_clips


def _score_recipe(data: Path, flags: dict[str, Any]) -> list["ScoredClip"]:
    from asd_edge.evaluation import cross_validate

    overrides = {name: flags[name] for name in ("preset", "epochs", "seed", "channel")}
    return cross_validate(
        data,
        flags["machine"],
        flags["recipe"],
        options.merge_settings(flags["config"], **overrides),
        only=flags["fold"],
        **{
            name: flags[name]
            for name in ("folds", "precision", "false_flag_rate", "engine", "table")
        },
    ).clips


def _print_summary(summary: "Summary") -> None:
    header = "machine,normal,anomalous,no verdict,AUC,pAUC,false flags,found".split(",")
    rows = [*summary.machines.items(), ("mean", summary.mean)]
    print_table(header, ([name, *_format_metrics(metrics)] for name, metrics in rows))
    click.echo("In percent, with 95% confidence intervals.")
    if summary.pauc_is_inflated:
        click.echo("pAUC is inflated: some scores are ranked against fewer than 10 normal clips.")


def _format_metrics(metrics: "DetectionMetrics") -> list[object]:
    return [
        metrics.normal,
        metrics.anomalous,
        metrics.no_verdict,
        _format_percent(metrics.auc, metrics.auc_interval),
        _format_percent(metrics.pauc, None),
        _format_percent(metrics.false_flags, metrics.false_flags_interval),
        _format_percent(metrics.found, metrics.found_interval),
    ]


def _format_percent(fraction: float | None, interval: tuple[float, float] | None) -> str:
    """Return `fraction` and its confidence `interval` in percent, or a dash for None."""
    text = "    -" if fraction is None else f"{100 * fraction:5.1f}"
    return text + (f" ({100 * interval[0]:.0f}-{100 * interval[1]:.0f})" if interval else "")


def _log_excluded_clips(scored_clips: list["ScoredClip"]) -> None:
    reasons = {
        scored.clip.path: scored.message
        for scored in scored_clips
        if scored.clip and not scored.has_verdict
    }
    for path, reason in list(reasons.items())[:_MAX_LOGGED_CLIPS]:
        _log.warning("no verdict for %s: %s", format_cell(path), reason)
    if len(reasons) > _MAX_LOGGED_CLIPS:
        _log.warning(
            "no verdict for %d more clips; --json lists all", len(reasons) - _MAX_LOGGED_CLIPS
        )
    if unlabelled_count := sum(scored.label is None for scored in scored_clips):
        _log.warning("%d clips have no label, and are excluded from the metrics", unlabelled_count)

"""Plots of a summary: the ROC curves, and each machine's score distribution."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from asd_edge.evaluation.metrics import MAX_FALSE_POSITIVE_RATE, Rates, compute_roc_curve
from asd_edge.evaluation.scored_clips import ScoredClip
from asd_edge.evaluation.summary import Summary, group_by_machine, split_scores_by_fold
from asd_edge.plot_io import save_figure

_COLOURS = {"normal": "#0072b2", "anomalous": "#d55e00"}
_LINEAR_SCORE_LIMIT = 10
_FALSE_POSITIVE_RATES = np.linspace(0, 1, 1001)


def save_picture(summary: Summary, path: Path) -> None:
    """Write the plot of `summary` to `path`, in the format of its suffix."""
    save_figure(draw_summary(summary), path)


def draw_summary(summary: Summary) -> Figure:
    machines = group_by_machine(row for row in summary.clips if row.label)
    height = float(np.clip(1.5 + 0.3 * len(machines), 5, 100))
    figure = Figure((12, height), layout="constrained")
    roc_axes, score_axes = figure.subplots(1, 2, width_ratios=(2, 3))
    _draw_roc(roc_axes, summary, machines)
    _draw_scores(score_axes, machines)
    if no_verdict_count := summary.mean.no_verdict:
        figure.supxlabel(
            f"Not drawn: {no_verdict_count} of the clips got no verdict", fontsize="medium"
        )
    return figure


def _draw_roc(axes: Axes, summary: Summary, machines: dict[str, list[ScoredClip]]) -> None:
    mean = summary.mean
    curves = [
        _compute_mean_curve(folds)
        for rows in machines.values()
        if (folds := split_scores_by_fold(rows))
    ]
    axes.axvspan(0, MAX_FALSE_POSITIVE_RATE, color="0.94")
    axes.plot([0, 1], [0, 1], ":", color="0.6", label="chance")
    x = np.append(0, _FALSE_POSITIVE_RATES)
    for index, curve in enumerate(curves if len(curves) > 1 else []):
        axes.plot(x, curve, color="0.7", linewidth=0.8, label=None if index else "one machine")
    if curves:
        axes.plot(x, np.mean(curves, axis=0), color="black", linewidth=2, label="mean")
    if mean.false_flags is not None and mean.found is not None:
        style = {"color": _COLOURS["anomalous"], "label": "at the threshold", "zorder": 3}
        axes.scatter(mean.false_flags, mean.found, **style)  # type: ignore[arg-type]
    title = "No ROC without both normal and anomalous clips"
    if mean.auc_interval:
        low, high = mean.auc_interval
        title = f"AUC {mean.auc:.1%} ({low:.1%} to {high:.1%}), pAUC {mean.pauc:.1%}"
    axes.set(title=title, xlabel="normal clips flagged", ylabel="anomalous clips found")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal", anchor="N")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right")


def _compute_mean_curve(folds: list[tuple[list[float], list[float]]]) -> Rates:
    """Return the mean true positive rate of `folds`, at 0 and at each `_FALSE_POSITIVE_RATES`."""
    true_positive_rates = [
        np.interp(_FALSE_POSITIVE_RATES, *compute_roc_curve(*fold)) for fold in folds
    ]
    return np.append(0, np.mean(true_positive_rates, axis=0))


def _draw_scores(axes: Axes, machines: dict[str, list[ScoredClip]]) -> None:
    scored_rows = [
        (position, row)
        for position, rows in enumerate(machines.values())
        for row in rows
        if row.has_verdict
    ]
    jitter = np.random.default_rng(0)
    for (label, colour), offset in zip(_COLOURS.items(), (-0.18, 0.18), strict=True):
        points = [
            (row.score, position + offset) for position, row in scored_rows if row.label == label
        ]
        scores, positions = np.reshape(points, (-1, 2)).T
        positions += jitter.uniform(-0.12, 0.12, len(positions))
        axes.scatter(scores, positions, s=12, color=colour, alpha=0.6, linewidths=0, label=label)
    threshold_marks = sorted(
        {(row.threshold, position) for position, row in scored_rows if row.threshold is not None}
    )
    if threshold_marks:
        thresholds, positions = np.transpose(threshold_marks)
        axes.vlines(
            thresholds, positions - 0.4, positions + 0.4, "black", linewidth=1, label="threshold"
        )
    if threshold_marks and max(abs(row.score) for _, row in scored_rows) > 4 * _LINEAR_SCORE_LIMIT:
        # Severe faults score in the hundreds, which would compress the rest of a linear axis.
        axes.set_xscale("symlog", linthresh=_LINEAR_SCORE_LIMIT, subs=range(2, 10))
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(machines)), list(machines), parse_math=False)
    axes.set(ylim=(len(machines) - 0.5, -0.5), xlabel="score")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)

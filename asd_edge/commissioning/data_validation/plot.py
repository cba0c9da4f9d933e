"""Plotting `check` reports: each machine's window scores in order, and each mode's spectrum."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from asd_edge.commissioning.data_validation.report import MachineReport, PlotData
from asd_edge.plot_io import save_figure

_MAX_MACHINES = 24
_MAX_SESSION_MARKERS = 40
_MAX_SCORE_RATIO = 3  # Scores are clipped to this multiple of the threshold.


def save_report_plot(reports: Sequence[MachineReport], path: Path) -> None:
    """Plot up to `_MAX_MACHINES` of `reports` to `path`, preferring those with most warnings."""
    plotted_reports = list(reports)
    if len(plotted_reports) > _MAX_MACHINES:
        plotted_reports = sorted(reports, key=lambda report: -len(report.warnings))[:_MAX_MACHINES]
    figure = Figure((12, 0.4 + 2.4 * len(plotted_reports)), layout="constrained")
    if len(plotted_reports) < len(reports):
        figure.suptitle(
            f"The {len(plotted_reports)} of {len(reports)} machines with the most warnings"
        )
    rows = figure.subplots(len(plotted_reports), 2, squeeze=False, width_ratios=(3, 2))
    for report, (score_axes, spectrum_axes) in zip(plotted_reports, rows, strict=True):
        score_axes.set_title(report.describe()[0], loc="left", fontsize="medium", parse_math=False)
        if report.plot_data:
            _draw_windows(score_axes, report.plot_data)
            _draw_spectra(spectrum_axes, report.plot_data)
        else:
            score_axes.text(0.5, 0.5, "too little usable sound", ha="center")
            score_axes.set_axis_off()
            spectrum_axes.set_axis_off()
    save_figure(figure, path)


def _draw_windows(axes: Axes, plot_data: PlotData) -> None:
    scores = np.minimum(plot_data.scores, _MAX_SCORE_RATIO * plot_data.threshold)
    positions = np.arange(1, len(scores) + 1)
    for mode in np.unique(plot_data.mode_indices):
        mode_mask = plot_data.mode_indices == mode
        style = ("x", "black", "excluded") if mode < 0 else (".", f"C{mode}", None)
        axes.plot(positions[mode_mask], scores[mode_mask], style[0], color=style[1], label=style[2])
    axes.axhline(plot_data.threshold, color="0.3", linestyle="--", linewidth=1, label="threshold")
    boundaries = positions[1:][np.diff(plot_data.session_indices) != 0] - 0.5
    if 0 < len(boundaries) <= _MAX_SESSION_MARKERS:
        axes.vlines(boundaries, scores.min(), axes.get_ylim()[1], "0.85", label="new session")
    axes.set(xlabel="window, in file order", ylabel="held-out score")
    axes.legend(fontsize="small", loc="upper left", ncols=3)
    axes.margins(y=0.25)  # Room for the legend.


def _draw_spectra(axes: Axes, plot_data: PlotData) -> None:
    for mode, spectrum in enumerate(plot_data.spectra_db):
        axes.semilogx(plot_data.band_hz, spectrum, color=f"C{mode}", linewidth=1, label=mode + 1)
    axes.set(xlabel="Hz", ylabel="level, dB")
    axes.legend(title="operating mode", fontsize="small", title_fontsize="small", ncols=4)

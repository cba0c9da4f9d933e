"""Metrics of scored clips: per machine and fold, then per machine, then the unweighted mean."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from asd_edge.errors import DataError
from asd_edge.evaluation import metrics
from asd_edge.evaluation.grouping import group_by
from asd_edge.evaluation.intervals import Interval, compute_auc_interval, compute_fraction_interval
from asd_edge.evaluation.scored_clips import ScoredClip


@dataclass(frozen=True)
class DetectionMetrics:
    """Clip counts, and metrics from 0 to 1. A metric is None if it lacks the clips it needs."""

    normal: int
    """The number of distinct normal clips, with or without a verdict."""
    anomalous: int
    no_verdict: int
    auc: float | None
    auc_interval: Interval | None
    pauc: float | None
    false_flags: float | None
    """The false positive rate among the normal clips that have a verdict."""
    false_flags_interval: Interval | None
    found: float | None
    """The recall over all anomalous clips: one with no verdict is a false negative."""
    found_interval: Interval | None


@dataclass(frozen=True)
class Summary:
    machines: dict[str, DetectionMetrics]
    mean: DetectionMetrics
    clips: list[ScoredClip]

    @property
    def no_verdict(self) -> list[ScoredClip]:
        return [row for row in self.clips if not row.has_verdict]

    @property
    def pauc_is_inflated(self) -> bool:
        """Whether a fold has under 10 normal clips, too few to resolve a 10% false positive rate.

        With 2 normal clips, random scores get a pAUC of 0.65.
        """
        folds = (
            fold
            for rows in group_by_machine(self.clips).values()
            for fold in split_scores_by_fold(rows)
        )
        return any(len(normal) < 1 / metrics.MAX_FALSE_POSITIVE_RATE for normal, _ in folds)

    def to_dict(self) -> dict[str, Any]:
        return {
            "pauc_is_inflated": self.pauc_is_inflated,
            "mean": dataclasses.asdict(self.mean),
            "machines": {
                name: dataclasses.asdict(values) for name, values in self.machines.items()
            },
            "clips": [row.to_dict() for row in self.clips],
        }


def summarise(rows: Iterable[ScoredClip | tuple[Any, ...]]) -> Summary:
    """Return the metrics of `rows`, per machine and as a mean over machines.

    Each row is a `ScoredClip`, or a tuple of (machine, fold, label, score[, threshold]).
    """
    clips = [ScoredClip.from_row(row) for row in rows]
    machines = group_by_machine(row for row in clips if row.label)
    if not machines:
        raise DataError("none of the clips is labelled as normal or anomalous")
    machine_metrics = {
        name: _compute_metrics([machine_rows]) for name, machine_rows in machines.items()
    }
    return Summary(machine_metrics, _compute_metrics(list(machines.values())), clips)


def group_by_machine(rows: Iterable[ScoredClip]) -> dict[str, list[ScoredClip]]:
    return dict(sorted(group_by(rows, lambda row: row.machine).items()))


def split_scores_by_fold(rows: Iterable[ScoredClip]) -> list[tuple[list[float], list[float]]]:
    """Return the (normal, anomalous) scores of each fold of one machine that has both."""
    pairs = [
        (
            [row.score for row in _select_scored(fold, "normal")],
            [row.score for row in _select_scored(fold, "anomalous")],
        )
        for fold in group_by(rows, lambda row: row.fold).values()
    ]
    return [pair for pair in pairs if all(pair)]


def _compute_metrics(machines: Sequence[list[ScoredClip]]) -> DetectionMetrics:
    """Return the metrics averaged over `machines`, which holds each machine's rows."""
    ranked = [(rows, folds) for rows in machines if (folds := split_scores_by_fold(rows))]
    auc = pauc = interval = None
    if ranked:
        auc = fmean(fmean(metrics.compute_auc(*fold) for fold in folds) for _, folds in ranked)
        pauc = fmean(
            fmean(metrics.compute_partial_auc(*fold) for fold in folds) for _, folds in ranked
        )
        counts = [
            (
                _count_distinct_clips(_select_scored(rows, "normal")),
                _count_distinct_clips(_select_scored(rows, "anomalous")),
            )
            for rows, _ in ranked
        ]
        interval = compute_auc_interval(auc, counts)
    anomalous = [[row for row in rows if row.label == "anomalous"] for rows in machines]
    return DetectionMetrics(
        sum(
            _count_distinct_clips([row for row in rows if row.label == "normal"])
            for rows in machines
        ),
        sum(map(_count_distinct_clips, anomalous)),
        sum(
            _count_distinct_clips([row for row in rows if not row.has_verdict]) for rows in machines
        ),
        auc,
        interval,
        pauc,
        *_compute_flag_rate([_select_scored(rows, "normal") for rows in machines]),
        *_compute_flag_rate(anomalous),
    )


def _compute_flag_rate(machines: list[list[ScoredClip]]) -> tuple[float | None, Interval | None]:
    """Return the mean flagged fraction and its interval, or Nones if no row has a threshold."""
    if all(row.threshold is None for rows in machines for row in rows):
        return None, None
    machines = [rows for rows in machines if rows]
    flag_rate = fmean(fmean(row.is_flagged for row in rows) for rows in machines)
    return flag_rate, compute_fraction_interval(
        flag_rate, [_count_distinct_clips(rows) for rows in machines]
    )


def _select_scored(rows: list[ScoredClip], label: str) -> list[ScoredClip]:
    """Return the `rows` that have `label` and a verdict."""
    return [row for row in rows if row.label == label and row.has_verdict]


def _count_distinct_clips(rows: list[ScoredClip]) -> int:
    """Return the number of distinct clips in `rows`.

    Every fold scores the same anomalous clips, which count once.
    """
    pathless_rows = [row for row in rows if row.clip is None]
    anomalous_counts = Counter(row.fold for row in pathless_rows if row.label == "anomalous")
    other_count = len(pathless_rows) - anomalous_counts.total()
    return (
        len({row.clip.path for row in rows if row.clip})
        + other_count
        + max(anomalous_counts.values(), default=0)
    )

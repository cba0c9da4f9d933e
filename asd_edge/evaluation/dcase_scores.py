"""The metrics of DCASE's `result.csv`, in the definitions of 2020, 2021, and 2022 onwards."""

from collections.abc import Iterable
from statistics import fmean, harmonic_mean

from asd_edge.datasets.layouts import Clip
from asd_edge.evaluation.grouping import group_by
from asd_edge.evaluation.metrics import compute_auc, compute_partial_auc

_DOMAINS = ("source", "target")

Scores = list[tuple[Clip, float]]
_MetricsByColumn = dict[str, float]


def build_result_rows(scores: Iterable[tuple[Clip, float]]) -> list[list[object]]:
    """Return the rows of `result.csv`, one block per machine type.

    A machine is omitted if it lacks the clips for one of its metrics.
    """
    machines = group_by(scores, lambda pair: (pair[0].machine_type, pair[0].machine_id))
    machine_metrics = [
        (name, metrics)
        for name in sorted(machines)
        if (metrics := _compute_machine_metrics(machines[name]))
    ]
    rows: list[list[object]] = []
    domain_values: list[float] = []
    blocks = group_by(machine_metrics, lambda entry: (entry[0][0], tuple(entry[1])))
    for (machine_type, columns), block in blocks.items():
        has_domains = "AUC" not in columns
        rows += [[machine_type], ["section" if has_domains else "id", *columns]]
        for (_, name), metrics in block:
            rows.append([name.removeprefix("id_").removeprefix("section_"), *metrics.values()])
        values = [[metrics[column] for _, metrics in block] for column in columns]
        rows.append(["arithmetic mean" if has_domains else "Average", *map(fmean, values)])
        if has_domains:
            rows.append(["harmonic mean", *map(harmonic_mean, values)])
            domain_values += [value for column in values for value in column]
        rows.append([])
    if domain_values:
        rows.append(["official score", harmonic_mean(domain_values)])
    return rows


def _compute_machine_metrics(scores: Scores) -> _MetricsByColumn | None:
    """Return one machine's metrics by column name, or None if a class of clips is missing."""

    def select_scores(label: str, domain: str | None = None) -> list[float]:
        return [
            score for clip, score in scores if clip.label == label and domain in (None, clip.domain)
        ]

    normal, anomalous = select_scores("normal"), select_scores("anomalous")
    if not (normal and anomalous):
        return None
    if not all(select_scores("normal", domain) for domain in _DOMAINS):  # 2020, or a single domain.
        return {
            "AUC": compute_auc(normal, anomalous),
            "pAUC": compute_partial_auc(normal, anomalous),
        }
    # 2021: each domain is a separate test set.
    if scores[0][0].path.parent.name.lower().endswith("_test"):
        pairs = {
            domain: (select_scores("normal", domain), select_scores("anomalous", domain))
            for domain in _DOMAINS
        }
        if not all(map(all, pairs.values())):
            return None
        return {
            f"{name} ({domain})": compute_area(*pair)
            for name, compute_area in (("AUC", compute_auc), ("pAUC", compute_partial_auc))
            for domain, pair in pairs.items()
        }
    # From 2022, each domain's normal clips are ranked against the anomalies of both domains.
    domain_aucs = {
        f"AUC ({domain})": compute_auc(select_scores("normal", domain), anomalous)
        for domain in _DOMAINS
    }
    return domain_aucs | {"pAUC": compute_partial_auc(normal, anomalous)}

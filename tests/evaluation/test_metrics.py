import json
import math
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from asd_edge import AsdEdgeError
from asd_edge.datasets.layouts import Clip
from asd_edge.evaluation import ScoredClip, metrics, summarise


def build_rows(machine, fold, normal, anomalous, *threshold):
    labelled = [("normal", score) for score in normal] + [
        ("anomalous", score) for score in anomalous
    ]
    return [(machine, fold, label, score, *threshold) for label, score in labelled]


@pytest.mark.parametrize("decimals", [0, 1, 12])
@pytest.mark.parametrize("sizes", [(1, 1), (2, 5), (10, 50), (333, 47)])
def test_areas_match_scikit_learn_with_and_without_ties(sizes, decimals):
    rng = np.random.default_rng(sizes)
    for shift in (-1, 0, 1, 5):
        normal = rng.normal(0, 1, sizes[0]).round(decimals)
        anomalous = rng.normal(shift, 1, sizes[1]).round(decimals)
        ground_truth = np.repeat([0, 1], sizes), np.append(normal, anomalous)
        assert metrics.compute_auc(normal, anomalous) == pytest.approx(
            roc_auc_score(*ground_truth), abs=1e-12
        )
        assert metrics.compute_partial_auc(normal, anomalous) == pytest.approx(
            roc_auc_score(*ground_truth, max_fpr=0.1), abs=1e-12
        )


def test_scores_are_ranked_per_machine_and_fold_and_machines_have_equal_weight():
    summary = summarise(
        build_rows("a", 0, [1, 2], [3])
        + build_rows("a", 1, [10, 12], [11])
        + build_rows("b", 0, range(5, 99), [0])
    )
    assert [machine.auc for machine in summary.machines.values()] == [0.75, 0]
    assert summary.mean.auc == 0.375
    assert summary.mean.found is summary.mean.false_flags is None


def test_tuple_rows_accept_string_integer_and_boolean_labels():
    for normal, anomalous in [("normal", "anomalous"), (0, 1), (np.False_, np.True_)]:
        assert summarise([("a", 0, normal, 1), ("a", 0, anomalous, np.float32(2))]).mean.auc == 1
    with pytest.raises(AsdEdgeError, match="not 'broken'"):
        summarise([("a", 0, "broken", 1)])


def test_a_score_on_the_threshold_is_not_a_flag():
    mean = summarise(build_rows("a", 0, [0, 1, 2, 3], [2, 5], 2)).mean
    assert (mean.false_flags, mean.found) == (0.25, 0.5)


def test_a_clip_with_no_verdict_is_counted_but_is_not_a_true_positive():
    summary = summarise(build_rows("a", 0, [1, 3, math.nan], [0, math.inf], 2))
    mean = summary.mean
    assert (mean.normal, mean.anomalous, mean.no_verdict) == (3, 2, 2)
    assert (mean.auc, mean.found, mean.false_flags) == (0, 0, 0.5)
    json.dumps(summary.to_dict(), allow_nan=False)


def test_a_machine_with_only_normal_clips_has_a_false_positive_rate_and_no_auc():
    summary = summarise(build_rows("a", 0, [1, 3], [], 2) + build_rows("b", 0, [0], [5], 2))
    assert summary.machines["a"].auc is summary.machines["a"].found is None
    assert (summary.mean.auc, summary.mean.found, summary.mean.false_flags) == (1, 1, 0.25)


def test_scoring_the_same_faults_in_every_fold_does_not_narrow_the_interval():
    single_fold = summarise(build_rows("a", 0, range(10), [20, 21], 15)).mean
    tuple_rows = [
        row
        for fold in range(5)
        for row in build_rows("a", fold, [2 * fold, 2 * fold + 1], [20, 21], 15)
    ]
    clip_rows = [
        ScoredClip(*row, Clip(Path(str(row[3])), "a", "id_00", row[2])) for row in tuple_rows
    ]
    assert summarise(tuple_rows).mean == summarise(clip_rows).mean == single_fold


def test_a_few_correctly_classified_clips_give_a_wide_interval():
    mean = summarise(build_rows("a", 0, range(10), range(20, 25), 15)).mean
    assert 0.6 < mean.auc_interval[0] < 0.8
    assert mean.false_flags_interval == pytest.approx((0, 0.2775), abs=2e-4)  # The Wilson interval.


@pytest.mark.parametrize(("machine_count", "shift"), [(1, 1), (1, 2.5), (6, 1.5)])
def test_the_interval_covers_the_true_auc_in_about_95_percent_of_trials(machine_count, shift):
    rng, ground_truth, coverage = np.random.default_rng(0), (1 + math.erf(shift / 2)) / 2, []
    for _ in range(120):
        fleet = [
            build_rows(str(machine), 0, rng.normal(0, 1, 20), rng.normal(shift, 1, 10))
            for machine in range(machine_count)
        ]
        low, high = summarise(
            row for machine_rows in fleet for row in machine_rows
        ).mean.auc_interval
        coverage.append(low <= ground_truth <= high)
        assert high - low < 0.45 / math.sqrt(machine_count)
    assert np.mean(coverage) > 0.9

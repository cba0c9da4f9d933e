import numpy as np
import pytest
from scipy import stats

from asd_edge.calibration.thresholds import FleetStats, ThresholdConfig, compute_student_quantile


def build_fleet_stats(mode_distances):
    return FleetStats(mode_distances, ThresholdConfig())


def simulate_false_positive_rate(draw_samples, machine_count, window_count, rate, trial_count):
    """Return the flagged fraction of new normal windows, over fleets with random centres."""
    rng, rates = np.random.default_rng(0), []
    for _ in range(trial_count):
        centres = rng.normal(0, 5, machine_count)
        mode_distances = [
            (centre + draw_samples(rng, window_count)).astype(np.float32) for centre in centres
        ]
        fleet = build_fleet_stats(mode_distances)
        for distances, true_centre in zip(mode_distances, centres, strict=True):
            centre, scale = fleet.estimate_scale(distances)
            threshold = fleet.compute_threshold([(distances - centre) / scale], rate)
            rates.append(
                np.mean((true_centre + draw_samples(rng, 2000) - centre) / scale > threshold)
            )
    return np.mean(rates)


@pytest.mark.parametrize(("machine_count", "window_count"), [(1, 6), (2, 2), (16, 8)])
def test_few_windows_keep_false_positives_near_the_rate(machine_count, window_count):
    observed_rate = simulate_false_positive_rate(
        lambda rng, n: rng.normal(size=n), machine_count, window_count, 0.02, 200 // machine_count
    )
    assert 0.005 < observed_rate < 0.04


def test_autocorrelated_windows_keep_false_positives_near_the_rate():
    def draw_runs_of_ten(rng, count):
        return rng.normal(size=count // 10).repeat(10)

    assert simulate_false_positive_rate(draw_runs_of_ten, 1, 60, 0.02, 200) < 0.04


@pytest.mark.parametrize("rate", [0.02, 0.1])
def test_many_windows_give_the_quantile_of_a_skewed_distribution(rate):
    observed_rate = simulate_false_positive_rate(
        lambda rng, n: rng.exponential(size=n), 4, 2000, rate, 3
    )
    assert observed_rate == pytest.approx(rate, rel=0.2)


def test_one_extreme_outlier_does_not_inflate_the_scale():
    clean = np.random.default_rng(0).normal(size=(4, 10)).astype(np.float32)
    contaminated = clean.copy()
    contaminated[0, 0] = 100
    assert (
        build_fleet_stats(list(contaminated)).estimate_scale(contaminated[0])[1]
        < 2 * build_fleet_stats(list(clean)).estimate_scale(clean[0])[1]
    )


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 7, 300])
@pytest.mark.parametrize("tail", [0.3, 0.02, 1e-4])
def test_student_quantile_matches_scipy(tail, degrees_of_freedom):
    assert compute_student_quantile(tail, degrees_of_freedom) == pytest.approx(
        stats.t.isf(tail, degrees_of_freedom), rel=1e-3
    )

"""Estimating a score scale and a threshold from the held-out distances of normal windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.config import check_range


@dataclass(frozen=True)
class ThresholdConfig:
    fold_count: int = 5
    """Number of folds in time. Each fold's distances are measured against a fit to the others."""
    max_held_out_distances: int = 2000
    """Number of most recent held-out distances stored per mode."""
    prior_scale: float = 0
    """Prior standard deviation of normal distances, or 0 for no prior."""
    prior_windows: int = 2
    """Weight of `prior_scale`, in windows."""
    fleet_windows: int = 8
    """Weight of the fleet's variance in a mode's scale, in windows."""
    centre_errors: float = 1
    """Maximum shift of a mode's centre towards the fleet's, in standard errors."""
    min_scale: float = 0.01
    tail_windows: int = 5
    """Number of windows beyond an empirical quantile at which it gets half the weight."""

    def __post_init__(self) -> None:
        check_range(self, 2, 100, "fold_count")
        check_range(self, 1, 1e6, "max_held_out_distances")


class FleetStats:
    """Statistics pooled over `mode_distances`: the held-out distances of all machines' modes."""

    def __init__(self, mode_distances: Sequence[Floats], config: ThresholdConfig) -> None:
        self._config, self.window_count = config, sum(map(len, mode_distances))
        clipped = [_clip_outliers(distances) for distances in mode_distances]
        prior_windows = config.prior_windows if config.prior_scale else 0
        sum_of_squares = sum(len(distances) * float(distances.var()) for distances in clipped)
        degrees_of_freedom = sum(len(distances) - 1 for distances in clipped)
        sum_of_squares += prior_windows * config.prior_scale**2
        self._variance = sum_of_squares / max(degrees_of_freedom + prior_windows, 1)
        self._effective_fraction = _estimate_effective_fraction(clipped)
        self._degrees_of_freedom = max(
            degrees_of_freedom * self._effective_fraction + prior_windows, 1
        )
        self._centre = float(np.median([distances.mean() for distances in clipped]))
        scores = []
        for distances in mode_distances:
            centre, scale = self.estimate_scale(distances)
            scores.append((distances - centre) / scale)
        self._scores = np.concatenate(scores)

    def estimate_scale(
        self, distances: Floats, shrink_to_fleet: bool = True
    ) -> tuple[float, float]:
        """Return (centre, scale) of a mode's `distances`; score = (distance - centre) / scale."""
        clipped, count = _clip_outliers(distances), len(distances)
        fleet_windows = self._config.fleet_windows
        sum_of_squares = count * float(clipped.var()) + fleet_windows * self._variance
        scale = max(math.sqrt(sum_of_squares / (count - 1 + fleet_windows)), self._config.min_scale)
        # The mean of few windows is noisy, so `shrink_to_fleet` shrinks it towards the fleet's.
        mean, standard_error = float(clipped.mean()), scale / math.sqrt(count)
        max_shift = shrink_to_fleet * self._config.centre_errors * standard_error
        return min(max(self._centre, mean - max_shift), mean + max_shift), scale

    def compute_threshold(self, mode_scores: Sequence[Floats], rate: float) -> float:
        """Return the score that a fraction `rate` of a machine's normal windows exceeds.

        The estimate starts from a logistic tail. As windows accumulate, it moves to the empirical
        quantile of the fleet's scores, and then to that of the machine's `mode_scores`.
        """
        scores = np.concatenate(mode_scores)
        threshold = compute_logistic_quantile(rate)
        threshold += compute_student_quantile(
            rate, self._degrees_of_freedom
        ) - NormalDist().inv_cdf(1 - rate)
        threshold *= math.sqrt(
            1 + len(mode_scores) / max(len(scores) * self._effective_fraction, len(mode_scores))
        )
        for observed in (self._scores, scores) if len(self._scores) > len(scores) else (scores,):
            tail_count = len(observed) * self._effective_fraction * rate
            quantile = float(np.quantile(observed, 1 - rate))
            threshold += (
                (quantile - threshold) * tail_count / (tail_count + self._config.tail_windows)
            )
        return threshold


def compute_logistic_quantile(upper_tail: float) -> float:
    """Return the value that a unit-variance logistic variable exceeds with chance `upper_tail`.

    Normal audio has heavier tails than a Gaussian, and about those of this distribution.
    """
    return math.log((1 - upper_tail) / upper_tail) * math.sqrt(3) / math.pi


def compute_student_quantile(upper_tail: float, degrees_of_freedom: float) -> float:
    """Return the value that Student's t exceeds with probability `upper_tail`."""
    # With t = sqrt(n) * tan(angle) for n degrees of freedom, the density is cos(angle) ** (n - 1).
    angles = np.linspace(0, np.pi / 2, 20_001)
    cumulative_density = np.cumsum(
        np.cos((angles[1:] + angles[:-1]) / 2) ** (degrees_of_freedom - 1)
    )
    angle = np.interp(
        1 - 2 * upper_tail, np.append(0, cumulative_density / cumulative_density[-1]), angles
    )
    return math.sqrt(degrees_of_freedom) * math.tan(angle)


def _estimate_effective_fraction(mode_distances: Sequence[Floats]) -> float:
    """Return the effective sample size per window, from the lag-1 autocorrelation. At most 1."""
    centred = [distances - distances.mean() for distances in mode_distances]
    sum_of_squares = sum(float(distances @ distances) for distances in centred)
    autocorrelation = sum(float(distances[1:] @ distances[:-1]) for distances in centred) / (
        sum_of_squares or 1
    )
    return min((1 - autocorrelation) / (1 + autocorrelation), 1)


def _clip_outliers(distances: Floats) -> Floats:
    """Clip `distances` to three robust standard deviations of the median, given 6 or more."""
    if len(distances) < 6:
        return distances
    median = np.median(distances)
    radius = 4.5 * np.median(np.abs(distances - median))
    return np.asarray(np.clip(distances, median - radius, median + radius), np.float32)

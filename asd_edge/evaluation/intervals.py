"""95% confidence intervals for a mean over machines, from each machine's clip count.

Like Wilson's, an interval contains every true value that has the estimate within 1.96 standard
errors. Unlike a bootstrap's, it keeps a nonzero width when a few clips are all classified
correctly.
"""

from collections.abc import Sequence

import numpy as np

from asd_edge.evaluation.metrics import Rates

Interval = tuple[float, float]

_CANDIDATES = np.linspace(0, 1, 10_001)


def compute_fraction_interval(estimate: float, counts: Sequence[int]) -> Interval:
    """Return the interval of `estimate`, a mean of per-machine fractions of `counts` clips."""
    return _compute_interval(
        estimate, [_CANDIDATES * (1 - _CANDIDATES) / count for count in counts]
    )


def compute_auc_interval(estimate: float, counts: Sequence[tuple[int, int]]) -> Interval:
    """Return the interval of a mean AUC, given each machine's (normal, anomalous) `counts`.

    The variance is Hanley and McNeil's, made symmetric in the two counts.
    """
    covariance_factor = (1 - _CANDIDATES) / (2 - _CANDIDATES) + _CANDIDATES / (1 + _CANDIDATES)
    pair_variance = _CANDIDATES * (1 - _CANDIDATES)
    return _compute_interval(
        estimate,
        [pair_variance * (1 + ((m + n) / 2 - 1) * covariance_factor) / (m * n) for m, n in counts],
    )


def _compute_interval(estimate: float, variances: list[Rates]) -> Interval:
    """Return the interval of `estimate`, given each machine's variance at each candidate."""
    standard_error = np.sqrt(np.sum(variances, axis=0)) / len(variances)
    plausible = np.append(
        _CANDIDATES[np.abs(_CANDIDATES - estimate) <= 1.96 * standard_error], estimate
    )
    return float(plausible.min()), float(plausible.max())

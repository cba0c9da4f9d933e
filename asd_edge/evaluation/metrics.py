"""The ROC curve and the areas under it, as scikit-learn and DCASE define them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_FALSE_POSITIVE_RATE = 0.1
"""The upper limit of DCASE's pAUC."""

Rates = NDArray[np.float64]


def compute_roc_curve(normal: ArrayLike, anomalous: ArrayLike) -> tuple[Rates, Rates]:
    """Return the (false positive rates, true positive rates) at decreasing thresholds."""
    normal, anomalous = np.sort(normal), np.sort(anomalous)
    thresholds = np.unique(np.concatenate([normal, anomalous]))[::-1]
    return (
        np.append(0, 1 - np.searchsorted(normal, thresholds) / len(normal)),
        np.append(0, 1 - np.searchsorted(anomalous, thresholds) / len(anomalous)),
    )


def compute_auc(normal: ArrayLike, anomalous: ArrayLike) -> float:
    """Return P(an anomalous score > a normal score), counting a tie as half."""
    return _integrate_roc(*compute_roc_curve(normal, anomalous), end=1)


def compute_partial_auc(normal: ArrayLike, anomalous: ArrayLike) -> float:
    """Return the area up to a 10% false positive rate, scaled to 0.5 for chance and 1 at best."""
    area = _integrate_roc(*compute_roc_curve(normal, anomalous), MAX_FALSE_POSITIVE_RATE)
    chance_area = MAX_FALSE_POSITIVE_RATE**2 / 2
    return (1 + (area - chance_area) / (MAX_FALSE_POSITIVE_RATE - chance_area)) / 2


def _integrate_roc(false_positive_rates: Rates, true_positive_rates: Rates, end: float) -> float:
    """Return the trapezoidal area under the ROC curve, up to the false positive rate `end`."""
    widths = np.diff(false_positive_rates)
    clipped_widths = np.diff(np.minimum(false_positive_rates, end))
    slopes = np.diff(true_positive_rates) / np.where(widths > 0, widths, 1)
    return float(np.sum(clipped_widths * (true_positive_rates[:-1] + slopes * clipped_widths / 2)))

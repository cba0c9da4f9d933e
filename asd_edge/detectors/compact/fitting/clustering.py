"""Candidate partitions of points into clusters: Ward's method, refined by k-means."""

import math

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.calibration.methods.cross_fitting import Indices

_MAX_WARD_POINTS = 240
_K_MEANS_ITERATIONS = 3
_MAX_PROPOSALS = 3


def propose_partitions(
    points: Floats, max_cluster_count: int, min_cluster_size: int
) -> list[Indices]:
    """Return labels for `points`: one cluster, then a few splits of lower leave-one-out cost."""
    min_cluster_size = max(min_cluster_size, len(points) // 50)
    max_cluster_count = min(max_cluster_count, len(points) // min_cluster_size)
    sample = points[:: math.ceil(len(points) / _MAX_WARD_POINTS)]
    single_cluster = np.zeros(len(points), np.int64)
    best_labels, splits = single_cluster, []
    for centres in _compute_ward_centres(sample, max_cluster_count)[::-1]:
        labels = _refine_clusters(points, centres, min_cluster_size)
        cost = _compute_leave_one_out_cost(points, labels)
        if cost < _compute_leave_one_out_cost(points, best_labels):
            splits.append(best_labels := labels)
    stride = max(1, len(splits) // _MAX_PROPOSALS)
    return [single_cluster, *splits[::-stride][:_MAX_PROPOSALS]]


def _compute_ward_centres(points: Floats, max_cluster_count: int) -> list[Floats]:
    """Return the centres of Ward's clustering at each count from `max_cluster_count` down to 2."""
    # SciPy's `linkage` is not used: its import takes 0.5 s and 27 MB (SciPy 1.17, AMD EPYC), and
    # `learn` already takes up to 2.7 s and 170 MB of its targets of 3 s and 200 MB.
    centres, sizes, centres_by_step = points.copy(), np.ones(len(points)), []
    gram = centres @ centres.T
    while len(sizes) > 1:
        if len(sizes) <= max_cluster_count:
            centres_by_step.append(centres[: len(sizes)].copy())
        squared_norms = gram.diagonal()
        squared_distances = squared_norms + squared_norms[:, None] - 2 * gram
        costs = squared_distances / (1 / sizes + 1 / sizes[:, None])
        np.fill_diagonal(costs, np.inf)
        target, source = sorted(np.unravel_index(costs.argmin(), costs.shape))
        pair, last = [target, source], len(sizes) - 1
        centres[target] = np.average(centres[pair], axis=0, weights=sizes[pair])
        sizes[target] += sizes[source]
        centres[source], sizes[source] = centres[last], sizes[last]
        sizes, gram = sizes[:last], gram[:last, :last]
        for index in {target, source} - {last}:
            gram[index] = gram[:, index] = centres[:last] @ centres[index]
    return centres_by_step


def _refine_clusters(points: Floats, centres: Floats, min_cluster_size: int) -> Indices:
    """Return labels after k-means from `centres`, dissolving clusters that are too small."""
    for _ in range(_K_MEANS_ITERATIONS):
        costs = (centres**2).sum(axis=1) - 2 * points @ centres.T
        sizes = np.bincount(costs.argmin(axis=1), minlength=len(centres))
        labels = costs[:, sizes >= min(min_cluster_size, sizes.max())].argmin(axis=1)
        centres = _compute_centres(points, labels)
    return np.asarray(labels)


def _compute_centres(points: Floats, labels: Indices) -> Floats:
    membership = np.eye(labels.max() + 1, dtype=np.float32)[labels].T
    return np.asarray(membership @ points / membership.sum(axis=1, keepdims=True).clip(1))


def _compute_leave_one_out_cost(points: Floats, labels: Indices) -> float:
    """Return the mean log squared distance of a point to the centre of the rest of its cluster."""
    sizes = np.bincount(labels)
    squared_distances = ((points - _compute_centres(points, labels)[labels]) ** 2).sum(axis=1)
    return float(np.log(squared_distances * (sizes / (sizes - 1))[labels] ** 2 + 1e-9).mean())

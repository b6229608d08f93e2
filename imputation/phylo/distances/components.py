"""Connected components of the graph of observed distances, and submatrix selection."""

from collections.abc import Iterator

import numpy as np

JOINING_ASSUMPTION = (
    "each group is a clade rooted at its centre, with a stem length of half the mean "
    "within-group distance"
)
_BATCH_SIZE = 128  # rows or columns, so that a tree traversal stays in the CPU cache


def find_components(distance: np.ndarray) -> np.ndarray:
    """Label each taxon's connected component, from 0 for the largest.

    SciPy's ``connected_components`` would first make a sparse copy, several times as large.
    """
    labels = np.full(len(distance), -1)
    for root in range(len(distance)):
        stack = [root] if labels[root] < 0 else []
        while stack:
            neighbours = np.flatnonzero(~np.isnan(distance[stack.pop()]) & (labels < 0))
            labels[neighbours] = root
            stack += neighbours.tolist()
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def extract_submatrix(matrix: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Select the rows and columns at sorted ``indices``. Selecting all of them makes no copy."""
    return matrix if len(indices) == len(matrix) else matrix.take(indices, 0).take(indices, 1)


def iter_slices(length: int, batch_size: int | None = None) -> Iterator[slice]:
    size = batch_size or _BATCH_SIZE
    return (slice(start, start + size) for start in range(0, length, size))


def join_components(distance: np.ndarray, lower_bound: np.ndarray) -> np.ndarray:
    """Impute between complete components by ``JOINING_ASSUMPTION``, at least ``lower_bound``."""
    is_within = ~np.isnan(distance)
    row_mean = np.nanmean(distance, axis=1)
    depth = (row_mean - is_within @ row_mean / is_within.sum(axis=1) / 2).clip(0)
    depth_sum = depth[:, None] + depth
    min_stem_sum = (lower_bound - depth_sum)[~is_within].max()
    stem_sum = max(distance[np.triu(is_within, 1)].mean(), min_stem_sum) or 1.0
    return np.where(is_within, distance, np.maximum(depth_sum + stem_sum, lower_bound))

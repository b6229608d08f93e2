"""Least-squares imputation (Xia 2018), the method of DAMBE."""

import numpy as np
import scipy.linalg

from ...trees.search import search_local_optimum
from ...trees.topology import build_split_matrix
from .bounds import compute_triangle_bounds

_MAX_ITERATIONS = 20
_RIDGE_PENALTY = 1e-3  # shrinks an edge that no observed pair determines to its balanced length


def predict(distance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the path lengths of the tree that best fits the observed distances."""
    lower, upper = compute_triangle_bounds(distance)
    row_mean = np.nanmean(np.where(np.eye(len(distance)), np.nan, distance), axis=1)
    additive = row_mean[:, None] + row_mean - row_mean.mean()
    starts = [additive.clip(lower, upper), lower, (lower + upper) / 2]
    return min((_refine_paths(distance, start) for start in starts), key=lambda fit: fit[0])[1]


def _refine_paths(distance: np.ndarray, paths: np.ndarray) -> tuple[float, np.ndarray]:
    """Impute from ``paths``, rebuild the tree and refit it, while the squared error decreases."""
    best = np.inf, paths
    for _ in range(_MAX_ITERATIONS):
        tree = search_local_optimum(np.where(np.isnan(distance), paths, distance))
        paths = fit_path_lengths(
            distance, build_split_matrix(tree.edges).astype(float), tree.lengths
        )
        error = np.nansum((paths - distance) ** 2)
        if error >= best[0] * (1 - 1e-4):
            break
        best = error, paths
    return best


def fit_path_lengths(distance: np.ndarray, splits: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Fit edge lengths to the observed pairs by least squares, and return all path lengths.

    A path contains an edge if its two taxa differ in that row of ``splits``. Sums over pairs are
    then products with a graph Laplacian, so the pairs x edges design matrix is never built.
    """
    gram = np.abs(splits @ _compute_laplacian(1.0 * ~np.isnan(distance)) @ splits.T)
    distance_sums = (splits @ _compute_laplacian(np.nan_to_num(distance)) * splits).sum(axis=1)
    gram[np.diag_indices(len(prior))] += _RIDGE_PENALTY
    lengths = scipy.linalg.solve(gram, distance_sums + _RIDGE_PENALTY * prior, assume_a="pos")
    ancestor_depth = splits.T * lengths @ splits
    depth = ancestor_depth.diagonal()
    return depth[:, None] + depth - ancestor_depth - ancestor_depth.T


def _compute_laplacian(weights: np.ndarray) -> np.ndarray:
    return np.diag(weights.sum(axis=1)) - weights

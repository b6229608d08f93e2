"""Iterative refinement: build a tree, krige its residuals, and apply the neural networks."""

import numpy as np

from ...trees.search import ScoredTree, search_local_optimum
from ..components import iter_slices
from . import quantile_network as network
from .initialisation import compute_initial_estimate
from .neighbourhoods import NEIGHBOURHOOD_SIZE, compute_neighbourhood_features, iter_neighbourhoods
from .tree_features import TreeFit

_NEIGHBOURHOOD_BATCH_SIZE = 8  # With 1, operations are so short that threads contend for the GIL.


class RefinementState:
    """Each pair's three ``quantiles``, for a connected matrix with a mean distance of about 1."""

    def __init__(
        self,
        observed: np.ndarray,
        is_censored: np.ndarray,
        limit: float,
        initial: np.ndarray | None = None,
    ) -> None:
        self.observed, self.is_censored, self.limit = observed, is_censored, limit
        initial = compute_initial_estimate(observed) if initial is None else initial
        self.quantiles = np.array([np.maximum(initial, limit, out=initial, where=is_censored)] * 3)
        self.tree: ScoredTree | None = None
        self.is_target = np.isnan(observed)  # The other missing pairs keep their quantiles.

    def fit_tree(self) -> TreeFit:
        self.tree = search_local_optimum(self.quantiles[1], self.tree)
        return TreeFit(self.observed, self.is_censored, self.limit, self.quantiles, self.tree)

    def refine_quantiles(self, fit: TreeFit, weights: network.Weights) -> None:
        taxon_count, is_target = len(fit.observed), self.is_target
        neighbourhoods = np.array(list(iter_neighbourhoods(fit, is_target)))
        batches = iter_slices(len(neighbourhoods), _NEIGHBOURHOOD_BATCH_SIZE)
        predictions = [_predict_neighbourhoods(fit, neighbourhoods[x], weights) for x in batches]
        row_count = 2 * network.PAIR_BATCH_SIZE * taxon_count // np.count_nonzero(is_target)
        for rows in iter_slices(taxon_count, int(row_count) + 1):
            i, j = np.nonzero(np.tril(is_target[rows], rows.start))
            if len(i):
                centre, scale, features = fit.compute_features(i + rows.start, j)
                quantiles = centre + scale * network.predict_pair_quantiles(weights, features)
                self.set_quantiles(i + rows.start, j, quantiles)
        if predictions:  # They are more accurate than the pair network, so they overwrite it.
            pairs, weight, quantiles = map(np.hstack, zip(*predictions, strict=True))
            pairs, index = np.unique(pairs, return_inverse=True)
            means = [np.bincount(index, weight * q) / np.bincount(index, weight) for q in quantiles]
            self.set_quantiles(*np.divmod(pairs, taxon_count), np.array(means))

    def set_quantiles(self, i: np.ndarray, j: np.ndarray, quantiles: np.ndarray) -> None:
        is_target = self.is_target[i, j]
        i, j, quantiles = i[is_target], j[is_target], quantiles[:, is_target]
        bounded = np.maximum(quantiles, self.is_censored[i, j] * self.limit)
        self.quantiles[:, i, j] = self.quantiles[:, j, i] = bounded


def _predict_neighbourhoods(
    fit: TreeFit, taxa: np.ndarray, weights: network.Weights
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the missing pairs' flat indices, weights (highest at the centre) and quantiles."""
    centre, scale, features = compute_neighbourhood_features(fit, taxa)
    quantiles = centre + scale * network.predict_neighbourhood_quantiles(weights, features)
    rows, columns = taxa[:, :, None], taxa[:, None, :]
    n, i, j = np.nonzero(fit.is_missing[rows, columns] & (rows > columns))
    weight = (NEIGHBOURHOOD_SIZE - i) * (NEIGHBOURHOOD_SIZE - j)
    return taxa[n, i] * len(fit.observed) + taxa[n, j], weight, quantiles[:, n, i, j]

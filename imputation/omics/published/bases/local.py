"""Regression on correlated features, which lls and ills share."""

import numpy as np
from scipy.special import stdtrit

from ....extension import BaseInput
from ...neighbours import Neighbours, compute_absolute_correlations, find_neighbours
from ...row_statistics import count_observed, standardise_rows
from .regression import flatten_predictors, regress_rows

_PRIOR_P_THRESHOLD = 0.05
_PRIOR_OFFSET = 2  # added to a linked feature's correlation, to rank it above unlinked ones


def correlate_targets(data: BaseInput) -> tuple[np.ndarray, np.ndarray]:
    """Return the standardised layer, and the targets' absolute correlations with its rows."""
    predictors = standardise_rows(data.initial_values)[0]
    return predictors, compute_absolute_correlations(predictors[data.rows], predictors)


def regress_on_neighbours(
    data: BaseInput,
    predictors: np.ndarray,
    correlations: np.ndarray,
    counts: np.ndarray,
    ridge: float,
    min_correlation: np.ndarray | float = 0,
) -> np.ndarray:
    """Regress each target on up to ``counts`` features with at least ``min_correlation``.

    Features that the prior links to the target, and that correlate significantly, take precedence.
    They are used regardless of subset and count, up to half of the target's observed count.
    """
    targets = data.values[data.rows]
    observed = count_observed(targets)
    neighbours = _rank_neighbours(data, correlations, int(counts.max()), observed)
    is_linked = neighbours.scores >= _PRIOR_OFFSET
    is_forced = is_linked & (is_linked.cumsum(axis=1) <= observed[:, None] // 2)
    is_optional = ~is_forced & (neighbours.scores >= min_correlation)
    optional = neighbours._replace(rows=neighbours.select_rows(is_optional))
    optional_counts = counts - is_forced.sum(axis=1)
    masks = (is_forced | optional.mask_top_k(optional_counts, subset) for subset in data.subsets)
    return np.array(
        [regress_rows(targets, predictors, neighbours.select_rows(x), ridge) for x in masks]
    )


def regress_on_selected(
    targets: np.ndarray, predictors: np.ndarray, is_selected: np.ndarray, ridge: float
) -> np.ndarray:
    """``predictors`` is targets x predictors x samples, and ``is_selected`` masks its rows."""
    rows, indices = flatten_predictors(predictors)
    return regress_rows(targets, rows, np.where(is_selected, indices, -1), ridge)


def _rank_neighbours(
    data: BaseInput, scores: np.ndarray, count: int, observed: np.ndarray
) -> Neighbours:
    scores[np.arange(len(scores)), data.rows] = -np.inf
    if data.prior_links is not None:
        target, predictor = data.prior_links[data.rows].nonzero()
        degrees_of_freedom = (observed[target] - 2).clip(1)
        t = stdtrit(degrees_of_freedom, 1 - _PRIOR_P_THRESHOLD / 2)
        is_significant = scores[target, predictor] > t / np.sqrt(t**2 + degrees_of_freedom)
        scores[target[is_significant], predictor[is_significant]] += _PRIOR_OFFSET
        count = max(count, int(np.bincount(target[is_significant]).max(initial=0)))
    return find_neighbours(scores, count, data.subsets)

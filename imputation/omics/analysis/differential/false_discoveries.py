"""False discovery rates for a list that mixes t tests with on/off features.

Each feature is given a null mass: the expected count of false discoveries that it adds to the list.
"""

import numpy as np
import scipy

SIGNIFICANCE = 0.05
_MIN_NULL_FRACTION = 0.9
_MIN_LIST_LENGTH, _FEATURES_PER_RANK = 5, 100


def compute_local_rates(null_counts: np.ndarray) -> np.ndarray:
    """Return local false discovery rates, from the null's expected count of features as extreme.

    They are the slopes of the counts' convex minorant over the ranks (Grenander's estimator).
    """
    order, rates = np.argsort(null_counts, kind="stable"), np.empty(len(null_counts))
    rates[order] = (
        scipy.optimize.isotonic_regression(np.diff(null_counts[order], prepend=0)).x
        if len(order)
        else 0
    )
    return rates


def compute_discovery_rates(
    p: np.ndarray, is_incomplete: np.ndarray, on_off_rates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return p and q of the features with ``p``, followed by those with local ``on_off_rates``.

    A second stage takes discoveries out of the count of nulls (Benjamini and others 2006): only
    the incomplete ones, so that complete data have limma's q.
    """
    is_changed = _rank_features(p, len(p), on_off_rates)[1][: len(p)] < SIGNIFICANCE
    null_count = max(len(p) - int(np.sum(is_changed & is_incomplete)), _MIN_NULL_FRACTION * len(p))
    return _rank_features(p, null_count, on_off_rates)


def _rank_features(
    p: np.ndarray, null_count: float, on_off_rates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rank by local rates. An on/off feature's p is the null's fraction of features to its rank.

    Without such features, q is Benjamini-Hochberg's from the fifth rank on.
    """
    order, count = np.argsort(p, kind="stable"), len(p) + len(on_off_rates)
    null_counts = p[order] * null_count
    rates = np.append(compute_local_rates(null_counts), on_off_rates)
    ranking = np.argsort(rates, kind="stable")
    masses = np.append(np.diff(null_counts, prepend=0), on_off_rates)
    cumulative, ranks = np.cumsum(masses[ranking]), np.arange(1, count + 1)
    # Among many features, a very short list rests on a far tail, which real outliers make heavier.
    min_length = min(_MIN_LIST_LENGTH, 1 + count // _FEATURES_PER_RANK)
    ratios = cumulative / (ranks * np.minimum(ranks / min_length, 1))
    features = np.append(order, np.arange(len(p), count))[ranking]
    pooled_p = cumulative[np.searchsorted(rates[ranking], on_off_rates, "right") - 1] / count
    q = np.empty(count)
    q[features] = np.minimum.accumulate(ratios[::-1])[::-1]
    # Without changes the first ranks have small null counts too, which must not give a small p.
    odds = on_off_rates.clip(max=0.99) / (1 - on_off_rates.clip(max=0.99))
    p = np.append(p, np.maximum(pooled_p, SIGNIFICANCE * odds**2).clip(max=1))
    return p, q.clip(p, 1)

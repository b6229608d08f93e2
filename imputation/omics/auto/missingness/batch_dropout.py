"""Features that are absent from an entire batch, independently of their values in it."""

from typing import NamedTuple

import numpy as np

from ...row_statistics import compute_row_means
from .cells import MissingCells
from .sample_groups import BetaPrior, compute_residuals, infer_batches, sum_by_group

_EM_ITERATIONS = 8
_EXACTNESS_MIDPOINT, _EXACTNESS_SLOPE = 9.0, 6.0
_MIN_PROBABILITY = 0.01
_COMPLETE_SAMPLE_COUNT = 10  # not the cluster's size: any feature can be complete in a small one
_NEAR_ABSENCE_DEPTH, _LIMIT_QUANTILE = 0.66, 0.02
_MIN_HEIGHT = 2.0  # of a feature above the detection limit, in residual standard deviations


class BatchDropout(NamedTuple):
    labels: np.ndarray  # each fitted sample's batch
    probability: float  # that these are batches and not biological groups; 1 if from a design
    rates: np.ndarray  # the fraction of features that each batch drops
    rate_prior: BetaPrior  # of the features' missing rates in the remaining batches
    new_labels: np.ndarray | None = None  # each new sample's batch, if a design gives it
    nearest_labels: np.ndarray | None = None  # otherwise, the fitted batch that it resembles

    @classmethod
    def from_values(cls, values: np.ndarray, labels: np.ndarray | None) -> "BatchDropout | None":
        """Fit to features x samples. Without ``labels``, infer batches, or return None."""
        missing, probability = np.isnan(values), 1.0
        if labels is None:
            labels = infer_batches(missing)
            if (probability := _compute_batch_probability(values, labels)) < _MIN_PROBABILITY:
                return None
        labels = np.unique(labels, return_inverse=True)[1]
        counts, sizes = sum_by_group(missing, labels), np.bincount(labels)
        posterior = (counts == sizes) * 1.0
        for _ in range(_EM_ITERATIONS):
            dropped = posterior @ sizes
            prior = BetaPrior.from_counts(counts.sum(axis=1) - dropped, len(labels) - dropped)
            rates = (posterior.sum(axis=0) + 0.01) / (len(values) + 0.02)
            dropout = cls(labels, probability, rates, prior)
            posterior = dropout._compute_posterior(counts)
        return dropout

    def compute_cell_probabilities(self, cells: MissingCells) -> np.ndarray:
        """Return, for each cell, the probability that its batch dropped the feature."""
        counts = sum_by_group(np.isnan(cells.values), self.labels)
        posterior, is_new = self._compute_posterior(counts), ~cells.is_fitted
        probabilities = posterior[cells.rows, self.labels[np.where(is_new, 0, cells.columns)]]
        rows, columns = cells.rows[is_new], cells.columns[is_new] - len(self.labels)
        partial = np.where(counts == np.bincount(self.labels), 0, counts).sum(axis=1)[rows]
        probabilities[is_new] = self.predict_new(rows, columns, partial, cells.observed_count[rows])
        if self.nearest_labels is not None:
            probabilities[is_new] = posterior[rows, self.nearest_labels[columns]]
        return self.probability * probabilities

    def predict_new(
        self, rows: np.ndarray, columns: np.ndarray, partial: np.ndarray, observed: np.ndarray
    ) -> np.ndarray:
        """Return the probability of dropout for the missing cells of new samples.

        ``partial`` and ``observed`` count each cell's feature's missing and observed values in the
        fitted batches that have it.
        """
        if self.new_labels is None:
            return np.zeros(len(rows))
        _, labels, sizes = np.unique(self.new_labels, return_inverse=True, return_counts=True)
        keys, size = rows * len(sizes) + labels[columns], sizes[labels[columns]]
        rate = self.rates.mean()
        likelihood = self.rate_prior.predict_absence(size, partial, observed)
        return (np.bincount(keys)[keys] == size) * rate / (rate + (1 - rate) * likelihood)

    def _compute_posterior(self, counts: np.ndarray) -> np.ndarray:
        sizes, posterior = np.bincount(self.labels), np.zeros(counts.shape)
        rows, batches = np.nonzero(is_absent := counts == sizes)
        partial = np.where(is_absent, 0, counts).sum(axis=1)[rows]
        observed, rate = (len(self.labels) - counts.sum(axis=1))[rows], self.rates[batches]
        likelihood = self.rate_prior.predict_absence(sizes[batches], partial, observed)
        posterior[rows, batches] = rate / (rate + (1 - rate) * likelihood)
        return posterior


def _compute_batch_probability(values: np.ndarray, labels: np.ndarray) -> float:
    """Return the probability that clusters are batches, from their ratio of absences to near ones.

    Condition effects have every size, so a condition that removes some features nearly removes
    about as many: most of their values are missing, or they are much lower. A batch lacks a
    feature entirely. Two clusters are more often conditions than three.
    """
    counts, sizes = sum_by_group(np.isnan(values), labels), np.bincount(labels)
    is_absent, means = counts == sizes, compute_row_means(values)
    # Fewer features than clusters can always be given an exact pattern.
    if is_absent.any(axis=1).sum() <= len(sizes) or sizes.max() < 2:
        return 0.0
    # Clustering gives a few samples an exact pattern by chance, and one sample always.
    weights = _predict_completeness(counts, sizes) * (sizes - 1) / np.mean(sizes - 1)

    def compute_ratio(is_near: np.ndarray, weights: np.ndarray) -> float:
        return (weights[is_absent].sum() + 1) / (weights[is_near & ~is_absent].sum() + 1)

    cell_ratio = counts[is_absent & (sizes > 1)].sum() / (counts[~is_absent].sum() + 1)
    exactness = max(compute_ratio(counts >= sizes / 2, weights), cell_ratio)
    # Only an abundant feature needs an effect so large that batch effects cannot imitate it.
    is_near = _compute_depths(values, labels, counts) > _NEAR_ABSENCE_DEPTH
    exactness *= compute_ratio(is_near, weights * (means >= np.median(means)))
    exactness *= 1.0 if np.sum(sizes > 1) > 2 else 0.25
    odds = (exactness / _EXACTNESS_MIDPOINT) ** _EXACTNESS_SLOPE
    return odds / (1 + odds)


def _predict_completeness(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return features x clusters: the probability of no missing value, given the other clusters.

    A feature near the detection limit is nearly absent from batches and conditions alike.
    """
    missing, observed = np.where(counts == sizes, 0, counts), sizes - counts
    prior = BetaPrior.from_counts(observed.sum(axis=1), (missing + observed).sum(axis=1))
    missing, observed = _sum_other_clusters(missing), _sum_other_clusters(observed)
    # With the outcomes exchanged, absence is completeness.
    return prior.predict_absence(_COMPLETE_SAMPLE_COUNT, observed, missing) * (observed > 0)


def _compute_depths(values: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return features x clusters: 0 at the other clusters' mean, and 1 at the detection limit.

    A missing value has depth 1.
    """
    means, sizes = compute_row_means(values), np.bincount(labels)
    sums, observed = sum_by_group(np.nan_to_num(values - means), labels), sizes - counts
    reference = _sum_other_clusters(sums) / _sum_other_clusters(observed).clip(1)
    limit = np.nanquantile(values, _LIMIT_QUANTILE)
    # Where most values are missing, the feature may have its own limit, above the layer's.
    feature_limit = np.fmin.reduce(values, axis=1, keepdims=True).clip(limit)
    height = means + reference - np.where(counts >= sizes / 2, feature_limit, limit)
    height = height.clip(_MIN_HEIGHT * np.nanstd(compute_residuals(values)) or 1.0)
    depths = (reference - sums / observed.clip(1)) / height
    return (counts + observed * depths.clip(-1, 1)) / sizes


def _sum_other_clusters(terms: np.ndarray) -> np.ndarray:
    return terms.sum(axis=1, keepdims=True) - terms

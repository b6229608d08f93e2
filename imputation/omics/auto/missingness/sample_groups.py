"""Partitions of the samples: batches by their missingness patterns, and groups by their values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import betaln

from ...row_statistics import compute_row_means

_MAX_CLUSTERED_SAMPLES = 3_000  # The rest are assigned to the nearest centroid.
_MAX_GROUPS = 50
_MISSING_OFFSET = 0.5  # standardised: how far below its feature's minimum a missing value is set
_PATTERN_RATIO = 2.0
_MIN_PATTERN_Z = 5.0
_DROPOUT_RATES = np.array([[0.002], [0.01], [0.05], [0.2]])

# Maps the clustered samples' indices and their correlation matrix to their labels.
Clustering = Callable[[np.ndarray, np.ndarray], np.ndarray]


def sum_by_group(matrix: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Reduce features x samples to features x groups. ``labels`` are consecutive from 0."""
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    return np.add.reduceat(matrix[:, order], sizes.cumsum() - sizes, axis=1, dtype=float)


class BetaPrior(NamedTuple):
    """The distribution of the features' missing rates."""

    alpha: float = 1
    beta: float = 1

    @classmethod
    def from_counts(
        cls, missing: np.ndarray, total: np.ndarray, min_correlation: float = 1e-3
    ) -> "BetaPrior":
        """Fit by the method of moments."""
        mean = (missing.sum() + 0.01) / (total.sum() + 0.02)
        excess = np.sum((missing - mean * total) ** 2) / (mean * (1 - mean))
        correlation = (excess - total.sum()) / (total @ (total - 1) + 1e-9)
        concentration = 1 / np.clip(correlation, min_correlation, 0.7) - 1
        return cls(mean * concentration, (1 - mean) * concentration)

    def predict_absence(
        self, size: np.ndarray | int, missing_count: np.ndarray, observed_count: np.ndarray
    ) -> np.ndarray:
        """Return the probability that a feature is missing from all of ``size`` more samples."""
        a, b = missing_count + self.alpha, observed_count + self.beta
        return np.exp((betaln(a + size, b) - betaln(a, b)).clip(-200))


class _AbsenceScorer:
    """Scores the log likelihood gain if clusters can drop features, less their coding cost."""

    def __init__(self, missing: np.ndarray) -> None:
        self._missing, self._missing_count = missing, missing.sum(axis=1)
        total_count = np.full(len(missing), missing.shape[1])
        self._prior = BetaPrior.from_counts(self._missing_count, total_count)

    def score_cluster(self, size: int, absent_features: np.ndarray) -> float:
        if size < 2 or not len(absent_features):
            return 0.0
        feature_count, sample_count = self._missing.shape
        count = self._missing_count[absent_features]
        likelihood = self._prior.predict_absence(size, count - size, sample_count - count)
        gain = np.log1p(_DROPOUT_RATES * (1 / likelihood - 1)).sum(axis=1)
        gain += (feature_count - len(count)) * np.log1p(-_DROPOUT_RATES[:, 0])
        return max(gain.max() - size * np.log(sample_count) / 2, 0.0)

    def score_partition(self, labels: np.ndarray) -> float:
        counts = sum_by_group(self._missing, labels).T
        return sum(
            self.score_cluster(size, np.flatnonzero(count == size))
            for size, count in zip(np.bincount(labels), counts, strict=True)
        )


def infer_batches(missing: np.ndarray) -> np.ndarray:
    """Label the samples so that absence from entire clusters best explains ``missing``."""
    score_cluster = _AbsenceScorer(missing).score_cluster

    def assign_clusters(indices: np.ndarray, correlation: np.ndarray) -> np.ndarray:
        nearest = np.partition(correlation, -2, axis=1)[:, -2] + 1 / (len(indices) - 1)
        if np.quantile(nearest, 0.9) < min(_MIN_PATTERN_Z / np.sqrt(len(missing)), 0.5):
            return np.zeros(len(indices), int)  # No samples share a significant pattern.
        # Each node of the tree has its best score, the clusters that give it, and its absences.
        nodes = {n: (0.0, [[n]], np.flatnonzero(missing[:, x])) for n, x in enumerate(indices)}
        merges = _compute_linkage(correlation, "average")[:, :2].astype(int).tolist()
        for index, children in enumerate(merges, len(indices)):
            left, right = map(nodes.pop, children)
            score, clusters = left[0] + right[0], left[1] + right[1]
            absent_features = np.intersect1d(left[2], right[2], assume_unique=True)
            leaves = [leaf for cluster in clusters for leaf in cluster]
            if nodes and (joint_score := score_cluster(len(leaves), absent_features)) >= score:
                score, clusters = joint_score, [leaves]
            nodes[index] = score, clusters, absent_features
        labels = np.empty(len(indices), int)
        for label, leaves in enumerate(sorted(clusters, key=min)):
            labels[leaves] = label
        return labels

    return _partition_samples(missing, assign_clusters)


def infer_groups(values: np.ndarray) -> np.ndarray:
    """Label the samples by their values, or by their missingness if that explains far more."""
    residuals, missing = compute_residuals(values), np.isnan(values)
    deviation = np.nanstd(residuals, axis=1, keepdims=True)
    scale = deviation + (np.median(deviation) or 1)
    fill_values = np.fmin.reduce(residuals, axis=1, keepdims=True) - _MISSING_OFFSET * scale
    profiles = np.where(missing, fill_values, residuals)

    def assign_clusters(indices: np.ndarray, correlation: np.ndarray) -> np.ndarray:
        """Cut Ward's tree where the ratio of between- to within-group variance is highest."""
        merges, count = _compute_linkage(correlation, "ward"), len(indices)
        within = np.cumsum(merges[:, 2] ** 2)[::-1] + 1e-9  # for 1, 2, ... groups
        group_counts = np.arange(2, min(count // 2, _MAX_GROUPS) + 1)
        ratios = (within[0] / within[group_counts - 1] - 1) * (count - group_counts)
        labels = scipy.cluster.hierarchy.fcluster(
            merges, group_counts[np.argmax(ratios / (group_counts - 1))], "maxclust"
        )
        return labels - 1

    # Standardising detects many small changes, and weighting detects a few large ones.
    scale /= scale.mean()
    candidates = [_partition_samples(profiles * x, assign_clusters) for x in (1 / scale, scale)]
    candidates.append(infer_batches(missing))
    scores = list(map(_AbsenceScorer(missing).score_partition, candidates))
    # The last is the best of many partitions, which gains about 1 for each sample under the null.
    scores[-1] = (scores[-1] - missing.shape[1]) / _PATTERN_RATIO
    return candidates[np.argmax(scores)]


def compute_residuals(values: np.ndarray) -> np.ndarray:
    """Subtract each feature's mean, and then each sample's median."""
    residuals = values - compute_row_means(values)
    return residuals - np.ma.median(np.ma.masked_invalid(residuals), axis=0).filled(0)


def assign_samples(profiles: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Give each column of ``queries`` the label of the nearest centroid of ``profiles``."""
    centroids = sum_by_group(profiles, labels) / np.bincount(labels)
    return np.argmax(queries.T @ centroids - (centroids**2).sum(axis=0) / 2, axis=1)


def _compute_linkage(correlation: np.ndarray, method: str) -> np.ndarray:
    distances = scipy.spatial.distance.squareform((1 - correlation).clip(0), checks=False)
    return scipy.cluster.hierarchy.linkage(
        np.sqrt(distances) if method == "ward" else distances, method
    )


def _partition_samples(profiles: np.ndarray, assign_clusters: Clustering) -> np.ndarray:
    """Cluster the columns of ``profiles``, or a subsample of them, by their correlation."""
    sample_count = profiles.shape[1]
    if sample_count < 4:
        return np.zeros(sample_count, int)
    profiles = (profiles / (np.abs(profiles).max() or 1.0)).astype(np.float32)
    profiles -= profiles.mean(axis=1, keepdims=True)
    indices = np.sort(np.random.default_rng(0).permutation(sample_count)[:_MAX_CLUSTERED_SAMPLES])
    columns = (profiles - profiles.mean(axis=0))[:, indices]
    columns /= np.linalg.norm(columns, axis=0) + 1e-9
    labels = assign_clusters(indices, columns.T @ columns)
    if len(indices) == sample_count:
        return labels
    assigned = assign_samples(profiles[:, indices], labels, profiles)
    assigned[indices] = labels
    return assigned

"""Quantiles of the missing pairs within uncompared groups.

A group may be one clade, whose distances no tree determines, or unrelated taxa, whose distances
refinement has already estimated. A network weights that estimate against the row comparisons.
It was trained on exactly these features: changing them requires new weights.

If a clade's taxa were not compared with each other, a tree determines only the sum of the clade's
stem and each pendant length. But d(i, l) - d(j, l) varies over l with the homoplasy on the path
from i to j, so its variance increases with d(i, j), at a rate that the observed pairs calibrate.
"""

import numpy as np

from ....kernels.jit import kernel
from ...trees.topology import find_pendant_edges
from ..components import iter_slices
from .quantile_network import PAIR_BATCH_SIZE, Weights, predict_group_quantiles
from .tree_features import TreeFit, apply_symlog

_MAX_COLUMNS, _NEIGHBOUR_COUNT = 192, 3
_MIN_VARIANCE = 1e-3  # The variance for two unrelated rows is about 1.
_MAX_REFERENCE_TAXA = 32  # the subsample of a group with which each of its taxa is compared
_MAX_GATE = 0.85  # A higher gate means that the observed distances resolve the pair.
_ESTIMATE_COUNT, _IMPLIED, _STAR = 6, slice(1, 3), 5  # see ``RowComparison.estimate_distances``


class GroupModel:
    """``fit.quantiles`` holds the last iteration's quantiles, and ``group`` each taxon's label."""

    def __init__(self, fit: TreeFit, group: np.ndarray) -> None:
        self.fit, self.rows = fit, RowComparison(fit)
        self.size = np.bincount(group)[group].astype(np.float32)
        # For each taxon: the mean, minimum and maximum of each log estimate within its group.
        self.taxon_summary = np.zeros((3, _ESTIMATE_COUNT, len(group)), np.float32)
        self.group_summary = np.zeros_like(self.taxon_summary)
        # Twice the group's stem length: from the two implied distances, and its upper bound.
        self.stems = np.zeros((3, len(group)), np.float32)
        for label in range(1, group.max() + 1):
            taxa = np.flatnonzero(group == label)
            i, j = np.broadcast_arrays(taxa[:, None], taxa[:: -(-len(taxa) // _MAX_REFERENCE_TAXA)])
            estimates = np.where(i == j, np.nan, self.rows.estimate_distances(i, j)[0])
            logs = self.compute_log(estimates)
            summary = np.array([f(logs, axis=2) for f in (np.nanmean, np.nanmin, np.nanmax)])
            self.taxon_summary[..., taxa] = summary
            self.group_summary[..., taxa] = summary.mean(axis=2, keepdims=True)
            stems = np.nanmean(estimates[_STAR] - estimates[_IMPLIED], axis=(1, 2))
            self.stems[:, taxa] = np.r_[stems, 2 * self.rows.pendant_bound[taxa].min()][:, None]

    def predict_quantiles(
        self, weights: Weights, i: np.ndarray, j: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the pairs' quantiles, and whether each should replace those of refinement."""
        batches = [
            predict_group_quantiles(weights, *self.compute_features(i[batch], j[batch]))
            for batch in iter_slices(len(i), PAIR_BATCH_SIZE)
        ]
        quantiles, gate = map(np.hstack, zip(*batches, strict=True))
        return (np.exp(quantiles) - self.fit.offset).clip(0), gate < _MAX_GATE

    def compute_features(self, i: np.ndarray, j: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return dimensionless features, and the candidates of ``predict_group_quantiles``."""
        estimates, features = self.rows.estimate_distances(i, j)
        centre, _, tree_features = self.fit.compute_features(i, j)
        logs, quantiles = self.compute_log(estimates), self.compute_log(self.fit.quantiles[:, i, j])
        without_stem = self.compute_log(estimates[_STAR] - self.stems[:, i])
        candidates = np.vstack([quantiles, logs[1:], without_stem])
        differences = [
            candidates[3:] - logs[0],
            logs[_IMPLIED] - logs[_STAR],
            *((self.taxon_summary[:2, :, i] + self.taxon_summary[:2, :, j]) / 2 - logs),
            *(self.group_summary[..., i] - logs),
            self.group_summary[0, 1:, i].T - self.group_summary[0, 0, i],
            [self.compute_log(centre) - logs[0]],
        ]
        features += list(np.log(np.diff(quantiles, axis=0).clip(0) + 1e-3) / 2 + 1)
        features += [np.log(self.size[i] / 12), 3 * self.size[i] / len(self.size)]
        stacked = np.vstack([tree_features, features, apply_symlog(3 * np.vstack(differences))])
        return stacked.astype(np.float32), candidates

    def compute_log(self, distance: np.ndarray) -> np.ndarray:
        return np.log(distance.clip(0) + self.fit.offset)


class RowComparison:
    def __init__(self, fit: TreeFit) -> None:
        self.fit, observed, taxon_count = fit, fit.observed, len(fit.observed)
        positions = np.linspace(0, taxon_count - 1, min(taxon_count, _MAX_COLUMNS))
        columns = find_pendant_edges(fit.tree.edges).argsort()[positions.round().astype(int)]
        self.distances = np.ascontiguousarray(observed[:, columns])
        self.distances[columns, np.arange(len(columns))] = np.nan
        self.whitened = _compute_whitened_rows(fit, columns, ~np.isnan(self.distances))

        chunks = zip(*(_find_neighbours(fit, x) for x in iter_slices(taxon_count)), strict=True)
        neighbours, self.pendant_bound, self.closer_count = map(np.concatenate, chunks)
        taxa = np.broadcast_to(np.arange(taxon_count)[:, None], neighbours.shape)
        log_distance = np.log(observed[taxa, neighbours] + fit.offset)
        log_variance = self._compute_statistics(taxa, neighbours)[0]
        log_ratio = log_distance - log_variance
        self.local_log_ratio = log_ratio[:, :-1].mean(axis=1)
        self.log_ratio = np.median(log_ratio[:, :-1])
        covariance = np.cov(log_distance.ravel(), log_variance.ravel())
        self.global_features = [
            np.log(log_ratio[:, :-1].std() + 0.1),
            np.median(log_ratio[:, -1]) - self.log_ratio,
            covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1] + 1e-6),
            covariance[0, 1] / (covariance[1, 1] + 0.1),
            np.mean(observed[taxa, neighbours] == 0),
        ]

    def estimate_distances(
        self, i: np.ndarray, j: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return six estimates of the pairs' distances, and features of their reliability.

        They are the median of refinement, two distances implied by the variance, the two triangle
        bounds, and the distance on a star tree with no stem.
        """
        log_variance, log_kurtosis, count, *raw_statistics = self._compute_statistics(i, j)
        joint_missing, ties, lower, upper = raw_statistics
        log_ratios = self.log_ratio, (self.local_log_ratio[i] + self.local_log_ratio[j]) / 2
        implied = [np.exp(log_variance + log_ratio) - self.fit.offset for log_ratio in log_ratios]
        median, star = self.fit.quantiles[1, i, j], self.pendant_bound[i] + self.pendant_bound[j]
        estimates = [median, *implied, lower, np.where(count > 0, upper, median), star]
        features = [
            log_variance / 3,
            log_kurtosis,
            2 / np.sqrt(count + 1),
            np.log1p(joint_missing) / 2,
            ties / count.clip(1),
            *np.log1p(np.sort([self.closer_count[i], self.closer_count[j]], axis=0)),
            *(np.full_like(median, value) for value in self.global_features),
        ]
        return np.array(estimates, np.float32), features

    def _compute_statistics(self, i: np.ndarray, j: np.ndarray) -> list[np.ndarray]:
        statistics = _compare_rows(self.distances, self.whitened, i.flatten(), j.flatten())
        absolute_sum, square_sum, count, *raw_statistics = statistics.reshape(-1, *i.shape)
        variance = (absolute_sum / count.clip(1)) ** 2 + (count == 0) + _MIN_VARIANCE
        mean_square = square_sum / count.clip(1) + (count == 0) + _MIN_VARIANCE
        return [np.log(variance), np.log(mean_square / variance), count, *raw_statistics]


def _compute_whitened_rows(fit: TreeFit, columns: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Decorrelate each residual row on the tree, and standardise each column within ``mask``."""
    scale, chunks = fit.precision.scale[:, None], iter_slices(len(mask))
    products = (fit.precision.multiply_block(fit.residual[:, taxa] / scale) for taxa in chunks)
    whitened = np.vstack([product[columns].T for product in products])
    deviation = (np.abs(whitened) * mask).sum(axis=0) / mask.sum(axis=0).clip(1)
    scaled = whitened / (deviation + 0.1 * deviation.mean() + 1e-4)
    return np.ascontiguousarray(np.where(mask, scaled, np.nan), np.float32)


def _find_neighbours(fit: TreeFit, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return for each row: its nearest observed taxa, then the one at the median distance; its
    pendant length in the tree of its observed taxa; and the count of nearer, unobserved taxa.
    """
    distances, paths = fit.observed[rows].copy(), fit.path_length
    index = np.arange(len(distances))
    distances[index, index + rows.start] = np.nan
    counts = np.count_nonzero(~np.isnan(distances), axis=1)[:, None]
    ranks = np.hstack([np.minimum(np.arange(_NEIGHBOUR_COUNT), counts - 1), counts // 2])
    neighbours = np.take_along_axis(np.argsort(distances, axis=1), ranks, axis=1)
    nearest = neighbours[:, 0]
    gromov_products = (distances[index, nearest, None] + distances - paths[nearest]) / 2
    is_closer = (paths[rows] <= paths[rows][index, nearest, None]) & fit.is_missing[rows]
    closer_count = is_closer.sum(axis=1).astype(np.float32)
    return neighbours, np.nanmin(gromov_products, axis=1).clip(0), closer_count


@kernel
def _compare_rows(
    distances: np.ndarray, whitened: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Return for each pair of rows, over the columns observed in both: the sums of the absolute and
    squared whitened differences, the column count, the count of columns missing in both, the count
    of differences equal to the previous one, and the two triangle bounds.
    """
    statistics = np.empty((7, len(first)), np.float32)
    zero = np.float32(0)
    for pair in range(len(first)):
        row_a, row_b = whitened[first[pair]], whitened[second[pair]]
        absolute_sum = square_sum = count = joint_missing = zero
        for column in range(len(row_a)):
            difference = row_a[column] - row_b[column]
            count += np.float32(not np.isnan(difference))
            joint_missing += np.float32(np.isnan(row_a[column]) & np.isnan(row_b[column]))
            difference = zero if np.isnan(difference) else difference
            absolute_sum += abs(difference)
            square_sum += difference * difference
        row_a, row_b = distances[first[pair]], distances[second[pair]]
        ties, lower, upper, previous = zero, zero, np.float32(1e6), np.float32(np.nan)
        for column in range(len(row_a)):  # Every comparison with NaN is false.
            difference, total = row_a[column] - row_b[column], row_a[column] + row_b[column]
            ties += np.float32(abs(difference - previous) < np.float32(2e-6))
            lower = abs(difference) if abs(difference) > lower else lower
            upper = total if total < upper else upper
            previous = previous if np.isnan(difference) else difference
        values = absolute_sum, square_sum, count, joint_missing, ties, lower, upper
        for index in range(len(values)):  # A slice assignment takes 3 seconds to compile.
            statistics[index, pair] = values[index]
    return statistics

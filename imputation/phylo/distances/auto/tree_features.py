"""A tree fitted to a distance matrix, and the features that it gives for any pair.

The networks were trained on exactly these features: changing them requires new weights.
"""

import numpy as np

from ...trees.search import ScoredTree
from ...trees.topology import compute_path_lengths, find_pendant_edges
from ..components import iter_slices
from .kriging import BrownianPrecision, impute_residuals

EPSILON = 1e-5  # relative to the mean observed distance, which is 1
# The kriged distance (centre), the scale of its error, and dimensionless features on axis 0.
PairFeatures = tuple[np.ndarray, np.ndarray, np.ndarray]


class TreeFit:
    """``quantiles`` are those of the previous iteration, and ``limit`` is the censoring limit."""

    def __init__(
        self,
        observed: np.ndarray,
        is_censored: np.ndarray,
        limit: float,
        quantiles: np.ndarray,
        tree: ScoredTree,
    ) -> None:
        self.observed, self.is_censored, self.quantiles = observed, is_censored, quantiles
        self.tree, self.is_missing, self.limit = tree, np.isnan(observed), np.float32(limit)
        edges, lengths, pendant = tree.edges, tree.lengths.clip(0), find_pendant_edges(tree.edges)
        self.pendant_length = lengths[pendant].astype(np.float32)
        self.length_scale = np.float32(np.sqrt(lengths).mean() ** 2 + EPSILON)
        self.offset = 0.1 * self.length_scale  # keeps the log of a distance finite
        # Even a zero-length edge adds noise, and each taxon also has its own measurement error.
        self.edge_variance = lengths + self.offset
        self.edge_variance[pendant] += 0.6 * self.length_scale
        self.precision = BrownianPrecision(edges, self.edge_variance)

        self.residual = compute_path_lengths(edges, lengths)
        np.subtract(observed, self.residual, out=self.residual)
        self.loo_residual = impute_residuals(self.residual, self.is_missing, self.precision)
        self.edge_count = (
            compute_path_lengths(edges, np.ones_like(lengths)).clip(0, 255).astype(np.uint8)
        )
        self.path_length = compute_path_lengths(edges, lengths)  # recomputed, to lower peak memory
        # At [i, j], the fraction of i's tree neighbours that are observed with j, times 255.
        self.local_coverage = np.empty(observed.shape, np.uint8)
        scale = self.precision.scale[:, None]
        for columns in iter_slices(len(observed)):
            indicator = ~self.is_missing[:, columns] / scale
            smoothed = (indicator - self.precision.multiply_block(indicator)) * scale
            self.local_coverage[:, columns] = (smoothed * 255).clip(0, 255)

        summary = np.hstack([self._summarise_rows(rows) for rows in iter_slices(len(observed))])
        self.coverage, noise, error, self.row_mean, self.row_min, self.row_max = summary
        self.noise, self.fit_error = noise + 0.1 * noise.mean(), error + 0.1 * error.mean()
        self.global_features = [
            np.log(min(len(observed), 300) / 60),
            3 * (self.coverage.mean() - 0.7),
            np.log(self.length_scale * 10),
            np.log(np.median(self.noise) * 30),
            np.log(np.median(self.fit_error) * 30),
            np.log(self.row_mean.std() * 5 + 0.01),
            np.log(self.pendant_length.mean() / self.length_scale + 0.01),
            is_censored.any(),
        ]

    def _summarise_rows(self, rows: slice) -> np.ndarray:
        is_observed = ~self.is_missing[rows] & (self.edge_count[rows] > 0)
        count = is_observed.sum(axis=1)
        summary = [
            count / (len(self.observed) - 1),
            (np.abs(self.loo_residual[rows]) * is_observed).sum(axis=1) / count + EPSILON,
            (np.abs(self.residual[rows]) * is_observed).sum(axis=1) / count + EPSILON,
            (self.path_length[rows] + self.residual[rows]).mean(axis=1),
            np.where(is_observed, self.observed[rows], np.inf).min(axis=1),
            np.where(is_observed, self.observed[rows], 0).max(axis=1),
        ]
        return np.array(summary, np.float32)

    def compute_features(self, i: np.ndarray, j: np.ndarray) -> PairFeatures:
        path, edge_count = self.path_length[i, j], self.edge_count[i, j].astype(np.float32)
        is_censored, kriged = self.is_censored[i, j], path + self.residual[i, j]
        centre, deviation = np.maximum(kriged, is_censored * self.limit), self.precision.scale
        scale = deviation[i] * deviation[j] * (np.sqrt(self.noise[i] * self.noise[j]) + 0.1)
        (lower, median, upper), magnitude = self.quantiles[:, i, j], centre + self.offset
        features = [
            is_censored,
            upper > lower,
            np.log(magnitude),
            np.log(magnitude / scale) - 3,
            np.log1p(edge_count) - 2,
            4 / (edge_count + 1),
            apply_symlog((kriged - centre) / scale),
            apply_symlog((self.limit - kriged) / scale) / 2,
            apply_symlog((path - centre) / scale),
            apply_symlog((median - centre) / scale),
            apply_symlog((median - lower) / scale),
            apply_symlog((upper - median) / scale),
            apply_symlog((path - self.pendant_length[i] - self.pendant_length[j]) / scale) - 2,
            np.abs(self.row_mean[i] - self.row_mean[j]) / (magnitude + scale),
        ]
        for a, b in ((i, j), (j, i)):
            features += [
                self.local_coverage[a, b] / np.float32(80) - 2,
                np.log(self.coverage[a]),
                np.log(self.noise[a] * 30),
                np.log(self.fit_error[a] / scale),
                np.log(deviation[a] ** 2 / self.length_scale),
                np.log(self.pendant_length[a] / magnitude + 0.01) + 2,
                apply_symlog((self.row_mean[a] - self.row_mean.mean()) * 5),
                apply_symlog((centre - self.row_min[a]) / scale) / 2,
                apply_symlog((self.row_max[a] - centre) / scale) / 2,
            ]
        features += [np.full_like(centre, value) for value in self.global_features]
        return centre, scale, np.array(features)


def apply_symlog(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values)), values)

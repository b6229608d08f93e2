"""The missing cells of a set of features, with their MAR predictions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...row_statistics import compute_row_means, count_observed


@dataclass(frozen=True)
class MissingCells:
    """Cell arrays are in row-major order.

    A cell whose column is beyond ``values`` belongs to a new sample: it is predicted, and has no
    effect on its feature's parameters.
    """

    values: np.ndarray  # features x fitted samples, NaN where missing
    feature_variance: np.ndarray  # of the observed values, moderated
    factors: np.ndarray  # samples x top eigengenes, from ``PredictorSet.compute_factors``
    rows: np.ndarray
    columns: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    limit: np.ndarray  # This and ``side`` are as in ``StatedLimits``.
    side: np.ndarray

    @cached_property
    def observed_count(self) -> np.ndarray:
        return count_observed(self.values)

    @cached_property
    def observed_mean(self) -> np.ndarray:
        return compute_row_means(self.values)[:, 0]

    @cached_property
    def observed_minimum(self) -> np.ndarray:
        return np.fmin.reduce(self.values, axis=1)

    @cached_property
    def observed_deviation(self) -> np.ndarray:
        squares = np.nansum((self.values - self.observed_mean[:, None]) ** 2, axis=1)
        return np.sqrt(squares / self.observed_count)

    @cached_property
    def is_fitted(self) -> np.ndarray:
        return self.columns < self.values.shape[1]

    def sum_by_feature(self, terms: np.ndarray) -> np.ndarray:
        """Sum one term for each cell over the fitted samples."""
        return np.bincount(self.rows, terms * self.is_fitted, len(self.values))

    def to_dense(self, terms: np.ndarray, observed: np.ndarray | float) -> np.ndarray:
        """Return features x fitted samples: ``terms`` at the cells, ``observed`` elsewhere."""
        dense, fitted = np.full(self.values.shape, observed), self.is_fitted
        dense[self.rows[fitted], self.columns[fitted]] = terms[fitted]
        return dense

    def apply_direction(self, direction: int) -> "MissingCells":
        """Negate the values if ``direction`` is -1, so that detection always removes low ones."""
        if direction == 1:
            return self
        return replace(self, **{x: -getattr(self, x) for x in ("values", "mean", "limit", "side")})

    def drop_holdout(self) -> tuple[np.ndarray, "MissingCells"]:
        """Return the mask of non-holdout cells, and them. Holdout residuals update their means."""
        residual = self.values[self.rows, self.columns] - self.mean
        update = self.sum_by_feature(np.nan_to_num(residual)) / self.observed_count
        updated = replace(self, mean=self.mean + update[self.rows])
        return np.isnan(residual), updated._select_cells(np.isnan(residual))

    def select_features(self, mask: np.ndarray) -> "MissingCells":
        subset, variance = self._select_cells(mask[self.rows]), self.feature_variance[mask]
        rows = (np.cumsum(mask) - 1)[subset.rows]
        return replace(subset, values=self.values[mask], feature_variance=variance, rows=rows)

    def _select_cells(self, mask: np.ndarray) -> "MissingCells":
        names = "rows", "columns", "mean", "variance", "limit", "side"
        return replace(self, **{name: getattr(self, name)[mask] for name in names})

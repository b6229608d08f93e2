"""Accuracy metrics for imputed values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..omics.row_statistics import compute_row_means


def compute_rmse(expected: np.ndarray, imputed: np.ndarray, mask: np.ndarray) -> float:
    return float(np.sqrt(np.mean((imputed[mask] - expected[mask]) ** 2)))


def compute_nrmse(expected: np.ndarray, imputed: np.ndarray, mask: np.ndarray) -> float:
    """Return the RMSE in ``mask``, divided by the standard deviation of ``expected`` there."""
    return float(compute_rmse(expected, imputed, mask) / expected[mask].std())


class ErrorSums(NamedTuple):
    """Sums over some of a layer's scored cells, from which ``merge_scores`` gives the metrics."""

    cell_count: int
    observed_count: int  # of all cells, scored or not
    error: float
    squared_error: float
    row_mean_squared_error: float
    expected_mean: float
    expected_scatter: float  # the sum of squares about ``expected_mean``

    @classmethod
    def from_rows(
        cls, expected: np.ndarray, completed: np.ndarray, is_imputed: np.ndarray
    ) -> "ErrorSums":
        """Score the cells that are imputed in ``completed`` and observed in ``expected``."""
        is_observed = ~np.isnan(expected)
        mask = is_imputed & is_observed
        row_means = compute_row_means(np.where(is_imputed, np.nan, completed))
        values = expected[mask]
        errors, row_mean_errors = completed[mask] - values, (row_means - expected)[mask]
        mean = values.sum() / max(len(values), 1)
        squares = (np.sum(x**2) for x in (errors, row_mean_errors, values - mean))
        error_squares, row_mean_squares, scatter = squares
        counts = len(values), int(is_observed.sum())
        return cls(*counts, errors.sum(), error_squares, row_mean_squares, mean, scatter)


def merge_scores(parts: Sequence[ErrorSums]) -> dict[str, float]:
    """Return the columns of a study's results. The errors need at least two scored cells."""
    counts, observed, errors, squares, row_mean_squares, means, scatters = np.array(parts).T
    count = counts.sum()
    scores = {"hidden": int(count), "scored_fraction": count / observed.sum()}
    if count < 2:
        return scores
    scatter = scatters.sum() + counts @ (means - counts @ means / count) ** 2
    return scores | {
        "nrmse": np.sqrt(squares.sum() / scatter),
        "row_mean_nrmse": np.sqrt(row_mean_squares.sum() / scatter),
        "rmse": np.sqrt(squares.sum() / count),
        "bias": errors.sum() / count,
    }

"""Local least squares on the k most correlated features (Kim, Golub and Park 2005)."""

import numpy as np

from ....extension import BaseInput
from ...row_statistics import count_observed, impute_row_means, standardise_rows
from .local import correlate_targets, regress_on_neighbours, regress_on_selected

_RIDGE = 1e-6  # only to make the fit on collinear predictors unique


def list_parameters(sample_count: int) -> list[float]:
    """Return values of k from 2 to ``sample_count - 1``, in ratios of about 4/3."""
    max_k = max(2, sample_count - 1)
    return np.unique(np.geomspace(2, max_k, int(3.5 * np.log(max_k))).round().astype(int)).tolist()


def initialise_values(values: np.ndarray) -> np.ndarray:
    """Impute the row mean plus the sample's mean standardised residual, on the row's scale."""
    z, mean, norm = standardise_rows(impute_row_means(values))
    shift = z.sum(axis=0) / count_observed(values.T).clip(1)
    return np.where(np.isnan(values), mean + norm * shift, values)


def predict(data: BaseInput) -> np.ndarray:
    observed = count_observed(data.values)
    counts = _compute_neighbour_counts(data.parameter, observed[data.rows], np.median(observed))
    return regress_on_neighbours(data, *correlate_targets(data), counts, _RIDGE)


def predict_cross_layer(targets: np.ndarray, predictors: np.ndarray, k: float) -> np.ndarray:
    counts = _compute_neighbour_counts(k, count_observed(targets), targets.shape[1])
    is_selected = np.arange(predictors.shape[1]) < counts[:, None]
    return regress_on_selected(targets, predictors, is_selected, _RIDGE)


def _compute_neighbour_counts(k: float, observed: np.ndarray, median: float) -> np.ndarray:
    """Reduce ``k`` where the observed count is far below its median, to avoid overfitting."""
    return np.minimum(np.round(k * (observed / (0.75 * median)).clip(max=1)), observed - 2).clip(0)

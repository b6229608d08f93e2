"""The weights of the base learners and the variance of their sum, fitted to holdout cells."""

from typing import NamedTuple

import numpy as np

from ..simplex_weights import fit_simplex_weights
from .base_learners import EIGENGENE_ERROR, KERNEL_RIDGE, PREDICTOR_NORM
from .base_predictions import (
    ABUNDANCE,
    BATCH_ABSENT,
    LEARNERS,
    OBSERVED_COUNT,
    SAMPLE_LEVERAGE,
    SUPPORT,
)
from .missingness.mixture import INTERVAL_LEVEL

MAX_SQUARED_Z = 16.0  # keeps one outlier from widening every interval
# Learners shrink toward the mean, so their weights may sum to this. The mean gets the remainder.
_MAX_WEIGHT_SUM = 1.25
_PRIOR_WEIGHTS = np.array([0.22, 0.2, 0.3, 0.13, 0.25, 0.0])
_PRIOR_SLOPES = np.array([0.0, 0.25, 0.0, 0.25, *[0.0] * 10])
_PRIOR_MULTIPLIERS = np.array([-2.4, 2.4])  # for errors with heavy tails
# Pseudocounts of the priors. The slopes' is larger: they are extrapolated beyond the holdout.
_WEIGHT_PRIOR_COUNT, _SCALE_PRIOR_COUNT, _SLOPE_PRIOR_COUNT = 100, 50, 300
_MAX_WEIGHT_QUANTILE = 0.9
_OUTLIER_THRESHOLD = 8.0  # multiple of the MSE at which a holdout cell is down-weighted


class StackingModel(NamedTuple):
    weights: np.ndarray  # of the columns ``LEARNERS``
    deviation_slopes: np.ndarray  # of the log standard deviation on the variance features
    variance_feature_means: np.ndarray
    interval_multipliers: np.ndarray  # the interval's bounds, in standard deviations
    mean_support: float = 1.0  # of the holdout cells
    mean_observed_count: float = 1.0  # of their features

    @classmethod
    def fit(cls, predictions: np.ndarray, y: np.ndarray, scale: np.ndarray) -> "StackingModel":
        """``y`` is each cell's standardised value, and ``scale`` its feature's deviation."""
        if not len(y):
            return cls(_PRIOR_WEIGHTS, _PRIOR_SLOPES, 0 * _PRIOR_SLOPES, _PRIOR_MULTIPLIERS)
        weights = _fit_weights(predictions[:, LEARNERS], y, scale)
        mean = predictions[:, LEARNERS] @ weights
        features = _compute_variance_features(predictions, mean, scale)
        feature_means = features.mean(axis=0) * (_PRIOR_SLOPES == 0)
        feature_means[0] = 0
        slopes = _fit_deviation_slopes(features - feature_means, y - mean)
        expected = np.exp((features - feature_means) @ slopes)
        z, data_weight = (y - mean) / expected, len(y) / (len(y) + _SCALE_PRIOR_COUNT)
        # Cells are weighted as in the RMSE, with a cap so that a few cannot dominate.
        cell_weights = (expected * scale) ** 2
        cell_weights = cell_weights.clip(max=np.quantile(cell_weights, _MAX_WEIGHT_QUANTILE))
        mean_square = np.average(np.minimum(z**2, MAX_SQUARED_Z), weights=cell_weights)
        deviation = np.sqrt(data_weight * mean_square + 1 - data_weight)
        slopes[0] += np.log(deviation)
        quantiles = np.quantile(z / deviation, [(1 - INTERVAL_LEVEL) / 2, (1 + INTERVAL_LEVEL) / 2])
        lower, upper = data_weight * quantiles + (1 - data_weight) * _PRIOR_MULTIPLIERS
        multipliers = np.array([min(lower, -0.5), max(upper, 0.5)])
        support, count = predictions[:, [SUPPORT, OBSERVED_COUNT]].mean(axis=0) + 1e-9
        return cls(weights, slopes, feature_means, multipliers, float(support), float(count))

    def predict(self, predictions: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's mean and standard deviation, both standardised."""
        mean, count = predictions[:, LEARNERS] @ self.weights, predictions[:, OBSERVED_COUNT]
        features = _compute_variance_features(predictions, mean, scale)
        log_deviation = (features - self.variance_feature_means) @ self.deviation_slopes
        variance = np.exp(2 * log_deviation.clip(-8, 2))
        # Holdout cells cannot show the error where a feature's predictors are missing too, or
        # where it has few values. There the error approaches that of the feature's mean.
        deficit = (1 - predictions[:, SUPPORT] / self.mean_support).clip(0) ** 2
        deficit = np.maximum(deficit, (1 - count / self.mean_observed_count).clip(0) ** 4)
        variance += deficit * (1 + 1 / count - variance).clip(0)
        return mean, np.sqrt(variance)


def _fit_weights(predictions: np.ndarray, y: np.ndarray, scale: np.ndarray) -> np.ndarray:
    squares = (predictions @ _PRIOR_WEIGHTS - y) ** 2
    cell_weights = scale / np.sqrt(1 + squares / (_OUTLIER_THRESHOLD * squares.mean() + 1e-30))
    candidates = np.column_stack([predictions * _MAX_WEIGHT_SUM, np.zeros(len(y))])
    errors = (candidates - y[:, None]) * (cell_weights / cell_weights.mean())[:, None]
    prior = np.append(_PRIOR_WEIGHTS, _MAX_WEIGHT_SUM - _PRIOR_WEIGHTS.sum()) / _MAX_WEIGHT_SUM
    (weights,) = fit_simplex_weights((errors.T @ errors)[None], prior, _WEIGHT_PRIOR_COUNT / len(y))
    return weights[:-1] * _MAX_WEIGHT_SUM


def _compute_variance_features(
    predictions: np.ndarray, mean: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    count, clipped = predictions[:, OBSERVED_COUNT], mean.clip(-3, 3)
    # A pseudo-error keeps a feature with few values from getting a variance near 0.
    errors = predictions[:, EIGENGENE_ERROR:PREDICTOR_NORM] + 1 / count[:, None] ** 0.5
    errors *= ((1 + 1 / count) / count)[:, None]
    dispersion = predictions[:, : KERNEL_RIDGE + 1].var(axis=1) + 0.003
    norms = predictions[:, PREDICTOR_NORM] + 0.1, predictions[:, SAMPLE_LEVERAGE] + 0.01
    logs = map(np.log, (errors, dispersion, *norms, scale))
    terms = clipped, np.abs(clipped), 1 / count**0.5, np.log(errors[:, 0]) * clipped
    context = predictions[:, [ABUNDANCE, BATCH_ABSENT]]
    return np.column_stack([np.ones(len(mean)), *logs, *terms, context])


def _fit_deviation_slopes(features: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Fit a gamma regression of the absolute errors, shrunk toward ``_PRIOR_SLOPES``."""
    sizes, slopes = 1.3 * np.abs(errors), _PRIOR_SLOPES.copy()
    counts = _SCALE_PRIOR_COUNT, *[_SLOPE_PRIOR_COUNT] * (len(slopes) - 2), _SCALE_PRIOR_COUNT
    inverse_hessian = np.linalg.inv(features.T @ features + (prior := np.diag(counts)))
    for _ in range(12):
        excess = np.minimum(sizes / np.exp(features @ slopes), 8) - 1
        slopes += inverse_hessian @ (features.T @ excess + prior @ (_PRIOR_SLOPES - slopes))
    return slopes

"""The error of a distance that is estimated from the tree, as learnt from held-out pairs."""

from typing import NamedTuple

import numpy as np

# The weights of the prior, in held-out pairs.
_PRIOR_COUNTS, _PRIOR_COUNT = np.array([3, 30, 30]), 20


class ErrorModel(NamedTuple):
    """The estimate is the path plus ``gain`` times a correction.

    The log of its mean absolute error is linear in the logs of its relative variance and the path.
    """

    gain: float
    half_width: float  # of the 95% interval, in mean absolute errors
    intercept: float
    variance_slope: float = 0.5
    path_slope: float = 0

    def predict_quantiles(self, predictors: np.ndarray, scale: float) -> np.ndarray:
        """``predictors`` are rows of paths, corrections and variances. ``scale`` is a mean path."""
        path, correction, _ = predictors
        _, log_variance, log_path = _compute_features(predictors, scale)
        log_error = self.intercept + self.variance_slope * log_variance + self.path_slope * log_path
        median, half_width = (
            path + self.gain * correction,
            self.half_width * scale * np.exp(log_error),
        )
        return np.array([median - half_width, median, median + half_width])

    def fit_holdout(
        self, expected: np.ndarray, predictors: np.ndarray, scale: float
    ) -> "ErrorModel":
        """Update this prior model, by a gamma regression of the absolute error."""
        path, correction, variance = predictors
        weight = len(path) / (len(path) + _PRIOR_COUNT)
        # One pseudo-observation keeps the prior's gain where the corrections are all 0.
        norm = correction**2 @ (1 / variance)
        prior_norm = norm / (len(path) + 1) + 1e-12
        gain = (correction / variance @ (expected - path) + prior_norm * self.gain) / (
            norm + prior_norm
        )
        gain = min(gain, 1)
        errors = np.abs(expected - path - gain * correction) / scale + 1e-9
        features = np.array(_compute_features(predictors, scale))
        coefficients = prior = np.array(self[2:])
        hessian = features @ features.T + np.diag(_PRIOR_COUNTS)
        for _ in range(60):
            ratios = errors / np.exp(coefficients @ features)
            gradient = features @ (ratios - 1) + _PRIOR_COUNTS * (prior - coefficients)
            step = np.linalg.solve(hessian, gradient)
            coefficients = coefficients + step / max(1, np.abs(step).max())
        quantile = np.quantile(ratios, 0.95) if len(ratios) else 0
        return ErrorModel(
            gain, self.half_width + weight * (quantile - self.half_width), *coefficients
        )


# For pairs that are missing at random. The correction is the predicted residual.
ORDINARY_PRIOR = ErrorModel(gain=1, half_width=3, intercept=-2.5)


def get_distant_prior(missing_fraction: float) -> ErrorModel:
    """For pairs that are missing because they are long, which a tree of the others underestimates.

    The constants fit simulated and real matrices with 30 to 97% of the pairs missing.
    """
    relative_error = 0.04 + 0.11 * missing_fraction
    return ErrorModel(
        0.03 + 0.14 * missing_fraction, half_width=4.5, intercept=np.log(relative_error)
    )


def get_distant_predictors(path: np.ndarray, scale: float) -> np.ndarray:
    """The residuals around such a pair are a biased sample, so the path is the correction."""
    return np.array([path, path, (path + 0.01 * scale) ** 2])


def _compute_features(predictors: np.ndarray, scale: float) -> list[np.ndarray]:
    path, _, variance = predictors
    return [np.ones(len(path)), np.log(variance / scale**2), np.log(path / scale + 0.01)]

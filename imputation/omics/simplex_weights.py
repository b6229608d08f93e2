"""Least-squares model weights that are non-negative and sum to 1.

A weighted prediction's error is then the weighted sum of the models' errors, so the fit needs
only the Gram matrix of those errors.
"""

import numpy as np

from ..kernels.jit import kernel


def fit_simplex_weights(grams: np.ndarray, prior: np.ndarray, shrinkage: float) -> np.ndarray:
    """Minimise ``w' G w + shrinkage * (prior' G prior) * |w - prior|^2`` for each matrix G."""
    weights = np.tile(prior, (len(grams), 1))
    _run_pairwise_descent(grams, weights, shrinkage)
    return weights


@kernel
def _run_pairwise_descent(grams: np.ndarray, weights: np.ndarray, shrinkage: float) -> None:
    """Move weight from the active model with the highest gradient to that with the lowest."""
    model_count = weights.shape[1]
    gradient = np.empty(model_count)
    for row in range(len(grams)):
        gram, w = grams[row], weights[row]
        error = 0.0
        for i in range(model_count):
            gradient[i] = 0
            for j in range(model_count):
                gradient[i] += gram[i, j] * w[j]
            error += gradient[i] * w[i]
        penalty = shrinkage * error
        for _ in range(100 * model_count):
            high, low = -1, 0
            for i in range(model_count):
                if w[i] > 0 and (high < 0 or gradient[i] > gradient[high]):
                    high = i
                if gradient[i] < gradient[low]:
                    low = i
            if not gradient[high] - gradient[low] > 1e-7 * error > 0:
                break
            curvature = gram[high, high] + gram[low, low] - 2 * gram[high, low] + 2 * penalty
            step_size = min(w[high], (gradient[high] - gradient[low]) / curvature)
            w[high] -= step_size
            w[low] += step_size
            for i in range(model_count):
                gradient[i] += step_size * (gram[low, i] - gram[high, i])
            gradient[high] -= step_size * penalty
            gradient[low] += step_size * penalty

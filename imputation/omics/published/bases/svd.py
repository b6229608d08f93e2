"""Iterated regression on the leading eigengenes (Troyanskaya 2001)."""

import numpy as np

from ....extension import BaseInput
from ...row_statistics import compute_row_means
from .gaussian import (
    compute_axes,
    decompose_scatter,
    impute_conditional_means,
    regress_on_eigengenes,
    stack_states,
)

_TOLERANCE = 0.01  # relative to the layer's norm
_MAX_ITERATIONS = 100
_SIGNAL_TO_NOISE = 100  # a weak ridge, for features with fewer observed values than eigengenes


def list_parameters(sample_count: int) -> list[float]:
    return [max(1, round(0.2 * sample_count))]


def fit(data: BaseInput) -> np.ndarray:
    """For each subset, return the Gaussian axes equivalent to regression on its eigengenes."""
    centred = data.values - compute_row_means(data.values)
    return stack_states([_fit_axes(centred[subset], data.parameter) for subset in data.subsets])


def predict(data: BaseInput) -> np.ndarray:
    targets = data.values[data.rows]
    mean = compute_row_means(targets)
    return np.array(
        [impute_conditional_means(targets - mean, axes)[0] + mean for axes in data.state]
    )


def predict_cross_layer(targets: np.ndarray, predictors: np.ndarray, rank: float) -> np.ndarray:
    return regress_on_eigengenes(targets, predictors, lambda x: _get_signal_to_noise(x, rank))


def _fit_axes(centred: np.ndarray, rank: float) -> np.ndarray:
    imputed = np.nan_to_num(centred)
    for _ in range(_MAX_ITERATIONS):
        eigenvalues, vectors = decompose_scatter(imputed)
        axes = compute_axes(vectors, _get_signal_to_noise(eigenvalues, rank))
        previous, imputed = imputed, impute_conditional_means(centred, axes)[0]
        if np.linalg.norm(imputed - previous) <= _TOLERANCE * np.linalg.norm(previous):
            break
    return axes


def _get_signal_to_noise(eigenvalues: np.ndarray, rank: float) -> np.ndarray:
    """It is 0 except for the last ``rank`` ascending eigenvalues, within the numerical rank."""
    is_leading = np.arange(eigenvalues.shape[-1])[::-1] < rank
    return _SIGNAL_TO_NOISE * (is_leading & (eigenvalues > 1e-12 * eigenvalues[..., -1:]))

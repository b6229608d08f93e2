"""Bayesian PCA with automatic relevance determination (Oba 2003).

Oba's update of the components needs only the expected scatter matrix, in whose eigenbasis it is
diagonal. It is therefore iterated to convergence between passes over the data, and few are needed.
"""

import numpy as np

from ....extension import BaseInput
from ....kernels.jit import kernel
from ...row_statistics import impute_row_means
from .gaussian import (
    LowRankSum,
    compute_axes,
    impute_conditional_means,
    is_wide,
    regress_on_eigengenes,
    stack_states,
)

_TOLERANCE = 0.01  # relative to the noise's standard deviation, per missing value
_MAX_PASSES = 50
_UPDATE_COUNT = 100
_SUBSPACE_ITERATIONS = 2


def list_parameters(sample_count: int) -> list[float]:
    return [max(1, sample_count - 1)]


def fit(data: BaseInput) -> np.ndarray:
    """For each subset, return the sample means stacked above the axes of their Gaussian."""
    return stack_states([_fit_gaussian(data.values[x], int(data.parameter)) for x in data.subsets])


def predict(data: BaseInput) -> np.ndarray:
    targets = data.values[data.rows]
    return np.array([impute_conditional_means(targets - x[0], x[1:])[0] + x[0] for x in data.state])


def predict_cross_layer(targets: np.ndarray, predictors: np.ndarray, rank: float) -> np.ndarray:
    return regress_on_eigengenes(
        targets, predictors, lambda x: estimate_relevance(x, predictors.shape[1:], int(rank))[0]
    )


def _fit_gaussian(values: np.ndarray, rank: int) -> np.ndarray:
    imputed, noise, sample_count = impute_row_means(values), 0.0, values.shape[1]
    missing_count = np.count_nonzero(np.isnan(values))
    covariance_sum: np.ndarray | LowRankSum
    if is_wide(values):
        covariance_sum, rank = LowRankSum(np.zeros(sample_count), []), min(rank, len(values))
    else:
        covariance_sum = np.zeros((sample_count, sample_count))
    for _ in range(_MAX_PASSES):
        mean = imputed.mean(axis=0)
        centred = imputed - mean
        eigenvalues, vectors = _decompose_expected_scatter(centred, covariance_sum, noise)
        variances = eigenvalues.clip(0)[None] / len(values)
        (signal,), (noise,) = estimate_relevance(variances, values.shape, rank)
        axes = compute_axes(vectors, signal)
        expected, covariance_sum = impute_conditional_means(values - mean, axes)
        imputed = expected + mean
        if np.sum((expected - centred) ** 2) <= _TOLERANCE**2 * noise * missing_count:
            break
    return np.vstack([mean, axes])


def _decompose_expected_scatter(
    centred: np.ndarray, covariance_sum: np.ndarray | LowRankSum, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``eigh(centred.T @ centred + noise * covariance_sum)``.

    In a wide layer, at most one component for each feature is relevant. Subspace iteration finds
    those, and the first eigenvalue is the sum of the others, with a vector of zeros.
    """
    if isinstance(covariance_sum, np.ndarray):
        return np.linalg.eigh(centred.T @ centred + noise * covariance_sum)
    product = centred.T
    for _ in range(_SUBSPACE_ITERATIONS):
        basis = np.linalg.qr(product)[0]
        product = centred.T @ (centred @ basis) + noise * (covariance_sum @ basis)
    eigenvalues, vectors = np.linalg.eigh(basis.T @ product)
    trace = np.vdot(centred, centred) + noise * covariance_sum.compute_trace()
    vectors = np.pad(basis @ vectors, ((0, 0), (1, 0)))
    return np.append(trace - eigenvalues.sum(), eigenvalues), vectors


def estimate_relevance(
    eigenvalues: np.ndarray, data_shape: tuple[int, ...], rank: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of ascending eigenvalues, return signal-to-noise ratios and noise variance."""
    total = eigenvalues.sum(axis=1, keepdims=True)
    total[total == 0] = 1
    fractions = np.ascontiguousarray((eigenvalues / total)[:, -rank:])
    signal, noise = np.zeros_like(eigenvalues), np.empty(len(eigenvalues))
    ratios = np.empty_like(fractions)
    _run_updates(fractions, data_shape[0], data_shape[1], ratios, noise)
    signal[:, -rank:] = ratios
    return signal, noise * total[:, 0]


@kernel
def _run_updates(
    fractions: np.ndarray, row_count: int, sample_count: int, signal: np.ndarray, noise: np.ndarray
) -> None:
    """Apply Oba's updates to the loadings ``w``, their variance and the noise precision ``tau``."""
    count = fractions.shape[1]
    w, variance = np.empty(count), np.empty(count)
    for row in range(len(fractions)):
        fraction = fractions[row]
        tau = 1 / max(fraction[count - (min(count, row_count) + 1) // 2], 1e-9)
        for k in range(count):
            w[k], variance[k] = np.sqrt(fraction[k]), 1
        for _ in range(_UPDATE_COUNT):
            explained = 0.0
            for k in range(count):
                alpha = sample_count / (tau * w[k] ** 2 + variance[k])
                posterior = 1 / (1 + tau * w[k] ** 2 + variance[k])
                product = fraction[k] * tau * w[k] * posterior
                inverse = 1 / (posterior * (1 + tau * product * w[k]) + alpha / row_count)
                w[k] = product * inverse if product > 1e-30 else 0.0
                variance[k] = inverse * sample_count / row_count
                explained += product * w[k]
            tau = sample_count / max(1 - explained, 1e-9)
        for k in range(count):
            signal[row, k] = tau * w[k] ** 2 / (1 + variance[k])
        noise[row] = 1 / tau

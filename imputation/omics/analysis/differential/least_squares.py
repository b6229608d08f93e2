"""Each feature's least-squares fit to its observed values."""

from typing import NamedTuple

import numpy as np

from ....kernels.jit import inlined, kernel
from ....kernels.linalg import compute_dot

_RANK_TOLERANCE = 1e-7


class LeastSquaresFit(NamedTuple):
    estimate: np.ndarray  # features x contrasts; 0 if the contrast is not estimable
    unscaled_variance: np.ndarray  # likewise, in residual variances; infinite if not estimable
    residuals: np.ndarray  # features x samples; 0 where a value is missing
    residual_df: np.ndarray


class LinearModel(NamedTuple):
    """An intercept for each stratum, plus ``columns``, which may be collinear."""

    strata: np.ndarray  # each sample's code, from 0
    columns: np.ndarray  # columns x samples
    contrasts: np.ndarray  # contrasts x columns

    def fit(self, values: np.ndarray) -> LeastSquaresFit:
        """``values`` is features x samples, with NaN for missing values."""
        shape = len(values), len(self.contrasts)
        residuals, residual_df = np.array(values, float, order="C"), np.empty(len(values))
        fit = LeastSquaresFit(np.zeros(shape), np.zeros(shape), residuals, residual_df)
        # Consecutive features with the same missing samples share one factorisation.
        order = np.argsort(np.isnan(residuals).sum(axis=1), kind="stable")
        augmented = np.ascontiguousarray(np.hstack([self.columns, self.contrasts.T]), float)
        _fit_features(augmented, np.array(self.strata, np.int64), order, *fit)
        return fit


@kernel
def _fit_features(
    augmented: np.ndarray,
    strata: np.ndarray,
    order: np.ndarray,
    estimate: np.ndarray,
    unscaled_variance: np.ndarray,
    residuals: np.ndarray,
    residual_df: np.ndarray,
) -> None:
    """``residuals`` holds the values on entry."""
    sample_count, rank = len(strata), -1
    basis, variances = np.empty_like(augmented), np.empty(estimate.shape[1])
    is_observed = np.ones(sample_count, np.bool_)
    counts, sums = np.zeros(strata.max() + 1), np.zeros(strata.max() + 1)
    for i in order:
        values, is_new_pattern = residuals[i], rank < 0
        for j in range(sample_count):
            is_new_pattern |= is_observed[j] == np.isnan(values[j])
            is_observed[j] = not np.isnan(values[j])
        if is_new_pattern:
            counts[:] = 0
            for j in range(sample_count):
                counts[strata[j]] += is_observed[j]
            rank = _compute_orthonormal_basis(
                augmented, strata, is_observed, counts, sums, basis, variances
            )
        _centre_strata(values, strata, is_observed, counts, sums)
        for k in range(rank):
            effect = compute_dot(values, basis[k])
            for j in range(sample_count):
                values[j] -= effect * basis[k, j]
            for c in range(len(variances)):
                estimate[i, c] += effect * basis[k, sample_count + c] * (variances[c] < np.inf)
        for c in range(len(variances)):
            unscaled_variance[i, c] = variances[c]
        residual_df[i] = -rank
        for count in counts:
            residual_df[i] += max(count - 1, 0)


@inlined
def _compute_orthonormal_basis(
    augmented: np.ndarray,
    strata: np.ndarray,
    is_observed: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
    basis: np.ndarray,
    variances: np.ndarray,
) -> int:
    """Fill ``basis`` by Gram-Schmidt on the observed samples, and return its rank.

    Each column of the model is followed by its weight in each contrast, which undergoes the same
    operations. A contrast is estimable if its weight vanishes wherever a column does.
    """
    sample_count, rank = len(strata), 0
    variances[:] = 0
    for column in augmented:
        row = basis[rank]
        for j in range(len(row)):
            row[j] = column[j]
        _centre_strata(row, strata, is_observed, counts, sums)
        for k in range(rank):
            projection = compute_dot(row[:sample_count], basis[k])
            for j in range(len(row)):
                row[j] -= projection * basis[k, j]
        norm = np.sqrt(compute_dot(row[:sample_count], row))
        for c in range(len(variances)):
            if norm > _RANK_TOLERANCE or abs(row[sample_count + c]) > _RANK_TOLERANCE:
                weight = row[sample_count + c]
                variances[c] += (weight / norm) ** 2 if norm > _RANK_TOLERANCE else np.inf
        if norm > _RANK_TOLERANCE:
            for j in range(len(row)):
                row[j] /= norm
            rank += 1
    return rank


@inlined
def _centre_strata(
    row: np.ndarray,
    strata: np.ndarray,
    is_observed: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Subtract each stratum's mean from the observed samples, and set the others to 0."""
    sums[:] = 0
    for j in range(len(strata)):
        sums[strata[j]] += row[j] if is_observed[j] else 0.0
    for j in range(len(strata)):
        row[j] = row[j] - sums[strata[j]] / counts[strata[j]] if is_observed[j] else 0.0

"""Empirical Bayes variances along the abundance trend (Smyth 2004; Law and others 2014)."""

from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import digamma, polygamma

_MIN_RELATIVE_VARIANCE = 1e-5
_MAX_PRIOR_DF = 1e12  # stands for infinity
_KNOT_THRESHOLDS = (0, 3, 6, 30)  # The trend gains a knot at each of these feature counts.


class ModeratedVariances(NamedTuple):
    variance: np.ndarray
    df: np.ndarray  # of a t statistic with that variance


def moderate_variances(
    residual_squares: np.ndarray, residual_df: np.ndarray, abundance: np.ndarray
) -> ModeratedVariances:
    """Fit a scaled inverse chi-squared prior by the moments of the log variances.

    ``residual_squares`` has each feature's sum. All variances are NaN if no feature has replicates.
    """
    is_fitted = residual_df > 0
    if is_fitted.sum() < 2:
        return ModeratedVariances(
            residual_squares / np.where(is_fitted, residual_df, np.nan), residual_df
        )
    half_df = residual_df[is_fitted] / 2
    variances = residual_squares[is_fitted] / residual_df[is_fitted]
    floor = _MIN_RELATIVE_VARIANCE * (np.median(variances) or 1)
    log_variances = np.log(variances.clip(floor)) - digamma(half_df) + np.log(half_df)
    basis = _create_spline_basis(abundance, abundance[is_fitted])
    coefficients, _, rank, _ = np.linalg.lstsq(basis[is_fitted], log_variances)
    trend = basis @ coefficients
    excess = np.sum((log_variances - trend[is_fitted]) ** 2) / (len(variances) - rank)
    distinct_df, counts = np.unique(half_df, return_counts=True)
    half_prior_df = _invert_trigamma(excess - np.average(polygamma(1, distinct_df), weights=counts))
    prior_variance = np.exp(trend + digamma(half_prior_df) - np.log(half_prior_df))
    df = residual_df + 2 * half_prior_df
    variance = (residual_squares + 2 * half_prior_df * prior_variance) / df
    return ModeratedVariances(variance, df.clip(max=residual_df.sum()))


def _create_spline_basis(points: np.ndarray, fitted_points: np.ndarray) -> np.ndarray:
    """Return natural cubic splines with knots at quantiles, which are constant beyond the knots."""
    knot_count = np.searchsorted(_KNOT_THRESHOLDS, len(fitted_points), "right")
    knots = np.unique(np.quantile(fitted_points, np.linspace(0, 1, knot_count)))
    if len(knots) == 1:
        return np.ones((len(points), 1))
    splines = scipy.interpolate.CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    return splines(points.clip(knots[0], knots[-1]))


def _invert_trigamma(value: float) -> float:
    if value <= 1 / _MAX_PRIOR_DF:
        return _MAX_PRIOR_DF
    return scipy.optimize.brentq(
        lambda x: polygamma(1, x) - value, 1e-6, 2 * _MAX_PRIOR_DF, maxiter=500
    )

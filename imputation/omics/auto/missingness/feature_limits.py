"""Feature-specific detection limits, as in metabolomics.

The evidence for a limit uses three summaries that stay valid for skewed values: the number of
missing values, their mean prediction, and the distance from the observed mean to the minimum.
A normal selection likelihood would mistake any right-skewed feature for a truncated one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaln, ndtri

from .cells import MissingCells
from .censoring import LOGISTIC_DEVIATION, MAX_STEP_WIDTH, Truncation
from .sample_groups import BetaPrior

# Logistic widths in the feature's standard deviations: a step, and a limit that varies by run.
STEP, GRADUAL = 0.0, 0.5
_T_DOF = 5
_SHIFT_ERROR = 0.35  # relative error of the expected mean prediction
_UNINFORMATIVE_PROBABILITY = 0.1
_VARIANCE_RATIO_POWER = 0.75  # Real lower tails are shorter than the normal one.
_MIN_TAIL_SCALE, _TRUNCATED_TAIL_FACTOR = 0.15, 0.6


class FeatureLimits(NamedTuple):
    """Each feature's limit at one width, and the complete-data moments that it implies."""

    limit: np.ndarray
    width: np.ndarray
    censored_fraction: np.ndarray
    truncation: Truncation


class TailPrior(NamedTuple):
    """The distribution of ``compute_tail_residuals`` among a layer's untruncated features."""

    location: float = 0.0
    scale: float = 0.3

    @classmethod
    def from_residuals(cls, residuals: np.ndarray, weights: np.ndarray) -> "TailPrior":
        prior_count, default = 10, cls()
        total = weights.sum() + prior_count
        location = weights @ residuals / total
        squares = weights @ (residuals - location) ** 2 + prior_count * default.scale**2
        return cls(location, max(np.sqrt(squares / total), _MIN_TAIL_SCALE))


def compute_count_evidence(
    missing_count: np.ndarray, observed_count: np.ndarray, random_rate: float, prior: BetaPrior
) -> tuple[np.ndarray, np.ndarray]:
    """Integrate over a missing rate that follows ``prior`` between ``random_rate`` and 1.

    Returns the log probability of each feature's pattern, and its expected censored fraction.
    """
    a, b, upper = observed_count + prior.beta, missing_count + prior.alpha, 1 - random_rate
    mass = betainc(a, b, upper)
    observed_rate = np.minimum(a / (a + b) * betainc(a + 1, b, upper) / (mass + 1e-280), upper)
    fraction = np.where(mass > 1e-250, 1 - observed_rate / upper, 0).clip(0.5 / (a + b))
    prior_mass = betainc(prior.beta, prior.alpha, upper)
    return betaln(a, b) - betaln(*prior) + np.log(mass / prior_mass + 1e-280), fraction


def estimate_limits(
    cells: MissingCells, fraction: np.ndarray, width: np.ndarray | float
) -> FeatureLimits:
    """Match the moments of a normal feature whose lowest ``fraction`` is censored."""
    correlation = 1 / np.hypot(1, LOGISTIC_DEVIATION * width)
    threshold, hazard, variance_loss = _compute_truncation(fraction)
    ratio = 1 / (1 - correlation**2 * variance_loss)
    deviation = np.sqrt(ratio * cells.feature_variance)
    shift = -deviation * correlation * hazard
    limit = np.where(
        width == STEP,
        # A step lies within one order-statistic spacing below the minimum.
        cells.observed_minimum - deviation / (2 * cells.observed_count * hazard).clip(2),
        cells.observed_mean + shift + deviation * threshold / correlation,
    )
    truncation = Truncation(shift, ratio**_VARIANCE_RATIO_POWER)
    return FeatureLimits(limit, width * deviation, fraction, truncation)


def estimate_stated_truncation(cells: MissingCells) -> Truncation:
    """Return the truncation implied by the stated limits, on the side that has more of them."""
    balance = cells.sum_by_feature(cells.side)
    fraction = np.abs(balance) / (np.abs(balance) + cells.observed_count)
    shift, ratio = estimate_limits(cells, fraction.clip(1e-12), STEP).truncation
    # No validation mask corrects the depth of these cells, so the full normal ratio applies.
    return Truncation(np.sign(balance) * shift, ratio ** (1 / _VARIANCE_RATIO_POWER))


def estimate_curve_truncation(cells: MissingCells, limits: FeatureLimits) -> Truncation:
    """``limits`` has the detection curve's width, at each feature's missing rate."""
    stated, (shift, ratio) = estimate_stated_truncation(cells), limits.truncation
    # In real data, only a sharp curve reduces the observed variance as a normal model implies.
    sharpness = 1 / (1 + limits.width**2 / (MAX_STEP_WIDTH**2 * cells.feature_variance))
    return Truncation(shift + stated.mean_shift, ratio**sharpness * stated.variance_ratio)


def summarise_predictions(
    cells: MissingCells, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's mean prediction less its observed mean, and its explained variance."""
    count = cells.sum_by_feature(weights) + 1e-9
    residual = cells.mean - cells.observed_mean[cells.rows]
    shift, squares, noise = (
        cells.sum_by_feature(weights * x) / count for x in (residual, residual**2, cells.variance)
    )
    marginal = cells.feature_variance * (1 + 1 / cells.observed_count)
    return shift, (np.maximum(marginal - noise, squares - shift**2) / marginal).clip(0.02, 0.98)


def compute_prediction_evidence(
    cells: MissingCells, weights: np.ndarray, limits: Sequence[FeatureLimits]
) -> np.ndarray:
    """Return limits x features: the mean prediction's log likelihood ratio, limit over MAR."""
    count, variance = cells.sum_by_feature(weights) + 1e-9, cells.feature_variance
    actual, explained = summarise_predictions(cells, weights)
    mean_shift = np.array([x.truncation.mean_shift for x in limits])
    fraction = np.array([x.censored_fraction for x in limits])
    expected = explained * mean_shift * (1 + cells.observed_count / count.clip(1))
    null_variance = explained * variance * (1 / count + 1 / cells.observed_count)
    limit_variance = null_variance + (_SHIFT_ERROR * expected) ** 2
    ratio = compute_t_log_density(actual - expected, limit_variance**0.5)
    ratio -= compute_t_log_density(actual, null_variance**0.5)
    # Regressions on a heavily censored feature's few values are often uninformative.
    uninformative = (_UNINFORMATIVE_PROBABILITY + fraction).clip(max=0.95)
    return np.logaddexp(np.log(uninformative), np.log1p(-uninformative) + ratio)


def compute_tail_residuals(cells: MissingCells, fraction: np.ndarray | float) -> np.ndarray:
    """Return log((mean - minimum) / sd), relative to a normal truncated at ``fraction``."""
    count, distance = cells.observed_count, cells.observed_mean - cells.observed_minimum
    is_defined = (count > 2) & (distance > 1e-6 * np.sqrt(cells.feature_variance))
    _, hazard, variance_loss = _compute_truncation(np.maximum(fraction, 1e-9))
    first_quantile = ndtri(fraction + (1 - fraction) * 0.625 / (count + 0.25))
    expected = (hazard - first_quantile) * cells.observed_deviation / np.sqrt(1 - variance_loss)
    return np.log(np.where(is_defined, distance, 1) / np.where(is_defined, expected, 1))


def compute_tail_evidence(
    cells: MissingCells, fraction: np.ndarray, prior: TailPrior
) -> np.ndarray:
    """Return the log likelihood ratio, step over no step, of each feature's lower tail."""
    count = cells.observed_count
    # A sample of a few values has the same range whether or not it is truncated.
    factor = 1 - (1 - _TRUNCATED_TAIL_FACTOR) * count / (count + 20)
    truncated = compute_tail_residuals(cells, fraction) - factor * prior.location
    untruncated = compute_tail_residuals(cells, 0.0) - prior.location
    log_density = compute_t_log_density(truncated, factor * prior.scale)
    return log_density - compute_t_log_density(untruncated, prior.scale)


def _compute_truncation(fraction: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return threshold, mean and 1 - variance of a standard normal truncated at ``fraction``."""
    threshold = ndtri(fraction)
    hazard = np.exp(-(threshold**2) / 2) / (np.sqrt(2 * np.pi) * (1 - fraction))
    return threshold, hazard, hazard * (hazard - threshold)


def compute_t_log_density(residual: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """Omits the normalising constant."""
    return -(_T_DOF + 1) / 2 * np.log1p((residual / scale) ** 2 / _T_DOF) - np.log(scale)

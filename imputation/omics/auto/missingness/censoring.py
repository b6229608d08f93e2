"""The distribution of a missing value, given the probability that each value goes missing.

A MAR prediction is fitted to observed values, which detection has selected. EM corrects it
through a few parameters for each feature: its mean, and its slopes on the leading eigengenes.
No base learner has to be refitted.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, expit, ndtr

from .cells import MissingCells

LOGISTIC_VARIANCE_FACTOR = np.pi / 8  # A normal value's variance adds this much to width**2.
LOGISTIC_DEVIATION = 1.7  # of the normal CDF that is closest to a logistic curve of width 1
MAX_STEP_WIDTH = 0.2  # in standard deviations of the value
_PRIOR_DOF = 3
_EM_ITERATIONS = 4
# A predicted variance beyond this multiple of the feature's comes from outliers, which real
# detection curves select less often than a normal model would imply.
_MAX_SELECTED_VARIANCE = 2.0


class Normal(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray


class AbundancePrior(NamedTuple):
    """The normal distribution of a layer's feature means."""

    mean: float
    variance: float


class Selection(NamedTuple):
    """P(missing | y) = random_rate + (1 - random_rate) * expit((limit - y) / width), by cell."""

    limit: np.ndarray
    width: np.ndarray  # 0 for a step
    random_rate: np.ndarray


class Truncation(NamedTuple):
    """How each feature's complete values differ from its observed ones."""

    mean_shift: np.ndarray
    variance_ratio: np.ndarray


class CensoredPosterior(NamedTuple):
    undetected: Normal
    dropped: Normal  # by random dropout, which is independent of the value
    missing_probability: np.ndarray  # the marginal probability that the cell is missing
    detection_fraction: np.ndarray  # of that probability
    mean_shift: np.ndarray  # by feature, unlike the other fields

    def select_cells(self, selected: np.ndarray) -> "CensoredPosterior":
        undetected, dropped = (Normal(x.mean[selected], x.variance[selected]) for x in self[:2])
        probabilities = self.missing_probability[selected], self.detection_fraction[selected]
        return CensoredPosterior(undetected, dropped, *probabilities, self.mean_shift)


def compute_marginal_width(width: np.ndarray | float, variance: np.ndarray) -> np.ndarray:
    """Return a logistic curve's width as a function of the mean of a normal value."""
    return np.sqrt(width**2 + LOGISTIC_VARIANCE_FACTOR * variance)


def truncate_normal(
    prior: Normal, limit: np.ndarray, width: np.ndarray
) -> tuple[np.ndarray, Normal]:
    """Return the probability that a normal value is undetected, and its moments if it is.

    The result is exact for a step, where ``width`` is 0. A wider curve keeps its logistic tail.
    """
    scale = compute_marginal_width(width, prior.variance)
    probability = expit(((limit - prior.mean) / scale).clip(-300))
    slope = (1 - probability) / scale  # derivative of the log probability by ``limit``
    # Halved, since the curve has also reduced the variance of the observed values.
    curvature = slope * probability / scale / 2
    if (is_step := width**2 < MAX_STEP_WIDTH**2 * prior.variance).any():
        deviation = np.sqrt(prior.variance + (LOGISTIC_DEVIATION * width) ** 2)[is_step]
        z = ((limit - prior.mean)[is_step] / deviation).clip(max=25)
        hazard = np.sqrt(2 / np.pi) / erfcx(z / -np.sqrt(2))
        probability[is_step], slope[is_step] = ndtr(z) + 1e-200, hazard / deviation
        curvature[is_step] = hazard * (hazard + z) / deviation**2
    variance = prior.variance * (1 - prior.variance * curvature).clip(1e-4)
    return probability, Normal(prior.mean - prior.variance * slope, variance)


def compute_floored_moments(floor: float, mean: np.ndarray, deviation: np.ndarray) -> Normal:
    """Return the moments of max(y, floor) for a normal y."""
    z = ((floor - mean) / deviation).clip(-30)
    below, density = ndtr(z), np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    first, second = z * below + density, z**2 * below + z * density + 1 - below
    return Normal(mean + deviation * first, deviation**2 * (second - first**2).clip(0))


def fit_censored_posterior(
    cells: MissingCells,
    weights: np.ndarray,
    selection: Selection,
    truncation: Truncation,
    abundance: AbundancePrior | None = None,
) -> CensoredPosterior:
    """Estimate each cell's posterior. A cell with a stated limit is censored at that limit.

    ``weights`` is each cell's probability that no batch or group explains it. ``truncation`` has
    the initial mean shift, and the variance ratio, which stays fixed.
    """
    rows, count, is_stated = cells.rows, cells.observed_count, cells.side != 0
    sign = np.where(is_stated, cells.side, 1)
    limit = sign * np.where(is_stated, cells.limit, selection.limit)
    width, random_rate = selection.width * ~is_stated, selection.random_rate * ~is_stated
    weights = weights * cells.is_fitted

    # Selection on the value leaves the regression of the prediction on the value unchanged
    # (Little 1994), so only the feature's marginal distribution is replaced.
    marginal = (cells.feature_variance * (1 + 1 / count))[rows]
    clipped = np.minimum(cells.variance, _MAX_SELECTED_VARIANCE * marginal)
    marginal = np.maximum(marginal, clipped)
    complete = marginal * truncation.variance_ratio[rows]
    variance = 1 / (1 / clipped - 1 / marginal + 1 / complete)
    prior_count, prior_sum = np.zeros((2, len(count)))
    if abundance is not None:
        prior_count = cells.feature_variance / abundance.variance
        prior_sum = prior_count * (abundance.mean - cells.observed_mean)
    total_count = count + prior_count + cells.sum_by_feature(weights)
    fitted_factors = cells.factors[: cells.values.shape[1]]
    gram = fitted_factors.T @ fitted_factors + np.eye(cells.factors.shape[1])
    projection = np.linalg.solve(gram, cells.factors.T)
    leverage = weights * np.einsum("sk,ks->s", cells.factors, projection)[cells.columns]

    mean_shift, slope_shift = truncation.mean_shift[rows], np.zeros(len(rows))
    for _ in range(_EM_ITERATIONS):
        mean = cells.mean + mean_shift * variance / complete + slope_shift
        probability, undetected = truncate_normal(Normal(sign * mean, variance), limit, width)
        probability *= 1 - random_rate
        fraction = probability / (probability + random_rate)
        correction = fraction * (sign * undetected.mean - mean)
        # Each cell's shifts exclude its term, which would otherwise count twice.
        terms = weights * (mean + correction - cells.observed_mean[rows])
        total = cells.sum_by_feature(terms) + prior_sum
        mean_shift = (total[rows] - terms) / (total_count[rows] - weights)
        residuals = correction + slope_shift
        fitted = cells.to_dense(weights * residuals, 0.0) @ fitted_factors @ projection
        slope_shift = (fitted[rows, cells.columns] - leverage * residuals) / (1 - leverage)
    excess = cells.variance - clipped
    # The mean shift is proportional to a standard deviation that may be estimated from few values.
    shift_error = (mean_shift * variance / complete) ** 2 / (count + _PRIOR_DOF)[rows]
    undetected_variance = undetected.variance + shift_error + excess * (width > 0)
    moments = Normal(sign * undetected.mean, undetected_variance), Normal(mean, variance + excess)
    return CensoredPosterior(*moments, probability + random_rate, fraction, total / total_count)

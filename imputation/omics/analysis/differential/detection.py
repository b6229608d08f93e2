"""The evidence for a difference in which of a feature's values are missing.

The log odds that a value is observed are ``slope`` x its expected value, plus an intercept for each
feature and stratum, plus ``depth_offset`` in the contrast's numerator. The intercepts are
conditioned out, so feature-specific limits and absent batches give no evidence.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, gammaln, logit

from .least_squares import LinearModel

_NEWTON_ITERATIONS, _MAX_NEWTON_STEP = 25, 2.0
_NEGATIVE_SLOPE_Z = -4.0
_MAX_ABSENCE_PROBABILITY = 0.02
_SLOPE_PRIOR_SD, _OFFSET_PRIOR_SD = 0.5, 1.0  # the former in inverse residual standard deviations
_LOG_ODDS_PRIOR_SD = 5.0


class DetectionCounts(NamedTuple):
    """The sufficient statistics of each feature, on the samples of one contrast."""

    numerator_count: np.ndarray  # of observed values
    denominator_count: np.ndarray
    score: np.ndarray  # the numerator's observed count less its expectation given the other terms
    information: np.ndarray  # the variance of ``score``

    @property
    def observed_count(self) -> np.ndarray:
        return self.numerator_count + self.denominator_count


class DetectionModel(NamedTuple):
    slope: float  # negative if high values are missing
    slope_error: float
    depth_offset: float
    log_odds: np.ndarray  # of detection, for each feature, from its abundance alone
    null_score: np.ndarray  # each feature's expected score from ``depth_offset`` alone


def count_detections(
    is_observed: np.ndarray, is_numerator: np.ndarray, nuisance: LinearModel
) -> DetectionCounts:
    """With strata as the only terms, this gives the Cochran-Mantel-Haenszel statistic."""
    residual = nuisance.fit(is_numerator[None]).residuals[0]
    observed, strata = is_observed.astype(float), nuisance.strata
    membership = csr_array((np.ones(len(strata)), (np.arange(len(strata)), strata)))
    counts, sizes = observed @ membership, np.bincount(strata)
    weights = np.bincount(strata, residual**2) / (sizes * (sizes - 1)).clip(1)
    information = (counts * (sizes - counts)) @ weights
    is_informative = information > 1e-12
    score = observed @ residual * is_informative
    numerator_count = observed @ is_numerator
    return DetectionCounts(
        numerator_count, observed @ ~is_numerator, score, information * is_informative
    )


def fit_detection_model(
    counts: DetectionCounts,
    sizes: tuple[int, int],
    abundance: np.ndarray,
    estimate: np.ndarray,
    error_variance: np.ndarray,
    residual_sd: float,
    is_right_censored: bool,
) -> DetectionModel:
    """Fit the slope across features, and update it by the differences within features.

    ``sizes`` are the sample counts of the numerator and the denominator. ``estimate`` and
    ``error_variance`` are those of the contrast on the observed values.
    """
    total, observed = sum(sizes), counts.observed_count
    is_seen, scale = observed > 0, np.std(abundance[observed > 0]) or 1.0
    predictors = np.c_[np.ones(len(observed)), (abundance - abundance[is_seen].mean()) / scale]
    # A feature's missing values are dependent, so it has the weight of one trial.
    across, errors = _fit_logistic(predictors[is_seen], observed[is_seen] / total, 1.0)
    sign = -1 if is_right_censored or across[1] < _NEGATIVE_SLOPE_Z * errors[1] else 1
    min_slope, log_odds = max(sign * across[1] / scale, 0.0), predictors @ across

    # The outcome is the denominator's share of a feature's missing values. Its log odds move by a
    # fraction of the log odds of detection, which is smaller where more values are missing.
    share, missing = sizes[1] / total, (total - observed).clip(1)
    outcome = (share + counts.score / missing).clip(0, 1)
    fraction = counts.information / (missing * share * (1 - share))
    # Features that could well be absent from a condition are left out: those have no estimate.
    rows = np.isfinite(error_variance) & (counts.information > 0)
    rows &= compute_absence_probabilities(observed, sizes).sum(axis=0) < _MAX_ABSENCE_PROBABILITY
    signal = max(np.sum(estimate[rows] ** 2 - error_variance[rows]), 0) / max(rows.sum(), 1)
    shrunk = estimate[rows] * signal / (signal + error_variance[rows])
    predictors = fraction[rows, None] * np.c_[np.ones(len(shrunk)), shrunk]
    offset = logit(share) + sign * min_slope * predictors[:, 1]
    prior_sd = np.array([_OFFSET_PRIOR_SD, _SLOPE_PRIOR_SD / residual_sd])
    within, errors = _fit_logistic(predictors, outcome[rows], missing[rows], offset, prior_sd)
    slope = sign * (min_slope + max(sign * within[1], 0))
    null_score = missing * (expit(logit(share) + fraction * within[0]) - share)
    return DetectionModel(slope, errors[1], within[0], log_odds, null_score)


def compute_exact_tail(
    count: np.ndarray, observed: np.ndarray, sizes: tuple[int, int], log_odds: float = 0.0
) -> np.ndarray:
    """Return Fisher's p that at least ``count`` of the ``observed`` values are in the first group.

    The null hypothesis is the log odds ratio ``log_odds``.
    """
    count, observed = count.astype(int), observed.astype(int)
    support, p = np.arange(sizes[0] + 1), np.empty(len(observed))
    order = np.argsort(observed)
    for rows in np.split(order, np.flatnonzero(np.diff(observed[order])) + 1):
        log_mass = _log_binomial(sizes[1], observed[rows[0]] - support)
        log_mass += _log_binomial(sizes[0], support) + log_odds * support
        mass = np.exp(log_mass - log_mass.max())
        tails = np.append(np.cumsum(mass[::-1])[::-1] / mass.sum(), 0)
        p[rows] = tails[count[rows].clip(max=len(support))]
    return p.clip(max=1)


def compute_absence_probabilities(
    observed: np.ndarray, sizes: tuple[int, int], depth_offset: float = 0.0
) -> np.ndarray:
    """Return the null probabilities that all values are in the numerator, or the denominator."""
    numerator = compute_exact_tail(observed, observed, sizes, depth_offset)
    return np.array([numerator, compute_exact_tail(observed, observed, sizes[::-1], -depth_offset)])


def _log_binomial(total: int, count: np.ndarray) -> np.ndarray:
    """This is -inf for a ``count`` outside 0 to ``total``."""
    return gammaln(total + 1) - gammaln(count + 1) - gammaln(total - count + 1)


def _fit_logistic(
    predictors: np.ndarray,
    rate: np.ndarray,
    weights: np.ndarray | float,
    offset: np.ndarray | float = 0.0,
    prior_sd: np.ndarray | float = _LOG_ODDS_PRIOR_SD,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior mode and standard errors under normal priors with mean 0."""
    coefficients = np.zeros(predictors.shape[1])
    precision = np.eye(len(coefficients)) / np.square(prior_sd)
    for _ in range(_NEWTON_ITERATIONS):
        fitted = expit(predictors @ coefficients + offset)
        hessian = (predictors.T * (weights * fitted * (1 - fitted))) @ predictors + precision
        step = np.linalg.solve(
            hessian, (weights * (rate - fitted)) @ predictors - precision @ coefficients
        )
        size = np.abs(step).max()
        coefficients += step / max(1, size / _MAX_NEWTON_STEP)
        if size < 1e-8:
            break
    return coefficients, np.sqrt(np.linalg.inv(hessian).diagonal())

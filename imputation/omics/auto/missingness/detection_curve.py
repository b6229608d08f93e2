"""The detection curve that a layer's features share."""

from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import expit, logit

from .cells import MissingCells
from .censoring import LOGISTIC_VARIANCE_FACTOR, CensoredPosterior, Normal, Selection

_MIN_RANDOM_RATE = 1e-3
_LIMIT_PRECISION, _RATE_PRECISION = 10.0, 2.0  # of the priors on each sample's offsets
_DEFAULT_LOG_WIDTH = -1.0  # in standard deviations of the layer's values
# Penalties that grow with the data, as a normal model's misspecification does. The last two are
# proportional to the variance within features: only differences in abundance separate a curve from
# random dropout without that model.
_WIDTH_PENALTY, _RATE_PENALTY, _LIMIT_PENALTY = 0.05, 0.6, 2.0
_DEFICIT_RATIO, _DEFICIT_COUNT = 1.5, 10
_MIN_RELATIVE_WIDTH = 0.3  # in standard deviations of the predictions
_MAX_DETECTION_ODDS = 2.0  # Higher odds would magnify any error in the curve.


class DetectionCurve(NamedTuple):
    """P(missing | y) for a layer; see ``Selection``."""

    limits: np.ndarray  # by sample
    width: float
    random_rates: np.ndarray  # by sample

    def get_selection(self, columns: np.ndarray) -> Selection:
        return Selection(self.limits[columns], np.array(self.width), self.random_rates[columns])

    def compute_missing_probability(self, values: np.ndarray) -> np.ndarray:
        """``values`` is features x samples."""
        undetected = expit((self.limits - values) / self.width)
        return self.random_rates + (1 - self.random_rates) * undetected


def fit_detection_curve(
    values: Normal,
    missing: np.ndarray,
    weights: np.ndarray,
    start: DetectionCurve | None = None,
    is_forced: bool = False,
) -> DetectionCurve:
    """Maximise the weighted likelihood of ``missing``. Arrays are features x samples.

    An observed value has variance 0. ``is_forced`` excludes random dropout and a flat curve.
    """
    scale, (feature_count, sample_count) = values.mean.std() or 1.0, missing.shape
    mean = ((values.mean - values.mean.mean()) / scale).astype(np.float32)
    smoothing = (values.variance * (LOGISTIC_VARIANCE_FACTOR / scale**2)).astype(np.float32)
    weights = (weights / feature_count).astype(np.float32)
    is_observed, sign = np.float32(1) - missing, np.where(missing, 1, -1).astype(np.float32)
    within_fraction = float(mean.var(axis=1).mean())
    rate_penalty = _RATE_PENALTY * within_fraction * sample_count
    limit_precision = _LIMIT_PRECISION / feature_count + _LIMIT_PENALTY * within_fraction
    width_penalty = _WIDTH_PENALTY * missing.sum() / feature_count
    precisions = 0, limit_precision, _RATE_PRECISION / feature_count
    precision = np.repeat(precisions, [3, sample_count, sample_count])

    def unpack_parameters(x: np.ndarray) -> DetectionCurve:
        limit_offsets, rate_offsets = x[3:].reshape(2, -1)
        width = np.exp(x[0] + _DEFAULT_LOG_WIDTH)
        return DetectionCurve(x[1] + limit_offsets, width, expit(x[2] + rate_offsets))

    def compute_loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        limits, width, rates = unpack_parameters(x.astype(np.float32))
        squared_width = width**2 + smoothing
        inverse_width = 1 / np.sqrt(squared_width)
        z = ((limits - mean) * inverse_width).clip(-15, 12)
        undetected = 1 / (1 + np.exp(-z))
        pass_rate = (1 - rates) * (1 - undetected)
        likelihood = (is_observed + sign * (1 - pass_rate)).clip(1e-7)
        score_terms = weights * sign * pass_rate / likelihood
        d_z = score_terms * undetected
        d_limit, d_rate = (d_z * inverse_width).sum(axis=0), score_terms.sum(axis=0) * rates
        d_width = -(width**2) * np.sum(d_z * z / squared_width)
        gradient = np.r_[d_width, d_limit.sum(), d_rate.sum(), d_limit, d_rate]
        log_likelihood = np.sum(weights * np.log(likelihood), dtype=float)
        rate = expit(x[2])
        gradient[2] -= rate_penalty * rate * (1 - rate)
        # The width's penalty is logarithmic, so that the evidence for a hard threshold can win.
        gradient[0] -= width_penalty * x[0] / (1 + x[0] ** 2)
        penalty = precision @ x**2 / 2 + rate_penalty * rate
        penalty += width_penalty * np.log1p(x[0] ** 2) / 2
        return penalty - log_likelihood, precision * x - gradient

    def compute_rate_error(limit: float, width: np.ndarray) -> float:
        return np.sum(weights * (expit((limit - mean) / width) - 0.9 * missing))

    def create_start(log_width: float) -> np.ndarray:
        """Start at the limit that gives the observed missing rate, or the fit may diverge."""
        width = np.sqrt(np.exp(2 * (log_width + _DEFAULT_LOG_WIDTH)) + smoothing)
        limit = scipy.optimize.brentq(compute_rate_error, -1e3, 1e3, (width,), xtol=0.01)
        rate = max(0.1 * np.average(missing, weights=weights), _MIN_RANDOM_RATE)
        return np.r_[log_width, limit, logit(rate), np.zeros(2 * sample_count)]

    if start:
        limits, rates = (start.limits - values.mean.mean()) / scale, logit(start.random_rates)
        common = np.log(start.width / scale) - _DEFAULT_LOG_WIDTH, limits.mean(), rates.mean()
        initial = np.r_[common, limits - common[1], rates - common[2]]
    else:
        initial = min(map(create_start, (0.0, -2.0)), key=lambda x: compute_loss(x)[0])
    bounds = [(-4, 1 if is_forced else 4), (-30, 30)]
    bounds += [(logit(_MIN_RANDOM_RATE), logit(_MIN_RANDOM_RATE if is_forced else 0.9))]
    bounds += [(-5, 5)] * sample_count + [(0, 0) if is_forced else (-7, 7)] * sample_count
    options = {"maxiter": 25, "ftol": 1e-5}
    optimum = scipy.optimize.minimize(
        compute_loss, initial, jac=True, bounds=bounds, options=options
    )
    limits, width, rates = unpack_parameters(optimum.x)
    return DetectionCurve(limits * scale + values.mean.mean(), width * scale, rates)


def find_noise_floor(
    cells: MissingCells, weights: np.ndarray, curve: DetectionCurve, posterior: CensoredPosterior
) -> float | None:
    """Return the highest level below which far fewer values are observed than ``curve`` implies.

    This is the assay's background level, which bounds its values at any signal. Each missing value
    implies observed ones at its level, by the odds of detection there.
    """
    if curve.width < _MIN_RELATIVE_WIDTH * np.sqrt(np.median(cells.variance)):
        return None  # A step alone explains why no lower value is observed.
    rng = np.random.default_rng(0)
    is_undetected = rng.random(len(weights)) < posterior.detection_fraction
    mean, variance = np.where(is_undetected, posterior.undetected, posterior.dropped)
    draws = rng.normal(mean, np.sqrt(variance))
    probability = curve.compute_missing_probability(cells.to_dense(draws, cells.values))
    odds = 1 / probability[cells.rows, cells.columns] - 1
    order = np.argsort(draws)[: len(draws) * 2 // 3]
    expected = np.cumsum((weights * odds * (odds < _MAX_DETECTION_ODDS))[order])
    observed = np.searchsorted(np.sort(cells.values[~np.isnan(cells.values)]), draws[order])
    levels = draws[order][expected > _DEFICIT_RATIO * observed + _DEFICIT_COUNT]
    return levels[-1] if len(levels) else None


def compute_abundance_scores(cells: MissingCells, weights: np.ndarray) -> np.ndarray:
    """Score how far MAR predictions lie below the observed values, across and within features.

    Each row has a z-score and an effect size. Under random dropout the z-score is standard
    normal whatever the distribution of the values, unlike the curve's likelihood ratio.
    """
    missing, included = cells.to_dense(weights, 0.0), cells.to_dense(weights, 1.0)
    across = cells.to_dense(cells.mean, cells.values)
    across -= across.mean(axis=0)
    within = across - across.mean(axis=1, keepdims=True)
    rate, scores = missing.sum() / included.sum(), []
    missing_variance = np.sum(missing * within**2) / missing.sum()
    for residual, variance in ((across, across.var()), (within, missing_variance)):
        residual = residual - np.sum(included * residual) / included.sum()
        # A feature's missing values may be dependent, so the features are the sampling units.
        terms = ((rate * included - missing) * residual).sum(axis=1)
        effect = terms.sum() / (missing.sum() * (1 - rate)) / (np.sqrt(variance) or 1)
        scores.append([terms.sum() / (np.linalg.norm(terms) or 1), effect])
    # The first z-score is at most about the square root of the incomplete features' count. A
    # permutation test of missing counts against means has no such bound.
    counts, means = (rate * included - missing).sum(axis=1), across.mean(axis=1)
    error = np.linalg.norm(counts) * means.std()
    z_score = counts @ (means - means.mean()) / error if error > 0 else 0.0
    return np.array([*scores, [z_score, scores[0][1]]])

"""Evidence, pooled over a layer, that its apparently random dropout is due to feature limits.

Each term is a log likelihood ratio, limits over random dropout. None uses the features' missing
counts, since equal counts fit a common rate and a common quantile equally well.
"""

import numpy as np
from scipy.special import expit, logit

from ...row_statistics import compute_row_means
from .cells import MissingCells
from .detection_curve import compute_abundance_scores
from .feature_limits import compute_t_log_density, compute_tail_residuals, summarise_predictions

_PRIOR_PROBABILITY = 0.05
# The effect size under limits, per unit of correlation between predictions and values.
_EFFECT_SLOPE, _EFFECT_ERROR = 0.8, 0.3
# The effect size of skewed features under random dropout: a constant, and a term in 1 / samples.
_PREDICTION_BIAS, _SMALL_SAMPLE_BIAS = 0.04, 0.7
# The location and scale of a layer's mean tail residual, with and without truncation.
_TRUNCATED_TAIL, _UNTRUNCATED_TAIL = (-0.03, 0.1), (-0.05, 0.13)
_FEATURE_TAIL_DEVIATION = 0.25
# Skewness also shortens lower tails, so they alone can widen intervals but not decide.
_MAX_TAIL_EVIDENCE = 2.3
_SAMPLE_EFFECT = 0.7, 0.4  # the mean and deviation of Fisher's z under limits
_MAX_SAMPLE_EVIDENCE = 3.0  # Poor samples can also have both low values and random dropout.
_EQUAL_LEVELS_PROBABILITY = 0.75  # that normalisation has removed the samples' levels


def estimate_limit_probability(cells: MissingCells, weights: np.ndarray) -> float:
    """``weights`` is each cell's probability of random dropout under a fitted model."""
    z = (cells.values - cells.observed_mean[:, None]) / np.sqrt(cells.feature_variance)[:, None]
    sample_levels = compute_row_means(z.T)[:, 0]
    log_odds = logit(_PRIOR_PROBABILITY) + _compute_tail_evidence(cells, weights)
    log_odds += _compute_prediction_evidence(cells, weights, sample_levels.var())
    log_odds += _compute_sample_evidence(cells.to_dense(weights, 0.0).sum(axis=0), sample_levels)
    return float(expit(log_odds))


def _compute_prediction_evidence(
    cells: MissingCells, weights: np.ndarray, level_variance: float
) -> float:
    """Compare how low the missing cells are predicted with how well cells can be predicted."""
    z_score, actual = compute_abundance_scores(cells, weights)[1]
    variance = max(1 / weights.sum(), (actual / (z_score or 1)) ** 2)
    variance += _PREDICTION_BIAS**2 + (_SMALL_SAMPLE_BIAS / cells.values.shape[1]) ** 2
    # Two bounds on the explained variance. The score excludes that of the samples' levels.
    upper = np.average(summarise_predictions(cells, weights)[1][cells.rows], weights=weights)
    unexplained = np.average(cells.variance / cells.feature_variance[cells.rows], weights=weights)
    expected = _EFFECT_SLOPE * np.sqrt(np.clip([1 - unexplained - level_variance, upper], 0, 1))
    evidence = _compute_normal_evidence(actual, variance, expected, _EFFECT_ERROR * expected)
    return float(np.logaddexp(*evidence) - np.log(2))


def _compute_tail_evidence(cells: MissingCells, weights: np.ndarray) -> float:
    """Compare the features' mean lower tail with those of truncated and of complete layers."""
    count = cells.sum_by_feature(weights)
    error = _FEATURE_TAIL_DEVIATION * np.linalg.norm(count) / count.sum()

    def compute_log_density(fraction: np.ndarray | float, location: float, scale: float) -> float:
        residual = np.average(compute_tail_residuals(cells, fraction), weights=count)
        return float(compute_t_log_density(residual - location, np.hypot(scale, error)))

    truncated = compute_log_density(count / (count + cells.observed_count), *_TRUNCATED_TAIL)
    return min(truncated - compute_log_density(0.0, *_UNTRUNCATED_TAIL), _MAX_TAIL_EVIDENCE)


def _compute_sample_evidence(missing_counts: np.ndarray, levels: np.ndarray) -> float:
    """Test whether the samples with low observed values have more missing ones."""
    if len(levels) < 4 or not np.ptp(missing_counts) * np.ptp(levels):
        return 0.0
    # Ranks keep one failed sample from deciding.
    correlation = np.corrcoef(_compute_ranks(missing_counts), _compute_ranks(-levels))[0, 1]
    actual = np.arctanh(correlation.clip(-0.99, 0.99))
    evidence = _compute_normal_evidence(actual, 1 / (len(levels) - 3), *_SAMPLE_EFFECT)
    ratio = _EQUAL_LEVELS_PROBABILITY + (1 - _EQUAL_LEVELS_PROBABILITY) * np.exp(
        evidence.clip(max=50)
    )
    return min(np.log(ratio), _MAX_SAMPLE_EVIDENCE)


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    """Tied values get the mean of their ranks."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2


def _compute_normal_evidence(
    actual: float, variance: float, mean: np.ndarray | float, deviation: np.ndarray | float
) -> np.ndarray:
    """Return an estimate's log likelihood ratio, a normal effect over none."""
    total = variance + deviation**2
    return (actual**2 / variance - (actual - mean) ** 2 / total - np.log(total / variance)) / 2

"""Estimates, intervals and p-values for one contrast, from its two sources of evidence."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from .detection import (
    DetectionCounts,
    DetectionModel,
    compute_exact_tail,
    fit_detection_model,
)
from .false_discoveries import SIGNIFICANCE, compute_discovery_rates
from .moderation import ModeratedVariances
from .on_off import bound_on_off, evaluate_on_off

_MAX_STANDARDISED_SLOPE = 2.5  # about that of a hard detection limit
_ITERATION_COUNT = 8
_LARGE_CHANGE = 1.0
_MIN_P = 1e-300


class ContrastData(NamedTuple):
    sizes: tuple[int, int]  # the sample counts of the numerator and the denominator
    abundance: np.ndarray  # each feature's mean observed value in those samples
    estimate: np.ndarray  # from the observed values alone
    unscaled_variance: np.ndarray
    counts: DetectionCounts
    variances: ModeratedVariances


class ContrastResult(NamedTuple):
    log2_fold_change: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    p: np.ndarray
    q: np.ndarray


def evaluate_contrast(data: ContrastData, is_right_censored: bool) -> ContrastResult:
    """A feature without evidence gets NaN."""
    counts, variance = data.counts, data.variances.variance
    is_present = np.array([counts.numerator_count, counts.denominator_count]) > 0
    result = np.full((len(ContrastResult._fields), len(variance)), np.nan)
    if not is_present.any():
        return ContrastResult(*result)
    variances = variance[is_present.any(axis=0) & (variance > 0)]
    model = fit_detection_model(
        counts,
        data.sizes,
        data.abundance,
        data.estimate,
        variance * data.unscaled_variance,
        np.sqrt(np.median(variances)) if len(variances) else 1.0,
        is_right_censored,
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        score = (counts.score - model.null_score) * (counts.information > 0)
        z = np.nan_to_num(score / np.sqrt(counts.information))
        result[:-1] = np.where(is_present.all(axis=0), _combine_evidence(data, model, z), np.nan)
    tested = np.flatnonzero(~np.isnan(result[-2]))
    on_off = [np.flatnonzero(is_present[side] & ~is_present[1 - side]) for side in (0, 1)]
    fold_change, p = result[0, tested], result[-2, tested]
    is_incomplete = counts.information[tested] > 0
    is_changed = compute_discovery_rates(p, is_incomplete, np.empty(0))[1] < 2 * SIGNIFICANCE
    changes = fold_change[is_changed] * np.copysign(1, model.slope)
    change_counts = int(np.sum(changes > _LARGE_CHANGE)), int(np.sum(changes < -_LARGE_CHANGE))
    rates, fisher_p = np.hstack(
        [
            evaluate_on_off(counts, data.sizes, model, z, x, on_off[x], change_counts[x])
            for x in (0, 1)
        ]
    )
    p, q = compute_discovery_rates(p, is_incomplete, rates)
    p[len(tested) :] = np.minimum(p[len(tested) :], fisher_p)
    result[-2:, np.concatenate([tested, *on_off])] = p, q
    spread = np.nanstd(data.abundance) or 1.0
    for side, rows in enumerate(on_off):
        result[:-2, rows] = bound_on_off(result[-2, rows], rows, data.sizes, model, side, spread)
    return ContrastResult(*result)


def _combine_evidence(data: ContrastData, model: DetectionModel, z: np.ndarray) -> np.ndarray:
    """Return the estimate, the interval and p, from the weighted sum of two normal scores.

    ``z`` is the standardised detection score. A complete feature has no information from detection,
    which leaves the moderated t test.
    """
    (variance, df), counts = data.variances, data.counts
    # In unbalanced designs the score is skewed, so it is limited by its exact tails.
    observed, offset = counts.observed_count, model.depth_offset
    upper_tail = compute_exact_tail(counts.numerator_count, observed, data.sizes, offset)
    lower_tail = compute_exact_tail(counts.denominator_count, observed, data.sizes[::-1], -offset)
    z = z.clip(ndtri(lower_tail / 2), -ndtri(upper_tail / 2))
    max_slope = _MAX_STANDARDISED_SLOPE / np.sqrt(variance)
    slope = np.clip(model.slope, -max_slope, max_slope)
    # Deeper runs also detect lower values, which lowers their observed mean.
    estimate = data.estimate + slope * variance * model.null_score * sum(1 / x for x in data.sizes)
    # Each weight is the inverse of that source's standard error.
    value_weight = 1 / np.sqrt(variance * data.unscaled_variance)
    detection_weight = slope * np.sqrt(counts.information)
    norm = np.hypot(value_weight, detection_weight)
    value_z = _to_normal_score(estimate * value_weight, df)
    p = 2 * ndtr(-abs(value_weight * value_z + detection_weight * z) / norm)

    # The estimate and the bounds are the changes at which that sum is 0 and its critical values.
    critical_z, (distinct_df, indices) = ndtri(SIGNIFICANCE / 2), np.unique(df, return_inverse=True)
    ratio = np.tile(critical_z / stdtrit(distinct_df, SIGNIFICANCE / 2)[indices], (3, 1))
    target = detection_weight * z + np.array([[0], [critical_z], [-critical_z]]) * norm
    rows = np.flatnonzero(counts.information > 0)
    for _ in range(_ITERATION_COUNT):
        precision = value_weight**2 * ratio
        changes = (precision * estimate + target) / (precision + detection_weight**2)
        t = np.maximum(abs(estimate - changes)[:, rows] * value_weight[rows], 1e-3)
        ratio[:, rows] = _to_normal_score(t, df[rows]) / t
    # Selection makes the observed values move less than the mean of all values does.
    rate = observed / sum(data.sizes)
    changes *= 1 + slope**2 * variance * rate * (1 - rate) * (counts.information > 0)
    return np.vstack([changes, p])


def _to_normal_score(t: np.ndarray, df: np.ndarray) -> np.ndarray:
    return -np.sign(t) * ndtri(stdtr(df, -abs(t)).clip(_MIN_P))

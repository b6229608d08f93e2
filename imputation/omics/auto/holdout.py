"""Holdout masks that follow a layer's missingness patterns, and the errors on their cells."""

from typing import NamedTuple

import numpy as np

from ..row_statistics import (
    HOLDOUT_FRACTION,
    compute_row_means,
    count_observed,
    find_constant_values,
    find_incomplete_rows,
    mask_random_holdout,
)
from .stacking import MAX_SQUARED_Z, StackingModel

_SUBSAMPLE_CELLS, _MIN_SUBSAMPLE_ROWS = 200_000, 200
_SUFFICIENT_CELLS = 2_000
_MAX_SAMPLE_FRACTION = 0.25  # of one sample's values
_PRIOR_LOG_DEVIATION = 0.1  # of a ratio of actual to expected errors
_VARIANCE_PRIOR_DOF = 4
_MIN_HOLDOUT_CELLS, _MAX_OUTLIER_CELLS = 10, 200_000


class HoldoutScore(NamedTuple):
    """Ratios of sums of squares over the holdout cells. NaN if there were too few."""

    error: float  # the actual error, over that which the stacking model expected
    gain: float  # the improvement on the row mean, over the predictions' distance from it


class Holdout(NamedTuple):
    """Observed cells that were masked, and the base learners' prediction matrix for them."""

    predictions: np.ndarray
    ground_truth: np.ndarray  # standardised
    scale: np.ndarray  # the standard deviation of each cell's feature
    rows: np.ndarray

    def fit_stacking(self) -> StackingModel:
        return StackingModel.fit(self.predictions, self.ground_truth, self.scale)

    def compute_score(self, stacking: StackingModel, values: np.ndarray) -> HoldoutScore:
        """``values`` are the unmasked features, from which the outlier factor is estimated."""
        mean, deviation = stacking.predict(self.predictions, self.scale)
        terms = mean - self.ground_truth, self.ground_truth, deviation, mean
        error, baseline, expected, shift = ((x * self.scale) ** 2 for x in terms)
        if len(error) < _MIN_HOLDOUT_CELLS or not expected.sum() * baseline.sum():
            return HoldoutScore(np.nan, np.nan)
        factor = _compute_outlier_factor(values)
        ratio = factor * estimate_ratio(error, factor * expected, self.rows)
        return HoldoutScore(ratio, (baseline.sum() - error.sum()) / (shift.sum() or 1))


def sample_holdout_rows(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample the features to mask. The rest stay intact as predictors, as in the final pass.

    Constant features are excluded, since their errors are not representative.
    """
    rows = rng.permutation(len(values))
    varying = rows[np.isnan(find_constant_values(values))[rows, 0]]
    count = max(_MIN_SUBSAMPLE_ROWS, _SUBSAMPLE_CELLS // values.shape[1])
    return np.sort((varying if len(varying) else rows)[:count])


def sample_holdout_mask(
    values: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Copy missingness patterns to ``rows``. If that masks too few cells, add random ones."""
    rows = rng.permutation(rows)
    observed, mask = ~np.isnan(values[rows]), np.zeros(values.shape, bool)
    patterns, counts = np.zeros_like(observed), observed.sum(axis=1)
    if len(templates := find_incomplete_rows(values)):
        for _ in range(4):
            proposal = patterns | (np.isnan(values[rng.choice(templates, len(rows))]) & observed)
            is_accepted = patterns.sum(axis=1) < 0.7 * HOLDOUT_FRACTION * counts
            is_accepted &= counts - proposal.sum(axis=1) >= np.maximum(2, counts / 2)
            patterns[is_accepted] = proposal[is_accepted]
    is_excess = patterns.sum(axis=1).cumsum() > HOLDOUT_FRACTION * observed.size
    is_excess |= patterns.cumsum(axis=0).max(axis=1) > _MAX_SAMPLE_FRACTION * len(values)
    patterns[is_excess] = False
    if patterns.sum() < min(_SUFFICIENT_CELLS, HOLDOUT_FRACTION * counts.sum() / 2):
        is_intact = ~patterns.any(axis=1)
        patterns[is_intact] = (
            np.isnan(mask_random_holdout(values[rows[is_intact]], rng)) & observed[is_intact]
        )
    mask[rows] = patterns
    return mask


def estimate_ratio(actual: np.ndarray, expected: np.ndarray, rows: np.ndarray) -> float:
    """Return the ratio of two sums, shrunk toward 1 by its standard error over ``rows``."""
    actual, expected = np.bincount(rows, actual), np.bincount(rows, expected)
    if not (count := np.count_nonzero(actual * expected)):
        return 1.0
    squared_error = np.sum((actual / actual.sum() - expected / expected.sum()) ** 2) + 2 / count**2
    shrinkage = _PRIOR_LOG_DEVIATION**2 / (_PRIOR_LOG_DEVIATION**2 + squared_error)
    return float((actual.sum() / expected.sum()) ** shrinkage)


def _compute_outlier_factor(values: np.ndarray) -> float:
    """Return the factor by which outliers raise the MSE, which the stacking variances exclude.

    A holdout contains too few outliers, so this uses every value's leave-one-out residual.
    """
    values = values[:: values.size // _MAX_OUTLIER_CELLS + 1]
    count = count_observed(values)[:, None]
    squares = (values - compute_row_means(values)) ** 2 * count / (count - 1).clip(1)
    sums = np.nansum(squares, axis=1, keepdims=True) * (count - 1) / count
    prior = np.minimum(np.median(sums / (count - 1).clip(1)), sums)
    variance = (sums - squares + _VARIANCE_PRIOR_DOF * prior) / (count - 2 + _VARIANCE_PRIOR_DOF)
    variance *= np.nanmean(np.minimum(squares / (variance + 1e-300), MAX_SQUARED_Z))
    clipped = np.nansum(np.minimum(squares, MAX_SQUARED_Z * variance))
    return float(np.nansum(squares) / clipped) if clipped else 1.0

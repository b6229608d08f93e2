"""Quality control of a layer's samples: outliers, normalisation and principal components.

The functions take features x samples on the report scale, with NaN for missing values.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from ...execution import limit_blas_threads
from ..row_statistics import compute_row_means, count_observed

_MAX_FEATURES, _MAX_CELLS = 5_000, 1_000_000  # of the median polish and the PCA
_MIN_REFERENCE_FEATURES = 20
_MIN_REFERENCE_VALUES = 10  # in one sample
_POLISH_ITERATIONS = 2
_MIN_LOG_ABUNDANCE = 4  # Copy numbers, log ratios and z-scores are typically lower.
_MIN_OFFSET = 0.3  # 1.23-fold in log2 units
# The offsets tolerated, in units of noise. In a small panel, biology alone shifts the medians.
_REFERENCE_COUNTS, _NOISE_MULTIPLIERS = (250, 1_000), (2, 1)
_MIN_OUTLIER_SAMPLES = 4
_MIN_OUTLIER_SCORE = 4  # robust standard deviations
_MIN_EXCESS_MISSING = 0.1
_MAD_TO_DEVIATION = 1.4826
_MIN_OBSERVED_LOADING = 0.01  # the fraction of a component's squared loadings that a score needs


class SampleQuality(NamedTuple):
    """Arrays have one entry per sample."""

    missing_fraction: np.ndarray
    median: np.ndarray  # for abundances, the layer's median plus the sample's offset
    outlier_masks: dict[str, np.ndarray]  # by reason
    median_spread: float | None  # the interdecile range; None if the values are not abundances
    is_unnormalised: bool

    @property
    def is_outlier(self) -> np.ndarray:
        return np.any(list(self.outlier_masks.values()), axis=0)


class PrincipalComponents(NamedTuple):
    scores: np.ndarray  # 2 x samples; NaN for a sample with too few values
    explained: np.ndarray  # each component's fraction of the variance

    def align_signs(self, other: "PrincipalComponents") -> "PrincipalComponents":
        """Flip each component that is negatively correlated with its counterpart in ``other``."""
        products = np.nansum(self.scores * np.sign(other.scores), axis=1, keepdims=True)
        return self._replace(scores=np.where(products < 0, -self.scores, self.scores))


def compute_sample_quality(observed: np.ndarray, scale_name: str) -> SampleQuality:
    """Find the outlier samples, and test whether the samples' medians differ.

    A sample without values is never an outlier, since it is reported as sparse or filled.

    >>> rng = np.random.default_rng(0)
    >>> observed = rng.normal(20, 2, (200, 1)) + rng.normal(0, 0.2, (200, 4))
    >>> [compute_sample_quality(observed + x, "log").is_unnormalised for x in (0, [0, 0, 1, 1])]
    [False, True]
    """
    missing = np.isnan(observed).mean(axis=0)
    has_values = missing < 1
    observed = _subsample_features(observed, min_count=1)
    medians = _compute_medians(observed, axis=0)
    scores, spread, is_unnormalised = np.zeros(len(missing)), None, False
    if (reference := _select_reference(observed, scale_name)) is not None:
        offsets, noise = _run_median_polish(reference)
        medians = _compute_medians(medians, axis=0) + offsets
        spread = float(np.ptp(np.nanquantile(offsets, [0.1, 0.9])))
        multiplier = float(np.interp(len(reference), _REFERENCE_COUNTS, _NOISE_MULTIPLIERS))
        tolerance = max(_MIN_OFFSET, multiplier * noise)
        is_unnormalised, scores = spread > tolerance, _score_outliers(offsets, tolerance)
    # Missing fractions have binomial noise, which a tied majority hides from the MAD.
    min_excess = max(_MIN_EXCESS_MISSING, 2 / np.sqrt(max(1, len(observed))))
    missing_scores = _score_outliers(np.where(has_values, missing, np.nan), min_excess)
    masks = {
        "many missing values": missing_scores > 1,
        "low median": scores < -1,
        "high median": scores > 1,
    }
    return SampleQuality(missing, medians, masks, spread, is_unnormalised)


def compute_principal_components(values: np.ndarray) -> PrincipalComponents:
    """Return the samples' first two components, from centred, unscaled features.

    The loadings are those of the centred matrix with 0 for missing values. Each score is a
    regression on the sample's observed values, so missing values do not shrink it toward 0.
    """
    values = _subsample_features(values, min_count=2)
    is_observed = ~np.isnan(values)
    residuals = np.where(is_observed, values - compute_row_means(values), 0)
    scores, explained = np.zeros((2, values.shape[1])), np.zeros(2)
    if not (magnitude := np.abs(residuals).max(initial=0)):
        return PrincipalComponents(scores, explained)
    residuals /= magnitude  # Squares could otherwise overflow.
    total = np.square(residuals).sum()
    with limit_blas_threads():
        for index, loadings in enumerate(_compute_loadings(residuals)):
            weights = np.square(loadings) @ is_observed
            score = loadings @ residuals / weights.clip(_MIN_OBSERVED_LOADING)
            residuals -= np.outer(loadings, score) * is_observed
            explained[index] = np.square(score) @ weights / total
            scores[index] = np.where(weights < _MIN_OBSERVED_LOADING, np.nan, score * magnitude)
    return PrincipalComponents(scores, explained)


def _compute_loadings(centred: np.ndarray) -> np.ndarray:
    """Return up to two left singular vectors as rows, from the smaller Gram matrix."""
    is_tall = centred.shape[0] > centred.shape[1]
    gram = centred.T @ centred if is_tall else centred @ centred.T
    eigenvalues, vectors = eigh(gram, subset_by_index=(max(0, len(gram) - 2), len(gram) - 1))
    vectors = vectors[:, eigenvalues > 1e-10 * eigenvalues[-1]][:, ::-1]
    loadings = centred @ vectors if is_tall else vectors
    return (loadings / np.linalg.norm(loadings, axis=0)).T


def _subsample_features(values: np.ndarray, min_count: int) -> np.ndarray:
    """Select evenly spaced features among those with at least ``min_count`` values."""
    rows = np.flatnonzero(count_observed(values) >= min_count)
    max_count = max(1, min(_MAX_FEATURES, _MAX_CELLS // values.shape[1]))
    return values[rows[:: len(rows) // max_count + 1]]


def _select_reference(observed: np.ndarray, scale_name: str) -> np.ndarray | None:
    """Return the features that measure loading, or None if the values are not abundances.

    They are the more abundant half of the well observed features. Near the detection limit, only
    a feature's high values are observed, which would hide that a sample is low.
    """
    if scale_name in ("beta", "discrete") or not observed.size:
        return None
    # Zeros and floored values do not scale with the loading.
    values = np.where(observed > np.nanmin(observed), observed, np.nan)
    sample_count = np.count_nonzero(count_observed(values.T))
    values = values[count_observed(values) >= max(2, sample_count / 2)]
    if len(values) < 2 * _MIN_REFERENCE_FEATURES:
        return None
    centres = _compute_medians(values, axis=1)
    if scale_name != "log" and np.quantile(centres, 0.75) < _MIN_LOG_ABUNDANCE:
        return None
    values = values[centres >= np.median(centres)]
    values[:, count_observed(values.T) < _MIN_REFERENCE_VALUES] = np.nan
    return None if np.isnan(values).all() else values


def _run_median_polish(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Return each sample's median log ratio to the features' centres, and the residuals' scale."""
    offsets = np.zeros(values.shape[1])
    for _ in range(_POLISH_ITERATIONS):
        ratios = values - _compute_medians(values - offsets, axis=1)[:, None]
        offsets = _compute_medians(ratios, axis=0)
    deviations = _compute_medians(np.abs(ratios - offsets), axis=0)
    noise = _MAD_TO_DEVIATION * float(_compute_medians(deviations, axis=0))
    return offsets - _compute_medians(offsets, axis=0), noise


def _score_outliers(values: np.ndarray, min_difference: float) -> np.ndarray:
    """Return the differences from the median, in units of the outlier threshold."""
    if np.count_nonzero(~np.isnan(values)) < _MIN_OUTLIER_SAMPLES:
        return np.zeros(len(values))
    differences = values - _compute_medians(values, axis=0)
    deviation = _MAD_TO_DEVIATION * float(_compute_medians(np.abs(differences), axis=0))
    return differences / max(min_difference, _MIN_OUTLIER_SCORE * deviation)


def _compute_medians(values: np.ndarray, axis: int) -> np.ndarray:
    """Like ``np.nanmedian``, but several times as fast, and silent for a slice without values."""
    if not values.shape[axis]:
        return np.full(np.delete(values.shape, axis), np.nan)
    ordered = np.sort(values, axis=axis)  # NaN sorts last.
    counts = np.count_nonzero(~np.isnan(values), axis=axis, keepdims=True)
    lower, upper = (np.take_along_axis(ordered, x // 2, axis) for x in (counts - 1, counts))
    return ((lower + upper) / 2).squeeze(axis)

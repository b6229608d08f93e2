"""The missingness patterns of a cohort study. Each masks about ``fraction`` of the cells."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import scipy
from scipy.special import expit

from ..errors import InputError
from ..omics.row_statistics import compute_row_means, count_observed

_RUN_LENGTH = _BATCH_SIZE = 10
_MIN_ABSENCE_RATE = 0.01  # Where no feature lacks a batch, all are equally likely to lose one.
_MAX_HAZARD = 20 / _MIN_ABSENCE_RATE  # at which every probability is practically 1
_LIMIT_QUANTILES = 0.1, 0.4
_CURVE_WIDTH = 0.3  # of the detection curve, in standard deviations of all values
_MCAR_FRACTIONS = {"low": 0.0, "mixed": 0.25}  # of the masked cells, by pattern

RowMasker = Callable[..., np.ndarray]  # takes rows of values and ``rng``, and returns their mask


def sample_random_mask(values: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    return rng.random(values.shape) < fraction


def sample_run_mask(values: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Mask runs of adjacent features in each sample, as a scratch on a microarray does."""
    row_count, sample_count = values.shape
    offsets = rng.integers(_RUN_LENGTH, size=sample_count)
    runs = (np.arange(row_count)[:, None] + offsets) // _RUN_LENGTH
    return np.take_along_axis(rng.random((runs.max() + 1, sample_count)) < fraction, runs, axis=0)


def sample_censoring_mask(
    values: np.ndarray, fraction: float, rng: np.random.Generator, mcar_fraction: float = 0
) -> np.ndarray:
    """Mask by a logistic detection curve, except for ``mcar_fraction`` of the masked cells."""
    return _fit_censoring(values, fraction, mcar_fraction)(values, rng=rng)


def sample_whole_sample_mask(
    values: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Mask at least one sample, and never all."""
    sample_count = values.shape[1]
    count = np.clip(round(fraction * sample_count), 1, sample_count - 1)
    return np.tile(rng.permutation(sample_count) < count, (len(values), 1))


def sample_batch_mask(
    values: np.ndarray, fraction: float, rng: np.random.Generator, batches: np.ndarray | None = None
) -> np.ndarray:
    """Mask features in whole batches, more often at abundances where some are really absent."""
    batches = resolve_batches(batches, values.shape[1])
    return drop_batches(values, _fit_batch_probabilities(values, fraction, batches), rng, batches)


def fit_row_masker(
    gaps: str,
    subsample: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
    batches: np.ndarray | None,
) -> RowMasker:
    """Return the pattern ``gaps`` for any rows of the layer that ``subsample`` represents."""
    if gaps in _MCAR_FRACTIONS:
        return _fit_censoring(subsample, fraction, _MCAR_FRACTIONS[gaps])
    if gaps == "samples":
        return partial(_mask_samples, sample_whole_sample_mask(subsample[:1], fraction, rng))
    if gaps == "batches":
        batches = resolve_batches(batches, subsample.shape[1])
        means = compute_row_means(subsample)[:, 0]
        probabilities = _fit_batch_probabilities(subsample, fraction, batches)[means.argsort(), 0]
        return partial(_drop_batches_by_mean, np.sort(means), probabilities, batches)
    return partial(MASKS[gaps], fraction=fraction)  # The rest depend on no other row.


def sample_limit_mask(values: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Mask the lowest 10 to 40% of some features, or more of all if ``fraction`` is above 25%."""
    feature_fraction = fraction / np.mean(_LIMIT_QUANTILES)
    is_selected = rng.random(len(values)) < feature_fraction
    quantiles = rng.uniform(*_LIMIT_QUANTILES, len(values)) * max(1, feature_fraction)
    return pd.DataFrame(values).rank(axis=1, pct=True).values <= (is_selected * quantiles)[:, None]


def resolve_batches(batches: np.ndarray | None, sample_count: int) -> np.ndarray:
    """Return each sample's batch code. By default, consecutive samples form batches of ten."""
    batches = np.arange(sample_count) // _BATCH_SIZE if batches is None else batches
    if not batches.any():
        raise InputError(
            f"gaps=batches needs 2 batches or more, from --design or of {_BATCH_SIZE} samples "
            f"each; got 1 batch of {sample_count:,} samples"
        )
    return batches


def compute_absence_rates(values: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """Return, for each feature, the fraction of its abundance decile that lacks a whole batch."""
    deciles = pd.qcut(compute_row_means(values)[:, 0], 10, labels=False, duplicates="drop")
    lacks_batch = pd.Series(~_find_observed_batches(values, batches).all(axis=1))
    return lacks_batch.groupby(np.nan_to_num(deciles)).transform("mean").to_numpy()


def drop_batches(
    values: np.ndarray,
    probability: np.ndarray | float,
    rng: np.random.Generator,
    batches: np.ndarray,
) -> np.ndarray:
    """Mask each feature in each batch independently, except that it retains an observed batch."""
    is_observed = _find_observed_batches(values, batches)
    draws = rng.random(is_observed.shape) * is_observed
    return ~restore_empty_rows(draws > probability, draws)[:, batches]


def restore_empty_rows(is_retained: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """In each row that retains nothing, retain the largest of the ``draws``, unless it is 0."""
    is_largest = (draws == draws.max(axis=1, keepdims=True)) & (draws > 0)
    return is_retained | is_largest & ~is_retained.any(axis=1, keepdims=True)


def _fit_censoring(values: np.ndarray, fraction: float, mcar_fraction: float) -> RowMasker:
    mean, deviation = np.nanmean(values), np.nanstd(values) or 1
    z, rate = (values - mean) / deviation, mcar_fraction * fraction
    midpoint = scipy.optimize.brentq(
        lambda x: np.nanmean(_compute_loss_rate(z - x, rate)) - fraction, -1e3, 1e3
    )
    return partial(_censor_values, mean, deviation, midpoint, rate)


def _compute_loss_rate(z: np.ndarray, random_rate: float) -> np.ndarray:
    return 1 - (1 - random_rate) * expit(z / _CURVE_WIDTH)


def _censor_values(
    mean: float,
    deviation: float,
    midpoint: float,
    random_rate: float,
    values: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    probability = _compute_loss_rate((values - mean) / deviation - midpoint, random_rate)
    return rng.random(values.shape) < probability


def _mask_samples(mask: np.ndarray, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.broadcast_to(mask, values.shape)


def _drop_batches_by_mean(
    means: np.ndarray,
    probabilities: np.ndarray,
    batches: np.ndarray,
    values: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    probability = np.interp(compute_row_means(values), means, probabilities)
    return drop_batches(values, probability, rng, batches)


def _fit_batch_probabilities(
    values: np.ndarray, fraction: float, batches: np.ndarray
) -> np.ndarray:
    """Return a column with each feature's probability of losing a batch."""
    weights = compute_absence_rates(values, batches)[:, None] + _MIN_ABSENCE_RATE
    batch_counts = _find_observed_batches(values, batches).sum(axis=1, keepdims=True).clip(1)
    value_counts = count_observed(values)[:, None]

    def compute_probability(hazard: float) -> np.ndarray:
        return -np.expm1(-hazard * weights)

    def compute_fraction(hazard: float) -> float:
        probability = compute_probability(hazard)
        restored = probability**batch_counts / batch_counts  # by ``drop_batches``
        return float(np.average(probability - restored, weights=value_counts))

    target = min(fraction, compute_fraction(_MAX_HAZARD))
    hazard = scipy.optimize.brentq(lambda x: compute_fraction(x) - target, 0, _MAX_HAZARD)
    return compute_probability(hazard)


def _find_observed_batches(values: np.ndarray, batches: np.ndarray) -> np.ndarray:
    return pd.DataFrame(~np.isnan(values.T)).groupby(batches).any().to_numpy().T


MASKS: dict[str, Callable[..., np.ndarray]] = {
    "random": sample_random_mask,
    "runs": sample_run_mask,
    "low": sample_censoring_mask,
    "mixed": partial(sample_censoring_mask, mcar_fraction=_MCAR_FRACTIONS["mixed"]),
    "limits": sample_limit_mask,
    "batches": sample_batch_mask,
    "samples": sample_whole_sample_mask,
}

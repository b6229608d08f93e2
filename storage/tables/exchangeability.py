"""Statistics that show whether columns are exchangeable: a common scale and a shared profile."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MIN_ROW_COUNT = 8  # Fewer values are insufficient evidence.
_MAX_REFERENCE_COUNT = 16
_MIN_PROFILE_CORRELATION = 0.5
_MAX_RANGE_RATIO = 4
_MIN_EFFECT_RATIO = 2.5


class Comparison(NamedTuple):
    """How each column compares with the largest group of exchangeable columns."""

    has_profile: bool  # whether that group's columns are correlated at all
    same_scale: np.ndarray
    same_profile: np.ndarray
    differs_in_type: np.ndarray  # integer, signed, sorted or bounded, unlike the group
    is_empty: np.ndarray  # too few nonzero values to compare

    @property
    def is_exchangeable(self) -> np.ndarray:
        return self.same_scale & (self.same_profile | (not self.has_profile))

    @property
    def is_confirmed(self) -> np.ndarray:
        """Whether both the scale and the profile match the group's."""
        return self.same_scale & self.same_profile


def compare_columns(values: np.ndarray, candidates: Sequence[int]) -> Comparison:
    """Compare every column of ``values`` with the largest exchangeable group of ``candidates``."""
    values = _mask_uninformative(values)
    is_empty = np.count_nonzero(~np.isnan(values), axis=0) < MIN_ROW_COUNT // 2
    references = np.array([column for column in candidates if not is_empty[column]], int)
    references = references[:: len(references) // _MAX_REFERENCE_COUNT + 1]
    if len(values) < MIN_ROW_COUNT or len(references) < 2:
        no_columns = np.zeros(values.shape[1], bool)
        return Comparison(False, ~no_columns, no_columns, no_columns, no_columns)
    scaled = values if _is_signed(values[:, references]) else _transform_arcsinh(values, references)
    low, median, high = compute_quantiles(scaled, (0.05, 0.5, 0.95))
    ranges = high - low
    correlations = _correlate_columns(scaled, references)
    overlaps = (
        (low[references, None] <= median)
        & (median <= high[references, None])
        & (ranges <= _MAX_RANGE_RATIO * ranges[references, None])
        & (ranges[references, None] <= _MAX_RANGE_RATIO * ranges)
    )
    support = (overlaps * (1 + correlations.clip(0)))[:, references].sum(axis=1)
    in_group = overlaps[support.argmax(), references]
    group = references[in_group]
    peer_counts = len(group) - np.isin(np.arange(values.shape[1]), group)
    correlation = correlations[in_group].sum(axis=0) / peer_counts.clip(1)
    group_correlation = float(np.median(correlation[group]))
    has_profile = group_correlation >= _MIN_PROFILE_CORRELATION
    types = get_column_types(values)
    return Comparison(
        has_profile,
        2 * overlaps[in_group].sum(axis=0) >= len(group),
        has_profile & (correlation >= 0.65 * group_correlation),
        (types & (types[:, group].mean(axis=1, keepdims=True) < 0.5)).any(axis=0) & ~is_empty,
        is_empty,
    )


def get_column_types(values: np.ndarray) -> np.ndarray:
    """Return a row of column masks for each of: integer, signed, sorted, and within 0 to 1."""
    is_missing = np.isnan(values)
    with np.errstate(invalid="ignore", over="ignore"):
        differences = np.diff(values, axis=0)
    return np.array(
        [
            (is_missing | (values == np.round(values))).all(axis=0),
            (values < 0).mean(axis=0) > 0.2,
            (differences >= 0).all(axis=0) | (differences <= 0).all(axis=0),
            (is_missing | ((values >= 0) & (values <= 1))).all(axis=0),
        ]
    )


def find_feature_axis(values: np.ndarray) -> int | None:
    """Return the axis whose medians differ, as those of features do, or None if undecided."""
    if min(values.shape) < 3 or max(values.shape) < MIN_ROW_COUNT:
        return None
    values = _mask_uninformative(values[:, :: values.shape[1] // 200 + 1])
    if np.isnan(values).all():
        return None
    is_signed = _is_signed(values)
    scaled = values if is_signed else _transform_arcsinh(values, slice(None))
    row_medians = compute_quantiles(scaled.T, (0.5,))[0]
    column_medians = compute_quantiles(scaled - row_medians[:, None], (0.5,))[0]
    residuals = scaled - row_medians[:, None] - column_medians
    row_effect, column_effect, noise = map(_compute_mad, (row_medians, column_medians, residuals))
    if row_effect > max(_MIN_EFFECT_RATIO * column_effect, noise):
        return 0
    # Centred features have equal medians, so sample offsets could be mistaken for features.
    if column_effect > max(_MIN_EFFECT_RATIO * row_effect, noise) and not is_signed:
        return 1
    return None


def compute_aggregates(values: np.ndarray) -> np.ndarray:
    """Return four rows: the mean, sum, maximum and median of each complete row of ``values``."""
    with np.errstate(invalid="ignore", over="ignore"):
        median = compute_quantiles(values.T, (0.5,))[0]
        aggregates = [values.mean(axis=1), values.sum(axis=1), values.max(axis=1), median]
    return np.where(np.isfinite(aggregates[0]), aggregates, np.nan)


def is_equal_to_any_row(column: np.ndarray, rows: np.ndarray) -> bool:
    """Test whether ``column`` equals one of ``rows`` within rounding, where both are nonzero."""
    compared_counts = np.count_nonzero(np.abs(rows) > 0, axis=1)
    is_equal = np.isclose(column, rows, 1e-3) & (np.abs(rows) > 0)
    # In a constant table every column equals every summary, so only distinct values count.
    return any(
        len(np.unique(column[matches])) >= MIN_ROW_COUNT // 2
        for matches in is_equal[is_equal.sum(axis=1) >= 0.9 * compared_counts]
    )


def compute_quantiles(values: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Like ``np.nanquantile`` by column, which is much slower and warns of empty columns."""
    last_indices = (np.count_nonzero(~np.isnan(values), axis=0) - 1).clip(0)
    positions = np.multiply.outer(levels, last_indices)
    ordered = np.sort(values, axis=0)
    below = np.take_along_axis(ordered, np.floor(positions).astype(int), axis=0)
    above = np.take_along_axis(ordered, np.ceil(positions).astype(int), axis=0)
    return (below + above) / 2


def _mask_uninformative(values: np.ndarray) -> np.ndarray:
    """Zeros often encode missing values, and extreme magnitudes would overflow."""
    return np.where((np.abs(values) > 1e-30) & (np.abs(values) < 1e30), values, np.nan)


def _is_signed(values: np.ndarray) -> bool:
    """Test for log ratios or z-scores: most columns have negative values."""
    return bool(np.mean((values < 0).mean(axis=0) > 0.05) > 0.5)


def _transform_arcsinh(values: np.ndarray, references: np.ndarray | slice) -> np.ndarray:
    """Return arcsinh, which approximates the logarithm and accepts negative values."""
    return np.arcsinh(values / (1e-4 * _compute_median(np.abs(values[:, references]))))


def _correlate_columns(values: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return references x columns of pairwise-complete correlations, with 0 for self pairs."""
    observed = (~np.isnan(values)).astype(float)
    x = np.nan_to_num(values - compute_quantiles(values, (0.5,)))

    def sum_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ik->jk", left[:, references], right)

    counts = sum_products(observed, observed).clip(1)
    left_sums, right_sums = sum_products(x, observed), sum_products(observed, x)
    covariances = sum_products(x, x) - left_sums * right_sums / counts
    variances = sum_products(x * x, observed) - left_sums**2 / counts
    variances *= sum_products(observed, x * x) - right_sums**2 / counts
    correlations = covariances / np.sqrt(variances.clip(1e-18)) * (counts >= MIN_ROW_COUNT // 2)
    correlations[np.arange(len(references)), references] = 0
    return correlations


def _compute_median(values: np.ndarray) -> float:
    return float(compute_quantiles(values.reshape(-1, 1), (0.5,))[0, 0])


def _compute_mad(values: np.ndarray) -> float:
    return _compute_median(np.abs(values - _compute_median(values)))

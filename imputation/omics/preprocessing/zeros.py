"""Detection of zeros that encode missing values in intensity layers."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from ...chunks import Array, iter_row_chunks, map_row_chunks, read_rows
from ...schema import Layer

_SCALES_WITH_ZEROS = ("counts", "discrete", "beta")
_SUBSAMPLE_CELLS = 1_000_000
_MIN_DISTINCT_VALUES = 20
_MAX_NEGATIVE_FRACTION = 0.001
_OUTLIERS_PER_ZERO = 0.01  # positive values ignored when the lower bound is estimated
_MIN_RAW_INTENSITY = 20
_MIN_TAIL_RATIO = 4  # of the 5th percentile to the lower bound
_MIN_LOG_INTENSITY = 2  # log10(100); a hemizygous copy number is 1
_MIN_BOUND_TO_IQR_RATIO = 1.5
_MIN_TIED_CELLS = 3
_MIN_FEATURE_COUNT = _MIN_POSITIVE_COUNT = 10
_MIN_LOWER_TO_MEDIAN_RATIO = 0.45
_MIN_LIMIT_RATIO = 20  # With transcript length, the value of one read varies about tenfold.


def mask_cohort_zeros(
    cohort: Mapping[str, Layer], zeros: Mapping[str, str], scale: Mapping[str, str]
) -> tuple[dict[str, Layer], dict[str, int]]:
    """Return the cohort with NaN for zeros that encode missing values, and each layer's count."""
    layers, zero_counts = {}, {}
    for name, layer in cohort.items():
        values = layer.values
        should_mask = should_mask_zeros(layer, zeros.get(name), scale.get(name))
        zero_counts[name] = count_zeros(values, layer.excluded) if should_mask else 0
        if zero_counts[name]:
            values = map_row_chunks(partial(_mask_chunk, layer.excluded), values, float)
        layers[name] = layer._replace(values=values)
    return layers, zero_counts


def count_zeros(values: Array, excluded: np.ndarray) -> int:
    """Count the zeros outside the ``excluded`` features, which are never changed."""
    return sum(int((x == 0)[~excluded[rows]].sum()) for rows, x in iter_row_chunks(values))


def mask_zeros(values: np.ndarray, excluded: np.ndarray) -> np.ndarray:
    """Return a copy with NaN for each zero, except in the ``excluded`` features."""
    return np.where((values == 0) & ~excluded[:, None], np.nan, values)


def should_mask_zeros(layer: Layer, setting: str | None, scale: str | None) -> bool:
    """Apply the ``zeros`` setting, else ``scale``, else the test on evenly spaced features."""
    if setting is not None:
        return setting == "missing"
    if scale in _SCALES_WITH_ZEROS:
        return False
    rows = np.flatnonzero(~layer.excluded)[:: layer.values.size // _SUBSAMPLE_CELLS + 1]
    return has_missing_zeros(read_rows(layer.values, rows))


def has_missing_zeros(values: np.ndarray) -> bool:
    """Test whether the zeros of features x samples are a point mass below continuous values."""
    zero_count = int(np.count_nonzero(values == 0))
    if not zero_count:
        return False
    positive = np.sort(values[values > 0])
    if (
        np.count_nonzero(np.diff(positive)) < _MIN_DISTINCT_VALUES
        or positive[-1] <= 1  # fractions
        or np.count_nonzero(values < 0) > _MAX_NEGATIVE_FRACTION * len(positive)  # log ratios
        or _has_count_levels(values)
        or _is_per_million(values)
    ):
        return False
    return _has_common_limit(positive, zero_count) or _has_feature_limits(values)


def _has_count_levels(values: np.ndarray) -> bool:
    """Test for ties at most samples' two lowest positive values: one and two reads, rescaled."""
    ordered = np.sort(np.where(values > 0, values, np.nan), axis=0)
    lowest = ordered[0]
    second = np.fmin.reduce(np.where(ordered > lowest, ordered, np.nan), axis=0)
    tie_counts = np.minimum((ordered == lowest).sum(axis=0), (ordered == second).sum(axis=0))
    return bool(np.median(tie_counts) >= _MIN_TIED_CELLS)


def _is_per_million(values: np.ndarray) -> bool:
    """Test whether every sample sums to a million, as TPM and CPM do, or did before log2(x + 1)."""
    unlogged = np.exp2(values.clip(max=32)) - 1
    return any(np.allclose(np.nansum(x, axis=0), 1e6, rtol=0.01) for x in (values, unlogged))


def _has_common_limit(positive: np.ndarray, zero_count: int) -> bool:
    """Test whether the sorted ``positive`` values start far above 0, as raw or log intensities."""
    lower_bound = positive[min(int(_OUTLIERS_PER_ZERO * zero_count), len(positive) // 100)]
    interquartile_range = np.ptp(np.quantile(positive, [0.25, 0.75]))
    log_threshold = max(_MIN_LOG_INTENSITY, _MIN_BOUND_TO_IQR_RATIO * interquartile_range)
    # The density of intensities falls toward their minimum, whereas that of counts peaks there.
    lower_quantile = np.quantile(positive, 0.05)
    has_thin_tail = lower_quantile >= _MIN_TAIL_RATIO * lower_bound >= _MIN_RAW_INTENSITY
    return bool(has_thin_tail or lower_bound >= min(_MIN_RAW_INTENSITY, log_threshold))


def _has_feature_limits(values: np.ndarray) -> bool:
    """Test for concentrations, where each feature has a separate detection limit.

    Counts differ in two ways: a feature with zeros has a long lower tail, and all such features
    have about the same minimum, the value of one read.
    """
    zero_counts, positive_counts = (values == 0).sum(axis=1), (values > 0).sum(axis=1)
    is_informative = (zero_counts > 0) & (positive_counts >= zero_counts.clip(_MIN_POSITIVE_COUNT))
    if is_informative.sum() < _MIN_FEATURE_COUNT:
        return False
    positive, counts = (
        np.where(values > 0, values, np.nan)[is_informative],
        positive_counts[is_informative],
    )
    positive.sort(axis=1)
    # ``np.nanquantile`` loops over the rows in Python, so rows of equal count are done together.
    lower, median = np.hstack(
        [np.quantile(positive[counts == x, :x], [0.05, 0.5], axis=1) for x in np.unique(counts)]
    )
    low_limit, high_limit = np.quantile(lower, [0.1, 0.9])
    return bool(
        np.median(lower / median) >= _MIN_LOWER_TO_MEDIAN_RATIO
        and high_limit >= _MIN_LIMIT_RATIO * low_limit
    )


def _mask_chunk(excluded: np.ndarray, chunk: np.ndarray, rows: slice) -> np.ndarray:
    return mask_zeros(chunk, excluded[rows])

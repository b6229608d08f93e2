"""Row quantiles that ignore NaN."""

import numpy as np


def compute_row_quantiles(values: np.ndarray, quantile: float) -> np.ndarray:
    """Return ``np.nanquantile(values, quantile, axis=1, method="lower")``, many times faster.

    An all-NaN row gives NaN, without a warning.

    >>> compute_row_quantiles(np.array([[4, 1, np.nan, 2, 3], [np.nan] * 5]), 0.5)
    array([ 2., nan])
    """
    last_ranks = (np.count_nonzero(~np.isnan(values), axis=1) - 1).clip(0)
    return np.sort(values, axis=1)[np.arange(len(values)), (last_ranks * quantile).astype(int)]

"""Row-wise operations on features x samples, with NaN for missing values."""

import numpy as np

HOLDOUT_FRACTION = 0.1
MIN_SHARED_SAMPLES = 4  # With fewer samples, every feature has a perfect predictor by coincidence.
_MIN_TASK_ROWS, _MAX_TASK_ROWS = 32, 1024


def count_observed(values: np.ndarray) -> np.ndarray:
    return values.shape[1] - np.isnan(values).sum(axis=1)


def find_incomplete_rows(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.isnan(values).any(axis=1))


def compute_row_means(values: np.ndarray) -> np.ndarray:
    """Return a column vector, with 0 for a row that has no observed value."""
    total = np.where(np.isnan(values), 0, values).sum(axis=1)
    return (total / count_observed(values).clip(1))[:, None]


def find_constant_values(values: np.ndarray) -> np.ndarray:
    """Return a column vector with each constant row's value, and NaN for the remaining rows."""
    minimum, maximum = (f.reduce(values, axis=1, keepdims=True) for f in (np.fmin, np.fmax))
    return np.where(minimum == maximum, minimum, np.nan)


def impute_row_means(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), compute_row_means(values), values)


def standardise_rows(complete: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows with mean 0 and norm 1, and their original means and norms.

    Dot products of these rows are correlations. A constant row becomes zeros.
    """
    mean = complete.mean(axis=1, keepdims=True)
    centred = complete - mean
    norm = np.sqrt(np.einsum("ij,ij->i", centred, centred))[:, None]
    is_variable = norm > 1e-12 * np.abs(mean)
    centred *= is_variable / np.where(is_variable, norm, 1)
    return centred, mean, norm * is_variable


def mask_random_holdout(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a copy with a random tenth of each row masked: at least 1 value, if 2 then remain."""
    counts = count_observed(values)
    counts = np.minimum(np.round(HOLDOUT_FRACTION * counts).clip(1), counts - 2).clip(0).astype(int)
    uniform = np.where(np.isnan(values), 2, rng.random(values.shape))
    threshold = np.take_along_axis(np.sort(uniform, axis=1), counts[:, None], axis=1)
    return np.where(uniform < threshold, np.nan, values)


def subsample_indices(rows: np.ndarray, max_count: int, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.permutation(rows)[:max_count])


def split_rows(rows: np.ndarray, multiple: int = 1) -> list[np.ndarray]:
    """Split row indices into equal tasks, which do not depend on the worker count.

    Their count is divisible by ``multiple``, unless that would make them too small.
    """
    count = -(-len(rows) // (_MAX_TASK_ROWS * multiple)) * multiple
    return np.array_split(rows, max(1, min(count, len(rows) // _MIN_TASK_ROWS)))

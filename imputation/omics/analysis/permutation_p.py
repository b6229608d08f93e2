"""Permutation p-values for the correlations of row pairs, in closed form.

A beta distribution is fitted to the first four moments of r over all permutations (Zhou and Wright
2015). Outliers make that distribution multimodal, which no such fit follows, so r is computed from
normal scores. The moments then account for ties, missing values and small samples.
"""

import math
from typing import NamedTuple

import numpy as np

from ...kernels.jit import inlined, kernel
from .adjustment import ScoredRows

_MAX_BOUNDED_TAIL = 0.01  # A larger tail is too far from the extreme r to need a lower bound.


class PairTests(NamedTuple):
    r: np.ndarray  # of the scores
    p: np.ndarray  # twice the tail; NaN without a residual degree of freedom
    counts: np.ndarray  # of the jointly observed samples


def compute_pair_tests(first: ScoredRows, second: ScoredRows) -> PairTests:
    """Test each row of ``first`` against each of ``second``, on their jointly observed samples."""
    x, y = _stack_powers(first), _stack_powers(second)
    x_sums, y_sums = x @ y[0].T, x[0] @ y[1:].transpose(0, 2, 1)
    # Two fits remove the same degrees of freedom only where their samples overlap.
    x_loss, y_loss = (
        np.sqrt(rows.parameter_counts) / powers[0].sum(axis=1).clip(1)
        for rows, powers in ((first, x), (second, y))
    )
    counts = x_sums[0]
    sizes = counts - counts**2 * np.outer(x_loss, y_loss)
    r, tails = _compute_tails(x[1] @ y[1].T, x_sums, y_sums, sizes)
    _compute_tail_bounds(tails, counts, first.tie_codes, second.tie_codes, first.batches)
    return PairTests(r, np.minimum(2 * tails, 1), counts.astype(np.int32))


def _stack_powers(rows: ScoredRows) -> np.ndarray:
    x, squares = rows.scores, rows.scores**2
    return np.stack([rows.tie_codes >= 0, x, squares, squares * x, squares**2])


@kernel
def _compute_tails(
    products: np.ndarray, x: np.ndarray, y: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's r and its tail.

    ``x`` and ``y`` hold the sums of powers 0 to 4 and 1 to 4 over each pair's samples. ``sizes`` is
    the sample count minus the design's parameters.
    """
    r, tails = np.zeros(products.shape), np.ones(products.shape)
    for i in range(products.shape[0]):
        for j in range(products.shape[1]):
            count, size = x[0, i, j], sizes[i, j]
            if size < 2.5:
                tails[i, j] = np.nan
                continue
            x_mean, x_norm, x3, x4 = _standardise_sums(
                count, x[1, i, j], x[2, i, j], x[3, i, j], x[4, i, j]
            )
            y_mean, y_norm, y3, y4 = _standardise_sums(
                count, y[0, i, j], y[1, i, j], y[2, i, j], y[3, i, j]
            )
            if not (x_norm > 1e-6 and y_norm > 1e-6):
                continue
            r[i, j] = (products[i, j] - count * x_mean * y_mean) / (x_norm * y_norm)
            if size < 3.5:  # The fourth moment needs 4 samples.
                continue
            # Residuals count as a smaller sample, whose x4 would be larger by this ratio if normal.
            ratio = (size - 1) * count * (count + 1) / (size * (size + 1) * (count - 1))
            skewness, kurtosis = compute_moments(size, x3 * y3 * ratio, x4 * ratio, y4 * ratio)
            tails[i, j] = compute_tail(r[i, j] * math.sqrt(size - 1), skewness, kurtosis)
            if tails[i, j] < _MAX_BOUNDED_TAIL:
                tails[i, j] = max(tails[i, j], math.exp(-math.lgamma(size + 1)))
    return r, tails


@inlined
def _standardise_sums(
    count: float, s1: float, s2: float, s3: float, s4: float
) -> tuple[float, float, float, float]:
    """Return the mean and centred norm, and the sums of cubes and fourth powers at norm 1."""
    mean = s1 / count
    squares = s2 - mean * s1
    cubes = s3 - mean * (3 * s2 - 2 * mean * s1)
    fourth_powers = s4 - mean * (4 * s3 - mean * (6 * s2 - 3 * mean * s1))
    norm = math.sqrt(squares)
    return mean, norm, cubes / (squares * norm), fourth_powers / squares**2


@inlined
def compute_moments(n: float, cube_product: float, x4: float, y4: float) -> tuple[float, float]:
    """Return the skewness and excess kurtosis of r over the permutations of ``n`` samples.

    For rows with mean 0 and norm 1, ``cube_product`` is the product of their sums of cubes, and
    ``x4`` and ``y4`` are their sums of fourth powers. The variance of r is 1 / (n - 1).
    """
    # One term for each pattern of equal indices among the four factors.
    fourth = (n + 3) * x4 * y4 + 3 * (1 - x4) * (1 - y4)
    fourth += (2 * x4 - 1) * (2 * y4 - 1) * (6 + 9 / (n - 3)) / (n - 2)
    return cube_product * n * math.sqrt(n - 1) / (n - 2), fourth * (n - 1) / n - 3


@inlined
def compute_tail(z: float, skewness: float, kurtosis: float) -> float:
    """Return the tail beyond ``z``, at most 0.5, of a standardised beta with these moments."""
    max_kurtosis = 1.5 * skewness**2 - 1e-4
    if kurtosis > max_kurtosis:  # No beta has such tails, so Student's t accounts for the excess.
        freedom = 4 + 6 / (kurtosis - max_kurtosis)
        z = math.copysign(math.sqrt((freedom - 0.5) * math.log1p(z**2 / (freedom - 2))), z)
        kurtosis = max_kurtosis
    total = max(3 * (kurtosis - skewness**2 + 2) / (1.5 * skewness**2 - kurtosis), 1e-3)
    asymmetry = (total + 2) * skewness
    mean = 0.5 - 0.5 * asymmetry / math.sqrt(asymmetry**2 + 16 * (total + 1))
    offset = z * math.sqrt(mean * (1 - mean) / (total + 1))
    if not -mean < offset < 1 - mean:
        return 0.0
    # Barndorff-Nielsen's saddlepoint formula is several times as fast as the incomplete beta.
    if abs(z) < 0.01:
        return 0.5
    deviance = mean * math.log1p(offset / mean) + (1 - mean) * math.log1p(-offset / (1 - mean))
    root = math.sqrt(-2 * total * deviance)
    root += math.log(abs(z) * math.sqrt(total / (total + 1)) / root) / root
    return 0.5 * math.erfc(max(root, 0.0) / math.sqrt(2))


@kernel
def _compute_tail_bounds(
    tails: np.ndarray, counts: np.ndarray, x: np.ndarray, y: np.ndarray, batches: np.ndarray
) -> None:
    """Raise each small tail to its table probability, in place. ``x`` and ``y`` are tie codes."""
    x_ties = [_count_tie_permutations(row) for row in x]
    y_ties = [_count_tie_permutations(row) for row in y]
    batch_count = batches.max() + 1
    for i in range(len(x)):
        for j in range(len(y)):
            if tails[i, j] < _MAX_BOUNDED_TAIL:
                # Equal batches have the fewest permutations. Most pairs need only this bound.
                min_permutations = batch_count * math.lgamma(counts[i, j] / batch_count + 1)
                if math.exp(x_ties[i] + y_ties[j] - min_permutations) > tails[i, j]:
                    tails[i, j] = max(tails[i, j], compute_table_probability(x[i], y[j], batches))


@kernel
def compute_table_probability(x: np.ndarray, y: np.ndarray, batches: np.ndarray) -> float:
    """Return the probability that a permutation within ``batches`` keeps all pairs of tie codes.

    No tail is smaller. Sparse counts can reach their extreme r by coincidence.
    """
    samples = np.flatnonzero((x >= 0) & (y >= 0))
    x, y = x[samples], y[samples]
    log_probability = _count_tie_permutations(x) + _count_tie_permutations(y)
    log_probability -= _count_tie_permutations(batches[samples])
    cells, run_length = np.sort(x * len(batches) + y), 1
    for k in range(1, len(cells)):
        run_length = run_length + 1 if cells[k] == cells[k - 1] else 1
        log_probability -= math.log(run_length)
    return math.exp(log_probability)


@kernel
def _count_tie_permutations(codes: np.ndarray) -> float:
    """Return the log of the number of permutations that fix ``codes``, ignoring negative ones."""
    log_count = 0.0
    for size in np.bincount(codes[codes >= 0]):
        if size > 1:
            log_count += math.lgamma(size + 1)
    return log_count

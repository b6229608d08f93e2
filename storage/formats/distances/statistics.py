"""Statistics that distinguish distances from similarities, and sentinels from measurements."""

import re
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ....imputation.matrix_cells import SQUARE, MatrixCells, count_pairs

_QUARTET_TAXA, _SAMPLE_TAXA = 14, 48


class SentinelCandidate(NamedTuple):
    maximum: float
    pair_count: int  # of the pairs at the maximum
    next_value: float  # the largest value below the maximum
    distinct_count: int  # of the sampled values below the maximum


def compute_finite_max(values: np.ndarray) -> float:
    maximum = np.fmax.reduce(values, axis=None, initial=0)
    return float(maximum if maximum < np.inf else np.max(values[values < np.inf], initial=0))


def sample_submatrix(
    values: np.ndarray, cells: MatrixCells = SQUARE, taxon_count: int = _SAMPLE_TAXA
) -> np.ndarray:
    """Return a symmetric submatrix of positive values, with NaN elsewhere and on the diagonal.

    Its taxa are neighbours of one high-degree taxon, so it is dense even if ``values`` is sparse.
    """
    indices = np.arange(cells.count_taxa(values))
    if len(indices) > taxon_count:
        centres, is_positive = np.linspace(0, len(indices) - 1, taxon_count, dtype=int), values > 0
        observed = cells.take_block(is_positive, centres)
        observed |= cells.take_block(cells.transpose(is_positive), centres)
        observed[np.arange(taxon_count), centres] = True
        neighbours = np.flatnonzero(observed[observed.sum(axis=1).argmax()])
        count = min(taxon_count, len(neighbours))
        indices = neighbours[np.linspace(0, len(neighbours) - 1, count, dtype=int)]
    values = cells.take_block(values, indices, indices)
    values = np.fmax(values, values.T)
    np.fill_diagonal(values, np.nan)
    return np.where((values > 0) & (values < np.inf), values, np.nan)


def get_pair_values(submatrix: np.ndarray) -> np.ndarray:
    return submatrix[np.triu(submatrix > 0)]


def is_integral(values: np.ndarray) -> bool:
    return bool((values == np.floor(values)).all())


def compute_similarity_score(submatrix: np.ndarray) -> float:
    """Return a score that is positive for similarities and negative for distances.

    Of a quartet's three pair sums, the two largest are equal for additive distances, and the two
    smallest for similarities. The score is the mean delta (Holland et al. 2002) minus 0.5, times
    the square root of the degrees of freedom. Its standard deviation on noise is about 0.2.
    """
    submatrix = sample_submatrix(submatrix, taxon_count=_QUARTET_TAXA)
    a, b, c, d = _list_subsets(len(submatrix), 4)
    pairings = [(a, b, c, d), (a, c, b, d), (a, d, b, c)]
    low, middle, high = np.sort([submatrix[i, j] + submatrix[k, m] for i, j, k, m in pairings], 0)
    if not (resolved := high - low > 1e-9 * high).any():  # False if a pair is missing
        return 0.0
    delta = ((high - middle)[resolved] / (high - low)[resolved]).mean()
    dof = min(resolved.sum(), max(1, len(get_pair_values(submatrix)) - len(submatrix)))
    return float((delta - 0.5) * np.sqrt(dof))


def compute_violation_rate(submatrix: np.ndarray) -> float:
    """Return the fraction of triples that violate the triangle inequality by more than noise."""
    low, middle, high = _sort_triangle_sides(sample_submatrix(submatrix, taxon_count=_QUARTET_TAXA))
    return float((high > 1.3 * (low + middle)).sum() / max(1, (high > 0).sum()))


def find_sentinel_candidate(
    values: np.ndarray, cells: MatrixCells, submatrix: np.ndarray, maximum: float
) -> SentinelCandidate | None:
    """Describe ``maximum`` if it is too round or too isolated to be a measurement."""
    is_maximum = values == maximum
    if not maximum or (not maximum.is_integer() and np.count_nonzero(is_maximum) < 2):
        return None
    sampled = get_pair_values(submatrix)
    distinct, counts = np.unique(sampled[sampled < maximum], return_counts=True)
    if not len(distinct) or _is_ultrametric(submatrix):
        return None  # On an ultrametric tree, all pairs that span the root have the maximum.
    pair_count = count_pairs(is_maximum, cells)
    next_value = float(np.max(values, where=values < maximum, initial=0))

    def has_more_decimals(decimals: int) -> bool:
        return bool(np.mean(distinct.round(decimals) == distinct) < 0.25)

    if is_integral(distinct):
        is_round, min_ties = maximum % 50 == 0, max(3, counts.max() + 1)
        is_sentinel = bool(re.fullmatch("9{3,}", f"{maximum:.0f}")) and pair_count > 1
    else:
        is_round, min_ties = round(maximum, 2) == maximum and has_more_decimals(3), 3 * counts.max()
        is_sentinel = maximum.is_integer() and has_more_decimals(0 if pair_count > 1 else 2)
    is_sentinel |= bool(is_round and np.count_nonzero(sampled == maximum) >= min_ties)
    if not is_sentinel and pair_count > 1 and 2 * next_value < maximum:
        # A path through a third taxon is then shorter, which violates the triangle inequality.
        cells.fill_diagonal(is_maximum, values=False)
        pair = np.array(cells.find_first(is_maximum | cells.transpose(is_maximum))[:2])
        rows, columns = (cells.take_block(x, pair) for x in (values, cells.transpose(values)))
        is_sentinel = (np.fmin(rows, columns) < maximum).all(axis=0).any()
    candidate = SentinelCandidate(maximum, pair_count, next_value, len(distinct))
    return candidate if is_sentinel and pair_count else None


def _is_ultrametric(submatrix: np.ndarray) -> bool:
    _, middle, high = _sort_triangle_sides(submatrix)
    return bool((high > 0).any() and not (high - middle > 1e-4 * high).any())


def _sort_triangle_sides(submatrix: np.ndarray) -> np.ndarray:
    """Return each triple's three values in ascending order, with NaN last."""
    a, b, c = _list_subsets(len(submatrix), 3)
    return np.sort([submatrix[a, b], submatrix[a, c], submatrix[b, c]], axis=0)


@cache
def _list_subsets(count: int, size: int) -> np.ndarray:
    return np.array(list(combinations(range(count), size)), np.int16).reshape(-1, size).T

"""Detection of observed distances that violate the four-point condition."""

import numpy as np
import pandas as pd

from ...kernels.jit import inlined, kernel
from ...pair_schema import PAIR_VARIABLES, PairsLike, as_pairs
from .graph import PairGraph, build_graph

_NEIGHBOUR_COUNT, _MAX_QUARTETS, _MIN_QUARTETS = 16, 5, 3
_MIN_RELATIVE_ERROR, _SCREEN_ERROR = 0.25, 0.1
_MIN_SAMPLED_PAIRS, _MIN_SAMPLED_PAIRS_PER_TAXON = 2**22, 256
_NOISE_MULTIPLE, _NOISE_QUANTILE = 4, 0.8
_RESOLUTION_MULTIPLE = 5  # The resolution is the minimum difference between values: 1 for counts.


def find_outlier_distances(matrix: PairsLike) -> pd.DataFrame:
    """List the observed distances that violate the four-point condition, by descending score.

    Each pair is tested in quartets with its two taxa's nearest neighbours. No tree is built, so
    an outlier cannot escape detection by distorting one. Time is O(observed pairs).

    Parameters
    ----------
    matrix
        As for ``impute_distances`` or ``impute_pairs``. It is not modified.

    Returns
    -------
    pandas.DataFrame
        ``taxon``, ``taxon_b``, their ``distance``, the nearest value consistent with the quartets
        as ``expected``, the ``reason``, and a ``score`` of at least 1.

    Examples
    --------
    >>> distances = np.abs(np.arange(12.0)[:, None] - np.arange(12.0))
    >>> distances[2, 9] = distances[9, 2] = 70
    >>> find_outlier_distances(distances)[["taxon", "taxon_b", "expected"]].values.tolist()
    [['2', '9', 7.0]]
    """
    pairs = as_pairs(matrix)
    first, second, distance = (pairs[name].values for name in PAIR_VARIABLES[:3])
    taxa = pairs["taxon"].values
    indices, violation, score = _score_outliers(first, second, distance, len(taxa))
    i, j, distance = second[indices], first[indices], distance[indices]
    table = pd.DataFrame({"taxon": taxa[i], "taxon_b": taxa[j], "distance": distance}).assign(
        expected=(distance - violation).clip(0),
        reason=np.where(violation > 0, "too large", "too small").astype(object),
        score=score,
    )
    return table.iloc[np.lexsort((j, i, -score))].reset_index(drop=True)


def _score_outliers(
    first: np.ndarray, second: np.ndarray, distance: np.ndarray, taxon_count: int
) -> list[np.ndarray]:
    """Return the outliers' pair indices, violations and scores."""
    rows = build_graph(first, second, distance, taxon_count)
    # In a large, dense matrix, a sample of the pairs is enough for the noise.
    stride = 1 + len(distance) // max(
        _MIN_SAMPLED_PAIRS, _MIN_SAMPLED_PAIRS_PER_TAXON * taxon_count
    )
    violation = _compute_violations(first, second, distance, rows, _find_neighbours(rows), stride)
    sample = [rows.get_values(x) for x in range(0, taxon_count, taxon_count // 100 + 1)]
    resolution = np.diff(np.unique(np.concatenate([[0], *sample]))).min(initial=np.inf)
    del rows, sample
    i, j, errors = (np.ascontiguousarray(x[::stride]) for x in (first, second, violation))
    noise = _compute_noise(build_graph(i, j, np.abs(errors), taxon_count))
    floor = np.median(noise) + _RESOLUTION_MULTIPLE / _NOISE_MULTIPLE * resolution
    error = violation[indices := np.flatnonzero(np.abs(violation) > _NOISE_MULTIPLE * floor)]
    magnitude = distance[indices] - np.minimum(error, 0)  # max(observed, expected)
    tolerance = np.maximum(noise[first[indices]], noise[second[indices]]).clip(floor)
    score = np.abs(error) / np.maximum(_NOISE_MULTIPLE * tolerance, _MIN_RELATIVE_ERROR * magnitude)
    return [x[score >= 1] for x in (indices, error, score)]


def _compute_noise(errors: PairGraph) -> np.ndarray:
    """Return a quantile of each row; 0 for a taxon with no tested pair."""
    noise = np.zeros(len(errors.offsets) - 1)
    for taxon in np.flatnonzero(np.diff(errors.offsets)).tolist():
        rank = int((len(values := errors.get_values(taxon)) - 1) * _NOISE_QUANTILE)
        values.partition(rank)
        noise[taxon] = values[rank]
    return noise


@kernel
def _find_neighbours(rows: PairGraph) -> tuple[np.ndarray, np.ndarray]:
    """Return each taxon's nearest neighbours, padded with -1, and the distances to them."""
    shape = len(rows.offsets) - 1, _NEIGHBOUR_COUNT
    taxa, distances = np.full(shape, -1, np.int32), np.full(shape, np.inf)
    for i in range(shape[0]):
        for entry in range(rows.offsets[i], rows.offsets[i + 1]):
            rank, value = _NEIGHBOUR_COUNT - 1, rows.values[entry]
            if value < distances[i, rank]:
                while rank and distances[i, rank - 1] > value:
                    taxa[i, rank], distances[i, rank] = taxa[i, rank - 1], distances[i, rank - 1]
                    rank -= 1
                taxa[i, rank], distances[i, rank] = rows.columns[entry], value
    return taxa, distances


@inlined
def _scatter_row(rows: PairGraph, taxon: int, out: np.ndarray, offset: float) -> None:
    """An ``offset`` of 0 writes the row, and NaN erases it."""
    if taxon >= 0:
        for entry in range(rows.offsets[taxon], rows.offsets[taxon + 1]):
            out[rows.columns[entry]] = rows.values[entry] + offset


@kernel
def _compute_violations(
    first: np.ndarray,
    second: np.ndarray,
    distance: np.ndarray,
    rows: PairGraph,
    neighbours: tuple[np.ndarray, np.ndarray],
    stride: int,
) -> np.ndarray:
    """Return each pair's median excess over its quartets' bounds; NaN below ``_MIN_QUARTETS``.

    A pair uses each neighbour at most once, so a second outlier affects only one quartet.
    Except for every ``stride``-th pair, two consistent quartets end the test, with NaN.
    """
    taxa, near = neighbours
    violation, excesses = np.full(len(distance), np.nan), np.empty(_MAX_QUARTETS)
    # The distances from taxon i, in the last row, and from each of its neighbours when needed.
    dense = np.full((_NEIGHBOUR_COUNT + 1, len(taxa)), np.nan)
    pair = 0
    for i in range(len(taxa)):
        _scatter_row(rows, i, dense[-1], 0.0)
        loaded_count = 0
        while pair < len(first) and first[pair] == i:
            j, count, used_bits = second[pair], 0, 0
            for slot in range(_NEIGHBOUR_COUNT):
                if count == _MAX_QUARTETS or np.isnan(distance[pair]):
                    break
                k = taxa[i, slot]
                if slot == loaded_count:
                    _scatter_row(rows, k, dense[slot], 0.0)
                    loaded_count += 1
                if np.isnan(dense[slot, j]):  # also if k is j, or -1
                    continue
                for rank in range(_NEIGHBOUR_COUNT):
                    m = taxa[j, rank]
                    ij_km = distance[pair] + dense[slot, m]
                    ik_jm, im_jk = near[i, slot] + near[j, rank], dense[-1, m] + dense[slot, j]
                    if m < 0 or used_bits >> rank & 1 or np.isnan(ij_km + im_jk):
                        continue
                    # The two largest of the three sums are equal on a tree.
                    excess = max(ij_km - max(ik_jm, im_jk), -abs(ik_jm - im_jk))
                    position = count
                    while position and excesses[position - 1] > excess:
                        excesses[position] = excesses[position - 1]
                        position -= 1
                    excesses[position] = excess
                    count, used_bits = count + 1, used_bits | 1 << rank
                    break
                is_screened = count == 2 and pair % stride > 0
                if is_screened and max(-excesses[0], excesses[1]) < _SCREEN_ERROR * distance[pair]:
                    break
            if count >= _MIN_QUARTETS:  # An even count takes the middle value nearer to zero.
                violation[pair] = min(max(excesses[(count - 1) // 2], 0), excesses[count // 2])
            pair += 1
        _scatter_row(rows, i, dense[-1], np.nan)
        for slot in range(loaded_count):
            _scatter_row(rows, taxa[i, slot], dense[slot], np.nan)
    return violation

"""The partition that disagrees with sampled partitions on the fewest pairs."""

import numpy as np
import pandas as pd

from ...execution import SERIAL
from ...kernels.jit import kernel
from ..profiles.counts import count_matches
from .forests import join_partitions

_MAX_SEARCHED_UNITS = 5_000  # of one component, since the search is quadratic
# One draw in 4 is repeated, so a pair joins above a probability of 5/8, and splits below 3/8.
_PREVIOUS_DRAW_STEP = 4


def append_previous_draws(draws: np.ndarray, previous_names: np.ndarray) -> np.ndarray:
    """Add copies of the previous partition, so that sampling noise merges or splits nothing.

    A copy agrees with ``draws`` wherever they are unanimous. A taxon whose ``previous_names`` entry
    is 0 joins an earlier taxon that shares its cluster in one of the draws.
    """
    if len(draws) == 1 or not len(earlier := np.flatnonzero(previous_names)):
        return draws
    taxon_count, possible = len(previous_names), join_partitions(draws.astype(np.int64))
    keys = pd.factorize(previous_names * taxon_count + possible)[0]
    certain, copies = _find_units(draws.T)[1], []
    for drawn in draws[::_PREVIOUS_DRAW_STEP]:
        drawn_keys = taxon_count + np.arange(taxon_count)
        drawn_keys[drawn[earlier]] = keys[earlier]
        labels = pd.factorize(np.where(previous_names, keys, drawn_keys[drawn]))[0]
        copies.append(join_partitions(np.array([labels, certain], np.int64)))
    return np.vstack([draws, *copies], dtype=draws.dtype)


def minimise_pair_loss(draws: np.ndarray) -> np.ndarray:
    """Return a partition with a locally minimal expected count of wrongly joined or split pairs."""
    labels = join_partitions(draws.astype(np.int64))
    uncertain = np.flatnonzero(np.isin(labels, labels[(draws != labels).any(axis=0)]))
    for indices in pd.Series(uncertain).groupby(labels[uncertain]).indices.values():
        taxa = uncertain[indices]
        # Taxa that no draw separates move as one unit.
        units, unit_of_taxon, sizes = _find_units(draws[:, taxa].T)
        units = pd.factorize(units.ravel())[0].astype(np.int32).reshape(units.shape)
        if len(units) > _MAX_SEARCHED_UNITS:
            partition = _assign_pivots(units, sizes)
        else:
            together = count_matches("co-membership", (units + 1).astype(np.uint16, "C"), SERIAL)
            partition = _search_partition(units, together, sizes)
        labels[taxa] = taxa[partition[unit_of_taxon]]
    return labels


def _find_units(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct rows in lexicographic order, each row's index, and their counts."""
    # Big-endian bytes sort as the integers do, and far faster than a row of fields.
    keys = np.ascontiguousarray(labels, ">i4").view(f"V{4 * labels.shape[1]}").ravel()
    _, first, inverse, counts = np.unique(keys, True, True, True)
    return labels[first], inverse.astype(np.int32), counts


def _assign_pivots(units: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Join each unit to a pivot that shares its cluster in most draws, in linear time.

    The units whose clusters are largest on average are the first to become pivots.
    """
    totals = sum(np.bincount(drawn, sizes)[drawn] for drawn in units.T)
    order = np.argsort(-totals, kind="stable")
    leaders = np.empty(units.shape, np.int32)  # each drawn cluster's first position in ``order``
    for draw, drawn in enumerate(units.T):
        _, first, inverse = np.unique(drawn[order], return_index=True, return_inverse=True)
        leaders[:, draw] = first[inverse]
    pivots = np.arange(len(units))
    for position, row in enumerate(leaders):
        if len(candidates := np.unique(pivots[row[row < position]])):
            counts = (leaders[candidates] == row).sum(axis=1)
            if 2 * counts.max() > len(row):
                pivots[position] = candidates[counts.argmax()]
    return pivots[order.argsort()]


def _search_partition(units: np.ndarray, together: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Start from the best draw, and move single units while that lowers the loss."""
    draw_count, partitions = units.shape[1], np.ascontiguousarray(units.T)
    labels = pd.factorize(partitions[_score_partitions(partitions, together, sizes).argmax()])[0]
    has_moved = True
    while has_moved:
        has_moved = False
        for unit, row in enumerate(together):
            weights = (2 * row.astype(int) - draw_count) * sizes
            weights[unit] = 0
            gains = np.bincount(labels, weights, len(labels))  # 0 for an unused label
            if gains.max() > gains[labels[unit]]:
                labels[unit], has_moved = gains.argmax(), True
    return labels


@kernel
def _score_partitions(
    partitions: np.ndarray, together: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Sum, over the pairs that each partition joins, the draws that join minus those that split."""
    scores = np.zeros(len(partitions), np.int64)
    for i in range(len(sizes)):
        weights = np.empty(i, np.int32)
        for j in range(i):
            weights[j] = (2 * together[i, j] - len(partitions)) * sizes[j]
        for draw in range(len(partitions)):
            label, total = partitions[draw, i], np.int32(0)
            for j in range(i):
                total = np.int32(total + weights[j] * (partitions[draw, j] == label))
            scores[draw] += total * sizes[i]
    return scores

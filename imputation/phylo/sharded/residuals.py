"""Prediction of a pair's deviation from its tree path, from the observed pairs around it.

As in ``distances.auto.kriging``, two residuals have a covariance proportional to the square of
their shared path length. For neighbours a of i and b of j, r(a, j) + r(i, b) - r(a, b) therefore
predicts r(i, j), with a variance proportional to path(i, a) * path(j, b). The prediction is a
weighted mean of all such terms, of the single terms r(a, j) and r(i, b), and of 0.
"""

from typing import NamedTuple

import numpy as np

from ...kernels.jit import inlined, kernel
from ..distances.graph import PairGraph
from .forest import Forest, find_ancestor, find_neighbours, measure_path

_PATCH_SIZE = 8  # a taxon and its neighbours; their distances to one taxon fill a cache line


class Patches(NamedTuple):
    taxa: np.ndarray  # each taxon, then its nearest taxa on the tree, padded with -1
    paths: np.ndarray  # to each of those, with ``floor`` added for each branch
    top: np.ndarray  # their lowest common ancestor
    floor: float

    @classmethod
    def from_forest(cls, forest: Forest, taxon_count: int) -> "Patches":
        floor = 0.2 * np.sqrt(forest.length.clip(0)).mean() ** 2 or 1.0
        lengths, indices = forest.length.clip(0) + floor, np.arange(taxon_count, dtype=np.int32)
        taxa, paths = find_neighbours(forest, lengths, taxon_count, indices, _PATCH_SIZE)
        return cls(taxa, paths, _find_tops(forest, taxa), floor)


@kernel
def _find_tops(forest: Forest, taxa: np.ndarray) -> np.ndarray:
    tops = taxa[:, 0].copy()
    for taxon in range(len(taxa)):
        for other in taxa[taxon]:
            if other >= 0:
                tops[taxon] = find_ancestor(forest, tops[taxon], other)
    return tops


@kernel
def predict_residuals(
    forest: Forest,
    graph: PairGraph,
    patches: Patches,
    first: np.ndarray,
    second: np.ndarray,
    is_holdout: bool,
) -> np.ndarray:
    """Return each pair's observed distance, or else its path, residual and relative variance.

    The rest is NaN. With ``is_holdout``, an observed pair is predicted too, from the others.
    The time is least if equal values of ``first`` are adjacent.
    """
    taxa, depth, result = patches.taxa, forest.depth, np.full((4, len(first)), np.nan)
    patch = np.empty((_PATCH_SIZE, _PATCH_SIZE))
    # Slot 0 is for unobserved columns, so that a row's set-up takes time only for its entries.
    slots = np.zeros(len(taxa) + 1, np.int32)
    degree = 0
    for row in range(len(graph.offsets) - 1):
        degree = max(degree, graph.offsets[row + 1] - graph.offsets[row])
    rows, columns = (
        np.empty((_PATCH_SIZE * degree + 1, _PATCH_SIZE)),
        np.empty(len(slots), np.int32),
    )
    rows[0], slot_count = np.nan, 1
    for pair in range(len(first)):
        i, j = first[pair], second[pair]
        if not pair or i != first[pair - 1]:
            for slot in range(1, slot_count):
                slots[columns[slot]] = 0
            slot_count = 1
            for a in range(_PATCH_SIZE):
                taxon = taxa[i, a]
                for entry in range(graph.offsets[max(taxon, 0)], graph.offsets[taxon + 1]):
                    column = np.uint32(graph.columns[entry])
                    if not slots[column]:
                        slots[column], columns[slot_count], rows[slot_count] = (
                            slot_count,
                            column,
                            np.nan,
                        )
                        slot_count += 1
                    rows[np.uint32(slots[column]), a] = graph.values[entry]
        result[0, pair] = 0 if i == j else rows[slots[j], 0]
        if not (is_holdout or np.isnan(result[0, pair])):
            continue
        ancestor = find_ancestor(forest, i, j)
        if ancestor < 0:
            continue
        level = min(forest.level[patches.top[i]], forest.level[patches.top[j]])
        is_separate, is_empty = forest.level[ancestor] < level, True
        for b in range(_PATCH_SIZE):
            v = taxa[j, b]
            for a in range(_PATCH_SIZE):
                u, residual = taxa[i, a], rows[slots[v], a]
                if not np.isnan(residual):
                    is_empty = False
                    if is_separate:
                        residual -= _add_depths(depth, u, v, ancestor)
                    else:
                        residual -= measure_path(forest, min(u, v), max(u, v))
                # The lower taxon indexes the rows, so that rounding is the same in both orders.
                patch[a if i < j else b, b if i < j else a] = residual
        path = max(_add_depths(depth, i, j, ancestor), 0)
        result[1, pair], result[2, pair], result[3, pair] = path, 0, (path + patches.floor) ** 2
        if not is_empty:
            paths = patches.paths[min(i, j)], patches.paths[max(i, j)]
            result[2, pair], result[3, pair] = _average_terms(patch, *paths, path + patches.floor)
    return result


@inlined
def _add_depths(depth: np.ndarray, first: int, second: int, ancestor: int) -> float:
    return depth[min(first, second)] + depth[max(first, second)] - 2 * depth[ancestor]


@kernel
def _average_terms(
    patch: np.ndarray, row_paths: np.ndarray, column_paths: np.ndarray, path: float
) -> tuple[float, float]:
    """Weight each term by its inverse squared variance. Also return the mean variance."""
    total, weight_sum, variance_sum = 0.0, 1.0, 1.0  # Variances are relative to that of 0.
    for a in range(_PATCH_SIZE):
        row_precision = path / row_paths[a] if a else 0.5
        for b in range(0 if a else 1, _PATCH_SIZE):
            term = patch[a, 0] + patch[0, b] - patch[a, b] if a and b else patch[a, b]
            if not np.isnan(term):
                precision = row_precision * (path / column_paths[b] if b else 0.5)
                precision *= 0.5 if a and b else 1
                total += precision * precision * term
                weight_sum += precision * precision
                variance_sum += precision
    return total / weight_sum, path * path * variance_sum / weight_sum

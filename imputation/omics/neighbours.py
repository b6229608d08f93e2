"""Top-k selection of each feature's nearest neighbours."""

from typing import NamedTuple

import numpy as np

from ..kernels.jit import kernel
from ..kernels.simd import LANE_COUNT, load, store, take_maximum

NO_NEIGHBOUR = -1
_GROUP_MULTIPLE = 2 * LANE_COUNT


class Neighbours(NamedTuple):
    """Targets x candidates, in descending order of score and padded with ``NO_NEIGHBOUR``."""

    rows: np.ndarray
    scores: np.ndarray

    def mask_top_k(self, count: int | np.ndarray, subset: np.ndarray) -> np.ndarray:
        """Return the mask of the first ``count`` candidates that are in ``subset``."""
        eligible = subset[self.rows] & (self.rows != NO_NEIGHBOUR)
        return eligible & (eligible.cumsum(axis=1) <= np.reshape(count, (-1, 1)))

    def select_rows(self, mask: np.ndarray) -> np.ndarray:
        return np.where(mask, self.rows, NO_NEIGHBOUR)


def find_neighbours(scores: np.ndarray, count: int, subsets: np.ndarray) -> Neighbours:
    """Select enough of each row's highest scores to leave ``count`` in nearly every subset."""
    return select_top_k(scores, max(count, 1) if subsets.all() else count * 3 // 2 + 10)


def select_top_k(scores: np.ndarray, count: int) -> Neighbours:
    """A score of -inf is never selected, and ties are broken by the lower index."""
    indices = np.full((len(scores), min(count, scores.shape[1])), NO_NEIGHBOUR)
    top_scores = np.full(indices.shape, -np.inf, np.float32)
    _fill_top_k(np.ascontiguousarray(scores, np.float32), indices, top_scores)
    return Neighbours(indices, top_scores)


def compute_absolute_correlations(targets: np.ndarray, predictors: np.ndarray) -> np.ndarray:
    """The rows of both arguments must be standardised."""
    products = targets.astype(np.float32) @ predictors.astype(np.float32).T
    return np.abs(products, out=products)


@kernel
def _fill_top_k(scores: np.ndarray, indices: np.ndarray, top_scores: np.ndarray) -> None:
    """Select by counting, which vectorises, whereas heaps and sorts mispredict branches.

    Each row is split into interleaved lanes, which form groups. The ``width``-th highest group
    maximum is a threshold that at least ``width`` scores reach, and few more. Only the lanes
    whose maximum reaches it are read again.
    """
    size, width = scores.shape[1], indices.shape[1]
    group_count = (2 * width // _GROUP_MULTIPLE + 1) * _GROUP_MULTIPLE
    lane_count = group_count * max(1, int(np.sqrt(size * width)) // group_count)
    maxima, lanes = np.empty(lane_count, np.float32), np.empty(lane_count, np.uint64)
    group_maxima, ranks = np.empty(group_count, np.float32), np.empty(size + group_count, np.int32)
    selected, columns = np.empty(size, np.float32), np.empty(size, np.uint64)
    for row in range(len(scores)):
        _fill_lane_maxima(scores[row], maxima)
        _fill_lane_maxima(maxima, group_maxima)
        _rank_descending(group_maxima, ranks)
        threshold = group_maxima[0]
        for k in range(group_count):
            threshold = group_maxima[k] if ranks[k] == width - 1 else threshold
        hit_count = 0
        for k in range(lane_count):
            if maxima[k] >= threshold:
                lanes[hit_count] = k
                hit_count += 1

        count = tie_count = 0
        for start in range(0, size, lane_count):
            for k in range(hit_count):
                column = np.uint64(start) + lanes[k]
                if column < np.uint64(size) and scores[row, column] >= threshold:
                    score = scores[row, column]
                    tie_count += score == threshold
                    if score > threshold or tie_count <= width:
                        selected[count], columns[count] = score, column
                        count += 1
        _rank_descending(selected[:count], ranks)
        for k in range(count):
            if ranks[k] < width and selected[k] > -np.inf:
                indices[row, ranks[k]], top_scores[row, ranks[k]] = columns[k], selected[k]


@kernel
def _fill_lane_maxima(scores: np.ndarray, maxima: np.ndarray) -> None:
    """A scalar loop would compile to masked stores, which are slow on AMD processors."""
    count, width = len(scores) // LANE_COUNT, len(maxima) // LANE_COUNT
    vectors = scores[: count * LANE_COUNT].reshape(count, LANE_COUNT)
    lanes = maxima.reshape(width, LANE_COUNT)
    maxima[:] = -np.inf
    for start in range(0, count, width):
        for k in range(min(width, count - start)):
            store(lanes, (k,), take_maximum(load(vectors, (start + k,)), load(lanes, (k,))))
    for k in range(count * LANE_COUNT, len(scores)):
        maxima[k % len(maxima)] = max(maxima[k % len(maxima)], scores[k])


@kernel
def _rank_descending(scores: np.ndarray, ranks: np.ndarray) -> None:
    for i in range(len(scores)):
        score, rank, index = scores[i], np.int32(0), np.int32(i)
        for k in range(len(scores)):
            is_earlier_tie = (scores[k] == score) & (np.int32(k) < index)
            rank = np.int32(rank + ((scores[k] > score) | is_earlier_tie))
        ranks[i] = rank

"""The nearest features by Euclidean distance, weighted by 1/distance (Troyanskaya 2001).

One matrix product on the initial estimates selects each feature's candidates. The distances that
rank and weight them then use only the samples where both features are observed.
"""

import numpy as np

from ....extension import BaseInput
from ....kernels.jit import kernel
from ...neighbours import Neighbours, find_neighbours
from .regression import flatten_predictors

_CANDIDATES_PER_NEIGHBOUR = 2
_BATCH_SIZE = 256  # targets, so that their scores stay in the CPU cache


def list_parameters(sample_count: int) -> list[float]:
    return [15]


def predict(data: BaseInput) -> np.ndarray:
    targets, count = data.values[data.rows], int(data.parameter)
    candidates = _find_candidates(data, _CANDIDATES_PER_NEIGHBOUR * count)
    neighbours = Neighbours(*_rank_by_distance(targets, data.values, candidates))
    imputed = np.repeat(data.initial_values[None, data.rows], len(data.subsets), axis=0)
    for out, subset in zip(imputed, data.subsets, strict=True):
        indices = neighbours.select_rows(subset[neighbours.rows])
        _average_neighbours(targets, data.values, indices, neighbours.scores, count, out)
    return imputed


def predict_cross_layer(targets: np.ndarray, predictors: np.ndarray, count: float) -> np.ndarray:
    rows, indices = flatten_predictors(predictors)
    neighbours = _rank_by_distance(targets, rows, np.where(predictors.any(axis=2), indices, -1))
    imputed = np.nan_to_num(targets)
    _average_neighbours(targets, rows, *neighbours, int(count), imputed)
    return imputed


def _find_candidates(data: BaseInput, count: int) -> np.ndarray:
    """Rank by x.y - y.y / 2, which orders each y as its distance from x does."""
    # Shifting and scaling all values preserves precision in float32.
    centred = data.initial_values - np.median(data.initial_values[:, 0])
    points = np.ones((len(centred), centred.shape[1] + 1), np.float32)
    np.divide(centred, max(centred.max(), -centred.min()) or 1, out=points[:, :-1])
    targets = points[data.rows]
    points[:, -1] = np.einsum("ij,ij->i", points[:, :-1], points[:, :-1]) / -2
    candidates, buffer = [], np.empty((min(_BATCH_SIZE, len(targets)), len(points)), np.float32)
    for start in range(0, len(targets), _BATCH_SIZE):
        rows = data.rows[start : start + _BATCH_SIZE]
        scores = np.matmul(targets[start : start + _BATCH_SIZE], points.T, out=buffer[: len(rows)])
        scores[np.arange(len(rows)), rows] = -np.inf
        candidates.append(find_neighbours(scores, count, data.subsets).rows)
    return np.concatenate(candidates)


@kernel
def _rank_by_distance(
    targets: np.ndarray, predictors: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidates in order of distance, and their inverse distances."""
    indices, weights = candidates.copy(), np.empty(candidates.shape)
    for row in range(len(targets)):
        for k in range(indices.shape[1]):
            index, sum_of_squares, shared_count = indices[row, k], 0.0, 0.0
            for s in range(targets.shape[1] if index >= 0 else 0):
                square = (targets[row, s] - predictors[np.uint64(index), s]) ** 2
                sum_of_squares += square if square >= 0 else 0.0  # False for NaN
                shared_count += 1.0 if square >= 0 else 0.0
            weight, j = np.sqrt(shared_count / max(sum_of_squares, 1e-200)), k
            while j and weights[row, j - 1] < weight:  # Insertion sort: they are nearly in order.
                indices[row, j], weights[row, j] = indices[row, j - 1], weights[row, j - 1]
                j -= 1
            indices[row, j], weights[row, j] = index, weight
    return indices, weights


@kernel
def _average_neighbours(
    targets: np.ndarray,
    predictors: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    max_count: int,
    out: np.ndarray,
) -> None:
    """Impute each cell from the first ``max_count`` neighbours observed in its sample, if any."""
    for row in range(len(targets)):
        for s in range(targets.shape[1]):
            if np.isnan(targets[row, s]):
                total, weight_sum, count = 0.0, 0.0, 0
                for k in range(indices.shape[1]):
                    if indices[row, k] >= 0 and not np.isnan(predictors[indices[row, k], s]):
                        total += weights[row, k] * predictors[indices[row, k], s]
                        weight_sum += weights[row, k]
                        count += 1
                        if count == max_count:
                            break
                if weight_sum:
                    out[row, s] = total / weight_sum

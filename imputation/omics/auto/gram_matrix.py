"""Kernels for one feature's weighted, centred Gram matrix over its observed samples.

All features share the eigengenes, so their part is downdated from that of all fitted samples.
The 2-D arrays are padded for ``add_products``.
"""

import numpy as np

from ...kernels.jit import kernel
from ...kernels.linalg import compute_dot
from ...kernels.products import add_products, allocate_padded
from ...kernels.simd import LANE_COUNT

# The eigengenes (samples x eigengenes), them times each sample's squared weight, the negative of
# that, and the product of the first two.
EigengeneMoments = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
# The centred predictors and response (variables x samples), its transpose, that times each
# sample's squared weight, and those weights, which are 0 where the response is missing.
Design = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@kernel
def find_indices(mask: np.ndarray) -> np.ndarray:
    """Return ``np.flatnonzero(mask)`` as unsigned integers, which index without a sign check."""
    indices, count = np.empty(len(mask) + 1, np.uint64), 0
    for s in range(len(mask)):
        indices[count] = s
        count += mask[s]
    return indices[:count]


@kernel
def compute_eigengene_moments(eigengenes: np.ndarray, weights: np.ndarray) -> EigengeneMoments:
    count, rank = len(weights), eigengenes.shape[1]
    scores, weighted = allocate_padded(count, rank), allocate_padded(count, rank)
    negated, gram = allocate_padded(count, rank), allocate_padded(rank, rank)
    samples = np.empty(count, np.uint64)
    for s in range(count):
        samples[s] = s
        for j in range(rank):
            scores[s, j] = eigengenes[s, j]
            weighted[s, j] = eigengenes[s, j] * weights[s] * weights[s]
            negated[s, j] = -weighted[s, j]
    add_products(scores, weighted, samples, gram, np.bool_(True))
    return scores, weighted, negated, gram


@kernel
def allocate_design(size: int, sample_count: int) -> Design:
    by_sample, weighted = allocate_padded(sample_count, size), allocate_padded(sample_count, size)
    weights = np.zeros(sample_count, np.float32)
    return allocate_padded(size, sample_count), by_sample, weighted, weights


@kernel
def fill_design(
    z: np.ndarray,
    row: int,
    predictors: np.ndarray,
    sample_weights: np.ndarray,
    observed: np.ndarray,
    design: Design,
) -> np.float32:
    """Centre on the weighted means of the ``observed`` samples, and return the response's."""
    by_variable, by_sample, weighted, weights = design
    total = mean = np.float32(0)
    for s in range(len(observed)):
        weights[s] = sample_weights[s] * sample_weights[s] * observed[s]
        total += weights[s]
    for k in range(len(predictors) + 1):
        x = z[predictors[k] if k < len(predictors) else row]
        mean = compute_dot(weights, x) / total
        for s in range(len(x)):
            by_variable[k, s] = x[s] - mean
    for s in range(len(weights)):
        for k in range(0, len(by_variable), 4):
            for offset in range(4):
                by_sample[s, np.uint64(k + offset)] = by_variable[np.uint64(k + offset), s]
    for s in range(len(weights)):
        weight = weights[s]
        for k in range(len(by_variable)):
            weighted[s, k] = by_sample[s, k] * weight
    return mean


@kernel
def fill_gram(
    moments: EigengeneMoments,
    design: Design,
    loading: np.ndarray,
    observed: np.ndarray,
    train: np.ndarray,
    size: int,
    gram: np.ndarray,
) -> np.ndarray:
    """Write the upper triangle of ``gram``, and return the eigengenes' means.

    The response's contribution to the eigengenes is subtracted, or it would predict itself.
    ``train`` has the indices of the ``observed`` samples. ``design`` has ``size`` variables.
    """
    scores, weighted_scores, negated_scores, complete = moments
    _, by_sample, weighted, weights = design
    rank = len(loading)
    shared = allocate_padded(rank, rank)
    is_downdated = 2 * len(train) > len(observed)
    if is_downdated:
        add_products(scores, negated_scores, find_indices(~observed), shared, np.bool_(True))
    else:
        add_products(scores, weighted_scores, train, shared, np.bool_(True))
    cross, own = allocate_padded(rank, size), allocate_padded(size, size)
    add_products(scores, weighted, train, cross, np.bool_(False))
    add_products(by_sample, weighted, train, own, np.bool_(True))
    centre, total = np.zeros(rank, np.float32), np.float32(0)
    for s in range(len(weights)):
        total += weights[s]
    for s in train:
        for j in range(rank):
            centre[j] += weighted_scores[s, j]
    response, coupling = np.empty(size, np.float32), np.empty(rank, np.float32)
    for k in range(size):
        response[k] = own[k, size - 1]
        for j in range(size):
            gram[rank + k, np.uint64(rank + j)] = own[k, j]
    for j in range(rank):
        centre[j] /= total
        coupling[j] = cross[j, size - 1] - loading[j] * response[size - 1] / np.float32(2)
    for i in range(rank):
        a, b, c, d = (
            np.float32(1 if is_downdated else 0),
            total * centre[i],
            loading[i],
            coupling[i],
        )
        for j in range(np.uint64(i - i % LANE_COUNT), np.uint64(rank)):
            correction = b * centre[j] + c * coupling[j] + d * loading[j]
            gram[i, j] = a * complete[i, j] + shared[i, j] - correction
        for k in range(size):
            gram[i, np.uint64(rank + k)] = cross[i, k] - c * response[k]
    return centre

"""Kernels that regress one feature on the eigengenes and on its predictors.

The Gram matrix has the eigengenes, the predictors and the response, in that order.
The eigengenes are eliminated once, and the linear learners share the Schur complement.
"""

import numpy as np

from ...kernels.jit import kernel
from ...kernels.linalg import compute_dot
from ...kernels.products import add_products, allocate_padded
from ...kernels.simd import LANE_COUNT, load, store
from .elimination import eliminate_unknowns, solve_triangular
from .gram_matrix import (
    allocate_design,
    compute_eigengene_moments,
    fill_design,
    fill_gram,
    find_indices,
)

# Output columns: each learner's prediction, then inputs of the stacking model's variance.
EIGENGENES, RIDGE, SPARSE, NEIGHBOURS, KERNEL_RIDGE = range(5)
EIGENGENE_ERROR, SPARSE_ERROR, KERNEL_ERROR, PREDICTOR_NORM = range(5, 9)

_RIDGE_STRENGTH = 0.4
_EFFECT_COUNT, _SWEEP_COUNT, _EFFECT_VARIANCE = 4, 2, 0.1
_MAX_INDUCING_POINTS, _NUGGET, _DECAY = 64, 0.1, 0.4


@kernel
def correlate_predictors(
    z: np.ndarray, rows: np.ndarray, observed: np.ndarray, predictors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's correlation with each predictor and its slope, over observed samples."""
    r, slope = np.empty(predictors.shape, np.float32), np.empty(predictors.shape, np.float32)
    sample_count = observed.shape[1]
    mask, y = np.empty(sample_count, np.float32), np.empty(sample_count, np.float32)
    for i in range(len(rows)):
        count = y_sum = y_squares = 0.0
        for s in range(sample_count):
            mask[s] = observed[i, s]
            count += mask[s]
            y_sum += mask[s] * z[rows[i], s]
        for s in range(sample_count):
            y[s] = mask[s] * (z[rows[i], s] - y_sum / count)
            y_squares += y[s] * y[s]
        for k in range(predictors.shape[1]):
            x = z[predictors[i, k]]
            x_sum = x_squares = product = np.float32(0)
            for s in range(sample_count):
                x_sum += x[s] * mask[s]
                x_squares += x[s] * x[s] * mask[s]
                product += x[s] * y[s]
            scatter = 1.0001 * x_squares - x_sum * x_sum / count + 0.01
            r[i, k], slope[i, k] = product / np.sqrt(scatter * y_squares + 1e-6), product / scatter
    return r, slope


@kernel
def compute_predictor_support(
    observed: np.ndarray,
    rows: np.ndarray,
    target_mask: np.ndarray,
    predictors: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return the weighted fraction of each target cell's predictors that are observed.

    A predictor counts in proportion to the samples in which it is observed with the feature.
    ``observed`` is predictors x fitted samples. A cell of a new sample has a support of 1.
    """
    sample_count, cell = observed.shape[1], 0
    support = np.ones(target_mask.sum(), np.float32)
    for i in range(len(rows)):
        response, total = observed[rows[i]], np.float32(1e-9)
        sums = np.zeros(sample_count, np.float32)
        for k in range(predictors.shape[1]):
            predictor, overlap = observed[predictors[i, k]], np.int32(0)
            for s in range(sample_count):
                overlap += response[s] & predictor[s]
            weight = np.float32(weights[i, k] * overlap)
            total += weight
            for s in range(sample_count):
                sums[s] += weight * predictor[s]
        for s in range(target_mask.shape[1]):
            if target_mask[i, s] and s < sample_count:
                support[cell] = sums[s] / total
            cell += target_mask[i, s]
    return support


@kernel
def predict_base_learners(
    z: np.ndarray,
    eigengenes: np.ndarray,
    loadings: np.ndarray,
    sample_weights: np.ndarray,
    noise: float,
    rows: np.ndarray,
    observed: np.ndarray,
    target_mask: np.ndarray,
    predictors: np.ndarray,
    parameters: np.ndarray,
    output: np.ndarray,
) -> None:
    """Write a row of ``output`` for each cell in ``target_mask``.

    ``parameters`` is 3 x rows x predictors: the prior log odds of an effect in ``SPARSE``, the
    slope in ``NEIGHBOURS``, and the input scale in ``KERNEL_RIDGE``.
    """
    sample_count, rank = eigengenes.shape
    size, start = predictors.shape[1] + 1, 0
    moments = compute_eigengene_moments(eigengenes, sample_weights)
    design = allocate_design(size, sample_count)
    gram, query = allocate_padded(rank + size, rank + size), np.empty(rank + size, np.float32)
    schur = allocate_padded(size, size)
    basis = allocate_padded(sample_count, min(sample_count, _MAX_INDUCING_POINTS))
    for i, row in enumerate(rows):
        train, targets = find_indices(observed[i]), find_indices(target_mask[i])
        out = output[start : start + len(targets)]
        start += len(targets)
        mean = fill_design(z, row, predictors[i], sample_weights, observed[i], design)
        _predict_kernel_ridge(design[0], design[1], train, targets, parameters[2, i], basis, out)
        centre = fill_gram(moments, design, loadings[row], observed[i], train, size, gram)
        for j in range(rank + size):
            gram[j, j] += 1e-5 * gram[j, j] + (noise if j < rank else 1e-4)
        eliminate_unknowns(gram, rank + size, rank)
        slopes = np.zeros((KERNEL_RIDGE, len(gram)), np.float32)
        _extract_schur_complement(gram, rank, size, noise, schur)
        sparse_error = _fit_sparse(schur, len(train), parameters[0, i], slopes[SPARSE, rank:])
        eigengene_error = schur[size - 1, size - 1] * noise
        _fit_ridge(schur, size - 1, slopes[RIDGE, rank:])
        solve_triangular(gram, rank + size, rank, slopes[:NEIGHBOURS])
        for k in range(size - 1):
            slopes[NEIGHBOURS, rank + k] = parameters[1, i, k]
        loading = loadings[row]
        for cell, s in enumerate(targets):
            values, scores = design[1][s], eigengenes[s]
            response = values[size - 1]
            for j in range(rank):
                query[j] = scores[j] - centre[j] - loading[j] * response
            for k in range(size):
                query[np.uint64(rank + k)] = values[k]
            for learner in range(KERNEL_RIDGE):
                out[cell, learner] = mean + compute_dot(query, slopes[learner])
            out[cell, KERNEL_RIDGE] += mean
            out[cell, EIGENGENE_ERROR] = eigengene_error
            out[cell, SPARSE_ERROR] = sparse_error * noise


@kernel
def _extract_schur_complement(
    gram: np.ndarray, rank: int, size: int, noise: float, schur: np.ndarray
) -> None:
    """Write the Gram matrix of predictors and response given the eigengenes, over ``noise``."""
    scale = np.float32(1 / noise)
    for i in range(size):
        row = gram[rank + i, rank:]
        for j in range(np.uint64(i), np.uint64(size)):
            schur[i, j] = schur[j, i] = row[j] * scale
        schur[i, i] = max(schur[i, i], 1e-5)


@kernel
def _fit_ridge(gram: np.ndarray, count: int, slopes: np.ndarray) -> None:
    """Penalise each predictor inversely to the variance that it explains. Overwrites ``gram``."""
    explained, best, total = np.empty(count), 0.0, 0.0
    for k in range(count):
        explained[k] = gram[k, count] ** 2 / (gram[k, k] * gram[count, count]) + 1e-9
        best, total = max(best, min(explained[k], 0.99)), total + explained[k]
    for k in range(count):
        gram[k, k] += (1 - best) / (_RIDGE_STRENGTH * best) * total / explained[k]
    solution = _solve_system(gram, count)
    for k in range(count):
        slopes[k] = solution[k]


@kernel
def _solve_system(system: np.ndarray, count: int) -> np.ndarray:
    unknowns = np.zeros((1, len(system)), np.float32)
    eliminate_unknowns(system, count + 1, count)
    solve_triangular(system, count + 1, count, unknowns)
    return unknowns[0]


@kernel
def _fit_sparse(gram: np.ndarray, size: int, log_odds: np.ndarray, slopes: np.ndarray) -> float:
    """Fit a sum of single effects (Wang et al. 2020) to ``size`` samples, and return the RSS.

    Each effect is averaged over the posterior of its predictor, which may also be none.
    """
    count = len(log_odds)
    error, residual = float(gram[count, count]), gram[count].copy()
    effects = np.zeros((_EFFECT_COUNT, count), np.float32)
    shrinkage, intercept, posterior = np.empty(count), np.empty(count), np.empty(count)
    for sweep in range(_SWEEP_COUNT):
        variance = error / max(size - 1, 1)
        for k in range(count):
            shrinkage[k] = 1 / (variance / _EFFECT_VARIANCE + gram[k, k])
            intercept[k] = log_odds[k] + np.log(shrinkage[k] * variance / _EFFECT_VARIANCE) / 2
        for effect in effects:
            maximum, precision = 0.0, 1 / (2 * variance)
            if sweep:
                _add_rows(residual, gram, effect, np.float32(1))
            for k in range(count):
                posterior[k] = intercept[k] + residual[k] ** 2 * shrinkage[k] * precision
                maximum = max(maximum, posterior[k])
            normaliser = np.exp(-maximum)
            for k in range(count):
                posterior[k] = np.exp(np.float32(max(posterior[k] - maximum, -30)))
                normaliser += posterior[k]
            reciprocal = 1 / normaliser
            for k in range(count):
                slopes[k] -= effect[k]
                effect[k] = posterior[k] * reciprocal * residual[k] * shrinkage[k]
                slopes[k] += effect[k]
            _add_rows(residual, gram, effect, np.float32(-1))
        error = max(residual[count], 0.01 * gram[count, count])
    return error


@kernel
def _predict_kernel_ridge(
    by_variable: np.ndarray,
    by_sample: np.ndarray,
    train: np.ndarray,
    targets: np.ndarray,
    scales: np.ndarray,
    basis: np.ndarray,
    out: np.ndarray,
) -> None:
    """Regress on the scaled predictors. With many samples, a subset serve as inducing points."""
    count, response = min(len(train), _MAX_INDUCING_POINTS), by_variable[len(scales)]
    inducing = np.empty(count, np.uint64)
    for j in range(count):
        inducing[j] = train[j * len(train) // count]
    norms = _fill_kernel_matrix(by_variable, by_sample, inducing, scales, basis)
    system, is_exact = allocate_padded(count + 1, count + 1), count == len(train)
    if is_exact:
        for j in range(count):
            for k in range(count):
                system[j, k] = basis[train[j], k]
            system[j, j] += _NUGGET
            system[j, count] = response[train[j]]
    else:
        products, sums = allocate_padded(count, count), np.zeros(count + 1, np.float32)
        add_products(basis, basis, train, products, np.bool_(True))
        for s in train:
            for j in range(count):
                sums[j] += response[s] * basis[s, j]
            system[count, count] += response[s] * response[s]
        for j in range(count):
            for k in range(count):
                system[j, k] = products[j, k] + np.float32(_NUGGET) * basis[inducing[j], k]
            system[j, j] *= 1.00002
            system[j, count] = sums[j]
    slopes = _solve_system(system, count)
    error = system[count, count] * (-_NUGGET if is_exact else 1)
    for cell, s in enumerate(targets):
        out[cell, KERNEL_RIDGE] = compute_dot(slopes[:count], basis[s])
        out[cell, KERNEL_ERROR], out[cell, PREDICTOR_NORM] = max(error, 0), norms[s]


@kernel
def _fill_kernel_matrix(
    by_variable: np.ndarray,
    by_sample: np.ndarray,
    inducing: np.ndarray,
    scales: np.ndarray,
    basis: np.ndarray,
) -> np.ndarray:
    """Approximate an exponential kernel by one that vectorises. Return the squared norms."""
    norms, offsets = np.zeros(len(basis), np.float32), np.zeros(basis.shape[1], np.float32)
    points = allocate_padded(len(scales), basis.shape[1])
    variables = np.empty(len(scales), np.uint64)
    for k in range(len(scales)):
        variables[k], square = k, scales[k] * scales[k]
        for s in range(len(norms)):
            norms[s] += square * by_variable[k, s] * by_variable[k, s]
        for j in range(len(inducing)):
            points[k, j] = np.float32(-2) * square * by_sample[inducing[j], k]
    for j in range(len(inducing)):
        offsets[j] = norms[inducing[j]]
    for s in range(len(basis)):
        norm = norms[s]
        for j in range(len(offsets)):
            basis[s, j] = norm + offsets[j]
    add_products(by_variable, points, variables, basis, np.bool_(False))
    one, decay, epsilon = np.float32(1), np.float32(_DECAY), np.float32(1e-3)
    cells = basis.reshape(basis.size)
    for k in range(len(cells)):
        base = one + decay * np.sqrt(abs(cells[k]) + epsilon)
        cells[k] = one / (base * base)
    return norms


@kernel
def _add_rows(total: np.ndarray, rows: np.ndarray, factors: np.ndarray, sign: np.float32) -> None:
    """Add ``sign * factors @ rows`` to ``total``, which is padded as ``rows`` is."""
    sums = total.reshape(len(total) // LANE_COUNT, LANE_COUNT)
    vectors = rows.reshape(len(rows), len(sums), LANE_COUNT)
    for j in range(len(sums)):
        vector = load(sums, (j,))
        for k in range(len(factors)):
            vector += load(vectors, (k, j)) * (sign * factors[k])
        store(sums, (j,), vector)

"""Kriging: the conditional mean of the missing pairs' tree residuals, given the observed ones.

Random substitutions give two distances a covariance proportional to the square of their shared
path length. So the maximum-likelihood residual matrix R minimises trace(K R K R), where K is the
precision matrix of a Brownian motion on the tree.
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from ....kernels.jit import kernel
from ...trees.topology import PreorderEdges
from ..components import iter_slices

_CG_OPTIONS = {"maxiter": 10, "rtol": 1e-3, "atol": 1e-9}
_MAX_FACTORS, _FACTOR_GAIN = 16, 0.4


class BrownianPrecision:
    """K, scaled to a unit diagonal. A matrix-vector product takes O(taxa) time."""

    def __init__(self, edges: PreorderEdges, lengths: np.ndarray) -> None:
        self.edges = edges
        self.variance, diagonal = _compute_variances(edges, lengths)
        self.scale = (diagonal**-0.5).astype(np.float32)  # conditional standard deviations

    def multiply_block(self, block: np.ndarray, factors: np.ndarray | None = None) -> np.ndarray:
        """Return ``(K - factors @ factors.T) @ block``."""
        block = np.ascontiguousarray(block)
        product = _multiply_precision(self.edges, self.variance, self.scale, block)
        if factors is not None and factors.size:
            product -= factors @ (factors.T @ block)
        return product

    def multiply_both_sides(self, matrix: np.ndarray, factors: np.ndarray | None) -> np.ndarray:
        """Overwrite the matrix M with K M K."""
        for view in (matrix, matrix.T):
            for columns in iter_slices(len(matrix)):
                view[:, columns] = self.multiply_block(view[:, columns], factors)
        return matrix

    def estimate_factors(self, residuals: np.ndarray) -> np.ndarray:
        """Return a low-rank correction of K, for structure in ``residuals`` that no tree explains.

        It arises when taxa lack the same genes or share a base composition.
        """
        shape = len(residuals), min(_MAX_FACTORS, len(residuals) // 4)
        basis = self.multiply_block(np.random.default_rng(0).standard_normal(shape, np.float32))
        for _ in range(4):  # subspace iteration, orthonormal under K
            basis = self.multiply_block(projection := residuals @ basis)
            values, vectors = np.linalg.eigh(projection.T.astype(float) @ basis)
            nonzero = values > 1e-6 * values.max(initial=1e-12)
            basis = basis @ (vectors[:, nonzero] / np.sqrt(values[nonzero])).astype(np.float32)
        values, vectors = np.linalg.eigh(basis.T @ (residuals @ basis))
        gain = _FACTOR_GAIN * values**2
        noise = max(np.min(values**2, initial=np.inf), 1e-3 * gain.max(initial=1e-20))
        return basis @ (vectors * np.sqrt(gain / (gain + noise))).astype(np.float32)


def impute_residuals(
    residuals: np.ndarray, is_missing: np.ndarray, precision: BrownianPrecision
) -> np.ndarray:
    """Krige in place. Return leave-one-out residuals, divided by both taxa's ``scale``."""
    buffer, scale, factors = np.empty_like(residuals), precision.scale, None

    def apply_operator(values: np.ndarray) -> np.ndarray:
        _scatter_missing(values, is_missing, buffer)
        return _gather_missing(precision.multiply_both_sides(buffer, factors), is_missing)

    np.copyto(residuals, 0, where=is_missing)
    residuals /= scale
    residuals /= scale[:, None]
    shape = (np.count_nonzero(is_missing) // 2,) * 2
    operator = LinearOperator(shape, apply_operator, dtype=np.float32)
    for stage in range(3):
        factors = precision.estimate_factors(residuals) if stage else None
        np.copyto(buffer, residuals)
        gradient = _gather_missing(precision.multiply_both_sides(buffer, factors), is_missing)
        _scatter_missing(cg(operator, gradient, **_CG_OPTIONS)[0], is_missing, buffer)
        residuals -= buffer
    np.copyto(buffer, residuals)
    residuals *= scale
    residuals *= scale[:, None]
    return precision.multiply_both_sides(buffer, factors)


@kernel
def _compute_variances(edges: PreorderEdges, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the variance at each edge's parent node given the taxa below it, and diag(K)."""
    node, _, sibling, size = edges
    variance = lengths.copy()
    for edge in range(len(node) - 1, -1, -1):
        if size[edge] > 1:
            variance[edge] += 1 / (1 / variance[edge + 1] + 1 / variance[sibling[edge + 1]])
    diagonal = np.empty(len(node) + 1)
    diagonal[0] = diagonal[node[0]] = 1 / variance[0]
    for edge in range(len(node)):
        if size[edge] > 1:
            for child in (edge + 1, sibling[edge + 1]):
                variance_sum = variance[child] + variance[sibling[child]]
                weight = variance[sibling[child]] / variance_sum
                diagonal[node[child]] = weight**2 * diagonal[node[edge]] + 1 / variance_sum
    return variance, diagonal[: (len(node) + 3) // 2]


@kernel
def _multiply_precision(
    edges: PreorderEdges, variance: np.ndarray, scale: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Average in postorder, as for Felsenstein's contrasts, then propagate them in preorder."""
    node, _, sibling, size = edges
    taxon_count, width = columns.shape
    state = np.empty((len(node) + 1, width), np.float32)
    for taxon in range(taxon_count):
        for k in range(width):
            state[taxon, k] = scale[taxon] * columns[taxon, k]
    for edge in range(len(node) - 1, -1, -1):
        if size[edge] > 1:
            first, second = edge + 1, sibling[edge + 1]
            parent, left, right = state[node[edge]], state[node[first]], state[node[second]]
            weight = np.float32(variance[second] / (variance[first] + variance[second]))
            for k in range(width):
                parent[k] = right[k] + weight * (left[k] - right[k])
    for k in range(width):
        state[node[0], k] = (state[node[0], k] - state[0, k]) / variance[0]
        state[0, k] = -state[node[0], k]
    for edge in range(len(node)):
        if size[edge] > 1:
            first, second = edge + 1, sibling[edge + 1]
            parent, left, right = state[node[edge]], state[node[first]], state[node[second]]
            inverse = np.float32(1 / (variance[first] + variance[second]))
            weight = np.float32(variance[second] * inverse)
            for k in range(width):
                left[k] = weight * parent[k] + inverse * (left[k] - right[k])
                right[k] = parent[k] - left[k]
    for taxon in range(taxon_count):
        for k in range(width):
            state[taxon, k] *= scale[taxon]
    return state[:taxon_count]


@kernel
def _gather_missing(matrix: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    """Return ``matrix[np.tril(is_missing)]``, without branches."""
    values, count = np.empty(is_missing.size // 2 + 1, np.float32), 0
    for i in range(len(matrix)):
        for j in range(i):
            values[count] = matrix[i, j]
            count += is_missing[i, j]
    return values[:count]


@kernel
def _scatter_missing(values: np.ndarray, is_missing: np.ndarray, matrix: np.ndarray) -> None:
    """Write ``values`` symmetrically to the missing pairs of ``matrix``, and zero elsewhere."""
    count = 0
    for i in range(len(matrix)):
        for j in range(i + 1):
            matrix[i, j] = values[min(count, len(values) - 1)] * is_missing[i, j]
            count += is_missing[i, j]
    for start in range(0, len(matrix), 16):  # one cache line of columns at a time
        for i in range(start, len(matrix)):
            for j in range(start, min(start + 16, i)):
                matrix[j, i] = matrix[i, j]

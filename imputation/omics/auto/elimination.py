"""Gaussian elimination in SIMD tiles, for the base learners' float32 positive definite systems.

A ``system`` is from ``allocate_padded``, and has only finite values. The upper triangle of its
first ``size`` rows and columns holds the matrix and, in the last column, the right-hand side.
An unknown whose pivot is not positive gets the solution 0.
"""

import numpy as np

from ...kernels.jit import kernel
from ...kernels.simd import LANE_COUNT, fill_vector, load, store, sum_lanes

_UPPER_TRIANGLE = np.triu(np.ones((LANE_COUNT, LANE_COUNT), np.float32))


@kernel
def eliminate_unknowns(system: np.ndarray, size: int, count: int) -> None:
    """Eliminate the first ``count`` unknowns in place. The rest become their Schur complement."""
    vectors = system.reshape(len(system), system.shape[1] // LANE_COUNT, LANE_COUNT)
    reciprocal, factors = np.empty(count, np.float32), np.empty((count, 4), np.float32)
    for i in range(0, size, 4):
        first, pivot_count = i // LANE_COUNT, min(i, count)
        for j in range(pivot_count):
            scale, row = reciprocal[j], system[j, i : i + 4]
            w, x, y, z = row[0], row[1], row[2], row[3]
            factors[j, 0], factors[j, 1] = w * scale, x * scale
            factors[j, 2], factors[j, 3] = y * scale, z * scale
        for k in range(first, vectors.shape[1]):
            a, b = load(vectors, (i, k)), load(vectors, (i + 1, k))
            c, d = load(vectors, (i + 2, k)), load(vectors, (i + 3, k))
            for j in range(pivot_count):
                vector = load(vectors, (j, k))
                a += load(factors, (j, 0)) * vector
                b += load(factors, (j, 1)) * vector
                c += load(factors, (j, 2)) * vector
                d += load(factors, (j, 3)) * vector
            store(vectors, (i, k), a)
            store(vectors, (i + 1, k), b)
            store(vectors, (i + 2, k), c)
            store(vectors, (i + 3, k), d)
        for j in range(i, i + 4):
            mask = load(_UPPER_TRIANGLE, (j % LANE_COUNT,))
            store(vectors, (j, first), load(vectors, (j, first)) * mask)
            if j < count:
                reciprocal[j] = np.float32(-1) / system[j, j] if system[j, j] > 0 else 0
                for target in range(j + 1, i + 4):
                    factor = system[j, target] * reciprocal[j]
                    for k in range(first, vectors.shape[1]):
                        update = load(vectors, (j, k)) * factor
                        store(vectors, (target, k), load(vectors, (target, k)) + update)


@kernel
def solve_triangular(system: np.ndarray, size: int, count: int, unknowns: np.ndarray) -> None:
    """After ``eliminate_unknowns``, back-substitute for ``unknowns[:, :count]``, given the rest.

    Each row of ``unknowns`` is one solution, as wide as ``system`` and 0 where it is not given.
    """
    width = system.shape[1] // LANE_COUNT
    vectors = system.reshape(len(system), width, LANE_COUNT)
    solutions = unknowns.reshape(len(unknowns), width, LANE_COUNT)
    for i in range(count - 1, -1, -1):
        reciprocal = np.float32(1) / system[i, i] if system[i, i] > 0 else np.float32(0)
        for row in range(len(unknowns)):
            total = fill_vector(system, 0)
            for k in range(width - 1, i // LANE_COUNT - 1, -1):
                total += load(vectors, (i, k)) * load(solutions, (row, k))
            unknowns[row, i] = (system[i, size - 1] - sum_lanes(total)) * reciprocal

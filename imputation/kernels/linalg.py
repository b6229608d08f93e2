"""Gaussian elimination for small positive definite systems, in float32 or float64.

A ``system`` is square. Its upper triangle holds the matrix, and its last column the right-hand
side. An unknown whose pivot is not positive gets the solution 0.
"""

import numpy as np

from .jit import inlined, kernel

_SIMD_BYTES, _MIN_SIMD_SIZE = 64, 16


@kernel
def solve_triangular(system: np.ndarray, count: int, unknowns: np.ndarray) -> None:
    """After ``_reduce_rows``, back-substitute for ``unknowns[:count]``, given the rest."""
    last = np.uint64(len(system) - 1)
    for i in range(count - 1, -1, -1):
        total = system[i, last]
        for k in range(np.uint64(i + 1), last):
            total -= system[i, k] * unknowns[k]
        unknowns[i] = total / system[i, i] if system[i, i] > 0 else 0


@kernel
def solve_system(system: np.ndarray, unknowns: np.ndarray) -> None:
    """Solve for all unknowns, overwriting ``system``. ``unknowns`` needs one spare element."""
    _reduce_rows(system, len(system), len(system) - 1, unknowns)
    solve_triangular(system, len(system) - 1, unknowns)


@kernel
def invert_block(matrix: np.ndarray, size: int, inverse: np.ndarray, buffer: np.ndarray) -> None:
    """Invert ``matrix[:size, :size]`` into ``inverse``, overwriting it and ``buffer[:size]``."""
    _reduce_rows(matrix, size, size, buffer)
    for offset in range(1, size + 1):
        i, start, diagonal = np.uint64(size - offset), np.uint64(size - offset + 1), 1.0
        for j in range(start, np.uint64(size)):
            total = 0.0
            for k in range(start, np.uint64(size)):
                total -= matrix[i, k] * inverse[j, k]
            inverse[i, j] = inverse[j, i] = total * buffer[i]
            diagonal -= matrix[i, j] * inverse[i, j]
        inverse[i, i] = diagonal * buffer[i]


@kernel
def compute_dot(a: np.ndarray, b: np.ndarray) -> float:
    """Sum over the length of ``a``, in its dtype. On short vectors this is faster than BLAS."""
    total = a.dtype.type(0)
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@inlined
def _reduce_rows(system: np.ndarray, size: int, count: int, reciprocal: np.ndarray) -> None:
    # Starting left of the diagonal fills whole SIMD vectors, which avoids a scalar remainder.
    padding = _SIMD_BYTES // system.itemsize - 1 if size >= _MIN_SIMD_SIZE else 0
    for i in range(size):
        start = np.uint64(max(0, size - ((size - i + padding) & ~padding)))
        pivot_count = min(i, count)
        for j in range(0, pivot_count - 3, 4):
            a, b = system[j, i] * reciprocal[j], system[j + 1, i] * reciprocal[j + 1]
            c, d = system[j + 2, i] * reciprocal[j + 2], system[j + 3, i] * reciprocal[j + 3]
            for k in range(start, np.uint64(size)):
                partial = a * system[j, k] + b * system[j + 1, k]
                system[i, k] -= partial + c * system[j + 2, k] + d * system[j + 3, k]
        for j in range(pivot_count - pivot_count % 4, pivot_count):
            a = system[j, i] * reciprocal[j]
            for k in range(start, np.uint64(size)):
                system[i, k] -= a * system[j, k]
        reciprocal[i] = 1 / system[i, i] if system[i, i] > 0 else 0
        for k in range(i if padding else 0):
            system[i, k] = 0

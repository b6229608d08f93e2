"""Small float32 matrix products over selected rows, without the packing overhead of BLAS."""

import numpy as np

from .jit import inlined, kernel
from .simd import LANE_COUNT, load, store

_INDEX_BATCH_SIZE = 128  # keeps the selected rows in the CPU cache


@inlined
def allocate_padded(row_count: int, column_count: int) -> np.ndarray:
    """Return zeros, with both sizes rounded up to a multiple of ``LANE_COUNT``."""
    mask = LANE_COUNT - 1
    return np.zeros((row_count + mask & ~mask, column_count + mask & ~mask), np.float32)


@kernel
def add_products(
    left: np.ndarray, right: np.ndarray, indices: np.ndarray, out: np.ndarray, is_symmetric: bool
) -> None:
    """Add ``left[indices].T @ right[indices]`` to ``out``. All are from ``allocate_padded``.

    If ``is_symmetric``, only the upper triangle of ``out`` is valid.
    """
    width = right.shape[1] // LANE_COUNT
    vectors = right.reshape(len(right), width, LANE_COUNT)
    sums = out.reshape(len(out), width, LANE_COUNT)
    for start in range(0, len(indices), _INDEX_BATCH_SIZE):
        batch = indices[start : start + _INDEX_BATCH_SIZE]
        for j in range(width):
            for i in range(0, LANE_COUNT * (j + 1) if is_symmetric else len(out), 4):
                a, b = load(sums, (i, j)), load(sums, (i + 1, j))
                c, d = load(sums, (i + 2, j)), load(sums, (i + 3, j))
                for k in batch:
                    vector = load(vectors, (k, j))
                    a += load(left, (k, i)) * vector
                    b += load(left, (k, i + 1)) * vector
                    c += load(left, (k, i + 2)) * vector
                    d += load(left, (k, i + 3)) * vector
                store(sums, (i, j), a)
                store(sums, (i + 1, j), b)
                store(sums, (i + 2, j), c)
                store(sums, (i + 3, j), d)

"""SimHash signatures: the signs of a row's random projections (Charikar 2002).

The projections are orthogonal, by randomised Hadamard transforms (Andoni et al. 2015). They take
O(n log n) time for n columns, and estimate a correlation better than independent ones do.
"""

import numpy as np

from .bits import count_bits
from .jit import kernel
from .simd import LANE_COUNT, load, store

WORD_BATCH_SIZE = 8  # A signature's word count is a multiple of this.


def compute_signatures(
    rows: np.ndarray, columns: np.ndarray, column_count: int, word_count: int
) -> np.ndarray:
    """Return rows x words. ``columns`` has the index of each column among ``column_count``."""
    size = max(64 * WORD_BATCH_SIZE, 1 << (column_count - 1).bit_length())
    shape = -(-64 * word_count // size), 2, size
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), shape)
    signatures = np.zeros((len(rows), word_count), np.uint64)
    rows, columns = np.ascontiguousarray(rows, np.float32), columns.astype(np.uint64)
    _fill_signatures(rows, columns, signs, signatures)
    return signatures


@kernel
def count_differences(
    signature: np.ndarray, words: np.ndarray, start: int, counts: np.ndarray
) -> None:
    """Write the Hamming distances to the columns of ``words`` from ``start``, over its rows."""
    for j in range(len(counts)):
        counts[j] = 0
    for first in range(0, len(words), WORD_BATCH_SIZE):
        a, b, c, d = (
            signature[first],
            signature[first + 1],
            signature[first + 2],
            signature[first + 3],
        )
        e, f = signature[first + 4], signature[first + 5]
        g, h = signature[first + 6], signature[first + 7]
        x = words[first : first + WORD_BATCH_SIZE]
        for j in range(len(counts)):
            k = np.uint64(start + j)
            low = count_bits(a ^ x[0, k]) + count_bits(b ^ x[1, k])
            low += count_bits(c ^ x[2, k]) + count_bits(d ^ x[3, k])
            high = count_bits(e ^ x[4, k]) + count_bits(f ^ x[5, k])
            high += count_bits(g ^ x[6, k]) + count_bits(h ^ x[7, k])
            counts[j] += low + high


@kernel
def _fill_signatures(
    rows: np.ndarray, columns: np.ndarray, signs: np.ndarray, signatures: np.ndarray
) -> None:
    """``signs`` is rotations x transforms x size. Each SIMD lane holds one row."""
    size, word_count = signs.shape[2], signatures.shape[1]
    lanes, words = np.empty((size, LANE_COUNT), np.float32), np.empty(LANE_COUNT, np.uint64)
    for start in range(0, len(rows), LANE_COUNT):
        batch = rows[start : start + LANE_COUNT]
        for rotation in range(len(signs)):
            lanes.reshape(lanes.size)[:] = 0
            for lane in range(len(batch)):
                for s in range(len(columns)):
                    lanes[columns[s], lane] = batch[lane, s]
            for transform in range(signs.shape[1]):
                for s in range(size):
                    store(lanes, (s,), load(lanes, (s,)) * load(signs, (rotation, transform, s)))
                _apply_hadamard_transform(lanes)
            first = rotation * size // 64
            for word in range(min(size // 64, word_count - first)):
                words[:] = 0
                for bit in range(64):
                    values, shift = lanes[64 * word + bit], np.uint64(bit)
                    for lane in range(len(words)):
                        words[lane] |= np.uint64(values[lane] > 0) << shift
                for lane in range(len(batch)):
                    signatures[start + lane, first + word] = words[lane]


@kernel
def _apply_hadamard_transform(lanes: np.ndarray) -> None:
    stride = 1
    while stride < len(lanes):
        for start in range(0, len(lanes), 2 * stride):
            for s in range(start, start + stride):
                a, b = load(lanes, (s,)), load(lanes, (s + stride,))
                store(lanes, (s,), a + b)
                store(lanes, (s + stride,), a - b)
        stride *= 2

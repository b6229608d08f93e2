"""Bit sets of loci, and pairwise counts of equal alleles and of shared loci."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...execution import Runner
from ...kernels.bits import count_bits
from ...kernels.jit import inlined, kernel
from ..distances.components import iter_slices

_TASK_ROW_COUNT, _CACHED_ROW_COUNT = 512, 32
_UNMATCHED = np.uint16(2**16 - 1)  # No allele has this code.


@inlined
def get_lowest_locus(word_index: int, word: int) -> int:
    """Return the locus of the lowest set bit of ``word``."""
    return 64 * word_index + count_bits(~word & (word - 1))


def pack_loci(mask: np.ndarray) -> np.ndarray:
    """Pack each row into int64 words: locus ``l`` is bit ``l % 64`` of word ``l // 64``."""
    packed = np.packbits(mask, axis=1, bitorder="little")
    return np.ascontiguousarray(np.pad(packed, [(0, 0), (0, -packed.shape[1] % 8)])).view("<i8")


def unpack_loci(bit_sets: np.ndarray, locus_count: int) -> np.ndarray:
    packed = np.ascontiguousarray(bit_sets, "<i8").view(np.uint8)
    return np.unpackbits(packed, 1, locus_count, "little").view(bool)


def count_matches(name: str, alleles: np.ndarray, runner: Runner) -> np.ndarray:
    """Count, for each pair of rows, the columns with the same nonzero uint16 code."""
    return _map_triangle(name, partial(_count_triangle_rows, alleles), len(alleles), runner)


def count_row_matches(
    name: str, alleles: np.ndarray, rows: np.ndarray, runner: Runner
) -> np.ndarray:
    """Return only ``rows`` of the result of ``count_matches``."""
    batches = [rows[start:stop] for start, stop in split_rows(len(rows))]
    blocks = runner.map(name, partial(_count_block, alleles), batches) if batches else []
    return np.vstack([np.empty((0, len(alleles)), np.uint16), *blocks])


def count_shared_loci(alleles: np.ndarray, runner: Runner) -> np.ndarray:
    """Count, for each pair of rows, the columns that are nonzero in both."""
    task = partial(_count_shared_bits, pack_loci(alleles > 0))
    return _map_triangle("shared loci", task, len(alleles), runner)


@kernel
def count_alleles(alleles: np.ndarray) -> np.ndarray:
    """Return loci by codes: the number of rows with that code. The last column is zero."""
    counts = np.zeros((alleles.shape[1], alleles.max() + 2), np.uint16)
    for i in range(len(alleles)):
        for locus in range(alleles.shape[1]):
            counts[locus, alleles[i, locus]] += 1
    return counts


def split_rows(row_count: int) -> list[tuple[int, int]]:
    """Return the start and stop of each task's rows."""
    return [(x.start, min(x.stop, row_count)) for x in iter_slices(row_count, _TASK_ROW_COUNT)]


def _map_triangle(
    name: str, task: Callable[[tuple[int, int]], np.ndarray], row_count: int, runner: Runner
) -> np.ndarray:
    counts, ranges = np.empty((row_count, row_count), np.uint16), split_rows(row_count)[::-1]
    for (start, stop), block in zip(ranges, runner.map(name, task, ranges), strict=True):
        counts[start:stop, :stop], counts[:stop, start:stop] = block, block.T
    return counts


def _count_triangle_rows(alleles: np.ndarray, row_range: tuple[int, int]) -> np.ndarray:
    return _count_block(alleles[: row_range[1]], np.arange(*row_range))


def _count_block(alleles: np.ndarray, indices: np.ndarray) -> np.ndarray:
    rows = np.pad(alleles[indices], [(0, -len(indices) % 4), (0, 0)])
    rows[rows == 0] = _UNMATCHED
    counts = np.empty((len(rows), len(alleles)), np.uint16)
    _fill_matches(rows, alleles, counts)
    return counts[: len(indices)]


@kernel
def _fill_matches(rows: np.ndarray, alleles: np.ndarray, counts: np.ndarray) -> None:
    """Compare four ``rows`` at a time. The uint16 sums keep 16 loci in each vector."""
    for start in range(0, counts.shape[1], _CACHED_ROW_COUNT):
        for i in range(0, len(rows), 4):
            for j in range(start, min(start + _CACHED_ROW_COUNT, counts.shape[1])):
                a = b = c = d = np.uint16(0)
                for locus in range(rows.shape[1]):
                    allele = alleles[j, locus]
                    a = np.uint16(a + (rows[i, locus] == allele))
                    b = np.uint16(b + (rows[i + 1, locus] == allele))
                    c = np.uint16(c + (rows[i + 2, locus] == allele))
                    d = np.uint16(d + (rows[i + 3, locus] == allele))
                counts[i, j], counts[i + 1, j], counts[i + 2, j], counts[i + 3, j] = a, b, c, d


@kernel
def _count_shared_bits(called: np.ndarray, row_range: tuple[int, int]) -> np.ndarray:
    start, stop = row_range
    counts = np.empty((stop - start, stop), np.uint16)
    for j in range(stop):
        for i in range(start, stop):
            count = 0
            for word in range(called.shape[1]):
                count += count_bits(called[i, word] & called[j, word])
            counts[i - start, j] = count
    return counts

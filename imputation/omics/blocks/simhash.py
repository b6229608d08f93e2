"""Search for correlated features without comparing every pair (Charikar 2002).

A signature holds the signs of a feature's random projections, so correlated features agree in most
bits, or else in few. Features are sorted by some of the bits, and compared with those nearby.
"""

from collections.abc import Sequence

import numpy as np

from ...chunks import StoredArray, iter_chunks, read_rows
from ...execution import report_progress
from ...kernels.bits import count_bits
from ...kernels.jit import inlined, kernel
from ...kernels.signatures import compute_signatures, count_differences

MATCH_COUNT = 8  # per feature
SEARCH_COUNT, _ORDER_COUNT = 8, 8  # tasks, and the sort orders in each
_KEY_BITS, _REFINEMENT_ROUNDS = 24, 2
_WINDOW_WORDS = 8_192  # the comparison window of a feature, in each order
_MIN_Z = 3.5  # standard deviations above the agreement of unrelated features
_FILTER_MARGIN = 0.5  # standard deviations by which half of a signature may understate a match
_WORD_RANGE = 16, 32  # of a signature; more samples resolve weaker correlations
AGREEMENT_UNIT = 2**32  # A match is agreement x this + feature index.


def hash_features(rows: np.ndarray, columns: np.ndarray, sample_count: int) -> np.ndarray:
    """Return the signatures. ``columns`` indexes the cohort's samples for those of ``rows``."""
    word_count = np.clip(sample_count // 1_024 * 16, *_WORD_RANGE)
    return compute_signatures(rows, columns, sample_count, int(word_count))


def search_matches(signatures: np.ndarray, seed: int) -> np.ndarray:
    """Return each feature's best matches, padded with zeros."""
    rng, bits = np.random.default_rng(seed), 64 * signatures.shape[1]
    best = np.zeros((len(signatures), MATCH_COUNT), np.int64)
    varying = np.flatnonzero(signatures.any(axis=1))  # Constant features would all match.
    for round_index in range(_ORDER_COUNT):
        report_progress(round_index / _ORDER_COUNT)
        keys = _compute_sort_keys(signatures, rng.permutation(bits))
        order = varying[np.argsort(keys[varying], kind="stable")]
        window = _WINDOW_WORDS // signatures.shape[1]
        _compare_windows(signatures[order], order, window, _get_min_agreement(signatures), best)
    return best


def merge_matches(signatures: np.ndarray, searches: Sequence[StoredArray]) -> np.ndarray:
    """Return the best of the searches' matches and of their neighbours, in descending order."""
    best = np.empty((len(signatures), MATCH_COUNT), np.int64)
    for rows in iter_chunks((len(signatures), MATCH_COUNT * len(searches))):
        matches = np.sort(np.hstack([read_rows(x, rows) for x in searches]), axis=1)
        matches[:, :-1] *= matches[:, :-1] != matches[:, 1:]
        best[rows] = np.sort(matches, axis=1)[:, : -MATCH_COUNT - 1 : -1]
    for _ in range(_REFINEMENT_ROUNDS):
        _refine_neighbours(signatures, _get_min_agreement(signatures), best)
    return best


def _get_min_agreement(signatures: np.ndarray) -> int:
    return int(_MIN_Z * (64 * signatures.shape[1]) ** 0.5)


@kernel
def _refine_neighbours(signatures: np.ndarray, min_agreement: int, best: np.ndarray) -> None:
    """Compare each feature's matches with one another (Dong, Charikar and Li 2011)."""
    for row in range(len(best)):
        matches = best[row].copy()
        for i in range(np.count_nonzero(matches)):
            for j in range(i):
                first, second = matches[i] % AGREEMENT_UNIT, matches[j] % AGREEMENT_UNIT
                agreement = _compute_agreement(signatures, first, second)
                for one, other in ((first, second), (second, first)):
                    if agreement > max(min_agreement, best[one, -1] // AGREEMENT_UNIT):
                        _insert_match(best[one], agreement, other)


@kernel
def _compute_sort_keys(signatures: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """A feature and its opposite get the same key."""
    keys = np.zeros(len(signatures), np.int32)
    for row in range(len(signatures)):
        for k in range(_KEY_BITS):
            word = np.int64(signatures[row, bits[k] // 64])
            keys[row] = 2 * keys[row] + (word >> bits[k] % 64 & 1)
        keys[row] = min(keys[row], 2**_KEY_BITS - 1 - keys[row])
    return keys


@kernel
def _compare_windows(
    signatures: np.ndarray, order: np.ndarray, window: int, min_agreement: int, best: np.ndarray
) -> None:
    """``signatures`` is in ``order``. Their first halves reject most pairs."""
    half, count = signatures.shape[1] // 2, len(order)
    words, limit = np.empty((half, count), np.uint64), np.empty(count, np.int64)
    for i in range(count):
        limit[i] = max(min_agreement, best[order[i], -1] // AGREEMENT_UNIT)
        for word in range(half):
            words[word, i] = signatures[i, word]
    differing, margin = np.empty(window, np.int64), int(_FILTER_MARGIN * np.sqrt(128 * half))
    passing = np.zeros(window + 8, np.uint8)
    groups = passing[: len(passing) // 8 * 8].view(np.uint64)
    for i in range(count):
        width = min(window, count - i - 1)
        count_differences(signatures[i], words, i + 1, differing[:width])
        own, limits = limit[i], limit[i + 1 : i + 1 + width]
        for j in range(width):
            estimate = abs(128 * half - 4 * differing[j]) + margin
            passing[j] = (estimate > own) | (estimate > limits[j])
        for group in range((width + 7) // 8):
            for j in range(8 * group, min(8 * group + 8, width) if groups[group] else 0):
                if passing[j]:
                    other = i + 1 + j
                    agreement = _compute_agreement(signatures, i, other)
                    for a, b in ((i, other), (other, i)):
                        if agreement > limit[a]:
                            lowest = _insert_match(best[order[a]], agreement, order[b])
                            limit[a] = max(min_agreement, lowest)


@inlined
def _compute_agreement(signatures: np.ndarray, first: int, second: int) -> int:
    differing = 0
    for word in range(signatures.shape[1]):
        differing += count_bits(signatures[first, word] ^ signatures[second, word])
    return abs(64 * signatures.shape[1] - 2 * differing)


@kernel
def _insert_match(best: np.ndarray, agreement: int, other: int) -> int:
    """Insert a new match into the sorted ``best``, and return the lowest agreement there."""
    match, index = agreement * AGREEMENT_UNIT + other, 0
    while best[index] > match:
        index += 1
    if best[index] != match:
        for k in range(len(best) - 1, index, -1):
            best[k] = best[k - 1]
        best[index] = match
    return best[-1] // AGREEMENT_UNIT

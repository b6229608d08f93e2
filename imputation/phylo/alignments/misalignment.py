"""Sequences that are reversed or misaligned, as shown by the other sequences of their gene."""

import numpy as np

from ...alignment_schema import UNKNOWN
from ...kernels.jit import kernel

_WINDOW_COUNT = 8
_MIN_RANGE = 40  # expected matches above the random baseline; with fewer, a score shrinks toward 0
_MAX_REFERENCES, _RANDOM_MATCH_RATE = 64, 0.003
_MIN_MATCHES, _MIN_MATCH_FRACTION = 12, 0.1
_MIN_SHIFTED_RATIO = 0.3  # shifted k-mers per aligned k-mer


def compute_profile_divergence(
    states: np.ndarray, residue_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Score each row against the other rows' residue frequencies: 0 if typical, 1 if random.

    Return each row's score over all sites, and over its worst quarter.
    """
    counts = _count_residues(states, residue_count)
    totals = counts.sum(axis=0)
    identity = (counts - 1).clip(0) / (totals - 1).clip(1)
    typical = (identity * counts).sum(axis=0) / totals.clip(1)
    baseline = counts.sum(axis=1) / max(totals.sum(), 1) @ counts / totals.clip(1) * (totals > 1)
    windows = np.arange(states.shape[1]) * _WINDOW_COUNT // states.shape[1]
    losses, ranges = _sum_by_window(states, windows, typical - identity, typical - baseline)
    overall = losses.sum(axis=1) / ranges.sum(axis=1).clip(_MIN_RANGE / 10)
    quarters = (losses[:, 1:] + losses[:, :-1]) / (ranges[:, 1:] + ranges[:, :-1]).clip(_MIN_RANGE)
    return np.minimum(overall, 1), np.minimum(np.maximum(overall, quarters.max(axis=1)), 1)


@kernel
def _count_residues(states: np.ndarray, residue_count: int) -> np.ndarray:
    """Return residues x sites counts."""
    counts = np.zeros((residue_count, states.shape[1]), np.int64)
    for row in range(len(states)):
        for site in range(states.shape[1]):
            if states[row, site] != UNKNOWN:
                counts[states[row, site], site] += 1
    return counts


@kernel
def _sum_by_window(
    states: np.ndarray, windows: np.ndarray, losses: np.ndarray, ranges: np.ndarray
) -> np.ndarray:
    """Sum the loss of each known residue, and its site's range, by row and window."""
    sums = np.zeros((2, len(states), _WINDOW_COUNT))
    for row in range(len(states)):
        for site in range(states.shape[1]):
            if states[row, site] != UNKNOWN:
                sums[0, row, windows[site]] += losses[states[row, site], site]
                sums[1, row, windows[site]] += ranges[site]
    return sums


def find_misaligned_rows(
    states: np.ndarray, is_candidate: np.ndarray, residue_count: int
) -> dict[int, str]:
    """Return the ``OutlierReason`` name of each candidate whose k-mers are shifted or reversed."""
    references = np.flatnonzero(~is_candidate & (states != UNKNOWN).any(axis=1))
    if not is_candidate.any() or len(references) < 2:
        return {}
    references = references[:: -(-len(references) // _MAX_REFERENCES)]
    # Related rows share most k-mers, and a protein's residues are far from equally frequent.
    distinct_count = states.shape[1] * np.sqrt(len(references))
    length = int(np.log(distinct_count / _RANDOM_MATCH_RATE) / np.log(min(residue_count, 14))) + 1
    kmers, column_kmers = np.sort(_encode_kmers(states[references], length, residue_count))

    def encode_row(row: np.ndarray) -> np.ndarray:
        return _encode_kmers(np.array([row]), length, residue_count)

    def count_excess_matches(codes: np.ndarray, row: np.ndarray) -> int:
        """The row read backwards matches as often as its composition alone explains."""
        return _count_matches(codes, kmers) - _count_matches(encode_row(row[::-1])[0], kmers)

    reasons = {}
    for index in np.flatnonzero(is_candidate).tolist():
        codes, column_codes = encode_row(row := states[index])
        aligned_count = _count_matches(column_codes, column_kmers)
        matches = {"MISALIGNED": count_excess_matches(codes, row) - aligned_count}
        if residue_count == 4:
            reverse = np.where(row == UNKNOWN, row, 3 - row)[::-1]  # the reverse complement
            matches["REVERSED"] = count_excess_matches(encode_row(reverse)[0], reverse)
        threshold = _MIN_MATCHES + _MIN_MATCH_FRACTION * len(codes)
        reason = max(matches, key=matches.__getitem__)
        if matches[reason] >= max(threshold, _MIN_SHIFTED_RATIO * aligned_count):
            reasons[index] = reason
    return reasons


@kernel
def _encode_kmers(rows: np.ndarray, length: int, residue_count: int) -> np.ndarray:
    """Return the codes of the rows' ungapped k-mers, alone and combined with their last columns."""
    codes, count = np.empty((2, rows.size), np.int64), 0
    modulus = residue_count ** (length - 1)
    for row in rows:
        code = known_count = 0
        for column in range(len(row)):
            if row[column] != UNKNOWN:
                code, known_count = code % modulus * residue_count + row[column], known_count + 1
                codes[0, count], codes[1, count] = code, code * len(row) + column
                count += known_count >= length
    return codes[:, :count]


def _count_matches(codes: np.ndarray, sorted_codes: np.ndarray) -> int:
    """Count distinct codes, so that a repeat counts once."""
    if not len(sorted_codes):
        return 0
    codes = np.sort(codes)
    is_match = sorted_codes.take(np.searchsorted(sorted_codes, codes), mode="clip") == codes
    return int(np.count_nonzero(is_match & (np.diff(codes, prepend=-1) > 0)))

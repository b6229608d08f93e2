"""Maximum likelihood distances under the empirical amino acid models.

A pair's score, the derivative of its log-likelihood, is linear in its counts of residue pairs. So
each residue pair's score is tabulated once, and a distance is a binary search for the root.
"""

from functools import lru_cache

import numpy as np

from ...alignment_schema import RESIDUES, UNKNOWN
from ...kernels.jit import kernel
from .protein_matrices import get_protein_model

_RESIDUE_COUNT = len(RESIDUES["protein"])
_MIN_GRID_DISTANCE, _GRID_SIZE = 1e-4, 1024  # The relative interpolation error is about 1e-5.
_BITS_PER_STATE = 5  # A pair of states is one index, with all bits of ``UNKNOWN`` set.
_STATE_MASK = 2**_BITS_PER_STATE - 1


class ProteinDistanceEstimator:
    """The sequences and score table for ``lg`` or ``wag``, with continuous gamma rates."""

    def __init__(
        self,
        states: np.ndarray,
        name: str,
        gamma_shape: float,
        constant_ratios: np.ndarray,
        max_distance: float,
    ) -> None:
        self.states, self.constant_ratios = np.ascontiguousarray(states), constant_ratios
        self.table_parameters = name, gamma_shape, max_distance

    def compute_tile(self, rows: np.ndarray, columns: np.ndarray, diagonal: int) -> np.ndarray:
        """As ``DistanceEstimator.compute_tile``."""
        grid, scores = _build_score_table(*self.table_parameters)
        return _estimate_tile(
            self.states, rows, columns, diagonal, self.constant_ratios, grid, scores
        )


@lru_cache(maxsize=4)
def _build_score_table(
    name: str, gamma_shape: float, max_distance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return distances t, and t P'(t) / P(t) for the lower triangle of the transition matrix P."""
    exchangeabilities, frequencies = get_protein_model(name)
    exit_rates = exchangeabilities @ frequencies
    symmetric = exchangeabilities * np.sqrt(np.outer(frequencies, frequencies))
    rates, vectors = np.linalg.eigh((np.diag(exit_rates) - symmetric) / (exit_rates @ frequencies))
    rows, columns = np.tril_indices(_RESIDUE_COUNT)
    grid = np.geomspace(_MIN_GRID_DISTANCE, max_distance, _GRID_SIZE - 1)
    times, products = np.outer(grid, rates), (vectors[rows] * vectors[columns]).T
    if gamma_shape:
        decays = (1 + times / gamma_shape) ** -gamma_shape
        slopes = -times * decays / (1 + times / gamma_shape)
    else:
        slopes = -times * (decays := np.exp(-times))
    # The limit at t = 0 is 1 for a difference, and 0 for an identity.
    return np.r_[0, grid], np.vstack([rows != columns, slopes @ products / (decays @ products)])


@kernel
def _estimate_tile(
    states: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    diagonal: int,
    constant_ratios: np.ndarray,
    grid: np.ndarray,
    scores: np.ndarray,
) -> np.ndarray:
    out, counts = np.zeros((2, len(rows), len(columns))), np.empty(scores.shape[1])
    joint = np.empty(1 << 2 * _BITS_PER_STATE, np.int32)
    for i in range(len(rows)):
        sites = np.flatnonzero(states[rows[i]] != UNKNOWN).astype(np.uint32)
        offsets = states[rows[i]][sites].astype(np.uint32) << np.uint32(_BITS_PER_STATE)
        for j in range(min(i + diagonal + 1, len(columns))):
            joint[:], other = 0, states[columns[j]]
            for k in range(len(sites)):
                joint[np.uint32(offsets[k] | other[sites[k]] & _STATE_MASK)] += 1
            cell = 0
            for a in range(_RESIDUE_COUNT):
                for b in range(a + 1):
                    transposed = joint[b << _BITS_PER_STATE | a] if a != b else 0
                    counts[cell], cell = joint[a << _BITS_PER_STATE | b] + transposed, cell + 1
            out[1, i, j] = site_count = counts.sum()
            for a in range(_RESIDUE_COUNT):
                counts[a * (a + 3) // 2] += site_count * constant_ratios[a]
            out[0, i, j] = _find_root(counts, grid, scores)
    return out


@kernel
def _find_root(counts: np.ndarray, grid: np.ndarray, scores: np.ndarray) -> float:
    """Return the distance at which the score is 0, or infinity if that is beyond ``grid``."""
    low, high = 0, len(grid) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if _sum_scores(counts, scores, middle) > 0:
            low = middle
        else:
            high = middle
    low_score, high_score = _sum_scores(counts, scores, low), _sum_scores(counts, scores, high)
    if high_score > 0:
        return np.inf
    return grid[low] + (grid[high] - grid[low]) * low_score / (low_score - high_score)


@kernel
def _sum_scores(counts: np.ndarray, scores: np.ndarray, row: int) -> float:
    total = 0.0
    for cell in range(len(counts)):
        total += counts[cell] * scores[row, cell]
    return total

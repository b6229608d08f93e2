"""Initial estimates of missing distances from each taxon's neighbours, without a tree."""

import numpy as np

from ....kernels.jit import kernel
from ....schema import MissingReason
from ..components import iter_slices

# Near neighbours are the most informative. A few distant ones cover pairs missing in a whole clade.
_NEIGHBOUR_RANKS = np.r_[0, np.unique(np.geomspace(1, 20_000, 45).astype(int))]
_PATH_MARGIN = 0.9
MIN_CENSORED_RATIO = 0.75  # of an initial estimate to the censoring limit


def compute_initial_estimate(observed: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Estimate d(i, j) as d(k, j) plus the mean offset of row i from row k, over neighbours k.

    Each pass takes O(rows x taxa log taxa) time. By default, i is in every row.
    """
    estimate, rows = observed.copy(), np.arange(len(observed)) if rows is None else rows
    if not np.isnan(estimate).any():
        return estimate
    while np.isnan(estimate).any() and _update_estimate(estimate, estimate, rows):
        pass
    _update_estimate(observed, estimate, rows)  # now also from neighbours k with d(i, k) missing
    return np.nan_to_num(estimate, copy=False, nan=np.nanmax(observed))


def find_censored_pairs(observed: np.ndarray, reason: np.ndarray, limit: float) -> np.ndarray:
    """Return a mask of the missing pairs that are right-censored at ``limit``.

    These are the ``TOO_FAR`` pairs that no short two-edge path contradicts. A pair that may
    instead lack overlap must also have a large initial estimate.
    """
    is_censored = reason == MissingReason.TOO_FAR
    if (is_ambiguous := reason == MissingReason.TOO_FAR_OR_NO_OVERLAP).any():
        is_censored |= is_ambiguous & (
            compute_initial_estimate(observed) >= MIN_CENSORED_RATIO * limit
        )
    if not is_censored.any():
        return is_censored
    min_path, min_ratio = np.empty_like(observed), np.empty(len(observed))
    for i, neighbours in enumerate(_find_neighbours(observed, np.arange(len(observed)))):
        min_path[i] = np.fmin.reduce(observed[i, neighbours, None] + observed[neighbours])
        is_long = observed[i] > limit / 2
        min_ratio[i] = np.min(min_path[i, is_long] / observed[i, is_long], initial=1)
    # Observed distances violate the triangle inequality too, so a contradiction must exceed theirs.
    is_censored &= ~(min_path < _PATH_MARGIN * np.quantile(min_ratio, 0.1) * limit)
    return is_censored & is_censored.T


def _update_estimate(distance: np.ndarray, estimate: np.ndarray, rows: np.ndarray) -> bool:
    """Update ``estimate`` where ``distance`` is missing, and return whether any pair changed."""
    total, weight = _sum_neighbour_rows(distance, estimate, rows, _find_neighbours(estimate, rows))
    total += total.T
    weight += weight.T
    is_updated = np.isnan(distance) & (weight > 0)
    np.divide(total.clip(0, out=total), weight, out=estimate, where=is_updated)
    return bool(is_updated.any())


def _find_neighbours(distance: np.ndarray, rows: np.ndarray) -> np.ndarray:
    ranks, chunks = _NEIGHBOUR_RANKS[len(distance) > _NEIGHBOUR_RANKS], iter_slices(len(rows))
    return np.vstack([np.argsort(distance[rows[x]], kind="stable")[:, ranks] for x in chunks])


@kernel
def _sum_neighbour_rows(
    distance: np.ndarray, estimate: np.ndarray, rows: np.ndarray, neighbours: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    total, weights = np.zeros_like(distance), np.zeros_like(distance)
    for index in range(len(rows)):
        i = rows[index]
        for k in neighbours[index]:
            d_ik = estimate[i, k]
            if k == i or np.isnan(d_ik):
                continue
            count = difference_sum = square_sum = np.float32(0)
            for j in range(len(distance)):
                difference = distance[i, j] - distance[k, j]
                is_valid = (not np.isnan(difference)) & (j != i) & (j != k)
                difference = difference if is_valid else np.float32(0)
                count += np.float32(is_valid)
                difference_sum += difference
                square_sum += difference * difference
            # With few columns observed in both rows, the variance shrinks toward d(i, k)^2.
            offset = np.float32(difference_sum / (count + 0.1))
            variance = max((square_sum + 0.1 * d_ik**2) / (count + 0.1) - offset**2, 0)
            weight = np.float32((variance + (0.01 * d_ik) ** 2 + 1e-6) ** -3)
            for j in range(len(distance)):
                is_valid = (not np.isnan(distance[k, j])) & (j != k)
                total[i, j] += weight * (distance[k, j] + offset) if is_valid else np.float32(0)
                weights[i, j] += weight if is_valid else np.float32(0)
    return total, weights

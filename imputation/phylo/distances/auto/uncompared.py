"""Detection of uncompared groups: taxa observed with other taxa, but rarely with each other.

Detection uses the missingness mask, since a tree built without their distances separates them.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ....kernels.jit import kernel

_MIN_GROUP_SIZE, _CANDIDATE_COUNT = 4, 48
_MIN_MISSING_FRACTION = 0.7  # of each taxon's pairs within the group
_MAX_BACKGROUND_RATE = 0.45  # In a sparser matrix, such groups are expected.
_MIN_LOG_ODDS = np.log(100)  # against finding such a group in a random mask


def find_uncompared_groups(is_missing: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """Label each taxon's group from 1, or 0 for none. ``estimate`` ranks the neighbours."""
    labels, missing_counts = np.zeros(len(is_missing), int), is_missing.sum(axis=1)
    for seed in np.flatnonzero(missing_counts >= _MIN_GROUP_SIZE - 1):
        if labels[seed]:
            continue
        candidates = np.flatnonzero(is_missing[seed] & (labels == 0))
        if len(candidates) > _CANDIDATE_COUNT:
            nearest = np.argpartition(estimate[seed, candidates], _CANDIDATE_COUNT)
            candidates = np.sort(candidates[nearest[:_CANDIDATE_COUNT]])
        taxa, rate = _find_dense_subset(is_missing, missing_counts, np.r_[seed, candidates])
        if len(taxa):
            in_group = is_missing[taxa].mean(axis=0) >= max(_MIN_MISSING_FRACTION, (1 + rate) / 2)
            labels[np.r_[taxa, np.flatnonzero(in_group & (labels == 0))]] = labels.max() + 1
    return labels


def find_grouped_pairs(group: np.ndarray, is_missing: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the row and column indices of the missing within-group pairs below the diagonal."""
    return np.nonzero(np.tril(is_missing & (group[:, None] == group) & (group > 0)))


def find_linked_groups(taxon_count: int, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Label from 1 the components that the pairs connect; 0 below ``_MIN_GROUP_SIZE`` taxa."""
    adjacency = coo_array((np.ones(len(i), bool), (i, j)), (taxon_count, taxon_count))
    components = connected_components(adjacency, directed=False)[1]
    is_large = np.bincount(components) >= _MIN_GROUP_SIZE
    return (is_large.cumsum() * is_large)[components]


def _find_dense_subset(
    is_missing: np.ndarray, missing_counts: np.ndarray, taxa: np.ndarray
) -> tuple[np.ndarray, float]:
    """Repeatedly remove the taxon of minimum degree from the graph of missing pairs.

    Return the most significant subset visited, possibly empty, and its background missing rate.
    """
    removal_sizes = np.zeros(len(taxa), int)
    size, rate = _remove_taxa(
        is_missing, missing_counts, missing_counts.sum(), taxa, removal_sizes, np.zeros_like(taxa)
    )
    return taxa[removal_sizes <= size] if size else taxa[:0], rate


@kernel
def _remove_taxa(
    is_missing: np.ndarray,
    missing_counts: np.ndarray,
    total_count: int,
    taxa: np.ndarray,
    removal_sizes: np.ndarray,
    degrees: np.ndarray,
) -> tuple[int, float]:
    """Write the subset's size at each taxon's removal, and return the best size and its rate."""
    for a in range(len(taxa)):
        for b in range(len(taxa)):
            degrees[a] += is_missing[taxa[a], taxa[b]]
    best_size, best_rate, best_log_odds, taxon_count = 0, 0.0, _MIN_LOG_ODDS, len(is_missing)
    log_subset_count = np.log(taxon_count)
    for size in range(len(taxa), _MIN_GROUP_SIZE - 1, -1):
        index, within_count, between_count = -1, 0, 0
        for a in range(len(taxa)):
            if not removal_sizes[a]:
                within_count += degrees[a]
                between_count += missing_counts[taxa[a]] - degrees[a]
                index = a if index < 0 or degrees[a] < degrees[index] else index
        if degrees[index] >= _MIN_MISSING_FRACTION * (size - 1) and size < taxon_count:
            rate = max(  # Selection biases the first estimate downward.
                (between_count + 1) / (size * (taxon_count - size) + 2),
                (total_count - within_count) / ((taxon_count - size) * (taxon_count + size - 1)),
            )
            fraction = within_count / (size * (size - 1))
            divergence = fraction * np.log(fraction / rate)
            divergence += (1 - fraction) * np.log((1 - fraction + 1e-12) / (1 - rate))
            # The seed's pairs are missing by construction.
            log_odds = (size - 1) * (size - 2) / 2 * divergence - log_subset_count
            if rate <= _MAX_BACKGROUND_RATE and log_odds > best_log_odds:
                best_size, best_rate, best_log_odds = size, rate, log_odds
        removal_sizes[index] = size
        for a in range(len(taxa)):
            degrees[a] -= is_missing[taxa[index], taxa[a]]
        log_subset_count += np.log(size / (len(taxa) - size + 1))
    return best_size, best_rate

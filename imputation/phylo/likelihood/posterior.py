"""Placement probabilities, and the moves that minimise the expected count of wrong splits."""

import numpy as np

from .placement import Placements, subtract_best

# A log-likelihood ratio with variance v, averaged over resampled sites, gives about the
# probability of that ratio divided by sqrt(1 + v * pi / 8).
_BAGGING_FACTOR = np.pi / 8
_MAX_DISTANCE_PRIOR = 0.3  # in log weight, so that the imputed distances decide only near-ties
_PRIOR_PER_SUBSTITUTION = 0.1


def add_distance_prior(
    placements: Placements, averages: np.ndarray, site_count: float
) -> Placements:
    """Favour the placements that shorten the tree under balanced minimum evolution.

    ``averages`` are the balanced averages of the imputed distances on the current tree.
    """
    candidates = placements.candidates
    pruned, side, far = candidates.pruned >> 1, candidates.side >> 1, candidates.far >> 1
    change, to_near, origin = np.zeros(len(far)), averages[pruned, side], side.copy()
    for depth, level in enumerate(placements.list_levels(), 1):  # Each crossing is one NNI.
        parent, to_side = candidates.parent[level], averages[pruned[level], side[level]]
        origin[level], to_near[level] = origin[parent], (to_near[parent] + to_side) / 2
        added = averages[pruned[level], far[level]] + averages[far[parent], side[level]]
        added += 0.5**depth * (averages[origin[level], side[level]] - to_side)
        removed = to_near[parent] + averages[side[level], far[level]]
        change[level] = change[parent] + (added - removed) / 4
    scale = site_count * _PRIOR_PER_SUBSTITUTION / _MAX_DISTANCE_PRIOR
    log_prior = -_MAX_DISTANCE_PRIOR * np.tanh(change * scale)
    return placements._replace(log_weight=placements.log_weight + log_prior)


def restrict_placements(placements: Placements, is_spanned: np.ndarray) -> Placements:
    """Exclude moves along an edge that no gene spans, so that joined groups stay clades."""
    candidates = placements.candidates
    is_allowed = is_spanned[candidates.pruned >> 1] & is_spanned[candidates.far >> 1]
    for level in placements.list_levels():
        is_allowed[level] &= is_allowed[candidates.parent[level]]
    is_allowed |= placements.depth == 0
    return placements._replace(log_weight=np.where(is_allowed, placements.log_weight, -np.inf))


def compute_probabilities(placements: Placements) -> np.ndarray:
    """Return each placement's posterior, averaged over resampled sites (Huggins and Miller 2023).

    Where sites conflict, the plain posterior would be confidently wrong.
    """
    pruned = placements.candidates.pruned
    temperature = np.sqrt(1 + _BAGGING_FACTOR * placements.variance)
    weight = np.exp(subtract_best(placements.log_weight, pruned) / temperature)
    return weight / np.bincount(pruned, weight)[pruned]


def sum_beyond(placements: Placements, probability: np.ndarray) -> np.ndarray:
    """Return the probability that the subtree is beyond each target, which breaks its split."""
    beyond = np.zeros(len(probability))
    for level in reversed(placements.list_levels()):
        np.add.at(beyond, placements.candidates.parent[level], probability[level] + beyond[level])
    return beyond


def choose_moves(placements: Placements, min_gain: np.ndarray) -> np.ndarray:
    """Return each subtree's median placement, where that gains ``min_gain`` expected splits.

    ``min_gain`` is by directed edge. The moves with the highest weight ratio come first.
    """
    pruned, parent = placements.candidates[:2]
    probability, gain = compute_probabilities(placements), np.zeros(len(pruned))
    beyond = sum_beyond(placements, probability)
    for level in placements.list_levels():
        behind = 1 - beyond[parent[level]]
        gain[level] = gain[parent[level]] + probability[level] + beyond[level] - behind
    moves = np.flatnonzero((subtract_best(gain, pruned) == 0) & (gain > min_gain[pruned]))
    origin_weight = np.full(len(min_gain), -np.inf)
    np.maximum.at(origin_weight, pruned[parent < 0], placements.log_weight[parent < 0])
    loss = origin_weight[pruned[moves]] - placements.log_weight[moves]
    return moves[np.argsort(loss, kind="stable")]

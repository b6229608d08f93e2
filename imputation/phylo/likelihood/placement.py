"""The posterior weight of each position to which a subtree could move.

A placement's weight is its likelihood integrated over the point of attachment and the length of
the subtree's edge, with the rest of the tree fixed (Matsen and others 2010).
"""

from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import betaln, gammaln

from .directed_tree import Candidates, DirectedTree
from .evaluation import PartitionedLikelihood, PlacementScores

_MAX_PASSES = 8  # Each pass scores one more node away, and takes one more step on the lengths.
_CUTOFF = 8.0  # A path ends at a placement whose log weight is this far below the best.
_BEAM_WIDTH = 6  # the paths of one subtree that a pass extends
_TOLERANCE = 0.5  # of a log weight
_MAX_GROWTH = 8  # the factor by which one step may change a length


class Placements(NamedTuple):
    candidates: Candidates
    log_weight: np.ndarray
    variance: np.ndarray  # of the log-likelihood ratio to the tree, under resampling of sites
    depth: np.ndarray  # the count of nodes crossed

    def list_levels(self) -> list[np.ndarray]:
        """Return the indices at each depth from 1."""
        return [np.flatnonzero(self.depth == x + 1) for x in range(self.depth.max(initial=0))]


class _Estimates(NamedTuple):
    """For each candidate, the results at its best lengths so far."""

    log_density: np.ndarray  # by the log of the pendant length and the logit of the position
    log_weight: np.ndarray  # if those lengths were the mode
    gain: np.ndarray  # expected from moving to the mode
    variance: np.ndarray
    position: np.ndarray
    pendant: np.ndarray


_Table = TypeVar("_Table", Candidates, _Estimates)


def explore_placements(
    likelihood: PartitionedLikelihood, tree: DirectedTree, pruned: np.ndarray, sites: np.ndarray
) -> Placements:
    """Score outward from each pruned subtree, for as long as the weights stay competitive.

    ``sites`` is the result of ``count_edge_sites``.
    """
    candidates = _list_origins(tree, pruned)
    estimates = _create_estimates(count := len(candidates.pruned))
    depth, parents, frontier = np.zeros(count, int), np.arange(count), np.arange(0)
    for _ in range(_MAX_PASSES):
        children = _list_children(tree, candidates, parents, sites)
        frontier = np.r_[frontier, len(depth) + np.arange(len(children.parent))]
        depth = np.r_[depth, depth[children.parent] + 1]
        candidates = _append_rows(candidates, children)
        estimates = _append_rows(estimates, _create_estimates(len(children.parent)))
        if not candidates.is_scored.any():
            break
        _score_candidates(likelihood, tree, candidates, estimates)
        margin = subtract_best(estimates.log_weight, candidates.pruned) + estimates.gain + _CUTOFF
        candidates.is_scored[:] &= (estimates.gain > _TOLERANCE) & (margin > -estimates.gain / 2)
        parents = frontier[margin[frontier] > 0]
        parents = parents[np.lexsort((-margin[parents], candidates.pruned[parents]))]
        subtrees = candidates.pruned[parents]
        parents = parents[np.arange(len(parents)) - subtrees.searchsorted(subtrees) < _BEAM_WIDTH]
        frontier = np.setdiff1d(frontier, parents, assume_unique=True)
    log_weight = estimates.log_weight + estimates.gain.clip(max=_TOLERANCE)
    # A merged edge has the prior's pseudocount twice, which would favour the current tree.
    merged = candidates.side[:count] >> 1, candidates.far[:count] >> 1
    information = np.maximum(sites[merged[0]], sites[merged[1]]) + 1 / tree.lengths.mean()
    log_weight[:count] += np.log(np.maximum(1 - 1 / (information * candidates.length[:count]), 0.5))
    candidates = candidates._replace(position=estimates.position, pendant=estimates.pendant)
    return Placements(candidates, log_weight, estimates.variance, depth)


def subtract_best(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each value minus the maximum in its group."""
    maxima = np.full(groups.max(initial=0) + 1, -np.inf)
    np.maximum.at(maxima, groups, values)
    return values - maxima[groups]


def _create_estimates(count: int) -> _Estimates:
    return _Estimates(*np.full((2, count), -np.inf), *np.zeros((4, count)))


def _append_rows(table: _Table, rows: _Table) -> _Table:
    return type(table)(*map(np.concatenate, zip(table, rows, strict=True)))


def _list_origins(tree: DirectedTree, pruned: np.ndarray) -> Candidates:
    """List each subtree's own position twice, since paths leave it in two directions."""
    far = tree.inputs[pruned ^ 1].ravel()
    side, pruned = tree.inputs[pruned ^ 1, ::-1].ravel(), pruned.repeat(2)
    position, pendant = tree.lengths[side >> 1], tree.lengths[pruned >> 1]
    length, is_first = position + tree.lengths[far >> 1], np.arange(len(far)) % 2 == 0
    return Candidates(pruned, np.full(len(far), -1), side, far, length, position, pendant, is_first)


def _list_children(
    tree: DirectedTree, candidates: Candidates, parents: np.ndarray, sites: np.ndarray
) -> Candidates:
    """List the two edges beyond each parent's target, about one substitution from their node."""
    parents = parents[tree.inputs[candidates.far[parents], 0] >= 0]
    onward, parents = tree.inputs[candidates.far[parents]], parents.repeat(2)
    far, side, pruned = onward.ravel(), onward[:, ::-1].ravel(), candidates.pruned[parents]
    length = tree.lengths[far >> 1]
    position = 1 / (2 / length + np.minimum(sites[pruned >> 1], sites[far >> 1]))
    pendant, is_scored = candidates.pendant[parents], np.ones(len(far), bool)
    return Candidates(pruned, parents, side, far, length, position, pendant, is_scored)


def _score_candidates(
    likelihood: PartitionedLikelihood,
    tree: DirectedTree,
    candidates: Candidates,
    estimates: _Estimates,
) -> None:
    """Update both tables. Lengths step on from a better point, and halfway back from a worse."""
    is_needed, frontier = candidates.is_scored.copy(), np.flatnonzero(candidates.is_scored)
    while len(frontier):
        frontier = candidates.parent[frontier]
        is_needed[frontier := frontier[(frontier >= 0) & ~is_needed[frontier]]] = True
    indices = np.flatnonzero(is_needed)
    indices = indices[np.argsort(candidates.pruned[indices], kind="stable")]
    selected = candidates.select(indices)
    scores = likelihood.score_placements(tree, selected)
    scores = PlacementScores._make(field[selected.is_scored] for field in scores)
    indices = indices[selected.is_scored]
    lengths = candidates.length[indices], candidates.position[indices], candidates.pendant[indices]
    new, next_position, next_pendant = _integrate_scores(scores, *lengths, 1 / tree.lengths.mean())
    is_better = new.log_density > estimates.log_density[indices]
    estimates.gain[indices] /= 2
    for field, values in zip(estimates, new, strict=True):
        field[indices[is_better]] = values[is_better]
    for current, best, proposed in (
        (candidates.position, estimates.position, next_position),
        (candidates.pendant, estimates.pendant, next_pendant),
    ):
        current[indices] = np.where(is_better, proposed, np.sqrt(current[indices] * best[indices]))


def _integrate_scores(
    scores: PlacementScores,
    length: np.ndarray,
    position: np.ndarray,
    pendant: np.ndarray,
    prior_rate: float,
) -> tuple[_Estimates, np.ndarray, np.ndarray]:
    """Return the estimates at these lengths, and the position and pendant length to score next.

    Substitutions are about Poisson, so the posterior is about a gamma density in the pendant
    length and a beta density in the position. Each is matched to the slope and the information.
    """
    remainder, fraction = length - position, position / length
    pendant_slope = scores.by_pendant + 1 / pendant - prior_rate
    pendant_information = scores.pendant_information + 1 / pendant**2
    shape = pendant_information * pendant**2
    rate = np.maximum(shape - pendant_slope * pendant, shape / _MAX_GROWTH)  # per current length
    # A gene that one side lacks fixes only the sum of both lengths, which couples them.
    coupling = scores.cross_information / pendant_information
    slope = scores.by_position - coupling * pendant_slope
    information = (scores.position_information - coupling * scores.cross_information).clip(0)
    near_count = position**2 * (information * remainder + slope) / length
    far_count = remainder**2 * (information * position - slope) / length
    alpha = 1 + np.where(far_count < 0, slope * position, near_count).clip(0)
    beta = 1 + np.where(near_count < 0, -slope * remainder, far_count).clip(0)
    log_mode = alpha * np.log(alpha / (alpha + beta)) + beta * np.log(beta / (alpha + beta))
    gain = shape * np.log(shape / rate) - shape + rate
    gain += log_mode - alpha * np.log(fraction) - beta * np.log1p(-fraction)
    log_density = scores.log_ratio - prior_rate * pendant + np.log(pendant * fraction * remainder)
    log_width = gammaln(shape) - shape * np.log(shape) + shape + betaln(alpha, beta) - log_mode
    odds = position / remainder
    odds = (alpha / beta).clip(odds / _MAX_GROWTH, odds * _MAX_GROWTH)
    next_position, next_pendant = length * odds / (1 + odds), pendant * shape / rate
    shifted_pendant = next_pendant - coupling * (next_position - position)
    estimates = _Estimates(
        log_density, log_density + log_width, gain, scores.log_ratio_squared, position, pendant
    )
    return estimates, next_position, np.maximum(shifted_pendant, next_pendant / _MAX_GROWTH)

"""The tree search: rounds of SPR moves, each to the median of a subtree's placements."""

from typing import NamedTuple

import numpy as np

from ..trees.search import BmeSearch
from ..trees.spr import apply_moves
from ..trees.topology import PreorderEdges, build_edges
from .directed_tree import build_directed_tree, list_heads
from .evaluation import PartitionedLikelihood
from .fitting import count_edge_sites, fit_parameters
from .placement import Placements, explore_placements
from .posterior import add_distance_prior, choose_moves, restrict_placements

_MAX_ROUNDS, _MAX_FULL_ROUNDS = 40, 3  # Other rounds move only the subtrees near the last moves.
_MAX_UPDATE_ROUNDS = 4  # The next update takes up the moves that remain.
_REFIT_ROUND = 2  # Most moves come before it, so the models are fitted again there.
# The gain that a move needs, in expected splits. It rises with each nearby move, to end cycles.
_MIN_GAIN, _MIN_GAIN_STEP, _MAX_MIN_GAIN = 0.05, 0.1, 0.95
LENGTH_TOLERANCE = 2.0  # of the log-likelihood, between rounds


class FittedTree(NamedTuple):
    adjacency: np.ndarray
    edges: PreorderEdges
    lengths: np.ndarray


def search_tree(
    likelihood: PartitionedLikelihood,
    tree: FittedTree,
    distances: BmeSearch | None,
    start_nodes: np.ndarray | None = None,
) -> tuple[FittedTree, Placements]:
    """Return the tree, and the placements of all its subtrees. ``distances`` break ties.

    With ``start_nodes``, subtrees move only near those nodes and near earlier moves. The one full
    round then comes last, and only scores.
    """
    move_counts, is_active, full_round_count = np.zeros(len(tree.adjacency)), None, 0
    last_index = (_MAX_ROUNDS if start_nodes is None else _MAX_UPDATE_ROUNDS) - 1
    if start_nodes is not None:
        is_active, full_round_count = _select_nearby_nodes(tree, start_nodes), _MAX_FULL_ROUNDS - 1
    for round_index in range(last_index + 1):
        full_round_count += (is_full := is_active is None or round_index == last_index)
        sites, selected = count_edge_sites(likelihood, tree.edges), None if is_full else is_active
        placements = _score_subtrees(likelihood, tree, sites, distances, selected)
        heads = list_heads(tree.edges)
        min_gain = (_MIN_GAIN + _MIN_GAIN_STEP * move_counts[heads]).clip(max=_MAX_MIN_GAIN)
        moves = choose_moves(restrict_placements(placements, sites > 0), min_gain)
        is_last = round_index == last_index or full_round_count == _MAX_FULL_ROUNDS
        if is_last or (is_full and not len(moves)):
            break
        if not len(moves):
            is_active = None
            continue
        tree, changed_nodes = _apply_placements(tree, placements, moves)
        lengths, _ = fit_parameters(
            likelihood,
            tree.edges,
            tree.lengths,
            LENGTH_TOLERANCE,
            fits_models=round_index == _REFIT_ROUND and start_nodes is None,
        )
        tree = tree._replace(lengths=lengths)
        move_counts[changed_nodes] += 1
        pruned_nodes = heads[placements.candidates.pruned[moves]]
        is_active = _select_nearby_nodes(tree, np.r_[changed_nodes, pruned_nodes])
    return tree, placements


def find_pending_edges(tree: FittedTree, placements: Placements) -> np.ndarray:
    """Return a mask of the edges whose subtrees would move in one more round."""
    moves = choose_moves(placements, np.full(2 * len(tree.lengths), _MIN_GAIN))
    return np.isin(np.arange(len(tree.lengths)), placements.candidates.pruned[moves] >> 1)


def _select_nearby_nodes(tree: FittedTree, nodes: np.ndarray) -> np.ndarray:
    """Return a mask of ``nodes`` and their neighbours."""
    is_selected = np.zeros(len(tree.adjacency) + 1, bool)  # The last entry absorbs slots of -1.
    is_selected[nodes] = is_selected[tree.adjacency[nodes]] = True
    return is_selected


def _score_subtrees(
    likelihood: PartitionedLikelihood,
    tree: FittedTree,
    sites: np.ndarray,
    distances: BmeSearch | None,
    is_active: np.ndarray | None,
) -> Placements:
    """Place the subtrees that are attached at the active internal nodes, by default all."""
    heads = list_heads(tree.edges)
    is_pruned = heads >= len(likelihood.site_counts)
    pruned = np.flatnonzero(is_pruned if is_active is None else is_pruned & is_active[heads])
    directed = build_directed_tree(tree.edges, tree.lengths)
    placements = explore_placements(likelihood, directed, pruned, sites)
    if distances is None:
        return placements
    total_length = distances.score_tree(tree.adjacency).lengths.clip(0).sum()
    # The distances may be in other units than the branch lengths.
    return add_distance_prior(
        placements, distances.averages, sites @ tree.lengths / (total_length or 1)
    )


def _apply_placements(
    tree: FittedTree, placements: Placements, moves: np.ndarray
) -> tuple[FittedTree, list[int]]:
    """Apply the moves that share no edge with an earlier one. Also return the nodes they pass."""
    candidates, heads = placements.candidates, list_heads(tree.edges)
    length_by_ends = dict(zip(_list_ends(tree.edges), tree.lengths.tolist(), strict=True))
    used_edges: set[int] = set()
    applied, targets = [], np.zeros(len(heads), np.int64)
    for move in moves:
        pruned, far, path = candidates.pruned[move], candidates.far[move], [move]
        while candidates.parent[path[-1]] >= 0:
            path.append(candidates.parent[path[-1]])
        merged = candidates.side[path[-1]], candidates.far[path[-1]]
        path_edges = {edge >> 1 for edge in (pruned, *merged, *candidates.far[path])}
        if not used_edges.isdisjoint(path_edges):
            continue
        used_edges |= path_edges
        applied.append(pruned)
        targets[pruned], position = far >> 1, candidates.position[move]
        for first, second, length in (
            (pruned, pruned ^ 1, candidates.pendant[move]),
            (pruned, far, position),
            (pruned, far ^ 1, candidates.length[move] - position),
            (merged[0] ^ 1, merged[1] ^ 1, candidates.length[path[-1]]),
        ):
            length_by_ends[frozenset(heads[[first, second]].tolist())] = length
    adjacency = apply_moves(tree.adjacency, tree.edges, np.array(applied), targets)
    edges = build_edges(adjacency)
    lengths = np.array([length_by_ends[ends] for ends in _list_ends(edges)])
    changed_nodes = np.unique(heads.reshape(-1, 2)[list(used_edges)]).tolist()
    return FittedTree(adjacency, edges, lengths), changed_nodes


def _list_ends(edges: PreorderEdges) -> list[frozenset[int]]:
    return list(map(frozenset, list_heads(edges).reshape(-1, 2).tolist()))

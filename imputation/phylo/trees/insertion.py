"""Adapting a previous tree to a new set of taxa, and matching the edges of the two trees.

``sources`` gives each current taxon's index in the previous tree, or -1 for a taxon to insert.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from .search import BmeSearch
from .splits import compute_taxon_keys, match_hashes
from .spr import apply_moves
from .topology import PreorderEdges, find_pendant_edges

_MIN_RETAINED_TAXA, _MAX_ROUNDS = 4, 4


def insert_taxa(previous: np.ndarray, sources: np.ndarray, search: BmeSearch) -> np.ndarray:
    """Return the adjacency table ``previous``, pruned to ``sources`` and with the other taxa added.

    Each starts beside its nearest taxon, and moves to the edge that minimises the tree's length.
    The topology of the retained taxa, of which there must be 3 or more, is unchanged.
    """
    adjacency, is_placed = _prune_taxa(previous, sources), sources >= 0
    inserted = np.flatnonzero(~is_placed)
    for node, taxon in enumerate(inserted, len(adjacency) - len(inserted)):
        nearest = np.where(is_placed, search.distance[taxon], np.inf).argmin()
        parent = adjacency[nearest, 0]
        adjacency[parent, adjacency[parent] == nearest] = node
        adjacency[node] = parent, nearest, taxon
        adjacency[[nearest, taxon], 0], is_placed[taxon] = node, True
    for _ in range(_MAX_ROUNDS if len(inserted) else 0):
        tree = search.score_tree(adjacency)
        targets, changes, is_gain = search.find_moves(tree, len(sources))
        moves = 2 * find_pendant_edges(tree.edges)[inserted] + (inserted > 0)
        if not len(moves := moves[is_gain[moves]]):
            break
        moves = moves[np.argsort(changes[moves], kind="stable")]
        adjacency = apply_moves(adjacency, tree.edges, moves, targets)
    return adjacency


def match_edges(previous: PreorderEdges, edges: PreorderEdges, sources: np.ndarray) -> np.ndarray:
    """Return each edge's index in ``previous``, by its split of the retained taxa.

    It is -1 for an edge that is new, or that an inserted or pruned taxon divides or merges.
    """
    retained = np.full((len(previous.node) + 3) // 2, -1)
    retained[sources[sources >= 0]] = sources[sources >= 0]
    return match_hashes(_hash_edges(previous, retained), _hash_edges(edges, sources))


def encode_tree(adjacency: np.ndarray, taxa: Sequence[str] | np.ndarray) -> xr.Dataset:
    """Return the variables with which a result saves a tree for the next update."""
    return xr.Dataset(
        {
            "saved_adjacency": (("saved_node", "saved_slot"), adjacency),
            "saved_taxon": ("saved_tip", np.asarray(taxa, object)),
        }
    )


def find_saved_taxa(saved: xr.Dataset, taxa: np.ndarray, is_new: np.ndarray) -> np.ndarray | None:
    """Return the ``sources`` of ``taxa`` in the saved tree, or None if it has too few of them."""
    if "saved_taxon" not in saved:
        return None
    sources = pd.Index(saved["saved_taxon"].values.tolist()).get_indexer(pd.Index(taxa))
    sources[is_new] = -1
    retained_count = np.count_nonzero(sources >= 0)
    return sources if retained_count >= max(len(taxa) / 2, _MIN_RETAINED_TAXA) else None


def _prune_taxa(previous: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return a table for all current taxa, in which the last internal nodes are unused."""
    previous, taxon_count = previous.copy(), len(sources)
    previous_count, retained = len(previous) // 2 + 1, np.flatnonzero(sources >= 0)
    is_internal = np.arange(len(previous)) >= previous_count
    for taxon in np.setdiff1d(np.arange(previous_count), sources):
        node = previous[taxon, 0]
        first, second = previous[node, previous[node] != taxon]
        previous[first, previous[first] == node] = second
        previous[second, previous[second] == node] = first
        is_internal[node] = False
    old_nodes = np.r_[sources[retained], np.flatnonzero(is_internal)]
    new_nodes = np.r_[retained, taxon_count + np.arange(len(retained) - 2)]
    new_index = np.full(len(previous) + 1, -1)  # The last entry maps the unused slots.
    new_index[old_nodes] = new_nodes
    adjacency = np.full((2 * taxon_count - 2, 3), -1)
    adjacency[new_nodes] = new_index[previous[old_nodes]]
    return adjacency


def _hash_edges(edges: PreorderEdges, labels: np.ndarray) -> np.ndarray:
    """Hash each edge's split of the taxa whose label is not -1. One with an empty side gives 0."""
    keys = np.zeros(len(edges.node) + 1, np.uint64)
    keys[: len(labels)] = compute_taxon_keys(labels)
    totals = keys[np.r_[0, edges.node]].cumsum()
    below = totals[np.arange(len(edges.node)) + edges.size] - totals[:-1]
    return np.minimum(below, totals[-1] - below)

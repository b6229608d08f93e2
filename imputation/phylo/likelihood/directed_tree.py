"""A tree as directed edges, and the placements to which its subtrees can move.

As in ``trees.spr``, a directed edge stands for the subtree behind it: ``2 * edge`` points down,
and ``2 * edge + 1`` points up.
"""

from typing import NamedTuple

import numpy as np

from ..trees.topology import PreorderEdges, list_edge_inputs


class DirectedTree(NamedTuple):
    inputs: np.ndarray  # from ``list_edge_inputs``
    order: np.ndarray  # every directed edge after its inputs
    lengths: np.ndarray  # by undirected edge


class Candidates(NamedTuple):
    """Placements of pruned subtrees. Those of one subtree are adjacent, each after its parent.

    The path to a target edge crosses the parent's target, and then a node. A placement without a
    parent is on the edge that pruning merges from ``side`` and ``far``.
    """

    pruned: np.ndarray  # a directed edge, as are ``side`` and ``far``
    parent: np.ndarray  # -1 for none
    side: np.ndarray  # the third edge at that node, pointing toward it
    far: np.ndarray  # the target edge, pointing toward that node
    length: np.ndarray  # of the target edge
    position: np.ndarray  # of the attachment, as a distance from that node
    pendant: np.ndarray  # the length of the pruned subtree's edge
    is_scored: np.ndarray  # If not, it is only on the path to others.

    def select(self, indices: np.ndarray) -> "Candidates":
        """Return the candidates at ``indices``, which must include their parents."""
        new_index = np.full(len(self.parent) + 1, -1)
        new_index[indices] = np.arange(len(indices))
        selected = Candidates(*(field[indices] for field in self))
        return selected._replace(parent=new_index[selected.parent])


NO_CANDIDATES = Candidates(*(np.empty(0, dtype) for dtype in [int] * 4 + [float] * 3 + [bool]))


def build_directed_tree(edges: PreorderEdges, lengths: np.ndarray) -> DirectedTree:
    downward = 2 * np.arange(len(edges.node))
    return DirectedTree(list_edge_inputs(edges), np.r_[downward[::-1] + 1, downward], lengths)


def list_heads(edges: PreorderEdges) -> np.ndarray:
    """Return the node at which each directed edge ends."""
    return np.c_[edges.node, np.r_[0, edges.node[edges.parent[1:]]]].ravel()


def sum_taxa_behind(edges: PreorderEdges, values: np.ndarray) -> np.ndarray:
    """Return directed edges x genes: the sums of taxa x genes ``values`` over each subtree."""
    at_tips = np.zeros((len(edges.node) + 1, values.shape[1]))
    at_tips[1:][edges.size == 1] = values[edges.node[edges.size == 1]]
    totals = at_tips.cumsum(axis=0)
    below = totals[np.arange(len(edges.node)) + edges.size] - totals[:-1]
    return np.stack([values.sum(axis=0) - below, below], axis=1).reshape(-1, values.shape[1])

"""The species tree with the least balanced length, summed over its restrictions to the genes.

Scoring each gene on its own taxa removes the bias of missing taxa (Morel and others 2023).
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ...execution import SERIAL, Runner
from ...kernels.jit import kernel
from ..trees.spr import apply_moves
from ..trees.topology import PreorderEdges, build_edges
from .forest import Forest, compute_gene_distances, get_node_genes
from .induced import MoveTable, add_move_changes, list_moves

SPR_RADIUS = 6
_CELLS_PER_TASK, _MAX_TASKS = 10_000_000, 8
_TOLERANCE = 1e-10  # of the total length


@dataclass(frozen=True)
class Objective:
    """The genes' lengths under the branch ``weights``, plus that under the complete ``guide``."""

    forest: Forest
    weights: np.ndarray  # for each node
    guide: np.ndarray

    def score_moves(
        self, edges: PreorderEdges, max_radius: int, runner: Runner
    ) -> tuple[float, MoveTable, np.ndarray]:
        """Return the tree's length, its SPR moves, and their changes in length."""
        genes = np.unique(get_node_genes(self.forest)[self.weights > 0])
        task_count = min(len(genes) * self.guide.size // _CELLS_PER_TASK + 1, _MAX_TASKS)
        subsets = [genes[start::task_count] for start in range(task_count)]
        moves = list_moves(edges, max_radius)
        task = partial(sum_move_changes, self.forest, self.weights, edges, moves)
        sums = np.sum((runner if task_count > 1 else SERIAL).map("genes", task, subsets), axis=0)
        buffer = np.empty(len(edges.node) ** 2 + 3 * len(moves.pruned))
        taxa = np.arange(len(self.guide))
        sums[-1] += add_move_changes(edges, moves, taxa, self.guide, buffer, sums[:-1])
        return sums[-1], moves, sums[:-1]


@kernel
def sum_move_changes(
    forest: Forest, weights: np.ndarray, edges: PreorderEdges, moves: MoveTable, genes: np.ndarray
) -> np.ndarray:
    """Return each move's change in length and then the length, summed over ``genes``."""
    sums = np.zeros(len(moves.pruned) + 1)
    buffer = np.empty(len(edges.node) ** 2 + 3 * len(moves.pruned))
    for gene in genes:
        taxa, distance = compute_gene_distances(forest, weights, gene)
        if len(taxa) > 3:
            sums[-1] += add_move_changes(edges, moves, taxa, distance, buffer, sums[:-1])
    return sums


def search_species_tree(
    objective: Objective, adjacency: np.ndarray, max_radius: int, runner: Runner = SERIAL
) -> tuple[np.ndarray, float]:
    """Return a tree on 4 or more taxa that no move in ``max_radius`` shortens, and its length."""
    edges = build_edges(adjacency)
    length, moves, changes = objective.score_moves(edges, max_radius, runner)
    while True:
        rows = np.flatnonzero(changes < -_TOLERANCE * length)
        rows = rows[np.argsort(changes[rows], kind="stable")]
        rows = rows[np.sort(np.unique(moves.pruned[rows], return_index=True)[1])]
        targets = np.zeros(2 * len(edges.node), np.int64)
        targets[moves.pruned[rows]] = moves.target[rows] >> 1
        while len(rows):
            moved = apply_moves(adjacency, edges, moves.pruned[rows], targets)
            scores = objective.score_moves(moved_edges := build_edges(moved), max_radius, runner)
            if scores[0] < length:
                break
            rows = rows[: len(rows) // 4 or len(rows) > 1]  # Together, their gains cancelled.
        else:
            return adjacency, length
        adjacency, edges, (length, moves, changes) = moved, moved_edges, scores

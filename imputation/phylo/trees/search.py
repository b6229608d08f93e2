"""The search for the shortest tree under balanced minimum evolution (BME)."""

from typing import NamedTuple

import numpy as np

from .balanced import compute_branch_lengths, fill_averages
from .greedy import build_greedy_tree
from .spr import apply_moves, find_best_moves
from .topology import PreorderEdges, build_edges

# Most improving moves cross few nodes, and scoring only those is up to 10 times as fast.
LOCAL_SPR_RADIUS = 6
_MAX_TAXA_SINGLE_SPR, _MAX_TAXA_SINGLE_NNI = 300, 1_000  # Above, a round applies several moves.
_MAX_TAXA_FLOAT64 = 4_000  # Above, the averages take gigabytes, which float32 halves.


class ScoredTree(NamedTuple):
    adjacency: np.ndarray
    edges: PreorderEdges
    lengths: np.ndarray
    total_length: float


def search_bme_tree(distance: np.ndarray) -> ScoredTree:
    """Return a tree on 3 or more taxa that no NNI or SPR move shortens. It is deterministic.

    The search applies the best move first, as FastME does, and so finds FastME's tree. Iterated
    local search follows, with more perturbations for a smaller tree.
    """
    taxon_count, search, rng = len(distance), BmeSearch(distance), np.random.default_rng(0)
    gain_fraction = 1 if taxon_count <= _MAX_TAXA_SINGLE_SPR else 0.75
    start = search.build_start_tree(1 if taxon_count <= _MAX_TAXA_SINGLE_NNI else gain_fraction)
    best = search.run_spr(start, taxon_count, gain_fraction)
    for _ in range(np.clip(300_000 // taxon_count**2, 1, 12)):
        candidate = search.run_spr(search.perturb_tree(best.adjacency, rng), LOCAL_SPR_RADIUS)
        if candidate.total_length < best.total_length * (1 - 1e-12):
            best = candidate
    return search.run_spr(best.adjacency, taxon_count)


def search_local_optimum(distance: np.ndarray, start: ScoredTree | None = None) -> ScoredTree:
    """Return a tree that no move shortens, applying all compatible moves in each round."""
    search = BmeSearch(distance)
    adjacency = search.build_start_tree() if start is None else start.adjacency
    return search.run_spr(search.run_spr(adjacency, LOCAL_SPR_RADIUS).adjacency, len(distance))


class BmeSearch:
    """A distance matrix, and the balanced averages of the tree that was scored last."""

    def __init__(self, distance: np.ndarray, copy: bool | None = None) -> None:
        dtype = np.float64 if len(distance) <= _MAX_TAXA_FLOAT64 else np.float32
        self.distance = np.array(distance, dtype, order="C", copy=copy)
        self.averages = np.empty((2 * len(distance) - 3,) * 2, dtype)

    def score_tree(self, adjacency: np.ndarray) -> ScoredTree:
        edges = build_edges(adjacency)
        fill_averages(self.distance, edges, self.averages)
        lengths = compute_branch_lengths(edges, self.averages)
        return ScoredTree(adjacency, edges, lengths, lengths.sum())

    def build_start_tree(self, gain_fraction: float = 0) -> np.ndarray:
        return self.run_spr(build_greedy_tree(self.distance), 1, gain_fraction).adjacency

    def find_moves(self, tree: ScoredTree, spr_radius: int) -> tuple[np.ndarray, ...]:
        """Return ``find_best_moves`` for the last scored tree, and which gains exceed rounding."""
        targets, changes = find_best_moves(tree.edges, self.averages, spr_radius)
        rounding_error = 8 * np.finfo(self.averages.dtype).eps * self.averages.diagonal().max()
        return targets, changes, changes < -max(rounding_error, 1e-12 * tree.total_length)

    def run_spr(self, start: np.ndarray, spr_radius: int, gain_fraction: float = 0) -> ScoredTree:
        """In each O(taxa^2) round, apply all moves with ``gain_fraction`` of the best gain."""
        tree = self.score_tree(start)
        while True:
            targets, changes, is_gain = self.find_moves(tree, spr_radius)
            moves = np.flatnonzero(is_gain & (changes <= gain_fraction * changes.min(initial=0)))
            moves = moves[np.argsort(changes[moves], kind="stable")]
            while len(moves):
                moved = self.score_tree(apply_moves(tree.adjacency, tree.edges, moves, targets))
                if moved.total_length < tree.total_length:
                    break
                moves = moves[: len(moves) // 2]  # Applied together, their gains cancelled.
            else:
                return tree
            tree = moved

    def perturb_tree(self, adjacency: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Apply random moves, favouring those that change the tree length least."""
        for _ in range(3):
            edges = self.score_tree(adjacency).edges
            targets, changes = find_best_moves(edges, self.averages, LOCAL_SPR_RADIUS)
            moves = np.flatnonzero(targets >= 0)
            costs = np.abs(changes[moves]) * rng.exponential(size=len(moves)) ** 2
            moves = moves[np.argsort(costs, kind="stable")[: len(moves) // 3]]
            adjacency = apply_moves(adjacency, edges, moves, targets)
        return adjacency

"""The frequency of a tree's splits in the trees of random distance matrices."""

from typing import Protocol

import numpy as np

from ...execution import report_progress
from .search import LOCAL_SPR_RADIUS, BmeSearch
from .topology import build_edges, compute_internal_splits, count_edges_between, find_pendant_edges

_MIN_RELATIVE_LENGTH = 1e-5  # of the longest branch


class MatrixSampler(Protocol):
    def draw_matrix(self, rng: np.random.Generator, out: np.ndarray) -> None: ...


def count_splits(
    adjacency: np.ndarray,
    sampler: MatrixSampler,
    is_resampled: bool,
    draw_count: int,
    seed: list[int],
    task_index: int,
) -> np.ndarray:
    """Return each internal split's frequency over the draws, and then each taxon's mean shift.

    The search starts from a new tree if the sites are resampled, and otherwise from ``adjacency``.
    """
    rng, edges = np.random.default_rng([*seed, task_index]), build_edges(adjacency)
    pendant, splits = find_pendant_edges(edges), compute_internal_splits(edges).values()
    taxon_moves = 2 * pendant + (pendant > 0)  # the directed edges that prune a single taxon
    search = BmeSearch(np.broadcast_to(0.0, (len(pendant),) * 2), copy=True)
    split_counts, shift = np.zeros(len(splits)), np.zeros(len(pendant))
    for draw in range(draw_count):
        sampler.draw_matrix(rng, search.distance)
        targets, _, is_gain = search.find_moves(search.score_tree(adjacency), 2 * LOCAL_SPR_RADIUS)
        targets = np.where(is_gain[taxon_moves], targets[taxon_moves], pendant)
        shift += count_edges_between(edges, pendant, targets)
        if is_resampled:
            tree = search.run_spr(search.build_start_tree(), len(pendant))
            # Among identical sequences, every search creates the same zero-length branches.
            min_length = _MIN_RELATIVE_LENGTH * tree.lengths.max()
        else:
            tree, min_length = search.run_spr(adjacency, LOCAL_SPR_RADIUS), -np.inf
        drawn = compute_internal_splits(tree.edges)
        resolved = {split for edge, split in drawn.items() if tree.lengths[edge] > min_length}
        split_counts += [split in resolved for split in splits]
        report_progress((draw + 1) / (draw_count + 1))
    return np.r_[split_counts, shift] / draw_count

"""One distance matrix from genes that each cover a subset of the taxa.

A gene's matrix is modelled as its rate times the shared tree's path lengths, plus residuals.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ...execution import Runner
from ...kernels.jit import kernel
from ..trees.search import LOCAL_SPR_RADIUS, BmeSearch, ScoredTree, search_local_optimum
from ..trees.topology import compute_path_lengths, find_pendant_edges
from .genes import GeneDistanceCache
from .interpolation import add_interpolated, list_mean_updates

MAX_TAXA_ALL_ROUNDS = 500  # Above this, the tree searches dominate, so there are fewer rounds.
_MAX_AVERAGED_ROUNDS = 16
# Values imputed from the tree slow its convergence, so steps are over-relaxed. 2 would oscillate.
_RELAXATION_FACTOR = 1.8
_TOLERANCE = 2e-4  # Many genes converge to this relative change. With few, the tree keeps cycling.
_GLOBAL_SEARCH_INTERVAL = 4  # in rounds; the others search only ``LOCAL_SPR_RADIUS``
_CELLS_PER_TASK, _MAX_TASKS = 2_000_000, 8


class AveragedGenes(NamedTuple):
    distance: np.ndarray  # per site of all genes: converged, or else the mean of the last rounds
    weights: np.ndarray  # each gene's substitutions per unit of distance
    adjacency: np.ndarray  # of the last round's tree


def average_observed_genes(
    genes: GeneDistanceCache, guide: np.ndarray, runner: Runner, round_count: int = 3
) -> np.ndarray:
    """Average each pair over the genes that observe it, correcting for their rates.

    Rates are relative to ``guide``, whose value stays where it is NaN or no gene has the pair.
    """
    for _ in range(round_count):
        changes, expected = _sum_tasks("rates", partial(_sum_changes, genes, guide), genes, runner)
        with np.errstate(invalid="ignore", divide="ignore"):
            guide = np.where((expected > 0) & ~np.isnan(guide), changes / expected, guide)
    return guide


def average_completed_genes(
    genes: GeneDistanceCache,
    distance: np.ndarray,
    runner: Runner,
    round_count: int = 48,
    start: np.ndarray | None = None,
) -> AveragedGenes:
    """Impute each gene on the shared tree, average the genes, rebuild the tree, and repeat.

    ``start`` is the adjacency table of the first tree, if ``distance`` is nearly converged. Fewer
    rounds then follow.
    """
    if len(distance) > MAX_TAXA_ALL_ROUNDS:
        round_count = max(round_count // 4, 3)
    averaged_count = min(2 * round_count // 3, _MAX_AVERAGED_ROUNDS)
    if start is None:
        tree = search_local_optimum(distance)
    else:
        tree = BmeSearch(distance).run_spr(start, LOCAL_SPR_RADIUS)
        round_count = averaged_count = averaged_count // 2
    distance = np.array(distance, float, order="C")
    estimate, mean = np.zeros_like(distance), np.zeros_like(distance)
    for remaining_count in reversed(range(round_count)):
        paths = compute_path_lengths(tree.edges, tree.lengths.clip(0))
        sums = _sum_tasks("genes", partial(_sum_residuals, genes, tree, paths), genes, runner)
        weights, (site_count,), residuals = _split_sums(sums, len(paths))
        if not weights.any():
            return AveragedGenes(distance, weights, tree.adjacency)
        rate = weights.sum() / site_count
        if _update_matrices(distance, estimate, paths, rate, residuals, site_count) < _TOLERANCE:
            return AveragedGenes(_make_distance_matrix(estimate), weights, tree.adjacency)
        if remaining_count < averaged_count:
            mean += estimate
        if remaining_count % _GLOBAL_SEARCH_INTERVAL:
            tree = BmeSearch(distance).run_spr(tree.adjacency, LOCAL_SPR_RADIUS)
        elif remaining_count:
            tree = search_local_optimum(distance, tree)
    return AveragedGenes(_make_distance_matrix(mean / averaged_count), weights, tree.adjacency)


@kernel
def _update_matrices(
    distance: np.ndarray,
    estimate: np.ndarray,
    paths: np.ndarray,
    rate: float,
    residuals: np.ndarray,
    site_count: float,
) -> float:
    """Set the lower triangle of ``estimate``, and the over-relaxed ``distance`` of the next round.

    Return the norm of the change in ``distance``, relative to its own.
    """
    squared_change = squared_norm = 0.0
    for i in range(len(paths)):
        for j in range(i):
            residual = (residuals[i, j] - (residuals[i, i] + residuals[j, j]) / 2) / site_count
            value = max(rate * paths[i, j] + _RELAXATION_FACTOR * residual, 0)
            squared_change += (value - distance[i, j]) ** 2
            squared_norm += value**2
            distance[i, j] = distance[j, i] = value
            estimate[i, j] = rate * paths[i, j] + residual
    return np.sqrt(squared_change / squared_norm)


def _make_distance_matrix(lower_triangle: np.ndarray) -> np.ndarray:
    return (lower_triangle + lower_triangle.T).clip(0)


def _sum_tasks(
    name: str, task: Callable[[range], np.ndarray], genes: GeneDistanceCache, runner: Runner
) -> np.ndarray:
    """Each task sums a subset of the genes, so that memory does not grow with the gene count."""
    cell_count = len(genes) * len(genes.states) ** 2
    task_count = min(cell_count // _CELLS_PER_TASK + 1, _MAX_TASKS, len(genes))
    subsets = [range(start, len(genes), task_count) for start in range(task_count)]
    return reduce(np.add, runner.map(name, task, subsets))


def _sum_changes(genes: GeneDistanceCache, guide: np.ndarray, indices: range) -> np.ndarray:
    """Return each pair's substitutions, and those expected per unit of ``guide`` on its sites."""
    sums = np.zeros((2, *guide.shape))
    for gene in filter(None, map(genes.__getitem__, indices)):
        _add_changes(sums, gene.distance, gene.sites, guide, gene.taxa)
    return sums


@kernel
def _add_changes(
    sums: np.ndarray, distance: np.ndarray, sites: np.ndarray, guide: np.ndarray, taxa: np.ndarray
) -> None:
    changes = expected_changes = 0.0
    for i in range(len(taxa)):
        for j in range(len(taxa)):
            expected = guide[taxa[i], taxa[j]]
            if not np.isnan(expected):
                changes += sites[i, j] * distance[i, j]
                expected_changes += sites[i, j] * expected
    rate = changes / max(expected_changes, 1e-300)
    for i in range(len(taxa)):
        for j in range(len(taxa)):
            sums[0, taxa[i], taxa[j]] += sites[i, j] * distance[i, j]
            sums[1, taxa[i], taxa[j]] += sites[i, j] * rate


def _sum_residuals(
    genes: GeneDistanceCache, tree: ScoredTree, paths: np.ndarray, indices: range
) -> np.ndarray:
    """Concatenate each gene's weight, their site count, and their residual substitutions."""
    edges, lengths = tree.edges, tree.lengths.clip(0)
    pendant = find_pendant_edges(edges)
    typical_length = np.sqrt(lengths).mean() ** 2 + 1e-12
    lengths += 0.1 * typical_length
    lengths[pendant] += 0.5 * typical_length
    out = np.zeros(len(genes) + 1 + paths.size)
    weights, site_count, sums = _split_sums(out, len(paths))
    for index in indices:
        if (gene := genes[index]) is None:
            continue
        rate, residuals = _fit_rate(gene.distance, gene.sites, paths, gene.taxa)
        if np.isfinite(rate):
            # A partial sequence is as noisy as a full one on a longer pendant edge.
            noise = lengths[pendant[gene.taxa]] * (1 / gene.reliability - 1 + 1e-6)
            updates = list_mean_updates(edges, lengths, noise, gene.taxa)
            add_interpolated(sums, gene.length, updates, gene.taxa, residuals)
            weights[index] = gene.length * rate
            site_count += gene.length
    return out


def _split_sums(sums: np.ndarray, taxon_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return views of the parts of a result of ``_sum_residuals``."""
    start = len(sums) - taxon_count**2
    return sums[: start - 1], sums[start - 1 : start], sums[start:].reshape(taxon_count, -1)


@kernel
def _fit_rate(
    distance: np.ndarray, sites: np.ndarray, paths: np.ndarray, taxa: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return a gene's rate relative to the tree's ``paths``, and its residuals at that rate."""
    residuals, changes, expected_changes = np.empty_like(distance), 0.0, 0.0
    for i in range(len(taxa)):
        for j in range(len(taxa)):
            residuals[i, j] = paths[taxa[i], taxa[j]]
        for j in range(len(taxa)):
            changes += sites[i, j] * distance[i, j]
            expected_changes += sites[i, j] * residuals[i, j]
    rate = changes / expected_changes
    for i in range(len(taxa)):
        for j in range(len(taxa)):
            residuals[i, j] = distance[i, j] - np.float32(rate) * residuals[i, j]
    return rate, residuals

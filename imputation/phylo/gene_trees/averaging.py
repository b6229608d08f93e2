"""Mean distance matrices over the genes that have both taxa of each pair."""

import numpy as np

from ...kernels.jit import kernel
from ..trees.topology import PreorderEdges, compute_path_lengths
from .forest import Forest, compute_gene_distances
from .induced import restrict_tree


def average_internode_distances(
    forest: Forest, taxon_count: int, weights: np.ndarray | float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's mean sum of branch ``weights``, or NaN, and its number of genes."""
    lengths = weights * (forest.split_size > 0).astype(float)
    sums, counts = _sum_distances(forest, lengths, np.zeros((taxon_count, taxon_count)))
    with np.errstate(invalid="ignore"):
        return sums / counts, counts


def average_path_lengths(forest: Forest, taxon_count: int, round_count: int = 4) -> np.ndarray:
    """Return each pair's mean path length, or NaN, after dividing each gene's by its rate."""
    lengths, mean = (
        np.nan_to_num(forest.length) * (forest.split_size > 0),
        np.ones((taxon_count,) * 2),
    )
    for _ in range(round_count):
        sums, counts = _sum_distances(forest, lengths, mean)
        with np.errstate(invalid="ignore"):
            mean = sums / counts
    return mean


@kernel
def _sum_distances(
    forest: Forest, lengths: np.ndarray, reference: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sum the genes' distances, each scaled to the total of ``reference`` unless that is 0."""
    sums, counts = np.zeros(reference.shape), np.zeros(reference.shape, np.int32)
    for gene in range(len(forest.starts) - 1):
        taxa, distance = compute_gene_distances(forest, lengths, gene)
        total, expected = 0.0, 0.0
        for i in range(len(taxa)):
            for j in range(i):
                total, expected = total + distance[i, j], expected + reference[taxa[i], taxa[j]]
        scale = expected / total if expected > 0 else 1.0
        for i in range(len(taxa) if total > 0 else 0):
            for j in range(len(taxa)):
                sums[taxa[i], taxa[j]] += scale * distance[i, j]
                counts[taxa[i], taxa[j]] += 1
    return sums, counts


@kernel
def sum_internode_residuals(forest: Forest, edges: PreorderEdges) -> np.ndarray:
    """Sum each gene's internode distances, less those of the tree restricted to its taxa."""
    taxon_count = (len(edges.node) + 3) // 2
    sums, lengths = np.zeros((taxon_count, taxon_count)), np.empty(len(forest.parent))
    for node in range(len(lengths)):
        lengths[node] = forest.split_size[node] > 0
    for gene in range(len(forest.starts) - 1):
        taxa, distance = compute_gene_distances(forest, lengths, gene)
        if len(taxa) > 3:
            restricted = restrict_tree(edges, taxa)[0]
            expected = compute_path_lengths(restricted, np.ones(len(restricted.node)))
            for i in range(len(taxa)):
                for j in range(len(taxa)):
                    sums[taxa[i], taxa[j]] += distance[i, j] - expected[i, j]
    return sums

"""Branch support from gene trees: stability under the missing taxa, and the bootstrap over genes.

Both functions return a value for each internal branch, in the order of ``compute_internal_splits``.
"""

from functools import partial

import numpy as np
import xarray as xr

from ...execution import Runner, limit_blas_threads
from ..distances.components import extract_submatrix
from ..trees.search import BmeSearch
from ..trees.topology import PreorderEdges, build_edges, compute_internal_splits, find_pendant_edges
from .concordance import count_concordant_genes
from .forest import Forest, build_forest, get_node_genes, select_genes
from .induced import MoveTable, list_moves
from .search import SPR_RADIUS, Objective, search_species_tree, sum_move_changes
from .species_tree import build_internode_term, compute_discordance
from .weights import compute_branch_weights

_DRAW_COUNT, _TIE_NOISE = 200, 1e-4
_PRIOR_COUNT = 0.15  # of genes that favour each of a branch's three resolutions
# The changes in length under a branch's two NNIs, for a gene that favours each resolution.
_PRIOR_CHANGES = np.array([[1, 1], [-1, 0], [0, -1]])


def estimate_gene_stability(
    result: xr.Dataset, taxon_indices: np.ndarray, adjacency: np.ndarray, seed: int
) -> list[np.ndarray]:
    """Return each branch's stability, and each taxon's mean shift over its tied positions.

    The genes that cannot decide a branch are drawn from those that can, by a Bayesian bootstrap.
    The stability is the fraction of draws in which neither NNI at the branch shortens the tree.
    """
    forest, edges = build_forest(result, taxon_indices), build_edges(adjacency)
    weights, internal = compute_branch_weights(forest), list(compute_internal_splits(edges))
    genes = np.unique(get_node_genes(forest)[weights > 0])
    moves = list_moves(edges, 1)
    rows = np.flatnonzero(moves.pruned == 2 * moves.entry + 3)  # Prune each edge's first child.
    rows = rows[np.argsort(moves.entry[rows], kind="stable")]
    moves = MoveTable(*(column[rows] for column in moves))
    changes = [sum_move_changes(forest, weights, edges, moves, x)[:-1] for x in genes[:, None]]
    by_branch = np.reshape(changes, (len(genes), len(internal), 2)).swapaxes(0, 1)
    decisive_counts = count_concordant_genes(forest, edges)[0, internal]
    gene_count = np.count_nonzero(result["coverage"].values[taxon_indices].any(axis=0))
    prior = _PRIOR_CHANGES * (weights[weights > 0].mean() / 2 if len(genes) else 1)
    rng, stability = np.random.default_rng([seed, 0]), np.ones(len(internal))
    for branch, missing_count in enumerate(gene_count - decisive_counts):
        if missing_count:
            observed = by_branch[branch][np.abs(by_branch[branch]).max(axis=1) > 1e-9]
            counts = np.r_[np.ones(len(observed)), np.full(3, _PRIOR_COUNT)]
            drawn = rng.multinomial(missing_count, rng.dirichlet(counts, _DRAW_COUNT))
            totals = observed.sum(axis=0) + np.einsum("dg,gk", drawn, np.r_[observed, prior])
            stability[branch] = np.mean(totals.min(axis=1) > 0)
    return [stability, _average_tied_shifts(forest, weights, edges, genes)]


def _average_tied_shifts(
    forest: Forest, weights: np.ndarray, edges: PreorderEdges, genes: np.ndarray
) -> np.ndarray:
    """Return each taxon's mean distance, in nodes, to the positions that fit the genes as well."""
    moves, pendant = list_moves(edges, SPR_RADIUS), find_pendant_edges(edges)
    sums = sum_move_changes(forest, weights, edges, moves, genes)
    is_tied = np.abs(sums[:-1]) <= 1e-12 * sums[-1]
    count_moves = partial(np.bincount, moves.pruned[is_tied], minlength=2 * len(edges.node))
    return (count_moves(moves.radius[is_tied]) / (count_moves() + 1))[2 * pendant + (pendant > 0)]


def bootstrap_genes(
    result: xr.Dataset,
    taxon_indices: np.ndarray,
    adjacency: np.ndarray,
    replicates: int,
    seed: int,
    runner: Runner,
) -> np.ndarray:
    """Return each branch's frequency in the species trees of ``replicates`` gene samples."""
    forest = build_forest(result, taxon_indices)
    distance = extract_submatrix(result["distance"].values, taxon_indices)
    discordance = compute_discordance(forest, adjacency)
    task = partial(_run_replicate, forest, distance, discordance, adjacency, seed)
    with limit_blas_threads():
        return np.mean(runner.map("bootstrap", task, range(replicates)), axis=0)


def _run_replicate(
    forest: Forest,
    distance: np.ndarray,
    discordance: float,
    adjacency: np.ndarray,
    seed: int,
    replicate: int,
) -> np.ndarray:
    """The start is perturbed and ties are random, so that an undecided branch has low support."""
    rng, gene_count = np.random.default_rng([seed, 1, replicate]), len(forest.starts) - 1
    sample = select_genes(forest, rng.integers(gene_count, size=gene_count))
    guide = build_internode_term(sample, distance, discordance)
    noise = np.triu(rng.random(distance.shape), 1) * _TIE_NOISE
    objective = Objective(sample, compute_branch_weights(sample), guide + noise + noise.T)
    start = BmeSearch(distance).perturb_tree(adjacency, rng)
    tree = search_species_tree(objective, start, SPR_RADIUS)[0]
    splits = set(compute_internal_splits(build_edges(tree)).values())
    return np.array([x in splits for x in compute_internal_splits(build_edges(adjacency)).values()])

"""Branch support: stability under the missing data, and the bootstrap over sites."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ..adapters import make_type_error
from ..errors import InputError
from ..execution import SERIAL, Runner, limit_blas_threads
from ..flat_tree import FlatTree
from .alignments.gene_averaging import MAX_TAXA_ALL_ROUNDS
from .distances.changes import is_reused
from .distances.components import extract_submatrix
from .distances.intervals import STABILITY_SCALE, IntervalSampler
from .gene_trees.resampling import bootstrap_genes, estimate_gene_stability
from .likelihood.bootstrap import bootstrap_likelihood
from .likelihood.refine import RefinedTree
from .local_stability import update_stability
from .resampling import SiteResampler
from .trees.branches import build_branch_dataset, get_sharded_stability, match_tree
from .trees.score import TreeLike
from .trees.search import BmeSearch
from .trees.sharded_trees import is_sharded
from .trees.splits import compute_node_splits
from .trees.stability import MatrixSampler, count_splits
from .trees.topology import (
    as_adjacency,
    build_edges,
    compute_internal_splits,
)

if TYPE_CHECKING:
    from skbio import TreeNode

_TASK_COUNT, _INTERVAL_DRAWS, _SITE_DRAWS, _LARGE_TREE_SITE_DRAWS = 4, 40, 20, 12
_MAX_TAXA_PARALLEL = 2_000  # Above, one task makes half the draws, to fit in memory.


def branch_stability(
    result: xr.Dataset,
    tree: "TreeLike | RefinedTree",
    *,
    previous: xr.Dataset | xr.DataTree | None = None,
    seed: int = 0,
    runner: Runner = SERIAL,
) -> xr.Dataset:
    """Estimate the probability that each internal branch is in the tree of the complete data.

    The missing data are sampled, and the tree is searched again. Unlike bootstrap support, the
    stability is 1 wherever nothing is missing.

    Parameters
    ----------
    result
        From any of the ``impute_*`` functions of distances, with the method ``auto``.
    tree
        A binary scikit-bio or DendroPy tree, as from ``build_tree``, which is judged by minimum
        evolution. The result of ``refine_tree`` gives its own ``branches``, judged by likelihood.
        A result of ``impute_pairs`` has the stability of its own trees only, however rooted.
    previous
        An earlier result of this function, or its store. If ``result`` is an update of a distance
        matrix, only the branches near those that changed are estimated again.
    seed, runner
        The random seed, and the executor of parallel tasks.

    Returns
    -------
    xarray.Dataset
        For each branch, ``stability``, ``length`` and the taxa on its smaller ``side``. For each
        taxon, ``shift``: the mean number of nodes across which a draw moves it. A result of
        ``impute_pairs`` adds the ``node`` below each branch, as an index in ``tree.preorder()``,
        and has no ``side`` above 20,000 taxa.

    Examples
    --------
    >>> from gapmend.imputation import build_tree, impute_distances, simulate_supermatrix
    >>> result = impute_distances(simulate_supermatrix(5).distance)
    >>> branch_stability(result, build_tree(result))["stability"].values
    array([1., 1.])
    """
    if isinstance(tree, RefinedTree):
        return tree.branches
    if isinstance(result, xr.Dataset) and is_sharded(result):
        return get_sharded_stability(result, tree)
    _check_result(result, "lower", "branch_stability requires the intervals of the method auto")
    tree, taxon_indices = match_tree(result, tree)
    taxa = result["taxon"].values[taxon_indices].tolist()
    if len(taxa) < 4:
        empty = dict.fromkeys(["stability", "length"], ("branch", np.empty(0)))
        return xr.Dataset(empty, {"taxon": np.array(taxa, object)}).assign(
            side=(("branch", "taxon"), np.empty((0, len(taxa)), bool)),
            shift=("taxon", np.zeros(len(taxa))),
        )
    adjacency = as_adjacency(tree, taxa)
    scored = BmeSearch(extract_submatrix(result["distance"].values, taxon_indices)).score_tree(
        adjacency
    )
    stability, shift = _estimate_stability(result, taxon_indices, adjacency, previous, seed, runner)
    variables = {"stability": ("branch", stability), "shift": ("taxon", shift)}
    return build_branch_dataset(scored, taxa, variables)


def bootstrap(
    result: xr.Dataset,
    tree: "TreeLike | RefinedTree",
    replicates: int,
    *,
    seed: int = 0,
    runner: Runner = SERIAL,
) -> "TreeNode":
    """Compute bootstrap support, including the uncertainty from the missing data.

    Parameters
    ----------
    result
        From ``impute_alignment``, whose sites are resampled within each gene, or from
        ``impute_gene_trees``, whose genes are resampled.
    tree
        As for ``branch_stability``. Given the result of ``refine_tree``, each replicate is a
        likelihood search from that tree. Otherwise it is imputed, and its tree is built anew.
    replicates
        The number of resamples.
    seed, runner
        As for ``branch_stability``.

    Returns
    -------
    skbio.TreeNode
        A copy with the taxon names of ``result``. Internal nodes are named by support, in percent.

    Examples
    --------
    >>> from gapmend.imputation import build_tree, impute_alignment, simulate_supermatrix
    >>> result = impute_alignment(simulate_supermatrix(5).alignment)
    >>> [node.name for node in bootstrap(result, build_tree(result), 2).non_tips()]
    ['100', '100']
    """
    return add_support_labels(result, tree, replicates, seed, runner).to_nodes()


def add_support_labels(
    result: xr.Dataset, tree: "TreeLike | RefinedTree", replicates: int, seed: int, runner: Runner
) -> FlatTree:
    _check_result(result, "gene", "bootstrap requires an alignment or gene trees")
    if replicates < 1:
        raise InputError(f"replicates must be at least 1; got {replicates}")
    refined = tree if isinstance(tree, RefinedTree) else None
    tree, taxon_indices = match_tree(
        result, tree.flat_tree if isinstance(tree, RefinedTree) else tree
    )
    if len(taxa := result["taxon"].values[taxon_indices].tolist()) < 4:
        return tree
    adjacency = as_adjacency(tree, taxa)
    edges = build_edges(adjacency)
    if refined:
        edges, frequencies = bootstrap_likelihood(refined, replicates, seed, runner)
    elif "node_parent" in result:
        frequencies = bootstrap_genes(result, taxon_indices, adjacency, replicates, seed, runner)
    else:
        sampler = SiteResampler(result, taxon_indices, edges)
        task = partial(count_splits, adjacency, sampler, True, 1, [seed, 1])
        frequencies, _ = _average_tasks("bootstrap", task, replicates, len(taxa), runner)
    support = dict(zip(compute_internal_splits(edges).values(), frequencies, strict=True))
    for node, split in compute_node_splits(tree, taxa).items():
        tree.name[node] = f"{100 * support[split]:.0f}"
    return tree


def _check_result(result: xr.Dataset, variable: str, requirement: str) -> None:
    if not isinstance(result, xr.Dataset):
        raise make_type_error(result, "the Dataset of impute_distances or impute_alignment")
    if variable not in result:
        raise InputError(f"{requirement}; result has no variable {variable!r}")


def _estimate_stability(
    result: xr.Dataset,
    taxon_indices: np.ndarray,
    adjacency: np.ndarray,
    previous: xr.Dataset | xr.DataTree | None,
    seed: int,
    runner: Runner,
) -> list[np.ndarray]:
    if "node_parent" in result:
        return estimate_gene_stability(result, taxon_indices, adjacency, seed)
    taxon_count, edges, missing_fraction = len(taxon_indices), build_edges(adjacency), 0.0
    if result.attrs.get("gene_aware"):
        # A site is informative for a branch only if all the taxa around the branch have it.
        informative_fraction = result["coverage"].values[taxon_indices].mean(axis=0) ** 3
        missing_fraction = (1 - informative_fraction) @ result["weight"].values
    if missing_fraction:
        sampler: MatrixSampler = SiteResampler(result, taxon_indices, edges, missing_fraction)
        draw_count = _SITE_DRAWS if taxon_count <= MAX_TAXA_ALL_ROUNDS else _LARGE_TREE_SITE_DRAWS
    elif extract_submatrix(result["imputed"].values, taxon_indices).any():
        if isinstance(previous, xr.DataTree):
            previous = previous.children.get("branches", previous).to_dataset()
        if previous is not None and is_reused(result) and {"side", "stability"} <= {*previous}:
            return update_stability(result, taxon_indices, edges, previous, seed, runner)
        sampler = IntervalSampler.from_result(result, taxon_indices, edges, STABILITY_SCALE)
        draw_count = _INTERVAL_DRAWS
    else:
        return [np.ones(taxon_count - 3), np.zeros(taxon_count)]
    task_count = _TASK_COUNT if taxon_count <= _MAX_TAXA_PARALLEL else 1
    draw_count //= max(task_count, 2)
    task = partial(count_splits, adjacency, sampler, bool(missing_fraction), draw_count, [seed, 0])
    return _average_tasks("stability", task, task_count, taxon_count, runner)


def _average_tasks(
    name: str, task: Callable[[int], np.ndarray], task_count: int, taxon_count: int, runner: Runner
) -> list[np.ndarray]:
    with limit_blas_threads():
        means = np.mean(runner.map(name, task, range(task_count)), axis=0)
    return np.split(means.round(6), [-taxon_count])

"""The trees of a result and the analysis of their branches, on the whole and sharded paths."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from ....imputation.execution import Runner
from ....imputation.flat_tree import FlatTree
from ....imputation.phylo.likelihood.refine import RefinedTree
from ....imputation.phylo.support import branch_stability
from ....imputation.phylo.trees.branches import find_branch_nodes, list_internal_nodes
from ....imputation.phylo.trees.rooting import root_on_outgroup
from ....imputation.phylo.trees.sharded_trees import select_branch_variables, split_forest
from ...config import PhyloConfig
from ...reporting.phylo.branches import TreeBranches, summarise_branches
from ...reporting.phylo.gene_trees import summarise_concordance
from ...reporting.phylo.genes import rank_genes_to_sequence
from ...reporting.phylo.likelihood import summarise_likelihood
from ...reporting.results import JobResult
from .kinds import InputKind
from .trees import build_trees


class TreeAnalysis(NamedTuple):
    trees: list[FlatTree]  # largest first
    branches: JobResult
    likelihood: JobResult


def has_stability(config: PhyloConfig, kind: InputKind, taxon_count: int) -> bool:
    """Return whether the whole path estimates it for a minimum evolution tree."""
    return config.method == "auto" and taxon_count <= kind.max_full_search_taxa


def analyse_sharded_trees(distances: xr.Dataset, outgroup: set[str]) -> TreeAnalysis:
    """A sharded result has its trees and their stability already."""
    indices, trees, branch_sets = distances.indexes["taxon"].get_indexer([*outgroup]), [], []
    for unrooted in split_forest(distances):
        tree, labels = root_on_outgroup(*unrooted, indices)
        columns = select_branch_variables(distances, labels[nodes := list_internal_nodes(tree)])
        trees.append(tree)
        branch_sets.append(TreeBranches(nodes, columns))
    branches = summarise_branches(distances, trees, branch_sets, distances["shift"].values)
    return TreeAnalysis(trees, branches, JobResult())


def analyse_whole_trees(
    config: PhyloConfig,
    kind: InputKind,
    distances: xr.Dataset,
    alignment: xr.DataArray | None,
    outgroup: set[str],
    runner: Runner,
    previous: xr.DataTree | None,
) -> TreeAnalysis:
    trees, refined = build_trees(config, kind, distances, alignment, outgroup, runner, previous)
    datasets, result = _measure_branches(config, kind, distances, trees, refined, previous, runner)
    if largest := datasets[0]:
        result += summarise_datasets(distances, trees, datasets)
        if distances.attrs.get("gene_aware") and largest.sizes["branch"]:
            result += rank_genes_to_sequence(distances, trees[0], largest["shift"])
    likelihood = summarise_likelihood(distances, refined) if refined else JobResult()
    return TreeAnalysis(trees, result, likelihood)


def summarise_datasets(
    distances: xr.Dataset, trees: list[FlatTree], datasets: list[xr.Dataset]
) -> JobResult:
    """Each tree's Dataset has ``side``, and any variables on ``branch``, which become columns."""
    shift, branch_sets = np.zeros(distances.sizes["taxon"]), []
    for tree, dataset in zip(trees, datasets, strict=True):
        columns = {str(name): x.values for name, x in dataset.items() if x.dims == ("branch",)}
        branch_sets.append(TreeBranches(find_branch_nodes(tree, dataset), columns))
        indices = distances.indexes["taxon"].get_indexer(dataset.indexes["taxon"])
        shift[indices] = dataset.get("shift", 0)
    return summarise_branches(distances, trees, branch_sets, shift)


def _measure_branches(
    config: PhyloConfig,
    kind: InputKind,
    distances: xr.Dataset,
    trees: list[FlatTree],
    refined: list[RefinedTree],
    previous: xr.DataTree | None,
    runner: Runner,
) -> tuple[list[xr.Dataset], JobResult]:
    """Return each tree's variables on ``branch``, which may be none, and the findings."""
    datasets, result = [xr.Dataset()] * len(trees), JobResult()
    if refined:
        datasets = [x.branches for x in refined]
    elif has_stability(config, kind, distances.sizes["taxon"]):
        datasets = [
            branch_stability(distances, x, previous=previous, seed=config.seed, runner=runner)
            for x in trees
        ]
    elif config.method == "auto":
        finding = (
            f"Above {kind.max_full_search_taxa:,} taxa, the tree search stops at the first tree "
            "that no SPR move shortens, and branch stability is not estimated."
        )
        result += JobResult(findings=[finding])
    if kind.compute_concordance:
        concordances = [kind.compute_concordance(distances, tree) for tree in trees]
        result += summarise_concordance(concordances)
        datasets = [x.assign(y) for x, y in zip(datasets, concordances, strict=True)]
    return datasets, result

"""Choosing the tree method, and building each connected component's tree with it."""

from functools import partial
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation import registry
from ....imputation.errors import InputError
from ....imputation.execution import Runner
from ....imputation.flat_tree import FlatTree
from ....imputation.phylo.distances.changes import is_reused
from ....imputation.phylo.distances.components import extract_submatrix
from ....imputation.phylo.likelihood import refine
from ....imputation.phylo.support import add_support_labels
from ....imputation.phylo.trees.build import build_flat_tree, build_outgroup_mask, to_flat_tree
from ....imputation.phylo.trees.search import search_local_optimum
from ....storage.formats.phylo_input import PhyloInput
from ...config import PhyloConfig
from ...reporting.phylo.stored_trees import read_stored_trees
from ...reporting.results import JobResult
from .kinds import ALIGNMENT, GENE_TREES, InputKind, get_input_kind


def choose_tree_method(config: PhyloConfig, observed: PhyloInput) -> str:
    """Return ``ml`` or ``bme``. An explicit ``ml`` that cannot be used is an error."""
    if (kind := get_input_kind(observed)) is not ALIGNMENT:
        if config.tree_method == "ml":
            raise InputError(f"tree_method ml needs {ALIGNMENT.name}; the input is {kind.name}")
        return "bme"
    if not _is_likelihood_requested(config, taxon_count := observed.sizes["taxon"]):
        return "bme"
    if taxon_count > registry.MAX_TAXA:
        if config.tree_method == "ml":
            raise InputError(
                f"tree_method ml supports at most {registry.MAX_TAXA:,} taxa; got {taxon_count:,}"
            )
        return "bme"
    if config.tree_method == "ml":
        refine.check_search_size(cast(xr.DataArray, observed))
    return "bme" if refine.is_over_search_limit(cast(xr.DataArray, observed)) else "ml"


def describe_search_limit(config: PhyloConfig, taxon_count: int) -> JobResult:
    """Explain a minimum evolution tree of an alignment, unless the config asks for one."""
    limit = (
        f"{registry.MAX_TAXA:,} taxa"
        if taxon_count > registry.MAX_TAXA
        else f"{refine.MAX_SEARCH_CELLS:,} cells (taxa times variable sites, with "
        f"{refine.PROTEIN_CELL_COST} for a protein cell)"
    )
    warning = (
        "The tree is by minimum evolution, since a likelihood search would take hours: the "
        f"alignment has over {limit}."
    )
    return JobResult(warnings=[warning] if _is_likelihood_requested(config, taxon_count) else [])


def build_trees(
    config: PhyloConfig,
    kind: InputKind,
    distances: xr.Dataset,
    alignment: xr.DataArray | None,
    outgroup: set[str],
    runner: Runner,
    previous: xr.DataTree | None,
) -> tuple[list[FlatTree], list[refine.RefinedTree]]:
    """Return the trees, with any bootstrap labels, and with ``alignment`` their refinements."""
    labels, taxa = distances["group"].values, distances["taxon"].values
    labels, components = labels * (not config.join_groups), []
    for label in np.unique(labels[~distances["unplaced"].values]):
        indices = np.flatnonzero(labels == label)
        names = outgroup.intersection(taxa[indices])
        components.append((indices, names if len(names) < len(indices) else set()))
    previous_tree = None
    # The matrix of gene trees is built so that a full search finds their updated species tree.
    is_local = alignment is None and kind is not GENE_TREES and is_reused(distances)
    if previous is not None and is_local:
        previous_tree = read_stored_trees(previous)[0]
    matrix, max_taxa = distances["distance"].values, kind.max_full_search_taxa
    task = partial(_search_tree, matrix, taxa, max_taxa, previous_tree)
    # With ``previous``, ``refine_tree`` chooses the start of the largest component itself.
    skipped_count = int(alignment is not None and previous is not None)
    start_trees = runner.map_transient("tree search", task, components[skipped_count:])
    add_support = partial(add_support_labels, distances, seed=config.seed, runner=runner)
    trees, refined = list[FlatTree](), list[refine.RefinedTree]()
    for start, (_, root) in zip([None] * skipped_count + start_trees, components, strict=True):
        if alignment is not None:
            refinement = refine.refine_tree(
                alignment,
                start,
                imputed=distances,
                previous=None if start else previous,
                model=config.model,
                outgroup=root,
                runner=runner,
            )
            refined.append(refinement)
        tree = refined[-1].flat_tree if refined else cast(FlatTree, start)
        if config.bootstrap:
            tree = add_support(refined[-1] if refined else tree, config.bootstrap)
        trees.append(tree)
    return trees, refined


def _search_tree(
    distance: np.ndarray,
    taxa: np.ndarray,
    max_taxa: int,
    previous: FlatTree | None,
    component: tuple[np.ndarray, set[str]],
) -> FlatTree:
    """``component`` has taxon indices and an outgroup."""
    indices, outgroup = component
    values, names = extract_submatrix(distance, indices), taxa[indices].tolist()
    if previous is not None and {*names}.isdisjoint(previous.name):
        previous = None
    if len(names) > max_taxa and previous is None:
        is_outgroup = build_outgroup_mask(outgroup, names)
        return to_flat_tree(search_local_optimum(values), names, is_outgroup)
    frame = pd.DataFrame(values, names, names, copy=False)
    return build_flat_tree(frame, outgroup, previous=previous)


def _is_likelihood_requested(config: PhyloConfig, taxon_count: int) -> bool:
    default = "ml" if config.method == "auto" else "bme"
    return (config.tree_method or default) == "ml" and taxon_count > 1

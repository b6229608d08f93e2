"""Comparison of gene trees with those of a previous result."""

from functools import partial

import numpy as np
import xarray as xr

from ...gene_tree_schema import NODE_VARIABLES
from ...update import FIT_SETTINGS, Update, compare_genes, compare_settings
from .averaging import average_internode_distances
from .forest import build_forest


def compare_gene_trees(
    previous: xr.Dataset, trees: xr.Dataset, settings: dict[str, object]
) -> Update:
    """A taxon has changed if its genes differ, or most of its distances among the shared taxa."""
    taxa, previous_taxa = trees.indexes["taxon"], previous.indexes["taxon"]
    sources = previous_taxa.get_indexer(taxa)
    create_update = partial(Update.from_names, previous_taxa, taxa)
    if "node_parent" not in previous and FIT_SETTINGS in previous.attrs:
        return create_update([], "the previous result is not from gene trees")
    reason = compare_settings(previous.attrs, settings)
    if reason := reason or compare_genes(previous.indexes["gene"], trees.indexes["gene"]):
        return create_update([], reason)
    shared = np.flatnonzero(sources >= 0)
    (old, old_counts), (new, new_counts) = (
        average_internode_distances(build_forest(x, indices), len(shared))
        for x, indices in ((previous, sources[shared]), (trees, shared))
    )
    is_changed = 2 * (np.abs(old - new) > 1e-9).sum(axis=1) >= (new_counts > 0).sum(axis=1)
    is_changed |= old_counts.diagonal() != new_counts.diagonal()
    if 2 * len(shared) < len(taxa):
        reason = f"only {len(shared):,} of the {len(taxa):,} taxa are in the previous result"
    return create_update(taxa[shared[is_changed]].tolist(), reason)


def has_same_trees(previous: xr.Dataset, trees: xr.Dataset) -> bool:
    names = [*NODE_VARIABLES, "taxon", "gene"]
    return all(previous[name].variable.equals(trees[name].variable) for name in names)

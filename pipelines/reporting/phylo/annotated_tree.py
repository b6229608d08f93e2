"""The annotated tree: each branch's supports and stability, and each taxon's coverage."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from ....storage.formats import writers
from .pair_counts import count_observed_pairs
from .stored_trees import read_node_variables, read_stored_trees

ANNOTATED_TREE = "annotated_tree.nex"
_INTEGER_KEYS = {"bootstrap", "decisive_genes", "undecidable"}


def format_annotated_tree(store: xr.DataTree) -> Iterator[bytes]:
    distances, trees = store.children["distances"].to_dataset(), read_stored_trees(store)
    is_tip, names = (
        np.concatenate(x) for x in zip(*((x.is_tip, x.name) for x in trees), strict=True)
    )
    coverage = _compute_coverage(distances)[distances.indexes["taxon"].get_indexer(names)]
    attributes = {"coverage": np.where(is_tip, coverage, np.nan)}
    attributes |= read_node_variables(store, trees)
    if "decisive_genes" in attributes:
        attributes["undecidable"] = 1 - np.sign(attributes["decisive_genes"])
    yield from writers.format_nexus_trees(trees, attributes, _INTEGER_KEYS)


def _compute_coverage(distances: xr.Dataset) -> np.ndarray:
    """Return each taxon's fraction of the sites, gene trees or loci, or else of its pairs."""
    if "coverage" not in distances:
        other_count = distances.sizes["taxon"] - 1
        return count_observed_pairs(distances) / other_count if other_count else np.ones(1)
    if (coverage := distances["coverage"].values).ndim == 1:
        return coverage
    has_sites = "gene_of_site" in distances
    return np.average(coverage, 1, np.bincount(distances["gene_of_site"]) if has_sites else None)

"""Ranking missing sequences by how much they would improve the tree."""

import numpy as np
import xarray as xr

from ...flat_tree import FlatTree
from ..trees.topology import as_adjacency, build_edges, compute_path_lengths
from .genes import MIN_COVERAGE

_SHIFT_OFFSET = 0.25  # in nodes; a taxon with a shift of 0 can still gain


def estimate_sequencing_gains(
    result: xr.Dataset, tree: FlatTree, shift: xr.DataArray
) -> xr.DataArray:
    """Return the gain from sequencing each missing gene, for each taxon of the tree.

    A gene's information on a taxon is its weight times its coverage in nearby taxa. The gain is
    the gene's fraction of all information on the taxon, times the taxon's ``shift``.
    """
    gene_coverage = result["coverage"].sel(taxon=shift["taxon"])
    covered, edges = gene_coverage.values, build_edges(as_adjacency(tree, shift.indexes["taxon"]))
    proximity = np.exp2(1 - compute_path_lengths(edges, np.ones(len(edges.node))))
    np.fill_diagonal(proximity, 0)
    information = proximity @ covered * result["weight"].values
    current = (information * covered).sum(axis=1, keepdims=True)
    added = information * (1 - covered) * (covered < MIN_COVERAGE)
    return gene_coverage.copy(data=added / (current + added + 1e-12)) * (shift + _SHIFT_OFFSET)

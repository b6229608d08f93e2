"""The nearest earlier taxon of each taxon that a run added."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from ....imputation.pair_schema import PAIR_VARIABLES
from ....imputation.phylo.alignments.sharded import build_pair_estimator
from ....imputation.phylo.distances.components import iter_slices
from ....imputation.phylo.trees.sharded_trees import is_sharded


def list_new_taxa(distances: xr.Dataset, is_new: np.ndarray) -> pd.DataFrame:
    """Return ``taxon``, ``nearest_taxon``, ``distance`` and ``imputed``, in the result's order.

    A taxon with no distance to an earlier one has "", NaN and False.
    """
    taxa, new = distances["taxon"].values.astype(object), np.flatnonzero(is_new)
    nearest, distance = np.full(len(taxa), "", object), np.full(len(taxa), np.nan)
    imputed = np.zeros(len(taxa), bool)
    if 0 < len(new) < len(taxa):
        list_pairs = _list_sharded_pairs if is_sharded(distances) else _list_dense_pairs
        first, second, values, is_imputed = list_pairs(distances, is_new)
        order = np.lexsort((second, values))  # NaN is last.
        best = order[np.unique(first[order], return_index=True)[1]]
        rows = first[best := best[~np.isnan(values[best])]]
        nearest[rows], distance[rows] = taxa[second[best]], values[best]
        imputed[rows] = is_imputed[best]
    columns = {"taxon": taxa, "nearest_taxon": nearest, "distance": distance, "imputed": imputed}
    return pd.DataFrame({name: pd.Series(x[new], dtype=x.dtype) for name, x in columns.items()})


def _list_dense_pairs(distances: xr.Dataset, is_new: np.ndarray) -> tuple[np.ndarray, ...]:
    new, earlier = np.flatnonzero(is_new), np.flatnonzero(~is_new)
    matrix, nearest = distances["distance"].values, np.empty_like(new)
    for rows in iter_slices(len(new)):
        tile = np.nan_to_num(matrix[np.ix_(new[rows], earlier)], nan=np.inf)
        nearest[rows] = earlier[tile.argmin(axis=1)]
    return new, nearest, matrix[new, nearest], distances["imputed"].values[new, nearest]


def _list_sharded_pairs(distances: xr.Dataset, is_new: np.ndarray) -> tuple[np.ndarray, ...]:
    """The candidates are a new taxon's listed pairs and its neighbours on the tree."""
    new, estimator = np.flatnonzero(is_new), build_pair_estimator(distances)
    first, second = (distances[name].values for name in PAIR_VARIABLES[:2])
    listed = np.flatnonzero(is_new[first] != is_new[second])
    neighbours = np.c_[estimator.patches.taxa[new], _find_nearest_tips(distances, ~is_new)[new]]
    first, second = (
        np.r_[first[listed], second[listed], new.repeat(neighbours.shape[1])],
        np.r_[second[listed], first[listed], neighbours.ravel()],
    )
    is_candidate = is_new[first] & ~np.r_[is_new, True][second]  # The index -1 is padding.
    values = estimator.compute_pairs(first := first[is_candidate], second := second[is_candidate])
    return first, second, values.distance, values.imputed


def _find_nearest_tips(distances: xr.Dataset, is_source: np.ndarray) -> np.ndarray:
    """Return, for each tree node, the taxon in ``is_source`` with the shortest path, or -1."""
    parent = distances["tree_parent"].values.astype(np.int32)
    nodes = np.flatnonzero(parent >= 0).astype(np.int32)
    lengths = distances["tree_length"].values[nodes].astype(float).clip(np.finfo(float).tiny)
    graph = csr_array((lengths, (nodes, parent[nodes])), (len(parent), len(parent)))
    sources = np.flatnonzero(is_source)
    return dijkstra(graph, False, sources, return_predecessors=True, min_only=True)[2].clip(-1)

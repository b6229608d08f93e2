"""The trees that a result of ``impute_pairs`` holds."""

import numpy as np
import xarray as xr

from ...flat_tree import FlatTree, list_preorder
from .rooting import LabelledTree, unroot_tree


def is_sharded(result: xr.Dataset) -> bool:
    return "tree_parent" in result


def split_forest(result: xr.Dataset) -> list[LabelledTree]:
    """Return each group's unrooted tree, largest first, labelled by the indices on ``tree_node``.

    An unplaced taxon is in no tree, unless the groups are joined.
    """
    parent, taxa = result["tree_parent"].values, result["taxon"].values
    padding = len(parent) - len(taxa)
    order = list_preorder(parent, np.pad(result["group"].values, (0, padding)) * (parent < 0))
    rank, length = np.argsort(order), result["tree_length"].values.clip(0)
    names = np.array([*taxa, *[""] * padding], object)
    trees, starts = [], np.flatnonzero(parent[order] < 0).tolist()
    for start, stop in zip(starts, [*starts[1:], len(order)], strict=True):
        if stop - start > 1 or len(taxa) == 1:
            nodes = order[start:stop]
            parents, lengths = rank[parent[nodes]] - start, length[nodes].astype(float)
            parents[0], lengths[0] = -1, np.nan
            trees.append(unroot_tree(FlatTree(parents, lengths, names[nodes]), nodes))
    return trees


def select_branch_variables(result: xr.Dataset, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Return the stability and the length of the branches above the nodes with ``labels``."""
    stability, length = (result[x].values[labels] for x in ("tree_stability", "tree_length"))
    return {"stability": stability, "length": length.clip(0)}

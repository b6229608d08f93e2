"""The trees in a result store, and the store's variables for their branches."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from ....imputation.flat_tree import FlatTree
from ....storage.formats.newick import parse_newick
from ..results import TABLE_COLUMNS

_STRUCTURAL_COLUMNS = {"tree", "length", "size", "taxa"}  # The tree itself has these.


def read_stored_trees(store: xr.DataTree) -> list[FlatTree]:
    """Return each connected component's tree, largest first."""
    return list(map(parse_newick, store.children["trees"].dataset["newick"].values))


def read_node_variables(store: xr.DataTree, trees: Sequence[FlatTree]) -> dict[str, np.ndarray]:
    """Return the bootstrap and the measures in ``branches.tsv``, for each node of all ``trees``.

    A value belongs to the branch above its node, or is NaN. Both branches of a bifurcating root get
    the values of their split. An earlier store, without ``node``, gives only the bootstrap.
    """
    labels = np.concatenate([np.where(tree.is_tip, "", tree.name) for tree in trees])
    variables = {"bootstrap": np.where(labels == "", np.nan, labels).astype(float)}
    group = store.children["branches"].to_dataset() if "branches" in store else xr.Dataset()
    if "node" not in group:
        return variables
    starts = np.cumsum([0, *(len(tree.parent) for tree in trees)])
    rows = np.full(len(labels), -1)
    rows[starts[group["tree"].values - 1] + group["node"].values] = range(group.sizes["branch"])
    for start, tree in zip(starts, trees, strict=False):
        if len(children := start + tree.root_children) == 2:
            rows[children] = rows[children].max()
    names = [name for name in group.attrs[TABLE_COLUMNS] if name not in _STRUCTURAL_COLUMNS]
    return variables | {name: np.r_[group[name].values, np.nan][rows] for name in names}

"""Building a tree from a complete distance matrix."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ...adapters import make_type_error
from ...errors import InputError, format_names
from ...flat_tree import FlatTree
from ...schema import TableLike, as_distances, check_unique
from .insertion import insert_taxa
from .rooting import root_on_outgroup, unroot_tree
from .score import TreeLike, as_tree
from .search import BmeSearch, ScoredTree, search_bme_tree, search_local_optimum
from .sharded_trees import is_sharded, split_forest
from .topology import as_adjacency

if TYPE_CHECKING:
    from skbio import TreeNode


def build_tree(
    matrix: TableLike,
    *,
    outgroup: str | Collection[str] = (),
    group: int | None = None,
    previous: "TreeLike | None" = None,
) -> "TreeNode":
    """Build the balanced minimum evolution tree, with NNI and SPR moves.

    Memory, and the time of each round of moves, is O(taxa^2). A result of ``impute_pairs`` has its
    tree already, which is returned in O(taxa).

    Parameters
    ----------
    matrix
        As for ``impute_distances``, or its result. No distance may be missing.
    outgroup
        Taxa to root on. The root bisects the branch that best separates them from the rest.
    group
        Build only the tree of this connected component of a result, from 0 for the largest.
    previous
        An earlier tree, from which the search starts, once the taxa that it lacks are placed.

    Returns
    -------
    skbio.TreeNode
        Binary, with 3 branches at its base if unrooted. Negative branch lengths become 0.

    Examples
    --------
    >>> tree = build_tree(np.array([[0, 3, 4], [3, 0, 5], [4, 5, 0]]), outgroup="2")
    >>> tree.find("0").distance(tree.find("2")), tree.find("2").parent is tree
    (4.0, True)
    """
    return build_flat_tree(matrix, outgroup, group, previous).to_nodes()


def build_flat_tree(
    matrix: TableLike,
    outgroup: str | Collection[str] = (),
    group: int | None = None,
    previous: "TreeLike | None" = None,
) -> FlatTree:
    if isinstance(matrix, xr.DataTree):  # a group of a store
        matrix = matrix.to_dataset()
    if group is not None:
        matrix = _check_group(matrix, group)
    if isinstance(matrix, xr.Dataset) and is_sharded(matrix):
        return _get_sharded_tree(matrix, outgroup, group)
    if isinstance(matrix, xr.Dataset) and group is not None:
        matrix = matrix["distance"][(mask := matrix["group"].values == group), mask]
    labelled = as_distances(matrix)
    distance, taxa = labelled.values, labelled["taxon"].values.tolist()
    if missing_count := np.count_nonzero(np.isnan(distance)) // 2:
        raise InputError(
            f"{missing_count:,} pairs have no distance; impute them with impute_distances, "
            "with join_groups=True if groups of taxa share no distance"
        )
    is_outgroup = build_outgroup_mask(outgroup, taxa)
    if len(taxa) < 3:
        nodes = np.arange(len(taxa))
        return unroot_tree(FlatTree(nodes - 1, distance[0], np.array(taxa, object)), nodes)[0]
    start = None if previous is None else _build_start_tree(as_tree(previous), distance, taxa)
    tree = search_bme_tree(distance) if start is None else search_local_optimum(distance, start)
    return to_flat_tree(tree, taxa, is_outgroup)


def _build_start_tree(tree: FlatTree, distance: np.ndarray, taxa: list[str]) -> ScoredTree | None:
    """Return None if ``tree`` lacks most of ``taxa``."""
    tips = tree.tips[pd.Index(tree.name[tree.tips]).isin(taxa)]
    if len(tips) < max(len(taxa) / 2, 3):
        return None
    names, pruned = tree.name[tips].tolist(), tree.select_tips(tips).resolve_polytomies()
    check_unique("tips of previous", pd.Index(names))
    sources, search = pd.Index(names).get_indexer(pd.Index(taxa)), BmeSearch(distance)
    return search.score_tree(insert_taxa(as_adjacency(pruned, names), sources, search))


def build_outgroup_mask(outgroup: str | Collection[str], taxa: Sequence[str]) -> np.ndarray:
    """Return which of ``taxa`` are in ``outgroup``, which must be a proper subset."""
    names = {outgroup} if isinstance(outgroup, str) else set(outgroup)
    if unknown := sorted(names - set(taxa)):
        raise InputError(
            f"outgroup has unknown taxa {format_names(unknown)}; expected {format_names(taxa)}"
        )
    if len(names) == len(taxa):
        raise InputError("outgroup contains every taxon; at least 1 must be in the ingroup")
    return np.array([taxon in names for taxon in taxa])


def to_flat_tree(tree: ScoredTree, taxa: Sequence[str], is_outgroup: np.ndarray) -> FlatTree:
    nodes = np.r_[0, tree.edges.node]
    names = np.array([*taxa, *[""] * (len(nodes) - len(taxa))], object)
    parent, length = np.r_[-1, tree.edges.parent + 1], np.r_[np.nan, tree.lengths.clip(0)]
    unrooted = unroot_tree(FlatTree(parent, length, names[nodes]), nodes)
    return root_on_outgroup(*unrooted, np.flatnonzero(is_outgroup))[0]


def _get_sharded_tree(
    result: xr.Dataset, outgroup: str | Collection[str], group: int | None
) -> FlatTree:
    trees, taxa = split_forest(result), result["taxon"].values
    labels = result["group"].values
    if group is not None:
        trees = [(x, nodes) for x, nodes in trees if labels[nodes[x.tips[0]]] == group]
    elif len(trees[0][0].tips) < len(taxa):
        raise InputError(
            f"the taxa form {labels.max() + 1:,} groups that share no distance; pass group, "
            "or impute with join_groups=True"
        )
    if not trees:  # an unplaced taxon
        return build_flat_tree(pd.DataFrame(0.0, *[taxa[labels == group]] * 2), outgroup)
    tree, nodes = trees[0]
    is_outgroup = build_outgroup_mask(outgroup, tree.name[tree.tips].tolist())
    return root_on_outgroup(tree, nodes, nodes[tree.tips[is_outgroup]])[0]


def _check_group(result: TableLike, group: int) -> xr.Dataset:
    if not isinstance(result, xr.Dataset) or "group" not in result:
        raise make_type_error(result, "the result of an impute function, since group is given")
    if result.attrs.get("join_groups"):
        raise InputError("group cannot be given: result has one tree, from join_groups=True")
    if group not in range(last := int(result["group"].max()) + 1):
        raise InputError(f"group must be from 0 to {last - 1:,}; got {group!r}")
    return result

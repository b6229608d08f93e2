"""Matching a tree to a result, and its internal branches as a Dataset or as ranges of tips."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ... import registry
from ...errors import InputError, format_names
from ...flat_tree import FlatTree
from .score import TreeLike, as_tree, get_tip_names, match_taxa
from .search import ScoredTree
from .sharded_trees import select_branch_variables, split_forest
from .splits import hash_split_matrix, hash_splits, unpack_smaller_sides
from .topology import compute_internal_splits


class SideRanges(NamedTuple):
    """The smaller sides of branches, each as a cyclic range of its tree's tips."""

    tip_taxa: np.ndarray  # the taxon indices of all trees' tips, in preorder
    bounds: np.ndarray  # of each tree in ``tip_taxa``
    tree: np.ndarray  # of each branch
    start: np.ndarray  # within its tree's tips
    size: np.ndarray

    def list_taxa(self) -> np.ndarray:
        """Return the taxon indices, sorted by tree and then by index."""
        return np.concatenate([np.sort(x) for x in np.split(self.tip_taxa, self.bounds[1:-1])])

    def get_taxa(self, branch: int) -> np.ndarray:
        """Return the sorted taxon indices of one side."""
        tree, start = self.tree[branch], self.start[branch]
        tips, stop = (
            self.tip_taxa[self.bounds[tree] : self.bounds[tree + 1]],
            start + self.size[branch],
        )
        return np.sort(tips.take(np.arange(start, stop), mode="wrap"))

    def build_matrix(self, branches: slice, taxa: np.ndarray) -> np.ndarray:
        """Return whether each of ``taxa``, which are in the trees, is on each branch's side."""
        positions = np.zeros(self.tip_taxa.max() + 1, np.int32)
        positions[self.tip_taxa] = range(len(self.tip_taxa))
        tree, positions = self.tree[branches, None], positions[taxa]
        low, high = self.bounds[tree], self.bounds[tree + 1]
        stop = (start := low + self.start[branches, None]) + self.size[branches, None]
        is_wrapped = (positions >= low) & (positions < stop - high + low)
        return is_wrapped | ((positions >= start) & (positions < np.minimum(stop, high)))


def find_smaller_sides(
    trees: Sequence[FlatTree], nodes: Sequence[np.ndarray], taxa: pd.Index
) -> SideRanges:
    """Describe the branches above each tree's ``nodes``. In a tie, a side omits the first taxon."""
    tip_taxa = taxa.get_indexer(pd.Index(np.concatenate([x.name[x.tips] for x in trees])))
    bounds, columns = np.cumsum([0, *(len(tree.tips) for tree in trees)]), []
    for index, (tree, below) in enumerate(zip(trees, nodes, strict=True)):
        start, stop = np.searchsorted(tree.tips, [below, tree.end[below]])
        first, tip_count = tip_taxa[bounds[index] : bounds[index + 1]].argmin(), len(tree.tips)
        is_larger = 2 * (stop - start) + ((start <= first) & (first < stop)) > tip_count
        start, size = np.where(is_larger, [stop, tip_count - stop + start], [start, stop - start])
        columns.append([np.full(len(below), index), start % tip_count, size])
    return SideRanges(tip_taxa, bounds, *np.hstack(columns))


def find_branch_nodes(tree: FlatTree, branches: xr.Dataset) -> np.ndarray:
    """Return the node below each branch, given its ``side``."""
    hashes = hash_splits(tree, branches.indexes["taxon"].get_indexer(tree.name[tree.tips]))
    distinct, nodes = np.unique(hashes, return_index=True)
    return nodes[np.searchsorted(distinct, hash_split_matrix(branches["side"].values))]


def list_internal_nodes(tree: FlatTree) -> np.ndarray:
    """Return the node below each internal branch. A bifurcating root has one branch."""
    distinct, nodes = np.unique(hash_splits(tree, np.arange(len(tree.tips))), return_index=True)
    return np.sort(nodes[distinct > 0])


def match_tree(result: xr.Dataset, tree: TreeLike) -> tuple[FlatTree, np.ndarray]:
    """Return a copy with only its tips named, as in ``result``, and their sorted indices there."""
    flat, tip_taxa = _rename_tips(result, tree)
    taxon_indices = np.sort(tip_taxa)
    if np.isnan(result["distance"].values[taxon_indices[0], taxon_indices]).any():
        raise InputError("tree joins groups of taxa that share no distance; use join_groups=True")
    return flat, taxon_indices


def get_sharded_stability(result: xr.Dataset, tree: TreeLike) -> xr.Dataset:
    """Return the Dataset of ``branch_stability`` for one of the trees of ``impute_pairs``."""
    flat, tip_taxa = _rename_tips(result, tree)
    nodes, hashes = list_internal_nodes(flat), hash_splits(flat, tip_taxa)
    candidates = (x for x in split_forest(result) if tip_taxa[0] in x[1][x[0].tips])
    own, labels = next(candidates, (None, tip_taxa))
    if own is None:
        raise InputError(f"tree has the taxon {flat.name[flat.tips[0]]!r}, which is unplaced")
    distinct, own_nodes = np.unique(hash_splits(own, labels[own.tips]), return_index=True)
    if len(own.tips) != len(tip_taxa) or not np.array_equal(distinct, np.unique(hashes)):
        raise InputError("tree must be from build_tree(result), since result is from impute_pairs")
    source = labels[own_nodes[np.searchsorted(distinct, hashes[nodes])]]
    columns = select_branch_variables(result, source) | {"node": nodes}
    branches = result[["shift"]].isel(taxon=(indices := np.sort(tip_taxa))).drop_attrs()
    branches = branches.assign({name: ("branch", x) for name, x in columns.items()})
    if len(indices) <= registry.MAX_TAXA:
        sides = find_smaller_sides([flat], [nodes], result.indexes["taxon"])
        branches["side"] = ("branch", "taxon"), sides.build_matrix(slice(None), indices)
    return branches


def _rename_tips(result: xr.Dataset, tree: TreeLike) -> tuple[FlatTree, np.ndarray]:
    """Return the tree with only its tips named, as in ``result``, and their indices there."""
    tip_names, taxa = get_tip_names(tree := as_tree(tree)), result.indexes["taxon"]
    flat = FlatTree(tree.parent, tree.length, np.full(len(tree.parent), "", object))
    taxon_of_tip = {tip_name: taxon for taxon, tip_name in match_taxa(taxa, tree).items()}
    if unmatched := [name for name in tip_names if name not in taxon_of_tip]:
        raise InputError(f"tree has tips that are not taxa of result: {format_names(unmatched)}")
    flat.name[flat.tips] = [taxon_of_tip[name] for name in tip_names]
    return flat, taxa.get_indexer(pd.Index(flat.name[flat.tips]))


def build_branch_dataset(
    tree: ScoredTree, taxa: Sequence[str], variables: Mapping[str, tuple[str, np.ndarray]]
) -> xr.Dataset:
    """Add each internal branch's ``length`` and smaller ``side`` to ``variables``."""
    splits = compute_internal_splits(tree.edges)
    side = unpack_smaller_sides(splits.values(), len(taxa))
    return xr.Dataset(variables, {"taxon": np.array(taxa, object)}).assign(
        length=("branch", tree.lengths[list(splits)].clip(0)), side=(("branch", "taxon"), side)
    )

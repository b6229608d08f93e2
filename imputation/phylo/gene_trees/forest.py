"""Gene trees as unrooted trees in flat arrays, and their path lengths."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
import xarray as xr

from ...adapters import is_instance, make_type_error
from ...errors import InputError, prefix_errors
from ...gene_tree_schema import (
    NODE_VARIABLES,
    RawTree,
    build_gene_trees,
    name_trees,
    parse_newick_trees,
)
from ...kernels.jit import kernel
from ..trees.score import TreeLike, as_tree

GeneTreesLike: TypeAlias = "xr.Dataset | Iterable[TreeLike | str]"


class Forest(NamedTuple):
    """The nodes of gene g are ``starts[g]`` to ``starts[g + 1]``, in preorder.

    Nodes with the same split, as at a root, are one branch, whose values the first one has.
    """

    starts: np.ndarray
    parent: np.ndarray  # -1 at a root
    taxon: np.ndarray  # -1 at an internal node or an excluded tip
    split_size: np.ndarray  # the taxon count of the smaller side; 0 if the node is not a branch
    length: np.ndarray  # NaN if absent
    support: np.ndarray  # from 0 to 1, or NaN


def as_gene_trees(trees: GeneTreesLike) -> xr.Dataset:
    """Return the Dataset of ``build_gene_trees``."""
    if isinstance(trees, xr.Dataset):
        if "node_parent" not in trees:
            raise InputError("the Dataset has no gene trees; expected that of read_gene_trees")
        return trees
    if isinstance(trees, str) and trees.lstrip().startswith(("(", "[")):
        return build_gene_trees(name_trees(parse_newick_trees(trees)))
    is_tree = is_instance(trees, "skbio", "TreeNode") or is_instance(trees, "dendropy", "Tree")
    if is_tree or isinstance(trees, str) or not isinstance(trees, Iterable):
        raise make_type_error(trees, "a sequence of gene trees")
    raw_trees = []
    for index, tree in enumerate(trees):
        with prefix_errors(f"trees[{index}]"):
            raw_trees += parse_newick_trees(tree) if isinstance(tree, str) else [_flatten(tree)]
    return build_gene_trees(name_trees(raw_trees))


def _flatten(tree: TreeLike) -> RawTree:
    flat = as_tree(tree)
    return RawTree(flat.parent.tolist(), flat.name.tolist(), flat.length.tolist())


def build_forest(trees: xr.Dataset, taxon_indices: np.ndarray) -> Forest:
    """Restrict the trees to ``taxon_indices``, and number the taxa in that order."""
    parent, taxon, length, support = (trees[name].values for name in NODE_VARIABLES)
    new_index = np.full(trees.sizes["taxon"] + 1, -1)
    new_index[taxon_indices] = np.arange(len(taxon_indices))
    starts = np.r_[np.flatnonzero(parent < 0), len(parent)]
    forest = Forest(
        starts,
        parent.copy(),
        new_index[taxon],
        np.zeros_like(parent),
        length.clip(0),
        support.copy(),
    )
    _merge_branches(forest)
    return forest


def select_genes(forest: Forest, genes: np.ndarray) -> Forest:
    """Return the forest of the indices ``genes``, which may repeat."""
    sizes = np.diff(forest.starts)[genes]
    starts = np.r_[0, sizes.cumsum()]
    offsets = np.repeat(forest.starts[genes] - starts[:-1], sizes)
    parent, *columns = (column[np.arange(starts[-1]) + offsets] for column in forest[1:])
    return Forest(starts, np.where(parent < 0, -1, parent - offsets), *columns)


def get_node_genes(forest: Forest) -> np.ndarray:
    return np.repeat(np.arange(len(forest.starts) - 1), np.diff(forest.starts))


@kernel
def _merge_branches(forest: Forest) -> None:
    starts, parent, taxon, split_size, length, support = forest
    below, branch = np.zeros_like(parent), np.empty_like(parent)
    for node in range(len(parent) - 1, -1, -1):
        below[node] += taxon[node] >= 0
        if parent[node] >= 0:
            below[parent[node]] += below[node]
    for gene in range(len(starts) - 1):
        total, first_child = below[starts[gene]], -1
        for node in range(starts[gene] + 1, starts[gene + 1]):
            if below[node] == 0 or below[node] == total:
                continue
            branch[node] = node
            if below[node] == below[parent[node]]:
                branch[node] = branch[parent[node]]
            elif first_child < 0:
                first_child = node
            elif below[parent[node]] == total == below[node] + below[first_child]:
                branch[node] = first_child
            first = branch[node]
            if first == node:
                split_size[node] = min(below[node], total - below[node])
            else:
                length[first] += length[node]
                if np.isnan(support[first]) or support[node] > support[first]:
                    support[first] = support[node]


@kernel
def compute_gene_distances(
    forest: Forest, lengths: np.ndarray, gene: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a gene's taxa, and their path lengths under the non-negative node ``lengths``."""
    start, node_count = forest.starts[gene], forest.starts[gene + 1] - forest.starts[gene]
    depth, taxa = np.zeros(node_count), np.empty(node_count, np.int64)
    # The depth of each tip, and of its lowest common ancestor with the previous tip.
    tip_depth, ancestor_depth = np.empty(node_count), np.empty(node_count)
    tip_count, min_depth = 0, 0.0
    for node in range(start, start + node_count):
        if node > start:
            parent_depth = depth[forest.parent[node] - start]
            depth[node - start] = parent_depth + lengths[node]
            min_depth = min(min_depth, parent_depth)
        if forest.taxon[node] >= 0:
            taxa[tip_count], tip_depth[tip_count] = forest.taxon[node], depth[node - start]
            ancestor_depth[tip_count], min_depth = min_depth, np.inf
            tip_count += 1
    distance = np.empty((tip_count, tip_count))
    for i in range(tip_count):
        distance[i, i], min_depth = 0, np.inf
        for j in range(i + 1, tip_count):
            min_depth = min(min_depth, ancestor_depth[j])
            distance[i, j] = distance[j, i] = tip_depth[i] + tip_depth[j] - 2 * min_depth
    return taxa[:tip_count], distance

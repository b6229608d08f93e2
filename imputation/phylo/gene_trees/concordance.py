"""Gene concordance: the fraction of the decisive gene trees that contain a branch."""

import numpy as np
import xarray as xr

from ...errors import InputError, format_names
from ...kernels.jit import kernel
from ..trees.score import TreeLike, as_tree, get_tip_names, match_taxa
from ..trees.splits import unpack_smaller_sides
from ..trees.topology import PreorderEdges, as_adjacency, build_edges, compute_internal_splits
from .forest import Forest, GeneTreesLike, as_gene_trees, build_forest
from .induced import restrict_tree


def compute_gene_concordance(trees: GeneTreesLike, tree: TreeLike) -> xr.Dataset:
    """Count the gene trees that can decide each internal branch, and those that contain it.

    A gene is decisive if it has a taxon in each of the four subtrees around the branch, as for
    IQ-TREE's gCF. A polytomy at the branch is decisive and not concordant.

    Parameters
    ----------
    trees
        The input or the result of ``impute_gene_trees``.
    tree
        A binary scikit-bio or DendroPy tree, as from ``build_tree``.

    Returns
    -------
    xarray.Dataset
        For each branch, in the order of ``branch_stability``: the count ``decisive_genes``,
        ``gene_concordance`` (NaN if that count is 0), and the taxa on its smaller ``side``.

    Examples
    --------
    >>> from skbio import TreeNode
    >>> genes = ["((a,b),c,d);", "((a,c),b,d);", "((a,b),c,e);", "((a,b),c,d);"]
    >>> branches = compute_gene_concordance(genes, TreeNode.read(["((a,b),c,(d,e));"]))
    >>> branches["gene_concordance"].values, branches["decisive_genes"].values
    (array([0.75,  nan]), array([4, 0]))
    """
    trees, tree = as_gene_trees(trees), as_tree(tree)
    tip_names, name_map = get_tip_names(tree), match_taxa(trees["taxon"].values, tree)
    if unmatched := sorted(set(tip_names) - set(name_map.values())):
        raise InputError(f"tree has tips that are in no gene tree: {format_names(unmatched)}")
    taxa = np.array(list(name_map), object)
    side, (decisive, concordant) = np.empty((0, len(taxa)), bool), np.empty((2, 0), int)
    if len(taxa) > 3:
        edges = build_edges(as_adjacency(tree, list(name_map.values())))
        forest = build_forest(trees, trees.indexes["taxon"].get_indexer(taxa))
        splits = compute_internal_splits(edges)
        decisive, concordant = count_concordant_genes(forest, edges)[:, list(splits)]
        side = unpack_smaller_sides(splits.values(), len(taxa))
    variables = {
        "gene_concordance": ("branch", concordant / np.where(decisive, decisive, np.nan)),
        "decisive_genes": ("branch", decisive),
        "side": (("branch", "taxon"), side),
    }
    return xr.Dataset(variables, {"taxon": taxa})


@kernel
def count_concordant_genes(forest: Forest, edges: PreorderEdges) -> np.ndarray:
    """Return the counts of decisive and of concordant genes, as rows with a value for each edge."""
    counts = np.zeros((2, len(edges.node)), np.int64)
    for gene in range(len(forest.starts) - 1):
        taxa, is_split = _list_splits(forest, gene)
        if len(taxa) < 4:
            continue
        restricted, edge_map = restrict_tree(edges, taxa)
        first, last = restricted.node.copy(), restricted.node.copy()
        for edge in range(len(first) - 1, -1, -1):
            if restricted.size[edge] > 1:
                left, right = edge + 1, restricted.sibling[edge + 1]
                first[edge], last[edge] = (
                    min(first[left], first[right]),
                    max(last[left], last[right]),
                )
        for edge in range(1, len(edges.node)):
            if edges.size[edge] == 1:
                continue
            above = min(edge_map[edges.parent[edge]], edge_map[edges.sibling[edge]])
            if min(above, edge_map[edge + 1], edge_map[edges.sibling[edge + 1]]) >= 0:
                low, high = first[edge_map[edge]], last[edge_map[edge]]
                is_range = 2 * (high - low) + 1 == restricted.size[edge_map[edge]]
                counts[0, edge] += 1
                counts[1, edge] += is_range and is_split[low, high]
    return counts


@kernel
def _list_splits(forest: Forest, gene: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a gene's taxa in preorder, and whether the tips i to j are one side of a split."""
    start, node_count = forest.starts[gene], forest.starts[gene + 1] - forest.starts[gene]
    taxa, first = np.empty(node_count, np.int64), np.empty(node_count, np.int64)
    below, tip_count = np.zeros(node_count, np.int64), 0
    for node in range(node_count):
        first[node] = tip_count
        if forest.taxon[start + node] >= 0:
            taxa[tip_count], below[node] = forest.taxon[start + node], 1
            tip_count += 1
    is_split = np.zeros((tip_count, tip_count), np.bool_)
    for node in range(node_count - 1, 0, -1):
        below[forest.parent[start + node] - start] += below[node]
        if 0 < below[node] < tip_count:
            if first[node]:
                is_split[first[node], first[node] + below[node] - 1] = True
            else:  # The side without tip 0.
                is_split[below[node], tip_count - 1] = True
    return taxa[:tip_count], is_split

"""Converting input trees, matching their tips by name, and the Robinson-Foulds distance."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from ...adapters import is_instance, make_type_error
from ...errors import InputError, format_names
from ...flat_tree import FlatTree
from ...schema import as_labels, check_unique
from .splits import hash_splits

if TYPE_CHECKING:
    from skbio import TreeNode


class DendropyTree(Protocol):
    @property
    def seed_node(self) -> object: ...


TreeLike: TypeAlias = "TreeNode | DendropyTree | FlatTree"


class TreeScore(NamedTuple):
    normalised: float  # ``splits`` over 2 * (shared_taxa - 3), its maximum for binary trees
    splits: int  # the count of splits in exactly one of the trees
    shared_taxa: int
    tree_taxa: int
    reference_taxa: int


def robinson_foulds(tree: TreeLike, reference: TreeLike) -> TreeScore:
    """Compute the unrooted Robinson-Foulds distance, on the taxa that both trees have.

    Parameters
    ----------
    tree, reference
        Each a scikit-bio ``TreeNode`` or a DendroPy ``Tree``. A space in a name matches an
        underscore, because Newick readers and writers interchange them.

    Returns
    -------
    TreeScore
        The ``normalised`` distance, from 0 to 1, and the counts of splits and taxa.

    Examples
    --------
    >>> from skbio import TreeNode
    >>> a, b = (TreeNode.read([text]) for text in ("((a,b),c,(d,e));", "((a,c),b,(d,e));"))
    >>> robinson_foulds(a, b).normalised
    0.5
    """
    tree, reference = as_tree(tree), as_tree(reference, "reference")
    get_tip_names(tree)
    return score_trees([tree], reference)[0]


def score_trees(trees: Sequence[FlatTree], reference: FlatTree) -> list[TreeScore]:
    """Compute ``robinson_foulds`` for each of ``trees``, which share no taxon with each other."""
    scores = []
    for tree, tips in zip(trees, match_tips(trees, reference), strict=True):
        shared, count = np.sort(tips[tips >= 0]), 0
        if len(shared) > 3:
            splits = hash_splits(tree, tips), hash_splits(reference.select_tips(shared), shared)
            count = len(np.setxor1d(*splits))  # Both have 0, for the trivial splits.
        normalised = count / (2 * (len(shared) - 3)) if count else 0.0
        scores.append(TreeScore(normalised, count, len(shared), len(tips), len(reference.tips)))
    return scores


def find_unshared_nodes(tree: FlatTree, reference: FlatTree) -> list[np.ndarray]:
    """For each tree, return the nodes whose split on the shared taxa is not in the other tree."""
    (tips,) = match_tips([tree], reference)
    shared = np.where(np.isin(reference.tips, tips), reference.tips, -1)
    splits = hash_splits(tree, tips), hash_splits(reference, shared)
    return [np.flatnonzero(~np.isin(x, y)) for x, y in (splits, splits[::-1])]


def match_tips(trees: Sequence[FlatTree], reference: FlatTree) -> list[np.ndarray]:
    """For each tip of each tree, return its node in ``reference``, or -1."""
    names = [tree.name[tree.tips].tolist() for tree in trees]
    name_map = match_taxa(chain.from_iterable(names), reference)
    nodes = dict(zip(reference.name[reference.tips], reference.tips.tolist(), strict=True))
    return [np.array([nodes.get(name_map.get(x), -1) for x in taxa]) for taxa in names]


def as_tree(tree: Any, parameter: str = "tree") -> FlatTree:
    """Convert a ``TreeLike``, with the same root."""
    if isinstance(tree, FlatTree):
        return tree
    if is_instance(tree, "skbio", "TreeNode"):
        return FlatTree.from_nodes(tree)
    if not is_instance(tree, "dendropy", "Tree"):
        raise make_type_error(tree, f"a scikit-bio TreeNode or a DendroPy Tree as {parameter}")
    # Newick text would alter names, and DendroPy's writer fails on deep trees.
    nodes = list(tree.preorder_node_iter())
    indices = {id(node): index for index, node in enumerate(nodes)}
    labels = (node.label if node.taxon is None else node.taxon.label for node in nodes)
    return FlatTree(
        np.array([-1, *(indices[id(node.parent_node)] for node in nodes[1:])]),
        np.array([node.edge.length for node in nodes], float),
        np.array(["" if label is None else str(label) for label in labels], object),
    )


def get_tip_names(tree: FlatTree) -> list[str]:
    """Return the names of the tips, which must be present and unique."""
    names = tree.name[tree.tips].tolist()
    if unnamed_count := sum(not name for name in names):
        raise InputError(f"the tree has no name for {unnamed_count:,} of its {len(names):,} tips")
    check_unique("the tree's tips", as_labels(names))
    return names


def match_taxa(taxa: Iterable[str], reference: FlatTree) -> dict[str, str]:
    """Map each of ``taxa`` that ``reference`` has to its tip name there."""
    names = reference.name[reference.tips].tolist()
    tip_counts, taxa = Counter(filter(None, names)), list(taxa)
    if duplicates := [name for name, count in tip_counts.items() if count > 1]:
        raise InputError(f"the reference tree has duplicate tip names: {format_names(duplicates)}")
    unmatched = {name.replace(" ", "_"): name for name in tip_counts.keys() - set(taxa)}
    name_map = {x: x if x in tip_counts else unmatched.pop(x.replace(" ", "_"), "") for x in taxa}
    return {taxon: tip_name for taxon, tip_name in name_map.items() if tip_name}

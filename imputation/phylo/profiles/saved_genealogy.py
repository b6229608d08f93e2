"""A genealogy as the variables of a result, and its restriction to the isolates of a later run."""

import numpy as np
import xarray as xr

from ...flat_tree import list_preorder
from ..distances.components import iter_slices
from .calls import ABSENT_ALLELE, CallMap
from .counts import pack_loci, unpack_loci
from .genealogy import Genealogy


def encode_genealogy(tree: Genealogy) -> xr.Dataset:
    """Return each node's parent, the root's alleles, and the mutations sorted by node."""
    node_count, locus_count = tree.alleles.shape
    parts = []
    for rows in iter_slices(node_count):
        nodes, loci = np.nonzero(unpack_loci(tree.mutated[rows], locus_count))
        parts.append(np.array([nodes + rows.start, loci, tree.alleles[rows][nodes, loci]], "u2"))
    names = "mutation_node", "mutation_locus", "mutation_allele"
    variables = {name: ("mutation", x) for name, x in zip(names, np.hstack(parts), strict=True)}
    variables["genealogy_parent"] = "genealogy_node", tree.parent
    return xr.Dataset(variables | {"root_allele": ("locus", tree.alleles[-1].copy())})


def restore_genealogy(
    previous: xr.Dataset, mapping: CallMap, alleles: np.ndarray
) -> tuple[Genealogy, np.ndarray]:
    """Return the genealogy of the unchanged isolates, in which the other rows are not attached.

    Also return, for each previous tip, its node, or if it was pruned the node that was its sibling.
    """
    old_parent, node_count = previous["genealogy_parent"].values, 2 * len(alleles)
    order = list_preorder(old_parent, np.zeros(len(old_parent), int)).tolist()
    new_nodes, parent, children = _prune_topology(old_parent, order, mapping.taxa, node_count)

    nodes, loci, codes = (previous[f"mutation_{x}"].values for x in ("node", "locus", "allele"))
    codes = mapping.convert_codes(loci, codes)
    nodes, loci, codes = (x[codes != ABSENT_ALLELE] for x in (nodes, mapping.loci[loci], codes))
    bounds = np.searchsorted(nodes, np.arange(len(old_parent) + 1)).tolist()
    node_alleles = np.zeros((node_count, alleles.shape[1]), np.uint16)
    root_codes = mapping.convert_codes(np.arange(len(mapping.loci)), previous["root_allele"].values)
    node_alleles[-1, mapping.loci] = np.where(root_codes == ABSENT_ALLELE, 1, root_codes)
    attached, siblings = [], new_nodes.copy()
    for old in order[1:]:
        if (node := new_nodes[old]) < 0:
            siblings[old] = siblings[old_parent[old]]
            continue
        if node != new_nodes[old_parent[old]]:  # Else its branch continues that of its parent.
            node_alleles[node] = node_alleles[parent[node]]
            attached.append(node)
        mutations = slice(bounds[old], bounds[old + 1])
        node_alleles[node, loci[mutations]] = codes[mutations]

    node_alleles[: len(alleles)] = alleles
    called = np.pad(pack_loci(alleles > 0), [(0, len(alleles)), (0, 0)])
    for node in attached[::-1]:
        called[parent[node]] |= called[node]
    called[-1], mutated = pack_loci(node_alleles[-1:] > 0), np.zeros_like(called)
    for rows in iter_slices(len(attached)):
        batch = attached[rows]
        node_alleles[batch] *= unpack_loci(called[batch], alleles.shape[1])
        differs = node_alleles[batch] != node_alleles[parent[batch]]
        mutated[batch] = pack_loci(differs) & called[batch]
    return Genealogy(parent, children, node_alleles, called, mutated), siblings[: len(mapping.taxa)]


def _prune_topology(
    old_parent: np.ndarray, preorder: list[int], tips: np.ndarray, node_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the node below each old node's branch or -1, and the new ``parent`` and ``children``.

    Internal nodes are numbered down from the root, since insertions take the lowest ones.
    """
    new_nodes = np.r_[tips, np.full(len(tips), -1)]
    parent, children = np.full(node_count, -1), np.full((node_count, 2), -1)
    joint = node_count - 1
    for old in preorder[:0:-1]:
        node, other = new_nodes[old], new_nodes[old_parent[old]]
        if node >= 0 and other >= 0:
            joint -= 1
            parent[node] = parent[other] = joint
            children[joint] = node, other
            node = joint
        new_nodes[old_parent[old]] = max(node, other) if min(node, other) < 0 else node
    parent[new_nodes[-1]], children[-1] = node_count - 1, new_nodes[-1]
    new_nodes[-1] = node_count - 1
    return new_nodes, parent, children

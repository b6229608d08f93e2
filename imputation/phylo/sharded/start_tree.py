"""The start tree, by average linkage on the observed pairs."""

import numpy as np

from ...kernels.jit import kernel
from ..distances.graph import Pairs, build_graph, find_representative
from .forest import Forest
from .lengths import fit_lengths

_MERGED_FRACTION = 0.25  # of the clusters, between updates of the average distances
_CORRECTION_COUNT = 2


def build_start_forest(pairs: Pairs, taxon_count: int) -> Forest:
    """Cluster by average linkage, and again after correcting for unequal root-to-tip lengths.

    The correction makes additive distances ultrametric (Farris and others 1970).
    """
    forest = fit_lengths(_link_taxa(pairs, np.zeros(taxon_count)), pairs)
    for _ in range(_CORRECTION_COUNT):
        forest = fit_lengths(_link_taxa(pairs, forest.depth[:taxon_count]), pairs)
    return root_at_taxa(forest, taxon_count)


def _link_taxa(pairs: Pairs, heights: np.ndarray) -> Forest:
    """Return rooted trees, by average linkage on the distances less both taxa's ``heights``."""
    taxon_count = len(heights)
    transformed = pairs.distance - heights[pairs.first] - heights[pairs.second]
    graph = build_graph(pairs.first, pairs.second, transformed, taxon_count)
    parent, linkage = _merge_clusters(*graph)
    depth = np.r_[heights, -linkage[taxon_count:] / 2]
    return Forest.from_parents(parent, (depth - depth[parent]).clip(0) * (parent >= 0))


def _merge_clusters(
    offsets: np.ndarray, columns: np.ndarray, sums: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's parent and linkage. A round merges many clusters, so rounds are few."""
    node_count = len(offsets) - 1
    parent, linkage = np.full(2 * node_count, -1, np.int32), np.zeros(2 * node_count)
    nodes, counts = np.arange(node_count), np.ones(len(sums), np.float32)
    while len(columns):
        best, nearest = np.full(len(nodes), np.inf), np.arange(len(nodes))
        _fill_nearest(offsets, columns, sums, counts, best, nearest)
        merge_count = int(_MERGED_FRACTION * np.isfinite(best).sum()) + 1
        clusters, links = np.argsort(best, kind="stable")[:merge_count], np.arange(len(nodes))
        node_count = _join_nearest(
            clusters, best, nearest, links, nodes, parent, linkage, node_count
        )
        is_retained = links == np.arange(len(nodes))
        labels, nodes = (is_retained.cumsum() - 1)[links], nodes[is_retained]
        offsets, columns, sums, counts = _contract_graph(
            offsets, columns, sums, counts, labels, np.argsort(labels, kind="stable")
        )
    return parent[:node_count], linkage[:node_count]


@kernel
def _fill_nearest(
    offsets: np.ndarray,
    columns: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
    best: np.ndarray,
    nearest: np.ndarray,
) -> None:
    for cluster in range(len(best)):
        for entry in range(offsets[cluster], offsets[cluster + 1]):
            if sums[entry] < best[cluster] * counts[entry]:
                best[cluster], nearest[cluster] = sums[entry] / counts[entry], columns[entry]


@kernel
def _join_nearest(
    clusters: np.ndarray,
    best: np.ndarray,
    nearest: np.ndarray,
    links: np.ndarray,
    nodes: np.ndarray,
    parent: np.ndarray,
    linkage: np.ndarray,
    node_count: int,
) -> int:
    """Merge each of ``clusters`` with its nearest, flatten ``links``, and return the node count."""
    for cluster in clusters:
        a, b = find_representative(links, cluster), find_representative(links, nearest[cluster])
        if a != b:
            parent[nodes[a]] = parent[nodes[b]] = node_count
            links[a], nodes[b], linkage[node_count] = b, node_count, best[cluster]
            node_count += 1
    for cluster in range(len(links)):
        links[cluster] = find_representative(links, cluster)
    return node_count


@kernel
def _contract_graph(
    offsets: np.ndarray,
    columns: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
    labels: np.ndarray,
    rows: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Add up the entries between each two ``labels``. ``rows`` are sorted by label."""
    new_offsets, entry_of_label = np.zeros(labels[rows[-1]] + 2, np.int64), np.full(len(labels), -1)
    new_columns, new_sums, new_counts = (
        np.empty_like(columns),
        np.zeros_like(sums),
        np.zeros_like(counts),
    )
    end = 0
    for row in rows:
        label = labels[row]
        for entry in range(offsets[row], offsets[row + 1]):
            other = labels[columns[entry]]
            if other != label:
                if entry_of_label[other] < new_offsets[label]:
                    entry_of_label[other], new_columns[end] = end, other
                    end += 1
                new_sums[entry_of_label[other]] += sums[entry]
                new_counts[entry_of_label[other]] += counts[entry]
        new_offsets[label + 1] = end
    return new_offsets, new_columns[:end], new_sums[:end], new_counts[:end]


def root_at_taxa(forest: Forest, taxon_count: int) -> Forest:
    """Suppress each root of degree 2, and root its tree at the taxon fewest branches from it."""
    parent, length = forest.parent.copy(), forest.length.copy()
    is_retained = (parent >= 0) | (forest.size == 1)
    for root in np.flatnonzero(~is_retained):
        nodes = forest.preorder[forest.rank[root] + 1 : forest.rank[root] + forest.size[root]]
        taxa, children = nodes[nodes < taxon_count], (nodes[0], nodes[forest.size[nodes[0]]])
        node, below, below_length = taxa[forest.level[taxa].argmin()], -1, 0.0
        while node != root:
            parent[node], length[node] = below, below_length
            node, below, below_length = forest.parent[node], node, forest.length[node]
        other = sum(children) - below
        parent[other], length[other] = below, length[other] + below_length
    indices = np.r_[is_retained.cumsum() - 1, -1]
    return Forest.from_parents(indices[parent[is_retained]], length[is_retained])

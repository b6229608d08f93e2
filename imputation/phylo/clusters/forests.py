"""Union-find on ``forests``: nodes by independent forests, holding each node's parent."""

import numpy as np

from ...kernels.jit import inlined, kernel


@inlined
def find_root(forests: np.ndarray, column: int, node: int) -> int:
    while forests[node, column] != node:
        forests[node, column] = forests[forests[node, column], column]
        node = forests[node, column]
    return node


@inlined
def link_nodes(forests: np.ndarray, column: int, i: int, j: int) -> None:
    a, b = find_root(forests, column, i), find_root(forests, column, j)
    forests[max(a, b), column] = min(a, b)


@kernel
def flatten_forests(forests: np.ndarray) -> np.ndarray:
    """Point each node at its root. A parent's index is never above its child's."""
    for node in range(len(forests)):
        for column in range(forests.shape[1]):
            forests[node, column] = forests[forests[node, column], column]
    return forests


@kernel
def join_partitions(partitions: np.ndarray) -> np.ndarray:
    """Link the taxa that share a label in any row. Labels are below the number of taxa."""
    forest = np.arange(partitions.shape[1]).astype(np.int32).reshape(-1, 1)
    for labels in partitions:
        first = np.full(len(labels), -1)
        for taxon, label in enumerate(labels):
            if first[label] < 0:
                first[label] = taxon
            link_nodes(forest, 0, first[label], taxon)
    return flatten_forests(forest)[:, 0].astype(np.int64)

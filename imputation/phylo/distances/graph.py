"""The observed pairs of a large matrix, as a graph."""

from typing import NamedTuple

import numpy as np

from ...kernels.jit import kernel

_SAMPLE_SIZE = 32  # of a taxon's nearest pairs, and of its other pairs


class Pairs(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    distance: np.ndarray

    def select_pairs(self, indices: np.ndarray) -> "Pairs":
        return Pairs(*(array[indices] for array in self))

    def mask_pairs(self, indices: np.ndarray) -> "Pairs":
        distance = self.distance.copy()
        distance[indices] = np.nan
        return self._replace(distance=distance)


class PairGraph(NamedTuple):
    """Compressed sparse rows, with each pair in both of its rows."""

    offsets: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def get_columns(self, row: int) -> np.ndarray:
        return self.columns[self.offsets[row] : self.offsets[row + 1]]

    def get_values(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]


@kernel
def build_graph(
    first: np.ndarray, second: np.ndarray, values: np.ndarray, taxon_count: int
) -> PairGraph:
    """Omit the pairs whose value is NaN."""
    offsets = np.zeros(taxon_count + 2, np.int64)
    for pair in range(len(values)):
        if not np.isnan(values[pair]):
            offsets[first[pair] + 2] += 1
            offsets[second[pair] + 2] += 1
    offsets = offsets.cumsum()
    columns, entries = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], values.dtype)
    for pair in range(len(values)):
        if not np.isnan(values[pair]):
            for row, column in ((first[pair], second[pair]), (second[pair], first[pair])):
                columns[offsets[row + 1]], entries[offsets[row + 1]] = column, values[pair]
                offsets[row + 1] += 1
    return PairGraph(offsets[:-1], columns, entries)


def encode_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return one integer for each unordered pair, which sorts as the listed pairs do."""
    return np.maximum(first, second).astype(np.int64) << 32 | np.minimum(first, second)


def decode_pairs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.divmod(keys, 2**32)


def find_keys(keys: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the indices of the pairs that are in the sorted ``keys``, and their indices there."""
    queries = encode_pairs(first, second) if len(keys) else keys
    indices = np.searchsorted(keys, queries).clip(0, len(keys) - 1)
    found = np.flatnonzero(keys[indices] == queries)
    return found, indices[found]


@kernel
def find_representative(links: np.ndarray, node: int) -> int:
    """Follow the ``links`` of a union-find structure, with path halving."""
    while links[node] != node:
        links[node] = links[links[node]]
        node = links[node]
    return node


@kernel
def find_spanning_pairs(pairs: Pairs, taxon_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of a spanning forest's pairs, and the lowest taxon of each component."""
    links, spanning, count = np.arange(taxon_count), np.empty(taxon_count, np.int64), 0
    for pair in range(len(pairs.distance)):
        first = find_representative(links, pairs.first[pair])
        second = find_representative(links, pairs.second[pair])
        if first != second and not np.isnan(pairs.distance[pair]):
            links[max(first, second)], spanning[count] = min(first, second), pair
            count += 1
    for taxon in range(taxon_count):
        links[taxon] = links[links[taxon]]
    return spanning[:count], links


def sample_pairs(graph: PairGraph, spanning: Pairs, rng: np.random.Generator) -> Pairs:
    """Return O(taxa) pairs: each taxon's nearest, some at random, and the ``spanning`` ones."""
    offsets, columns, values = graph
    degrees, is_retained = np.diff(offsets), np.ones(len(columns), bool)
    for taxon in np.flatnonzero(degrees > 2 * _SAMPLE_SIZE):
        row = slice(offsets[taxon], offsets[taxon + 1])
        is_retained[row] = False
        is_retained[row][np.argpartition(values[row], _SAMPLE_SIZE)[:_SAMPLE_SIZE]] = True
        is_retained[row][rng.integers(degrees[taxon], size=_SAMPLE_SIZE)] = True
    entries = np.flatnonzero(is_retained)
    rows = (np.searchsorted(offsets, entries, "right") - 1).astype(np.int32)
    first, second = np.r_[rows, spanning.first], np.r_[columns[entries], spanning.second]
    pairs = Pairs(first, second, np.r_[values[entries], spanning.distance])
    return pairs.select_pairs(np.unique(encode_pairs(first, second), return_index=True)[1])

"""The split encoding: an ``int`` bitmask of the taxa on the side that excludes taxon 0.

Bit i stands for taxon i. A split matrix is the same bits unpacked: boolean, splits x taxa.
Both take O(taxa^2) memory for a tree. Trees of any size are compared by 64-bit hashes of splits.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ...flat_tree import FlatTree


def compute_taxon_keys(indices: np.ndarray) -> np.ndarray:
    """Return a pseudorandom 64-bit key for each index, by SplitMix64. An index of -1 gives 0."""
    keys = (indices + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(factor)
    return keys


def hash_splits(tree: FlatTree, tip_indices: np.ndarray) -> np.ndarray:
    """Hash the split above each node; 0 if it is trivial. A tip whose index is -1 is ignored.

    The hash is the lesser of the two sides' sums of keys, modulo 2^64. Two trees of a million
    taxa have a collision with a probability under 1e-6.
    """
    keys = np.zeros(len(tree.parent), np.uint64)
    keys[tree.tips] = compute_taxon_keys(tip_indices)
    sums, counts = tree.sum_subtrees(keys), tree.sum_subtrees(keys > 0)
    return np.minimum(sums, sums[0] - sums) * ((counts > 1) & (counts < counts[0] - 1))


def hash_split_matrix(matrix: np.ndarray) -> np.ndarray:
    """Hash each row as ``hash_splits`` does. The columns are the taxon indices."""
    keys = compute_taxon_keys(np.arange(matrix.shape[1]))
    sums = np.array([keys[row].sum() for row in matrix], np.uint64)
    return np.minimum(sums, keys.sum() - sums)


def compute_node_splits(tree: FlatTree, taxa: Iterable[str]) -> dict[int, int]:
    """Return the non-trivial splits by node. Tips that are not in ``taxa`` are ignored."""
    bits, parents = {name: 1 << index for index, name in enumerate(taxa)}, tree.parent.tolist()
    clades = [bits.get(name, 0) for name in np.where(tree.is_tip, tree.name, "")]
    for node in range(len(parents) - 1, 0, -1):
        clades[parents[node]] |= clades[node]
    all_taxa = (1 << len(bits)) - 1
    splits = ((key, clade ^ all_taxa if clade & 1 else clade) for key, clade in enumerate(clades))
    return {key: split for key, split in splits if 1 < split.bit_count() < len(bits) - 1}


def unpack_splits(splits: Iterable[int], taxon_count: int) -> np.ndarray:
    byte_count = -(-taxon_count // 8)
    packed = np.frombuffer(b"".join([x.to_bytes(byte_count, "little") for x in splits]), np.uint8)
    return np.unpackbits(packed.reshape(-1, byte_count), 1, taxon_count, "little").view(bool)


def unpack_smaller_sides(splits: Iterable[int], taxon_count: int) -> np.ndarray:
    side = unpack_splits(splits, taxon_count)
    return side ^ (side.sum(axis=1, keepdims=True) > taxon_count / 2)


def match_hashes(previous: np.ndarray, current: np.ndarray) -> np.ndarray:
    """Return each of ``current`` as an index in ``previous``; -1 if it is 0, absent or repeated."""
    unique = pd.Series(previous).drop_duplicates(keep=False)
    matches = np.r_[unique.index, -1][pd.Index(unique).get_indexer(pd.Index(current))]
    return np.where(pd.Index(current).duplicated(keep=False) | (current == 0), -1, matches)

"""Simulated sparse pair tables, like those that genome comparison tools give for a database."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from ..phylo.sharded.forest import Forest, find_neighbours
from ..schema import MissingReason
from .supermatrix_simulation import simulate_sequences, simulate_yule_tree

_CANDIDATE_FACTOR = 3  # Nearest pairs are chosen among this many times as many tree neighbours.
_BATCH_SIZE = 4096


class SimulatedPairs(NamedTuple):
    pairs: xr.Dataset
    tree: str  # Newick
    bits: np.ndarray  # taxa x the 2 bits of a base x words of 64 sites


def simulate_pairs(
    taxon_count: int, seed: int = 0, *, nearest: int = 36, random: int = 8, sites: int = 2048
) -> SimulatedPairs:
    """Evolve sequences as ``simulate_supermatrix`` does, and list some of their JC69 distances.

    Each taxon is compared with its ``nearest`` taxa and with ``random`` others. With the
    defaults, it is in about 60 pairs. ``sites`` is a multiple of 64.
    """
    rng = np.random.default_rng(seed)
    tree = simulate_yule_tree(taxon_count, rng)
    names = sorted(sequences := simulate_sequences(tree, np.ones(sites), rng))
    planes = [[np.packbits(sequences[name] & bit) for bit in (1, 2)] for name in names]
    bits = np.array(planes).view(np.uint64)

    nodes = [*sorted(tree.tips(), key=lambda tip: tip.name), *tree.non_tips(include_self=True)]
    indices = {id(node): index for index, node in enumerate(nodes)}
    parent = np.array([indices.get(id(node.parent), -1) for node in nodes])
    forest = Forest.from_parents(parent, np.array([node.length or 0 for node in nodes]))
    count = min(_CANDIDATE_FACTOR * nearest + 1, taxon_count)
    taxa = np.arange(taxon_count, dtype=np.int32)[:, None]
    candidates = find_neighbours(forest, forest.length, taxon_count, taxa.ravel(), count)[0][:, 1:]
    order = np.argsort(compute_pair_distances(bits, taxa, candidates), kind="stable")
    partners = np.take_along_axis(candidates, order[:, :nearest], 1)
    partners = np.c_[partners, rng.integers(taxon_count, size=(taxon_count, random))]
    keys = np.maximum(taxa, partners) * taxon_count + np.minimum(taxa, partners)
    first, second = np.divmod(np.unique(keys[taxa != partners]), taxon_count)
    variables = {
        "pair_taxon": first.astype(np.int32),
        "pair_taxon_b": second.astype(np.int32),
        "pair_distance": compute_pair_distances(bits, first, second),
        "pair_reason": np.zeros(len(first), np.int8),
    }
    pairs = xr.Dataset(
        {name: ("pair", values) for name, values in variables.items()},
        {"taxon": np.array(names, object)},
        {"unlisted_reason": int(MissingReason.NOT_COMPARED)},
    )
    return SimulatedPairs(pairs, str(tree), bits)


def compute_pair_distances(bits: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the JC69 distances between the taxa at two index arrays, which are broadcast."""
    first, second = np.broadcast_arrays(first, second)
    counts = np.empty(first.size)
    for start in range(0, first.size, _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        changes = bits[first.flat[batch]] ^ bits[second.flat[batch]]
        counts[batch] = np.bitwise_count(changes[:, 0] | changes[:, 1]).sum(axis=1)
    return -0.75 * np.log1p(-counts / (48 * bits.shape[2])).reshape(first.shape)

"""Simulated supermatrices: genes of different rates, evolved along one known tree."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from skbio import TreeNode

from ..schema import PAIR, as_distances

_SYMBOLS, _GAP_STATE = np.frombuffer(b"ACGT-", "S1"), 4


class Supermatrix(NamedTuple):
    tree: TreeNode
    alignment: xr.DataArray
    distance: xr.DataArray


def simulate_supermatrix(
    taxa: int = 30, *, genes: int = 4, sites: int = 500, absent: float = 0.0, seed: int = 0
) -> Supermatrix:
    """Evolve genes under JC69 along a Yule tree with a relaxed clock.

    Parameters
    ----------
    taxa, genes, sites
        The numbers of taxa, of genes, and of sites per gene.
    absent
        The probability that a taxon's gene is missing. Each taxon keeps at least one gene.
    seed
        One seed gives the same tree and sequences for any value of ``absent``.

    Returns
    -------
    Supermatrix
        The ``tree``; the ``alignment``, with each site's ``gene`` and ``rate``, and ``-`` in
        missing genes; and the JC69 ``distance``, which is NaN where two taxa share no gene.

    Examples
    --------
    >>> simulate_supermatrix(8, genes=2, sites=100).alignment.shape
    (8, 200)
    """
    rng = np.random.default_rng(seed)
    tree, gene = simulate_yule_tree(taxa, rng), np.repeat(np.arange(genes), sites)
    rate = rng.lognormal(0, 0.4, genes)[gene]
    names = sorted(sequences := simulate_sequences(tree, rate, rng))
    uniform = rng.random((taxa, genes))
    is_present = (uniform >= absent) | (uniform == uniform.max(axis=1, keepdims=True))
    states = np.where(is_present[:, gene], [sequences[name] for name in names], _GAP_STATE)
    coords = {"taxon": names, "gene": ("site", gene), "rate": ("site", rate)}
    distance = xr.DataArray(_compute_jc69_distances(states), dict.fromkeys(PAIR, names), PAIR)
    alignment = xr.DataArray(_SYMBOLS[states], coords, ("taxon", "site"))
    return Supermatrix(tree, alignment, as_distances(distance))


def simulate_yule_tree(tip_count: int, rng: np.random.Generator, height: float = 0.2) -> TreeNode:
    """Merge random lineages, going back in time."""
    ages, width = np.cumsum(rng.exponential(1 / np.arange(tip_count, 1, -1))), len(str(tip_count))
    lineages = [(TreeNode(f"t{index + 1:0{width}}"), 0.0) for index in range(tip_count)]
    for age in ages * height / ages[-1]:
        pair = [lineages.pop(rng.integers(len(lineages))) for _ in range(2)]
        for child, child_age in pair:
            child.length = float((age - child_age) * rng.lognormal(0, 0.3))
        lineages.append((TreeNode(children=[child for child, _ in pair]), age))
    return lineages[0][0]


def simulate_sequences(
    tree: TreeNode, rate: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    states = {id(tree): rng.integers(4, size=len(rate), dtype=np.uint8)}
    for node in tree.preorder(include_self=False):
        is_redrawn = rng.random(len(rate)) > np.exp(-4 / 3 * rate * node.length)
        drawn = rng.integers(4, size=len(rate), dtype=np.uint8)
        states[id(node)] = np.where(is_redrawn, drawn, states[id(node.parent)])
    return {tip.name: states[id(tip)] for tip in tree.tips()}


def _compute_jc69_distances(states: np.ndarray) -> np.ndarray:
    def count_shared(site_mask: np.ndarray) -> np.ndarray:
        indicators = site_mask.astype(np.float32)
        return (indicators @ indicators.T).astype(float)

    match_counts = sum(count_shared(states == base) for base in range(4))
    with np.errstate(divide="ignore", invalid="ignore"):
        identity = match_counts / count_shared(states != _GAP_STATE)
        return 0.75 * np.log(3 / (4 * identity - 1).clip(0))

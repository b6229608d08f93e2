"""Supermatrices evolved under GTR with gamma rates, on trees without a strict clock."""

import numpy as np
import xarray as xr
from skbio import TreeNode

from gapmend.imputation import simulate_supermatrix

_PAIRS = np.triu_indices(4, 1)


def simulate_genes(taxon_count: int, gene_count: int, seed: int) -> tuple[TreeNode, xr.DataArray]:
    """The seed also draws the tree's height, its departure from a clock, and the gene lengths."""
    rng = np.random.default_rng([seed, taxon_count])
    tree = simulate_supermatrix(taxon_count, genes=1, sites=1, seed=seed).tree
    scale, deviation = rng.choice([1, 2, 4]), rng.choice([0.3, 0.6, 0.9])
    for node in tree.preorder(include_self=False):
        node.length *= scale * rng.lognormal(-(deviation**2) / 2, deviation)
    for index, tip in enumerate(tips := sorted(tree.tips(), key=lambda _: rng.random())):
        tip.name = f"t{index}"
    tree.clear_caches()
    lengths = (rng.uniform(0.5, 1.5, gene_count) * rng.choice([300, 600])).astype(int)
    genes = [_evolve_gene(tree, length, rng) for length in lengths]
    states = np.hstack([[gene[id(tip)] for tip in tips] for gene in genes])
    names = np.repeat([f"gene{index}" for index in range(gene_count)], lengths)
    coords = {"taxon": [tip.name for tip in tips], "gene": ("site", names)}
    return tree, xr.DataArray(np.frombuffer(b"ACGT", "S1")[states], coords, ("taxon", "site"))


def _evolve_gene(tree: TreeNode, length: int, rng: np.random.Generator) -> dict[int, np.ndarray]:
    frequencies, matrix = rng.dirichlet([15] * 4), np.zeros((4, 4))
    matrix[_PAIRS] = rng.lognormal(0, 0.4, 6) * [1, 4, 1, 1, 4, 1]
    matrix = (matrix + matrix.T) * frequencies
    matrix -= np.diag(matrix.sum(axis=1))
    values, vectors = np.linalg.eig(matrix / -(frequencies @ matrix.diagonal()))
    inverse, shape = np.linalg.inv(vectors), rng.uniform(0.3, 1.2)
    rates = rng.gamma(shape, 1 / shape, length) * rng.lognormal(0, 0.5)
    states = {id(tree): rng.choice(4, length, p=frequencies)}
    for node in tree.preorder(include_self=False):
        decays = np.exp(np.outer(rates * node.length, values))
        cumulative = ((vectors[states[id(node.parent)]] * decays) @ inverse).cumsum(axis=1)
        states[id(node)] = (rng.random((length, 1)) > cumulative[:, :3]).sum(axis=1)
    return states

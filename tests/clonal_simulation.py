"""Simulated clonal genomes, for the tests and the benchmark of SNP alignments."""

import numpy as np
import xarray as xr

from gapmend.imputation import simulate_supermatrix

BASES = np.array([b"A", b"C", b"G", b"T"])


def simulate_clonal_alignment(
    taxon_count, site_count, constant_ratio, seed, *, gamma_shape=None, base_frequencies=None
):
    """Return an alignment with about one substitution per ``constant_ratio`` sites.

    By default the site rates and the base frequencies are uniform.
    """
    tree, rng = simulate_supermatrix(taxon_count, seed=seed).tree, np.random.default_rng(seed)
    rates = rng.gamma(gamma_shape, 1 / gamma_shape, site_count) if gamma_shape else 1
    rates = rates / tree.total_length() / constant_ratio
    if base_frequencies is None:
        states = {id(tree): rng.integers(4, size=site_count, dtype=np.uint8)}
    else:
        states = {id(tree): rng.choice(4, site_count, p=base_frequencies)}
    for node in tree.preorder(include_self=False):
        is_changed = rng.random(site_count) < rates * node.length
        # XOR with 2 is a transition, and with 1 or 3 a transversion.
        substitutions = rng.choice(np.array([2, 1, 3], np.uint8), site_count, p=[0.7, 0.15, 0.15])
        states[id(node)] = states[id(node.parent)] ^ (substitutions * is_changed)
    letters = BASES[[states[id(tip)] for tip in tree.tips()]]
    return xr.DataArray(letters, {"taxon": [tip.name for tip in tree.tips()]}, ("taxon", "site"))


def split_constant_sites(alignment):
    """Return the variable sites, and the count of constant sites for each of ``BASES``."""
    is_variable = (alignment.values != alignment.values[0]).any(axis=0)
    counts = [int((alignment.values[0, ~is_variable] == base).sum()) for base in BASES]
    return alignment[:, is_variable], counts

"""The missingness patterns of a tree study. Each masks about ``fraction`` of the pairs or genes.

``clades`` is a boolean matrix of clades x taxa.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr
from numpy.random import Generator

from ..alignment_schema import encode_states
from ..errors import InputError
from ..phylo.alignments.genes import compute_coverage, find_blocks
from .masks import restore_empty_rows

_MAX_SIZE_RATIO = 1.2  # between a masked clade and the requested size
_MIN_CLADE_COUNT = 3  # to choose from, so that replicates differ


def mask_random_pairs(matrix: xr.DataArray, fraction: float, rng: Generator) -> np.ndarray:
    values = matrix.values.copy()
    observed = np.argwhere(np.triu(~np.isnan(values), 1))
    i, j = rng.permutation(observed)[: max(1, round(fraction * len(observed)))].T
    values[i, j] = values[j, i] = np.nan
    return values


def mask_pair_block(matrix: xr.DataArray, fraction: float, rng: Generator) -> np.ndarray:
    values = matrix.values.copy()
    first, second = _sample_taxon_sets(np.arange(len(values)), len(values), fraction, rng)
    values[np.ix_(first, second)] = values[np.ix_(second, first)] = np.nan
    return values


def mask_query_pairs(matrix: xr.DataArray, fraction: float, rng: Generator) -> np.ndarray:
    size = round(_compute_group_size(len(matrix), fraction))
    return mask_pairs_within(matrix.values, rng.permutation(len(matrix))[:size])


def mask_clade_pairs(
    matrix: xr.DataArray, fraction: float, rng: Generator, clades: np.ndarray
) -> np.ndarray:
    clade = rng.choice(_select_clades(clades, _compute_group_size(len(matrix), fraction)))
    return mask_pairs_within(matrix.values, np.flatnonzero(clade))


def mask_pairs_within(distance: np.ndarray, taxa: np.ndarray) -> np.ndarray:
    masked = distance.copy()
    masked[np.ix_(taxa, taxa)] = np.where(np.eye(len(taxa)), 0, np.nan)
    return masked


def mask_far_pairs(distance: np.ndarray, fraction: float) -> np.ndarray:
    """Replace the largest observed distances by infinity, which marks them as too far."""
    cutoff = np.nanquantile(distance[np.triu_indices(len(distance), 1)], 1 - fraction)
    return np.where(distance > cutoff, np.inf, distance)


def mask_site_block(alignment: xr.DataArray, fraction: float, rng: Generator) -> np.ndarray:
    """Mask complementary halves of the genes, or of the sites, in two sets of taxa."""
    symbols, genes = alignment.values.copy(), get_gene_indices(alignment)
    half = np.arange(len(genes)) < len(genes) / 2
    if "gene" in alignment.coords and genes.any():
        half = genes <= np.abs(np.bincount(genes).cumsum() - len(genes) / 2)[:-1].argmin()
    candidates = np.flatnonzero(get_presence_mask(alignment, half * 1).all(axis=1))
    first, second = _sample_taxon_sets(candidates, len(symbols), fraction, rng)
    symbols[np.ix_(first, half)] = symbols[np.ix_(second, ~half)] = b"-"
    return symbols


def mask_genes(alignment: xr.DataArray, fraction: float, rng: Generator) -> np.ndarray:
    """Each taxon retains at least one of its genes."""
    genes = get_gene_indices(alignment)
    is_present = get_presence_mask(alignment, genes)
    uniform = rng.random(is_present.shape) * is_present
    candidates = np.argwhere(is_present & (uniform < uniform.max(axis=1, keepdims=True)))
    is_present[*rng.permutation(candidates)[: max(1, round(fraction * is_present.sum()))].T] = False
    return np.where(is_present[:, genes], alignment.values, b"-")


def mask_clade_genes(
    alignment: xr.DataArray, fraction: float, rng: Generator, clades: np.ndarray
) -> np.ndarray:
    """Each gene loses one clade, and each taxon retains at least one of its genes."""
    genes = get_gene_indices(alignment)
    is_present = get_presence_mask(alignment, genes)
    draws = rng.random(is_present.shape) * is_present
    is_dropped = rng.choice(_select_clades(clades, fraction * len(alignment)), draws.shape[1]).T
    is_retained = restore_empty_rows(is_present & ~is_dropped, draws)
    return np.where(is_retained[:, genes], alignment.values, b"-")


def _compute_group_size(taxon_count: int, fraction: float) -> float:
    """Return the size of a set of taxa that has ``fraction`` of all pairs, and is not all taxa."""
    size = 0.5 + np.sqrt(0.25 + fraction * taxon_count * (taxon_count - 1))
    return float(np.clip(size, 2, taxon_count - 1))


def _select_clades(clades: np.ndarray, size: float) -> np.ndarray:
    """Return the rows of ``clades`` with about ``size`` taxa, or else the nearest few."""
    differences = np.abs(np.log(clades.sum(axis=1) / size))
    nearest = np.sort(differences)[:_MIN_CLADE_COUNT].max()
    return clades[differences <= max(np.log(_MAX_SIZE_RATIO), nearest)]


def _sample_taxon_sets(
    candidates: np.ndarray, taxon_count: int, fraction: float, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample two sets of similar size, with up to ``fraction`` of all pairs between them."""
    if len(candidates) < 2:
        raise InputError("gaps=block needs 2 taxa with sequence in both halves of the alignment")
    pair_count, order = fraction * taxon_count * (taxon_count - 1) / 2, rng.permutation(candidates)
    size = int(np.clip(round(pair_count**0.5), 1, len(candidates) // 2))
    return order[:size], order[size : size + max(1, round(pair_count / size))]


def get_presence_mask(alignment: xr.DataArray, genes: np.ndarray) -> np.ndarray:
    return compute_coverage(encode_states(alignment), genes) > 0


def get_gene_indices(alignment: xr.DataArray) -> np.ndarray:
    if "gene" in alignment.coords:
        return pd.factorize(alignment["gene"].values)[0]
    return find_blocks(encode_states(alignment))


MATRIX_MASKS: dict[str, Callable[..., np.ndarray]] = {
    "random": mask_random_pairs,
    "block": mask_pair_block,
    "clade": mask_clade_pairs,
    "queries": mask_query_pairs,
    "far": lambda matrix, fraction, _: mask_far_pairs(matrix.values, fraction),
}
ALIGNMENT_MASKS: dict[str, Callable[..., np.ndarray]] = {
    "block": mask_site_block,
    "genes": mask_genes,
    "clade-genes": mask_clade_genes,
}

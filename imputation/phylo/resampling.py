"""Sampling distance matrices that are consistent with an imputation result."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from ..execution import SERIAL
from .alignments.gene_averaging import average_completed_genes, average_observed_genes
from .alignments.impute import restore_genes
from .alignments.substitution_models import compute_pairwise_distances
from .distances.impute import impute_distances
from .distances.intervals import IntervalSampler
from .trees.topology import PreorderEdges

_AVERAGING_ROUNDS = 9


@dataclass(frozen=True)
class SiteResampler:
    """Resamples ``fraction`` of the sites within each gene, and imputes again."""

    result: xr.Dataset
    taxon_indices: np.ndarray
    edges: PreorderEdges
    fraction: float = 1

    def draw_matrix(self, rng: np.random.Generator, out: np.ndarray) -> None:
        result, gene = self.result, self.result["gene_of_site"].values
        sites_by_gene, sizes = np.argsort(gene, kind="stable"), np.bincount(gene)
        resampled = sites_by_gene[(sizes.cumsum() - sizes)[gene] + rng.integers(sizes[gene])]
        sites = np.where(rng.random(len(gene)) < self.fraction, resampled, np.arange(len(gene)))
        genes = restore_genes(result, self.taxon_indices, sites)
        if result.attrs["gene_aware"]:
            sampler = IntervalSampler.from_result(result, self.taxon_indices, self.edges)
            sampler.draw_matrix(rng, out)
            guide = np.where(sampler.matrices[0], np.nan, out)
            guide = average_observed_genes(genes, guide, SERIAL, round_count=1)
            guide = np.where(np.isnan(guide), out, guide)
            out[:] = average_completed_genes(genes, guide, SERIAL, _AVERAGING_ROUNDS)[0]
            return
        pairwise, _ = compute_pairwise_distances(genes.states, genes.model)
        method, seed = result.attrs["method"], int(rng.integers(2**63))
        replicate = impute_distances(pairwise, method, seed=seed, join_groups=True)
        out[:] = replicate["distance"].values
        if method == "auto":
            IntervalSampler.from_result(replicate, np.arange(len(out)), self.edges).draw_matrix(
                rng, out
            )

"""The genes of a supermatrix, and the distance matrix of each."""

from typing import NamedTuple

import numpy as np

from ...alignment_schema import UNKNOWN
from ...kernels.jit import kernel
from ...schema import MissingReason
from ..distances.auto.initialisation import compute_initial_estimate, find_censored_pairs
from .substitution_models import (
    AlignmentModel,
    DistanceModel,
    MixedModel,
    compute_pairwise_distances,
    get_min_sites,
)

MIN_COVERAGE = 0.1  # Below this, a taxon's sequence of a gene counts as missing.
_MIN_BLOCK_LENGTH = 100
_MIN_BOUNDARY_FRACTION = 0.03  # of the taxa, whose sequences start or end at a block boundary
_MAX_DISTANCE = 2.5  # Above this, a gene's distance is mostly noise, and is right-censored.
_MAX_CACHE_BYTES = 2**28
# Further genes are packed to half their size. That limit grows with the alignment, because a gene
# that is not cached is recomputed in each round, at about 20 times the cost of the round.
_PACKED_BYTES_PER_CELL, _MAX_PACKED_BYTES = 8, 2**31


class GeneDistances(NamedTuple):
    taxa: np.ndarray  # the indices of those with enough sites
    distance: np.ndarray  # with an initial estimate for each missing value
    sites: np.ndarray  # the shared site count of each pair; 0 for an estimate
    reliability: np.ndarray  # of each taxon, from 0 to 1 for a full-length sequence
    length: float  # the site count of a full-length sequence


class _PackedGene(NamedTuple):
    """``GeneDistances`` with both symmetric matrices in one."""

    taxa: np.ndarray
    matrix: np.ndarray  # site counts, with the bits of the float32 distances below the diagonal
    reliability: np.ndarray
    length: float


class GeneDistanceCache:
    """Computes each gene's matrix on demand, and caches those that fit in the memory limits."""

    def __init__(self, states: np.ndarray, gene_of_site: np.ndarray, model: AlignmentModel) -> None:
        self.states, self.gene_of_site, self.model = states, gene_of_site, model
        self.gene_sites = list_gene_sites(gene_of_site)
        self.cached: dict[int, GeneDistances | _PackedGene | None] = {}
        self.cached_bytes = 0  # Threads may miscount it, which changes no result.

    def __len__(self) -> int:
        return len(self.gene_sites)

    def __getitem__(self, index: int) -> GeneDistances | None:
        """Return None for a gene with no positive distance."""
        if index not in self.cached:
            self._add_to_cache(index, computed := self._compute_distances(index))
            return computed
        if not isinstance(gene := self.cached[index], _PackedGene):
            return gene
        bits, sites = _unpack_matrix(gene.matrix)
        return GeneDistances(gene.taxa, bits.view(np.float32), sites, gene.reliability, gene.length)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"cached": {}, "cached_bytes": 0}

    def get_states(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a gene's taxa x sites states, and the indices of the taxa with enough sites."""
        states = self.states.take(self.gene_sites[index], axis=1)
        site_counts = (states != UNKNOWN).sum(axis=1, dtype=np.int32)
        return states, np.flatnonzero(site_counts >= get_min_sites(states.shape[1]))

    def get_model(self, index: int) -> DistanceModel:
        """Return the model of a gene's alphabet."""
        if not isinstance(model := self.model, MixedModel):
            return model
        return model.protein if model.is_protein[self.gene_sites[index]].any() else model.dna

    def mask_sequences(self, is_masked: np.ndarray) -> "GeneDistanceCache":
        """Return the genes without the sequences that a taxa x genes array selects."""
        if not is_masked.any():
            return self
        states = self.states.copy()
        for taxon, index in np.argwhere(is_masked):
            states[taxon, self.gene_sites[index]] = UNKNOWN
        masked = GeneDistanceCache(states, self.gene_of_site, self.model)
        masked.cached = {i: gene for i, gene in self.cached.items() if not is_masked[:, i].any()}
        masked.cached_bytes = sum(map(_count_bytes, masked.cached.values()))
        return masked

    def _add_to_cache(self, index: int, gene: GeneDistances | None) -> None:
        entry: GeneDistances | _PackedGene | None = gene
        if gene and self.cached_bytes + _count_bytes(gene) > _MAX_CACHE_BYTES:
            packed_limit = min(_PACKED_BYTES_PER_CELL * self.states.size, _MAX_PACKED_BYTES)
            if self.cached_bytes + gene.sites.nbytes > _MAX_CACHE_BYTES + packed_limit:
                return
            is_lower = np.tri(len(gene.taxa), k=-1, dtype=bool)
            matrix = np.where(is_lower, gene.distance.view(np.int32), gene.sites)
            entry = _PackedGene(gene.taxa, matrix, gene.reliability, gene.length)
        self.cached[index] = entry
        self.cached_bytes += _count_bytes(entry)

    def _compute_distances(self, index: int) -> GeneDistances | None:
        states, taxa = self.get_states(index)
        if len(taxa) < 2:
            return None
        distance, sites = compute_pairwise_distances(states[taxa], self.get_model(index))
        length, is_observed = np.quantile(sites.diagonal(), 0.9), distance <= _MAX_DISTANCE
        if not distance[is_observed].any():
            return None
        scale = distance[is_observed].mean()
        reliability = (sites.diagonal() / length).clip(0, 1) * is_observed.mean(axis=1)
        if is_observed.all():
            return GeneDistances(
                taxa, distance.astype(np.float32), sites, reliability, float(length)
            )
        scaled = np.where(is_observed, distance / scale, np.nan).astype(np.float32)
        estimate, limit = compute_initial_estimate(scaled), _MAX_DISTANCE / scale
        reason = (distance > _MAX_DISTANCE) * np.int8(MissingReason.TOO_FAR)
        np.maximum(estimate, limit, out=estimate, where=find_censored_pairs(scaled, reason, limit))
        estimate *= np.float32(scale)
        return GeneDistances(taxa, estimate, sites * is_observed, reliability, float(length))


def list_gene_sites(gene_of_site: np.ndarray) -> list[np.ndarray]:
    """Return each gene's site indices."""
    order, lengths = np.argsort(gene_of_site, kind="stable"), np.bincount(gene_of_site)
    return np.split(order, lengths.cumsum()[:-1])


def _count_bytes(gene: GeneDistances | _PackedGene | None) -> int:
    return sum(field.nbytes for field in gene or () if isinstance(field, np.ndarray))


@kernel
def _unpack_matrix(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the symmetric matrices of the strict lower triangle, and of the upper one."""
    lower, upper = np.empty_like(matrix), np.empty_like(matrix)
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            value, transposed = matrix[i, j], matrix[j, i]
            lower[i, j] = value if j < i else transposed
            upper[i, j] = transposed if j < i else value
        lower[i, i] = 0
    return lower, upper


def find_blocks(states: np.ndarray) -> np.ndarray:
    """Return each site's block index, by binary segmentation of the pattern of unknown states."""
    is_known, margin = states != UNKNOWN, _MIN_BLOCK_LENGTH
    min_gain = margin / 2 * max(_MIN_BOUNDARY_FRACTION * len(states), 0.9)
    is_start, stack = np.zeros(states.shape[1], int), [(0, states.shape[1])]
    while stack:
        start, stop = stack.pop()
        if (width := stop - start) < 2 * margin:
            continue
        left_widths, gain = np.arange(1, width), _sum_squared_cumsums(is_known, start, stop)
        gain = (gain * width / left_widths / left_widths[::-1])[margin - 1 : width - margin]
        if gain.max() >= min_gain:
            is_start[boundary := start + margin + int(gain.argmax())] = 1
            stack += [(start, boundary), (boundary, stop)]
    blocks = is_start.cumsum()
    # Terminal gaps alone do not make a supermatrix.
    return blocks * (
        (compute_coverage(states, blocks) < MIN_COVERAGE).mean() >= _MIN_BOUNDARY_FRACTION
    )


@kernel
def _sum_squared_cumsums(is_known: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Sum the squared cumulative sums of the centred rows, over columns ``start`` to ``stop``."""
    sums = np.zeros(stop - start - 1)
    for taxon in range(len(is_known)):
        row, known_count, count = is_known[taxon, start:stop], 0, 0
        for site in range(len(row)):
            known_count += row[site]
        mean = known_count / len(row)
        for site in range(len(sums)):
            count += row[site]
            sums[site] += (count - mean * (site + 1)) ** 2
    return sums


def compute_coverage(states: np.ndarray, gene_of_site: np.ndarray) -> np.ndarray:
    """Return taxa x genes: the known sites, as a fraction of the gene's median non-zero count."""
    starts = np.flatnonzero(np.diff(gene_of_site, prepend=-1))  # of the runs of one gene
    run_counts = (np.add.reduceat(row != UNKNOWN, starts, dtype=np.int32) for row in states)
    site_counts = np.array([np.bincount(gene_of_site[starts], counts) for counts in run_counts])
    medians = [np.median(counts[counts > 0]) if counts.any() else 1 for counts in site_counts.T]
    return (site_counts / medians).clip(0, 1)

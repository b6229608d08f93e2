"""The distances between any sequences of an alignment, computed on demand."""

import numpy as np

from ...alignment_schema import UNKNOWN
from ...schema import MissingReason
from ..distances.components import iter_slices
from .genes import GeneDistanceCache
from .substitution_models import (
    TileEstimator,
    combine_alphabets,
    compute_pairwise_distances,
    count_patterns,
    get_min_sites,
    pack_planes,
    split_alphabets,
)

_TILE_COLUMNS = 2_048  # Their bit planes fit in the processor's cache.
_MAX_SAMPLED_TAXA, _RATE_ITERATIONS, _MIN_RATE = 48, 20, 0.02
# Coverage and weights are integers, so that sums over genes do not depend on a tile's shape.
_COVERAGE_LEVELS, _RATE_LEVELS = 16, 4_096


class SequenceTiles:
    """Returns the distances and ``MissingReason`` codes of rows x columns, for any index arrays.

    With several genes, the distance of their concatenation is divided by the mean rate of the
    genes that the pair shares. ``gene_rates`` are estimated unless they are passed.
    """

    def __init__(self, genes: GeneDistanceCache, gene_rates: np.ndarray | None = None) -> None:
        self.estimators = [TileEstimator(*x) for x in split_alphabets(genes.states, genes.model)]
        self.min_sites = get_min_sites(genes.states.shape[1])
        # In an alphabet of one residue, every known state is residue 0.
        self.known_plane = pack_planes((genes.states == UNKNOWN).view(np.uint8), 1)[:1]
        self.gene_lengths = np.array([len(sites) for sites in genes.gene_sites])
        counts = [(genes.states[:, sites] != UNKNOWN).sum(axis=1) for sites in genes.gene_sites]
        levels = np.ceil(_COVERAGE_LEVELS * np.column_stack(counts) / self.gene_lengths)
        self.coverage = levels.astype(np.uint8)
        residue_counts = np.array([genes.get_model(x).residue_count for x in range(len(genes))])
        self.alphabet_masks = np.unique(residue_counts)[:, None] == residue_counts
        self.gene_rates = self._estimate_rates(genes) if gene_rates is None else gene_rates

    def __call__(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distance = self.compute_distances(rows, columns)
        distance[rows[:, None] == columns] = 0
        reason = np.isnan(distance) * np.int8(MissingReason.TOO_FEW_SITES)
        is_saturated = np.isinf(distance)
        distance[is_saturated], reason[is_saturated] = np.nan, MissingReason.TOO_FAR
        return distance, reason

    def compute_distances(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return NaN for too few shared sites, and infinity for saturation."""
        distance = np.empty((len(rows), len(columns)))
        for chunk in iter_slices(len(columns), _TILE_COLUMNS):
            parts = self._compute_parts(rows, columns[chunk])
            distance[:, chunk] = self._combine_parts(parts, rows, columns[chunk], self.gene_rates)
        return distance

    def count_sites(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the number of sites that each pair shares."""
        planes = (self.known_plane.take(x, axis=2) for x in (rows, columns))
        return count_patterns(*planes, np.zeros((1, 2), int), len(columns))[0].astype(np.int32)

    def _compute_parts(self, rows: np.ndarray, columns: np.ndarray) -> list[np.ndarray]:
        return [x.compute_tile(rows, columns, diagonal=len(columns)) for x in self.estimators]

    def _combine_parts(
        self, parts: list[np.ndarray], rows: np.ndarray, columns: np.ndarray, rates: np.ndarray
    ) -> np.ndarray:
        if len(rates) == 1:
            return parts[0][0]
        left, right = self.coverage[rows].astype(float), self.coverage[columns].astype(float).T
        mean_rates = [
            (left * lengths * (_RATE_LEVELS * rates).round())
            @ right
            / (_RATE_LEVELS * (left * lengths) @ right).clip(1)
            for lengths in self.alphabet_masks * self.gene_lengths
        ]
        return combine_alphabets(parts, mean_rates, self.min_sites)[0]

    def _estimate_rates(self, genes: GeneDistanceCache) -> np.ndarray:
        """Fit each gene's distances on a sample of its taxa to their rate-corrected distances."""
        rates, samples, rng = np.ones(len(genes)), {}, np.random.default_rng(0)
        for index in range(len(genes)) if len(genes) > 1 else ():
            states, taxa = genes.get_states(index)
            if len(taxa := rng.permutation(taxa)[:_MAX_SAMPLED_TAXA]) > 1:
                distance = compute_pairwise_distances(states[taxa], genes.get_model(index))[0]
                samples[index] = taxa, distance, self._compute_parts(taxa, taxa)
        for _ in range(_RATE_ITERATIONS):
            for index, (taxa, distance, parts) in samples.items():
                corrected = self._combine_parts(parts, taxa, taxa, rates)
                is_used = np.tril(np.isfinite(distance + corrected), -1)
                if total := corrected[is_used].sum():
                    rates[index] = max(distance[is_used].sum() / total, _MIN_RATE)
            rates /= np.average(rates, weights=self.gene_lengths)
        return rates

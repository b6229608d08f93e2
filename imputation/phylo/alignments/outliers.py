"""Sequences that do not belong in their gene: contaminated, paralogous, reversed or misaligned."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .displacement import GeneScores, score_genes
from .genes import GeneDistanceCache
from .misalignment import compute_profile_divergence, find_misaligned_rows

_MAX_ROUNDS = 6
_MIN_EXCESS_DIVERGENCE = 0.75  # 0 is like the taxon's other genes, and 1 a random sequence
_MIN_KMER_DIVERGENCE = 0.12  # The k-mers of a sequence nearer to the profile are not examined.
_MIN_SUSPECT_SCORE = 0.7
_TIE_RATIO = 0.85
_MAX_COPY_RATIO = 0.4


class OutlierReason(IntEnum):
    NONE = 0
    MISPLACED = 1  # nearest to a taxon that is distant in the other genes
    DIVERGENT = 2  # far from all taxa, unlike the taxon's other genes
    REVERSED = 3
    MISALIGNED = 4
    CONFLICTING = 5  # The taxon's only two genes disagree, and either may be right.


class Outliers(NamedTuple):
    """Arrays of taxa x genes. ``score`` is NaN where nothing can be scored; its threshold is 1."""

    score: np.ndarray
    reason: np.ndarray

    @property
    def is_maskable(self) -> np.ndarray:
        return (self.reason != OutlierReason.NONE) & (self.reason != OutlierReason.CONFLICTING)


def find_outliers(genes: GeneDistanceCache, guide: np.ndarray) -> Outliers:
    """Flag the top-scoring sequences and rescore the rest without them, until none is flagged.

    One round is not enough, because an outlier also raises the scores of its neighbours and of its
    taxon's other genes. ``guide`` is the alignment's pairwise matrix.
    """
    outliers = compare_with_profiles(genes)
    if len(genes) < 2 or not (scale := np.nanmean(guide)):
        return outliers
    guide = (guide / scale).astype(np.float32)
    indices, scores = set(range(len(genes))), dict[int, GeneScores]()
    for _ in range(_MAX_ROUNDS):
        is_excluded = outliers.reason != OutlierReason.NONE
        scores = {index: gene for index, gene in scores.items() if index not in indices}
        scores |= score_genes(genes, indices, is_excluded, guide)
        if not _mark_top_outliers(scores, outliers):
            break
        # Other genes have no sequence that masking could bring near the threshold.
        is_suspect = (outliers.score >= _MIN_SUSPECT_SCORE) | (outliers.reason > 0)
        indices = set(np.flatnonzero((is_suspect & ~is_excluded).any(axis=0)).tolist())
    return outliers


def compare_with_profiles(genes: GeneDistanceCache) -> Outliers:
    """Flag the sequences that are too far from all others to have a usable distance."""
    divergence, local_divergence = np.full((2, len(genes.states), len(genes)), np.nan)
    for index in range(len(genes)):
        states, taxa = genes.get_states(index)
        scores = compute_profile_divergence(states[taxa], genes.get_model(index).residue_count)
        divergence[taxa, index], local_divergence[taxa, index] = scores
    other_count = np.count_nonzero(~np.isnan(divergence), axis=1, keepdims=True) - 1.0
    other_count[other_count < 1] = np.nan
    baseline = ((np.nansum(divergence, axis=1, keepdims=True) - divergence) / other_count).clip(0)
    score = (local_divergence - baseline) / _MIN_EXCESS_DIVERGENCE / (1 - baseline.clip(0, 0.3))
    reason = (score >= 1) * np.int8(OutlierReason.DIVERGENT)
    score[score < 1] = np.nan

    # An outgroup diverges in every gene, but less than a taxon that is reversed throughout.
    is_candidate = divergence - np.nan_to_num(baseline).clip(0, 0.4) > _MIN_KMER_DIVERGENCE
    for index in np.flatnonzero(is_candidate.any(axis=0)).tolist():
        states, is_selected = genes.get_states(index)[0], is_candidate[:, index]
        residue_count = genes.get_model(index).residue_count
        for taxon, name in find_misaligned_rows(states, is_selected, residue_count).items():
            reason[taxon, index] = OutlierReason[name]
            score[taxon, index] = divergence[taxon, index] / _MIN_KMER_DIVERGENCE
    return Outliers(score, reason)


def _mark_top_outliers(scores: dict[int, GeneScores], outliers: Outliers) -> bool:
    """Record the scores, and flag the outliers that no higher score explains. False if none."""
    score, nearest_ratio = np.full((2, *outliers.score.shape), np.nan)
    reason = np.full_like(outliers.reason, OutlierReason.MISPLACED)
    for index, gene in scores.items():
        score[gene.taxa, index] = np.maximum(gene.displacement, gene.divergence)
        nearest_ratio[gene.taxa, index] = gene.nearest_ratio
        reason[gene.taxa[gene.divergence >= 1], index] = OutlierReason.DIVERGENT
    np.copyto(outliers.score, score, where=~np.isnan(score))
    is_scored, score = ~np.isnan(score), np.nan_to_num(score)
    is_top = (score >= 1) & (score == score.max(axis=1, keepdims=True))
    for index, gene in scores.items():
        # If two taxa share a sequence and no relatives identify its source, both are flagged.
        neighbour_score = score[np.c_[gene.nearest, gene.relatives], index].max(axis=1)
        is_top[gene.taxa, index] &= score[gene.taxa, index] >= _TIE_RATIO * neighbour_score

    for taxon in np.flatnonzero(is_top.any(axis=1) & (is_scored.sum(axis=1) == 2)):
        # Each of two genes is displaced from the other. Only a near copy of another taxon's
        # sequence identifies the outlier, and only in a gene where near copies are rare.
        if (reason[taxon, is_top[taxon]] == OutlierReason.MISPLACED).all():
            ratios = np.nan_to_num(nearest_ratio[taxon], nan=np.inf)
            is_top[taxon] = is_copy = ratios < _MAX_COPY_RATIO * min(np.sort(ratios)[1], 1)
            if not is_copy.any():
                is_top[taxon], reason[taxon] = is_scored[taxon], OutlierReason.CONFLICTING
    outliers.reason[is_top] = reason[is_top]
    return bool(is_top.any())

"""Scoring each sequence by how far its gene displaces its taxon, relative to the other genes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...kernels.jit import kernel
from ...kernels.quantiles import compute_row_quantiles
from ..distances.components import extract_submatrix
from .genes import GeneDistanceCache, GeneDistances

_MIN_TAXA, _RELATIVE_COUNT, _MIN_Z_SCORE = 4, 3, 2.0
_GENE_VARIANCE = 0.15**2  # of a gene's relative distances, independent of its site count
_MIN_DISPLACEMENT = 0.2  # relative to the median distance, or the pair's if that is larger
# Multiples of a quantile of the gene's scores, low enough that a few outliers cannot raise it.
_NOISE_QUANTILE, _DISPLACEMENT_MULTIPLE, _COPY_MULTIPLE = 0.7, 5, 3
_MIN_SHIFT = 0.4  # as from ``_estimate_shifts``; a smaller shift lowers the score
_MIN_COPY_RATIO, _MIN_COPY_DISTANCE = 4, 0.4  # Lineage sorting can bring nearer taxa together.
_MAX_RATE_RATIO = 4  # A sequence may evolve this many times as fast as the taxon's other genes.


class GeneScores(NamedTuple):
    """Arrays over one gene's scored sequences. The threshold of both scores is 1."""

    taxa: np.ndarray
    displacement: np.ndarray
    divergence: np.ndarray
    nearest: np.ndarray  # the nearest taxon in this gene
    nearest_ratio: np.ndarray  # the distance to it, over the lower quartile of such distances
    relatives: np.ndarray  # the nearest taxa in the other genes


class _ScaledGene(NamedTuple):
    taxa: np.ndarray
    distance: np.ndarray  # on the scale of the guide matrix
    weight: np.ndarray
    resolution: np.ndarray  # the distance of one substitution


def score_genes(
    genes: GeneDistanceCache, indices: Iterable[int], is_excluded: np.ndarray, guide: np.ndarray
) -> dict[int, GeneScores]:
    """Compare each gene in ``indices``, divided by its rate, with the weighted mean of the rest.

    ``is_excluded`` is taxa x genes. ``guide`` is any matrix that sets a common scale.
    """
    sums = np.zeros((2, *guide.shape), np.float32)
    for index in range(len(genes)):
        if scaled := _scale_gene(genes[index], is_excluded[:, index], guide):
            _add_gene(sums, scaled)
    scores = {}
    for index in indices:
        if scaled := _scale_gene(genes[index], is_excluded[:, index], guide):
            taxa, distance, weight, resolution = scaled
            other_weight = extract_submatrix(sums[1], taxa) - weight
            is_compared = (weight > 0) & (other_weight > 1e-4 * weight)
            if len(rows := np.flatnonzero(is_compared.sum(axis=1) >= _MIN_TAXA - 1)):
                other_weight = np.where(is_compared, other_weight, np.nan)
                expected = (
                    (extract_submatrix(sums[0], taxa) - distance * weight) / other_weight
                ).clip(0)
                scores[index] = _score_rows(scaled, rows, expected, resolution + 1 / other_weight)
    return scores


@kernel
def _add_gene(sums: np.ndarray, gene: _ScaledGene) -> None:
    taxa, distance, weight, _ = gene
    for i in range(len(taxa)):
        for j in range(len(taxa)):
            sums[0, taxa[i], taxa[j]] += distance[i, j] * weight[i, j]
            sums[1, taxa[i], taxa[j]] += weight[i, j]


def _scale_gene(
    gene: GeneDistances | None, is_excluded: np.ndarray, guide: np.ndarray
) -> _ScaledGene | None:
    if gene is None or len(rows := np.flatnonzero(~is_excluded[gene.taxa])) < _MIN_TAXA:
        return None
    taxa, distance = gene.taxa[rows], extract_submatrix(gene.distance, rows)
    guide = extract_submatrix(guide, taxa)
    sites = np.where(np.isnan(guide), 0, extract_submatrix(gene.sites, rows).astype(np.float32))
    np.fill_diagonal(sites, 0)
    if not (changes := (sites * distance).sum()) or not (total := np.nansum(sites * guide)):
        return None
    rate = changes / total
    with np.errstate(divide="ignore"):
        resolution = 1 / (sites * rate)
    return _ScaledGene(taxa, distance / rate, 1 / (resolution + _GENE_VARIANCE), resolution)


def _score_rows(
    gene: _ScaledGene, rows: np.ndarray, expected: np.ndarray, variance: np.ndarray
) -> GeneScores:
    """``expected`` is NaN where no other gene has the pair. ``variance`` is per unit distance."""
    taxa, distance, _, resolution = gene
    index, row_expected = np.arange(len(rows)), expected[rows]
    # A row's median residual is the excess of its pendant length, to be removed as a column too.
    residual, pendant_excess = (distance - expected)[rows], np.zeros(len(taxa), np.float32)
    pendant_excess[rows] = compute_row_quantiles(residual, 0.5)
    residual -= pendant_excess
    # An upper bound, so that a short overlap does not look identical.
    bound = (distance + 2 * resolution + 2 * np.sqrt(resolution * (distance + 1e-12)))[rows]
    nearest = np.where(np.isnan(residual), np.inf, bound).argmin(axis=1)
    candidates = np.fmin(row_expected, np.inf)
    candidates[index, nearest] = np.inf
    relatives = np.argpartition(candidates, _RELATIVE_COUNT, axis=1)[:, :_RELATIVE_COUNT]
    near_bound, near_expected = bound[index, nearest], expected[rows, nearest]
    min_expected = np.nanmin(row_expected, axis=1)
    scale = np.maximum(near_expected, np.median(compute_row_quantiles(row_expected, 0.5)) + 1e-12)

    # How much nearer a sequence is to its neighbour, and further from its relatives, than
    # expected. The taxon's rate cancels, and a long stem above true neighbours moves no taxon.
    relative_residual = np.nanmean(residual[index[:, None], relatives], axis=1)
    displacement = (relative_residual - residual[index, nearest]) / 2
    tolerance = _get_tolerance(abs(displacement) / scale, _DISPLACEMENT_MULTIPLE, _MIN_DISPLACEMENT)
    displacement = np.minimum(displacement, near_expected - min_expected)
    total_distance = near_expected + distance[rows[:, None], relatives].mean(axis=1)
    noise = _MIN_Z_SCORE / 2 * np.sqrt(variance[rows, nearest] * total_distance)
    # In a rapid radiation a copy moves across short branches only, but its distance vanishes.
    copy_ratio = near_expected / (near_bound + _MIN_COPY_DISTANCE / _MIN_COPY_RATIO * scale)
    copy_score = copy_ratio / _get_tolerance(copy_ratio, _COPY_MULTIPLE, _MIN_COPY_RATIO)
    score = np.maximum(displacement / np.hypot(scale * tolerance, noise), copy_score)
    shift = _estimate_shifts(residual, row_expected, expected[nearest], scale.astype(float))
    return GeneScores(
        taxa[rows],
        score * (shift / _MIN_SHIFT).clip(0, 1) ** 2,
        distance[rows, nearest] / (_MAX_RATE_RATIO * min_expected + np.hypot(scale, noise)),
        taxa[nearest],
        near_bound / np.quantile(near_bound, 0.25),
        taxa[relatives],
    )


def _get_tolerance(values: np.ndarray, multiple: float, minimum: float) -> float:
    """Raise the threshold in a gene that disagrees with the others throughout."""
    return max(minimum, multiple * float(np.quantile(values, _NOISE_QUANTILE, method="lower")))


@kernel
def _estimate_shifts(
    residual: np.ndarray, from_taxon: np.ndarray, from_nearest: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """Regress each residual row on the difference between two taxa's expected rows.

    The slope is 0 for a sequence at its taxon's position, and 1 at the nearest taxon's. It
    distinguishes a contaminant from its source, and tends to 1/2 where no relative does.
    """
    slopes = np.empty(len(residual))
    for row in range(len(residual)):
        # Weighted sums of 1, x, y, xy and xx, and the terms of the column with the largest xy.
        sums = largest = (0.0, 0.0, 0.0, 0.0, 0.0)
        for column in range(residual.shape[1]):
            a, b = from_taxon[row, column] / scale[row], from_nearest[row, column] / scale[row]
            x, y, w = b - a, residual[row, column] / scale[row], 1 / (min(a, b) + 0.1) ** 2
            if not np.isnan(x + y):
                terms = w, w * x, w * y, w * x * y, w * x * x
                if terms[3] > largest[3]:  # That column may be the outlier, so it is excluded.
                    terms, largest = largest, terms
                s, t = sums, terms
                sums = s[0] + t[0], s[1] + t[1], s[2] + t[2], s[3] + t[3], s[4] + t[4]
        mean = sums[1] / (sums[0] + 1e-12)
        slopes[row] = (sums[3] - mean * sums[2] + 0.005) / (sums[4] - mean * sums[1] + 0.01)
    return slopes

"""The posterior median and 95% interval of each pair's distance, from the allele draws."""

from functools import partial
from itertools import combinations_with_replacement, pairwise

import numpy as np

from ...execution import Runner
from ...kernels.jit import kernel
from ..distances.components import iter_slices
from .counts import count_alleles, count_matches, count_row_matches, split_rows
from .draws import AlleleDraws, compute_completed_distance, compute_draw_distance

_PROBABILITIES = np.array([0.025, 0.5, 0.975])
_NORMAL_QUANTILES = np.array([-1.96, 0, 1.96])
_SKEW_TERMS = (_NORMAL_QUANTILES**2 - 1) / 6  # Cornish-Fisher, for a Poisson count
_EXACT_BUDGET = 2e8  # visits to a draw or a change
_TILE_SIZE = 128  # isolates whose alleles stay in the CPU cache


def compute_quantiles(draws: AlleleDraws, rows: np.ndarray, runner: Runner) -> np.ndarray:
    """Return the lower bound, median and upper bound of the pairs of ``rows``, in uint16 matrices.

    Each isolate's nearest neighbours, as many as a fixed amount of work allows, get the quantiles
    of their draws. Other pairs get them from the mean and variance.
    """
    taxon_count = len(draws.completed_alleles)
    neighbour_count = int(_EXACT_BUDGET / (draws.change_start.size + 2 * len(draws.change_locus)))
    quantiles = np.zeros((3, taxon_count, taxon_count), np.uint16)
    if not len(rows):
        return quantiles
    if 2 * neighbour_count >= taxon_count:
        neighbour_count = taxon_count - 1
    elif len(rows) == taxon_count:
        _approximate_matrix(draws, quantiles, runner)
    else:
        _approximate_rows(draws, rows, quantiles, runner)
    pairs = np.array(np.nonzero(_mark_nearest_pairs(quantiles[1], rows, neighbour_count)))
    ranks = (_PROBABILITIES * draws.change_start.shape[1] - 1e-9).astype(np.int64)
    task = partial(_compute_exact_quantiles, draws, ranks, pairs)
    bounds = np.linspace(0, pairs.shape[1], 5, dtype=int).tolist()
    values = np.hstack(runner.map("near pairs", task, list(pairwise(bounds))))
    quantiles[:, pairs[0], pairs[1]] = quantiles[:, pairs[1], pairs[0]] = values
    return quantiles


@kernel
def _mark_nearest_pairs(distance: np.ndarray, rows: np.ndarray, neighbour_count: int) -> np.ndarray:
    """Mark, in the lower triangle, the nearest columns of ``rows``. Ties go to the first ones."""
    is_near, histogram = np.zeros(distance.shape, np.bool_), np.zeros(2**16, np.int32)
    for i in rows:
        histogram[:] = 0
        for j in range(len(distance)):
            histogram[distance[i, j]] += j != i
        cutoff, tie_count = 0, neighbour_count
        while histogram[cutoff] < tie_count:
            cutoff, tie_count = cutoff + 1, tie_count - histogram[cutoff]
        for j in range(len(distance)):
            if distance[i, j] <= cutoff and j != i and (distance[i, j] < cutoff or tie_count):
                is_near[max(i, j), min(i, j)] = True
                tie_count -= distance[i, j] == cutoff
    return is_near


def _approximate_matrix(draws: AlleleDraws, quantiles: np.ndarray, runner: Runner) -> None:
    completed, variances = draws.completed_alleles, _compute_variances(draws)
    taxon_count, locus_count = completed.shape
    shifts = _map_shifts("expected distances", draws, np.arange(taxon_count), completed, runner)
    for rows, columns in combinations_with_replacement(iter_slices(taxon_count), 2):
        shifts[rows, columns] += shifts[columns, rows].T
        shifts[columns, rows] = shifts[rows, columns].T
    matches = count_matches("completed distances", completed, runner)
    _fill_quantiles(matches, shifts, variances, variances, locus_count, quantiles)


def _approximate_rows(
    draws: AlleleDraws, rows: np.ndarray, quantiles: np.ndarray, runner: Runner
) -> None:
    completed, variances = draws.completed_alleles, _compute_variances(draws)
    taxon_count, locus_count = completed.shape
    shifts = _map_shifts("expected distances", draws, rows, completed, runner)
    taxa = np.arange(taxon_count)
    shifts += _map_shifts("expected columns", draws, taxa, completed[rows], runner).T
    matches = count_row_matches("completed distances", completed, rows, runner)
    values = np.empty((len(quantiles), *matches.shape), np.uint16)
    _fill_quantiles(matches, shifts, variances[rows], variances, locus_count, values)
    quantiles[:, rows], quantiles[:, :, rows] = values, values.swapaxes(1, 2)


def _map_shifts(
    name: str, draws: AlleleDraws, rows: np.ndarray, completed: np.ndarray, runner: Runner
) -> np.ndarray:
    padded = np.pad(completed, [(0, -len(completed) % _TILE_SIZE), (0, 0)])
    tiles = np.ascontiguousarray(padded.reshape(-1, _TILE_SIZE, padded.shape[1]).swapaxes(1, 2))
    task = partial(_compute_mean_shifts, draws, tiles, len(completed))
    batches = [rows[start:stop] for start, stop in split_rows(len(rows))]
    return np.vstack(runner.map(name, task, batches))


def _compute_variances(draws: AlleleDraws) -> np.ndarray:
    """Return the variance of each isolate's distance from the commoner alleles."""
    completed, starts, stops, loci, alleles = draws
    frequencies = count_alleles(completed)
    allele_limit = frequencies.shape[1] - 1
    variances = np.empty(len(completed))
    for taxon, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        changes = slice(start[0], stop[-1])
        old = frequencies[loci[changes], completed[taxon, loci[changes]]]
        new = frequencies[loci[changes], np.minimum(alleles[changes], allele_limit)]
        totals = np.append(0, np.where(new < old, 1, -1).cumsum())
        variances[taxon] = np.var(totals[stop - start[0]] - totals[start - start[0]])
    return variances


@kernel
def _compute_mean_shifts(
    draws: AlleleDraws, tiles: np.ndarray, column_count: int, rows: np.ndarray
) -> np.ndarray:
    """Return the mean change that each row's draws make to its distance from each completion."""
    completed, starts, stops, loci, alleles = draws
    (taxon_count, locus_count), change_count = completed.shape, 0
    for i in rows:
        change_count += stops[i, -1] - starts[i, 0]
    # A term is a locus, an allele, and the weight that a column with that allele gains.
    terms = np.empty((2 * change_count, 3), np.int32)
    offsets, size = np.zeros(len(rows) + 1, np.int64), 0
    latest = np.empty((locus_count, 2), np.int64)  # each locus's terms of the old and a new allele
    for row, i in enumerate(rows):
        latest[:] = -1
        for change in range(starts[i, 0], stops[i, -1]):
            locus = loci[change]
            for is_new in range(1 + (alleles[change] <= taxon_count)):  # Novel ones match nothing.
                allele = alleles[change] if is_new else completed[i, locus]
                if latest[locus, is_new] < 0 or terms[latest[locus, is_new], 1] != allele:
                    terms[size, 0], terms[size, 1], terms[size, 2] = locus, allele, 0
                    latest[locus, is_new], size = size, size + 1
                terms[latest[locus, is_new], 2] += 1 - 2 * is_new
        offsets[row + 1] = size

    shifts, totals = np.empty((len(rows), column_count), np.float32), np.empty(_TILE_SIZE, "i4")
    for tile in range(len(tiles)):
        for row in range(len(rows)):
            totals[:] = 0
            for term in range(offsets[row], offsets[row + 1]):
                locus, allele = np.uint16(terms[term, 0]), np.uint16(terms[term, 1])
                weight = terms[term, 2]
                for j in range(len(totals)):
                    totals[j] += weight if tiles[tile, locus, j] == allele else np.int32(0)
            for j in range(min(_TILE_SIZE, column_count - tile * _TILE_SIZE)):
                shifts[row, tile * _TILE_SIZE + j] = totals[j] / starts.shape[1]
    return shifts


@kernel
def _fill_quantiles(
    matches: np.ndarray,
    shifts: np.ndarray,
    row_variances: np.ndarray,
    variances: np.ndarray,
    locus_count: int,
    quantiles: np.ndarray,
) -> None:
    for i in range(len(matches)):
        # A change at a locus that differs already leaves the distance as it is.
        deviations = np.sqrt((row_variances[i] + variances) * matches[i] / locus_count)
        for k in range(len(quantiles)):
            normal, skew, row = _NORMAL_QUANTILES[k], _SKEW_TERMS[k], quantiles[k, i]
            for j in range(len(row)):
                value = locus_count - matches[i, j] + shifts[i, j] + normal * deviations[j]
                value += skew * min(2 * deviations[j], 1.0) + 0.5
                row[j] = np.int32(min(max(value, 0.0), locus_count))


@kernel
def _compute_exact_quantiles(
    draws: AlleleDraws, ranks: np.ndarray, pairs: np.ndarray, pair_range: tuple[int, int]
) -> np.ndarray:
    completed, draw_count = draws.completed_alleles, draws.change_start.shape[1]
    quantiles = np.empty((len(ranks), pair_range[1] - pair_range[0]), np.uint16)
    histogram = np.zeros(completed.shape[1] + 1, np.int64)
    for column in range(quantiles.shape[1]):
        i, j = pairs[0, pair_range[0] + column], pairs[1, pair_range[0] + column]
        distance, value = compute_completed_distance(completed, i, j), len(histogram)
        for draw in range(draw_count):
            drawn = compute_draw_distance(draws, i, j, draw, distance)
            histogram[drawn] += 1
            value = min(value, drawn)
        total = 0
        while total < draw_count:
            for k in range(len(ranks)):
                if total <= ranks[k]:
                    quantiles[k, column] = value
            total, histogram[value] = total + histogram[value], 0
            value += 1
    return quantiles

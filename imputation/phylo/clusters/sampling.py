"""Single-linkage partitions of draws of the imputed distances."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from ...kernels.jit import inlined, kernel
from ..distances.components import iter_slices
from ..distances.intervals import transform_normal
from ..distances.published.bounds import compute_triangle_bounds
from ..profiles.draws import AlleleDraws, compute_completed_distance, compute_draw_distance
from .censoring import assign_bounds, compute_bounds, is_within_bound
from .forests import find_root, flatten_forests, link_nodes

_DRAW_COUNT = 200
_INTERVAL_MULTIPLE = 2.0  # A pair is sampled if its interval, this much wider, has the threshold.
_VARIANCE_FRACTIONS = np.array([0.6, 0.3, 0.1])  # of a pair of clusters, of the taxa, of the pair


class Intervals(NamedTuple):
    """2-D arrays of pairs. A row ends at its first pair in which ``first`` is not the higher."""

    first: np.ndarray
    second: np.ndarray
    imputed: np.ndarray
    distance: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    is_assigned: np.ndarray  # by taxon; the others are never linked
    bound_index: np.ndarray  # of each pair, into ``bounds``
    bounds: np.ndarray  # from ``compute_bounds``


def get_intervals(result: xr.Dataset, is_assigned: np.ndarray) -> Intervals:
    """Without intervals, the triangle inequality's bounds stand in for them."""
    imputed, distance = result["imputed"].values, result["distance"].values
    if "lower" in result:
        lower, upper = result["lower"].values, result["upper"].values
    elif imputed.any():
        lower, upper = compute_triangle_bounds(np.where(imputed, np.nan, distance))
    else:
        lower = upper = distance
    second = np.broadcast_to(np.arange(len(distance), dtype=np.int32), distance.shape)
    bounds, bound_index = compute_bounds(result), np.zeros(distance.shape, np.int8)
    if "reason" in result.variables:
        reported_lower = lower if "lower" in result else None
        bound_index = assign_bounds(result["reason"].values, reported_lower, bounds)
    return Intervals(
        second.T, second, imputed, distance, lower, upper, is_assigned, bound_index, bounds
    )


def sample_partitions(
    intervals: Intervals, allele_draws: AlleleDraws | None, threshold: float, seed: int
) -> np.ndarray:
    """Return draws by taxa: the lowest index in each taxon's cluster."""
    margin = 0.0 if allele_draws is None else 1.0  # An integer bound may be one allele short.
    is_excluded = is_within_bound(threshold, intervals.bounds)
    certain, estimated, is_uncertain = _link_certain_pairs(
        intervals, threshold, margin, is_excluded
    )
    draw_count = _DRAW_COUNT if allele_draws is None else allele_draws.change_start.shape[1]
    if not is_uncertain.any():
        return certain[None]
    forests, rng = np.repeat(certain[:, None], draw_count, axis=1), np.random.default_rng(seed)
    errors = rng.standard_normal(forests.shape), estimated, rng.standard_normal(2**16)
    for rows in iter_slices(len(is_uncertain)):
        i, j = np.nonzero(is_uncertain[rows])
        first, second = intervals.first[i := i + rows.start, j], intervals.second[i, j]
        is_open = certain[first] != certain[second]
        if allele_draws is None:
            _link_interval_draws(intervals, errors, i[is_open], j[is_open], threshold, forests, rng)
        else:
            _link_allele_draws(allele_draws, first[is_open], second[is_open], threshold, forests)
    return flatten_forests(forests).T


@inlined
def _get_half_widths(intervals: Intervals, row: int, column: int) -> tuple[float, float]:
    value = intervals.distance[row, column]
    below, above = value - intervals.lower[row, column], intervals.upper[row, column] - value
    # A distance between joined groups is an assumption, with no interval.
    return (max(below, 0.0), max(above, 0.0)) if np.isfinite(below + above) else (value, value)


@kernel
def _link_certain_pairs(
    intervals: Intervals, threshold: float, margin: float, is_excluded: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the partitions by certain links and by ``distance``, and the uncertain pairs.

    ``is_excluded`` marks the ``intervals.bounds`` whose pairs are known to exceed ``threshold``.
    """
    imputed, distance = intervals.imputed, intervals.distance
    forests = np.empty((len(intervals.is_assigned), 2), np.int32)
    for taxon in range(len(forests)):
        forests[taxon, 0] = forests[taxon, 1] = taxon
    is_uncertain = np.zeros(distance.shape, np.bool_)
    for row in range(len(distance)):
        for column in range(distance.shape[1]):
            i, j = intervals.first[row, column], intervals.second[row, column]
            if i <= j:
                break
            if not (intervals.is_assigned[i] and intervals.is_assigned[j]):
                continue
            if imputed[row, column] and is_excluded[intervals.bound_index[row, column]]:
                continue
            low = high = distance[row, column]
            if imputed[row, column]:
                below, above = _get_half_widths(intervals, row, column)
                low -= _INTERVAL_MULTIPLE * below + margin
                high += _INTERVAL_MULTIPLE * above + margin
            if distance[row, column] <= threshold:
                link_nodes(forests, 1, i, j)
            if high <= threshold:
                link_nodes(forests, 0, i, j)
            elif low <= threshold:
                is_uncertain[row, column] = True
    flatten_forests(forests)
    return forests[:, 0].copy(), forests[:, 1].copy(), is_uncertain


@kernel
def _link_allele_draws(
    draws: AlleleDraws, rows: np.ndarray, columns: np.ndarray, threshold: float, forests: np.ndarray
) -> None:
    for pair in range(len(rows)):
        i, j, distance = rows[pair], columns[pair], -1
        for draw in range(forests.shape[1]):
            if find_root(forests, draw, i) != find_root(forests, draw, j):
                if distance < 0:
                    distance = compute_completed_distance(draws.completed_alleles, i, j)
                if compute_draw_distance(draws, i, j, draw, distance) <= threshold:
                    link_nodes(forests, draw, i, j)


@kernel
def _link_interval_draws(
    intervals: Intervals,
    errors: tuple[np.ndarray, np.ndarray, np.ndarray],
    rows: np.ndarray,
    columns: np.ndarray,
    threshold: float,
    forests: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Pairs share an error with those between the same two clusters, and with those of a taxon."""
    taxon_errors, clusters, normals = errors
    deviations = np.sqrt(_VARIANCE_FRACTIONS)
    for pair in range(len(rows)):
        row, column = rows[pair], columns[pair]
        i, j = intervals.first[row, column], intervals.second[row, column]
        distance = intervals.distance[row, column]
        below, above = _get_half_widths(intervals, row, column)
        a, b = min(clusters[i], clusters[j]), max(clusters[i], clusters[j])
        offset = (a * 40_503 + b) * 2_654_435_761 >> 8
        for draw in range(forests.shape[1]):
            if find_root(forests, draw, i) != find_root(forests, draw, j):
                z = deviations[0] * normals[(offset + draw) % len(normals)]
                z += deviations[1] * (taxon_errors[i, draw] + taxon_errors[j, draw]) / np.sqrt(2)
                z += deviations[2] * rng.standard_normal()
                multiplier = transform_normal(z)
                if distance + multiplier * (below if z < 0 else above) <= threshold:
                    link_nodes(forests, draw, i, j)

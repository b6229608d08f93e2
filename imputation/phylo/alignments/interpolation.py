"""Extending a gene's residuals to all pairs of taxa, by Brownian motion on the shared tree."""

from typing import NamedTuple

import numpy as np

from ...kernels.jit import kernel
from ..trees.topology import PreorderEdges, get_upper_node

_TILE_WIDTH = 64  # columns at a time, so that the means of all nodes stay in the processor's cache


class MeanUpdates(NamedTuple):
    """In order, the mean at each node of ``targets`` moves by its weight toward its source's."""

    targets: np.ndarray
    sources: np.ndarray
    weights: np.ndarray


@kernel
def list_mean_updates(
    edges: PreorderEdges, lengths: np.ndarray, noise: np.ndarray, taxa: np.ndarray
) -> MeanUpdates:
    """Return the updates that give each node its mean, from values at ``taxa`` with ``noise``."""
    node, precision, count = edges.node, np.zeros(len(lengths) + 1), 0
    targets, sources = np.empty(2 * len(node), np.int64), np.empty(2 * len(node), np.int64)
    weights = np.empty(2 * len(node))
    for row in range(len(taxa)):
        precision[taxa[row]] = 1 / noise[row]
    for edge in range(len(node) - 1, -1, -1):
        lower, upper = node[edge], get_upper_node(edges, edge)
        message_precision = precision[lower] / (1 + precision[lower] * lengths[edge])
        if message_precision > 0:
            precision[upper] += message_precision
            targets[count], sources[count] = upper, lower
            weights[count], count = message_precision / precision[upper], count + 1
    for edge in range(len(node)):
        targets[count], sources[count] = node[edge], get_upper_node(edges, edge)
        weights[count], count = 1 / (1 + precision[node[edge]] * lengths[edge]), count + 1
    return MeanUpdates(targets[:count], sources[:count], weights[:count])


@kernel
def add_interpolated(
    sums: np.ndarray, scale: float, updates: MeanUpdates, taxa: np.ndarray, residuals: np.ndarray
) -> None:
    """Interpolate the rows and then the columns of ``residuals``, and add ``scale`` times that."""
    taxon_count = len(sums)
    means = np.zeros((2 * taxon_count - 2, _TILE_WIDTH), np.float32)
    transposed = np.empty((len(taxa), taxon_count), np.float32)
    for start in range(0, len(taxa), _TILE_WIDTH):
        for k in range(_interpolate_tile(means, updates, taxa, residuals, start)):
            row = transposed[start + k]
            for taxon in range(taxon_count):
                row[taxon] = means[taxon, k]
    for start in range(0, taxon_count, _TILE_WIDTH):
        width = _interpolate_tile(means, updates, taxa, transposed, start)
        for taxon in range(taxon_count):
            sum_row = sums[taxon, start:]
            for k in range(width):
                sum_row[k] += scale * means[taxon, k]


@kernel
def _interpolate_tile(
    means: np.ndarray, updates: MeanUpdates, taxa: np.ndarray, rows: np.ndarray, start: int
) -> int:
    """Fill ``means`` for the columns of ``rows`` from ``start``, and return their count."""
    targets, sources, weights = updates
    width = min(_TILE_WIDTH, rows.shape[1] - start)
    for row in range(len(taxa)):
        values, taxon = rows[row, start:], taxa[row]
        for k in range(width):
            means[taxon, k] = values[k]
    for step in range(len(weights)):
        # The first update of an unobserved node has a weight of 1, and discards its stale mean.
        weight, complement = np.float32(weights[step]), np.float32(1 - weights[step])
        target, source = targets[step], sources[step]
        for k in range(means.shape[1]):
            means[target, k] = complement * means[target, k] + weight * means[source, k]
    return width

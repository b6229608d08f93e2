"""Felsenstein's pruning algorithm on SIMD vectors, whose lanes are site patterns.

A schedule runs on one tile of patterns at a time, so that its messages stay in the cache. The
buffer is slots x rate categories x (states + 1) x lanes. Its last row is a base-2 exponent, so
each category of each pattern has its own scale and float32 cannot underflow on any tree.

``blocks`` holds the first state of each group of 4. Its length is a compile-time constant.
"""

from typing import NamedTuple

import numpy as np

from ...kernels.jit import kernel, vectorised
from ...kernels.simd import (
    Vector,
    compute_log,
    fill_vector,
    get_exponent,
    load,
    load_bit,
    raise_two,
    store,
    sum_lanes,
    take_maximum,
)
from .schedule import FAR, NEAR, ONES, PRODUCT, PRUNED, Schedule

CATEGORY_COUNT = 4
# A term this far below a site's likelihood is negligible, and a smaller one could be subnormal.
_MIN_EXPONENT = -60.0
Blocks = tuple[int, ...]


class Matrices(NamedTuple):
    """Square matrices are flattened."""

    transition: np.ndarray  # lengths x categories x matrix
    flux: np.ndarray  # 1 x categories x matrix: the rate matrix times its rows' frequencies
    frequencies: np.ndarray


class Sums(NamedTuple):
    """Sums over sites. An array without rows is not computed."""

    slopes: np.ndarray  # branches x categories: each category's term of d(log-likelihood)/d(length)
    outer_products: np.ndarray  # branches x categories x states x states
    placements: np.ndarray  # candidates x the 7 fields of ``PlacementScores``


@kernel
def fill_transitions(
    lengths: np.ndarray,
    decay_rates: np.ndarray,
    projectors: np.ndarray,
    floor: float,
    out: np.ndarray,
) -> None:
    """Write the identity plus the sum of expm1(length x decay rate) x projector.

    That form keeps the precision of a short branch's small probabilities.
    """
    step, changes = int(np.sqrt(out.shape[2])) + 1, np.empty(len(projectors), out.dtype)
    projector_rows = projectors.reshape(len(projectors), -1, 16)
    rows = out.reshape(len(out), CATEGORY_COUNT, -1, 16)
    for index in range(len(lengths)):
        for category in range(CATEGORY_COUNT):
            for k in range(len(changes)):
                changes[k] = np.expm1(lengths[index] * decay_rates[category, k])
            for row in range(rows.shape[2]):
                total = fill_vector(out, 0)
                for k in range(len(changes)):
                    total += load(changes, (k,)) * load(projector_rows, (k, row))
                store(rows, (index, category, row), total)
            for diagonal in range(0, out.shape[2], step):
                out[index, category, diagonal] += 1
            for row in range(rows.shape[2]):
                at = index, category, row
                store(rows, at, take_maximum(load(rows, at), floor))


@kernel
def run_schedule(
    schedule: Schedule,
    masks: np.ndarray,
    weights: np.ndarray,
    matrices: Matrices,
    blocks: Blocks,
    buffer: np.ndarray,
    sums: Sums,
) -> float:
    """Return the log-likelihood of the tiles in ``masks``, and add to ``sums``."""
    tips, operations, message_count, _, branches, _, _ = schedule
    transition, flux, frequencies = matrices
    slopes, outer_products, placements = sums
    state_count, log_likelihood, zero = 4 * len(blocks), 0.0, fill_vector(buffer, 0)
    for category in range(CATEGORY_COUNT):
        for row in range(state_count + 1):
            store(buffer, (ONES, category, row), fill_vector(buffer, row < state_count))
    for tile in range(len(masks)):
        for tip in range(len(tips)):
            slot, taxon = tips[tip, 0], tips[tip, 1]
            for row in range(state_count + 1):
                is_possible = load_bit(masks, (tile, taxon), row, zero)
                for category in range(CATEGORY_COUNT):
                    store(buffer, (slot, category, row), is_possible)
        for index in range(message_count):
            _propagate(buffer, operations, index, transition, blocks)
        slots = branches[0, 0], branches[0, 1], branches[0, 4]
        mantissa, exponent = _sum_categories(buffer, slots, frequencies, blocks)
        weight, inverse = load(weights, (tile,)), 1.0 / mantissa
        log_likelihood += sum_lanes(weight * compute_log(mantissa * (1 / CATEGORY_COUNT)))
        log_likelihood += np.log(2.0) * sum_lanes(weight * exponent)
        for branch in range(len(slopes)):
            slots = branches[branch, 0], branches[branch, 1], branches[branch, 4]
            for category in range(CATEGORY_COUNT):
                slope = _contract_flux(buffer, slots, category, flux, blocks)
                scale = _get_scale(buffer, slots, category, exponent, blocks)
                slopes[branch, category] += sum_lanes(slope * scale * inverse * weight)
        for branch in range(len(outer_products)):
            factor = inverse * weight
            _add_outer_product(buffer, branches, branch, exponent, factor, blocks, outer_products)
        for index in range(message_count, len(operations)):
            _propagate(buffer, operations, index, transition, blocks)
            candidate, site_values = operations[index, 4], (exponent, inverse, weight)
            if candidate >= 0:
                _score_placement(
                    buffer, flux, frequencies, blocks, site_values, placements, candidate
                )
    return log_likelihood


@vectorised
def _multiply_block(
    matrices: np.ndarray,
    index: int,
    category: int,
    row: int,
    buffer: np.ndarray,
    slot: int,
    blocks: Blocks,
) -> tuple[Vector, ...]:
    """Return 4 rows of a matrix-vector product, which share their loads of the vector."""
    size, value = 4 * len(blocks), load(buffer, (slot, category, 0))
    a = value * load(matrices, (index, category, row * size))
    b = value * load(matrices, (index, category, (row + 1) * size))
    c = value * load(matrices, (index, category, (row + 2) * size))
    d = value * load(matrices, (index, category, (row + 3) * size))
    for column in range(1, size):
        value = load(buffer, (slot, category, column))
        a += value * load(matrices, (index, category, row * size + column))
        b += value * load(matrices, (index, category, (row + 1) * size + column))
        c += value * load(matrices, (index, category, (row + 2) * size + column))
        d += value * load(matrices, (index, category, (row + 3) * size + column))
    return a, b, c, d


@vectorised
def _propagate(
    buffer: np.ndarray, operations: np.ndarray, index: int, transition: np.ndarray, blocks: Blocks
) -> None:
    slot, first, second = operations[index, 0], operations[index, 1], operations[index, 2]
    matrix, size = operations[index, 3], 4 * len(blocks)
    for category in range(CATEGORY_COUNT):
        total = fill_vector(buffer, -0.0)
        for row in range(size):
            product = load(buffer, (first, category, row)) * load(buffer, (second, category, row))
            store(buffer, (PRODUCT, category, row), product)
            total += product
        shift = get_exponent(total)
        scale = raise_two(0.0 - shift)
        for row in range(0, size, 4):
            a, b, c, d = _multiply_block(transition, matrix, category, row, buffer, PRODUCT, blocks)
            store(buffer, (slot, category, row), a * scale)
            store(buffer, (slot, category, row + 1), b * scale)
            store(buffer, (slot, category, row + 2), c * scale)
            store(buffer, (slot, category, row + 3), d * scale)
        shift += load(buffer, (first, category, size)) + load(buffer, (second, category, size))
        store(buffer, (slot, category, size), shift)


@vectorised
def _get_scale(
    buffer: np.ndarray, slots: tuple[int, ...], category: int, reference: Vector, blocks: Blocks
) -> Vector:
    """Return the scale of the product of ``slots``, divided by 2 to the ``reference``."""
    exponent = 0.0 - reference
    for slot in slots:
        exponent += load(buffer, (slot, category, 4 * len(blocks)))
    return raise_two(take_maximum(exponent, _MIN_EXPONENT))


@vectorised
def _contract_frequencies(
    buffer: np.ndarray,
    slots: tuple[int, ...],
    category: int,
    frequencies: np.ndarray,
    blocks: Blocks,
) -> Vector:
    """Return the unscaled likelihood at the node where three slots meet."""
    total = fill_vector(buffer, -0.0)
    for row in range(4 * len(blocks)):
        pair = load(buffer, (slots[0], category, row)) * load(buffer, (slots[1], category, row))
        total += pair * (load(buffer, (slots[2], category, row)) * load(frequencies, (row,)))
    return total


@vectorised
def _contract_flux(
    buffer: np.ndarray, slots: tuple[int, ...], category: int, flux: np.ndarray, blocks: Blocks
) -> Vector:
    """Return the derivative of ``_contract_frequencies`` by the length behind the last slot."""
    total = fill_vector(buffer, -0.0)
    for start in range(0, 4 * len(blocks), 4):
        changes = _multiply_block(flux, 0, category, start, buffer, slots[2], blocks)
        for k in range(4):
            row = start + k
            pair = load(buffer, (slots[0], category, row)) * load(buffer, (slots[1], category, row))
            total += pair * changes[k]
    return total


@vectorised
def _sum_categories(
    buffer: np.ndarray, slots: tuple[int, ...], frequencies: np.ndarray, blocks: Blocks
) -> tuple[Vector, Vector]:
    """Return the mantissa and the exponent of each site's likelihood, summed over categories."""
    exponent, mantissa = fill_vector(buffer, -np.inf), fill_vector(buffer, 0)
    for category in range(CATEGORY_COUNT):
        likelihood = _contract_frequencies(buffer, slots, category, frequencies, blocks)
        store(buffer, (PRODUCT, category, 0), likelihood)
        own_exponent = get_exponent(likelihood)
        for slot in slots:
            own_exponent += load(buffer, (slot, category, 4 * len(blocks)))
        exponent = take_maximum(exponent, own_exponent)
    for category in range(CATEGORY_COUNT):
        scale = _get_scale(buffer, slots, category, exponent, blocks)
        mantissa += load(buffer, (PRODUCT, category, 0)) * scale
    return mantissa, exponent


@vectorised
def _add_outer_product(
    buffer: np.ndarray,
    branches: np.ndarray,
    branch: int,
    exponent: Vector,
    factor: Vector,
    blocks: Blocks,
    out: np.ndarray,
) -> None:
    """Add the outer product of the likelihoods at a branch's two ends."""
    a, b, c, d = branches[branch, 0], branches[branch, 1], branches[branch, 2], branches[branch, 3]
    for category in range(CATEGORY_COUNT):
        scale = _get_scale(buffer, (a, b, c, d), category, exponent, blocks) * factor
        for row in range(4 * len(blocks)):
            left = scale * load(buffer, (a, category, row)) * load(buffer, (b, category, row))
            for column in range(4 * len(blocks)):
                right = load(buffer, (c, category, column)) * load(buffer, (d, category, column))
                out[branch, category, row, column] += sum_lanes(left * right)


@vectorised
def _score_placement(
    buffer: np.ndarray,
    flux: np.ndarray,
    frequencies: np.ndarray,
    blocks: Blocks,
    site_values: tuple[Vector, ...],
    out: np.ndarray,
    index: int,
) -> None:
    """Add the log-likelihood ratio to the tree, its derivatives, and their sums of squares."""
    exponent, inverse, weight = site_values
    likelihood = by_position = by_pendant = fill_vector(buffer, 0)
    for category in range(CATEGORY_COUNT):
        slots = NEAR, FAR, PRUNED
        scale = _get_scale(buffer, slots, category, exponent, blocks)
        likelihood += scale * _contract_frequencies(buffer, slots, category, frequencies, blocks)
        by_pendant += scale * _contract_flux(buffer, slots, category, flux, blocks)
        by_near = _contract_flux(buffer, (PRUNED, FAR, NEAR), category, flux, blocks)
        by_far = _contract_flux(buffer, (PRUNED, NEAR, FAR), category, flux, blocks)
        by_position += scale * (by_near - by_far)
    log_ratio, reciprocal = compute_log(likelihood * inverse), 1.0 / likelihood
    by_position, by_pendant = by_position * reciprocal, by_pendant * reciprocal
    out[index, 0] += sum_lanes(weight * log_ratio)
    out[index, 1] += sum_lanes(weight * log_ratio * log_ratio)
    out[index, 2] += sum_lanes(weight * by_position)
    out[index, 3] += sum_lanes(weight * by_pendant)
    out[index, 4] += sum_lanes(weight * by_position * by_position)
    out[index, 5] += sum_lanes(weight * by_position * by_pendant)
    out[index, 6] += sum_lanes(weight * by_pendant * by_pendant)

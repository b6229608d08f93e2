"""Absolute products of rows of norm at most 1, in 16-bit fixed point.

The error is about 1e-5. A SIMD register holds twice as many of these values as of float32, and
integer sums do not depend on their order.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ...kernels.jit import intrinsic, kernel

_UNIT = 32_000  # 1 in fixed point, with a margin for the rounding error of a norm
_TILE_ROWS, _TILE_COLUMNS = 4, 16
_PANEL_BYTES = 2**17  # keeps the tiles that every target reads in the CPU cache


class QuantisedRows(NamedTuple):
    tiles: np.ndarray  # tiles x pairs of samples x rows; an int32 holds a pair of int16
    row_count: int

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> "QuantisedRows":
        return cls(_pack_tiles(rows, _TILE_COLUMNS), len(rows))

    def estimate_correlations(self, targets: np.ndarray) -> np.ndarray:
        """Return targets x rows in float32, followed by up to 15 columns of -inf."""
        target_tiles = _pack_tiles(targets, _TILE_ROWS)
        shape = len(target_tiles) * _TILE_ROWS, len(self.tiles) * _TILE_COLUMNS
        _fill_products(target_tiles, self.tiles, products := np.empty(shape, np.float32))
        products[:, self.row_count :] = -np.inf
        return products[: len(targets)]


def _pack_tiles(rows: np.ndarray, tile_size: int) -> np.ndarray:
    (row_count, sample_count), scaled = rows.shape, rows * np.float32(_UNIT)
    padded = np.zeros((row_count + -row_count % tile_size, sample_count + sample_count % 2), "i2")
    padded[:row_count, :sample_count] = np.rint(scaled, out=scaled)
    pairs = padded.view(np.int32)
    return pairs.reshape(-1, tile_size, pairs.shape[1]).swapaxes(1, 2).copy()


@kernel
def _fill_products(targets: np.ndarray, tiles: np.ndarray, products: np.ndarray) -> None:
    panel_size = _PANEL_BYTES // tiles.strides[0] + 1
    for start in range(0, len(tiles), panel_size):
        for i in range(len(targets)):
            for j in range(start, min(start + panel_size, len(tiles))):
                _multiply_tiles(targets, tiles, products, i, j)


@intrinsic
def _multiply_tiles(_: Any, left: Any, right: Any, out: Any, i: Any, j: Any) -> Any:
    """Write tile (i, j) of ``out``. On x86, LLVM compiles a step to one ``pmaddwd`` and a sum."""
    pairs, floats = (ir.VectorType(x, _TILE_COLUMNS) for x in (ir.IntType(32), ir.FloatType()))
    narrow, wide = (ir.VectorType(ir.IntType(x), 2 * _TILE_COLUMNS) for x in (16, 32))
    halves = [pairs([*range(x, 2 * _TILE_COLUMNS, 2)]) for x in (0, 1)]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_pointer(argument: int, pointee: Any, *indices: Any) -> Any:
            array_type = signature.args[argument]
            array = context.make_array(array_type)(context, builder, arguments[argument])
            pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
            return builder.bitcast(pointer, pointee.as_pointer())

        def unpack_pairs(vector: Any) -> Any:
            return builder.sext(builder.bitcast(vector, narrow), wide)

        (i, j), index = arguments[3:], cgutils.intp_t
        totals = [cgutils.alloca_once_value(builder, pairs(0)) for _ in range(_TILE_ROWS)]
        shape = context.make_array(left)(context, builder, arguments[0]).shape
        with cgutils.for_range(builder, builder.extract_value(shape, 1)) as loop:
            columns = builder.load(get_pointer(1, pairs, j, loop.index, index(0)), align=1)
            for row, total in enumerate(totals):
                pair = builder.load(get_pointer(0, pairs.element, i, loop.index, index(row)))
                vector = builder.insert_element(pairs(0), pair, index(0))
                vector = builder.shuffle_vector(vector, vector, pairs(0))
                terms = builder.mul(unpack_pairs(vector), unpack_pairs(columns))
                term = builder.add(*(builder.shuffle_vector(terms, terms, x) for x in halves))
                builder.store(builder.add(builder.load(total), term), total)
        top, column = builder.mul(i, index(_TILE_ROWS)), builder.mul(j, index(_TILE_COLUMNS))
        for row, total in enumerate(map(builder.load, totals)):
            is_negative = builder.icmp_signed("<", total, pairs(0))
            size = builder.sitofp(builder.select(is_negative, builder.neg(total), total), floats)
            pointer = get_pointer(2, floats, builder.add(top, index(row)), column)
            builder.store(builder.fmul(size, floats(1 / _UNIT**2)), pointer, align=1)

    return types.void(left, right, out, types.intp, types.intp), generate

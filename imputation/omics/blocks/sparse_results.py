"""A block's result as its imputed cells alone, and a layer's dense variables built from those."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import pandas as pd
import xarray as xr

from ...chunks import Array, StoredArray, is_chunked, read_rows
from ...schema import CELL
from ..auto.holdout import HoldoutScore
from ..auto.records import pack_records, read_record
from ..auto.stacking import StackingModel
from ..results import find_imputed

_CELL_VARIABLES = "value", "lower", "upper", "deviation", "mechanism"
_DTYPES: dict[str, type] = {"imputed": bool, "mechanism": np.int8}  # The others are float.


class BlockFit(NamedTuple):
    """The part of a ``LayerFit`` that differs between blocks. It is part of the store format."""

    stacking: StackingModel
    score: HoldoutScore


class SparseBlock(TypedDict):
    cells: StoredArray  # a row for each imputed cell: its sample, its variables and its draws
    summary: StoredArray  # one ``_BlockSummary``
    regressions: NotRequired[StoredArray]  # from ``fit_records``


class _BlockSummary(NamedTuple):
    counts: np.ndarray  # of imputed cells, by feature
    is_sample_imputed: np.ndarray
    variables: list[str]
    sources: list[str]
    weights: np.ndarray  # features x sources
    attrs: str  # JSON
    fit: BlockFit | None


class LayerSummary(NamedTuple):
    result: xr.Dataset  # without the variables on ``CELL``
    variables: list[str]
    row_offsets: np.ndarray  # into the row-major list of the layer's imputed cells
    fits: list[BlockFit | None]


def to_sparse_block(observed: np.ndarray, result: xr.Dataset, fit: BlockFit | None) -> SparseBlock:
    imputed = find_imputed(observed, result)
    indices, variables = np.flatnonzero(imputed), [x for x in _CELL_VARIABLES if x in result]
    arrays = [result[x].values for x in variables] + list(result.data_vars.get("draws", ()))
    cells = np.column_stack([indices % imputed.shape[1], *(np.ravel(x)[indices] for x in arrays)])
    sources, weights = [], np.empty((len(observed), 0))
    if "weight" in result:
        sources, weights = list(result["source"].values), result["weight"].values
    counts, attrs = imputed.sum(axis=1), json.dumps(result.attrs)
    is_sample_imputed = np.count_nonzero(imputed, axis=0) > 0
    summary = _BlockSummary(counts, is_sample_imputed, variables, sources, weights, attrs, fit)
    return SparseBlock(cells=cells, summary=pack_records([summary]))


def summarise_layer(is_modelled: np.ndarray, summaries: Sequence[StoredArray]) -> LayerSummary:
    """Merge the ``summary`` of each of a layer's blocks."""
    blocks = [read_record(x, 0, _BlockSummary) for x in summaries]
    counts = np.zeros(len(is_modelled), int)
    counts[is_modelled] = np.concatenate([x.counts for x in blocks])
    attrs = _merge_attributes(
        [json.loads(x.attrs) for x in blocks], [x.counts.sum() for x in blocks]
    )
    is_sparse = ~np.any([x.is_sample_imputed for x in blocks], axis=0)
    result = xr.Dataset({"sparse_sample": ("sample", is_sparse)}, attrs=attrs)
    weights = pd.concat(pd.DataFrame(x.weights, columns=x.sources) for x in blocks)
    if len(weights.columns):
        result.coords["source"] = weights.columns.to_numpy(object)
        weights = weights.set_axis(np.flatnonzero(is_modelled)).reindex(range(len(is_modelled)))
        result["weight"] = ("feature", "source"), weights.to_numpy()
    offsets = np.append(0, counts.cumsum())
    return LayerSummary(result, blocks[0].variables, offsets, [x.fit for x in blocks])


def assemble_result(
    observed: Any, summary: LayerSummary, cells: Sequence[StoredArray]
) -> xr.Dataset:
    """The cell variables are Dask arrays if ``observed`` is one.

    Each chunk's cells are then read in one Dask task, which all the variables share.
    """
    index = _CellIndex(summary.row_offsets, np.cumsum([0, *(x.shape[0] for x in cells)]), cells)
    if is_chunked(observed):
        chunks = _map_blocks(observed.rechunk({1: -1}), index.read_block, object)
    else:
        chunks = index.read_chunk(observed, slice(0, len(observed)))

    def expand_variable(name: str, column: int) -> Array:
        expand = partial(_expand_variable, name, column)
        return (
            _map_blocks(chunks, expand, _DTYPES.get(name, float))
            if is_chunked(chunks)
            else expand(chunks)
        )

    names = "imputed", *summary.variables
    result = xr.Dataset({name: (CELL, expand_variable(name, n)) for n, name in enumerate(names)})
    if draws := [expand_variable("draws", n) for n in range(len(names), cells[0].shape[1])]:
        result["draws"] = ("draw", *CELL), np.stack(draws)
    return result.assign(summary.result.variables).assign_attrs(summary.result.attrs)


@dataclass(frozen=True)
class _Chunk:
    observed: np.ndarray
    indices: np.ndarray  # of the imputed cells, in the flattened chunk
    cells: np.ndarray


@dataclass(frozen=True)
class _CellIndex:
    """Offsets into the row-major list of a layer's imputed cells."""

    row_offsets: np.ndarray
    block_offsets: np.ndarray
    blocks: Sequence[StoredArray]

    def read_block(self, observed: np.ndarray, block_info: Mapping[int, Any]) -> _Chunk:
        return self.read_chunk(observed, slice(*block_info[0]["array-location"][0]))

    def read_chunk(self, observed: np.ndarray, rows: slice) -> _Chunk:
        offsets = self.row_offsets[rows.start : rows.stop + 1]
        starts, stops = (self.block_offsets.clip(None, x) for x in offsets[[0, -1]])
        spans = zip(self.blocks, np.diff(starts).tolist(), np.diff(stops).tolist(), strict=True)
        parts = [read_rows(x, slice(a, b)) for x, a, b in spans if a < b]
        cells = np.concatenate([np.empty((0, self.blocks[0].shape[1])), *parts])
        row_starts = np.repeat(np.arange(len(observed)) * observed.shape[1], np.diff(offsets))
        return _Chunk(observed, row_starts + cells[:, 0].astype(int), cells)


def _map_blocks(array: Any, function: Any, dtype: type) -> Any:
    # A random name spares Dask from hashing the arrays that ``function`` holds.
    return array.map_blocks(
        function, name=uuid.uuid4().hex, meta=np.empty((0, 0), dtype), dtype=dtype
    )


def _expand_variable(name: str, column: int, chunk: _Chunk) -> np.ndarray:
    if name in ("value", "draws"):
        dense = np.array(chunk.observed, order="C")
    else:
        dense = np.full(chunk.observed.shape, 0 if name in _DTYPES else np.nan, _DTYPES.get(name))
    dense.reshape(-1)[chunk.indices] = True if name == "imputed" else chunk.cells[:, column]
    return dense


def _merge_attributes(attrs: list[dict[str, Any]], cell_counts: list[int]) -> dict[str, Any]:
    """Average errors and fractions over the cells. Of any other value, take the median block's."""
    merged: dict[str, Any] = {}
    for key in dict.fromkeys(key for x in attrs for key in x):
        pairs = [(x[key], count) for x, count in zip(attrs, cell_counts, strict=True) if key in x]
        values, weights = zip(*pairs, strict=True)
        if key.endswith("rmse"):
            merged[key] = float(np.average(np.square(values), weights=weights) ** 0.5)
        elif key == "feature_limit_fraction":
            merged[key] = float(np.average(values, weights=weights))
        elif key == "mechanisms":
            fractions = np.average([list(x.values()) for x in values], 0, weights)
            merged[key] = dict(zip(values[0], fractions.tolist(), strict=True))
        elif isinstance(values[0], dict):  # a global parameter, so equal in all blocks
            merged[key] = values[0]
        else:
            merged[key] = sorted(values)[len(values) // 2]
    return merged

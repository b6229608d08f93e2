"""A layer's cell variables, from the previous result's columns and the newly imputed ones."""

from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import xarray as xr

from ...chunks import Array, as_indexer, is_chunked, iter_chunks, map_row_chunks, read_rows
from ...execution import Runner
from ...schema import CELL, Layer
from ..preprocessing.scales import ScaleTransform
from .changes import LayerMatch, read_cells

_CELL_VARIABLES = "value", "imputed", "lower", "upper", "deviation", "mechanism"


class _ColumnSources(NamedTuple):
    previous: xr.Variable
    match: LayerMatch
    new: Array | None  # fitted features x ``new_columns``
    new_columns: np.ndarray
    observed: Array | None  # for the features added since the fit; None gives them NaN or zero

    def merge_chunk(self, template: np.ndarray, rows: slice) -> np.ndarray:
        is_fitted, dtype = self.match.rows[rows] >= 0, self.previous.dtype
        if is_fitted.all():
            return self._merge_fitted_features(rows)
        merged = np.full(template.shape, np.nan if dtype.kind == "f" else 0, dtype)
        if self.observed is not None:
            merged[:] = read_rows(self.observed, rows)
        if is_fitted.any():
            merged[is_fitted] = self._merge_fitted_features(rows)
        return merged

    def _merge_fitted_features(self, rows: slice) -> np.ndarray:
        previous_rows = self.match.rows[rows]
        merged = read_cells(self.previous, previous_rows[previous_rows >= 0])
        merged = merged.take(self.match.columns, axis=1)
        if self.new is not None:
            start = int(np.count_nonzero(self.match.rows[: rows.start] >= 0))
            new = read_rows(self.new, slice(start, start + len(merged)))
            merged[:, as_indexer(self.new_columns)] = new
        return merged


def merge_cells(
    layer: Layer,
    previous: xr.Dataset,
    match: LayerMatch,
    new: xr.Dataset,
    new_columns: np.ndarray,
    runner: Runner,
) -> xr.Dataset:
    """The variables are Dask arrays if the layer's values are.

    ``new`` has the fitted features in the layer's order, and its ``new_columns``.
    """

    def merge_variable(name: str, old: xr.Variable, values: xr.Variable) -> Array:
        array: Array | None = values.values if len(new_columns) else None
        if array is not None and is_chunked(layer.values):
            array = runner.broadcast_array(f"new {name}", array)
        observed = layer.values if name in ("value", "draws") else None
        sources = _ColumnSources(old, match, array, new_columns, observed)
        return map_row_chunks(partial(_ColumnSources.merge_chunk, sources), template, old.dtype)

    old, result, template = previous.variables, xr.Dataset(), _create_template(layer.values)
    for name in (x for x in _CELL_VARIABLES if x in old):
        result[name] = CELL, merge_variable(name, old[name], new.variables[name])
    if "draws" in old:
        pairs = zip(old["draws"], new.variables["draws"], strict=True)
        result["draws"] = ("draw", *CELL), np.stack([merge_variable("draws", *x) for x in pairs])
    return result


def _create_template(values: Array) -> Array:
    """Only its shape and chunks matter, and a Dask one reads no values.

    The previous store's chunks have another height, so one that spans two of the template's is
    decoded twice. The template's are therefore as tall as the row range of a store task.
    """
    if isinstance(values, np.ndarray):
        return np.empty(values.shape, bool)
    height, max_height = max(values.chunks[0]), next(iter_chunks(values.shape)).stop
    chunks = max_height // height * height or max_height, -1
    return cast(Any, np.empty_like(values, dtype=bool)).rechunk(chunks)


def widen_intervals(
    result: xr.Dataset, layer: Layer, scale: ScaleTransform, excess_variance: np.ndarray
) -> None:
    """Add ``excess_variance``, by cell and on the modelling scale, to the imputed cells in place.

    The bounds and draws move away from the value, but not past a cell's stated limit.
    """
    cells = result["imputed"].values & (excess_variance > 0) & (result["deviation"].values > 0)
    deviation, value = (result[x].values[cells] for x in ("deviation", "value"))
    result["deviation"].values[cells] = widened = np.sqrt(deviation**2 + excess_variance[cells])
    centre, added = scale.transform(value), np.sqrt(excess_variance[cells])
    limits = {x: limit[cells] for x, limit in layer.get_limits().items()}
    limits = {x: np.where(np.isfinite(limit), limit, np.nan) for x, limit in limits.items()}
    for name, sign in (("lower", -1), ("upper", 1), ("draws", 0)):
        if name in result:
            old = result[name].values[..., cells]
            distance = scale.transform(old) - centre
            moved = (
                sign * np.hypot(distance, 1.96 * added) if sign else distance * widened / deviation
            )
            new = scale.inverse_transform(centre + moved, np.minimum(old, value) < 0)
            new = np.fmin(new, limits.get("detection_limit", np.nan))
            new = np.fmax(new, limits.get("upper_limit", np.nan))
            result[name].values[..., cells] = np.where(sign * (new - old) < 0, old, new)

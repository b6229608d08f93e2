"""A ``CohortModel`` as arrays in a store's groups. Nothing is pickled.

The fields of the model's records are stored by name, so renaming one changes the store format.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...chunks import Array, as_indexer
from ...errors import InputError
from ...execution import THREADS, limit_blas_threads
from ...schema import Layer, as_labels, as_layer
from .cohort import CohortModel
from .model import ScaledModel
from .records import decode_record, encode_record, pack_records, read_record
from .scaling import LayerScaling
from .stated_limits import StatedLimits

MODEL_GROUP = "_model"  # No layer's name starts with an underscore.
_OMITTED = np.empty(0)
# In the group of an updated result: by layer, the rows and the columns that were fitted, in order.
_FITTED_INDICES = "fitted_indices"


class SavedResult(NamedTuple):
    """The groups of a store, or of a result of ``impute_omics``."""

    layers: dict[str, xr.Dataset]
    model: xr.Dataset | None

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> "SavedResult":
        """A result in memory has the model in ``encoding``, so that its children are the layers."""
        groups = {n: x.to_dataset() for n, x in getattr(tree, "children", {}).items()}
        if not (
            layers := {
                n: x for n, x in groups.items() if {"value", "sample_id"} <= set(x.variables)
            }
        ):
            raise InputError(
                "previous must be a result of impute_omics, or the store of an omics run from "
                f"open_store; got {type(tree).__name__} without layers"
            )
        return cls(layers, groups.get(MODEL_GROUP, tree.encoding.get(MODEL_GROUP)))

    def get_fitted_indices(self, name: str) -> list[np.ndarray]:
        if self.model is None or _FITTED_INDICES not in self.model:
            return [np.arange(size) for size in self.layers[name]["value"].shape]
        return read_record(
            self.model[_FITTED_INDICES].values, sorted(self.layers).index(name), list[np.ndarray]
        )

    def select_fitted(self, name: str) -> xr.Dataset:
        """Return the layer as it was at the fit, without loading it."""
        rows, columns = map(as_indexer, self.get_fitted_indices(name))
        return self.layers[name][["value", "imputed", "sample_id"]].isel(
            feature=rows, sample=columns
        )

    def get_records(self, name: str) -> Array:
        """Return a variable of the model: as a Dask array, if it is in a store."""
        assert self.model is not None
        chunks = (variable := self.model.variables[name]).encoding.get("chunks")
        return (variable.chunk(chunks[0]) if chunks else variable).data

    def copy_model(self, indices: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> xr.Dataset:
        """Return ``MODEL_GROUP`` for a result whose layers have the fitted cells at ``indices``."""
        assert self.model is not None
        is_lazy = self.model.attrs.get("in_blocks")
        variables = {
            name: (x.dims, self.get_records(str(name)) if is_lazy else x.values)
            for name, x in self.model.items()
        }
        packed = pack_records(indices[name] for name in sorted(indices))
        variables[_FITTED_INDICES] = (f"{_FITTED_INDICES}_word", "column"), packed
        return xr.Dataset(variables, attrs=deepcopy(self.model.attrs))


class _SavedModel(NamedTuple):
    """Omits the arrays that ``decode_model`` recomputes from the layers' observed values."""

    scalings: Mapping[str, LayerScaling]
    limits: Mapping[str, StatedLimits | None]
    scaled: ScaledModel  # Each table's ``z`` has only the missing cells.


def encode_model(model: CohortModel) -> xr.Dataset:
    """Return ``MODEL_GROUP``: a flat array for each dtype, and their ``structure`` as JSON."""
    scaled = model.scaled
    layers = {name: x._replace(values=_OMITTED) for name, x in scaled.layers.items()}
    tables = {
        n: replace(x, z=x.z[~x.observed], observed=_OMITTED) for n, x in scaled.tables.items()
    }
    scaled = replace(scaled, layers=layers, tables=tables)
    structure, arrays = encode_record(_SavedModel(model.scalings, model.limits, scaled))
    # Zarr takes milliseconds for each array, and a model has a hundred small ones.
    variables = {dtype: (f"{dtype}_index", x) for dtype, x in arrays.items()}
    return xr.Dataset(variables, attrs={"structure": structure})


def decode_model(saved: SavedResult) -> CohortModel:
    group = saved.model
    assert group is not None
    arrays = {str(dtype): x.values for dtype, x in group.items()}
    scalings, limits, scaled = decode_record(group.attrs["structure"], arrays, _SavedModel)
    layers = {name: read_layer(saved.select_fitted(name)) for name in saved.layers}
    for name, scaling in scalings.items():
        values = scaling.scale.transform(scaling.mask.select_cells(layers[name].values))
        table, is_observed = scaled.tables[name], ~np.isnan(values)
        z = ((values - table.centre) / table.scale).astype(np.float32)
        z[~is_observed] = table.z
        scaled.layers[name] = scaled.layers[name]._replace(values=values)
        scaled.tables[name] = replace(table, z=z, observed=is_observed)
    with limit_blas_threads():  # A run does not fit complete layers, but new samples may need them.
        unfitted = {name: x.gaps for name, x in scalings.items() if name not in scaled.fits}
        scaled.fit_layers(unfitted, THREADS)
    return CohortModel(layers, scalings, limits, scaled)


def read_layer(group: xr.Dataset) -> Layer:
    """Return a result layer without its imputed values: lazily, if it has Dask arrays."""
    table = group["value"].where(~group["imputed"].variable)
    layer = as_layer(table, allow_chunked=True)
    return layer._replace(sample_ids=as_labels(group["sample_id"].values))

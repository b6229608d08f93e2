"""Conversion of a raw layer to a features x samples dataset, and checks of its orientation."""

import numpy as np
import xarray as xr

from ....imputation.errors import InputError, format_names
from ....imputation.sample_matching import assign_sample_ids
from ....imputation.schema import CELL, check_layer, check_layer_size
from ...stores.input_store import rechunk_by_rows
from ...stores.shared_input_store import SharedInputStore
from ...tables.orientation import ORIENTATIONS, Orientation, get_file_dims, is_undecided
from .raw_layer import RawLayer


def orient_layer(
    raw: RawLayer, setting: str | None, store: SharedInputStore | None = None
) -> xr.Dataset:
    """Return the layer on ``CELL``, with the file's orientation and its evidence in ``attrs``.

    With ``store``, the arrays are its parts, whose tasks have checked that no value is infinite.
    """
    if not len(raw.rows):
        raise InputError("the table has no rows")
    orientation, evidence = (setting, "setting") if setting else raw.orientation
    row, column = dims = get_file_dims(orientation)
    layer = xr.Dataset(
        {"value": (dims, raw.values), **raw.extras},
        {row: np.array(raw.rows, object), column: np.array(raw.columns, object)},
        {"format": raw.format, "orientation": orientation, "evidence": evidence},
    )
    layer.attrs["corner"] = raw.index_name
    if raw.column_names and list(raw.column_names) != list(raw.columns):
        layer.coords["heading"] = column, np.array(raw.column_names, object)
    for name, limit in raw.limits.items():
        layer.coords[name] = dims, limit
    if raw.excluded is not None and row == "feature":
        layer.coords["excluded"] = row, raw.excluded
    for dim, annotations in ((row, raw.row_annotations), (column, raw.column_annotations)):
        if annotations:
            names, cells = (np.array(x, object) for x in zip(*annotations, strict=True))
            layer.coords[f"{dim}_field"] = names
            layer[f"{dim}_note"] = (dim, f"{dim}_field"), cells.T
    layer.attrs["note_places"] = list(raw.annotation_positions or [0] * len(raw.row_annotations))
    if raw.label_row_count:
        layer.attrs["label_row_count"] = raw.label_row_count
    return _transpose_and_validate(raw.source_text.attach_to(layer), store)


def check_orientation(layer: xr.Dataset) -> xr.Dataset:
    """Return ``layer``, or raise if its orientation is undecided."""
    if _is_undecided(layer):
        rows, columns = (layer[dim].values for dim in get_file_dims(layer.attrs["orientation"]))
        raise InputError(
            f"the samples could be the rows ({format_names(rows, 2)}) or the columns "
            f"({format_names(columns, 2)}); set `orientation` to {' or '.join(ORIENTATIONS[::-1])}"
        )
    return layer


def reconcile_orientations(
    layers: dict[str, xr.Dataset], store: SharedInputStore | None = None
) -> dict[str, xr.Dataset]:
    """Transpose each layer without orientation evidence whose features match another's samples."""
    layers = dict(layers)

    def has_matching_samples(name: str, dim: str) -> bool:
        labels = {key: layer["sample"].values.tolist() for key, layer in layers.items()}
        ids = assign_sample_ids(labels | {name: layers[name][dim].values.tolist()})
        query = set(ids.pop(name))
        return any(2 * len(query.intersection(x)) > min(len(query), len(x)) for x in ids.values())

    # If either of two layers could be transposed, choose the one with fewer rows.
    for name, layer in sorted(layers.items(), key=lambda item: item[1].sizes["feature"]):
        if len(layers) > 1 and (layer.attrs["evidence"] == "default" or _is_undecided(layer)):
            if has_matching_samples(name, "sample"):
                layers[name] = layer.assign_attrs(evidence="other layers")
            elif has_matching_samples(name, "feature"):
                layers[name] = _swap_axes(layer, store).assign_attrs(evidence="other layers")
    return layers


def _is_undecided(layer: xr.Dataset) -> bool:
    orientation = Orientation(layer.attrs["orientation"], layer.attrs["evidence"])
    return is_undecided(orientation, layer.sizes["feature"], layer.sizes["sample"])


def _swap_axes(layer: xr.Dataset, store: SharedInputStore | None) -> xr.Dataset:
    names = {a + end: b + end for a, b in (CELL, CELL[::-1]) for end in ("", "_note", "_field")}
    layer = layer.rename({old: new for old, new in names.items() if old in layer.variables})
    orientation = ORIENTATIONS[1 - ORIENTATIONS.index(layer.attrs["orientation"])]
    return _transpose_and_validate(layer.assign_attrs(orientation=orientation), store)


def _transpose_and_validate(layer: xr.Dataset, store: SharedInputStore | None) -> xr.Dataset:
    layer = layer.transpose(*CELL, ...)
    check_layer_size(*layer["value"].shape)
    for variable in (x for x in layer.variables.values() if x.dims == CELL):
        variable.data = (store.assemble_array if store else rechunk_by_rows)(variable.data)
    unchecked = np.empty((0, layer.sizes["sample"])) if store else layer["value"].data
    check_layer(unchecked, layer.indexes["feature"], layer.indexes["sample"])
    return layer

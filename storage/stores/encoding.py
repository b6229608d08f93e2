"""The files of a Dataset in Zarr format 3, with xarray's conventions.

``Dataset.to_zarr`` takes several milliseconds for each array, most of it in Zarr's event loop.
"""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

import numcodecs
import numpy as np
import pandas as pd
import xarray as xr
from zarr.dtype import parse_dtype

from ...imputation.chunks import is_chunked

_NAN_FILL_VALUE = "AAAAAAAA+H8="  # xarray's attribute ``_FillValue``: a float64 in base64
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_STRINGS = {"name": "vlen-utf8", "configuration": {}}
_ZSTD_OPTIONS: dict[str, Any] = {"level": 0, "checksum": False}
_ZSTD = {"name": "zstd", "configuration": _ZSTD_OPTIONS}
# For large variables. It is over three times as fast as Zstandard, and its chunks are 70% larger.
_LZ4_OPTIONS = {"typesize": 1, "cname": "lz4", "clevel": 5, "shuffle": "noshuffle", "blocksize": 0}
_LZ4 = {"name": "blosc", "configuration": _LZ4_OPTIONS}


def encode_group(attrs: Mapping[Any, Any]) -> bytes:
    """Return a group's ``zarr.json``."""
    return encode_metadata({"attributes": dict(attrs), "node_type": "group", "zarr_format": 3})


def normalise_dtype(variable: xr.Variable) -> xr.Variable:
    """Return ``variable`` with a dtype that Zarr stores. Any remaining objects are strings."""
    if is_chunked(variable.data):
        return variable
    values = variable.values
    if values.dtype.kind in "OT":
        values = values.astype(object, copy=False)
        if pd.api.types.infer_dtype(values.ravel()) not in ("string", "empty"):
            values = np.array(np.where(pd.isna(values), np.nan, values).tolist())
        elif (is_missing := pd.isna(values)).any():
            values = np.where(is_missing, "", values)
    else:
        values = values.astype(values.dtype.newbyteorder("<"), copy=False)
    return xr.Variable(variable.dims, values, variable.attrs, fastpath=True)


def encode_array(variable: xr.Variable, chunk_shape: tuple[int, ...] | None) -> bytes:
    """Return an array's ``zarr.json``. Without ``chunk_shape``, it describes ``encode_chunk``."""
    kind = variable.dtype.kind
    compressor = _LZ4 if chunk_shape and variable.ndim > 1 and kind != "O" else _ZSTD
    metadata = describe_array(variable.shape, chunk_shape or variable.shape, variable.dtype)
    metadata["codecs"].append(compressor)
    attributes = variable.attrs | ({"_FillValue": _NAN_FILL_VALUE} if kind == "f" else {})
    return encode_metadata(metadata | {"attributes": attributes, "dimension_names": variable.dims})


def describe_array(
    shape: tuple[int, ...], chunk_shape: tuple[int, ...], dtype: np.dtype
) -> dict[str, Any]:
    """Return the metadata of an uncompressed array."""
    chunk_shape = tuple(max(1, int(size)) for size in chunk_shape)
    return {
        "shape": shape,
        **_encode_dtype(dtype),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "codecs": [_STRINGS if dtype.kind == "O" else _BYTES],
        "node_type": "array",
        "zarr_format": 3,
    }


def get_first_chunk_key(dimension_count: int) -> str:
    return "c" + "/0" * dimension_count


def encode_chunk(values: np.ndarray) -> bytes:
    """Return the only chunk of an array, from the values of ``normalise_dtype``."""
    cells = values.ravel()
    data = numcodecs.VLenUTF8().encode(cells.copy()) if cells.dtype == object else cells.tobytes()
    return numcodecs.Zstd(**_ZSTD_OPTIONS).encode(data)


@cache
def _encode_dtype(dtype: np.dtype) -> dict[str, object]:
    data_type = parse_dtype(str if dtype.kind == "O" else dtype, zarr_format=3)
    fill_value = np.nan if dtype.kind == "f" else data_type.default_scalar()
    return {
        "data_type": data_type.to_json(zarr_format=3),
        "fill_value": data_type.to_json_scalar(fill_value, zarr_format=3),
    }


def encode_metadata(metadata: Mapping[str, Any]) -> bytes:
    return json.dumps(metadata, default=_convert_numpy_value).encode()


def _convert_numpy_value(value: object) -> object:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"an attribute must be a JSON value; got {type(value).__name__}")
    return value.tolist()

"""Reading one layer of a cohort, with its format detected from the file's content."""

from typing import Unpack

import xarray as xr

from ....imputation.errors import prefix_errors
from ...filesystem.streams import Location, redact_url
from ...stores.input_store import keep_in_memory
from .orientation import check_orientation
from .serial import read_dataset
from .settings import LayerOptions, LayerSettings


def read_layer(location: Location, **settings: Unpack[LayerOptions]) -> xr.DataArray:
    """Read a layer from delimited text, a workbook, Parquet, h5ad, h5mu or a plugin's format.

    Parameters
    ----------
    location
        A path or an fsspec URL. The file may be compressed.
    **settings
        Override what is inferred: ``format``, ``orientation``, ``missing``, ``columns``,
        ``annotations``, ``keys``, ``sheet``, ``modality`` and ``matrix`` (see docs/formats.md).

    Returns
    -------
    xarray.DataArray
        Features x samples, with NaN if missing. ``attrs`` has the file's format and orientation.

    Examples
    --------
    >>> import fsspec
    >>> fsspec.filesystem("memory").pipe("mrna.csv", b"gene,a,b\\nTP53,1.5,-999\\nMYC,2,3\\n")
    >>> read_layer("memory://mrna.csv", missing="-999").values.tolist()
    [[1.5, nan], [2.0, 3.0]]
    """
    layer = _load_layer(location, LayerSettings(**settings), with_extras=False)
    return layer["value"].assign_attrs(layer.attrs)


def read_annotated_layer(location: Location, **settings: Unpack[LayerOptions]) -> xr.Dataset:
    """Read a layer together with its file's annotations.

    Parameters
    ----------
    location, **settings
        As for ``read_layer``.

    Returns
    -------
    xarray.Dataset
        ``value``, with any annotations as text in ``feature_note`` and ``sample_note``.

    Examples
    --------
    >>> import fsspec
    >>> fsspec.filesystem("memory").pipe("genes.csv", b"gene,chr,a,b\\nTP53,17,1,2\\nMYC,8,3,4\\n")
    >>> read_annotated_layer("memory://genes.csv")["feature_note"].values.tolist()
    [['17'], ['8']]
    """
    return _load_layer(location, LayerSettings(**settings), with_extras=True)


def open_layer(location: Location, **settings: Unpack[LayerOptions]) -> xr.Dataset:
    """Like ``read_annotated_layer``, but a large layer is a Dask array over a temporary store.

    The orientation may be undecided, since other layers can decide it: see ``check_orientation``.
    """
    return read_dataset(location, LayerSettings(**settings), with_extras=True)


def _load_layer(location: Location, settings: LayerSettings, with_extras: bool) -> xr.Dataset:
    with keep_in_memory():
        layer = read_dataset(location, settings, with_extras)
    with prefix_errors(redact_url(location)):
        return check_orientation(layer).as_numpy()

"""Writers of Parquet and h5mu."""

import csv
import io
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from ....imputation.chunks import iter_row_chunks
from ...filesystem.streams import CHUNK_BYTES
from ...tables.orientation import FEATURES_IN_ROWS
from ..layers.h5ad import IMAGE_VARIABLE, MATRIX_DIMS, make_unique_name
from .text import get_annotations

if TYPE_CHECKING:
    from anndata import AnnData
    from mudata import MuData

Element = Any  # of an AnnData: a DataFrame, a sparse or dense array, or a dict of these


def serialise_parquet(frames: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    """Use the first column as the index. Repeated column names get pandas' numeric suffixes."""
    from pyarrow.parquet import ParquetWriter

    with tempfile.TemporaryFile() as file, ExitStack() as stack:
        writer = None
        for frame in frames:
            header = io.StringIO()
            csv.writer(header).writerow(frame.columns[1:])
            unique = pd.read_csv(io.StringIO(header.getvalue()), nrows=0).columns
            index = pd.Index(frame.iloc[:, 0], name=frame.columns[0] or None)
            table = pa.Table.from_pandas(frame.iloc[:, 1:].set_axis(unique, axis=1).set_axis(index))
            writer = writer or stack.enter_context(ParquetWriter(file, table.schema))
            writer.write_table(table)
        stack.close()
        file.seek(0)
        yield from iter(partial(file.read, CHUNK_BYTES), b"")


def serialise_h5mu(layers: Mapping[str, xr.Dataset]) -> Iterator[bytes]:
    """Yield a MuData file with a modality for each layer, and the extras of AnnData inputs."""
    import anndata
    import mudata

    names: dict[str, str] = {}  # MuData matches by name, so use the first layer's name.
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as directory:
        modalities, inputs = {}, {name: _load_input_elements(x) for name, x in layers.items()}
        for name, layer in layers.items():
            pairs = zip(layer["sample_id"].values, layer["sample"].values, strict=True)
            obs_names = pd.Index([names.setdefault(*pair) for pair in pairs], dtype=object)
            modalities[name] = _build_modality(layer, inputs[name], obs_names)
        cohort = mudata.MuData(modalities)
        for name, elements in inputs.items():
            if "global" in elements:
                _add_global_elements(cohort, elements["global"], modalities[name])
        with anndata.settings.override(allow_write_nullable_strings=True):
            cohort.write(path := Path(directory, "cohort.h5mu"))
        with path.open("rb") as file:
            yield from iter(partial(file.read, CHUNK_BYTES), b"")


def _load_input_elements(layer: xr.Dataset) -> dict[str, Element]:
    """Return the AnnData elements of the layer's input, with samples as observations."""
    import h5py
    from anndata.io import read_elem

    if IMAGE_VARIABLE not in layer:
        return {"obs": _build_frame(layer, "sample"), "var": _build_frame(layer, "feature")}
    with h5py.File(io.BytesIO(layer[IMAGE_VARIABLE].values.tobytes())) as file:
        elements: dict[str, Element] = {name: read_elem(file[name]) for name in file}
    matrices = elements.setdefault("layers", {})
    for matrix in (x for x in layer.values() if x.dims == MATRIX_DIMS):
        matrices[matrix.attrs["name"]] = _restore_matrix(matrix)
    if layer.attrs["orientation"] != FEATURES_IN_ROWS:
        return elements
    swaps = {"obs": "var", "var": "obs", "obsm": "varm", "varm": "obsm"}
    transposed = {new: elements[old] for old, new in swaps.items() if old in elements}
    return transposed | {"layers": {name: matrix.T for name, matrix in matrices.items()}}


def _build_frame(layer: xr.Dataset, dim: str) -> pd.DataFrame:
    """Return the text annotations, under unique names that are valid in HDF5."""
    frame = get_annotations(layer, dim)
    names = pd.Index([name.replace("/", "_") or "unnamed" for name in frame.columns], dtype=object)
    repeats = names.to_series().groupby(level=0).cumcount()
    return frame.set_axis([f"{x}.{n}" if n else x for x, n in repeats.items()], axis=1)


def _restore_matrix(matrix: xr.DataArray) -> Element:
    import scipy.sparse

    dtype = matrix.attrs["source_dtype"]
    if not (sparse_format := matrix.attrs["sparse_format"]):
        return matrix.data.astype(dtype, copy=False)
    chunks = [scipy.sparse.csr_matrix(x, dtype=dtype) for _, x in iter_row_chunks(matrix.data)]
    return scipy.sparse.vstack(chunks, sparse_format)


def _build_modality(
    layer: xr.Dataset, elements: dict[str, Element], obs_names: pd.Index
) -> "AnnData":
    from anndata import AnnData

    rows = np.arange(len(obs_names))
    rows[len(elements["obs"]) :] = -1  # the samples that ``fill_samples`` appended
    obs = _select_rows(elements["obs"], rows, obs_names.rename(elements["obs"].index.name))
    obs = obs.rename(columns={"name_in_layer": make_unique_name("name_in_layer", obs)})
    obs["name_in_layer"] = layer["sample"].values
    obsm, matrices = (
        {name: _select_rows(x, rows, obs_names) for name, x in elements.get(kind, {}).items()}
        for kind in ("obsm", "layers")
    )
    for name in ("imputed", "lower", "upper"):  # reserved even where this method has no intervals
        if name in matrices:
            new_name = make_unique_name(name, matrices)
            matrices[new_name] = matrices.pop(name)
        if name in layer:
            matrices[name] = layer[name].data.T
    var, varm = elements["var"], elements.get("varm")
    return AnnData(layer["value"].data.T, obs, var, obsm=obsm, varm=varm, layers=matrices)


def _add_global_elements(
    cohort: "MuData", elements: dict[str, Element], modality: "AnnData"
) -> None:
    """Add an input's global ``obs`` and ``obsm``. For a repeated key, the first input applies."""
    input_names = dict(zip(modality.obs_names, modality.obs["name_in_layer"], strict=True))
    positions = {name: row for row, name in enumerate(elements["obs"].index)}
    rows = np.array([positions.get(input_names.get(x, x), -1) for x in cohort.obs_names])
    if elements["obs"].index.equals(cohort.obs_names):  # Then names may repeat.
        rows = np.arange(len(rows))
    for target, entries in ((cohort.obs, elements["obs"]), (cohort.obsm, elements.get("obsm", {}))):
        for name in (name for name in entries if name not in target):
            target[name] = _select_rows(entries[name], rows, cohort.obs_names)


def _select_rows(element: Element, rows: np.ndarray, index: pd.Index) -> Element:
    """Select ``rows``. The index -1 gives a row of missing values, or of zeros if sparse."""
    is_absent = rows < 0
    if isinstance(element, pd.DataFrame):
        return pd.DataFrame({x: _select_rows(element[x], rows, index) for x in element}, index)
    if isinstance(element, pd.Series):
        if is_absent.any() and element.dtype.kind in "biuO":
            element = element.convert_dtypes()  # to the nullable equivalent
        return element.array.take(rows, allow_fill=True)
    if np.array_equal(rows, np.arange(element.shape[0])):
        return element
    if hasattr(element, "tocsr"):
        selected = element.tocsr()[rows]
        selected.data[np.repeat(is_absent, np.diff(selected.indptr))] = 0
        selected.eliminate_zeros()
        return selected.asformat(element.format)
    mask = is_absent.reshape(-1, *[1] * (element.ndim - 1))
    fill = np.nan if element.dtype.kind in "biuf" else ""
    return np.where(mask, fill, element[rows]) if is_absent.any() else element[rows]

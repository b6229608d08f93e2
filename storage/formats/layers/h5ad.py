"""AnnData's h5ad, and MuData's h5mu, which holds an AnnData for each modality.

The elements that are not imputed are retained for ``serialise_h5mu``, in the file's orientation.
Each numeric entry of ``layers`` is a variable, chunked if large. The annotations are copied into
an HDF5 file image, which preserves every dtype that AnnData supports.
"""

import io
from collections.abc import Container, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.chunks import Array, iter_chunks
from ....imputation.errors import InputError, format_names
from ....imputation.schema import as_labels, check_layer_size
from ...stores.input_store import rechunk_by_rows
from ...tables.orientation import SAMPLES_IN_ROWS, Orientation
from .raw_layer import Annotations, RawLayer, stack_values
from .settings import LayerSettings

if TYPE_CHECKING:
    import h5py

IMAGE_VARIABLE = "anndata_annotations"
MATRIX_DIMS = ("anndata_obs", "anndata_var")


def is_hdf5(head: bytes) -> bool:
    return b"\x89HDF\r\n" in (head[:6], head[512:518])  # An h5mu starts with a user block.


def read_h5ad(source: IO[bytes], settings: LayerSettings, with_extras: bool) -> RawLayer:
    import h5py
    from anndata.io import read_elem

    with h5py.File(source) as file:
        group = _get_entry(file["mod"], "modality", settings.modality) if "mod" in file else file
        if "obs" not in group or "var" not in group:
            raise InputError("this HDF5 file is neither h5ad nor h5mu")
        frames: list[Any] = [read_elem(group[name]) for name in ("obs", "var")]
        check_layer_size(*map(len, frames[::-1]))
        matrices = dict(group.get("layers", {}))
        if settings.matrix or "X" not in group:
            matrix = _get_entry(matrices, "matrix", settings.matrix)
            if "X" in group:  # The export's X is the imputed matrix.
                matrices[make_unique_name("input_X", matrices)] = group["X"]
        else:
            matrix = group["X"]
        rows, columns = (as_labels(frame.index).tolist() for frame in frames)
        return RawLayer(
            "h5mu" if "mod" in file else "h5ad",
            frames[0].index.name or "sample",
            rows,
            columns,
            _read_matrix(matrix, settings.get_sentinels()),
            Orientation(SAMPLES_IN_ROWS, "format"),
            _format_annotations(frames[0]),
            _format_annotations(frames[1]),
            extras=_read_extras(file, group, matrices) if with_extras else {},
        )


def make_unique_name(name: str, existing: Container[str]) -> str:
    return make_unique_name(f"input_{name}", existing) if name in existing else name


def _read_extras(
    file: "h5py.File", group: "h5py.Group", matrices: Mapping[str, "h5py.HLObject"]
) -> dict[str, xr.Variable]:
    import h5py

    elements, extras = {name: group[name] for name in ("obs", "var")}, {}
    for kind in ("obsm", "varm"):
        elements |= {f"{kind}/{name}": x for name, x in group.get(kind, {}).items()}
    if "mod" in file and "obs" in file:  # MuData derives the obsm entry named after a modality.
        obsm = {name: x for name, x in file.get("obsm", {}).items() if name not in file["mod"]}
        elements |= {"global/obs": file["obs"]} | {f"global/obsm/{x}": obsm[x] for x in obsm}
    for index, (name, matrix) in enumerate(matrices.items()):
        is_sparse = isinstance(matrix, h5py.Group)
        if (dtype := (matrix["data"] if is_sparse else matrix).dtype).kind in "biuf":
            attrs = {"name": name, "source_dtype": dtype.name}
            attrs["sparse_format"] = matrix.attrs["encoding-type"][:3] if is_sparse else ""
            values = rechunk_by_rows(_read_matrix(matrix))
            extras[f"anndata_layer_{index}"] = xr.Variable(MATRIX_DIMS, values, attrs)
        else:
            elements[f"layers/{name}"] = matrix
    with h5py.File(image := io.BytesIO(), "w") as target:
        for path, element in elements.items():
            if element.attrs.get("encoding-type") != "awkward-array":  # not a dependency
                target.copy(element, path)
    extras[IMAGE_VARIABLE] = xr.Variable("anndata_byte", np.frombuffer(image.getvalue(), np.int8))
    return extras


def _read_matrix(matrix: "h5py.HLObject", sentinels: Sequence[str] = ()) -> Array:
    from anndata.io import sparse_dataset

    if hasattr(matrix, "shape"):
        return stack_values((matrix[rows] for rows in iter_chunks(matrix.shape)), sentinels)
    sparse: Any = sparse_dataset(matrix)
    if sparse.format == "csr":
        return stack_values((sparse[x].toarray() for x in iter_chunks(sparse.shape)), sentinels)
    chunks = (sparse[:, columns].toarray().T for columns in iter_chunks(sparse.shape, axis=1))
    return stack_values(chunks, sentinels).T


def _format_annotations(frame: pd.DataFrame) -> Annotations:
    return [(str(name), ["" if pd.isna(x) else str(x) for x in y]) for name, y in frame.items()]


def _get_entry(
    group: Mapping[str, "h5py.HLObject"], setting: str, name: str | None
) -> "h5py.HLObject":
    """Return the entry called ``name``, or the only entry."""
    matches = [key for key in group if key.casefold() == (name or "").casefold()]
    if len(group) == 1 and (setting == "modality" or not name):
        matches = list(group)
    if not matches:
        available = format_names(group) or "none"
        raise InputError(f"set `{setting}` to one of those in the file: {available}")
    return group[matches[0]]

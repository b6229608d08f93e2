"""The labelled arrays that pass between stages, and the validation of inputs."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Union

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from . import registry
from .adapters import convert_distance_matrix, make_type_error
from .chunks import (
    Array,
    is_chunked,
    iter_row_chunks,
    read_rows,
)
from .errors import InputError, format_names, prefix_errors
from .matrix_cells import SQUARE, MatrixCells
from .sample_matching import assign_sample_ids

if TYPE_CHECKING:
    from anndata import AnnData
    from skbio import DistanceMatrix

PAIR = ("taxon", "taxon_b")
CELL = ("feature", "sample")
LIMIT_NAMES = ("detection_limit", "upper_limit")  # coordinates on CELL, and fields of Layer
MAX_FEATURES = 2_000_000
MAX_SAMPLES = 100_000
MAX_CELLS = 1_000_000_000  # of an alignment
MAX_LAYER_CELLS = 10_000_000_000  # No task's memory grows with it, but the scratch directory does.
CONFIDENT_SCORE = 0.9  # A prior's links count only above this.


class _DendropyMatrix(Protocol):
    def taxon_iter(self) -> Iterable[object]: ...


TableLike = Union[ArrayLike, pd.DataFrame, xr.Dataset, "DistanceMatrix", "AnnData", _DendropyMatrix]


class MissingReason(IntEnum):
    """Why a pair has no distance. Where sources disagree, the higher code takes precedence."""

    OBSERVED = 0
    MISSING = 1
    NOT_COMPARED = 2
    TOO_FAR_OR_NO_OVERLAP = 3
    TOO_FAR = 4
    TOO_FEW_SITES = 5

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class Mechanism(IntEnum):
    """The most probable reason why an imputed cell was missing."""

    OBSERVED = 0  # any cell that was not imputed
    RANDOM = 1
    DETECTION = 2
    BATCH = 3


def get_flag_attributes(flags: type[IntEnum]) -> dict[str, object]:
    """Return the CF attributes that name a variable's integer codes."""
    return {"flag_values": list(map(int, flags)), "flag_meanings": " ".join(flags.__members__)}


def as_distances(matrix: TableLike) -> xr.DataArray:
    """Return a symmetric matrix on ``PAIR``, with NaN if missing, and the coordinate ``reason``.

    Columns are matched to rows by name, and a value on one side of the diagonal serves both.
    Infinity coords a pair as too far. The values are not copied if they need no change.
    The attributes ``units`` and ``cutoff``, the lower bound of a far pair, are kept.
    """
    attrs = getattr(matrix, "attrs", {})
    attrs = {name: attrs[name] for name in ("units", "cutoff") if attrs.get(name)}
    if isinstance(matrix, xr.Dataset) and "distance" in matrix:  # a result
        matrix = matrix["distance"]
    matrix = convert_distance_matrix(matrix)
    values, taxa, columns = _unpack_table(matrix, copy=None)
    check_taxon_count(len(taxa))
    check_unique("taxa", taxa)
    check_unique("taxa", columns)
    if unmatched := taxa.symmetric_difference(columns).tolist():
        raise InputError(
            f"rows and columns must name the same taxa, unlike {format_names(unmatched)}"
        )
    reason = np.full(values.shape, MissingReason.MISSING, np.int8)
    if isinstance(matrix, xr.DataArray) and "reason" in matrix.coords:
        reason = np.maximum(reason, matrix["reason"].values)
    if not taxa.equals(columns):
        order = columns.get_indexer(taxa)
        values, reason = values[:, order], reason[:, order]
    values, reason = validate_distances(values, reason, taxa)
    reasons = PAIR, reason, get_flag_attributes(MissingReason)
    coords = {"taxon": taxa, "taxon_b": taxa, "reason": reasons}
    return xr.DataArray(values, coords, PAIR, "distance", attrs)


def validate_distances(
    values: np.ndarray, reason: np.ndarray, taxa: pd.Index, cells: MatrixCells = SQUARE
) -> tuple[np.ndarray, np.ndarray]:
    """Return symmetric values and reasons. ``reason``, at least ``MISSING``, is modified."""
    if (values < 0).any():
        i, j, _ = cells.find_first(values < 0)
        raise InputError(
            f"the distance from {taxa[i]!r} to {taxa[j]!r} is negative; use NaN if it is missing"
        )
    if (infinite := np.isinf(values)).any():
        values, reason[infinite] = np.where(infinite, np.nan, values), MissingReason.TOO_FAR
    values = _make_symmetric(_clear_diagonal(values, taxa, cells), taxa, cells)
    return values, np.maximum(reason, cells.transpose(reason)) * np.isnan(values)


def check_taxon_count(count: int, advice: str = "") -> None:
    if count > registry.MAX_TAXA:
        raise InputError(
            f"{count:,} taxa are past the limit of {registry.MAX_TAXA:,}: "
            f"a run would need about {60 * count**2 / 2**30:,.0f} GiB{advice}"
        )


class SampleDesign(NamedTuple):
    """The encoded design of one layer's samples. It never holds the condition."""

    batches: np.ndarray | None  # each sample's code, consecutive from 0; None without batches
    covariates: np.ndarray  # encoded covariates x samples; may have no rows

    def select_samples(self, sample_mask: np.ndarray) -> "SampleDesign":
        """Return the design of the selected samples, with batch codes consecutive again."""
        batches = self.batches
        if batches is not None:
            batches = np.unique(batches[sample_mask], return_inverse=True)[1]
        return SampleDesign(batches, self.covariates[:, sample_mask])


class Layer(NamedTuple):
    """A validated layer. Names may repeat; ``sample_ids`` do not."""

    values: Any  # features x samples, with NaN if missing: a NumPy or, if large, a Dask array
    features: pd.Index
    samples: pd.Index
    sample_ids: pd.Index  # by which samples match across layers
    excluded: np.ndarray  # features to keep out of every model, such as decoys
    detection_limit: Array | None  # of each cell marked as below it: infinite if unstated
    upper_limit: Array | None = None  # of each cell marked as above it: +inf if unstated
    design: SampleDesign | None = None

    def get_limits(self) -> dict[str, Array]:
        """Return the limit arrays that the layer has, by name. Unmarked cells hold NaN."""
        return {name: x for name in LIMIT_NAMES if (x := getattr(self, name)) is not None}

    def map_arrays(self, function: Callable[[Array], Array]) -> "Layer":
        """Return the layer with ``function`` applied to its values and limit arrays."""
        limits: dict[str, Any] = {name: function(x) for name, x in self.get_limits().items()}
        return self._replace(values=function(self.values), **limits)

    def select_samples(self, sample_mask: np.ndarray) -> "Layer":
        return self.map_arrays(lambda array: array[:, sample_mask])._replace(
            samples=self.samples[sample_mask],
            sample_ids=self.sample_ids[sample_mask],
            design=self.design and self.design.select_samples(sample_mask),
        )

    def select_rows(self, indices: np.ndarray) -> "Layer":
        """Load the features at ``indices``, and label them by those."""
        labels = {"features": pd.Index(indices), "excluded": np.zeros(len(indices), bool)}
        return self.map_arrays(lambda array: read_rows(array, indices))._replace(**labels)


def as_layer(table: Any, allow_chunked: bool = False) -> Layer:
    """With ``allow_chunked``, a Dask array that a reader has validated is not loaded."""
    if hasattr(type(table), "obs_names"):  # AnnData, whose samples are rows
        table = table.to_df().T
    elif isinstance(table, xr.DataArray) and table.dims == CELL[::-1]:
        table = table.T
    if isinstance(table, xr.DataArray) and is_chunked(table.data) and allow_chunked:
        values: Array = table.data
        features, samples = (table.indexes[axis] for axis in CELL)
    else:
        values, features, samples = _unpack_table(table)
        check_layer(values, features, samples)
    coords = table.coords if isinstance(table, xr.DataArray) else xr.Coordinates()
    excluded = coords["excluded"].values if "excluded" in coords else np.zeros(len(features), bool)
    lower, upper = (
        getattr(coords.get(x), "data" if allow_chunked else "values", None) for x in LIMIT_NAMES
    )
    return Layer(values, features, samples, samples, excluded, lower, upper)


def check_layer(values: Array, features: pd.Index, samples: pd.Index) -> None:
    check_layer_size(*values.shape)
    # One id may be reused by mistake. Many repeats mean that each sample has several measures.
    if 2 * np.count_nonzero(samples.duplicated(keep=False)) >= len(samples):
        check_unique("samples", samples)
    for rows, chunk in iter_row_chunks(values):
        if (infinite := np.isinf(chunk)).any():
            i, j = np.argwhere(infinite)[0]
            raise InputError(
                f"feature {features[rows][i]!r}, sample {samples[j]!r} is infinite, as after the "
                "log of zero; mark it as missing or give it a value"
            )


def check_layer_size(features: int, samples: int) -> None:
    if features > MAX_FEATURES or samples > MAX_SAMPLES or features * samples > MAX_LAYER_CELLS:
        raise InputError(
            f"{features:,} features by {samples:,} samples is past the limit of "
            f"{MAX_FEATURES:,} features, {MAX_SAMPLES:,} samples and {MAX_LAYER_CELLS:,} cells"
        )


def as_cohort(
    layers: Mapping[str, TableLike],
    sheet: pd.DataFrame | None,
    *,
    has_design: bool = False,
    allow_chunked: bool = False,
) -> dict[str, Layer]:
    layers = getattr(layers, "mod", layers)  # MuData
    if not isinstance(layers, Mapping) or not layers:
        raise InputError(
            'layers must be a non-empty mapping of tables by name, as in {"mrna": table}'
        )
    cohort = {}
    for name, table in layers.items():
        check_layer_name(name)
        with prefix_errors(name):
            cohort[name] = as_layer(table, allow_chunked)
    ids = assign_sample_ids({name: layer.samples.tolist() for name, layer in cohort.items()}, sheet)
    for name, layer in cohort.items():
        other_ids = {key for other, keys in ids.items() if other != name for key in keys}
        with prefix_errors(name):
            check_unique_matches(
                layer.samples, [key in other_ids for key in ids[name]], "another layer"
            )
            check_unique_matches(layer.samples, [has_design] * len(layer.samples), "the design")
    return {name: x._replace(sample_ids=as_labels(ids[name])) for name, x in cohort.items()}


def check_unique_matches(samples: pd.Index, is_matched: Sequence[bool], source: str) -> None:
    """Refuse a repeated sample name that must be matched to a sample in ``source``."""
    if len(names := samples[samples.duplicated(keep=False) & np.array(is_matched)].unique()):
        raise InputError(
            f"samples are repeated: {format_names(names)}, so they cannot be matched to {source}; "
            "rename or remove the repeats"
        )


def check_layer_name(name: str) -> None:
    """The name becomes that of a file, and of a group in the store."""
    if not re.fullmatch(r"[^\W_][\w-]{0,63}", str(name)) or not isinstance(name, str):
        raise InputError(
            f"{name!r} cannot name a layer: use up to 64 letters, digits, - and _, "
            "starting with a letter or digit"
        )


def _unpack_table(table: Any, copy: bool | None = True) -> tuple[np.ndarray, pd.Index, pd.Index]:
    """Return the values as floats, and the row and column labels as strings."""
    is_array = isinstance(table, list | tuple) or hasattr(type(table), "__array__")
    if not is_array or isinstance(table, xr.Dataset):
        raise make_type_error(table, "a table")
    try:
        shape = np.shape(table)
    except ValueError:
        raise InputError("expected a table, but the rows differ in length") from None
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"expected a table with rows and columns, not shape {shape}")
    frame = pd.DataFrame(
        table.to_pandas() if isinstance(table, xr.DataArray) else table, copy=False
    )
    try:
        is_float = (frame.dtypes == np.float64).all()
        numbers = frame.to_numpy() if is_float else frame.to_numpy(float, na_value=np.nan)
        values = np.array(numbers, order="C", copy=copy)
    except (TypeError, ValueError) as error:
        raise InputError(f"values must be numbers or NaN: {error}") from None
    return values, as_labels(frame.index.tolist()), as_labels(frame.columns.tolist())


def as_labels(names: Iterable[object]) -> pd.Index:
    return pd.Index(list(map(str, names)), dtype=object)


def check_unique(description: str, labels: pd.Index) -> None:
    if labels.has_duplicates:
        raise InputError(
            f"{description} are repeated: {format_names(labels[labels.duplicated()].unique())}"
        )


def _clear_diagonal(values: np.ndarray, taxa: pd.Index, cells: MatrixCells) -> np.ndarray:
    if not (diagonal := cells.get_diagonal(values)).any():
        return values
    diagonal = np.nan_to_num(diagonal)
    if diagonal.max() > 1e-6 * np.fmax.reduce(values, axis=None, initial=0):
        raise InputError(
            f"the distance from {taxa[diagonal.argmax()]!r} to itself is {diagonal.max():g}, "
            "not 0; are these similarities?"
        )
    cells.fill_diagonal(values := values.copy(), 0)
    return values


def _make_symmetric(values: np.ndarray, taxa: pd.Index, cells: MatrixCells) -> np.ndarray:
    transposed, is_missing = cells.transpose(values), np.isnan(values)
    if ((values == transposed) | (is_missing & cells.transpose(is_missing))).all():
        return values
    mean = np.fmin(values, transposed)
    if (values > transposed).any():  # Otherwise no pair has two different values.
        high = np.fmax(values, transposed)
        difference = high - mean
        if (
            is_asymmetric := (difference > 0.01 * high) & (difference > 0.001 * np.nanmax(high))
        ).any():
            largest = difference[is_asymmetric].max()
            i, j, position = cells.find_first(is_asymmetric & (difference == largest))
            raise InputError(
                f"the matrix is not symmetric: {taxa[i]!r} to {taxa[j]!r} is "
                f"{values[position]:g}, but {transposed[position]:g} the other way"
            )
        mean += high
        mean /= 2
    return mean

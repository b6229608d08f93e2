"""Writers of delimited text and PHYLIP. Numbers are written so that they round-trip exactly."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from ....imputation.chunks import as_indexer, iter_row_chunks
from ....imputation.schema import CELL, Mechanism
from ...stores.input_store import rechunk_by_rows
from ...stores.layout import plan_ranges
from ...tables.delimited import escape_formula
from ...tables.orientation import get_file_dims
from ..distances.taxon_names import escape_taxon_names
from ..layers.source_text import SourceText
from .decimals import format_number_rows
from .parts import PartitionedFile, plan_matrix_parts, read_region

_BATCH_CELL_COUNT = 2**17  # A batch's text stays in the processor's cache.
_NO_SOURCE_TEXT = SourceText()


def format_phylip(distance: xr.DataArray) -> PartitionedFile:
    """Return square, tab-separated PHYLIP, with names escaped by ``escape_taxon_names``."""

    def format_part(rows: slice) -> Iterator[bytes]:
        names = pa.array(escape_taxon_names(distance["taxon"].values[rows]), pa.large_string())
        if not rows.start:
            yield f"{len(distance)}\n".encode()
        yield from _format_lines([names, read_region(distance, rows)], "\t")

    return PartitionedFile(format_part, plan_matrix_parts(distance))


def format_square_csv(distance: xr.DataArray) -> PartitionedFile:
    def format_part(rows: slice) -> Iterator[bytes]:
        taxa = distance["taxon"].values
        if not rows.start:
            yield _format_row(["", *taxa], ",")
        yield from _format_lines([_format_cells(taxa[rows], ","), read_region(distance, rows)], ",")

    return PartitionedFile(format_part, plan_matrix_parts(distance))


def format_delimited(
    frame: pd.DataFrame,
    delimiter: str = "\t",
    header: bool = True,
    source_text: SourceText = _NO_SOURCE_TEXT,
) -> Iterator[bytes]:
    """Yield the columns of ``frame``, without its index, and with NA for missing values.

    ``source_text`` replaces cells, whose columns are counted among the numeric ones.
    """
    blocks: list[pa.Array | np.ndarray] = []
    numeric = np.array([dtype.kind in "iuf" for dtype in frame.dtypes])
    for run in np.split(np.arange(len(numeric)), np.flatnonzero(np.diff(numeric)) + 1):
        if not numeric[run[0]]:
            blocks += [_format_cells(frame.iloc[:, column], delimiter) for column in run]
            continue
        numbers = frame.iloc[:, as_indexer(run)].to_numpy(float)
        if not len(source_text.rows):
            blocks.append(numbers)
        else:
            start = int(numeric[: run[0]].sum())
            run_text = source_text.slice_block(slice(0, len(frame)), slice(start, start + len(run)))
            blocks.append(_format_source_rows(numbers, delimiter, run_text))
    if header:
        yield _format_row(frame.columns, delimiter)
    yield from _format_lines(blocks, delimiter)


def get_input_dims(layer: xr.Dataset) -> tuple[str, str]:
    """Return the dimensions of the rows and of the columns of the layer's input file."""
    return get_file_dims(layer.attrs["orientation"])


def format_layer_table(layer: xr.Dataset, delimiter: str = "\t") -> PartitionedFile:
    """Return the layer in its input's layout, with label rows, annotations and source text."""
    row = get_input_dims(layer)[0]

    def format_part(rows: slice) -> Iterator[bytes]:
        part = layer.isel({row: rows})
        values = read_region(part["value"])
        values = values if part["value"].dims[0] == row else values.T
        frame = _order_columns(layer, part[row].values, get_annotations(part, row), values)
        if not rows.start:
            yield _format_header(layer, delimiter)
        yield from format_delimited(frame, delimiter, False, _read_source_text(layer, rows))

    return PartitionedFile(format_part, plan_ranges(layer, "value", row))


def _read_source_text(layer: xr.Dataset, rows: slice) -> SourceText:
    """Return the source text in a range of the file's rows, except that of imputed cells."""
    if "source_cell" not in layer:
        return _NO_SOURCE_TEXT
    row, column = get_input_dims(layer)
    text = SourceText.from_layer(layer.drop_vars("imputed", errors="ignore"))
    text = text.slice_block(rows, slice(0, layer.sizes[column]))
    part = layer.isel({row: rows}).drop_vars(["source_cell", "source_text"], errors="ignore")
    return SourceText.from_layer(text.attach_to(part))


def _format_header(layer: xr.Dataset, delimiter: str) -> bytes:
    """Return the header, and the label rows below it."""
    row, column = get_input_dims(layer)
    fields = layer[f"{row}_field"].values if f"{row}_note" in layer else np.empty(0)
    lines = [[layer.attrs["corner"], *fields, *_get_column_names(layer)]]
    if label_row_count := layer.attrs.get("label_row_count", 0):
        label_rows = get_annotations(layer, column).iloc[:, :label_row_count]
        lines += [[name, *[""] * len(fields), *cells] for name, cells in label_rows.items()]
    order = _get_column_order(layer)
    return b"".join(_format_row(np.array(line, object)[order], delimiter) for line in lines)


def format_imputed_table(layer: xr.Dataset) -> PartitionedFile:
    """Return a table with a row for each imputed cell."""
    keys = [key for key in ("value", "lower", "upper") if key in layer]
    has_mechanism = "mechanism" in layer

    def format_part(chunk: slice) -> Iterator[bytes]:
        if not chunk.start:
            header = [*CELL, *keys, "feature_number", *["mechanism"] * has_mechanism]
            yield _format_row(header, "\t")
        cells = np.flatnonzero(read_region(layer["imputed"], chunk))
        rows, columns = np.divmod(cells, layer.sizes["sample"])
        numbers = [read_region(layer[key], chunk).take(cells) for key in keys]
        blocks = [
            _format_cells(layer["feature"].values[chunk], "\t").take(rows),
            _format_cells(layer["sample"].values, "\t").take(columns),
            # Features may share a name, so each cell also has its feature's 1-based index.
            np.column_stack([*numbers, rows + chunk.start + 1]),
        ]
        if has_mechanism:
            mechanisms = _format_cells([mechanism.name.lower() for mechanism in Mechanism], "\t")
            blocks.append(mechanisms.take(read_region(layer["mechanism"], chunk).take(cells)))
        yield from _format_lines(blocks, "\t")

    return PartitionedFile(format_part, plan_ranges(layer, "value", "feature"))


def iter_layer_frames(layer: xr.Dataset) -> Iterator[pd.DataFrame]:
    """Yield row chunks in the input's layout: labels first, and annotations in their positions."""
    row, column = get_input_dims(layer)
    labels, annotations = layer[row].values, get_annotations(layer, row)
    values = rechunk_by_rows(layer["value"].transpose(row, column).data)
    for rows, chunk in iter_row_chunks(values):
        yield _order_columns(layer, labels[rows], annotations.iloc[rows], chunk)


def _order_columns(
    layer: xr.Dataset, labels: np.ndarray, annotations: pd.DataFrame, values: np.ndarray
) -> pd.DataFrame:
    names = _get_column_names(layer)
    blocks = [pd.DataFrame({layer.attrs["corner"]: labels}), annotations.reset_index(drop=True)]
    blocks.append(pd.DataFrame(values, columns=names, dtype=values.dtype, copy=False))
    return pd.concat(blocks, axis=1).iloc[:, _get_column_order(layer)]


def _get_column_names(layer: xr.Dataset) -> np.ndarray:
    return layer.variables["heading" if "heading" in layer else get_input_dims(layer)[1]].values


def _get_column_order(layer: xr.Dataset) -> slice | np.ndarray:
    """Return the input's order of the columns: the labels, then the annotations and the values."""
    positions = [-1, *layer.attrs["note_places"], *range(layer.sizes[get_input_dims(layer)[1]])]
    return as_indexer(np.argsort(positions, kind="stable"))


def get_annotations(layer: xr.Dataset, axis: str) -> pd.DataFrame:
    if f"{axis}_note" not in layer:
        return pd.DataFrame(index=layer[axis].values)
    return layer[f"{axis}_note"].to_pandas().rename_axis(index=None, columns=None)


def _format_row(texts: Iterable[object], delimiter: str) -> bytes:
    return (delimiter.join(_format_cells(texts, delimiter).to_pylist()) + "\n").encode()


def _format_cells(texts: Iterable[object], delimiter: str) -> pa.Array:
    """Return ``texts`` with formulas escaped, and quoted where they have special characters."""
    is_categorical = isinstance(texts, pd.Series) and texts.dtype == "category"
    codes, distinct = pd.factorize(texts if is_categorical else np.asarray(texts, object))
    cells = [escape_formula(str(text)) for text in distinct]
    special = {delimiter, '"', "\n", "\r"}
    quoted = [x if special.isdisjoint(x) else '"' + x.replace('"', '""') + '"' for x in cells]
    return pa.array(quoted, pa.large_string()).take(codes)


def _format_lines(blocks: Sequence[pa.Array | np.ndarray], delimiter: str) -> Iterator[bytes]:
    """Join columns of text and blocks of numbers, a bounded number of rows at a time."""
    separator, newline, blank = (pa.scalar(x, pa.large_string()) for x in (delimiter, "\n", ""))
    width = sum(block.shape[1] if isinstance(block, np.ndarray) else 1 for block in blocks)
    batch_size = _BATCH_CELL_COUNT // width + 1
    for start in range(0, len(blocks[0]), batch_size):
        batch = [block[start : start + batch_size] for block in blocks]
        texts = [x if isinstance(x, pa.Array) else format_number_rows(x, delimiter) for x in batch]
        texts[-1] = pc.binary_join_element_wise(texts[-1], blank, newline)
        lines = pc.binary_join_element_wise(*texts, separator)
        yield lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()].to_pybytes()


def _format_source_rows(numbers: np.ndarray, delimiter: str, source_text: SourceText) -> pa.Array:
    """Return a line for each row of ``numbers``, in which ``source_text`` replaces cells."""
    indices = source_text.rows * numbers.shape[1] + source_text.columns
    mask = np.zeros(numbers.size, bool)
    mask[indices] = True
    texts = _format_cells(source_text.texts[np.argsort(indices)], delimiter)
    cells = format_number_rows(numbers.reshape(-1, 1), delimiter)
    cells = pc.replace_with_mask(cells, pa.array(mask), texts)
    starts = np.arange(0, numbers.size + 1, numbers.shape[1])
    separator = pa.scalar(delimiter, pa.large_string())
    return pc.binary_join(pa.LargeListArray.from_arrays(starts, cells), separator)

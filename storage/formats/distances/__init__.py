"""Read a distance matrix, detecting its format and the meaning of its values."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

import pandas as pd
import xarray as xr

from ....imputation import registry
from ....imputation.errors import InputError, check_choice
from ....imputation.pair_schema import compress_matrix, expand_pairs
from ...filesystem import streams
from ...filesystem.streams import Location, join_chunks, open_input_chunks, redact_url
from ...tables.delimited import DelimitedTable, iter_tables
from .. import alignments
from ..plugins import find_plugin, list_plugins, run_plugin
from . import mega, nexus, pairs, phylip, spreadsheet
from .base import MatrixReader, RawMatrix, replace_text
from .conventions import MEASURES, PROGRAMS, convert_matrix, get_convention
from .inference import infer_convention
from .statistics import compute_finite_max

_READERS: dict[str, MatrixReader] = {  # in order of detection; the last accepts any file
    "nexus": nexus,
    "mega": mega,
    "phylip": phylip,
    "pairs": pairs,
    "table": spreadsheet,
}
_PLUGIN_GROUP = "distance_formats"
_MAX_PAIR_ROW_BYTES, _DETECTION_BYTES = 2**12, 2**20  # for a file that is read in chunks


def read_distances(
    location: Location,
    format: str | None = None,
    *,
    cutoff: float | None = None,
    columns: Sequence[str | int] | str = (),
) -> xr.DataArray:
    r"""Read a distance or similarity matrix, or a pair table, as distances.

    Parameters
    ----------
    location
        A path or an fsspec URL.
    format
        The name of a layout, a program, a measure or a plugin. Default: inferred.
    cutoff
        The value, in the file's units, beyond which the file omits pairs.
    columns
        A pair table's value column, or its two taxon columns and its value column, by name or
        1-based number.

    Returns
    -------
    xarray.DataArray
        Symmetric on ``(taxon, taxon_b)``. A missing value is NaN, and the coordinate ``reason``
        gives its cause. The attributes ``format`` and ``notes`` describe what was inferred and
        converted. ``units`` is present if the file determines it.

    Examples
    --------
    >>> import fsspec
    >>> fsspec.filesystem("memory").pipe("example.phy", b"3\na\nb 0.1\nc NA 0.2")
    >>> read_distances("memory://example.phy").sel(taxon="c").values.tolist()
    [nan, 0.2, 0.0]
    """
    distances = _read_file(location, format, cutoff, columns)
    if isinstance(distances, xr.DataArray):
        return distances
    if (count := distances.sizes["taxon"]) > registry.MAX_TAXA:
        raise InputError(
            f"{redact_url(location)}: {count:,} taxa are past the limit of {registry.MAX_TAXA:,} "
            "for a square matrix; use read_pairs"
        )
    return expand_pairs(distances)


def read_pairs(
    location: Location,
    format: str | None = None,
    *,
    cutoff: float | None = None,
    columns: Sequence[str | int] | str = (),
) -> xr.Dataset:
    r"""Read distances as a list of pairs. A pair table takes O(taxa + rows) memory.

    Parameters
    ----------
    location, format, cutoff, columns
        As for ``read_distances``.

    Returns
    -------
    xarray.Dataset
        On the dimension ``pair``: the indices ``pair_taxon`` > ``pair_taxon_b`` into the coordinate
        ``taxon``, ``pair_distance`` (NaN if missing) and ``pair_reason``. The attributes are those
        of ``read_distances``, and ``unlisted_reason`` for every other pair.

    Examples
    --------
    >>> import fsspec
    >>> fsspec.filesystem("memory").pipe("example.csv", b"a,b,distance\nx,y,0.1\ny,z,0.2")
    >>> read_pairs("memory://example.csv")["pair_distance"].values.tolist()
    [0.1, 0.2]
    """
    distances = _read_file(location, format, cutoff, columns)
    if isinstance(distances, xr.Dataset):
        return distances
    return compress_matrix(distances).assign_attrs(distances.attrs)


def list_formats() -> list[str]:
    return [*_READERS, *PROGRAMS, *MEASURES, *list_plugins(_PLUGIN_GROUP)]


def read_input_data(
    chunks: Iterator[bytes], location: Location, format: str | None, columns: Sequence[str]
) -> tuple[bytes, Iterator[bytes] | None]:
    """Return a whole file and None, or a long pair table's first chunk and its later chunks."""
    head = next(chunks)
    last_lines = head[-2 * _MAX_PAIR_ROW_BYTES :].splitlines()
    is_narrow = max(map(len, last_lines)) < _MAX_PAIR_ROW_BYTES
    if len(head) >= streams.CHUNK_BYTES and is_narrow and not find_plugin(_PLUGIN_GROUP, head):
        with suppress(InputError):  # The whole file may be valid, as a workbook is.
            start = head[:_DETECTION_BYTES]
            table = DelimitedTable(start[: max(map(start.rfind, b"\r\n")) + 1])
            is_builtin = format not in list_plugins(_PLUGIN_GROUP)
            if is_builtin and _select_reader(table, location, format, columns) is pairs:
                return head, chunks
    return join_chunks(chain([head], chunks)), None


def parse_distances(
    data: bytes,
    later_chunks: Iterator[bytes] | None,
    location: Location,
    format: str | None,
    cutoff: float | None,
    columns: list[str],
) -> xr.DataArray | xr.Dataset:
    """Parse the result of ``read_input_data``. A pair table's result is a pair Dataset."""
    if cutoff is not None and not 0 < cutoff < float("inf"):
        raise InputError(f"cutoff must be a positive number; got {cutoff}")
    if not columns and (matrix := _read_with_plugin(data, format)):
        name, maximum, notes = format or "distance", compute_finite_max(matrix.values), list[str]()
    else:
        tables = iter_tables(chain([data], later_chunks or ()), sheet=None)
        table, later_tables = _remove_percent_signs(next(tables), tables)
        reader = pairs if later_chunks else _select_reader(table, location, format, columns)
        if reader is pairs:
            matrix = pairs.read_matrix(table, columns, later_tables)
        elif isinstance(reader, str):
            matrix = spreadsheet.read_with_companion(table, reader)
        else:
            matrix = reader.read_matrix(table)
        maximum = compute_finite_max(matrix.values)
        stated = matrix.program if format in (None, "pairs") else format
        name, notes = (stated, []) if stated else infer_convention(matrix, maximum, table, location)
    if name == "mash" and maximum > 1:
        raise InputError(f"Mash distances must be at most 1; got {maximum:g}")
    distances = convert_matrix(matrix, get_convention(name, maximum), cutoff)
    description = f"{name} ({matrix.description})" if name in PROGRAMS else matrix.description
    return distances.assign_attrs(format=description, notes=distances.attrs["notes"] + notes)


def _read_file(
    location: Location, format: str | None, cutoff: float | None, columns: Sequence[str | int] | str
) -> xr.DataArray | xr.Dataset:
    if format is not None:
        check_choice("format", format, list_formats())
    names = columns.split(",") if isinstance(columns, str) else list(map(str, columns))
    with open_input_chunks(location) as chunks:
        data, later_chunks = read_input_data(chunks, location, format, names)
        if format is None and (detected := alignments.detect_format(data)):
            raise InputError(f"the file is an alignment ({detected}); use read_alignment")
        return parse_distances(data, later_chunks, location, format, cutoff, names)


def _read_with_plugin(data: bytes, format: str | None) -> RawMatrix | None:
    """Run the plugin that ``format`` names or, if it names no reader, one that accepts ``data``."""
    name = find_plugin(_PLUGIN_GROUP, data) if format in (None, *PROGRAMS, *MEASURES) else format
    if name is None or name in _READERS:
        return None
    return spreadsheet.convert_frame(run_plugin(_PLUGIN_GROUP, name, data, pd.DataFrame), name)


def _remove_percent_signs(
    table: DelimitedTable, later_tables: Iterable[DelimitedTable]
) -> tuple[DelimitedTable, Iterable[DelimitedTable]]:
    cells = (cell for row in table.iter_head() for cell in row.cells[1:])
    if not table.has_substring("%") or not any(re.fullmatch(r"[\d.,]+ ?%", cell) for cell in cells):
        return table, later_tables
    if any(row.cells[0].endswith("%") and row.cells[0][0].isdigit() for row in table.head):
        return table, later_tables  # The percentages are taxon names.
    boundary = f'[{table.delimiter}"]'
    pattern = rf"(?m)({boundary}[\d.,]+) ?%(?={boundary}|\r?$)"
    return replace_text(table, later_tables, partial(re.sub, pattern, r"\1"))


def _select_reader(
    table: DelimitedTable, location: Location, format: str | None, columns: Sequence[str]
) -> MatrixReader | str:
    """Return the reader, or the location of an unlabelled matrix's file of names."""
    if columns:
        return pairs
    if format in _READERS:
        return _READERS[format]
    companion = spreadsheet.find_companion(table, location)
    return companion or next(reader for reader in _READERS.values() if reader.can_read(table))

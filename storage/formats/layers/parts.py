"""The division of a large text or Parquet file into parts, each of which a task parses.

The parts have the serial reader's chunks, so they give its values. Anything irregular, such as a
quoted line break at a boundary, raises an ``InputError``, and the caller then streams the file.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from ....imputation.chunks import Array, iter_row_chunks
from ....imputation.errors import InputError
from ...filesystem.shared_files import SharedFile
from ...filesystem.streams import open_input_chunks, wrap_parse_errors
from ...stores.input_store import ArrayConcatenator
from ...stores.shared_input_store import write_part
from ...tables.delimited import DelimitedTable, iter_tables
from ...tables.splitting import find_split_offset, list_boundaries
from .parquet import ParquetColumns, ParquetTable, read_parquet_head
from .raw_layer import RawLayer
from .registry import find_binary_format
from .settings import LayerSettings
from .source_text import SourceText
from .text import TextStructure, read_text_head

_TASK_CHUNK_COUNT = 3
_FIRST_WINDOW_BYTES = 2**16


class PartPlan(NamedTuple):
    """``combine_parts`` takes the results of ``read_part`` for all ``keys``, in order."""

    read_part: Callable[[Any], Any]
    keys: Sequence[Any]
    combine_parts: Callable[[list[Any]], RawLayer]


class _TextPart(NamedTuple):
    start: int  # byte offsets
    stop: int
    layer: RawLayer


def plan_parts(file: SharedFile, settings: LayerSettings, directory: str) -> PartPlan:
    """Infer the structure from the start of an uncompressed file. Parts go to ``directory``."""
    with open_input_chunks(file.get_url()) as chunks:
        chunks = chain([head := next(chunks)], chunks)
        if (name := find_binary_format(head, settings)) == "parquet":
            return _plan_parquet(file, settings, directory)
        if name or b"\0" in head:
            raise InputError("the format cannot be read in parts")
        return _plan_text(file, iter_tables(chunks, settings.sheet), settings, directory)


def _plan_text(
    file: SharedFile, tables: Iterator[DelimitedTable], settings: LayerSettings, directory: str
) -> PartPlan:
    head = read_text_head(islice(tables, 2), settings, ())
    if isinstance(head, RawLayer) or head.table.byte_count == file.size:
        raise InputError("the table is long, or has one chunk")
    first_size, structure = head.table.byte_count, head.structure
    first = _TextPart(0, first_size, _store_chunks([structure.build_chunk(head.body)], directory))
    offsets = [first_size, *list_boundaries(first_size, file.size), file.size]
    starts = range(0, len(offsets) - 1, _TASK_CHUNK_COUNT)
    newline = b"\n" if head.table.has_substring("\n") else b"\r"
    return PartPlan(
        partial(_read_text_part, file, structure, newline, directory),
        [offsets[start : start + _TASK_CHUNK_COUNT + 1] for start in starts],
        partial(_combine_text_parts, structure, first),
    )


def _read_text_part(
    file: SharedFile, structure: TextStructure, newline: bytes, directory: str, offsets: list[int]
) -> _TextPart | None:
    """Assume that the previous part ends at the last line break before the first offset.

    Return None for invalid rows: no task may still be writing when the error is reported.
    """
    start = stop = _find_line_start(file, offsets[0], newline)
    tables = []
    for offset in offsets[1:]:
        data = file.read_range(stop, offset)
        if size := len(data) if offset == file.size else find_split_offset(data):
            tables.append(data[:size])
            stop += size

    def iter_chunks() -> Iterator[RawLayer]:
        while tables:
            table = DelimitedTable(tables.pop(0), delimiter=structure.delimiter)
            if stop == file.size and not tables:
                structure.check_terminator(table)
            yield structure.build_chunk(structure.parser.parse_body(table, table.line_offset))

    try:
        return _TextPart(start, stop, _store_chunks(iter_chunks(), directory)) if tables else None
    except InputError:
        return None


def _find_line_start(file: SharedFile, offset: int, newline: bytes) -> int:
    """Return the offset after the last ``newline`` that precedes ``offset``, or 0."""
    size = _FIRST_WINDOW_BYTES
    while True:
        start = max(0, offset - size)
        if (index := file.read_range(start, offset).rfind(newline)) >= 0 or not start:
            return start + index + 1
        size *= 8


def _store_chunks(chunks: Iterable[RawLayer], directory: str) -> RawLayer:
    layer = RawLayer.from_chunks(chunks)
    limits = {name: write_part(directory, x) for name, x in layer.limits.items()}
    return replace(layer, values=_store_values(directory, layer.values), limits=limits)


def _store_values(directory: str, values: Array) -> Array:
    if any(np.isinf(chunk).any() for _, chunk in iter_row_chunks(values)):
        raise InputError("a value is infinite")
    return write_part(directory, values)


def _combine_text_parts(
    structure: TextStructure, first: _TextPart, later: list[_TextPart]
) -> RawLayer:
    parts = [first, *later]
    if any(a.stop != b.start for a, b in pairwise(parts)):
        raise InputError("a part starts within a quoted cell")
    layer = RawLayer.from_chunks((x.layer for x in parts), ArrayConcatenator)
    return structure.finish_layer(layer)


def _plan_parquet(file: SharedFile, settings: LayerSettings, directory: str) -> PartPlan:
    """The parts are groups of columns, since pandas writes a million rows as one row group."""
    with file.open_seekable() as source, wrap_parse_errors("parquet"):
        head = read_parquet_head(ParquetTable(source, is_head_only=True), settings)
    if isinstance(head, RawLayer):
        raise InputError("the table is long")
    columns, template = head
    read_part = partial(_read_parquet_part, file, columns, directory)
    return PartPlan(read_part, columns.list_groups(), partial(_combine_parquet_parts, template))


def _read_parquet_part(
    file: SharedFile, columns: ParquetColumns, directory: str, group: slice
) -> tuple[Array, SourceText] | None:
    with file.open_seekable() as source:
        try:
            with wrap_parse_errors("parquet"):
                values, source_text = columns.read_group(ParquetTable(source), group)
            return _store_values(directory, values), source_text
        except InputError:
            return None


def _combine_parquet_parts(template: RawLayer, parts: list[tuple[Array, SourceText]]) -> RawLayer:
    values, source_texts = zip(*parts, strict=True)
    source_text = SourceText.from_chunks(source_texts)
    return replace(template, values=ArrayConcatenator(values).finish().T, source_text=source_text)

"""The command ``gapmend query``: any distances of a stored result, as a table."""

from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from ..imputation.errors import InputError, prefix_errors
from ..imputation.phylo.distances.components import iter_slices
from ..imputation.phylo.queries import (
    DistanceReader,
    as_result,
    build_pair_table,
    find_taxa,
    get_pair_distances,
)
from ..storage.filesystem.streams import open_input, redact_url
from ..storage.formats.writers import format_delimited
from ..storage.stores.result_store import find_store, open_store
from ..storage.tables.delimited import DelimitedTable, unescape_formula

_BATCH_PAIRS = 1_000_000


def format_query(
    location: str, taxa: Sequence[str], against: Sequence[str], pairs_file: str | None
) -> Iterator[bytes]:
    """Yield the pairs in ``pairs_file``, or else each of ``taxa`` with each of ``against``."""
    if bool(pairs_file) == bool(taxa) or (pairs_file and against):
        raise InputError("name either taxa, with any --against, or a file of --pairs")
    pairs = _read_name_pairs(pairs_file) if pairs_file else None
    with prefix_errors(redact_url(location)):
        path = find_store(location)
    store = open_store(path)
    with prefix_errors(redact_url(location)):
        if pairs is not None:
            yield from format_delimited(get_pair_distances(store, pairs))
        else:
            yield from _format_tile(as_result(store), taxa, against)


def _format_tile(
    result: xr.Dataset, taxa: Sequence[str], against: Sequence[str]
) -> Iterator[bytes]:
    names, rows, reader = result.indexes["taxon"], find_taxa(result, taxa), DistanceReader(result)
    columns = find_taxa(result, against) if against else np.arange(len(names))
    for batch in iter_slices(len(rows), _BATCH_PAIRS // len(columns) + 1):
        first, second = (x.ravel() for x in np.meshgrid(rows[batch], columns, indexing="ij"))
        values = {name: x.ravel() for name, x in reader.read_tile(rows[batch], columns).items()}
        table = build_pair_table(names, first, second, values)
        yield from format_delimited(table, header=not batch.start)


def _read_name_pairs(location: str) -> list[tuple[str, ...]]:
    with open_input(location) as data:
        table = DelimitedTable(data, is_text=True)
        if (first := table.head[0]).width < 2:
            raise InputError(f"line {first.line} has 1 column; expected a pair of names")
        has_header = first.cells[:2] == ["taxon", "taxon_b"]
        columns, _ = table.read_text_columns(first.line - (not has_header), [0, 1])
    return list(zip(*(map(unescape_formula, x.to_pylist()) for x in columns), strict=True))

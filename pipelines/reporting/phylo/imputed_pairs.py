"""The table of imputed pairs."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.phylo.distances.components import iter_slices
from ....imputation.phylo.queries import DistanceReader, build_pair_table
from ....storage.formats import writers
from ..results import JobResult
from .tiles import plan_parts, split_rows

MAX_LISTED_PAIRS = 1_000_000  # of allele profiles, in which nearly every pair is imputed
_PAIR_BATCH_SIZE = 1_000_000


def limit_listed_pairs(distances: xr.Dataset) -> JobResult:
    """Choose the integer ``max_listed_distance`` that keeps about ``MAX_LISTED_PAIRS`` pairs."""
    distance, imputed = distances["distance"].values, distances["imputed"].values
    if np.count_nonzero(imputed) // 2 <= MAX_LISTED_PAIRS:
        return JobResult()
    counts = np.zeros(int(np.nanmax(distance)) + 2, int)
    for rows in iter_slices(len(distance)):
        values = np.ceil(distance[rows][imputed[rows]]).astype(int)
        counts += np.bincount(values, minlength=len(counts))
    totals = counts.cumsum() // 2
    limit = max(
        int(np.count_nonzero(totals <= MAX_LISTED_PAIRS)) - 1, int(counts.astype(bool).argmax())
    )
    finding = (
        f"imputed_pairs.tsv lists the {totals[limit]:,} imputed pairs at a distance of at most "
        f"{limit:,}. The store has the intervals of all {totals[-1]:,}."
    )
    return JobResult({"max_listed_distance": limit}, [finding])


def format_imputed_pairs(
    distances: xr.Dataset, max_distance: float | None
) -> writers.PartitionedFile:
    taxon_count = distances.sizes["taxon"]
    step = max(1, _PAIR_BATCH_SIZE // taxon_count)

    def format_part(part: slice) -> Iterator[bytes]:
        reader = DistanceReader(distances)
        # A stored chunk is read once, and computed rows are in batches of bounded size.
        for rows in [part] if "distance" in distances else split_rows(part, step):
            tile = reader.read_tile(rows, slice(rows.start, None))
            for batch in split_rows(slice(0, rows.stop - rows.start), step):
                table = _list_pairs(distances, tile, rows.start, batch, max_distance)
                yield from writers.format_delimited(table, header=not rows.start + batch.start)

    return writers.PartitionedFile(format_part, plan_parts(taxon_count))


def _list_pairs(
    distances: xr.Dataset,
    tile: Mapping[str, np.ndarray],
    offset: int,
    rows: slice,
    max_distance: float | None,
) -> pd.DataFrame:
    """``tile`` starts on the diagonal, at the taxon ``offset``. ``rows`` are within it."""
    is_listed = np.triu(tile["imputed"][rows], rows.start)
    if max_distance is not None:
        is_listed &= tile["distance"][rows] <= max_distance
    values = {name: x[rows][is_listed] for name, x in tile.items() if name != "imputed"}
    i, j = np.nonzero(is_listed)
    i, j, labels = i + offset + rows.start, j + offset, distances["group"].values
    sources = pd.Index([distances.attrs["method"], "joining assumption"])
    table = build_pair_table(distances.indexes["taxon"], i, j, values)
    return table.assign(
        source=pd.Categorical.from_codes((labels[i] != labels[j]).astype(int), sources)
    )

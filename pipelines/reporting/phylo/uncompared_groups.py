"""The summary of the groups whose taxa were not compared with each other."""

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.errors import format_names
from ....imputation.phylo.distances.components import iter_slices
from ....imputation.phylo.distances.measurement_priority import (
    MAX_RANKED_TAXA,
    rank_pairs_to_measure,
)
from ....imputation.phylo.queries import DistanceReader
from ..results import JobResult, Summary

_PAIRS_PER_GROUP, _MAX_WARNINGS = 5, 3
_COLUMNS = ["distance", "lower", "upper"]


def summarise_uncompared_groups(distances: xr.Dataset) -> JobResult:
    labels = distances["uncompared_group"].values
    if not labels.any():
        return JobResult({"uncompared_groups": []})
    reader, taxa = DistanceReader(distances), distances["taxon"].values
    groups = [
        _summarise_group(reader, taxa, np.flatnonzero(labels == x))
        for x in np.unique(labels[labels > 0])
    ]
    groups.sort(key=lambda x: -x[0]["missing_pairs"] * x[0]["mean_interval_width"])
    entries, tables = zip(*groups, strict=True)
    warnings = list(map(_describe_group, entries[:_MAX_WARNINGS]))
    if len(entries) > _MAX_WARNINGS:
        warnings.append(f"summary.json lists all {len(entries):,} such groups.")
    table = pd.concat(dict(enumerate(tables, 1)), names=["group"]).reset_index("group")
    caption = "The pairs to measure first in the uncompared groups"
    return JobResult({"uncompared_groups": list(entries)}, [], warnings, {caption: table})


def _describe_group(entry: Summary) -> str:
    pairs = "; ".join(f"{a!r} to {b!r}" for a, b in entry["pairs_to_measure"])
    return (
        f"{len(entry['taxa']):,} taxa were compared with others, but hardly or not at all with "
        f"each other: {format_names(entry['taxa'])}. Their {entry['missing_pairs']:,} imputed "
        f"distances have a mean of {entry['mean_distance']:.3g}, and intervals "
        f"{entry['mean_interval_width']:.2g} wide on average."
    ) + f" Measure first: {pairs}." * bool(pairs)


def _summarise_group(
    reader: DistanceReader, taxa: np.ndarray, indices: np.ndarray
) -> tuple[Summary, pd.DataFrame]:
    """Return the group's entry in the summary, and the table of its pairs to measure."""
    totals = np.zeros(3)
    for rows in iter_slices(len(indices)):
        tile = reader.read_tile(indices[rows], indices, ["imputed", *_COLUMNS])
        is_imputed, distance, lower, upper = tile.values()
        totals += [np.sum(x[is_imputed]) for x in (is_imputed, distance, upper - lower)]
    sample = indices[:: -(-len(indices) // MAX_RANKED_TAXA)]
    values = reader.read_tile(sample, sample, _COLUMNS)
    width = values["upper"] - values["lower"]
    pairs = rank_pairs_to_measure(values["distance"], width, _PAIRS_PER_GROUP)
    i, j = np.array(pairs, int).reshape(-1, 2).T
    entry = {
        "taxa": taxa[indices].tolist(),
        "missing_pairs": int(totals[0]) // 2,
        "mean_distance": float(totals[1] / totals[0]),
        "mean_interval_width": float(totals[2] / totals[0]),
        "pairs_to_measure": np.c_[taxa[sample[i]], taxa[sample[j]]].tolist(),
    }
    columns = {"taxon": taxa[sample[i]], "taxon_b": taxa[sample[j]]}
    return entry, pd.DataFrame(columns | {name: x[i, j] for name, x in values.items()})

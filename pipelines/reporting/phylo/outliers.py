"""The table and the summary of outlier sequences and outlier distances."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.execution import Runner
from ....imputation.pair_schema import PAIR_VARIABLES, is_pair_dataset
from ....imputation.phylo.alignments.outliers import OutlierReason
from ....imputation.phylo.distances.outliers import find_outlier_distances
from ..results import JobResult, format_count, to_group

_MAX_EXAMPLES = 3


def summarise_outliers(distances: xr.Dataset, runner: Runner) -> JobResult:
    if "outlier_score" in distances:
        table = _list_sequences(distances)
        caption, result = "Outlier sequences", _describe_sequences(table, distances.sizes["gene"])
    else:
        table = _list_distances(distances, runner)
        caption, result = "Outlier distances", _describe_distances(table)
    summary = {"outliers": {"listed": len(table), "masked": int(np.sum(table.get("masked", 0)))}}
    groups = {"outliers": to_group(table, "outlier")}
    return result + JobResult(summary, tables={caption: table}, groups=groups)


def _list_distances(distances: xr.Dataset, runner: Runner) -> pd.DataFrame:
    names = PAIR_VARIABLES if is_pair_dataset(distances) else ("distance", "imputed")
    return runner.map_transient(
        "outliers", partial(_find_outliers, distances[["taxon", *names]]), [0]
    )[0]


def _find_outliers(distances: xr.Dataset, _: int) -> pd.DataFrame:
    if "imputed" in distances:
        return find_outlier_distances(distances["distance"].where(~distances["imputed"]))
    return find_outlier_distances(distances)


def _list_sequences(distances: xr.Dataset) -> pd.DataFrame:
    taxon, gene = cells = np.nonzero(distances["outlier_reason"].values)
    reasons = np.array([reason.name.lower() for reason in OutlierReason], object)
    columns = {
        "gene": distances["gene"].values[gene],
        "taxon": distances["taxon"].values[taxon],
        "reason": reasons[distances["outlier_reason"].values[cells]],
        "score": distances["outlier_score"].values[cells],
        "masked": distances["masked"].values[cells],
    }
    table = pd.DataFrame(columns)
    return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)


def _describe_sequences(table: pd.DataFrame, gene_count: int) -> JobResult:
    if table.empty:
        caveat = " With one gene, only reversed and misaligned ones can be found."
        return JobResult(findings=["Found 0 outlier sequences." + caveat * (gene_count == 1)])
    masked_count, rows = int(table["masked"].sum()), table.head(_MAX_EXAMPLES).itertuples()
    examples = "; ".join(f"{row.gene!r} of {row.taxon!r} ({row.reason})" for row in rows)
    warning = (
        f"Found {format_count(len(table), 'outlier sequence')}, and masked {masked_count:,}. "
        f"The highest scores in outliers.tsv: {examples}."
    )
    return JobResult(warnings=[warning + " --keep-outliers only lists them." * bool(masked_count)])


def _describe_distances(table: pd.DataFrame) -> JobResult:
    examples = "; ".join(
        f"{row.taxon!r} to {row.taxon_b!r} is {row.distance:g}, expected {row.expected:.4g}"
        for row in table.head(_MAX_EXAMPLES).itertuples()
    )
    warning = (
        f"Found {format_count(len(table), 'outlier distance')}, contradicted by the other observed "
        f"ones and used unchanged. The highest scores in outliers.tsv: {examples}."
    )
    return JobResult(warnings=[warning] if examples else [])

"""The table and the summary of single-linkage clusters."""

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.errors import format_names
from ....imputation.phylo.clusters.history import HISTORY_GROUP, build_event_table, read_history
from ..results import JobResult, Summary, format_count, to_group

MIN_PROBABILITY = 0.9  # of a confident assignment


def summarise_clusters(clusters: xr.Dataset) -> JobResult:
    """``clusters`` is the result of ``compute_clusters``."""
    table = clusters.to_dataframe(["threshold", "taxon"]).reset_index()
    table = convert_thresholds(table[["taxon", "threshold", *clusters]].astype({"taxon": object}))
    counts = [_count_clusters(rows) for _, rows in table.groupby("threshold")]
    findings = [
        f"At a threshold of {x['threshold']:g}: {format_count(x['clusters'], 'cluster')} of two or "
        f"more taxa, and {format_count(x['singletons'], 'singleton')}. Assignments with a "
        f"probability under {MIN_PROBABILITY}: {x['uncertain']:,}."
        for x in counts
    ]
    if clusters.attrs["counts_substitutions"]:
        findings.append("A threshold of 1 or more counts substitutions in the whole alignment.")
    warnings = []
    if not clusters.attrs["has_intervals"]:
        warnings.append(
            "The method gives no intervals, so the cluster probabilities rest on the triangle "
            "inequality's bounds and are not calibrated. The method auto gives intervals."
        )
    is_unassigned, taxa = clusters["size"].values == 0, clusters["taxon"].values
    if len(unassigned := taxa[is_unassigned[0]]):
        warnings.append(
            "With too little data to assign a cluster, so that their cluster is 0 and they link "
            f"no others: {format_names(unassigned, 10)}."
        )
    if len(censored := taxa[is_unassigned[-1] & ~is_unassigned[0]]):
        threshold = clusters["threshold"].values[(is_unassigned != is_unassigned[0]).any(axis=1)][0]
        warnings.append(
            f"Thresholds of {threshold:g} or more exceed the bound of a pair that is too far, "
            f"so the taxa with only such pairs have cluster 0 there: {format_names(censored, 10)}."
        )
    uncertain = table[table["probability"] < MIN_PROBABILITY]
    return JobResult(
        {"clusters": counts},
        findings,
        warnings,
        tables={
            "Uncertain cluster assignments": uncertain.sort_values("probability", kind="stable")
        },
        groups={"clusters": to_group(table, "assignment")},
    )


def store_cluster_history(clusters: xr.Dataset | None, previous: xr.DataTree | None) -> JobResult:
    """A run without thresholds has no ``clusters``, and passes the earlier names on."""
    if clusters is not None and "history" in clusters.attrs:
        encoded = clusters.attrs["history"]
    else:
        encoded = read_history(previous).to_attribute(np.empty(0), [])
    group = to_group(convert_thresholds(build_event_table(encoded)), "record")
    attrs = {name: value for name, value in encoded.items() if name != "events"}
    return JobResult(groups={HISTORY_GROUP: group.assign_attrs(attrs)})


def convert_thresholds(table: pd.DataFrame) -> pd.DataFrame:
    """Return ``table`` with an integer ``threshold``, if that is lossless."""
    is_integer = ((table["threshold"] % 1 == 0) & (table["threshold"] < 2**53)).all()
    return table.astype({"threshold": int}) if is_integer else table


def describe_cluster_method(summary: Summary) -> list[str]:
    if not (counts := summary.get("clusters")):
        return []
    thresholds = ", ".join(f"{x['threshold']:g}" for x in counts)
    sentence = f"Single-linkage clusters were formed at distances of at most {thresholds}"
    if summary["imputed_pairs"]:
        sentence += (
            ", as the partitions with the fewest wrongly joined or split pairs over draws of the "
            "imputed distances"
        )
    return [f"{sentence}."]


def _count_clusters(rows: pd.DataFrame) -> Summary:
    return {
        "threshold": rows["threshold"].iloc[0].item(),
        "clusters": rows["cluster"][rows["size"] > 1].nunique(),
        "singletons": int((rows["size"] == 1).sum()),
        "largest": int(rows["size"].max()),
        "uncertain": int((rows["probability"] < MIN_PROBABILITY).sum()),
    }

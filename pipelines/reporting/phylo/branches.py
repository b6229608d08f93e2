"""The table of internal branches, and the summary of their support and stability."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation import registry
from ....imputation.errors import format_names
from ....imputation.flat_tree import FlatTree
from ....imputation.phylo.trees.branches import SideRanges, find_smaller_sides
from ..results import JobResult, format_count, to_group
from .input_summary import format_taxon_count
from .pair_counts import count_imputed_pairs
from .tiles import create_row_chunked_array

MIN_STABILITY = 0.9  # of a stable branch
MIN_SUPPORT = 0.9  # of a supported branch
MAX_LISTED_SIDE = 100  # above MAX_TAXA, where all the sides of a deep tree would take gigabytes
_MIN_UNSTABLE_SHIFT = 1.0
_MAX_LISTED_TAXA = 50
_LEADING_COLUMNS = ["tree", "stability", "length", "size", "taxa"]  # Other variables follow.
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')


class TreeBranches(NamedTuple):
    """The internal branches of one tree."""

    nodes: np.ndarray  # below each branch
    columns: Mapping[str, np.ndarray]  # of branches.tsv


def summarise_branches(
    distances: xr.Dataset,
    trees: Sequence[FlatTree],
    branch_sets: Sequence[TreeBranches],
    shift: np.ndarray,
) -> JobResult:
    """``shift`` has a value for each taxon of ``distances``, and is used with a stability."""
    taxa, nodes = distances.indexes["taxon"], [x.nodes for x in branch_sets]
    sides = find_smaller_sides(trees, nodes, taxa)
    is_dense = len(taxa) <= registry.MAX_TAXA
    columns = {
        x: np.concatenate([y.columns[x] for y in branch_sets]) for x in branch_sets[0].columns
    }
    columns |= {"tree": sides.tree + 1, "size": sides.size}
    columns["taxa"] = _format_sides(sides, taxa, len(taxa) if is_dense else MAX_LISTED_SIDE)
    table = pd.DataFrame({x: columns[x] for x in _LEADING_COLUMNS if x in columns} | columns)
    indices = sides.list_taxa()
    group = to_group(table, "branch").assign_coords(taxon=taxa.values[indices])
    group["node"] = "branch", np.concatenate(nodes)
    if is_dense:
        compute_rows = partial(sides.build_matrix, taxa=indices)
        side = create_row_chunked_array(compute_rows, (len(table), len(indices)), bool)
        group["side"] = ("branch", "taxon"), side
    counts, result = _count_branches(table), JobResult()
    if "support" in table and len(table):
        result += _describe_support(counts)
    if "stability" in table:
        group["shift"] = "taxon", shift[indices]
        imputed_counts = pd.Series(count_imputed_pairs(distances), taxa)
        result += _describe_stability(distances, counts, bool(imputed_counts.any()))
        result += _summarise_unstable_taxa(imputed_counts, group["shift"].to_series())
    return result + JobResult({"branches": counts}, groups={"branches": group})


def _format_sides(sides: SideRanges, taxa: pd.Index, max_size: int) -> np.ndarray:
    """Return each side as a CSV row, or "" if it has over ``max_size`` taxa."""
    quoted = ['"' + x.replace('"', '""') + '"' if _NEEDS_QUOTES.search(x) else x for x in taxa]
    names, rows = np.array(quoted, object), np.full(len(sides.size), "", object)
    for branch in np.flatnonzero(sides.size <= max_size).tolist():
        rows[branch] = ",".join(names[sides.get_taxa(branch)].tolist())
    return rows


def _count_branches(table: pd.DataFrame) -> dict[str, int]:
    counts = {"inner": len(table)}
    if "stability" in table:
        counts["stable"] = int((table["stability"] >= MIN_STABILITY).sum())
    if "support" in table:
        counts["supported"] = int((table["support"] >= MIN_SUPPORT).sum())
    if "decisive_genes" in table:
        counts["undecidable"] = int((table["decisive_genes"] == 0).sum())
    return counts


def _describe_support(counts: dict[str, int]) -> JobResult:
    finding = (
        f"Internal branches with a likelihood support of {MIN_SUPPORT} or more: "
        f"{counts['supported']:,} of {counts['inner']:,}."
    )
    warning = (
        f"No gene can decide {format_count(counts['undecidable'], 'branch', 'branches')}, since "
        "none has a taxon in each of the four adjacent subtrees. Their decisive_genes in "
        "branches.tsv is 0, and their support rests on the branch lengths alone."
    )
    return JobResult(findings=[finding], warnings=[warning] if counts["undecidable"] else [])


def _describe_stability(
    distances: xr.Dataset, counts: dict[str, int], has_imputed: bool
) -> JobResult:
    is_gene_aware = distances.attrs.get("gene_aware") or "node" in distances.dims
    if not counts["inner"] or not (is_gene_aware or has_imputed):
        return JobResult()
    finding = (
        f"Internal branches with a stability of {MIN_STABILITY} or more: {counts['stable']:,} of "
        f"{counts['inner']:,}. Stability is the probability of the branch had no data "
        "been missing. This is not bootstrap support."
    )
    return JobResult(findings=[finding])


def _summarise_unstable_taxa(imputed_counts: pd.Series, shift: pd.Series) -> JobResult:
    shift = shift[shift >= _MIN_UNSTABLE_SHIFT].sort_values(ascending=False, kind="stable")
    summary = {"doubtful_taxa": shift.index.tolist()}
    if shift.empty:
        return JobResult(summary)
    warning = (
        f"The missing data leave the position of {format_taxon_count(len(shift))} uncertain: "
        f"{format_names(shift.index, 10)}."
    )
    table = shift.head(_MAX_LISTED_TAXA).rename("mean shift, in nodes").reset_index()
    table["imputed pairs"] = imputed_counts[table["taxon"]].values
    return JobResult(summary, warnings=[warning], tables={"The least stable taxa": table})

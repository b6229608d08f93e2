"""The summary of gene trees and of their concordance, and their methods text."""

import numpy as np
import pandas as pd
import xarray as xr

from ..results import JobResult, Summary, format_count
from .input_summary import format_taxon_count

_LOW_CONCORDANCE = 0.5


def summarise_gene_tree_input(trees: xr.Dataset) -> Summary:
    """Return the counts of the result of ``read_gene_trees``."""
    taxon_count, gene_count = trees.sizes["taxon"], trees.sizes["gene"]
    return {
        "format": trees.attrs["format"],
        "taxa": taxon_count,
        "gene_trees": gene_count,
        "absent_fraction": 1 - int((trees["node_taxon"] >= 0).sum()) / taxon_count / gene_count,
        "notes": list(trees.attrs["notes"]),
    }


def describe_gene_tree_input(location: str, summary: Summary) -> str:
    return (
        f"Read {location} as {summary['format']}: {format_taxon_count(summary['taxa'])}, "
        f"{format_count(summary['gene_trees'], 'tree')}, each lacking "
        f"{summary['absent_fraction']:.0%} of the taxa on average."
    )


def summarise_gene_trees(distances: xr.Dataset) -> JobResult:
    """``distances`` is the result of ``impute_gene_trees``."""
    taxon_counts = distances["coverage"].values.sum(axis=0).astype(int)
    table = pd.DataFrame({"gene": distances["gene"].values, "taxa": taxon_counts})
    genes, warnings = format_count(len(table), "gene tree"), []
    finding = (
        f"Completed the internode distances of {genes} on the species tree."
        if distances.attrs["method"] == "auto"
        else f"Averaged each internode distance over those of the {genes} that have both taxa."
    )
    finding += " Distances and branch lengths count gene tree branches, not substitutions."
    if small_count := np.count_nonzero(taxon_counts < 4):
        warnings.append(f"Gene trees with under 4 taxa, which decide no branch: {small_count:,}.")
    if len(table) == 1:
        warnings.append("The input has 1 gene tree, so the species tree is that tree.")
    return JobResult({"genes": table.to_dict("records")}, [finding], warnings)


def summarise_concordance(concordances: list[xr.Dataset]) -> JobResult:
    """``concordances`` has the result of ``compute_gene_concordance`` for each tree."""
    values = np.concatenate([x["gene_concordance"].values for x in concordances])
    decided = values[~np.isnan(values)]
    low_count, findings, warnings = int((decided < _LOW_CONCORDANCE).sum()), [], []
    if len(decided):
        findings.append(
            f"Mean gene concordance: {decided.mean():.0%}. Internal branches that are in under "
            f"half of their decisive gene trees: {low_count:,} of {len(decided):,}."
        )
    if undecided_count := len(values) - len(decided):
        warnings.append(
            f"No gene tree can decide {format_count(undecided_count, 'branch', 'branches')}, since "
            "none has a taxon in each of the four adjacent subtrees. Their gene_concordance is NA."
        )
    mean = float(decided.mean()) if len(decided) else None
    summary = {"mean": mean, "below_half": low_count, "undecided": undecided_count}
    return JobResult({"gene_concordance": summary}, findings, warnings)


def describe_gene_tree_method(gene_count: int, method: str, bootstrap_count: int) -> list[str]:
    """Return the sentences of the methods paragraph, in place of those on the tree search."""
    genes = format_count(gene_count, "gene tree")
    sentences = [
        f"The species tree was estimated from {genes} by balanced minimum evolution, summed over "
        "the tree's restrictions to each gene's taxa (Morel et al. 2023), with SPR moves. Gene "
        "tree branches were weighted by their length and support, where given. The mean internode "
        "and path distances were added to the criterion, weighted by the discordance."
        if method == "auto"
        else f"The species tree was built by balanced minimum evolution from the mean internode "
        f"distances of {genes} (Vachaspati and Warnow 2015).",
        "Gene concordance is the fraction of the decisive gene trees that contain a branch.",
    ]
    if bootstrap_count:
        sentences.append(f"Support is from {bootstrap_count} resamplings of the genes.")
    return sentences

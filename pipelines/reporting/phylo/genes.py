"""The summary of an alignment's substitution model and genes."""

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.alignment_schema import MIXED, get_site_alphabets
from ....imputation.errors import format_names
from ....imputation.flat_tree import FlatTree
from ....imputation.phylo.alignments.sequencing_priority import estimate_sequencing_gains
from ..results import JobResult, Summary, format_count
from .input_summary import describe_missing_pairs

_MAX_RANKED_GENES = 10


def summarise_genes(distances: xr.Dataset, input_summary: Summary) -> JobResult:
    coverage, attrs = distances["coverage"], distances.attrs
    table = pd.DataFrame({"gene": distances["gene"].values})
    table["sites"] = distances["gene_of_site"].to_pandas().value_counts().sort_index().values
    table["taxa"] = (coverage > 0).sum("taxon").values
    if attrs["alphabet"] == MIXED:
        first_sites = np.unique(distances["gene_of_site"].values, return_index=True)[1]
        table["alphabet"] = get_site_alphabets(distances)[first_sites]
    pairs = describe_missing_pairs(input_summary)
    finding = f"Compared the sequences under the model {attrs['model']}: {pairs}."
    result = JobResult(findings=[finding])
    if "constant_sites" in attrs:
        result += _summarise_constant_sites(distances)
    findings, warnings = [], []
    if attrs["gene_aware"]:
        table["weight"] = distances["weight"].values
        genes = format_count(len(table), "gene" if input_summary["genes"] else "block")
        genes += " inferred from the missing sites" * (not input_summary["genes"])
        findings.append(
            f"Imputed each of the {genes} on the shared tree, and estimated every distance from "
            f"them all; {1 - float(coverage.mean()):.1%} of their sequence was missing."
        )
    elif "gene_rate" in distances and len(table) > 1:
        findings.append(
            f"Concatenated the {len(table):,} genes, and divided each distance by the mean rate of "
            "the genes that its pair shares."
        )
    is_empty, has_masked = ~coverage.values.any(axis=1), distances["masked"].values.any(axis=1)
    for qualifier, is_listed in (("at all", ~has_masked), ("but masked outliers", has_masked)):
        if len(taxa := distances["taxon"].values[is_empty & is_listed]):
            warnings.append(f"With no sequence {qualifier}: {format_names(taxa, 20)}.")
    summary = {key: attrs[key] for key in ("model", "gene_aware")}
    return result + JobResult(summary | {"genes": table.to_dict("records")}, findings, warnings)


def _summarise_constant_sites(distances: xr.Dataset) -> JobResult:
    count, units = round(sum(distances.attrs["constant_sites"])), distances.attrs["units"]
    is_estimated, site_count = distances.attrs["constant_sites_estimated"], distances.sizes["site"]
    finding = (
        f"The alignment lacks constant sites, as one of SNPs does. Distances are in {units}: "
        f"multiply by {site_count:,} for counts. --constant-sites gives them per site "
        "of the full alignment."
        if is_estimated
        else f"Distances are in {units}, with {format_count(count, 'constant site')} added to the "
        f"alignment's {site_count:,} sites, which must not include them."
    )
    return JobResult({"constant_sites": {"count": count, "estimated": is_estimated}}, [finding])


def rank_genes_to_sequence(distances: xr.Dataset, tree: FlatTree, shift: xr.DataArray) -> JobResult:
    gains = estimate_sequencing_gains(distances, tree, shift).to_pandas()
    totals = gains.sum().sort_values(ascending=False, kind="stable")
    rows = [
        {
            "gene": gene,
            "share_of_gain": float(total / totals.sum()),
            "lacking": int((gains[gene] > 0).sum()),
            "first_in": gains[gene][gains[gene] > 0].nlargest(3).index.tolist(),
        }
        for gene, total in totals[totals > 0].head(_MAX_RANKED_GENES).items()
    ]
    if not rows:
        return JobResult({"sequence_next": rows})
    gene, taxa = rows[0]["gene"], format_names(rows[0]["first_in"])
    finding = f"Highest sequencing priority: {gene!r}, in {taxa}."
    table = pd.DataFrame(rows).assign(first_in=[", ".join(row["first_in"]) for row in rows])
    table.columns = pd.Index(["gene", "fraction of the gain", "taxa without it", "first in"])
    return JobResult({"sequence_next": rows}, [finding], tables={"Sequencing priority": table})

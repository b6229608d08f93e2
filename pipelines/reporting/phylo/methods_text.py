"""The methods paragraph of a phylogenetics job."""

from collections.abc import Iterator

from ...config import PhyloConfig
from ..methods_text import BME_METHOD, describe_methods, format_version
from ..results import Summary, format_count
from .clusters import describe_cluster_method
from .gene_trees import describe_gene_tree_method
from .likelihood import describe_likelihood_method
from .profiles import describe_profile_method


def describe_phylo_job(config: PhyloConfig, summary: Summary) -> str:
    sentences = [*_describe_sequences(summary), *describe_profile_method(summary)]
    sentences += _describe_imputation(config, summary)
    if gene_count := summary["read"].get("gene_trees"):
        sentences += describe_gene_tree_method(gene_count, config.method, config.bootstrap)
    elif "likelihood" in summary:
        sentences += describe_likelihood_method(summary, config.bootstrap)
    else:
        sentences += _describe_bme_method(summary, config.bootstrap)
    has_missing_data = summary["imputed_pairs"] or summary.get("gene_aware") or gene_count
    if "stable" in summary.get("branches", {}) and has_missing_data:
        sentences.append(
            "A branch's stability is its estimated probability had no sequence been missing."
            if "likelihood" in summary
            else "A branch's stability is its frequency when the missing data is resampled."
        )
    return " ".join([*sentences, *describe_cluster_method(summary)])


def _describe_sequences(summary: Summary) -> Iterator[str]:
    if "model" not in summary:
        return
    site_count = summary["read"]["sites"]
    yield f"Distances were computed from {site_count:,} sites under {summary['model']}."
    if constant := summary.get("constant_sites"):
        source = "estimated from the homoplasy" if constant["estimated"] else "as counted"
        yield f"Omitted constant sites were included, {source}; the unit is {summary['units']}."
    if masked_count := summary["outliers"]["masked"]:
        yield f"Outlier detection masked {format_count(masked_count, 'sequence')}."


def _describe_imputation(config: PhyloConfig, summary: Summary) -> Iterator[str]:
    inputs, imputed_count = summary["read"], summary["imputed_pairs"]
    pairs = f"{format_count(inputs['pairs'], 'distance')} among {inputs['taxa']:,} taxa"
    software = format_version(config.seed)
    if imputed_count or summary.get("gene_aware"):
        method = f", using {describe_methods(config, [config.method])}" * (
            "profiles" not in summary
        )
        yield f"Of {pairs}, {imputed_count:,} were imputed with {software}{method}."
    else:
        yield f"The {pairs} were analysed with {software}, and none was imputed."
    if config.replicates > 1:
        yield f"The mean of {config.replicates} replicates was taken."
    if summary.get("gene_aware"):
        yield "All distances were then estimated from the genes, each completed on the tree."
    if config.join_groups and len(summary["groups"]) + len(summary["unplaced"]) > 1:
        yield "Groups of taxa that shared no distance were joined by assumption."


def _describe_bme_method(summary: Summary, replicates: int) -> Iterator[str]:
    if summary["path"] == "sharded":
        count = format_count(summary["neighbourhoods"], "neighbourhood")
        yield (
            f"The matrix was sharded into {count} of related taxa, whose balanced minimum "
            "evolution trees were merged under a backbone."
        )
    else:
        yield BME_METHOD
    if replicates:
        yield f"Support is from {replicates} resamplings of the sites, each imputed separately."

"""The summary of the likelihood search, and its methods text."""

from collections.abc import Iterator, Sequence

import pandas as pd
import xarray as xr

from ....imputation.phylo.likelihood.refine import RefinedTree
from ....imputation.phylo.likelihood.saved_fit import SAVED_FIT
from ....imputation.update import Update
from ..results import JobResult, Summary, format_count

_MODEL_CITATIONS = {
    "GTR": "Tavaré 1986",
    "LG": "Le and Gascuel 2008",
    "WAG": "Whelan and Goldman 2001",
}
_REPORT_COLUMNS = ["gene", "model", "rate", "gamma_shape"]
_UPDATED = (
    "The likelihood search started from the previous tree, and moved only subtrees near changes."
)
_NOT_UPDATED = (
    "The likelihood search started from scratch: the previous result has no likelihood tree with "
    "most of these taxa, in the same groups."
)


def summarise_likelihood(distances: xr.Dataset, refined: Sequence[RefinedTree]) -> JobResult:
    """``refined`` has each component's tree. Their log-likelihoods are summed."""
    tables = {number: x.genes for number, x in enumerate(refined, 1)}
    genes = pd.concat(tables, names=["tree"]).reset_index("tree")
    is_per_variable_site = distances.attrs.get("constant_sites_estimated")
    summary = {
        "log_likelihood": sum(x.log_likelihood for x in refined),
        "units": f"substitutions per {'variable ' if is_per_variable_site else ''}site",
        "genes": genes.to_dict("records"),
    }
    models = " or ".join(genes["model"].unique())
    finding = (
        f"Log-likelihood: {summary['log_likelihood']:,.2f}, under {models}"
        + ", with parameters for each gene" * (genes["gene"].nunique() > 1)
        + f", summed over the {len(refined):,} trees" * (len(refined) > 1)
    )
    table = genes[["tree"] * (len(refined) > 1) + _REPORT_COLUMNS]
    findings, update = [f"{finding}."], Update.from_attributes(distances.attrs)
    if update and not update.refit_reason:
        summary["updated"] = refined[0].branches.attrs["is_updated"]
        findings.append(_UPDATED if summary["updated"] else _NOT_UPDATED)
    groups = {SAVED_FIT: refined[0]._saved}
    return JobResult(
        {"likelihood": summary}, findings, tables={"Gene models": table}, groups=groups
    )


def describe_likelihood_method(summary: Summary, bootstrap_count: int) -> Iterator[str]:
    genes = summary["likelihood"]["genes"]
    names = {gene["model"].partition("+")[0] for gene in genes}
    models = " or ".join(f"{x} ({paper})" for x, paper in _MODEL_CITATIONS.items() if x in names)
    start = "A balanced minimum evolution tree was"
    if summary["likelihood"].get("updated"):
        start = "New taxa were placed in the tree of a previous run, which was locally"
    yield (
        f"{start} refined by likelihood, under {models} with four "
        "gamma rate categories (Yang 1994), by moving each subtree to the median of its posterior "
        "placements."
    )
    if (gene_count := len({gene["gene"] for gene in genes})) > 1:
        yield (
            f"Each of {format_count(gene_count, 'partition')} had its own parameters and rate, "
            "with proportional branch lengths, and was evaluated on the subtree of its own taxa "
            "(Chernomor et al. 2016). The distances broke ties."
        )
    yield "A branch's support is 1 minus the highest probability that a subtree belongs across it."
    if bootstrap_count:
        yield (
            f"Bootstrap support (Felsenstein 1985) is from {bootstrap_count} resamplings of each "
            "partition's sites, each searched by likelihood."
        )

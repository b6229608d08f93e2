"""The counts of an input matrix, alignment or profile table, for the summary and as text."""

import numpy as np
import xarray as xr

from ....imputation.alignment_schema import ALPHABET_NAMES
from ..results import Summary, format_count
from .pair_counts import count_missing_pairs


def summarise_matrix(matrix: xr.DataArray | xr.Dataset) -> Summary:
    return _summarise_input(matrix, count_missing_pairs(matrix))


def summarise_alignment(alignment: xr.DataArray) -> Summary:
    counts = {"sites": alignment.sizes["site"], "alphabet": alignment.attrs["alphabet"]}
    gene_count = len(set(alignment["gene"].values)) if "gene" in alignment.coords else None
    return _summarise_input(alignment, counts | {"genes": gene_count})


def summarise_profile_input(profiles: xr.DataArray) -> Summary:
    missing_count = profiles.size - int(np.count_nonzero(profiles.values))
    counts = {"loci": profiles.sizes["locus"], "missing_calls": missing_count}
    return _summarise_input(profiles, counts)


def _summarise_input(observed: xr.DataArray | xr.Dataset, counts: Summary) -> Summary:
    summary = {"format": observed.attrs["format"], "taxa": observed.sizes["taxon"], **counts}
    return summary | {"notes": list(observed.attrs.get("notes", []))}


def describe_matrix(location: str, summary: Summary) -> str:
    return _describe_input(location, summary, describe_missing_pairs(summary))


def describe_alignment(location: str, summary: Summary) -> str:
    sites = format_count(summary["sites"], f"{ALPHABET_NAMES[summary['alphabet']]} site")
    genes = format_count(summary["genes"], "gene") if summary["genes"] else "no partitions"
    return _describe_input(location, summary, f"{sites}, {genes}")


def describe_profile_input(location: str, summary: Summary) -> str:
    loci = format_count(summary["loci"], "locus", "loci")
    missing_calls = format_count(summary["missing_calls"], "missing call")
    return _describe_input(location, summary, f"{loci}, {missing_calls}")


def _describe_input(location: str, summary: Summary, counts: str) -> str:
    taxa = format_taxon_count(summary["taxa"])
    return f"Read {location} as {summary['format']}: {taxa}, {counts}."


def describe_missing_pairs(summary: Summary) -> str:
    text = f"{format_count(summary['pairs'], 'pair')}, {summary['gaps']:,} missing"
    reasons = ", ".join(f"{count:,} {x}" for x, count in summary["gaps_by_reason"].items())
    return f"{text} ({reasons})" if summary["gaps_by_reason"].keys() - {"missing"} else text


def format_taxon_count(count: int) -> str:
    return format_count(count, "taxon", "taxa")

"""The summary of allele profiles: their missing calls, and the error of the corrected distances."""

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.errors import format_names
from ..results import JobResult, Summary, format_count

MIN_COVERAGE = 0.75  # Isolates with fewer of the loci get a warning.
_MAX_LISTED_ISOLATES = 50


def summarise_profiles(distances: xr.Dataset) -> JobResult:
    """``distances`` is the result of ``impute_profiles``."""
    coverage = distances["coverage"].to_series().sort_values(kind="stable")
    locus_count, empty_count = distances.sizes["locus"], distances.attrs["empty_loci"]
    sparse = coverage.index[coverage < MIN_COVERAGE].tolist()
    summary = {
        "loci": locus_count,
        "empty_loci": empty_count,
        "missing_fraction": float(1 - coverage.mean()),
        "draws": distances.sizes.get("draw", 0),
        "sparse_isolates": sparse,
    }
    findings, warnings = [_describe_coverage(coverage, locus_count)], []
    if empty_count:
        loci = format_count(empty_count, "locus", "loci")
        warnings.append(f"The distances leave out {loci} with no call in any isolate.")
    if sparse:
        warnings.append(
            f"Under {MIN_COVERAGE:.0%} of the loci are called in "
            f"{format_count(len(sparse), 'isolate')}: {format_names(sparse, 10)}. The correction "
            "assumes that a missing call is a failed call, not an absent gene."
        )
    table = coverage[coverage < 1].head(_MAX_LISTED_ISOLATES).rename("coverage").reset_index()
    table["missing loci"] = ((1 - table["coverage"]) * locus_count).round().astype(int)
    tables = {"The least complete isolates": table}
    return JobResult({"profiles": summary}, findings, warnings, tables) + _summarise_error(
        distances
    )


def describe_profile_method(summary: Summary) -> list[str]:
    if not (profiles := summary.get("profiles")):
        return []
    loci = format_count(profiles["loci"], "locus", "loci")
    sentences = [f"Distances are the numbers of differing alleles among {loci}."]
    if profiles["draws"]:
        sentences.append(
            f"Missing calls ({profiles['missing_fraction']:.2%}) were sampled {profiles['draws']} "
            "times along a genealogy of the isolates, and each pair's median distance was taken."
        )
    return sentences


def _describe_coverage(coverage: pd.Series, locus_count: int) -> str:
    loci = format_count(locus_count, "locus", "loci")
    if coverage.min() == 1:
        return f"Every isolate has a call at each of {loci}, so the distances are exact counts."
    return (
        f"At {loci}, {1 - coverage.mean():.2%} of the calls are missing, and up to "
        f"{1 - coverage.min():.1%} in one isolate. The distances are corrected for them."
    )


def _summarise_error(distances: xr.Dataset) -> JobResult:
    if (error := distances.attrs.get("estimated_error")) is None:
        return JobResult({"estimated_error": None})
    mean_distance = distances["distance"].values.mean(where=distances["lower"].notnull().values)
    relative = error / float(mean_distance or np.inf)
    finding = f"Estimated mean absolute error: {error:.2g} alleles ({relative:.1%})."
    estimate = {"tests": 0, "mean_absolute": error, "relative": relative}
    return JobResult({"estimated_error": estimate}, [finding])

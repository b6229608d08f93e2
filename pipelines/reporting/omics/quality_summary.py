"""A layer's outlier samples and normalisation, for the summary and as text."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.errors import format_names
from ....imputation.omics.analysis.quality import compute_sample_quality
from ..results import Summary, format_count
from .layer_values import read_layer_values


def summarise_quality(layer: xr.Dataset) -> Summary:
    if (data := read_layer_values(layer)) is None:
        return {"outlier_samples": []}
    quality = compute_sample_quality(data.observed, data.scale_name)
    outliers = [
        {
            "sample": str(layer["sample"].values[index]),
            "reasons": [reason for reason, mask in quality.outlier_masks.items() if mask[index]],
            "missing_fraction": _round_value(quality.missing_fraction[index]),
            "median": _round_value(quality.median[index]),
        }
        for index in np.flatnonzero(quality.is_outlier)
    ]
    summary: Summary = {"outlier_samples": outliers}
    if quality.median_spread is not None:
        summary["normalisation"] = {
            "median_spread": _round_value(quality.median_spread),
            "is_log2": data.is_log2,
            "is_normalised": not quality.is_unnormalised,
        }
    return summary


def iter_quality_warnings(layer: Summary, has_tests: bool) -> Iterator[str]:
    if (check := layer.get("normalisation")) and not check["is_normalised"]:
        spread = check["median_spread"]
        difference = f"{2**spread:,.1f}-fold" if check["is_log2"] else f"by {spread:.2g}"
        operation = "divide each sample by" if check["is_log2"] else "subtract from each sample"
        yield (
            f"the samples do not seem to be normalised: their medians differ {difference} "
            "(10th to 90th percentile). gapmend does not normalise, so a test would include these "
            "differences in its fold changes. Unless they are biological, normalise the table "
            f"(for example, {operation} its median over the complete features) and run again."
        )
    if outliers := layer["outlier_samples"]:
        reasons = pd.DataFrame(outliers).explode("reasons").groupby("reasons", sort=False)
        clauses = [f"{reason} in {format_names(x['sample'])}" for reason, x in reasons]
        advice = (
            "if one failed, leave its condition blank in the design to omit it from the test"
            if has_tests
            else "remove any that failed from the table"
        )
        yield (
            f"{format_count(len(outliers), 'outlier sample')}: {'; '.join(clauses)}. "
            f"No sample was dropped as an outlier; {advice}, and run again."
        )


def build_outlier_table(layers: Mapping[str, Summary]) -> pd.DataFrame:
    return pd.DataFrame(
        {"layer": name, **outlier, "reasons": ", ".join(outlier["reasons"])}
        for name, layer in layers.items()
        for outlier in layer["outlier_samples"]
    )


def _round_value(value: float) -> float | None:
    """JSON has no NaN."""
    return None if np.isnan(value) else round(float(value), 4)

"""The summary of the imputation error."""

import numpy as np
import xarray as xr

from ....imputation.phylo.queries import DistanceReader
from ....imputation.phylo.trees.sharded_trees import is_sharded
from ..results import JobResult, format_count
from .pair_counts import count_observed_pairs

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 512, 128


def summarise_error(distances: xr.Dataset) -> JobResult:
    if is_sharded(distances):
        distance, upper, is_tested = *_sample_imputed_pairs(distances), True
    else:
        distance, upper = distances["distance"].values, distances["upper"].values
        is_tested = ~np.isnan(upper)
    if np.isinf(upper).any():
        warning = (
            "Some pairs are too far among taxa whose observed distances are all 0. Nothing gives "
            "them a scale, so their imputed distances are placeholders with no upper bound."
        )
        return JobResult({"estimated_error": None}, warnings=[warning])
    if (error := distances.attrs.get("estimated_error")) is None or not distance.size:
        return JobResult({"estimated_error": None})
    relative = error / float(distance.mean(where=is_tested) or np.inf)
    test_count = distances.sizes["trial"]
    finding = f"Estimated mean absolute error: {error:.2g} ({relative:.1%}), from the intervals"
    if test_count:
        tests = format_count(test_count, "test")
        finding += f" and {tests} on observed distances, masked in the pattern of the missing ones"
    if distances.attrs["join_groups"] and distances["group"].any():
        finding += ". That excludes the distances between joined groups, whose error is unknown"
    warnings = [] if test_count else ["No observed distance could be masked to test the error."]
    estimate = {"tests": test_count, "mean_absolute": error, "relative": relative}
    return JobResult({"estimated_error": estimate}, [f"{finding}."], warnings)


def _sample_imputed_pairs(result: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and upper bounds of a sample of the pairs imputed within groups."""
    labels, reader, rng = result["group"].values, DistanceReader(result), np.random.default_rng(0)
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    missing_counts = sizes[labels] - 1 - count_observed_pairs(result)
    if not missing_counts.any():
        return np.empty(0), np.empty(0)
    # Rows are weighted by their missing pairs, and each gives up to ``_SAMPLE_COLUMNS`` of those.
    rows = rng.choice(len(labels), _SAMPLE_ROWS, p=missing_counts / missing_counts.sum())
    row_sizes, starts = sizes[labels[rows]], (sizes.cumsum() - sizes)[labels[rows]]
    counts = np.minimum(_SAMPLE_COLUMNS * row_sizes // missing_counts[rows], row_sizes)
    offsets = [
        rng.choice(size, x, replace=False) for size, x in zip(row_sizes, counts, strict=True)
    ]
    columns = order[starts.repeat(counts) + np.concatenate(offsets)]
    values = reader.read_pairs(rows.repeat(counts), columns)
    return values["distance"][values["imputed"]], values["upper"][values["imputed"]]

"""The counts of an input layer, for the summary and as text."""

from collections import Counter

import numpy as np
import xarray as xr

from ....imputation.errors import format_names
from ....imputation.sample_matching import find_colliding_names
from ....storage.formats import writers
from ....storage.tables.orientation import SAMPLES_IN_ROWS
from ..results import Summary, format_count

_MAX_LISTED_NAMES = 12


def summarise_input(
    layer: xr.Dataset, is_matched: np.ndarray, cell_counts: Counter[str]
) -> Summary:
    """``is_matched`` marks the samples that another layer has too."""
    fields = [key for key in ("feature_field", "sample_field") if key in layer]
    samples = layer.indexes["sample"]
    excluded = np.broadcast_to(layer.get("excluded", False), layer.sizes["feature"])
    column_names = layer.get("heading", layer[writers.get_input_dims(layer)[1]])
    return {
        "format": layer.attrs["format"],
        "orientation": layer.attrs["orientation"],
        "features": layer.sizes["feature"],
        "samples": layer.sizes["sample"],
        "samples_matched": int(is_matched.sum()),
        "samples_unmatched": samples[~is_matched].tolist() if is_matched.any() else [],
        "gaps": cell_counts["gaps"],
        "zeros": cell_counts["zeros"],
        "zeros_as_missing": layer.attrs.get("zeros_as_missing", 0),
        "below_detection": cell_counts["below_detection"],
        "above_limit": cell_counts["above_limit"],
        "excluded": int(excluded.sum()),
        "columns": format_names(column_names.values, 3),
        "feature_names": format_names(layer["feature"].values, 3),
        "sample_names": format_names(layer["sample"].values, _MAX_LISTED_NAMES),
        "repeated_samples": samples[samples.duplicated()].unique().tolist(),
        "annotations": [name for key in fields for name in layer[key].values],
        "sample_collisions": find_colliding_names(layer["sample"].values.tolist()),
    }


def describe_input(name: str, location: str, summary: Summary, layer_count: int) -> str:
    fraction = summary["gaps"] / (summary["features"] * summary["samples"])
    features, samples = (format_count(summary[f"{x}s"], x) for x in ("feature", "sample"))
    samples += f" ({summary['samples_matched']:,} matched in another layer)" * (layer_count > 1)
    layout = f"{summary['format']}, {summary['orientation'].replace('-', ' ')}"
    lines = [
        f"Read {name} from {location} as {layout}: {features}, {samples}, "
        f"{format_count(summary['gaps'], 'missing value')} ({fraction:.1%}).",
        f"Samples: {summary['sample_names']}.",
        f"Features: {summary['feature_names']}.",
        f"Columns of values: {summary['columns']}.",
        f"Annotations: {format_names(summary['annotations'], _MAX_LISTED_NAMES) or 'none'}.",
    ]
    if repeated := summary["repeated_samples"]:
        lines.append(f"Repeated names, kept as separate samples: {format_names(repeated)}.")
    if summary["orientation"] == SAMPLES_IN_ROWS:
        lines.append(f"If the rows are features, use --set {name}.orientation=features-in-rows")
    if summary["zeros_as_missing"]:
        lines.append(
            f"Taken as missing: {format_count(summary['zeros_as_missing'], 'zero')}. "
            f"If zeros are measurements, use --set {name}.zeros=values"
        )
    if summary["zeros"]:
        lines.append(
            f"Taken as values: {format_count(summary['zeros'], 'zero')}. "
            f"If zeros mark missing values, use --set {name}.zeros=missing"
        )
    if summary["samples_unmatched"]:
        lines.append(f"In no other layer: {format_names(summary['samples_unmatched'])}.")
    if summary["excluded"]:
        lines.append(f"Not imputed: {format_count(summary['excluded'], 'flagged row')}.")
    return "\n  ".join(lines)

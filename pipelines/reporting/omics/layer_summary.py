"""The summary of a cohort's imputed layers."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from heapq import nlargest

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.chunks import Array, iter_row_chunks, pad_columns
from ....imputation.errors import format_names
from ....imputation.execution import Runner
from ....imputation.omics.updates.drift import Drift
from ....imputation.registry import BASELINES
from ....imputation.schema import CELL, Layer
from ..results import JobResult, Summary, format_count
from .missingness_summary import describe_mechanisms
from .quality_summary import build_outlier_table, iter_quality_warnings, summarise_quality

_SCALE_DESCRIPTIONS = {
    "linear": "untransformed",
    "log": "as logs",
    "counts": "as counts",
    "beta": "as fractions from 0 to 1",
    "discrete": "as integer levels",
}
# By input summary key: the meaning, the bias of other methods, and the direction of auto's values.
_CENSORING = {
    "below_detection": ("below detection", "high", "low"),
    "above_limit": ("above an upper limit", "low", "high"),
}
_TABLE_COLUMNS = [
    *("imputed", "zeros_as_missing", "scale", "gaps", "random", "detection", "batch"),
    *("curve_limit", "curve_width", "rmse", "row_mean_rmse"),
]
_COUNT_TASK_CELLS = 2**24
_MAX_ERROR_RATIO = 0.99  # to the row mean's error; a higher ratio is no significant gain
_MAX_SOURCES = 4  # in a finding


def summarise_cohort(
    cohort: xr.DataTree,
    inputs: Mapping[str, Layer],
    input_summaries: Mapping[str, Summary],
    has_tests: bool,
    runner: Runner,
) -> JobResult:
    """With ``has_tests``, the quality warnings lead, since they can invalidate a test."""
    results = {name: cohort.children[name].to_dataset() for name in input_summaries}
    layers = _summarise_layers(results, {name: x.values for name, x in inputs.items()}, runner)
    summary = {key: cohort.attrs.get(key) for key in ("method", "base", "rounds", "in_blocks")}
    method = summary["method"]
    method = f"the ensemble on {summary['base']}" if method == "ensemble" else method
    quality_warnings = [
        f"{name}: {text}"
        for name, layer in layers.items()
        for text in iter_quality_warnings(layer, has_tests)
    ]
    findings, warnings = [_describe_cohort(str(method), layers.values())], [*quality_warnings]
    for name, layer in layers.items():
        arguments = layer, input_summaries[name], method in BASELINES
        findings.append(_describe_layer(name, *arguments))
        warnings += (f"{name}: {text}" for text in _iter_warnings(*arguments))
    rows = {name: layer | _get_mechanism_cells(layer) for name, layer in layers.items()}
    table = pd.DataFrame(rows).T.reindex(columns=_TABLE_COLUMNS).dropna(axis=1, how="all")
    tables = {"The layers": table.infer_objects().reset_index(names="layer")}
    tables["Outlier samples"] = build_outlier_table(layers)
    summary = {"read": input_summaries, **summary, "layers": layers}
    leading_warnings = quality_warnings if has_tests else []
    return JobResult(summary, findings, warnings, tables, leading_warnings=leading_warnings)


def _summarise_layers(
    layers: Mapping[str, xr.Dataset], observed: Mapping[str, Array], runner: Runner
) -> dict[str, Summary]:
    """Each layer's quality control is a task, beside those that count the imputed cells.

    It reads the ``observed`` values, since a large result's would have to be assembled first.
    """
    cells = {
        name: layer[["imputed", "excluded"]]
        .drop_vars("feature")
        .assign(value=(CELL, pad_columns(observed[name], layer.sizes["sample"])))
        for name, layer in layers.items()
    }
    keys: list[tuple[str, slice | None]] = [(name, None) for name in layers]
    for name, layer in layers.items():
        step = _COUNT_TASK_CELLS // layer.sizes["sample"]
        keys += [(name, slice(x, x + step)) for x in range(0, layer.sizes["feature"], step)]
    results = runner.map_transient("summaries", partial(_summarise_cells, cells), keys)
    counts = Counter[str]()
    for (name, _), result in zip(keys, results, strict=True):
        counts[name] += result.get("imputed", 0)
    return {
        name: _summarise_layer(layer, counts[name]) | quality
        for (name, layer), quality in zip(layers.items(), results, strict=False)
    }


def _summarise_cells(layers: Mapping[str, xr.Dataset], key: tuple[str, slice | None]) -> Summary:
    """Return the imputed count in a range of a layer's rows, or without one the layer's quality."""
    name, rows = key
    if rows is None:
        return summarise_quality(layers[name].drop_vars("imputed"))
    chunks = iter_row_chunks(layers[name]["imputed"].data[rows])
    return {"imputed": sum(int(np.count_nonzero(chunk)) for _, chunk in chunks)}


def _summarise_layer(layer: xr.Dataset, imputed_count: int) -> Summary:
    summary: Summary = {"imputed": imputed_count, "filled_samples": [], **layer.attrs}
    for axis in ("feature", "sample"):
        summary[f"sparse_{axis}s"] = layer[axis].values[layer[f"sparse_{axis}"].values].tolist()
    if "drift" in layer:
        is_other_scale = layer["drift"].values == Drift.OTHER_SCALE
        masks = {
            "drifted": (layer["drift"].values != Drift.NONE) & ~is_other_scale,
            "other_scale": is_other_scale,
            "sparse": layer["sparse_sample"].values & ~is_other_scale,
        }
        summary |= {
            f"{key}_samples": layer["sample"].values[x].tolist() for key, x in masks.items()
        }
    if "weight" in layer:
        summary["source_weights"] = layer["weight"].mean("feature").to_series().to_dict()
    return summary


def _get_mechanism_cells(layer: Summary) -> Summary:
    fractions = {name: f"{x:.0%}" for name, x in layer.get("mechanisms", {}).items()}
    return fractions | {f"curve_{key}": x for key, x in layer.get("detection_curve", {}).items()}


def _describe_cohort(method: str, layers: Collection[Summary]) -> str:
    if not (counts := [layer["imputed"] for layer in layers if layer["imputed"]]):
        return "No missing value could be imputed, or there was none."
    values = format_count(sum(counts), "value")
    text = f"Imputed {values} in {format_count(len(counts), 'layer')} with {method}."
    if ratios := sorted(x["rmse"] / x["row_mean_rmse"] for x in layers if "rmse" in x):
        span = " to ".join(dict.fromkeys(f"{ratio:.0%}" for ratio in (ratios[0], ratios[-1])))
        text += f" Expect {span} of the error of imputing each feature's mean."
    return text


def _describe_layer(name: str, layer: Summary, input_summary: Summary, is_baseline: bool) -> str:
    if not layer["imputed"]:
        return f"{name}: no value was imputed."
    sentences = [f"{name}: imputed {format_count(layer['imputed'], 'value')}."]
    if (scale := layer.get("scale")) == "linear" and is_baseline:
        sentences.append(f"Its values were taken as log2; if they are raw, set {name}.scale=log.")
    elif scale == "log" and is_baseline:
        sentences.append("Its values were taken as raw abundances (scale=log).")
    elif scale:
        sentences.append(f"Its values were modelled {_SCALE_DESCRIPTIONS[scale]} (scale={scale}).")
    if "gaps" in layer and any(input_summary[key] for key in _CENSORING):
        sentences.append("Cells marked as beyond a limit were censored there.")
    sentences += describe_mechanisms(layer)
    units = " in log2 units" * (scale in ("log", "counts"))
    samples = format_count(len(layer["filled_samples"]), "sample")
    subjects = {"": "its imputed values", "sample_": f"the {samples} predicted whole"}
    for prefix, cells in subjects.items():
        if f"{prefix}rmse" in layer:
            sentences.append(
                f"Expect an error (RMSE) of {layer[f'{prefix}rmse']:.3g}{units} in {cells}, "
                f"against the row mean's {layer[f'{prefix}row_mean_rmse']:.3g}."
            )
    if len(weights := layer.get("source_weights", {})) > 1:
        largest = [x for x in nlargest(_MAX_SOURCES, weights, weights.get) if weights[x] >= 0.005]
        sources = ", ".join(f"{name} {weights[name]:.0%}" for name in largest)
        sentences.append(
            f"{'Sources' if len(largest) == len(weights) else 'Largest sources'}: {sources}."
        )
    if "prior_links" in layer:
        sentences.append(f"The prior has {format_count(layer['prior_links'], 'link')} in it.")
    return " ".join(sentences)


def _iter_warnings(layer: Summary, input_summary: Summary, is_baseline: bool) -> Iterator[str]:
    for axis in ("feature", "sample"):
        if names := layer[f"sparse_{axis}s"]:
            count = format_count(len(names), axis)
            at_fit = " at the fit" * (axis == "feature" and "update" in layer)
            yield f"too few values{at_fit} to impute {count}: {format_names(names)}."
    for prefix, cells in (("", "imputed values"), ("sample_", "predicted samples")):
        baseline = layer.get(f"{prefix}row_mean_rmse", np.inf)
        if layer.get(f"{prefix}rmse", 0) >= _MAX_ERROR_RATIO * baseline:
            yield f"nothing beat the row mean, so the {cells} are uninformative."
    if "gaps" in layer and "rmse" not in layer:
        yield "too few values to test on, so the imputed values are not validated."
    if names := input_summary["sample_collisions"]:
        yield (
            f"{format_names(names)} seem to repeat a sample, and only one of each is matched; "
            "choose with a sheet (--samples)."
        )
    for key, (meaning, bias, direction) in _CENSORING.items():
        is_handled = direction == "low" if is_baseline else "scale" in layer
        if input_summary[key] and not is_handled:
            yield (
                f"{format_count(input_summary[key], 'missing value')} marked as {meaning} may be "
                f"imputed too {bias}, since only the method auto imputes them {direction}."
            )

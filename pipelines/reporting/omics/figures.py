"""The figures in the report of a multi-omics job."""

from collections.abc import Iterator, Mapping
from heapq import nlargest
from itertools import islice

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.omics.analysis.quality import (
    compute_principal_components,
    compute_sample_quality,
)
from ..figures import cohorts, differential, heatmaps, overview, samples
from ..figures.style import ReportFigure
from ..results import format_count, to_table
from .exports import get_differential_table, get_layers
from .layer_values import LayerValues, read_layer_values

_MAX_CONTRAST_ROWS = 12  # in the whole report; each layer has at least one
_MAX_LAYERS_WITHOUT_OVERVIEW, _DETAILED_LAYER_COUNT = 6, 2


def draw_figures(store: xr.DataTree) -> Iterator[ReportFigure]:
    layers = get_layers(store)
    for name in layers:
        if (table := get_differential_table(store, name)) is not None:
            yield from _draw_contrasts(name, table, max(1, _MAX_CONTRAST_ROWS // len(layers)))
    if len(layers) > _MAX_LAYERS_WITHOUT_OVERVIEW:
        yield from _draw_overview(layers)
    else:
        for name, layer in layers.items():
            yield from _draw_layer(name, layer)
    summaries = store.attrs["summary"]["layers"]
    weights = {name: x["source_weights"] for name, x in summaries.items() if "source_weights" in x}
    if len(summaries) > 1 and weights:
        caption = "The weight of each layer at the top in imputing the layer at the left."
        image = heatmaps.draw_source_weights(pd.DataFrame(weights).T)
        yield ReportFigure("Source weights", caption, image)
    if "network" in store and len(edges := to_table(store.children["network"])):
        count = format_count(min(len(edges), cohorts.MAX_EDGES), "strongest edge")
        caption = f"The {count}, from miRNAs (left) to mRNAs. A wider line has a stronger r."
        yield ReportFigure("The network", caption, cohorts.draw_network(edges))


def _draw_overview(layers: Mapping[str, xr.Dataset]) -> Iterator[ReportFigure]:
    """Draw thumbnails of all layers, and then the layers that most need inspection."""
    thumbnails = {name: x for name, layer in layers.items() if (x := _compute_thumbnail(layer))}
    if not thumbnails:
        return
    caption = (
        "For each layer, left: the PCA of its samples after imputation, with outliers circled. "
        "Right: the distributions of its observed values (blue) and imputed values (orange). The "
        f"{_DETAILED_LAYER_COUNT} layers with the most outliers, and then the largest fraction "
        "imputed, follow in detail."
    )
    yield ReportFigure("Overview of the layers", caption, overview.draw_overview(thumbnails))
    ranks = {name: (x.is_outlier.sum(), x.imputed_fraction) for name, x in thumbnails.items()}
    for name in nlargest(_DETAILED_LAYER_COUNT, ranks, ranks.__getitem__):
        yield from _draw_layer(name, layers[name])


def _compute_thumbnail(layer: xr.Dataset) -> overview.LayerThumbnail | None:
    if (data := read_layer_values(layer)) is None:
        return None
    has_conditions = "condition" in layer.coords
    return overview.LayerThumbnail(
        compute_principal_components(data.values).scores,
        compute_sample_quality(data.observed, data.scale_name).is_outlier,
        layer["condition"].values if has_conditions else np.full(layer.sizes["sample"], ""),
        cohorts.compute_histograms(data.observed, data.values[data.imputed])[1],
        data.imputed.mean(),
    )


def _draw_layer(name: str, layer: xr.Dataset) -> Iterator[ReportFigure]:
    if (data := read_layer_values(layer)) is None:
        return
    if layer.sizes["sample"] > 1:
        yield _draw_samples(name, layer, data)
    if data.imputed.any():
        yield _draw_missing_values(name, layer, data)


def _draw_samples(name: str, layer: xr.Dataset, data: LayerValues) -> ReportFigure:
    quality = compute_sample_quality(data.observed, data.scale_name)
    caption = "Left: each sample's median"
    if quality.median_spread is not None:
        caption += ", from its features' ratios to the other samples"
    caption += ". Outliers are circled." if quality.is_outlier.any() else "."
    components = {"PCA of observed values": compute_principal_components(data.observed)}
    if data.imputed.any():
        (before,) = components.values()
        after = compute_principal_components(data.values)
        components["PCA after imputation"] = after.align_signs(before)
        caption += " A cluster that appears only after imputation depends on the missing values."
    groupings = {key: layer[key].values for key in ("condition", "batch") if key in layer.coords}
    names = list(map(str, layer["sample"].values))
    image = samples.draw_samples(names, quality, components, groupings, data.unit)
    return ReportFigure(f"{name}: samples", caption, image)


def _draw_missing_values(name: str, layer: xr.Dataset, data: LayerValues) -> ReportFigure:
    caption = (
        "Left: imputed values are orange, and those still missing black. Middle: a line that "
        "rises to the left means that low values are missing more often."
    )
    if curve := layer.attrs.get("detection_curve"):
        caption += (
            " The dashed line is the fitted detection curve: the probability that a value of that "
            "size is missing. The points use only observed values, and include absent batches."
        )
    image = cohorts.draw_layer(data.values, data.imputed, data.unit, curve)
    return ReportFigure(f"{name}: missing and imputed values", caption, image)


def _draw_contrasts(name: str, table: pd.DataFrame, max_count: int) -> Iterator[ReportFigure]:
    contrasts = table[table["p"].notna()].groupby("contrast", sort=False)
    if not (tables := {str(key): rows for key, rows in islice(contrasts, max_count)}):
        return
    caption = (
        "Left: in B:A, a positive fold change is higher in B. An on/off feature is absent from one "
        "condition, so its fold change is bounded on one side only. Right: on/off features are "
        "orange, and their p-values can cluster. Without changes, the others follow the dashed "
        "line. Changes add a peak at 0; another shape suggests a missing covariate or an outlier."
    )
    if contrasts.ngroups > max_count:
        caption += f" The figure has the first {max_count} of {contrasts.ngroups} contrasts."
    image = differential.draw_contrasts(tables)
    yield ReportFigure(f"{name}: differential abundance", caption, image)

"""The figures in the report of a study."""

from collections.abc import Iterator

import pandas as pd
import xarray as xr

from ..figures import heatmaps, studies
from ..figures.style import ReportFigure
from ..results import to_table
from .summary import get_factors, get_metric_titles


def draw_figures(store: xr.DataTree) -> Iterator[ReportFigure]:
    results = to_table(store.children["results"])
    yield from _draw_metrics(to_table(store.children["means"]))
    if "roc" in store and len(roc := to_table(store.children["roc"])):
        caption = "Pairs are ranked by r, against the network of the unmasked data. Mean curves."
        image = studies.draw_roc(roc, get_factors(results))
        yield ReportFigure("The network's ROC curves", caption, image)
    if len(store.attrs["settings"].get("layers", ())) > 1:
        columns = [name for name in results if name.startswith("weight_")]
        weights = results.groupby(["layer", "method"], sort=False)[columns].mean()
        if len(weights := weights.dropna(how="all")):
            weights = weights.rename(columns=lambda name: name.removeprefix("weight_"))
            weights = weights.set_axis([" by ".join(x) for x in weights.index])
            caption = "The mean weight of each layer, over all runs."
            yield ReportFigure("Source weights", caption, heatmaps.draw_source_weights(weights))


def _draw_metrics(means: pd.DataFrame) -> Iterator[ReportFigure]:
    factors = get_factors(means, "method")
    numeric_factors = [x for x in studies.FACTOR_LABELS if x in factors]
    x_factor = max(numeric_factors, key=lambda x: means[x].nunique())
    for metric, label in (get_metric_titles(means) | {"seconds": "seconds"}).items():
        rows, panel_factors = means, [factor for factor in factors if factor != x_factor]
        if "layer" in factors and metric in ("auc", "seconds"):  # These are per run, not per layer.
            rows = means[means["layer"] == means["layer"].iloc[0]]
            panel_factors.remove("layer")
        title, caption = label[0].upper() + label[1:], "Means, with their standard errors."
        if metric == "seconds":
            title, caption = "Time", "The median time to impute. A first run also loads libraries."
        if means[metric].notna().any():
            image = studies.draw_curves(rows, x_factor, panel_factors, metric, label)
            yield ReportFigure(title, caption, image)

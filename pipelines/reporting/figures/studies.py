"""Figures of a study: a line for each method, and a panel for each combination of factors."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from . import style
from .style import BLACK, PALETTE, render_svg, set_title

FACTOR_LABELS = {"missing": "fraction masked", "samples": "samples", "noise": "added noise (sd)"}
_LEVEL_FORMATS = {
    "gaps": "gaps: {}",
    "missing": "{:.0%} masked",
    "samples": "{} samples",
    "noise": "noise {:g}",
}
_MAX_PANELS = 24
_MARKERS = "osD^vP"


def draw_curves(
    means: pd.DataFrame, x_factor: str, panel_factors: list[str], metric: str, label: str
) -> bytes:
    """Plot the mean and standard error of ``metric``, with any row mean baseline."""
    figure, panels = _create_case_panels(means, panel_factors)
    methods, levels = list(means["method"].unique()), np.sort(means[x_factor].unique())
    baseline_column = f"row_mean_{metric}"
    for axes, cases in panels:
        for method, rows in cases.sort_values(x_factor).groupby("method"):
            index = methods.index(method)
            x = rows[x_factor] if len(levels) > 1 else [index]
            options: dict = {"capsize": 2, "markersize": 4, "linewidth": 1.2}
            options |= _get_series_style(index)
            axes.errorbar(x, rows[metric], rows.get(f"{metric}_se"), **options)
        if baseline_column in cases:
            baseline = cases.groupby(x_factor)[baseline_column].mean()
            x = baseline.index if len(levels) > 1 else [-0.5, len(methods) - 0.5]
            axes.plot(x, np.resize(baseline, len(x)), "--_", color=BLACK, linewidth=0.8)
        if metric == "bias":
            axes.axhline(0, color=BLACK, linewidth=0.5)
        if len(levels) > 1:
            ticks = levels if len(levels) < 8 else axes.get_xticks()[1:-1]
            axes.set(xlabel=FACTOR_LABELS[x_factor], xticks=ticks)
            if x_factor == "missing":
                axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        else:
            axes.set(xticks=[], xlim=(-0.5, len(methods) - 0.5))
        axes.set(ylabel=label, yscale="log" if metric == "seconds" else "linear")
    # The panels of one layer share their y limits, so that they can be compared.
    for layer in means["layer"].unique() if "layer" in panel_factors else [None]:
        layer_axes = [axes for axes, x in panels if layer is None or layer in x["layer"].values]
        limits = np.array([axes.get_ylim() for axes in layer_axes]).reshape(-1, 2)
        for axes in layer_axes:
            low, high = limits[:, 0].min(), limits[:, 1].max()
            if metric == "seconds":
                low, high = 10 ** np.floor(np.log10(low)), 10 ** np.ceil(np.log10(high))
                axes.yaxis.set(major_formatter="{x:g}", minor_formatter="")
            axes.set_ylim(low, high)
    _add_legend(figure, methods, has_baseline=baseline_column in means)
    return render_svg(figure)


def draw_roc(points: pd.DataFrame, panel_factors: list[str]) -> bytes:
    figure, panels = _create_case_panels(points, panel_factors)
    methods = list(points["method"].unique())
    for axes, cases in panels:
        for method, rows in cases.groupby("method"):
            options: dict = {"markevery": 8, "markersize": 3, "linewidth": 1.2}
            options |= _get_series_style(methods.index(method))
            axes.plot(rows["false_positive_rate"], rows["true_positive_rate"], **options)
        axes.set(xscale="log", xlabel="false positive rate", ylabel="true positive rate")
    _add_legend(figure, methods, has_baseline=False)
    return render_svg(figure)


def _create_case_panels(
    table: pd.DataFrame, factors: list[str]
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    varying = [factor for factor in factors if table[factor].nunique() > 1 or factor == "layer"]
    cases = list(table.groupby(varying, sort=False))[:_MAX_PANELS] if varying else [((), table)]
    columns = min(len(cases), 2)
    rows = -(-len(cases) // columns)
    figure, grid = style.create_panels(3.1 * rows + 0.5, rows, columns)
    figure.subplots_adjust(left=0.11, top=1 - 0.85 / figure.get_figheight())
    for axes in grid[len(cases) :]:
        axes.set_axis_off()
    for axes, (values, _) in zip(grid, cases, strict=False):
        formats = (_LEVEL_FORMATS.get(factor, "{}") for factor in varying)
        set_title(axes, ", ".join(formats).format(*values))
    return figure, [(axes, case) for axes, (_, case) in zip(grid, cases, strict=False)]


def _get_series_style(index: int) -> dict:
    return {"color": PALETTE[index % len(PALETTE)], "marker": _MARKERS[index % len(_MARKERS)]}


def _add_legend(figure: Figure, methods: list[str], has_baseline: bool) -> None:
    handles = [Line2D([], [], label=x, **_get_series_style(i)) for i, x in enumerate(methods)]
    if has_baseline:
        handles.append(Line2D([], [], label="row mean", color=BLACK, linestyle="--", linewidth=0.8))
    figure.legend(handles=handles, loc="upper center", ncols=6, frameon=False, fontsize=8)

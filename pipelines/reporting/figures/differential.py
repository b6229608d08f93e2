"""Volcano plots and p-value histograms."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ....imputation.omics.analysis.differential.false_discoveries import SIGNIFICANCE
from .points import draw_legend, draw_point_labels, draw_points
from .style import (
    BLACK,
    BLUE,
    MID_GREY,
    PALETTE,
    create_rows,
    format_label,
    render_svg,
    set_sparse_ticks,
    set_title,
)

_MAX_LABELS, _MAX_LABEL_LENGTH = 5, 16
_MIN_P = 1e-300
_MIN_Y_LIMIT = 50  # of -log10 p
_BIN_COUNT = 20
_PANEL_HEIGHT, _LEGEND_HEIGHT = 2.2, 0.25  # inches


def draw_contrasts(tables: Mapping[str, pd.DataFrame]) -> bytes:
    """Draw a row for each contrast's table of tested features."""
    figure, rows = create_rows(len(tables), 2, _PANEL_HEIGHT, _LEGEND_HEIGHT)
    for (contrast, table), (volcano, histogram) in zip(tables.items(), rows, strict=True):
        is_on_off = np.isinf(table[["lower", "upper"]].to_numpy()).any(axis=1)
        handles = _draw_volcano(volcano, table, is_on_off)
        set_title(volcano, format_label(contrast))
        _draw_histogram(histogram, table["p"].to_numpy(), is_on_off)
        y = volcano.get_position().y0 * figure.get_figheight() - 0.45
        draw_legend(figure, list(handles.values()), list(handles), y)
    return render_svg(figure)


def _draw_volcano(axes: Axes, table: pd.DataFrame, is_on_off: np.ndarray) -> dict[str, Line2D]:
    """Return the artists by legend label."""
    p, changes = table["p"].to_numpy(), table["log2_fold_change"].to_numpy()
    heights = -np.log10(p.clip(_MIN_P))
    # A few extreme p-values would compress all the others.
    y_limit = max(_MIN_Y_LIMIT, 1.5 * np.quantile(heights, 0.99, method="lower"))
    limit = np.abs(changes[np.isfinite(changes)]).max(initial=1)
    points = np.array([changes.clip(-limit, limit), heights.clip(max=y_limit)])
    is_significant = table["q"].to_numpy() < SIGNIFICANCE
    size = np.interp(np.log10(len(table)), (2, 5), (4.5, 2))
    triangle = {"marker": "^", "markersize": size + 1.5, "color": PALETTE[1]}
    hollow = triangle | {"markerfacecolor": "none", "markeredgewidth": 0.6}
    classes: dict[str, tuple[np.ndarray, Mapping[str, object]]] = {
        f"q ≥ {SIGNIFICANCE}": (~is_significant & ~is_on_off, {"color": MID_GREY}),
        f"q < {SIGNIFICANCE}": (is_significant & ~is_on_off, {"color": PALETTE[0]}),
        f"on/off, q ≥ {SIGNIFICANCE}": (~is_significant & is_on_off, hollow),
        f"on/off, q < {SIGNIFICANCE}": (is_significant & is_on_off, triangle),
    }
    handles = {
        f"{label} ({mask.sum():,})": draw_points(
            axes, points[:, mask], len(table), **{"markersize": size, "alpha": 0.8, **style}
        )
        for label, (mask, style) in classes.items()
        if mask.any()
    }
    top = max(2, points[1].max())
    axes.set(xlim=(-1.08 * limit, 1.08 * limit), ylim=(-0.02 * top, 1.12 * top))
    y_label = "−log10 p" + f" (capped at {y_limit:.0f})" * bool(heights.max() > y_limit)
    axes.set(xlabel="log2 fold change", ylabel=y_label)
    set_sparse_ticks(axes.xaxis, axes.yaxis)
    candidates = np.flatnonzero(is_significant & ~np.isnan(changes))
    indices = candidates[np.argsort(p[candidates], kind="stable")[:_MAX_LABELS]]
    draw_point_labels(axes, points[:, indices], _make_feature_labels(table.iloc[indices]))
    return handles


def _make_feature_labels(rows: pd.DataFrame) -> list[str]:
    """Prefer each feature's gene name, unless it is blank."""
    genes = rows.get("gene", rows["feature"]).fillna("")
    names = genes.mask(genes == "", rows["feature"])
    return [format_label(str(name), _MAX_LABEL_LENGTH) for name in names]


def _draw_histogram(axes: Axes, p: np.ndarray, is_on_off: np.ndarray) -> None:
    """On/off features are stacked on top, since their p-values can be nearly discrete."""
    for values, colour in ((p, PALETTE[1]), (p[~is_on_off], BLUE)):
        axes.stairs(*np.histogram(values, _BIN_COUNT, (0, 1)), fill=True, color=colour)
    axes.axhline(np.sum(~is_on_off) / _BIN_COUNT, linestyle="--", linewidth=1, color=BLACK)
    axes.set(xlabel="p", ylabel="features", xlim=(0, 1), xticks=[0, 0.5, 1])
    set_sparse_ticks(axes.yaxis, integer=True)
    set_title(axes, "p-values")

"""The quality control figure of a layer's samples."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from ....imputation.omics.analysis.quality import PrincipalComponents, SampleQuality
from .labels import make_labels
from .points import draw_legend, draw_point_labels, draw_points
from .style import (
    BLACK,
    BLUE,
    MID_GREY,
    PALETTE,
    create_rows,
    render_svg,
    set_sparse_ticks,
    set_title,
)

# The palette's second blue is too similar to its first. Coprime counts give 56 distinct pairs.
_COLOURS, _MARKERS = [*PALETTE[:5], PALETTE[6], BLACK], "os^DvPX<"
_MAX_LABELS = 8  # of outliers
_MAX_LABELLED_SAMPLES = 12  # A PCA of more samples has no labels.
_PANEL_HEIGHT, _LEGEND_HEIGHT = 1.9, 0.4  # inches


def draw_samples(
    names: Sequence[str],
    quality: SampleQuality,
    components: Mapping[str, PrincipalComponents],
    groupings: Mapping[str, np.ndarray],
    unit: str,
) -> bytes:
    """Draw a row for each of the ``groupings``, with a panel for each of the ``components``."""
    legend_height = _LEGEND_HEIGHT * bool(groupings)
    groupings = groupings or {"": np.full(len(names), "")}
    figure, rows = create_rows(len(groupings), 1 + len(components), _PANEL_HEIGHT, legend_height)
    is_complete = not quality.missing_fraction.any()
    x = np.arange(1, len(names) + 1) if is_complete else quality.missing_fraction
    statistics = np.array([x, quality.median])
    for (grouping, levels), (first, *panels) in zip(groupings.items(), rows, strict=True):
        handles = draw_groups(first, statistics, levels)
        _format_statistics(first, quality, unit)
        set_title(first, f"Samples by {grouping}" if grouping else "Samples")
        _draw_outlier_labels(first, statistics, quality.is_outlier, names)
        for axes, (title, (scores, explained)) in zip(panels, components.items(), strict=True):
            draw_groups(axes, scores, levels)
            draw_rings(axes, scores[:, quality.is_outlier])
            _format_components(axes, explained)
            if len(names) <= _MAX_LABELLED_SAMPLES and first is rows[0][0]:
                axes.margins(0.15)
                draw_point_labels(axes, scores, make_labels(names))
            set_title(axes, title)
        if grouping:
            y = first.get_position().y0 * figure.get_figheight() - 0.45
            draw_legend(figure, *get_legend_entries(handles, levels, grouping), y)
    return render_svg(figure)


def get_legend_entries(
    handles: Mapping[np.ndarray, Line2D], levels: np.ndarray, grouping: str
) -> tuple[list[Line2D], list[str]]:
    """``handles`` is from ``draw_groups``."""
    codes, level_names = _encode_levels(levels)
    labels = dict(enumerate(make_labels(level_names)))
    labels |= {-1: f"no {grouping}"} if -1 in codes else {}
    return [handles[_get_style_index(code)] for code in labels], list(labels.values())


def _encode_levels(levels: np.ndarray) -> tuple[np.ndarray, pd.Index]:
    return pd.factorize(pd.Series(levels).mask(levels == ""), sort=True)


def _get_style_index(codes: np.ndarray | int) -> np.ndarray:
    """Styles repeat if there are too many levels. A blank level has the code and index -1."""
    return np.fmod(codes, len(_COLOURS) * len(_MARKERS))


def draw_groups(axes: Axes, points: np.ndarray, levels: np.ndarray) -> dict[np.ndarray, Line2D]:
    """Return the artist of each style index."""
    codes, level_names = _encode_levels(levels)
    indices, handles = _get_style_index(codes), {}
    size = np.interp(np.log10(len(codes)), (1, 3.5), (6, 2))
    for index in np.unique(indices):
        colour, marker = _COLOURS[index % len(_COLOURS)], _MARKERS[index % len(_MARKERS)]
        if index < 0:
            colour, marker = MID_GREY if len(level_names) else BLUE, "o"
        style = {"color": colour, "marker": marker, "markersize": size, "alpha": 0.8}
        handles[index] = draw_points(axes, points[:, indices == index], len(codes), **style)
    axes.margins(0.08)
    return handles


def _format_statistics(axes: Axes, quality: SampleQuality, unit: str) -> None:
    """Minimum ranges keep negligible differences between samples from filling the panel."""
    axes.set(xlabel="sample number", ylabel=f"median {unit}")
    if quality.missing_fraction.any():
        is_drawn = ~np.isnan(quality.median) | quality.is_outlier
        max_missing = quality.missing_fraction[is_drawn].max(initial=0.1)
        axes.set(xlabel="missing values", xlim=(-0.06 * max_missing, 1.08 * max_missing))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    set_sparse_ticks(axes.xaxis, integer=not quality.missing_fraction.any())
    set_sparse_ticks(axes.yaxis)
    axes.ticklabel_format(axis="y", useOffset=False)
    if quality.median_spread is not None:
        centre = np.nanmedian(quality.median)
        axes.update_datalim([(0, centre - 0.5), (0, centre + 0.5)], updatex=False)
        axes.autoscale_view()


def _draw_outlier_labels(
    axes: Axes, statistics: np.ndarray, is_outlier: np.ndarray, names: Sequence[str]
) -> None:
    if not is_outlier.any():
        return
    # A sample with too few values for a median is drawn at the lowest one.
    points = np.nan_to_num(statistics, nan=np.nanmin(statistics[1]))
    draw_rings(axes, points[:, is_outlier])
    differences = points - np.median(points, axis=1, keepdims=True)
    distances = np.hypot(*differences / np.ptp(points, axis=1, keepdims=True).clip(1e-9))
    order = np.argsort(-distances, kind="stable")
    indices = order[is_outlier[order]][:_MAX_LABELS]
    labels = make_labels(names)
    draw_point_labels(axes, points[:, indices], [labels[index] for index in indices])


def draw_rings(axes: Axes, points: np.ndarray) -> None:
    ring = {"markerfacecolor": "none", "markeredgewidth": 0.8, "markersize": 9}
    draw_points(axes, points, points.shape[1], color=BLACK, **ring)


def _format_components(axes: Axes, explained: np.ndarray) -> None:
    """Scores have arbitrary units, so the axes have no ticks."""
    x_label, y_label = (f"PC{n + 1} ({x:.0%})" for n, x in enumerate(explained))
    axes.set(xticks=[], yticks=[], xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_label_coords(0.5, -0.04)
    axes.yaxis.set_label_coords(-0.03, 0.5)

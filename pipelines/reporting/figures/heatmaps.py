"""Heat maps of labelled tables: genes by taxon, and source layers by imputed layer."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .style import BLACK, WIDTH, compute_label_margin, format_label, render_svg, subsample_array
from .svg_text import append_groups, convert_to_points, format_group, format_text

_MAX_ROW_LABELS, _MAX_COLUMN_LABELS = 250, 60
_MAX_WEIGHT_COLUMNS, _MIN_PRINTED_WEIGHT = 24, 0.05  # for printing the cells' values


def draw_coverage(fractions: pd.DataFrame) -> bytes:
    return _draw_heatmap(fractions, "Blues", 1, "fraction of the gene")


def draw_outlier_scores(scores: pd.DataFrame, is_outlier: np.ndarray) -> bytes:
    return _draw_heatmap(scores, "Oranges", 2, "outlier score", is_marked=is_outlier)


def draw_source_weights(fractions: pd.DataFrame) -> bytes:
    """Each row is divided among the sources in the columns."""
    fractions = fractions.rename(index=format_label).fillna(0)
    is_printed = fractions.values >= _MIN_PRINTED_WEIGHT
    is_printed &= fractions.shape[1] <= _MAX_WEIGHT_COLUMNS
    return _draw_heatmap(fractions, "Blues", 1, "fraction from the source", is_printed=is_printed)


def _draw_heatmap(
    values: pd.DataFrame,
    cmap: str,
    max_value: float,
    title: str,
    *,
    is_marked: np.ndarray | None = None,
    is_printed: np.ndarray | None = None,
) -> bytes:
    """A cell may have a cross (``is_marked``), or its value in percent (``is_printed``)."""
    rows = list(values.index) if len(values) <= _MAX_ROW_LABELS else []
    columns = list(map(format_label, values.columns)) * (values.shape[1] <= _MAX_COLUMN_LABELS)
    left, top = compute_label_margin(rows), compute_label_margin(columns)
    height = top + (max(0.11 * len(rows), 1.8) if rows else 10)
    figure = Figure((WIDTH, height))
    figure.subplots_adjust(left / WIDTH, 0.1 / height, 1, 1 - top / height)
    axes, cells = figure.subplots(), subsample_array(values.values)
    image = axes.imshow(cells, cmap, vmin=0, vmax=max_value, interpolation="none", aspect="auto")
    figure.colorbar(image, label=title, shrink=min(2 / height, 1))
    axes.set(xticks=[], yticks=[], facecolor="#c9d1d8", autoscale_on=False)
    if is_marked is not None:  # Markers are never downsampled, unlike the cells of a large map.
        y, x = (np.argwhere(is_marked) // -(-np.array(values.shape) // cells.shape)).T
        axes.scatter(x, y, 22, "white", marker="X", edgecolors=BLACK, linewidths=0.6)

    points = convert_to_points(axes, np.full(len(rows), -0.5), np.arange(len(rows)))
    texts = [format_text(text, x - 4, y + 2) for text, (x, y) in zip(rows, points, strict=True)]
    groups = [format_group(texts, 7, BLACK, "end")]
    points = convert_to_points(axes, np.arange(len(columns)), np.full(len(columns), -0.5))
    texts = [
        format_text(text, 4 - y, x + 2, ' transform="rotate(-90)"')
        for text, (x, y) in zip(columns, points, strict=True)
    ]
    groups.append(format_group(texts, 7, BLACK))
    if is_printed is not None and rows:
        points = convert_to_points(axes, *np.nonzero(is_printed)[::-1])
        texts = [
            format_text(f"{value:.0%}", x, y + 2, ' fill="white"' * bool(value > max_value / 2))
            for value, (x, y) in zip(values.values[is_printed], points, strict=True)
        ]
        groups.append(format_group(texts, 7, BLACK, "middle"))
    return append_groups(render_svg(figure), groups)

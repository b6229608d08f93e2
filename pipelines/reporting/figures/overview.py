"""Thumbnails of many layers. They share one matplotlib ``Axes``, since each takes 25 ms."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from .points import draw_legend
from .samples import draw_groups, draw_rings, get_legend_entries
from .style import BLACK, BLUE, MID_GREY, ORANGE, WIDTH, format_label, render_svg
from .svg_text import append_groups, convert_to_points, format_group, format_text

_COLUMN_COUNT, _MAX_LABEL_LENGTH = 4, 28
# In inches, which are the data coordinates, with y downwards.
_CELL_HEIGHT, _THUMBNAIL_SIZE, _PADDING, _LEGEND_HEIGHT = 1.15, 0.8, 0.08, 0.4


class LayerThumbnail(NamedTuple):
    scores: np.ndarray  # 2 x samples
    is_outlier: np.ndarray
    conditions: np.ndarray  # "" for a sample that has none
    histograms: list[np.ndarray]  # from ``compute_histograms``
    imputed_fraction: float


def draw_overview(layers: Mapping[str, LayerThumbnail]) -> bytes:
    """Draw each layer's samples, and the distributions of its observed and imputed values."""
    conditions = np.concatenate([x.conditions for x in layers.values()])
    has_design = bool((conditions != "").any())
    rows, columns = np.divmod(np.arange(len(layers)), _COLUMN_COUNT)
    corners = np.c_[columns * WIDTH / _COLUMN_COUNT + 0.15, (rows + 1) * _CELL_HEIGHT - 0.1]
    height = (rows[-1] + 1) * _CELL_HEIGHT + _LEGEND_HEIGHT * has_design
    axes = (figure := Figure((WIDTH, height))).add_axes((0, 0, 1, 1))
    axes.set(xlim=(0, WIDTH), ylim=(height, 0))
    axes.set_axis_off()
    points, lines, colours = [], [], []
    size = np.array([_THUMBNAIL_SIZE, -_THUMBNAIL_SIZE])
    for corner, layer in zip(corners, layers.values(), strict=True):
        scores = np.nan_to_num(layer.scores).T
        scaled = (scores - scores.min(axis=0)) / np.ptp(scores, axis=0).clip(1e-300)
        scaled[np.isnan(layer.scores).any(axis=0)] = np.nan
        points.append(corner + size * (_PADDING + (1 - 2 * _PADDING) * scaled))
        lines.append(corner + size * [[0, 1], [0, 0], [1, 0]])
        colours.append(MID_GREY)
        for fractions, colour in zip(layer.histograms, (BLUE, ORANGE), strict=False):
            heights = fractions / np.max(layer.histograms)
            lines.append(corner + size * np.c_[np.linspace(1.1, 2.1, len(heights)), heights])
            colours.append(colour)
    axes.add_collection(LineCollection(lines, colors=colours, linewidths=0.8))
    samples = np.vstack(points).T
    handles = draw_groups(axes, samples, conditions)
    draw_rings(axes, samples[:, np.concatenate([x.is_outlier for x in layers.values()])])
    if has_design:
        draw_legend(figure, *get_legend_entries(handles, conditions, "condition"), _LEGEND_HEIGHT)
    positions = convert_to_points(axes, corners[:, 0], corners[:, 1] - _THUMBNAIL_SIZE - 0.05)
    texts = [
        format_text(format_label(name, _MAX_LABEL_LENGTH), x, y)
        for name, (x, y) in zip(layers, positions, strict=True)
    ]
    return append_groups(render_svg(figure), [format_group(texts, 8, BLACK)])

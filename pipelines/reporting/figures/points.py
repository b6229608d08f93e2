"""Scatter plots of any size, with labels and legends of users' text."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2D, Bbox, Transform

from .style import BLACK, WIDTH

_MAX_VECTOR_POINTS = 500
_GRID_SIZE = 400  # A cell is smaller than a marker.
_LABEL_SIZE, _LEGEND_SIZE = 7, 8  # points
_CHARACTER_WIDTH = 0.66  # of the font size; measuring each text would be slow
_MARKER_RADIUS = 3  # points
_LEGEND_ROWS = 2


def draw_points(axes: Axes, points: np.ndarray, total_count: int, **style: Any) -> Line2D:
    """Draw 2 x n ``points``. ``total_count`` is the number of points in the whole panel.

    In a large panel, they are thinned to one per grid cell, and rasterised.
    """
    points = points[:, np.isfinite(points).all(axis=0)]
    if (is_large := total_count > _MAX_VECTOR_POINTS) and points.size:
        shifted = points - points.min(axis=1, keepdims=True)
        x, y = (_GRID_SIZE * shifted / shifted.max(axis=1, keepdims=True).clip(1e-300)).astype(int)
        points = points[:, np.unique(x * (_GRID_SIZE + 1) + y, return_index=True)[1]]
    defaults: dict[str, Any] = {"marker": "o", "markeredgewidth": 0}
    return axes.plot(*points, linestyle="", rasterized=is_large, **defaults | style)[0]


def draw_point_labels(axes: Axes, points: np.ndarray, labels: Sequence[str]) -> None:
    """Label points in order, once the limits are set.

    A label is omitted if every position would cover a marker or another label.
    """
    axes.autoscale_view()
    transform = axes.transData + Affine2D().scale(72 / axes.figure.dpi)  # to typographic points
    panel = axes.viewLim.transformed(transform)
    markers = transform.transform(np.vstack([line.get_xydata() for line in axes.lines]))
    positions = transform.transform(points.T)
    occupied, leaders = [Bbox.from_bounds(x - 4, y - 4, 8, 8) for x, y in positions], list[Bbox]()
    for (x, y), label in zip(positions, labels, strict=True):
        width, label_boxes = _CHARACTER_WIDTH * _LABEL_SIZE * len(label), occupied[len(positions) :]
        boxes = (
            box
            for box in _iter_label_boxes(x, y, width, panel)
            if not box.count_overlaps(occupied + leaders)
            and not _get_leader(x, y, box).count_overlaps(label_boxes)
            and not box.padded(_MARKER_RADIUS).count_contains(markers)
        )
        if (box := next(boxes, None)) is not None:
            occupied.append(box)
            leaders.append(leader := _get_leader(x, y, box))
            _draw_label(axes, label, box, leader, transform.inverted())


def _iter_label_boxes(x: float, y: float, width: float, panel: Bbox) -> Iterator[Bbox]:
    """Yield the candidate boxes inside ``panel``, nearest to the point first."""
    for row, start in product((0, 1, -1, 2, -2, 3, -3, 4, -4), (x + 6, x - 6 - width)):
        left = max(panel.x0 + 2, min(start, panel.x1 - width))
        box = Bbox.from_bounds(left, y + row * (_LABEL_SIZE + 2) - 4, width, 8)
        if panel.y0 <= box.y0 and box.y1 <= panel.y1:
            yield box


def _get_leader(x: float, y: float, box: Bbox) -> Bbox:
    """Return the box whose diagonal joins a point to the nearest point of its label."""
    return Bbox(np.array([(x, y), np.clip((x, y), box.min, box.max)]))


def _draw_label(axes: Axes, label: str, box: Bbox, leader: Bbox, to_data: Transform) -> None:
    # The width is an estimate, so the end nearer to the point is aligned.
    alignment, x = ("right", box.x1) if box.intervalx.mean() < leader.x0 else ("left", box.x0)
    x, y = to_data.transform((x, box.intervaly.mean()))
    axes.text(x, y, label, ha=alignment, va="center", size=_LABEL_SIZE, parse_math=False)
    if leader.height:
        ends = to_data.transform(leader.get_points())
        axes.add_artist(Line2D(ends[:, 0], ends[:, 1], linewidth=0.4, color=BLACK))


def draw_legend(figure: Figure, handles: Sequence[Line2D], labels: Sequence[str], y: float) -> None:
    """Draw a full-width legend below ``y`` inches. Entries that do not fit are only counted."""
    entry_width = _LEGEND_SIZE * (_CHARACTER_WIDTH * max(map(len, labels)) + 2.5) / 72
    column_count = int(np.clip((WIDTH - 0.3) // entry_width, 1, 8))
    if len(labels) > (count := _LEGEND_ROWS * column_count):
        handles = [*handles[: count - 1], Line2D([], [], linestyle="")]
        labels = [*labels[: count - 1], f"and {len(labels) - count + 1:,} more"]
    row_count = ceil(len(labels) / column_count)
    legend = figure.legend(
        handles,
        ["-"] * len(labels),  # matplotlib would drop a label that starts with an underscore.
        loc="upper center",
        bbox_to_anchor=(0.5, y / figure.get_figheight()),
        ncols=ceil(len(labels) / row_count),
        frameon=False,
        fontsize=_LEGEND_SIZE,
        handlelength=1,
        handletextpad=0.3,
        columnspacing=1.2,
        borderaxespad=0,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
    for marker in legend.get_lines():
        marker.set(markersize=6, alpha=1, rasterized=False)

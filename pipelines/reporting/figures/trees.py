"""Figures of trees and distance matrices."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ....imputation.flat_tree import FlatTree
from . import style
from .style import BLACK, BLUE, ORANGE, WIDTH, render_svg, set_title, subsample_array
from .svg_text import append_groups, convert_to_points, format_group, format_text

MAX_LABELS, MAX_COLLAPSED_LABELS = 250, 2_500  # in a visible figure, and in a collapsed one
_MAX_MATRIX_LABELS, _MAX_POINTS = 40, 2_000
_MAX_SEGMENTS, _GRID_SIZE = 20_000, 1_500  # Above, one is drawn for each two cells of a grid.
_DIGIT_WIDTH, _SUPPORT_EXTENT = 3.8, (12, 7)  # points; the extent is the width and height of 100


class TreePanel(NamedTuple):
    tree: FlatTree
    labels: Mapping[str, str]  # by tip name; needed only in a labelled figure
    units: str  # of the branch lengths
    colours: Mapping[str, np.ndarray]  # the nodes below the highlighted branches, by colour
    supports: Mapping[int, str]  # by the node below the branch
    title: str = ""
    support_name: str = "bootstrap support"
    undecidable: Sequence[int] = ()  # the nodes below the branches to mark


def draw_trees(panels: Sequence[TreePanel], unstable: Collection[str], labelled: bool) -> bytes:
    """Draw the trees side by side, with ``unstable`` taxa in bold. Supports need ``labelled``."""
    tip_count = max(len(panel.tree.tips) for panel in panels)
    height = 0.9 + (0.25 if tip_count < 15 else 0.135) * tip_count if labelled else 10
    figure, width, groups = Figure((WIDTH, height)), 1 / len(panels), []
    for index, panel in enumerate(panels):
        names = panel.tree.name[panel.tree.tips]
        label_length = max(len(panel.labels[name]) for name in names) if labelled else 0
        axes_width = max(width - 0.04 - style.CHARACTER_WIDTH * label_length / WIDTH, 0.15)
        axes = figure.add_axes((index * width + 0.02, 0.5 / height, axes_width, 1 - 0.8 / height))
        points = _draw_tree(axes, panel, unstable, labelled)
        if labelled:
            groups += [_format_labels(panel, unstable, points), _format_supports(panel, points)]
    return append_groups(render_svg(figure), groups)


def _compute_rows(tree: FlatTree) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's row, midway between its first and last children, and its last child."""
    last_child = np.zeros(len(tree.parent), int)
    np.maximum.at(last_child, tree.parent[1:], np.arange(1, len(tree.parent)))
    rows, last_children = (tree.is_tip.cumsum() - 1.0).tolist(), last_child.tolist()
    for node in np.flatnonzero(~tree.is_tip)[::-1].tolist():
        rows[node] = (rows[node + 1] + rows[last_children[node]]) / 2
    return np.array(rows), last_child


def _draw_segments(axes: Axes, x: np.ndarray, y: np.ndarray, **options: object) -> None:
    """Draw a segment for each row of ``x`` and ``y``, as one path for speed."""
    if len(x) > _MAX_SEGMENTS:  # Most would coincide in the bitmap.
        grid = np.c_[x / (x.max() or 1), y / y.max()] * (_GRID_SIZE - 1)
        keys = np.ravel_multi_index(tuple(grid.round().astype(int).T), (_GRID_SIZE,) * 4)
        x, y = (values[np.unique(keys, return_index=True)[1]] for values in (x, y))
    axes.plot(*(np.c_[values, np.full(len(x), np.nan)].ravel() for values in (x, y)), **options)  # type: ignore[arg-type]


def _draw_tree(
    axes: Axes, panel: TreePanel, unstable: Collection[str], labelled: bool
) -> np.ndarray:
    """Draw all but the labels, and return each node's position in points."""
    tree, lengths = panel.tree, np.nan_to_num(panel.tree.length)
    has_lengths, tips, internal = lengths[1:].any(), tree.tips, np.flatnonzero(~tree.is_tip)
    x = tree.sum_paths(lengths.clip(0) if has_lengths else np.ones(len(lengths)))
    y, last_child = _compute_rows(tree)
    if len(tips) > MAX_COLLAPSED_LABELS:
        axes.set_rasterization_zorder(5)  # limits the file size
    branch_x, branch_y = np.c_[x[tree.parent], x], np.c_[y, y]
    all_x = np.r_[branch_x[1:], np.c_[x, x][internal]]
    all_y = np.r_[branch_y[1:], np.c_[y[internal + 1], y[last_child[internal]]]]
    _draw_segments(axes, all_x, all_y, color=BLUE, linewidth=0.9 if labelled else 0.35)
    for colour, nodes in panel.colours.items():
        # A round cap makes even a zero-length branch visible.
        options = {"linewidth": 3 if labelled else 1.2, "solid_capstyle": "round", "zorder": 3}
        _draw_segments(axes, branch_x[nodes], branch_y[nodes], color=colour, **options)
    dots = tips[[name in unstable and not labelled for name in tree.name[tips]]]
    dot_size = 6 * min(MAX_COLLAPSED_LABELS / len(tips), 1) ** 0.5
    axes.scatter(x[dots], y[dots], dot_size, BLACK, linewidths=0, zorder=4)
    if marked := list(panel.undecidable):
        middles = branch_x[marked].mean(axis=1)
        crosses = axes.scatter(middles, y[marked], 30 if labelled else 10, "white", marker="X")
        crosses.set(edgecolor=BLACK, linewidth=0.6, zorder=4.5, gid="undecidable")
    axes.set(xlim=(-0.01 * x.max(), 1.005 * x.max()), ylim=(len(tips) - 0.3, -0.7), yticks=[])
    axes.set_xlabel(panel.units if has_lengths else "nodes from the root", size=9, parse_math=False)
    axes.locator_params("x", nbins=5)
    axes.tick_params(labelsize=8)
    axes.spines[["left", "right", "top"]].set_visible(False)
    set_title(axes, panel.title)
    return convert_to_points(axes, x, y)


def _format_labels(panel: TreePanel, unstable: Collection[str], points: np.ndarray) -> str:
    tips, elements = panel.tree.tips, []
    for name, (x, y) in zip(panel.tree.name[tips], points[tips].tolist(), strict=True):
        attributes = f' fill="{ORANGE}" font-weight="bold"' * (name in unstable)
        elements.append(format_text(f"\u00a0{panel.labels[name]}", x, y + 1.9, attributes))
    return format_group(elements, 7, BLACK)


def _format_supports(panel: TreePanel, points: np.ndarray) -> str:
    """Put each support next to its node, at the first offset that overlaps no earlier one.

    The first choice is the side of the branch away from the parent's vertical line.
    """
    nodes, elements = sorted(panel.supports), []
    xs, ys = np.empty((2, len(nodes)))
    for index, node in enumerate(nodes):
        support, (x, y) = panel.supports[node], points[node].tolist()
        width = _DIGIT_WIDTH * len(support)
        dx, dy = 1.5 + width / 2, -5.3 if y <= points[panel.tree.parent[node], 1] else 4.5
        candidates = np.array([(x - dx, y + dy), (x - dx, y - dy), (x + dx, y)])
        near = np.flatnonzero(abs(ys[:index] - y) < 2 * _SUPPORT_EXTENT[1])
        overlaps = (abs(candidates[:, None] - np.c_[xs[near], ys[near]]) < _SUPPORT_EXTENT).all(2)
        x, y = xs[index], ys[index] = candidates[overlaps.sum(axis=1).argmin()]
        box = f'x="{x - width / 2:.1f}" y="{y - 2.6:.1f}" width="{width:.1f}" height="6"'
        # The box hides an ancestor's line.
        elements.append(f'<rect {box} fill="white"/>{format_text(support, x, y + 2.2)}')
    return format_group(elements, 6, BLACK, "middle")


def draw_matrix(
    distance: np.ndarray, imputed: np.ndarray, taxa: Sequence[str], units: str
) -> bytes:
    names = list(taxa) if len(taxa) <= _MAX_MATRIX_LABELS else []
    figure = Figure((WIDTH, 4.2 if len(names) > 25 else 3.6))
    figure.subplots_adjust(style.compute_label_margin(names) / WIDTH, 0.03, 0.99, 0.92, 0.18)
    left, right = figure.subplots(1, 2, width_ratios=(1.25, 1))
    cells, maximum = subsample_array(distance), np.nanquantile(distance, 0.995)
    image = left.imshow(cells, "viridis", vmax=maximum, interpolation="none", aspect="auto")
    colour_bar = figure.colorbar(image, ax=left, extend="max")
    colour_bar.set_label(units, size=9, parse_math=False)
    colour_bar.ax.tick_params(labelsize=8)
    left.set_xticks([])
    left.set_yticks(range(len(names)), names, size=7, parse_math=False)
    style.draw_missing_map(right, distance, imputed)
    set_title(left, "Distances")
    set_title(right, "Missing pairs")
    return render_svg(figure)


def draw_holdout(expected: np.ndarray, imputed: np.ndarray) -> bytes:
    figure, (left, right) = style.create_panels(3.4, columns=2)
    subsample = slice(None, None, len(expected) // _MAX_POINTS + 1)
    left.scatter(expected[subsample], imputed[subsample], 9, ORANGE, alpha=0.5, linewidths=0)
    left.axline((expected[0], expected[0]), slope=1, color=BLACK, linewidth=0.7)
    left.set(xlabel="masked distance", ylabel="imputed distance")
    right.stairs(*np.histogram(imputed - expected, 30), fill=True, color=ORANGE)
    right.set(xlabel="imputed − masked", ylabel="pairs")
    right.locator_params("x", nbins=5)
    return render_svg(figure)

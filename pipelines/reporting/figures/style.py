"""Colours, layout and SVG rendering for all figures."""

import io
import warnings
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

BLUE, ORANGE, RED, BLACK, GREY = "#3d6a8a", "#e07b39", "#b3202c", "#222222", "#eef2f5"
MID_GREY = "#aab2b9"
# A colour-blind-safe palette, with a colour for each omics method.
PALETTE = ["#0077bb", "#ee7733", "#009988", "#cc3311", "#aa4499", "#33bbee", "#999933", "#882255"]
PALETTE += ["#332288", "#777777", "#ddaa33"]
WIDTH = 8  # inches
_MAX_PIXELS = 600
MAX_LABEL_LENGTH = 40
CHARACTER_WIDTH = 0.058  # inches, in a label of 7 points


class ReportFigure(NamedTuple):
    title: str
    caption: str
    svg: bytes
    collapsed: bool = False  # hidden until it is clicked


def create_panels(height: float, rows: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    """Margins are fixed, in inches: matplotlib's own layout would double the time to draw."""
    figure = Figure((WIDTH, height))
    row_spacing = 0.9 / (height / rows - 0.9)
    figure.subplots_adjust(0.09, 0.55 / height, 0.98, 1 - 0.35 / height, 0.32, row_spacing)
    grid = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in grid:
        axes.spines[["right", "top"]].set_visible(False)
        axes.tick_params(labelsize=8)
        for text in (axes.xaxis.label, axes.yaxis.label):
            text.set_size(9)
    return figure, grid


def create_rows(
    row_count: int, column_count: int, panel_height: float, legend_height: float
) -> tuple[Figure, list[list[Axes]]]:
    """Return the panels by row, with space for a legend below each row. Heights are in inches."""
    height = row_count * (panel_height + legend_height + 0.9)
    figure, grid = create_panels(height, row_count, column_count)
    spacing = (legend_height + 0.9) / panel_height
    figure.subplots_adjust(bottom=(legend_height + 0.55) / height, wspace=0.25, hspace=spacing)
    return figure, [grid[x : x + column_count] for x in range(0, len(grid), column_count)]


def set_title(axes: Axes, text: str) -> None:
    axes.set_title(text, size=10, parse_math=False, y=1)  # An automatic y measures every tick.


def set_sparse_ticks(*axis_list: Axis, integer: bool = False) -> None:
    """Ticks take most of a panel's drawing time."""
    for axis in axis_list:
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=integer))


def draw_missing_map(axes: Axes, value: np.ndarray, imputed: np.ndarray) -> None:
    state = subsample_array(imputed) + 2 * np.isnan(subsample_array(value))
    colours = ListedColormap([GREY, ORANGE, BLACK])
    axes.imshow(state, cmap=colours, vmin=0, vmax=2, interpolation="none", aspect="auto")
    axes.set(xticks=[], yticks=[])


def format_label(name: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    text = "".join(filter(str.isprintable, name))
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def compute_label_margin(labels: list[str]) -> float:
    """In inches."""
    return 0.25 + CHARACTER_WIDTH * max(map(len, labels), default=0)


def subsample_array(array: np.ndarray) -> np.ndarray:
    return array[tuple(slice(None, None, size // _MAX_PIXELS + 1) for size in array.shape)]


def render_svg(figure: Figure) -> bytes:
    """Text is not converted to paths, so the browser can supply glyphs that matplotlib lacks."""
    buffer = io.BytesIO()
    options: dict = {"svg.fonttype": "none", "svg.hashsalt": "gapmend"}  # Ids are otherwise random.
    with matplotlib.rc_context(options), warnings.catch_warnings(action="ignore"):
        figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return buffer.getvalue()

"""Thousands of labels as SVG elements. A matplotlib ``Text`` takes over a millisecond each."""

from html import escape

import matplotlib
import numpy as np
from matplotlib.axes import Axes

_POINTS_PER_INCH = 72


def convert_to_points(axes: Axes, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return a row of SVG coordinates for each data point. The axes' limits must be final."""
    figure = axes.figure
    pixels = axes.transData.transform(np.c_[x, y]) * [1, -1] + [0, figure.bbox.height]
    return pixels * _POINTS_PER_INCH / figure.dpi


def format_text(text: str, x: float, y: float, attributes: str = "") -> str:
    """``y`` is the baseline."""
    return f'<text x="{x:.1f}" y="{y:.1f}"{attributes}>{escape(text, quote=False)}</text>'


def format_group(elements: list[str], size: float, colour: str, anchor: str = "start") -> str:
    families = "".join(
        f"'{escape(name)}', " for name in matplotlib.rcParams["font.sans-serif"][:-1]
    )
    style = f"font-size: {size}px; font-family: {families}sans-serif; text-anchor: {anchor}"
    return "\n".join([f'<g fill="{colour}" style="{style}">', *elements, "</g>"])


def append_groups(svg: bytes, groups: list[str]) -> bytes:
    head, closing_tag, tail = svg.rpartition(b"</svg>")
    return head + "".join(groups).encode() + closing_tag + tail

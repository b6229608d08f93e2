"""Figures of layers and networks."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.special import expit

from ....imputation.omics.row_statistics import compute_row_means, count_observed
from . import style
from .points import draw_points
from .style import BLACK, BLUE, ORANGE, WIDTH, format_label, render_svg, set_title

MAX_EDGES = 50
_MAX_POINTS, _TREND_POINTS = 1_500, 12


def draw_layer(
    values: np.ndarray, imputed: np.ndarray, unit: str, curve: Mapping[str, float] | None
) -> bytes:
    figure, (pattern, dropout, histogram) = style.create_panels(3.1, columns=3)
    figure.subplots_adjust(left=0.04)
    observed = np.where(imputed, np.nan, values)
    counts, means = count_observed(observed), compute_row_means(observed)[:, 0]
    order = np.argsort(np.where(counts, -means, np.inf), kind="stable")
    style.draw_missing_map(pattern, *(x[style.subsample_array(order)] for x in (values, imputed)))
    pattern.set(xlabel="samples", ylabel="features, highest first")
    set_title(pattern, "Missing values")

    order = order[counts[order] > 0]
    points = np.array([means[order], 1 - counts[order] / values.shape[1]])
    subsample = points[:, :: len(order) // _MAX_POINTS + 1]
    draw_points(dropout, subsample, subsample.shape[1], markersize=2.5, color=BLUE, alpha=0.3)
    bins = np.array_split(points, min(_TREND_POINTS, len(order)), axis=1)
    dropout.plot(*np.transpose([x.mean(axis=1) for x in bins]), color=ORANGE)
    if curve:
        _draw_detection_curve(dropout, curve)
    dropout.set(xlabel=f"feature's mean {unit}", ylim=(-0.03, 1.03), yticks=[0, 0.5, 1])
    style.set_sparse_ticks(dropout.xaxis, histogram.xaxis, histogram.yaxis)
    dropout.yaxis.set_major_formatter(PercentFormatter(1))
    set_title(dropout, "Fraction missing")

    edges, histograms = compute_histograms(observed, values[imputed])
    for name, colour, fractions in zip(
        ("observed", "imputed"), (BLUE, ORANGE), histograms, strict=True
    ):
        histogram.stairs(fractions, edges, label=name, color=colour)
    histogram.set(xlabel=unit)
    histogram.margins(y=0.25)
    histogram.set_yticks([x for x in histogram.get_yticks()[:-1] if 0 <= x <= 1])
    histogram.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    histogram.legend(
        frameon=False, fontsize=8, ncols=2, handlelength=1, columnspacing=1, loc="upper center"
    )
    set_title(histogram, "Fraction of values")
    return render_svg(figure)


def compute_histograms(*groups: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return common bin edges, and the fractions in them of each group that has a value."""
    values = [x[~np.isnan(x)] for x in groups if x.size]
    edges = np.histogram_bin_edges([np.percentile(x, (0.5, 99.5)) for x in values], 40)
    return edges, [np.histogram(x, edges)[0] / len(x) for x in values]


def _draw_detection_curve(axes: Axes, curve: Mapping[str, float]) -> None:
    """Draw P(missing | value) over the current range, extended to the curve's midpoint."""
    limit, width, random_rate = curve["limit"], curve["width"], curve["random_rate"]
    low, high = axes.get_xlim()
    end = np.clip(limit - width, low - (high - low) / 2, high + (high - low) / 2)
    values = np.linspace(min(low, end), max(high, end), 200)
    probabilities = random_rate + (1 - random_rate) * expit((limit - values) / width)
    axes.plot(values, probabilities, "--", color=BLACK, linewidth=1.2, label="fitted")
    axes.legend(frameon=False, fontsize=8, loc="upper right" if width > 0 else "upper left")


def draw_network(edges: pd.DataFrame) -> bytes:
    """Draw the strongest edges, with each mRNA near the miRNAs that it is joined to."""
    edges = edges.head(MAX_EDGES)
    left, mirnas = pd.factorize(edges["mirna"])
    mean_rows = pd.Series(left).groupby(edges["mrna"].values, sort=False).mean()
    mrnas = mean_rows.sort_values(kind="stable").index
    right = mrnas.get_indexer(edges["mrna"])
    figure = Figure((WIDTH, 0.6 + 0.15 * max(len(mirnas), len(mrnas))))
    axes = figure.add_axes((0.3, 0.02, 0.4, 0.96), xlim=(0, 1), ylim=(1, 0))
    heights = [(np.arange(len(names)) + 0.5) / len(names) for names in (mirnas, mrnas)]
    lines = [[(0, a), (1, b)] for a, b in zip(heights[0][left], heights[1][right], strict=True)]
    widths = 3 * edges["r"] ** 2
    axes.add_collection(LineCollection(lines, colors=BLUE, linewidths=widths, alpha=0.7))
    for x, names, colour, alignment in ((0, mirnas, ORANGE, "right"), (1, mrnas, BLACK, "left")):
        axes.scatter([x] * len(names), heights[x], 14, colour, clip_on=False, zorder=3)
        label_x = 1.06 * x - 0.03
        for label, y in zip(map(format_label, names), heights[x], strict=True):
            axes.text(label_x, y, label, ha=alignment, va="center", size=8, parse_math=False)
    axes.set_axis_off()
    return render_svg(figure)

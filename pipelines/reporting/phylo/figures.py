"""The figures in the report of a phylogenetics job."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.flat_tree import FlatTree, list_preorder
from ....imputation.phylo.queries import DistanceReader
from ....imputation.phylo.trees.rooting import root_at_midpoint
from ....imputation.phylo.trees.score import find_unshared_nodes, match_tips
from ....storage.formats.newick import parse_newick
from ..figures import heatmaps, trees
from ..figures.labels import make_labels
from ..figures.style import ORANGE, RED, ReportFigure, subsample_array
from .annotated_tree import ANNOTATED_TREE
from .branches import MIN_STABILITY
from .stored_trees import read_node_variables, read_stored_trees

_LOW_STABILITY = 0.5
_SUPPORTS = {  # Each has a name and a factor to percent. The first that a tree has is drawn.
    "bootstrap": ("bootstrap support", 1),
    "support": ("likelihood support", 100),
    "gene_concordance": ("gene concordance", 100),
}
_DEFAULT_UNITS, _REFERENCE_UNITS = "distance, in the input's units", "branch length"


def draw_figures(store: xr.DataTree) -> Iterator[ReportFigure]:
    distances, tree_group = (store.children[x].to_dataset() for x in ("distances", "trees"))
    stored_trees, taxa = read_stored_trees(store), distances["taxon"].values.tolist()
    has_labels = len(stored_trees[0].tips) <= trees.MAX_COLLAPSED_LABELS
    labels = dict(zip(taxa, make_labels(taxa) if has_labels else taxa, strict=True))
    units = distances.attrs.get("units") or _DEFAULT_UNITS
    tree_units = store.attrs["summary"].get("likelihood", {}).get("units", units)
    variables = read_node_variables(store, stored_trees)
    panel = _build_panel(stored_trees[0], variables, labels, tree_units)

    title = "The tree of the largest group" if len(stored_trees) > 1 else "The tree"
    unstable_taxa = set(store.attrs["summary"].get("doubtful_taxa", ()))
    is_rooted = len(stored_trees[0].root_children) <= 2
    yield from _draw_tree(panel, title, is_rooted, "support" in variables, unstable_taxa)
    if "reference" in tree_group.attrs:
        yield from _draw_comparison(panel, parse_newick(tree_group.attrs["reference"]))
    tips = [tree.name[tree.tips] for tree in (panel.tree, *stored_trees[1:])]
    names = pd.unique(np.concatenate([*tips, distances["taxon"].values]))
    order = distances.indexes["taxon"].get_indexer(names)
    ordered_labels = [labels[name] for name in names]

    sample = subsample_array(order)
    tile = DistanceReader(distances).read_tile(sample, sample, ["distance", "imputed"])
    distance, imputed = tile.values()
    caption = (
        "Taxa are in the tree's order. Imputed pairs are orange, and those still missing black."
    )
    image = trees.draw_matrix(distance, imputed, ordered_labels, units)
    yield ReportFigure("The matrix", caption, image)
    if distances.sizes.get("trial"):
        caption = "Observed distances, masked in the pattern of the missing ones and then imputed."
        image = trees.draw_holdout(distances["hidden"].values, distances["recovered"].values)
        yield ReportFigure("Holdout validation", caption, image)
    if "gene" in distances.dims:
        names = [x for x in ("coverage", "outlier_score", "outlier_reason") if x in distances]
        genes = distances[names].isel(taxon=order)
        yield from _draw_genes(genes.assign_coords(taxon=ordered_labels))


def _draw_tree(
    panel: trees.TreePanel,
    title: str,
    is_rooted: bool,
    has_likelihood: bool,
    unstable_taxa: Collection[str],
) -> Iterator[ReportFigure]:
    caption = (
        "Rooted on the outgroup." if is_rooted else "Rooted at its midpoint, for display only."
    )
    if panel.colours:
        measure = "stability or likelihood support" if has_likelihood else "stability"
        caption += f" Orange branches have a {measure} under {MIN_STABILITY}, "
        caption += f"and red under {_LOW_STABILITY}."
    caption += " A cross marks a branch that no gene can decide." * bool(panel.undecidable)
    caption += " The taxa with an uncertain position are {}." * bool(unstable_taxa)
    tip_count = len(panel.tree.tips)
    if is_large := tip_count > trees.MAX_LABELS:
        text = caption.format("dotted") + _describe_supports(panel, labelled=False)
        yield ReportFigure(title, text, trees.draw_trees([panel], unstable_taxa, False))
    if tip_count <= trees.MAX_COLLAPSED_LABELS:
        text = caption.format("in orange") + _describe_supports(panel, labelled=True)
        image = trees.draw_trees([panel], unstable_taxa, True)
        yield ReportFigure(title + ", with every name" * is_large, text, image, is_large)


def _draw_comparison(panel: trees.TreePanel, reference: FlatTree) -> Iterator[ReportFigure]:
    tree = panel.tree
    (tips,) = match_tips([tree], reference)
    if len(shared := tips[tips >= 0]) < 4:
        return
    names, tree_names = reference.name[shared], tree.name[tree.tips[tips >= 0]]
    labels = {x: panel.labels[y] for x, y in zip(names, tree_names, strict=True)}
    reference = root_at_midpoint(reference.select_tips(shared))[0]
    rows = pd.Index(names).get_indexer(pd.Index(reference.name)) * reference.is_tip
    mean_rows = reference.sum_subtrees(rows) / reference.sum_subtrees(reference.is_tip)
    # Rotate each node towards the tree's tip order.
    reference = reference.reorder_nodes(list_preorder(reference.parent, mean_rows))
    colours = [{RED: nodes} for nodes in find_unshared_nodes(tree, reference)]
    panels = [
        panel._replace(colours=colours[0], title="This tree"),
        trees.TreePanel(reference, labels, _REFERENCE_UNITS, colours[1], {}, "The reference"),
    ]
    labelled = len(tree.tips) <= trees.MAX_LABELS
    caption = "Red branches are in one tree only, on the taxa that the two share."
    caption += _describe_supports(panel, labelled=labelled)
    image = trees.draw_trees(panels, (), labelled)
    yield ReportFigure("Differences from the reference", caption, image)


def _draw_genes(genes: xr.Dataset) -> Iterator[ReportFigure]:
    image = heatmaps.draw_coverage(genes["coverage"].to_pandas())
    yield ReportFigure("Gene coverage", "Taxa are in the tree's order.", image)
    if "outlier_score" in genes and genes.sizes["gene"] > 1:
        is_outlier = genes["outlier_reason"].values > 0
        image = heatmaps.draw_outlier_scores(genes["outlier_score"].to_pandas(), is_outlier)
        caption = (
            "How far each sequence disagrees with its taxon's other genes. A cross marks an "
            "outlier, with a score of 1 or more. Grey cells have no sequence, or none to compare."
        )
        yield ReportFigure("Outlier scores", caption, image)


def _describe_supports(panel: trees.TreePanel, *, labelled: bool) -> str:
    if not panel.supports:
        return ""
    if labelled:
        return f" The numbers on this tree's branches are {panel.support_name}, in percent."
    has_names = len(panel.tree.tips) <= trees.MAX_COLLAPSED_LABELS
    location = "the figure with every name" if has_names else ANNOTATED_TREE
    return f" {panel.support_name.capitalize()} is in {location}."


def _build_panel(
    stored_tree: FlatTree,
    variables: Mapping[str, np.ndarray],
    labels: Mapping[str, str],
    units: str,
) -> trees.TreePanel:
    """Root the tree for display. ``variables`` are those of ``read_node_variables``."""
    tree, source = root_at_midpoint(stored_tree)
    branches = pd.DataFrame({name: values[source] for name, values in variables.items()}).drop(0)
    stability = branches.filter(["stability", "support"]).min(axis=1)
    unstable = stability[stability < MIN_STABILITY]
    groups = unstable.groupby(np.where(unstable < _LOW_STABILITY, RED, ORANGE))
    nodes = {str(colour): x.index.to_numpy() for colour, x in groups}
    panel = trees.TreePanel(
        tree, labels, units, {x: nodes[x] for x in (ORANGE, RED) if x in nodes}, {}
    )
    if len(children := tree.root_children) == 2:  # They are one split, shown on the longer.
        branches = branches.drop(children[tree.length[children].argmin()])
    if "decisive_genes" in branches:
        panel = panel._replace(undecidable=branches.index[branches["decisive_genes"] == 0].tolist())
    for column, (name, factor) in _SUPPORTS.items():
        if column in branches and not panel.supports:
            supports = {x: f"{factor * y:.0f}" for x, y in branches[column].dropna().items()}
            panel = panel._replace(supports=supports, support_name=name)
    return panel

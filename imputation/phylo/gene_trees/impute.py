"""From gene trees with missing taxa to a complete matrix, whose tree is the species tree."""

import numpy as np
import xarray as xr

from ...errors import InputError
from ...execution import SERIAL, Runner
from ...gene_tree_schema import NODE_VARIABLES
from ...registry import DEFAULT_DISTANCE_METHOD, check_distance_method
from ...schema import PAIR, as_distances
from ...update import FIT_SETTINGS, Update
from ..distances.changes import get_previous_distances
from ..distances.components import extract_submatrix, join_components
from ..distances.impute import impute_matrix
from ..trees.insertion import encode_tree, find_saved_taxa, insert_taxa
from ..trees.search import BmeSearch, search_bme_tree
from ..trees.topology import build_edges, compute_internal_splits, compute_path_lengths
from .averaging import average_internode_distances, sum_internode_residuals
from .changes import compare_gene_trees, has_same_trees
from .forest import Forest, GeneTreesLike, as_gene_trees, build_forest, get_node_genes
from .species_tree import estimate_species_tree

UNITS = "branches between taxa"
_RESIDUAL_FRACTIONS = 1, 0.7, 0.4, 0.2, 0.1
_MAX_PRUNED_FRACTION = 0.25


def impute_gene_trees(
    trees: GeneTreesLike,
    method: str = DEFAULT_DISTANCE_METHOD,
    *,
    seed: int = 0,
    replicates: int = 1,
    join_groups: bool = False,
    previous: xr.Dataset | xr.DataTree | None = None,
    runner: Runner = SERIAL,
) -> xr.Dataset:
    """Estimate the internode distances of gene trees in which taxa are missing.

    ``auto`` searches for the species tree and completes each gene's distances on it, so that
    ``build_tree`` of the result is that tree. Another method imputes the missing values of the
    mean internode distances. Time is O(genes x taxa^2) for each round of the search.

    Parameters
    ----------
    trees
        The result of ``read_gene_trees``, or a sequence of scikit-bio trees, DendroPy trees or
        Newick strings. Branch lengths and support labels are used where present.
    method, seed, replicates, join_groups, runner
        As for ``impute_distances``.
    previous
        An earlier result on the same genes, or its store. Under ``auto`` the search starts from its
        species tree. All distances are recomputed, since a new taxon adds a branch to some paths.
        The result's attribute ``update`` lists the changes.

    Returns
    -------
    xarray.Dataset
        That of ``impute_distances``, with the gene trees. Each pair has ``gene_count`` and
        ``pairwise``, its mean over those genes. Each taxon and gene has ``coverage``, 0 or 1.

    Examples
    --------
    >>> result = impute_gene_trees(["((a,b),c,d);", "((d,e),c,b);", "((a,c),d,e);"])
    >>> result["pairwise"].values[0], result["distance"].values[0]
    (array([0. , 2. , 2.5, 3. , 3. ]), array([0., 2., 3., 4., 4.]))
    """
    check_distance_method(method, replicates)
    trees = as_gene_trees(trees)
    taxa = trees["taxon"].values
    settings = {
        "method": method,
        "seed": seed,
        "replicates": replicates,
        "join_groups": join_groups,
    }
    attrs: dict[str, object] = {FIT_SETTINGS: settings}
    saved = xr.Dataset()
    if previous is not None:
        previous = get_previous_distances(previous)
        attrs["update"] = (update := compare_gene_trees(previous, trees, settings)).to_attribute()
        if not update.refit_reason:
            if has_same_trees(previous, trees):
                return previous.compute().copy(deep=True).assign_attrs(attrs)
            saved = previous
    forest = build_forest(trees, np.arange(len(taxa)))
    if not (forest.split_size > 1).any():
        raise InputError("no gene tree has an internal branch, which needs at least 4 taxa")
    pairwise, gene_count = average_internode_distances(forest, len(taxa))
    matrix = xr.DataArray(pairwise, dict.fromkeys(PAIR, taxa), PAIR, attrs={"units": UNITS})
    join_first = join_groups and method != "auto"  # _refine_result joins after its search.
    result = impute_matrix(
        as_distances(matrix), method, seed, replicates, join_first, runner, is_initial=True
    )
    coverage, is_tip = np.zeros((len(taxa), trees.sizes["gene"]), np.float32), forest.taxon >= 0
    coverage[forest.taxon[is_tip], get_node_genes(forest)[is_tip]] = 1
    result = (
        result.assign_coords(gene=trees["gene"].values)
        .assign_attrs(attrs)
        .assign(
            {name: trees[name].variable for name in NODE_VARIABLES},
        )
        .assign(
            pairwise=(PAIR, pairwise),
            gene_count=(PAIR, gene_count),
            coverage=(("taxon", "gene"), coverage),
        )
    )
    return _refine_result(result, join_groups, seed, saved, runner) if method == "auto" else result


def _refine_result(
    result: xr.Dataset, join_groups: bool, seed: int, previous: xr.Dataset, runner: Runner
) -> xr.Dataset:
    """Complete the genes in each connected component, and widen the intervals accordingly."""
    initial, component = result["distance"].values, result["group"].values
    distance, saved = initial.copy(), xr.Dataset()
    # The largest component comes last, so its tree is saved.
    for label in np.flatnonzero(np.bincount(component) > 3)[::-1]:
        taxa = np.flatnonzero(component == label)
        forest = build_forest(result, taxa)
        internode, names = extract_submatrix(initial, taxa), result["taxon"].values[taxa]
        start = _restore_start(previous, names, internode, Update.from_attributes(result.attrs))
        adjacency = estimate_species_tree(forest, internode, seed, runner, start)
        saved = encode_tree(adjacency, names)
        gene_count = extract_submatrix(result["gene_count"].values, taxa)
        distance[np.ix_(taxa, taxa)] = _impute_absent_genes(forest, adjacency, gene_count)
    below, above = (np.hypot(result[x] - initial, distance - initial) for x in ("lower", "upper"))
    lower, upper = (distance - below).clip(2), distance + above
    if join_groups and component.any():
        distance = join_components(distance, np.zeros_like(distance))
    # The tree that the imputation saved may be that of another component.
    result = result.drop_dims([*saved.dims], errors="ignore").assign(saved)
    return result.assign_attrs(join_groups=join_groups).assign(
        lower=lower,
        upper=upper,
        distance=(PAIR, distance),
        imputed=(PAIR, np.isnan(result["pairwise"].values) & ~np.isnan(distance)),
    )


def _restore_start(
    previous: xr.Dataset, taxa: np.ndarray, internode: np.ndarray, update: Update | None
) -> np.ndarray | None:
    """Return the previous species tree, with the added and changed taxa inserted."""
    is_changed = np.isin(taxa, update.changed if update else [])
    # Gene trees that were estimated again change most taxa, each a little. None is pruned then.
    sources = find_saved_taxa(
        previous, taxa, is_changed & (is_changed.mean() < _MAX_PRUNED_FRACTION)
    )
    if sources is None:
        return None
    return insert_taxa(previous["saved_adjacency"].values, sources, BmeSearch(internode))


def _impute_absent_genes(
    forest: Forest, adjacency: np.ndarray, gene_count: np.ndarray
) -> np.ndarray:
    """Return the tree's internode distances, plus the genes' mean residuals.

    The residuals are shrunk where necessary, so that the matrix has the tree ``adjacency``.
    """
    edges = build_edges(adjacency)
    paths = compute_path_lengths(edges, np.ones(len(edges.node))).astype(float)
    residuals = sum_internode_residuals(forest, edges) / gene_count.clip(1)
    splits = set(compute_internal_splits(edges).values())
    for fraction in _RESIDUAL_FRACTIONS:
        distance = np.maximum(paths + fraction * residuals, paths.clip(max=2))
        if set(compute_internal_splits(search_bme_tree(distance).edges).values()) == splits:
            return distance
    return paths

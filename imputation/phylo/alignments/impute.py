"""From an alignment with missing genes to a complete distance matrix."""

import numpy as np
import pandas as pd
import xarray as xr

from ...adapters import AlignmentLike
from ...alignment_schema import ALIGNMENT_DIMS, MIXED, RESIDUES, as_alignment, encode_states
from ...errors import InputError
from ...execution import SERIAL, Runner
from ...registry import DEFAULT_DISTANCE_METHOD, check_distance_method
from ...schema import PAIR, MissingReason, as_distances, get_flag_attributes
from ..distances.components import extract_submatrix, join_components
from ..distances.impute import impute_matrix
from ..trees.insertion import encode_tree, find_saved_taxa, insert_taxa
from ..trees.search import BmeSearch
from .changes import AlignmentChanges, describe_input, find_changes, list_settings
from .constant_sites import ConstantSites, build_distance_model
from .distances import compute_distance_matrix
from .gene_averaging import average_completed_genes, average_observed_genes
from .genes import GeneDistanceCache, compute_coverage, find_blocks
from .outliers import OutlierReason, Outliers, find_outliers
from .substitution_models import MIN_SHARED_SITES, AlignmentModel, DistanceModel, MixedModel

_SEQUENCE_DIMS = ("taxon", "gene")
_MIN_SUBSTITUTIONS = 1e-3  # A smaller averaged distance is rounding error, as between duplicates.


def impute_alignment(
    sequences: AlignmentLike,
    method: str = DEFAULT_DISTANCE_METHOD,
    *,
    model: str | None = None,
    seed: int = 0,
    replicates: int = 1,
    join_groups: bool = False,
    keep_outliers: bool = False,
    constant_sites: ConstantSites = None,
    previous: xr.Dataset | xr.DataTree | None = None,
    runner: Runner = SERIAL,
) -> xr.Dataset:
    """Estimate all pairwise distances of an alignment in which taxa have missing genes.

    Genes come from the coordinate ``gene``, or else from the pattern of missing sites. With
    several, ``auto`` estimates every distance as if no gene were missing. Otherwise the method
    imputes the missing values of the pairwise matrix.

    Parameters
    ----------
    sequences, model, constant_sites
        As for ``sequence_distances``.
    method, seed, replicates, join_groups, runner
        As for ``impute_distances``.
    keep_outliers
        Report contaminated, paralogous, reversed and misaligned sequences without masking them.
    previous
        An earlier result, or its store, whose columns may differ. Gene averaging continues from its
        matrix and tree. The result's attribute ``update`` lists the taxa that were added, removed
        or changed, and any reason why ``previous`` could not be used.

    Returns
    -------
    xarray.Dataset
        That of ``impute_distances``, with the ``pairwise`` matrix, each gene's ``weight``, and the
        input ``states``. Each taxon and gene has ``coverage``, ``outlier_score`` (the threshold
        is 1), ``outlier_reason`` and ``masked``. With DNA and protein genes together,
        ``is_protein`` gives each site's alphabet.

    Examples
    --------
    >>> result = impute_alignment({"a": "ACGTA", "b": "ACGAA", "c": "-CTAA"}, model="p")
    >>> result["distance"].values[0], result["coverage"].values[:, 0]
    (array([0. , 0.2, 0.5]), array([1. , 1. , 0.8]))
    """
    check_distance_method(method, replicates)
    alignment = as_alignment(sequences)
    states = encode_states(alignment)
    fitted = build_distance_model(model, states, alignment, constant_sites)
    gene_of_site, gene_names = assign_genes(alignment, states)
    genes, taxa = GeneDistanceCache(states, gene_of_site, fitted), alignment["taxon"].values
    options: dict[str, object] = {"model": model, "seed": seed, "method": method}
    options |= {"keep_outliers": keep_outliers, "constant_sites": constant_sites}
    settings = list_settings(
        alignment, **options, join_groups=join_groups, replicates=replicates, path="whole"
    )
    changes = find_changes(previous, describe_input(taxa, genes, gene_names, settings))
    if changes.is_identical:
        return changes.reorder_previous().assign_attrs(changes.attrs)
    pairwise = compute_distance_matrix(states, taxa, fitted, runner)
    outliers = find_outliers(genes, pairwise.values)
    if (is_masked := outliers.is_maskable & (not keep_outliers)).any():
        genes = genes.mask_sequences(is_masked)
        pairwise = compute_distance_matrix(genes.states, taxa, fitted, runner)
    check_any_distance(len(taxa), int(pairwise.count()) - len(taxa), fitted)

    initial = pairwise
    if gene_aware := method == "auto" and len(genes) > 1:
        averaged = average_observed_genes(genes, pairwise.values, runner)
        initial = pairwise.copy(deep=False, data=averaged)
    join_first = join_groups and not gene_aware  # _refine_result joins after averaging.
    # With other columns, the previous imputed values can serve only as a start for averaging.
    is_reused = changes.has_same_sites or gene_aware
    is_reused &= changes.previous.attrs.get("gene_aware") == gene_aware
    result = impute_matrix(
        as_distances(initial),
        *(method, seed, replicates, join_first, runner),
        is_initial=gene_aware,
        reuse=changes.get_reuse(is_masked) if is_reused else None,
    )
    result = result.assign(pairwise=(PAIR, pairwise.values), sites=(PAIR, pairwise["sites"].values))
    result = attach_alignment(result, alignment, states, genes, gene_names, outliers, is_masked)
    result.attrs |= {"gene_aware": gene_aware, **changes.attrs}
    return _refine_result(result, genes, join_groups, changes, runner) if gene_aware else result


def check_any_distance(taxon_count: int, distance_count: int, model: AlignmentModel) -> None:
    if taxon_count > 1 and not distance_count:
        raise InputError(
            f"no two sequences have a distance: each pair shares fewer than {MIN_SHARED_SITES} "
            f"sites, or is saturated under the model {model.name}"
        )


def attach_alignment(
    result: xr.Dataset,
    alignment: xr.DataArray,
    states: np.ndarray,
    genes: GeneDistanceCache,
    gene_names: np.ndarray,
    outliers: Outliers,
    is_masked: np.ndarray,
) -> xr.Dataset:
    """Add what ``restore_genes`` reads. ``states`` is the input, and ``genes`` is masked."""
    result = result.assign_coords(gene=gene_names).assign(
        states=(ALIGNMENT_DIMS, states),
        gene_of_site=("site", genes.gene_of_site),
        coverage=(_SEQUENCE_DIMS, compute_coverage(genes.states, genes.gene_of_site)),
        outlier_score=(_SEQUENCE_DIMS, outliers.score),
        outlier_reason=(_SEQUENCE_DIMS, outliers.reason, get_flag_attributes(OutlierReason)),
        masked=(_SEQUENCE_DIMS, is_masked),
    )
    model, alphabet = genes.model, alignment.attrs["alphabet"]
    result.attrs |= {"model": model.name, "alphabet": alphabet}
    if alphabet == MIXED:
        result["is_protein"] = "site", alignment["is_protein"].values
    if model.constant_ratios:
        result.attrs["constant_sites"] = [x * states.shape[1] for x in model.constant_ratios]
        result.attrs["constant_sites_estimated"] = model.is_estimated
    return result


def restore_genes(
    result: xr.Dataset, taxon_indices: np.ndarray, site_indices: np.ndarray
) -> GeneDistanceCache:
    """Rebuild the masked genes of a result, on the selected taxa and sites."""
    states, model = result["states"].values, _restore_model(result, site_indices)
    states = states if len(taxon_indices) == len(states) else states[taxon_indices]
    gene_of_site = result["gene_of_site"].values[site_indices]
    genes = GeneDistanceCache(states.take(site_indices, axis=1), gene_of_site, model)
    if "masked" not in result:  # Stores of earlier releases have no outlier variables.
        return genes
    return genes.mask_sequences(result["masked"].values[taxon_indices])


def _restore_model(result: xr.Dataset, site_indices: np.ndarray) -> AlignmentModel:
    attrs = result.attrs
    if attrs["alphabet"] == MIXED:
        return MixedModel.from_name(attrs["model"], result["is_protein"].values[site_indices])
    return DistanceModel(
        attrs["model"],
        len(RESIDUES[attrs["alphabet"]]),
        tuple(count / result.sizes["site"] for count in attrs.get("constant_sites", ())),
        attrs.get("constant_sites_estimated", False),
    )


def assign_genes(alignment: xr.DataArray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each site's gene index, and the gene names."""
    if "gene" in alignment.coords:
        gene_of_site, names = pd.factorize(alignment["gene"].values)
    else:
        ends = np.bincount(gene_of_site := find_blocks(states)).cumsum()
        names = [f"sites {start + 1}-{end}" for start, end in zip([0, *ends], ends, strict=False)]
    return gene_of_site, np.array(names, object)


def _refine_result(
    result: xr.Dataset,
    genes: GeneDistanceCache,
    join_groups: bool,
    changes: AlignmentChanges,
    runner: Runner,
) -> xr.Dataset:
    """Average the genes in each connected component, and widen the intervals accordingly."""
    initial, component = result["distance"].values, result["group"].values
    distance, weight, all_sites = initial.copy(), np.zeros(len(genes)), result["site"].values
    saved = xr.Dataset()
    # The largest component comes last, so its weights and tree are returned.
    for label in np.flatnonzero(np.bincount(component) > 2)[::-1]:
        taxa = np.flatnonzero(component == label)
        subset = restore_genes(result, taxa, all_sites) if component.any() else genes
        start, adjacency = _restore_start(changes, result, taxa)
        averaged, weight, adjacency = average_completed_genes(
            subset, start, runner, start=adjacency
        )
        distance[np.ix_(taxa, taxa)] = averaged
        saved = encode_tree(adjacency, result["taxon"].values[taxa])
    # Averaging can put a right-censored pair below the bound that the initial estimate applied.
    is_observed = ~np.isnan(pairwise := result["pairwise"].values)
    is_censored = result["reason"].values == MissingReason.TOO_FAR
    is_censored &= ~(result["lower"].values < initial.max(where=is_observed, initial=0))
    bound = np.fmax(distance, pairwise).max(where=is_observed, initial=0) * is_censored
    distance = np.maximum(distance, bound)
    # To the initial error, add the change from averaging and the Poisson error of substitutions.
    length_ratio = 1 if genes.model.is_estimated else genes.model.length_ratio
    site_count = result["sites"].values.max() * length_ratio
    distance[distance * site_count < _MIN_SUBSTITUTIONS] = 0
    added = (distance - initial) ** 2 + 1.96**2 * distance / site_count
    if changes.previous.attrs.get("gene_aware"):  # A retained interval includes both already.
        retained = (
            changes.previous["upper"].values.take(changes.sources, 0).take(changes.sources, 1)
        )
        added[result["upper"].values == retained] = 0
    below, above = (np.sqrt((result[x] - initial) ** 2 + added) for x in ("lower", "upper"))
    lower, upper = np.maximum(distance - below, bound), distance + above
    if join_groups and component.any():
        distance = join_components(distance, bound)
    # The tree that the imputation saved may be that of another component.
    result = result.drop_dims([*saved.dims], errors="ignore").assign(saved)
    return result.assign_attrs(join_groups=join_groups).assign(
        lower=lower,
        upper=upper,
        distance=(PAIR, distance),
        imputed=(PAIR, ~is_observed & ~np.isnan(distance)),
        weight=("gene", weight / (weight.sum() or 1)),
    )


def _restore_start(
    changes: AlignmentChanges, result: xr.Dataset, taxa: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a component's initial matrix and any tree, with the previous result's averages."""
    start, sources = extract_submatrix(result["distance"].values, taxa), changes.sources[taxa]
    previous = changes.previous
    tips = find_saved_taxa(previous, result["taxon"].values[taxa], sources < 0)
    if tips is None or not previous.attrs["gene_aware"]:
        return start, None
    start, rows = start.copy(), np.flatnonzero(tips >= 0)
    averaged = previous["distance"].values[np.ix_(sources[rows], sources[rows])]
    block = np.ix_(rows, rows)
    start[block] = averaged * (start[block].sum() / (averaged.sum() or 1))
    return start, insert_taxa(previous["saved_adjacency"].values, tips, BmeSearch(start))

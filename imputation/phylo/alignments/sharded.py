"""From an alignment of many sequences to a sharded result, without a square matrix."""

import numpy as np
import xarray as xr

from ... import registry
from ...adapters import AlignmentLike
from ...alignment_schema import as_alignment, encode_states
from ...errors import InputError
from ...execution import SERIAL, Runner
from ...pair_schema import as_pairs
from ..distances.changes import Reuse
from ..sharded.estimator import PairEstimator
from ..sharded.impute import fit_pairs
from .changes import describe_input, find_changes, list_settings
from .constant_sites import ConstantSites, build_distance_model
from .distances import get_units
from .genes import GeneDistanceCache
from .impute import assign_genes, attach_alignment, check_any_distance, restore_genes
from .outliers import compare_with_profiles
from .pair_selection import select_pairs
from .tiles import SequenceTiles

MIN_SHARDED_SEQUENCES = 5_000
_SCALE_TAXON_COUNT = 200


def is_sharded_alignment(
    alignment: xr.DataArray,
    method: str = registry.DEFAULT_DISTANCE_METHOD,
    *,
    replicates: int = 1,
    needs_matrix: bool = False,
) -> bool:
    """Test whether a job should use ``impute_large_alignment``, and refuse one that cannot run.

    Up to ``MAX_TAXA`` it should not if there are genes to average, or if it ``needs_matrix`` for
    a bootstrap or a likelihood tree.
    """
    count, is_supported = alignment.sizes["taxon"], method == "auto" and replicates == 1
    if count > registry.MAX_TAXA:
        if not is_supported:
            raise InputError(
                f"above {registry.MAX_TAXA:,} sequences only the method auto with one replicate "
                f"can run; got {count:,} sequences, method {method} and replicates={replicates}"
            )
        return True
    if count < MIN_SHARDED_SEQUENCES or needs_matrix or not is_supported:
        return False
    alignment = as_alignment(alignment)
    return len(assign_genes(alignment, encode_states(alignment))[1]) == 1


def impute_large_alignment(
    sequences: AlignmentLike,
    *,
    model: str | None = None,
    seed: int = 0,
    join_groups: bool = False,
    keep_outliers: bool = False,
    constant_sites: ConstantSites = None,
    previous: xr.Dataset | xr.DataTree | None = None,
    runner: Runner = SERIAL,
) -> xr.Dataset:
    """Build the tree of a large alignment, in O(taxa^2 x sites) time and O(taxa x sites) memory.

    Tasks compute all pairwise distances by tile, and ``impute_pairs`` runs on about 128 for each
    sequence. Genes are concatenated, and a distance is divided by the mean rate of the genes that
    the pair shares. An outlier is detected only by its gene's residue profile.

    Parameters
    ----------
    sequences, model, seed, join_groups, keep_outliers, constant_sites, runner
        As for ``impute_alignment``.
    previous
        An earlier result of this function, or its store. All distances are computed again. New and
        changed sequences are placed in its tree, and only the regions around them are refined.

    Returns
    -------
    xarray.Dataset
        That of ``impute_pairs``, with the per-sequence variables of ``impute_alignment`` and each
        ``gene_rate``. ``observed_count`` gives each taxon's pairs with a distance, and
        ``missing_pairs`` the number of pairs by reason code. ``build_pair_estimator`` computes
        any pair.

    Examples
    --------
    >>> result = impute_large_alignment({"a": "ACGTA", "b": "ACGAA", "c": "-CTAA"}, model="p")
    >>> build_pair_estimator(result).compute_tile(np.arange(1), np.arange(3)).distance
    array([[0. , 0.2, 0.5]])
    """
    alignment = as_alignment(sequences)
    states, taxa = encode_states(alignment), alignment["taxon"].values
    fitted = build_distance_model(model, states, alignment, constant_sites)
    gene_of_site, gene_names = assign_genes(alignment, states)
    genes = GeneDistanceCache(states, gene_of_site, fitted)
    options: dict[str, object] = {"model": model, "seed": seed, "method": "auto"}
    options |= {"keep_outliers": keep_outliers, "constant_sites": constant_sites}
    settings = list_settings(
        alignment, **options, join_groups=join_groups, replicates=1, path="sharded"
    )
    changes = find_changes(previous, describe_input(taxa, genes, gene_names, settings))
    outliers = compare_with_profiles(genes)
    genes = genes.mask_sequences(is_masked := outliers.is_maskable & (not keep_outliers))
    tiles = SequenceTiles(genes)
    pairs = select_pairs(tiles, genes.states, taxa, seed, runner)
    check_any_distance(len(taxa), pairs.sizes["pair"], fitted)
    pairs.attrs["units"] = get_units(fitted)
    reuse = changes.get_reuse(is_masked) if changes.previous else None
    if reuse and not changes.has_same_sites:
        reuse = _rescale_previous(reuse, tiles)
    result = fit_pairs(as_pairs(pairs), seed, join_groups, runner, reuse).assign_attrs(
        changes.attrs
    )
    result = attach_alignment(result, alignment, states, genes, gene_names, outliers, is_masked)
    result = result.assign(pairs[["observed_count", "missing_pairs"]])
    return result.assign(gene_rate=("gene", tiles.gene_rates)).assign_attrs(gene_aware=False)


def build_pair_estimator(result: xr.Dataset) -> PairEstimator:
    """Return the estimator of any pair's distance and interval, for any sharded result.

    Parameters
    ----------
    result
        From ``impute_pairs`` or ``impute_large_alignment``, or the stored group ``distances``.

    Examples
    --------
    >>> from gapmend.imputation import impute_pairs
    >>> result = impute_pairs([[0, 1, 3], [1, 0, 2], [3, 2, 0]])
    >>> build_pair_estimator(result).compute_pairs(np.array([0]), np.array([2])).distance
    array([3.])
    """
    return PairEstimator(result, read_tile=restore_tiles(result) if "states" in result else None)


def restore_tiles(result: xr.Dataset) -> SequenceTiles:
    """Rebuild the masked sequences and the model of a result of ``impute_large_alignment``."""
    indices = np.arange(result.sizes["taxon"]), np.arange(result.sizes["site"])
    return SequenceTiles(restore_genes(result, *indices), result["gene_rate"].values)


def _rescale_previous(reuse: Reuse, tiles: SequenceTiles) -> Reuse:
    """Other columns change the scale of all distances, as when a SNP alignment gains sites."""
    previous, taxa = reuse.previous, np.flatnonzero(reuse.sources >= 0)
    taxa = taxa[:: len(taxa) // _SCALE_TAXON_COUNT + 1]
    old = restore_tiles(previous).compute_distances(reuse.sources[taxa], reuse.sources[taxa])
    is_finite = np.isfinite(old + (new := tiles.compute_distances(taxa, taxa)))
    if not (old[is_finite].any() and new[is_finite].any()):
        return reuse
    factor = float(new[is_finite].sum() / old[is_finite].sum())
    names = "tree_length", "near_quantiles", "hidden", "recovered"
    scaled = {x: previous[x].copy(data=previous[x].values * factor) for x in names}
    model = previous["error_model"]
    scaled["error_model"] = model.assign_attrs(scale=model.attrs["scale"] * factor)
    return reuse._replace(previous=previous.assign(scaled))

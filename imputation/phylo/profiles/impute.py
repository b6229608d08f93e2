"""Allele distances that are corrected for missing loci."""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr

from ...errors import InputError
from ...execution import SERIAL, Runner
from ...kernels.jit import kernel
from ...profile_schema import ProfilesLike, as_profiles
from ...schema import PAIR, MissingReason, get_flag_attributes
from ...update import FIT_SETTINGS
from ..distances.changes import get_previous_distances
from ..distances.components import find_components, join_components
from .calls import CallMap, Calls
from .counts import count_matches, count_row_matches, count_shared_loci
from .draws import sample_alleles
from .quantiles import compute_quantiles
from .saved_genealogy import encode_genealogy
from .update import compare_profiles, update_draws

UNITS = "allele differences"
_MISSING, _NO_SHARED_LOCUS = int(MissingReason.MISSING), int(MissingReason.TOO_FEW_SITES)
_ERROR_PER_WIDTH = np.sqrt(2 / np.pi) / (2 * 1.96)  # of a normal variable and its 95% interval


def impute_profiles(
    profiles: ProfilesLike,
    *,
    previous: xr.Dataset | xr.DataTree | None = None,
    seed: int = 0,
    join_groups: bool = False,
    runner: Runner = SERIAL,
) -> xr.Dataset:
    """Estimate the number of loci at which each pair of isolates differs, had none been missing.

    Missing alleles are sampled along a genealogy of the isolates, assuming that whether a call is
    missing does not depend on its allele. Time is O(isolates² x loci).

    Parameters
    ----------
    profiles
        From ``read_profiles``, or a table with a row for each isolate and a column for each locus.
        NaN, zero, a negative number and codes such as ``LNF`` are missing calls.
    previous
        An earlier result, or its store. New isolates and those with a changed call are placed in
        its genealogy. Only they and the isolates that they affect are ``redrawn``, and other pairs
        keep their values. Other loci or settings cause a full fit. The attribute ``update`` records
        the changes.
    seed
        The random seed.
    join_groups
        Also impute between groups of isolates that share no called locus.
    runner
        Executes the chains and blocks of pairs. The result does not depend on it.

    Returns
    -------
    xarray.Dataset
        The variables of ``impute_distances``. A pair with every locus called has its Hamming
        distance. Any other is ``imputed``: ``distance`` is its posterior median, never below its
        observed differences, and ``lower`` to ``upper`` its 95% interval. ``coverage`` is the
        fraction of loci that each isolate has. Loci that no isolate has are left out. The variables
        on ``locus``, ``draw`` and ``change`` hold the draws, for ``compute_clusters``, and
        others hold the calls and the genealogy, for ``previous``.

    Examples
    --------
    >>> import pandas as pd
    >>> calls = {"a": [1, 1, 1, 1], "b": [1, 2, 2, 2], "c": ["LNF", 2, 2, 2]}
    >>> result = impute_profiles(pd.DataFrame(calls).T)
    >>> result["distance"].values[0], result["imputed"].values[0]
    (array([0., 3., 3.]), array([False, False,  True]))
    """
    labelled = as_profiles(profiles)
    is_used = np.asarray(labelled.values.any(axis=0))
    if not is_used.any():
        raise InputError("the profiles have no call: every allele is missing")
    calls, taxa = Calls.from_profiles(labelled, is_used), labelled["taxon"].values
    alleles, locus_count = calls.alleles, len(calls.loci)
    shared = count_shared_loci(alleles, runner)
    labels = _find_groups(shared)
    is_isolated = (np.bincount(labels)[labels] == 1) & (len(labels) > 1)
    if is_isolated.all():
        raise InputError(f"no two of the {len(labels):,} isolates have a call at the same locus")

    settings: dict[str, object] = {"seed": seed, "join_groups": join_groups}
    attrs = {"method": "auto", "replicates": 1, **settings, FIT_SETTINGS: settings}
    fit: Callable[..., tuple[xr.Dataset, np.ndarray, np.ndarray]] = _fit_quantiles
    if previous is not None:
        saved = get_previous_distances(previous)
        update, mapping = compare_profiles(saved, calls, settings)
        attrs["update"] = update.to_attribute()
        if mapping is not None and "genealogy_parent" in saved and not alleles.all():
            fit = partial(_update_quantiles, saved, mapping)
    variables, quantiles, differences = fit(alleles, shared, seed, runner)
    result = calls.to_dataset().assign(variables)
    coverage = shared.diagonal() / locus_count
    imputed, reason = np.empty(shared.shape, bool), np.empty(shared.shape, np.int8)
    width = _clip_quantiles(quantiles, differences, shared, labels, locus_count, imputed, reason)
    # Each matrix is freed before the next is allocated, to lower peak memory.
    del differences, shared
    # The bounds are integers, so float32 holds them exactly.
    lower, upper = (np.where(imputed, quantiles[k], np.float32(np.nan)) for k in (0, 2))
    median = quantiles[1].copy()
    del quantiles
    distance = median.astype(float)
    del median
    if labels.any():
        distance[labels[:, None] != labels] = np.nan
    matrices = {"lower": lower, "distance": distance, "upper": upper, "imputed": imputed}

    result.attrs = attrs | {"units": UNITS, "empty_loci": int((~is_used).sum())}
    if imputed_count := np.count_nonzero(imputed):
        result.attrs["estimated_error"] = float(_ERROR_PER_WIDTH * width / imputed_count)
    if join_groups and labels.any():
        matrices["distance"] = join_components(distance, np.zeros(distance.shape))
        matrices["imputed"] = reason > 0
    reasons = PAIR, reason, get_flag_attributes(MissingReason)
    result = result.assign_coords(taxon=taxa, taxon_b=taxa, reason=reasons)
    return result.assign({name: (PAIR, values) for name, values in matrices.items()}).assign(
        group=("taxon", labels),
        unplaced=("taxon", is_isolated),
        uncompared_group=("taxon", np.zeros(len(taxa), int)),
        coverage=("taxon", coverage),
        hidden=("trial", np.empty(0)),
        recovered=("trial", np.empty(0)),
    )


def _fit_quantiles(
    alleles: np.ndarray, shared: np.ndarray, seed: int, runner: Runner
) -> tuple[xr.Dataset, np.ndarray, np.ndarray]:
    """Return the variables of the draws, each pair's quantiles, and its observed differences."""
    differences = shared - count_matches("observed distances", alleles, runner)
    if alleles.all():  # The quantiles are later clipped to the differences.
        return xr.Dataset(), np.zeros((3, *shared.shape), np.uint16), differences
    taxa = np.arange(len(alleles))
    tree, draws = sample_alleles(alleles, *_order_isolates(taxa, differences, shared), seed, runner)
    variables = encode_genealogy(tree).assign(draws.to_dataset())
    return variables, compute_quantiles(draws, taxa, runner), differences


def _update_quantiles(
    previous: xr.Dataset,
    mapping: CallMap,
    alleles: np.ndarray,
    shared: np.ndarray,
    seed: int,
    runner: Runner,
) -> tuple[xr.Dataset, np.ndarray, np.ndarray]:
    """As ``_fit_quantiles``. A reused pair has its lower bound in place of its differences."""
    new = np.setdiff1d(np.arange(len(alleles)), mapping.taxa)
    new_differences = shared[new] - count_row_matches("new isolates", alleles, new, runner)
    insertions = _order_isolates(new, new_differences, shared)
    tree, draws, is_drawn = update_draws(previous, mapping, alleles, insertions, seed, runner)
    quantiles = compute_quantiles(draws, rows := np.flatnonzero(is_drawn), runner)

    old = np.flatnonzero((mapping.taxa >= 0) & ~is_drawn[mapping.taxa])
    sources, targets = np.ix_(old, old), np.ix_(mapping.taxa[old], mapping.taxa[old])
    for name, matrix in (
        ("distance", quantiles[1]),
        ("lower", quantiles[0]),
        ("upper", quantiles[2]),
    ):
        values = previous[name].values[sources]
        # An observed pair has no bounds, and a pair between groups is not used.
        np.copyto(values, quantiles[1][targets], where=np.isnan(values))
        matrix[targets] = values.clip(0, alleles.shape[1], out=values)
    differences = quantiles[0].copy()
    block = shared[rows] - count_row_matches("observed distances", alleles, rows, runner)
    differences[rows], differences[:, rows] = block, block.T
    variables = encode_genealogy(tree).assign(draws.to_dataset())
    return variables.assign(redrawn=("taxon", is_drawn)), quantiles, differences


def _find_groups(shared: np.ndarray) -> np.ndarray:
    if shared.all(axis=1).any():
        return np.zeros(len(shared), int)
    is_linked = (shared > 0) | np.eye(len(shared), dtype=bool)
    return find_components(np.where(is_linked, np.float32(0), np.float32(np.nan)))


def _order_isolates(
    isolates: np.ndarray, differences: np.ndarray, shared: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``isolates`` from the most complete, and each one's nearest earlier isolate.

    ``differences`` has a row for each of ``isolates``. All other isolates are earlier.
    """
    rows = np.argsort(-shared.diagonal()[isolates].astype(int), kind="stable")
    order = np.r_[np.setdiff1d(np.arange(len(shared)), isolates), isolates[rows]]
    neighbours = np.full(len(order), order[0])
    for rank, row in enumerate(rows, len(order) - len(rows)):
        earlier, isolate = order[: max(rank, 1)], isolates[row]
        fractions = (differences[row, earlier] + 1.0) / (shared[isolate, earlier] + 1.0)
        neighbours[isolate] = earlier[fractions.argmin()]
    return isolates[rows], neighbours


@kernel
def _clip_quantiles(
    quantiles: np.ndarray,
    differences: np.ndarray,
    shared: np.ndarray,
    labels: np.ndarray,
    locus_count: int,
    imputed: np.ndarray,
    reason: np.ndarray,
) -> int:
    """Clip ``quantiles`` to what the calls allow, and fill ``imputed`` and ``reason``.

    Return the total width of the imputed pairs' intervals.
    """
    width = np.int64(0)
    for i in range(len(shared)):
        for j in range(len(shared)):
            uncalled = locus_count - shared[i, j] if i != j else 0
            low, high = differences[i, j], differences[i, j] + uncalled
            for k in range(3):
                quantiles[k, i, j] = min(max(quantiles[k, i, j], low), high)
            imputed[i, j] = labels[i] == labels[j] and uncalled > 0
            reason[i, j] = (
                _NO_SHARED_LOCUS if uncalled == locus_count else _MISSING * (uncalled > 0)
            )
            width += imputed[i, j] * (np.int64(quantiles[2, i, j]) - np.int64(quantiles[0, i, j]))
    return int(width)

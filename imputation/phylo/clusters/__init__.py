"""Single-linkage clusters of a distance result, with the probability of each assignment."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from ...adapters import make_type_error
from ...errors import InputError
from ...execution import SERIAL, Runner
from ...pair_schema import is_pair_dataset
from ..profiles.draws import AlleleDraws
from .censoring import find_censored_taxa, is_within_bound
from .consensus import append_previous_draws, minimise_pair_loss
from .forests import join_partitions
from .history import ClusterHistory, read_history
from .near_pairs import list_intervals
from .sampling import get_intervals, sample_partitions

CLUSTER_DIMS = ("threshold", "taxon")
MAX_THRESHOLDS = 100
_TOLERANCE = 1e-9  # relative, for a distance that is the threshold but for rounding
MIN_RELATIVE_COVERAGE = 0.5  # of the median; a sparser isolate could link unrelated clusters


def compute_clusters(
    result: xr.Dataset,
    thresholds: float | Iterable[float],
    *,
    previous: xr.Dataset | xr.DataTree | ClusterHistory | None = None,
    seed: int = 0,
    runner: Runner = SERIAL,
) -> xr.Dataset:
    """Find the single-linkage clusters that the complete data would most probably give.

    Two taxa are linked if their distance is at most the threshold. The imputed distances are
    sampled, and the partition minimises the expected number of wrongly joined or split pairs.

    Parameters
    ----------
    result
        From ``impute_distances``, ``impute_alignment``, ``impute_gene_trees`` or
        ``impute_profiles``; or a sharded result, which takes O(taxa + pairs) memory.
    thresholds
        In the units of the distances. For an alignment, one of 1 or more counts substitutions.
    previous
        An earlier result of this function, or a store. Each of its clusters passes its name to the
        cluster with most of its members. In a merge, the name with most members survives, or in a
        tie the lower one. Other clusters get names that no earlier run had at that threshold.
    seed
        The random seed. A result of ``impute_profiles`` has its own draws.
    runner
        The executor of the tasks that compute a sharded alignment's distances.

    Returns
    -------
    xarray.Dataset
        On ``(threshold, taxon)``: ``cluster``, numbered from 1 by decreasing size and then by first
        name; its ``size``; and ``probability``, the fraction of draws in which the taxon's reported
        and drawn clusters share more than half of the members of each. A taxon with no
        distance, or an isolate with under half the median coverage, is unassigned: 0, 0 and NaN.
        A taxon whose pairs are all too far is a singleton at thresholds up to the cutoff.
        With ``previous``, ``previous_cluster`` is each taxon's earlier cluster or 0, and the
        attribute ``history`` has the merges, splits and removals of all runs, under ``events``.

    Examples
    --------
    >>> from gapmend.imputation import impute_distances
    >>> clusters = compute_clusters(impute_distances([[0, 9, 9], [9, 0, 2], [9, 2, 0]]), [2])
    >>> clusters["cluster"].values, clusters["probability"].values
    (array([[2, 1, 1]]), array([[1., 1., 1.]]))
    >>> merged = impute_distances([[0, 2, 4], [2, 0, 2], [4, 2, 0]])
    >>> events = compute_clusters(merged, [2], previous=clusters).attrs["history"]["events"]
    >>> events["event"], events["cluster"], events["successor"]
    (['merged'], [2], [1])
    """
    is_sharded = is_pair_dataset(result) and "tree_parent" in result
    if not (
        is_sharded or (isinstance(result, xr.Dataset) and {"distance", "imputed"} <= set(result))
    ):
        raise make_type_error(result, "the Dataset of impute_distances or a similar function")
    values, taxa = check_thresholds(thresholds), result.indexes["taxon"]
    history = read_history(previous)
    is_assigned, limits = (
        _find_assignable_taxa(result),
        _convert_counts(result, values) * (1 + _TOLERANCE),
    )
    if is_sharded:
        intervals = list_intervals(result, is_assigned, np.sort(limits), runner)
    else:
        intervals = get_intervals(result, is_assigned)
    allele_draws = AlleleDraws.from_dataset(result) if "change_locus" in result else None
    is_censored = find_censored_taxa(result, is_sharded)
    labels, rows, events = np.arange(len(taxa)), [], []
    for value, threshold in zip(values, limits, strict=True):
        draws = sample_partitions(intervals, allele_draws, threshold, seed)
        previous_names = history.get_names(value, taxa)
        partition = minimise_pair_loss(append_previous_draws(draws, previous_names))
        # Clusters are nested, as those of any one draw are.
        labels = join_partitions(np.array([labels, partition]))
        has_cluster = is_assigned | (is_censored & is_within_bound(threshold, intervals.bounds[-1]))
        sizes = np.bincount(labels)[labels] * has_cluster
        probability = np.where(has_cluster, _count_agreement(labels, draws), np.nan)
        names = _rank_clusters(labels, sizes, taxa.values)
        if previous is not None:
            names, new_events = history.rename_clusters(value, taxa, names)
            events.append(new_events)
        rows.append((names, sizes, probability, previous_names))
    keys = ["cluster", "size", "probability", *["previous_cluster"] * (previous is not None)]
    columns = zip(keys, zip(*rows, strict=True), strict=False)
    variables = {name: (CLUSTER_DIMS, np.array(column)) for name, column in columns}
    has_intervals = is_sharded or "lower" in result or not intervals.imputed.any()
    attrs: dict[str, object] = {"has_intervals": has_intervals}
    if previous is not None:
        attrs["history"] = history.to_attribute(values, events)
    attrs["counts_substitutions"] = "site" in result.dims and bool(values.max() >= 1)
    return xr.Dataset(variables, {"threshold": values, "taxon": result["taxon"].values}, attrs)


def check_thresholds(thresholds: float | Iterable[float]) -> np.ndarray:
    """Return the distinct thresholds in increasing order."""
    try:
        is_text = isinstance(thresholds, str)
        items = [*thresholds] if isinstance(thresholds, Iterable) and not is_text else [thresholds]
        values = np.unique(np.array(items, np.float64))
    except (TypeError, ValueError):
        raise InputError(f"cluster thresholds must be numbers; got {thresholds!r}") from None
    if not 0 < len(values) <= MAX_THRESHOLDS:
        raise InputError(f"expected 1 to {MAX_THRESHOLDS} cluster thresholds; got {len(values)}")
    if len(invalid := values[~(np.isfinite(values) & (values >= 0))]):
        raise InputError(f"cluster thresholds must be finite and at least 0; got {invalid[0]:g}")
    return values


def _find_assignable_taxa(result: xr.Dataset) -> np.ndarray:
    is_assigned = np.ones(result.sizes["taxon"], bool)
    if "unplaced" in result:
        is_assigned &= ~result["unplaced"].values
    if "locus" in result.dims:
        coverage = result["coverage"].values
        is_assigned &= coverage >= MIN_RELATIVE_COVERAGE * np.median(coverage)
    return is_assigned


def _convert_counts(result: xr.Dataset, thresholds: np.ndarray) -> np.ndarray:
    """Convert an alignment's substitution counts to distances, which round to at most them."""
    if "site" not in result.dims:
        return thresholds
    site_count = result.sizes["site"]
    if not result.attrs.get("constant_sites_estimated"):
        site_count += sum(result.attrs.get("constant_sites", ()))
    return np.where(thresholds >= 1, (np.floor(thresholds) + 0.5) / site_count, thresholds)


def _count_agreement(labels: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return the fraction of draws in which each taxon's two clusters are a mutual majority."""
    sizes, counts = np.bincount(labels)[labels], np.zeros(len(labels))
    for drawn in draws:
        cells = pd.factorize(labels * len(labels) + drawn)[0]
        counts += 2 * np.bincount(cells)[cells] > np.maximum(sizes, np.bincount(drawn)[drawn])
    return counts / len(draws)


def _rank_clusters(labels: np.ndarray, sizes: np.ndarray, taxa: np.ndarray) -> np.ndarray:
    order = np.lexsort((np.asarray(taxa, str), -sizes))
    names = np.empty(len(labels), int)
    names[order] = pd.factorize(labels[order])[0] + 1
    return names * (sizes > 0)

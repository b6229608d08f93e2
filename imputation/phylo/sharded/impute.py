"""Imputation of a large or sparse matrix, in rounds over shifting regions of its tree."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import xarray as xr

from ...errors import InputError
from ...execution import SERIAL, Runner, declare_rounds, limit_blas_threads
from ...pair_schema import PAIR_VARIABLES, PairsLike, as_pairs
from ...schema import MissingReason
from ..distances.auto.method import has_integer_values
from ..distances.changes import Reuse, plan_update
from ..distances.graph import PairGraph, Pairs, build_graph, find_spanning_pairs, sample_pairs
from .calibration import calibrate_intervals, estimate_error, sample_holdout
from .completion import CompletionSettings
from .estimator import PairEstimator, find_observed_depths
from .forest import Forest
from .joining import join_trees
from .lengths import fit_lengths, label_identical_nodes
from .refinement import RefinedForest, Round, refine_forest
from .residuals import Patches, predict_residuals
from .selection import Selection, detect_selection, has_cutoff
from .start_tree import build_start_forest
from .update import SELECTED_UPDATE_SCHEDULE, UPDATE_SCHEDULE, reuse_calibration, update_forest

# Each round's minimum region size, iterations of ``auto`` and stability draws. The sizes differ by
# a factor of 2, so that a boundary of one round is inside a region of the next.
_SCHEDULE = ((96, 0, 0), (192, 1, 0), (384, 4, 20))
# A neighbour list has few pairs across a large region, and a long move needs several rounds.
_SELECTED_SCHEDULE = ((256, 0, 0), (128, 1, 0), (256, 2, 0), (128, 2, 20))
# With this fraction of the nearest pairs observed, ``auto`` adds more noise than it removes.
_MIN_COMPLETE_FRACTION = 0.95
_MIN_BOUNDED_FRACTION = 0.8  # With this fraction, a missing pair is beyond the listed neighbours.


def impute_pairs(
    pairs: PairsLike,
    *,
    seed: int = 0,
    join_groups: bool = False,
    previous: xr.Dataset | xr.DataTree | None = None,
    runner: Runner = SERIAL,
) -> xr.Dataset:
    """Build the tree of a large or sparse matrix, from which any missing distance is computed.

    Time and memory are proportional to the taxa and the observed pairs.

    Parameters
    ----------
    pairs
        The result of ``read_pairs``; a DataFrame of two taxon columns and a distance column; a
        SciPy sparse matrix, whose stored entries are the observed ones; or a dense matrix.
    seed, join_groups
        As for ``impute_distances``.
    previous
        An earlier result, or its store. Added and changed taxa are placed in its tree, and only
        their neighbourhoods are refined. The attribute ``update`` says what changed.
    runner
        Executes the neighbourhoods. The result does not depend on it.

    Returns
    -------
    xarray.Dataset
        The observed pairs and the tree, for ``get_distances``, ``build_tree``, ``branch_stability``
        and ``compute_clusters``. ``group``, ``unplaced``, ``uncompared_group``, ``hidden``,
        ``recovered`` and the attribute ``estimated_error`` are as for ``impute_distances``.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame([["a", "b", 2], ["b", "c", 6], ["d", "e", 1]])
    >>> impute_pairs(table)["group"].values
    array([0, 0, 0, 1, 1])
    """
    observed = as_pairs(pairs)
    settings = {"method": "auto", "seed": seed, "replicates": 1, "join_groups": join_groups}
    reuse, attrs = plan_update(observed, settings | {"path": "sharded"}, previous)
    return fit_pairs(observed, seed, join_groups, runner, reuse).assign_attrs(attrs)


def fit_pairs(
    observed: xr.Dataset, seed: int, join_groups: bool, runner: Runner, reuse: Reuse | None = None
) -> xr.Dataset:
    """Run ``impute_pairs`` on a result of ``as_pairs``."""
    result = observed.copy()
    taxon_count = result.sizes["taxon"]
    listed = Pairs(*(result[name].values for name in PAIR_VARIABLES[:3]))
    spanning, lowest = find_spanning_pairs(listed, taxon_count)
    if not len(spanning):
        raise InputError(f"matrix has {taxon_count:,} taxa but no observed distance between them")
    group = np.argsort(np.argsort(-np.bincount(lowest), kind="stable"))[lowest]
    sizes = np.bincount(group)
    result = result.assign(group=("taxon", group), unplaced=("taxon", sizes[group] == 1))
    result.attrs |= {"method": "auto", "seed": seed, "replicates": 1, "join_groups": join_groups}
    with limit_blas_threads():
        if reuse:
            return _update_groups(result, listed, spanning, reuse.select_groups(group), runner)
        return _impute_groups(result, listed, spanning, runner)


def _impute_groups(
    result: xr.Dataset, listed: Pairs, spanning: np.ndarray, runner: Runner
) -> xr.Dataset:
    group, seed = result["group"].values, result.attrs["seed"]
    rng = np.random.default_rng([seed, 0])
    is_complete = not _compute_missing_fraction(listed, group)
    held_out = spanning[:0] if is_complete else sample_holdout(listed, spanning, rng)
    graph = build_graph(*listed.mask_pairs(held_out), len(group))
    is_cutoff = has_cutoff(result, graph, listed.select_pairs(held_out), rng)
    sample = sample_pairs(graph, listed.select_pairs(spanning), rng)
    [start] = runner.map("start tree", partial(_build_start_arrays, sample), [len(group)])
    forest = Forest.from_parents(*start)
    selection = detect_selection(forest, graph, group, rng)
    schedule = _SELECTED_SCHEDULE if selection.neighbour_count else _SCHEDULE
    *rounds, last_round = planned = _plan_rounds(result, schedule, selection, is_cutoff)
    costs = [0.5 + x.completion.iteration_count + x.draw_count / 20 for x in planned]
    declare_rounds([*(("neighbourhoods", x) for x in costs), ("branch lengths", 0.2)])
    for settings in rounds:
        forest = (earlier := refine_forest(forest, graph, settings, runner)).forest
    # The last round has every pair, so the holdout is scored on the round before it.
    del graph
    graph = build_graph(*listed, len(group))
    final = refine_forest(forest, graph, last_round, runner)

    holdout, radii = listed.select_pairs(held_out), selection.compute_radii(graph)
    task = partial(_fit_forest, graph, sample, holdout, (forest, final.forest))
    predicted, lengths = runner.map("branch lengths", task, [0, 1])
    is_sampled = np.zeros(len(held_out), bool)
    if not is_cutoff:
        is_sampled = selection.find_sampled_pairs(forest, holdout, radii)
    attrs = _describe_pairs(listed, sample, group)
    variables = calibrate_intervals(holdout, predicted, is_sampled, earlier, final, attrs)
    result = _add_forest(result.assign(variables), final, lengths, graph)
    return _add_error(result, graph, selection, radii, is_cutoff, rng)


def _update_groups(
    result: xr.Dataset, listed: Pairs, spanning: np.ndarray, reuse: Reuse, runner: Runner
) -> xr.Dataset:
    """The pattern of the missing pairs and the error model are those of the previous result."""
    group, previous = result["group"].values, reuse.previous
    rng, graph = np.random.default_rng([result.attrs["seed"], 0]), build_graph(*listed, len(group))
    selection = Selection(*previous["neighbour_radius"].attrs["selection"])
    is_cutoff = previous["max_observed"].attrs["is_cutoff"]
    schedule = SELECTED_UPDATE_SCHEDULE if selection.neighbour_count else UPDATE_SCHEDULE
    rounds = _plan_rounds(result, schedule, selection, is_cutoff)
    final = update_forest(reuse, graph, group, rounds, runner)

    variables, lengths = reuse_calibration(reuse, final), final.forest.length
    if final.region_count:
        # Complete pairs had no holdout. The tree has seen this one, but so dense a matrix does
        # not depend on it.
        is_calibrated = previous.sizes["trial"] or not _compute_missing_fraction(listed, group)
        held_out = spanning[:0] if is_calibrated else sample_holdout(listed, spanning, rng)
        holdout = listed.select_pairs(held_out)
        sample = sample_pairs(graph, listed.select_pairs(spanning), rng)
        task = partial(_fit_forest, graph, sample, holdout, (final.forest,) * 2)
        *predicted, lengths = runner.map("branch lengths", task, [1] if is_calibrated else [0, 1])
        attrs = _describe_pairs(listed, sample, group)
        if is_calibrated:
            variables["error_model"][2].update(attrs | {"scale": previous["error_model"].scale})
        else:
            is_sampled = np.zeros(len(held_out), bool)
            variables = calibrate_intervals(holdout, predicted[0], is_sampled, final, final, attrs)
    result = _add_forest(result.assign(variables), final, lengths, graph)
    return _add_error(result, graph, selection, selection.compute_radii(graph), is_cutoff, rng)


def _plan_rounds(
    result: xr.Dataset,
    schedule: Iterable[tuple[int, int, int]],
    selection: Selection,
    is_cutoff: bool,
) -> list[Round]:
    is_limited = is_cutoff and "is_query" not in result
    limit = np.nanmax(result["pair_distance"].values) if is_limited else np.inf
    uses_auto = selection.near_fraction < _MIN_COMPLETE_FRACTION
    is_selected, seed = selection.neighbour_count > 0, result.attrs["seed"]
    return [
        Round(size, CompletionSettings(iterations * uses_auto, limit, is_selected), draws, seed)
        for size, iterations, draws in schedule
    ]


def _compute_missing_fraction(listed: Pairs, group: np.ndarray) -> float:
    sizes = np.bincount(group)
    return 1 - 2 * np.count_nonzero(~np.isnan(listed.distance)) / float(sizes @ (sizes - 1))


def _describe_pairs(listed: Pairs, sample: Pairs, group: np.ndarray) -> dict[str, float]:
    return {
        "scale": float(sample.distance.mean() or 1),
        "is_integer": has_integer_values(listed.distance),
        "missing_fraction": _compute_missing_fraction(listed, group),
    }


def _add_error(
    result: xr.Dataset,
    graph: PairGraph,
    selection: Selection,
    radii: np.ndarray,
    is_cutoff: bool,
    rng: np.random.Generator,
) -> xr.Dataset:
    is_bound = selection.near_fraction >= _MIN_BOUNDED_FRACTION
    result["neighbour_radius"] = "taxon", radii, {"is_bound": is_bound, "selection": [*selection]}
    result["max_observed"].attrs["is_cutoff"] = is_cutoff
    sizes = np.bincount(result["group"].values)
    if len(graph.values) < sizes @ (sizes - 1):
        result.attrs["estimated_error"] = estimate_error(PairEstimator(result, graph=graph), rng)
    return result


def _add_forest(
    result: xr.Dataset, refined: RefinedForest, lengths: np.ndarray, graph: PairGraph
) -> xr.Dataset:
    forest, stability = Forest.from_parents(refined.forest.parent, lengths), refined.stability
    if result.attrs["join_groups"] and result["group"].any():
        is_too_far = result.attrs["unlisted_reason"] == MissingReason.TOO_FAR
        min_distance = max(result.attrs.get("cutoff", 0), graph.values.max()) * is_too_far
        forest, sources = join_trees(forest, result.sizes["taxon"], min_distance)
        # A branch that exists only by assumption has a stability of 0.
        stability = np.nan_to_num(np.where(sources >= 0, stability[sources], 0))
        stability[(forest.size == 1) | (forest.level <= 1)] = np.nan
    observed_depth, max_observed = find_observed_depths(forest, graph)
    return result.assign(
        tree_parent=("tree_node", forest.parent),
        tree_length=("tree_node", forest.length),
        tree_stability=("tree_node", stability),
        tree_observed_depth=("tree_node", observed_depth),
        max_observed=("taxon", max_observed),
        shift=("taxon", refined.shift),
        uncompared_group=("taxon", refined.uncompared_group),
    ).assign_attrs(neighbourhood_count=refined.region_count)


def _build_start_arrays(sample: Pairs, taxon_count: int) -> np.ndarray:
    forest = build_start_forest(sample, taxon_count)
    return np.array([forest.parent, forest.length])


def _fit_forest(
    graph: PairGraph, sample: Pairs, holdout: Pairs, forests: tuple[Forest, Forest], key: int
) -> np.ndarray:
    """Task 0 returns the holdout's predictions, and task 1 the final branch lengths."""
    taxon_count = len(graph.offsets) - 1
    labels = label_identical_nodes(forests[key], sample, taxon_count)
    forest = fit_lengths(forests[key], sample, labels)
    if key:
        return forest.length
    patches = Patches.from_forest(forest, taxon_count)
    return predict_residuals(forest, graph, patches, holdout.first, holdout.second, True)[1:]

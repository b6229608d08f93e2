"""``auto`` on one connected component: the main run, and the holdout runs that calibrate it."""

from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from ....execution import Runner, report_progress
from ....schema import MissingReason
from ...trees.insertion import insert_taxa
from ...trees.search import BmeSearch
from ..components import iter_slices
from .group_model import GroupModel
from .holdout import Holdout, sample_group_holdout, sample_row_holdout
from .initialisation import compute_initial_estimate, find_censored_pairs
from .quantile_network import get_trained_weights
from .refinement import RefinementState
from .uncompared import find_grouped_pairs, find_linked_groups, find_uncompared_groups
from .warm_start import WarmStart


class PairKind(IntEnum):
    ORDINARY = 0
    CENSORED = 1  # right-censored: too far to measure
    UNRESOLVED = 2  # between related taxa of an uncompared group


_PRIOR_COUNT = 100  # the weight of the uncalibrated intervals, in holdout pairs
# A clade's pairs share one stem, and pairs censored in a holdout are all below the real limit.
_MAX_EFFECTIVE_COUNT = {PairKind.ORDINARY: np.inf, PairKind.UNRESOLVED: 30, PairKind.CENSORED: 0}
# With an uninformative holdout, intervals allow for real data differing from the simulations.
_PRIOR_SCALE = {PairKind.ORDINARY: 1.0, PairKind.UNRESOLVED: 1.15, PairKind.CENSORED: 1.15}
# The mean absolute error divided by the width of the uncalibrated 95% interval.
_PRIOR_ERROR_RATIO = {PairKind.ORDINARY: 0.2, PairKind.UNRESOLVED: 0.2, PairKind.CENSORED: 0.23}
_GROUP_RUN_COUNT = 3
_WARM_ITERATION_COUNT = 2  # that a previous result replaces
_MIN_UNRESOLVED_FRACTION = 0.5  # of the missing pairs; fewer do not justify the group runs


class AutoResult(NamedTuple):
    quantiles: np.ndarray  # 2.5, 50 and 97.5% for each missing pair below the diagonal
    error_sum: float  # the expected absolute error, summed over those pairs
    holdout: np.ndarray  # rows of each newly masked pair's kind, distance and three quantiles
    uncompared_group: np.ndarray  # for each taxon; 0 for none
    adjacency: np.ndarray  # of the last iteration's tree; -1 if there was none


def impute_component(
    observed: np.ndarray,
    reason: np.ndarray,
    limit: float,
    cutoff: float,
    run_count: int,
    seed: int,
    runner: Runner,
    is_initial: bool,
    start: WarmStart | None = None,
) -> AutoResult:
    """Impute a connected matrix, and calibrate the result on ``run_count`` holdouts.

    The networks were trained with censoring at ``limit``, the maximum observed distance. So the
    ``cutoff`` of ``TOO_FAR`` pairs, which may be higher, is applied after imputation.
    ``is_initial`` is as for ``impute_matrix``. With ``start``, only its targets are imputed,
    and its holdout is reused.
    """
    is_observed = ~np.isnan(observed)
    scale = observed.sum(where=is_observed) / (np.count_nonzero(is_observed) - len(observed))
    scaled, scaled_limit = (observed / scale).astype(np.float32), float(np.float32(limit / scale))
    is_censored = find_censored_pairs(scaled, reason, scaled_limit)
    missing_mask = target_mask = np.tril(~is_observed)
    holdout, scaled_start = np.empty((5, 0)), None
    if start:
        holdout, target_mask = start.holdout / np.c_[[1, *[scale] * 4]], np.tril(start.is_target)
        scaled_start = start._replace(quantiles=(start.quantiles / scale).astype(np.float32))
        run_count = run_count if target_mask.any() and not holdout.size else 0
    task = partial(_run_task, scaled, is_censored, scaled_limit, seed, is_initial, scaled_start)
    main, *runs = runner.map("auto", task, range(1 + run_count))
    group, adjacency, rows = np.split(main, [len(observed), 7 * len(observed) - 6])
    group, adjacency, rows = group.astype(int), adjacency.astype(int), rows.reshape(4, -1)
    kinds, quantiles, reused_count = rows[0], rows[1:].copy(), holdout.shape[1]
    is_target = target_mask[missing_mask]
    unresolved_count = np.count_nonzero(kinds[is_target] == PairKind.UNRESOLVED)
    if PairKind.UNRESOLVED not in holdout[0] and unresolved_count >= max(
        _MIN_UNRESOLVED_FRACTION * np.count_nonzero(is_target), 1
    ):
        imputed = scaled.copy()
        imputed[missing_mask] = imputed.T[missing_mask] = quantiles[1]
        rng, pair_counts = np.random.default_rng([seed, 0]), np.bincount(group)[1:] ** 2
        labels = rng.choice(len(pair_counts), _GROUP_RUN_COUNT, p=pair_counts / pair_counts.sum())
        holdouts = [
            sample_group_holdout(scaled, is_censored, imputed, group == label + 1, rng)
            for label in labels
        ]
        del imputed  # to lower peak memory
        group_task = partial(_run_holdout, holdouts, _count_iterations(observed, is_initial))
        runs += runner.map("groups", group_task, range(len(holdouts)))

    holdout, error_sum = np.hstack([holdout, *runs]), 0.0
    present_kinds = [kind for kind in PairKind if (kinds == kind).any()]
    for kind in present_kinds:
        is_selected = (kinds == kind) & is_target
        interval_scale, error_ratio = fit_calibration(holdout[1:, holdout[0] == kind], kind)
        selected = quantiles[:, is_selected]
        error_sum += scale * error_ratio * (selected[2] - selected[0]).sum(dtype=float)
        quantiles[:, is_selected] = widen_intervals(selected, interval_scale)
    quantiles = round_quantiles(quantiles * scale, scale, has_integer_values(observed))
    if start:
        is_retained = missing_mask & ~target_mask
        quantiles[:, ~is_target] = start.quantiles[:, is_retained]
        error_sum += start.mean_error * np.count_nonzero(is_retained)
        group = group if is_target.any() else start.uncompared_group
    is_bounded, is_too_far = kinds == PairKind.CENSORED, reason == MissingReason.TOO_FAR
    has_cutoff = is_too_far[missing_mask] & (is_bounded | (quantiles[0] >= limit))
    quantiles = np.maximum(quantiles, np.where(has_cutoff, cutoff, is_bounded * limit))
    holdout = holdout[:, reused_count:]
    holdout = holdout[:, np.isin(holdout[0], present_kinds)] * np.c_[[1, *[scale] * 4]]
    return AutoResult(quantiles, float(error_sum), holdout, group, adjacency.reshape(-1, 3))


def has_integer_values(values: np.ndarray) -> bool:
    """NaN is ignored."""
    flat = values.ravel()
    return not any((flat[x] % 1 > 0).any() for x in iter_slices(len(flat), 2**16))


def round_quantiles(quantiles: np.ndarray, scale: float, is_integer: bool) -> np.ndarray:
    """``scale`` is the mean distance. Counts get integer interval endpoints."""
    digits = 8 - int(np.log10(scale) // 1)  # Further digits would be float32 rounding error.
    lower, median, upper = quantiles = quantiles.round(digits)
    if is_integer:
        lower[:], upper[:] = np.minimum(lower.round(), median), np.maximum(upper.round(), median)
    return quantiles


def fit_calibration(holdout: np.ndarray, kind: PairKind) -> tuple[float, float]:
    """Return the interval scale for 95% holdout coverage, and the error per unscaled width.

    Errors are assumed proportional to widths, so the holdout may differ in difficulty.
    """
    expected, lower, median, upper = holdout
    scale, error_ratio = _PRIOR_SCALE[kind], _PRIOR_ERROR_RATIO[kind]
    if count := min(len(expected), _MAX_EFFECTIVE_COUNT[kind]):
        errors, weight = np.abs(expected - median), count / (count + _PRIOR_COUNT)
        half_widths = np.where(expected < median, median - lower, upper - median)
        observed_scale = np.clip(np.quantile(errors / (half_widths + 1e-9), 0.95), 0.25, 10)
        scale *= (observed_scale / scale) ** weight
        error_ratio += weight * (errors.sum() / ((upper - lower).sum() + 1e-9) - error_ratio)
    return float(scale), float(error_ratio)


def widen_intervals(quantiles: np.ndarray, interval_scale: float) -> np.ndarray:
    return quantiles[1] + interval_scale * (quantiles - quantiles[1])


def _run_task(
    observed: np.ndarray,
    is_censored: np.ndarray,
    limit: float,
    seed: int,
    is_initial: bool,
    start: WarmStart | None,
    key: int,
) -> np.ndarray:
    """Task 0 is the main run. It returns the groups, the tree, and the kinds and quantiles."""
    iteration_count = _count_iterations(observed, is_initial)
    if key:
        rng = np.random.default_rng([seed, key])
        # With 2 iterations instead, the intervals' coverage is 1.5 points lower.
        return _run_holdout([sample_row_holdout(observed, is_censored, rng)], iteration_count, 0)
    if start:
        state = _restore_state(observed, is_censored, limit, start)
        iteration_count = max(iteration_count - _WARM_ITERATION_COUNT, 1)
    else:
        state = RefinementState(observed, is_censored, limit)
    rows, group = _estimate_quantiles(state, iteration_count, np.tril(np.isnan(observed)))
    adjacency = state.tree.adjacency if state.tree else np.full((2 * len(group) - 2, 3), -1)
    return np.concatenate([group, adjacency.ravel(), rows.ravel()], dtype=np.float32)


def _restore_state(
    observed: np.ndarray, is_censored: np.ndarray, limit: float, start: WarmStart
) -> RefinementState:
    is_retained = ~np.isnan(start.quantiles[1])
    initial = np.where(is_retained, start.quantiles[1], observed)
    gaps = np.isnan(initial)  # Those of a placed taxon are estimated from its own row.
    rows = np.flatnonzero(
        np.where(start.is_placed[:, None], gaps, gaps & ~start.is_placed).any(axis=1)
    )
    state = RefinementState(observed, is_censored, limit, compute_initial_estimate(initial, rows))
    np.copyto(state.quantiles[::2], start.quantiles[::2], where=is_retained)
    state.is_target = start.is_target
    if len(start.adjacency):
        search = BmeSearch(state.quantiles[1])
        state.tree = search.score_tree(insert_taxa(start.adjacency, start.tree_sources, search))
    return state


def _count_iterations(observed: np.ndarray, is_initial: bool) -> int:
    return 1 if is_initial else 6 if len(observed) <= 300 else 4


def _run_holdout(holdouts: list[Holdout], iteration_count: int, index: int) -> np.ndarray:
    """Return five rows: each masked pair's kind, its distance, and its three quantiles."""
    expected, is_masked, is_censored = holdouts[index]
    observed, mask = np.where(is_masked, np.nan, expected), np.tril(is_masked)
    if not mask.any() or not np.nanmax(observed):
        return np.empty((5, 0))
    state = RefinementState(observed, is_censored, np.nanmax(observed))
    rows, _ = _estimate_quantiles(state, iteration_count, mask)
    return np.insert(rows, 1, expected[mask], axis=0).astype(float)


def _estimate_quantiles(
    state: RefinementState, iteration_count: int, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of the masked pairs' kinds and quantiles, and each taxon's uncompared group."""
    kinds, group = state.is_censored * np.int8(PairKind.CENSORED), np.zeros(len(mask), int)
    if state.is_target.any():
        kinds, group = refine_state(state, iteration_count)
    return np.vstack([kinds[mask], state.quantiles[:, mask]]), group


def refine_state(state: RefinementState, iteration_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Refine the quantiles in place. Return each pair's kind, and each taxon's uncompared group."""
    is_censored, weights = state.is_censored, get_trained_weights()
    group = find_uncompared_groups(np.isnan(state.observed) & ~is_censored, state.quantiles[1])
    for iteration in range(1, iteration_count):
        state.refine_quantiles(state.fit_tree(), weights)
        report_progress(iteration / (iteration_count + 1))
    state.refine_quantiles(fit := state.fit_tree(), weights)
    kinds = is_censored * np.int8(PairKind.CENSORED)
    if group.any():
        i, j = find_grouped_pairs(group, fit.is_missing & ~is_censored)
        quantiles, is_revised = GroupModel(fit, group).predict_quantiles(weights, i, j)
        # Refinement is more accurate on isolated pairs, so only larger sets are revised.
        group = find_linked_groups(len(group), i[is_revised], j[is_revised])
        is_revised &= group[i] > 0
        i, j = i[is_revised], j[is_revised]
        state.set_quantiles(i, j, quantiles[:, is_revised])
        kinds[i, j] = PairKind.UNRESOLVED
    return kinds, group

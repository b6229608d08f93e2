"""Completion of one region's distance matrix."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..distances.auto.initialisation import MIN_CENSORED_RATIO
from ..distances.auto.method import refine_state
from ..distances.auto.refinement import RefinementState
from ..distances.components import find_components
from ..distances.graph import PairGraph
from ..trees.search import ScoredTree
from ..trees.topology import build_edges, compute_path_lengths
from .forest import Forest
from .regions import Region, compute_unit_distances

_MAX_SCANNED_DEGREE = 2_048
_NEAR_COUNT = 14  # of each unit; for further pairs, the networks gain little


class CompletionSettings(NamedTuple):
    iteration_count: int  # of ``auto``
    limit: float  # the lower bound of the missing pairs; infinite if they are not censored
    is_selected: bool  # Beyond the nearest pairs, the observed residuals are then a biased sample.


class CompletedRegion(NamedTuple):
    is_missing: np.ndarray
    quantiles: np.ndarray  # 2.5, 50 and 97.5%, of the distances between the units' taxa
    stems: np.ndarray  # the mean path from each unit's node to its taxa
    group: np.ndarray  # each unit's uncompared group, or 0
    is_near: np.ndarray  # the missing pairs for which ``auto`` is better than a ``PairEstimator``


def impute_region(
    forest: Forest, graph: PairGraph, region: Region, settings: CompletionSettings
) -> CompletedRegion:
    """Fill the missing pairs from ``forest``, and refine them with any iterations of ``auto``."""
    compute_distances = partial(
        compute_unit_distances, forest, graph, region.units, region.nodes[0]
    )
    between, stems = compute_distances(_MAX_SCANNED_DEGREE)
    if find_components(between).any():
        between, stems = compute_distances(len(graph.offsets))
    observed = (between + stems + stems[:, None]).clip(0)
    np.fill_diagonal(observed, 0)
    is_missing, scale = np.isnan(observed), np.nanmean(observed)
    limit, unrefined = settings.limit, (np.zeros(len(stems), int), np.zeros_like(is_missing))
    if not is_missing.any() or not scale:
        return CompletedRegion(
            is_missing, np.array([np.nan_to_num(observed)] * 3), stems, *unrefined
        )

    edges = build_edges(adjacency := region.build_adjacency(forest))
    lengths = np.r_[forest.length[region.units] + stems, forest.length[region.nodes]][edges.node]
    lengths[0] += stems[0]
    paths = compute_path_lengths(edges, lengths).astype(float).clip(0)
    is_censored = is_missing & (paths >= MIN_CENSORED_RATIO * limit)
    errors = np.abs(observed - paths)[~is_missing] / (paths[~is_missing] + scale)
    half_width = np.quantile(errors, 0.95) * (paths + scale) * is_missing
    quantiles = (
        np.where(is_missing, paths, observed) + np.array([-1, 0, 1])[:, None, None] * half_width
    )
    quantiles = np.maximum(quantiles, np.where(is_censored, limit, 0))
    if not settings.iteration_count:
        return CompletedRegion(is_missing, quantiles, stems, *unrefined)

    scaled, initial = ((x / scale).astype(np.float32) for x in (observed, quantiles[1]))
    limit = limit if is_censored.any() else np.nanmax(observed)
    state = RefinementState(scaled, is_censored, limit / scale, initial)
    state.tree = ScoredTree(adjacency, edges, lengths / scale, lengths.sum() / scale)
    _, group = refine_state(state, settings.iteration_count)
    is_near = quantiles[1].argsort(kind="stable").argsort() <= _NEAR_COUNT
    is_near |= is_near.T | ((group[:, None] == group) & (group > 0))
    is_refined = is_missing & (is_near | (not settings.is_selected))
    quantiles = np.where(is_refined, state.quantiles * scale, quantiles).clip(0)
    return CompletedRegion(is_missing, quantiles, stems, group, is_near & is_missing)

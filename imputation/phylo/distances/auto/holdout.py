"""Holdout masks that replicate the missingness pattern of the input matrix."""

from typing import NamedTuple

import numpy as np

from ...trees.search import search_local_optimum
from ...trees.topology import build_split_matrix
from ..components import extract_submatrix, find_components

_FRACTION = 0.1  # of the observed pairs; more would make the holdout much harder than the input
_MAX_TAXA, _MAX_GROUP_TAXA = 500, 150
_TARGET_PAIR_COUNT, _MAX_RUNS = 300, 8


class Holdout(NamedTuple):
    distance: np.ndarray
    is_masked: np.ndarray
    is_censored: np.ndarray

    def select_largest_component(self) -> "Holdout":
        """Return the largest submatrix that is connected without the masked pairs."""
        taxa = np.flatnonzero(find_components(np.where(self.is_masked, np.nan, self.distance)) == 0)
        return Holdout(*(extract_submatrix(matrix, taxa) for matrix in self))


def count_holdout_runs(observed: np.ndarray) -> int:
    masked_count = _FRACTION * np.count_nonzero(observed > 0) / 2 + 1
    return int(min(np.ceil(_TARGET_PAIR_COUNT / masked_count), _MAX_RUNS))


def list_clades(distance: np.ndarray) -> np.ndarray:
    """Build a tree, and return a taxon mask for each side of each of its splits."""
    splits = build_split_matrix(search_local_optimum(distance).edges)
    return np.vstack([splits, ~splits])


def sample_row_holdout(
    observed: np.ndarray, is_censored: np.ndarray, rng: np.random.Generator
) -> Holdout:
    """Copy the missingness of random rows to other rows, and censor the largest distances."""
    sample = np.sort(rng.permutation(len(observed))[:_MAX_TAXA])
    distance, is_censored = (
        extract_submatrix(observed, sample),
        extract_submatrix(is_censored, sample),
    )
    is_observed = ~np.isnan(distance) & ~np.eye(len(distance), dtype=bool)
    pattern, is_masked = np.isnan(distance) & ~is_censored, np.zeros_like(is_censored)
    if len(sources := np.flatnonzero(pattern.any(axis=1))):
        targets = rng.permutation(len(distance))
        copied = pattern[rng.choice(sources, len(targets))] & is_observed[targets]
        counts = copied.sum(axis=1)
        is_used = np.cumsum(counts) - counts < _FRACTION * is_observed.sum() / 2
        is_masked[targets[is_used]] = copied[is_used]
    if is_censored.any() and is_observed.any():
        limit = np.quantile(distance[is_observed], 1 - min(is_censored.mean(), 2 * _FRACTION))
        is_masked, is_censored = is_masked | (distance > limit), is_censored | (distance > limit)
    return Holdout(distance, is_masked | is_masked.T, is_censored).select_largest_component()


def sample_group_holdout(
    observed: np.ndarray,
    is_censored: np.ndarray,
    imputed: np.ndarray,
    in_group: np.ndarray,
    rng: np.random.Generator,
) -> Holdout:
    """Mask the pairs among other taxa with the same clade structure as an uncompared group.

    Each of the group's clades is matched by one of similar size: an outbreak by one clade, and
    unrelated queries by single taxa.
    """
    group = rng.permutation(np.flatnonzero(in_group))[:_MAX_GROUP_TAXA]
    # A uniform sample of a large tree would contain no small clade.
    by_distance = np.argsort(imputed[rng.integers(len(imputed))], kind="stable")
    sample = np.sort(np.r_[group, by_distance[~in_group[by_distance]]][:_MAX_TAXA])
    clades = list_clades(extract_submatrix(imputed, sample))
    sizes, group_counts = clades.sum(axis=1), clades[:, in_group[sample]].sum(axis=1)

    is_matched, is_selected = np.zeros((2, len(sample)), bool)
    for clade in np.argsort(-sizes, kind="stable"):
        if sizes[clade] > group_counts[clade] or is_matched[clades[clade]].any():
            continue
        is_matched |= clades[clade]
        is_eligible = (group_counts == 0) & ~clades[:, is_selected].any(axis=1)
        is_eligible &= sizes + is_selected.sum() <= 0.6 * (len(sample) - len(group))
        if is_eligible.any():
            mismatch = np.abs(np.log(sizes / sizes[clade]) + rng.normal(0, 0.2, len(sizes)))
            is_selected |= clades[np.where(is_eligible, mismatch, np.inf).argmin()]
    distance, is_censored = (
        extract_submatrix(observed, sample),
        extract_submatrix(is_censored, sample),
    )
    is_masked = np.outer(is_selected, is_selected) & ~np.isnan(distance)
    np.fill_diagonal(is_masked, False)
    return Holdout(distance, is_masked, is_censored).select_largest_component()

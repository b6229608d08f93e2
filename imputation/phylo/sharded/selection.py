"""Detection of tables that list only near pairs, by rank or below a cutoff, as search tools do.

Their missing pairs are longer than the observed ones, so a random holdout does not represent them.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr

from ...pair_schema import get_unlisted_reasons
from ...schema import MissingReason
from ..distances.auto.initialisation import MIN_CENSORED_RATIO
from ..distances.graph import PairGraph, Pairs, build_graph
from .forest import Forest, find_neighbours, measure_paths

_SAMPLE_SIZE, _NEAR_COUNT, _MAX_NEIGHBOUR_COUNT = 512, 12, 256
_MIN_NEAR_FRACTION = 0.6
_DISTANT_RANK_FACTOR, _MIN_DISTANT_RATIO, _MAX_SHORTER_FRACTION = 6, 1.12, 0.62
_MAX_CONTRADICTED_FRACTION = 0.1
CENSORED_REASONS = (MissingReason.TOO_FAR_OR_NO_OVERLAP, MissingReason.TOO_FAR)


class Selection(NamedTuple):
    neighbour_count: int = 0  # the nearest taxa with which a taxon was compared; 0 for no selection
    near_fraction: float = 0  # observed, of the pairs that are nearest on the tree

    def compute_radii(self, graph: PairGraph) -> np.ndarray:
        """Return the distance to each taxon's last listed neighbour, or else NaN."""
        offsets = graph.offsets
        radii, rank = np.full(len(offsets) - 1, np.nan), self.neighbour_count - 1
        for taxon in np.flatnonzero(np.diff(offsets) > rank).tolist() if rank >= 0 else []:
            radii[taxon] = np.partition(graph.get_values(taxon), rank)[rank]
        return radii

    def find_sampled_pairs(self, forest: Forest, pairs: Pairs, radii: np.ndarray) -> np.ndarray:
        """Return a mask of the pairs beyond the neighbours, if they resemble a random sample.

        Otherwise they were listed as neighbours too, because of an outlying residual or a cutoff.
        """
        count, ends = _DISTANT_RANK_FACTOR * self.neighbour_count, (pairs.first, pairs.second)
        is_distant = np.full(len(pairs.first), count > 0)
        for taxa, others in (ends, ends[::-1]) if count else []:
            neighbours, _ = find_neighbours(forest, forest.length.clip(0), len(radii), taxa, count)
            is_distant &= (neighbours != others[:, None]).all(axis=1)
        first, second, distance = pairs.select_pairs(is_distant)
        is_beyond = distance > _MIN_DISTANT_RATIO * np.fmax(radii[first], radii[second])
        # Pairs below a cutoff are shorter than those between random ends.
        paths, random_paths = (measure_paths(forest, first, x) for x in (second, second[::-1]))
        is_shorter = (paths < random_paths)[~np.isnan(random_paths)]
        is_sample = 2 * is_beyond.sum() > len(
            first
        ) and is_shorter.sum() < _MAX_SHORTER_FRACTION * len(is_shorter)
        return is_distant & is_sample


def detect_selection(
    forest: Forest, graph: PairGraph, group: np.ndarray, rng: np.random.Generator
) -> Selection:
    """Compare the observed fraction of the pairs that are near on the tree with that of all."""
    degrees, partner_counts = np.diff(graph.offsets), np.bincount(group)[group] - 1
    if not (missing_counts := partner_counts - degrees).any():
        return Selection()
    taxa = rng.choice(len(group), _SAMPLE_SIZE, p=missing_counts / missing_counts.sum()).astype(
        np.int32
    )
    lengths = forest.length.clip(0)
    neighbours, _ = find_neighbours(forest, lengths, len(group), taxa, _MAX_NEIGHBOUR_COUNT)
    is_observed = [np.isin(x[1:], graph.get_columns(x[0])) for x in neighbours]
    # The observed fraction of the pairs up to each rank.
    fractions = np.sum(is_observed, axis=0).cumsum() / (neighbours[:, 1:] >= 0).sum(axis=0).cumsum()
    near_fraction = fractions[_NEAR_COUNT - 1]
    if near_fraction < max(_MIN_NEAR_FRACTION, 2 * np.mean(degrees[taxa] / partner_counts[taxa])):
        return Selection()
    # A taxon is also listed by others, so it has more near pairs than its own list.
    count = 0.7 * np.count_nonzero(fractions >= 0.9 * near_fraction)
    return Selection(int(count), float(near_fraction))


def has_cutoff(
    pairs: xr.Dataset, graph: PairGraph, holdout: Pairs, rng: np.random.Generator
) -> bool:
    """Test whether the unlisted pairs are censored at the maximum observed distance.

    A list of the best few hits omits near pairs too. Paths of two observed pairs then show that.
    ``graph`` lacks the pairs of ``holdout``.
    """
    if pairs.attrs["unlisted_reason"] not in CENSORED_REASONS:
        return False
    limit, is_contradicted = MIN_CENSORED_RATIO * graph.values.max(), []
    held_out = build_graph(*holdout, len(graph.offsets) - 1)
    for taxon in rng.choice(np.flatnonzero(np.diff(graph.offsets)), _SAMPLE_SIZE):
        partners, distances = graph.get_columns(taxon), graph.get_values(taxon)
        entry = rng.choice(np.flatnonzero(distances <= np.median(distances)))
        is_short = distances[entry] + graph.get_values(partners[entry]) < limit
        unlisted = np.setdiff1d(
            graph.get_columns(partners[entry])[is_short],
            np.r_[taxon, partners, held_out.get_columns(taxon)],
        )
        reasons = get_unlisted_reasons(pairs, np.array(taxon), unlisted)
        is_contradicted.append(np.isin(reasons, CENSORED_REASONS).any())
    return bool(np.mean(is_contradicted) <= _MAX_CONTRADICTED_FRACTION)

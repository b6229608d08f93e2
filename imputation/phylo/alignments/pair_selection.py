"""A bounded number of pairs for each sequence, which determine the tree of a large alignment."""

from functools import partial

import numpy as np
import xarray as xr
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...execution import Runner, report_progress
from ...pair_schema import build_pairs
from ...schema import MissingReason
from ..distances.components import iter_slices
from .tiles import SequenceTiles

_NEAREST_COUNT = 64
_DISTANT_COUNT = 64  # at geometrically spaced ranks beyond the nearest
_BATCH_ROWS, _MAX_TASKS, _MIN_TASK_PAIRS = 64, 128, 2**21
_REASONS = [MissingReason.OBSERVED, MissingReason.TOO_FAR, MissingReason.TOO_FEW_SITES]

PairList = tuple[np.ndarray, np.ndarray, np.ndarray]  # both taxa's indices, and the distance


def select_pairs(
    tiles: SequenceTiles, states: np.ndarray, taxa: np.ndarray, seed: int, runner: Runner
) -> xr.Dataset:
    """Compute every distance, and return a pair Dataset of the selected ones.

    Of identical sequences only the first can be selected, so that they do not fill a list of
    nearest neighbours. Each of the others is paired with it, and with the taxa that it selects.
    ``observed_count`` and ``missing_pairs`` count all pairs.
    """
    index_of_row: dict[bytes, int] = {}
    row_of_taxon = np.array(
        [index_of_row.setdefault(x.tobytes(), len(index_of_row)) for x in states]
    )
    del index_of_row
    _, distinct, copy_counts = np.unique(row_of_taxon, return_index=True, return_counts=True)
    task = partial(_select_row_pairs, tiles, distinct, copy_counts, seed)
    blocks = runner.map("distances", task, _split_rows(0, len(distinct)))
    selected = np.concatenate(blocks)[row_of_taxon]
    counts, (columns, distance) = selected[:, :3].astype(int), np.hsplit(selected[:, 3:], 2)
    first = np.broadcast_to(np.arange(len(taxa), dtype=np.int32)[:, None], columns.shape)
    is_used = np.isfinite(distance) & (first != columns)
    pairs = first[is_used], columns[is_used].astype(np.int32), distance[is_used]
    # The selection may have missed the only observed pairs between two sets of taxa.
    links = _find_links(tiles, pairs, np.flatnonzero(counts[:, 0]), np.array([np.inf]), runner)
    first, second, distance = map(np.concatenate, zip(pairs, links, strict=True))
    first, second = np.maximum(first, second), np.minimum(first, second)
    order = np.unique(first * np.int64(len(taxa)) + second, return_index=True)[1]
    reason, totals = np.zeros(len(order), np.int8), np.zeros(len(MissingReason), int)
    totals[_REASONS] = counts.sum(axis=0) // 2
    return build_pairs(taxa, first[order], second[order], distance[order], reason, {}).assign(
        observed_count=("taxon", counts[:, 0]), missing_pairs=("missing_reason", totals)
    )


def find_unlisted_links(
    tiles: SequenceTiles, listed: PairList, thresholds: np.ndarray, runner: Runner
) -> PairList:
    """Return the observed pairs that single linkage at ``thresholds`` needs besides ``listed``.

    Only two taxa whose nearest listed neighbours are all within a threshold can have one.
    """
    first, second, distance = listed
    ends = np.r_[first[distance <= thresholds[-1]], second[distance <= thresholds[-1]]]
    taxa = np.flatnonzero(np.bincount(ends) >= _NEAREST_COUNT)
    return _find_links(tiles, listed, taxa, thresholds, runner)


def _find_links(
    tiles: SequenceTiles, pairs: PairList, taxa: np.ndarray, thresholds: np.ndarray, runner: Runner
) -> PairList:
    """Return the pairs among ``taxa`` that complete the components of ``pairs`` at each threshold.

    ``thresholds`` must be increasing. No pair within the largest component is computed.
    """
    first, second, distance = pairs
    labels = np.array(
        [
            _label_components(first[distance <= x], second[distance <= x], len(tiles.coverage))
            for x in thresholds
        ]
    )
    is_largest = labels[0, taxa] == np.bincount(labels[0, taxa], minlength=1).argmax()
    taxa = np.r_[taxa[is_largest], taxa[~is_largest]]
    blocks = [np.empty((3, 0))]
    if spans := _split_rows(int(is_largest.sum()), len(taxa)):
        blocks += runner.map(
            "links", partial(_find_row_links, tiles, taxa, labels, thresholds), spans
        )
    first, second, distance = np.hstack(blocks)
    return first.astype(np.int32), second.astype(np.int32), distance


def _split_rows(start: int, stop: int) -> list[tuple[int, int]]:
    size = max(-(-(stop - start) // _MAX_TASKS), _MIN_TASK_PAIRS // (stop + 1), 1)
    return [(row, min(row + size, stop)) for row in range(start, stop, size)]


def _select_row_pairs(
    tiles: SequenceTiles,
    distinct: np.ndarray,
    copy_counts: np.ndarray,
    seed: int,
    span: tuple[int, int],
) -> np.ndarray:
    """Return, side by side, each row's counts by ``_REASONS``, selected taxa and distances."""
    rng, indices, blocks = np.random.default_rng([seed, span[0]]), np.arange(len(distinct)), []
    for batch in iter_slices(span[1] - span[0], _BATCH_ROWS):
        report_progress(batch.start / (span[1] - span[0]))
        rows = indices[slice(*span)][batch]
        distance = tiles.compute_distances(distinct[rows], distinct)
        masks = np.isfinite(distance), np.isinf(distance), np.isnan(distance)
        counts = [mask @ copy_counts - mask[np.arange(len(rows)), rows] for mask in masks]
        order = rng.permutation(indices)  # It breaks ties.
        # The bits of a non-negative float sort as it does, with infinity and then NaN last.
        keys = (
            np.abs(distance[:, order].astype(np.float32)).view(np.uint32).astype(np.int64, "C")
            << 32
        )
        keys |= indices
        keys.sort(axis=1)
        ranks = _draw_ranks(masks[0].sum(axis=1), rng)
        columns = np.c_[rows, order[np.take_along_axis(keys, ranks, axis=1) & (2**32 - 1)]]
        selected = np.take_along_axis(distance, columns, axis=1)
        blocks.append(np.column_stack([*counts, distinct[columns], selected]))
    return np.concatenate(blocks)


def _draw_ranks(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return ranks below each of ``counts``: the lowest, and one in each geometric interval."""
    nearest = np.tile(np.arange(_NEAREST_COUNT + 1), (len(counts), 1))  # with the taxon itself
    exponents = (
        np.arange(_DISTANT_COUNT) + rng.random((len(counts), _DISTANT_COUNT))
    ) / _DISTANT_COUNT
    distant = _NEAREST_COUNT * (counts[:, None] / _NEAREST_COUNT) ** exponents
    return np.minimum(np.c_[nearest, distant.astype(int)], (counts[:, None] - 1).clip(0))


def _find_row_links(
    tiles: SequenceTiles,
    taxa: np.ndarray,
    labels: np.ndarray,
    thresholds: np.ndarray,
    span: tuple[int, int],
) -> np.ndarray:
    """Return both taxa and the distance of one pair for each two components that are linked."""
    links, labels = [np.empty((3, 0))], labels.copy()
    for batch in iter_slices(span[1] - span[0], _BATCH_ROWS):
        rows, columns = taxa[slice(*span)][batch], taxa[: min(span[0] + batch.stop, span[1])]
        distance = tiles.compute_distances(rows, columns)
        i, j = np.nonzero(np.isfinite(distance) & (distance <= thresholds[-1]))
        first, second, distance = rows[i], columns[j], distance[i, j]
        levels = np.searchsorted(thresholds, distance)
        a, b = labels[levels, first], labels[levels, second]
        for level in np.unique(levels[a != b]):
            new = np.flatnonzero((a != b) & (levels == level))
            new = new[np.unique(a[new] * np.int64(labels.shape[1]) + b[new], return_index=True)[1]]
            links.append(np.array([first[new], second[new], distance[new]]))
            labels[level] = _label_components(a[new], b[new], labels.shape[1])[labels[level]]
    return np.hstack(links)


def _label_components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    graph = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return connected_components(graph, directed=False)[1]

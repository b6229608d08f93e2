"""The shuffle that delivers each block's candidate rows, in a bounded number of requests.

A block that indexed the layers directly would read nearly all of their chunks. A shuffle task
reads a few segments, and writes their rows contiguously for each group of recipients. Each level
divides the groups, until each is one block. The plan changes no result, only the route.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from ...chunks import CHUNK_CELLS, StoredArray, read_rows
from ...execution import Runner
from ..auto.records import pack_records, read_record
from .plan import Block

MAX_FAN_IN = 48  # segments that a shuffle task reads; a block reads about as many at most
MAX_TASK_CELLS = 8 * CHUNK_CELLS  # that a shuffle task writes


class Segment(NamedTuple):
    """Consecutive rows of an array. All are features of one layer."""

    layer: str
    array: StoredArray
    start: int
    stop: int

    def read_values(self) -> np.ndarray:
        return read_rows(self.array, slice(self.start, self.stop))


class _Group(NamedTuple):
    recipients: range
    features: np.ndarray  # sorted, among those of all layers
    # Where their rows are, in order. A row has a block of the segment's layer, the index of an
    # array of the previous level, and the start and stop in it.
    segments: list[tuple[int, int, int, int]]


def plan_exchange(
    blocks: Sequence[Block], widths: Sequence[int], candidates: Sequence[np.ndarray]
) -> np.ndarray:
    """Return records: the segments that each level's tasks read, then each task's row selection.

    The last level is the recipients. ``widths`` has each block's column count.
    """
    sizes = [x.rows.stop - x.rows.start for x in blocks]
    ends = np.cumsum(sizes)
    cell_count = sum(int(np.take(widths, ends.searchsorted(x, "right")).sum()) for x in candidates)
    task_count = max(cell_count / MAX_TASK_CELLS, len(blocks) / MAX_FAN_IN)
    level_count = next(n for n in count(1) if task_count <= MAX_FAN_IN**n)
    fan_out = next(n for n in count(1) if len(blocks) <= n**level_count)
    segments = [(n, n, 0, size) for n, size in enumerate(sizes)]
    groups = [_Group(range(len(blocks)), np.arange(ends[-1]), segments)]
    routes, selections = [], []
    for level in reversed(range(level_count)):
        tasks: list[tuple[np.ndarray, np.ndarray]] = []
        parents, groups, step = groups, [], fan_out**level
        for parent in parents:
            ranges = [
                parent.recipients[x : x + step] for x in range(0, len(parent.recipients), step)
            ]
            children = [
                _Group(x, np.unique(np.concatenate([candidates[n] for n in x])), []) for x in ranges
            ]
            _plan_tasks(parent, children, blocks, widths, tasks)
            groups += children
        routes.append([route for route, _ in tasks])
        selections += [selection for _, selection in tasks]
    routes.append([np.array(x.segments, int).reshape(-1, 4) for x in groups])
    return pack_records([routes, *selections])


def exchange_rows(
    blocks: Sequence[Block], estimates: Sequence[StoredArray], plan: StoredArray, runner: Runner
) -> list[list[Segment]]:
    """Run the shuffle. Return, for each block, the segments that hold its candidates in order."""
    *levels, last = read_record(plan, 0, list[list[np.ndarray]])
    arrays, record_indices = estimates, count(1)

    def resolve_route(route: np.ndarray) -> list[Segment]:
        return [Segment(blocks[n].layer, arrays[k], a, b) for n, k, a, b in route.tolist()]

    for routes in levels:
        keys = [(next(record_indices), resolve_route(x)) for x in routes]
        arrays = [
            x["rows"] for x in runner.map_large("exchange", partial(_select_rows, plan), keys)
        ]
    return list(map(resolve_route, last))


def _plan_tasks(
    parent: _Group,
    children: list[_Group],
    blocks: Sequence[Block],
    widths: Sequence[int],
    tasks: list[tuple[np.ndarray, np.ndarray]],
) -> None:
    """Append each task's route and selection to ``tasks``, and its output to the children."""
    edges = np.cumsum([0, *(stop - start for *_, start, stop in parent.segments)])
    positions = [parent.features.searchsorted(x.features) for x in children]
    splits = np.array([x.searchsorted(edges) for x in positions])  # children x edges
    sources, row_counts = [x[0] for x in parent.segments], np.diff(splits).sum(axis=0)
    cell_counts = [widths[n] * size for n, size in zip(sources, row_counts.tolist(), strict=True)]
    for a, b in _split_sequence(cell_counts, MAX_FAN_IN, [blocks[n].layer for n in sources]):
        sizes = (splits[:, b] - splits[:, a]).tolist()
        # One segment alone exceeds the limit if many children need the same rows.
        for first, last in _split_sequence([widths[sources[a]] * x for x in sizes], len(sizes)):
            rows, offset = [], 0
            for k in (k for k in range(first, last) if sizes[k]):
                rows.append(positions[k][splits[k, a] : splits[k, b]] - edges[a])
                children[k].segments.append((sources[a], len(tasks), offset, offset + sizes[k]))
                offset += sizes[k]
            if rows:
                tasks.append((np.array(parent.segments[a:b]), np.concatenate(rows, dtype="i4")))


def _split_sequence(
    cell_counts: Sequence[int], max_length: int, layers: Sequence[str] = ()
) -> Iterator[tuple[int, int]]:
    """Return ranges of one layer and up to ``MAX_TASK_CELLS`` cells, or of a single item."""
    starts: list[int] = []
    total = 0
    for index, cell_count in enumerate(cell_counts):
        total += cell_count
        is_full = not starts or total > MAX_TASK_CELLS or index - starts[-1] == max_length
        if is_full or (layers and layers[index] != layers[index - 1]):
            starts.append(index)
            total = cell_count
    return pairwise([*starts, len(cell_counts)])


def _select_rows(plan: StoredArray, key: tuple[int, list[Segment]]) -> dict[str, StoredArray]:
    record_index, segments = key
    selection, offset = read_record(plan, record_index, np.ndarray), 0
    rows = np.empty((len(selection), segments[0].array.shape[1]), np.float32)
    for segment in segments:
        stop = offset + segment.stop - segment.start
        if len(indices := np.flatnonzero((offset <= selection) & (selection < stop))):
            rows[indices] = segment.read_values()[selection[indices] - offset]
        offset = stop
    return {"rows": rows}

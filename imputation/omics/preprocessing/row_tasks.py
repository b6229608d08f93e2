"""A pass over a layer's row chunks, as a runner's tasks."""

from collections.abc import Callable
from functools import partial

from ...chunks import iter_chunks
from ...execution import Result, Runner

_CHUNKS_PER_TASK = 4


def map_row_ranges(
    runner: Runner, name: str, function: Callable[[slice], Result], shape: tuple[int, ...]
) -> list[Result]:
    """Return ``function(rows)`` for each chunk of an array of ``shape``. Results must be small."""
    ranges = list(iter_chunks(shape))
    if len(ranges) == 1:
        return _map_ranges(function, ranges)
    tasks = [ranges[x : x + _CHUNKS_PER_TASK] for x in range(0, len(ranges), _CHUNKS_PER_TASK)]
    results = runner.map_transient(name, partial(_map_ranges, function), tasks)
    return [result for task in results for result in task]


def _map_ranges(function: Callable[[slice], Result], ranges: list[slice]) -> list[Result]:
    return list(map(function, ranges))

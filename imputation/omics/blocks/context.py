"""The rounds that give each block its context: merged sketches, and its candidates' rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...chunks import StoredArray
from ...execution import Key, LocalRunner, Result, Runner, report_progress
from ..auto.model import BlockContext
from ..auto.standardisation import StandardisedLayer
from .exchange import Segment
from .plan import Block
from .sketches import BlockSketch, group_by_fold, merge_fold, merge_layer, read_layer_sketch

Task = Callable[[], Mapping[str, Any]]  # Its arguments must be small, such as Zarr arrays.
TaskResults = list[Mapping[str, StoredArray]]


class BlockTask(NamedTuple):
    block: Block
    segments: list[Segment]

    def read_candidates(self) -> dict[str, np.ndarray]:
        """Return the rows of each layer that has any."""
        return {
            name: np.concatenate([x.read_values() for x in self.segments if x.layer == name])
            for name in dict.fromkeys(x.layer for x in self.segments)
        }


class LayerContext(NamedTuple):
    sketches: StoredArray  # from ``merge_layer``
    sample_ids: pd.Index  # of the modelled samples, and then of any new ones
    fitted_count: int


class CancellableRunner(LocalRunner):
    """Runs the tasks within a block, and checks for cancellation before each."""

    def map(
        self, name: str, function: Callable[[Key], Result], keys: Sequence[Key]
    ) -> list[Result]:
        results = []
        for key in keys:
            report_progress(0)
            results.append(function(key))
        return results


def call_task(task: Callable[[], Result]) -> Result:
    """Serve as the function of a round whose keys are different kinds of task."""
    return task()


def merge_folds(
    blocks: Sequence[Block], sketches: Sequence[BlockSketch], others: Sequence[Task], runner: Runner
) -> tuple[dict[str, Task], TaskResults]:
    """Merge each fold's sketches, in one round with ``others``, which start first.

    Return the task that then merges each layer's folds, and the results of ``others``.
    """
    folds = group_by_fold(blocks, sketches)
    tasks: list[Task] = [*others, *(partial(merge_fold, x) for x in folds.values())]
    results = runner.map_large("search", call_task, tasks)
    by_layer: dict[str, dict[int, StoredArray]] = {}
    for (name, fold), result in zip(folds, results[len(others) :], strict=True):
        by_layer.setdefault(name, {})[fold] = result["records"]
    return {name: partial(merge_layer, x) for name, x in by_layer.items()}, results[: len(others)]


def merge_layers(
    tasks: Mapping[str, Task], plan: Task, runner: Runner
) -> tuple[dict[str, StoredArray], Mapping[str, StoredArray]]:
    """Run the ``tasks`` of ``merge_folds`` beside ``plan``, and return the results of both."""
    planned, *merged = runner.map_large("plan", call_task, [plan, *tasks.values()])
    return {name: x["records"] for name, x in zip(tasks, merged, strict=True)}, planned


def read_context(
    task: BlockTask, sources: Sequence[str], layers: Mapping[str, LayerContext]
) -> BlockContext:
    sketches = {}
    for name in sorted(sources, key=lambda name: name == task.block.layer):
        omitted = task.block if name == task.block.layer else None
        if sketch := read_layer_sketch(layers[name].sketches, omitted):
            sketches[name] = sketch.add_labels(layers[name].sample_ids)
    candidates = {
        name: StandardisedLayer.from_complete_values(rows, *layers[name][1:])
        for name, rows in task.read_candidates().items()
    }
    return BlockContext(sketches, candidates)

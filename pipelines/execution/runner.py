"""The runner that executes a method's tasks on Dask, and checkpoints each result."""

import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...imputation.chunks import Array
from ...imputation.errors import TaskError
from ...imputation.execution import Key, Result, TaskResult, get_max_threads
from ...imputation.resources import get_cpu_count
from ...storage.stores.arrays import as_dask_array, is_shared
from ...storage.stores.checkpoints import CheckpointStore
from .progress import track_round
from .rounds import Round, run_on_threads, run_on_workers

if TYPE_CHECKING:
    from distributed import Client

_BRIEF_ROUND_SECONDS = 0.5  # of computation in all its tasks; a checkpoint would take as long
_MIN_TIMED_ROUNDS = 3
_MAX_RETURNED_BYTES = 2**20  # The client reads a worker's larger result from its checkpoint.


class _Timing(NamedTuple):
    task_count: int
    seconds: float  # of computation in all the tasks


class DaskRunner:
    """Runs tasks on a client's workers or, without a client, on Dask's threads.

    A checkpoint's key is ``<name>-<round>/<key index>``, where the round counts earlier calls
    with that name. Once the rounds of a name prove brief, ``map`` runs them without checkpoints,
    and on the client's threads unless the job is large.
    """

    def __init__(self, checkpoints: CheckpointStore, client: "Client | None" = None) -> None:
        self.checkpoints, self.client = checkpoints, client
        self.run_count = self.reused_count = 0
        self.seconds: dict[str, float] = {}  # wall time, by name
        self._round_counts = Counter[str]()
        self._timings: defaultdict[str, list[_Timing]] = defaultdict(list)
        self._is_large_job = False  # whether it has arrays that stay in Zarr

    def map(
        self, name: str, function: Callable[[Key], np.ndarray], keys: Sequence[Key]
    ) -> list[np.ndarray]:
        if self._is_brief(name, len(keys)):
            client = self.client if self._is_large_job else None
            return self._map_without_checkpoints(name, function, keys, client, get_cpu_count())
        tasks, pending = self._find_pending_tasks(name, keys)
        save = partial(_save_array, self.checkpoints, _MAX_RETURNED_BYTES if self.client else None)
        results = self._run_round(
            name, Round(function, pending, save), self.client, get_cpu_count(), len(keys)
        )
        read_array = self.checkpoints.read_array
        return [read_array(x) if results.get(x) is None else results[x] for x in tasks]

    def map_large(
        self, name: str, function: Callable[[Key], TaskResult], keys: Sequence[Key]
    ) -> list[TaskResult]:
        self._is_large_job = True
        tasks, pending = self._find_pending_tasks(name, keys)
        round_ = Round(function, pending, self.checkpoints.write_arrays)
        thread_count = get_max_threads(get_cpu_count())
        results = self._run_round(name, round_, self.client, thread_count, len(keys))
        results |= {x: self.checkpoints.open_arrays(x) for x in tasks if x not in results}
        return [results[task] for task in tasks]

    def map_transient(
        self, name: str, function: Callable[[Key], Result], keys: Sequence[Key]
    ) -> list[Result]:
        thread_count = get_max_threads(get_cpu_count())
        return self._map_without_checkpoints(name, function, keys, self.client, thread_count)

    def broadcast_array(self, name: str, array: Array) -> Array:
        self._is_large_job = True
        if self.client is None or is_shared(array):
            return as_dask_array(array)
        if not self.checkpoints.has_key(key := f"inputs/{self._create_key(name)}"):
            self.checkpoints.write_arrays(key, as_dask_array(array))
        return as_dask_array(self.checkpoints.open_array(key))

    def _map_without_checkpoints(
        self,
        name: str,
        function: Callable[[Key], Result],
        keys: Sequence[Key],
        client: "Client | None",
        thread_count: int,
    ) -> list[Result]:
        tasks = self._make_task_names(name, keys)
        results = self._run_round(name, Round(function, tasks), client, thread_count)
        return [results[task] for task in tasks]

    def _is_brief(self, name: str, task_count: int) -> bool:
        """Predict from the earlier rounds of ``name``, which may have had fewer tasks."""
        if len(timings := self._timings[name]) < _MIN_TIMED_ROUNDS:
            return False
        seconds = [x.seconds * max(1, task_count / x.task_count) for x in timings]
        return max(median(seconds), min(seconds[-2:])) < _BRIEF_ROUND_SECONDS

    def _create_key(self, name: str) -> str:
        slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
        self._round_counts[slug] += 1
        return f"{slug}-{self._round_counts[slug]}"

    def _make_task_names(self, name: str, keys: Sequence[Key]) -> dict[str, Key]:
        prefix = self._create_key(name)
        return {f"{prefix}/{index}": key for index, key in enumerate(keys)}

    def _find_pending_tasks(
        self, name: str, keys: Sequence[Key]
    ) -> tuple[list[str], dict[str, Key]]:
        """Return every task's checkpoint key, and the tasks that have no checkpoint."""
        tasks = self._make_task_names(name, keys)
        completed = self.checkpoints.find_keys(tasks)
        return list(tasks), {task: key for task, key in tasks.items() if task not in completed}

    def _run_round(
        self,
        name: str,
        round_: Round,
        client: "Client | None",
        thread_count: int,
        task_count: int = 0,
    ) -> dict[str, Any]:
        """``task_count``, if given, includes the tasks that have a checkpoint."""
        pending_count = len(round_.tasks)
        reused_count = max(0, task_count - pending_count)
        self.run_count += pending_count
        self.reused_count += reused_count
        start = time.perf_counter()
        try:
            with track_round(name, pending_count + reused_count, reused_count) as callback:
                if client and pending_count:
                    outcomes = run_on_workers(round_, callback, client, self.checkpoints)
                else:
                    outcomes = run_on_threads(round_, callback, thread_count)
        except KeyboardInterrupt:
            print("Stopping. The same command resumes the run.", file=sys.stderr)
            raise
        except TaskError as error:
            raise TaskError(f"{name}: {error}; the same command resumes the run") from error
        if pending_count and not reused_count:
            seconds = sum(x.seconds for x in outcomes.values())
            self._timings[name].append(_Timing(pending_count, seconds))
        self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - start, 3)
        return {task: outcome.result for task, outcome in outcomes.items()}


def _save_array(
    checkpoints: CheckpointStore, max_returned_bytes: int | None, task: str, array: np.ndarray
) -> np.ndarray | None:
    checkpoints.write_arrays(task, array)
    return array if max_returned_bytes is None or array.nbytes <= max_returned_bytes else None

"""One round of tasks, with retries, on the client's threads or on Dask workers."""

import concurrent.futures
import pickle
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import dask.config

from ...imputation.errors import InputError, SetupError, TaskError
from ...imputation.execution import limit_blas_threads, use_progress_callback
from ...storage.build import BUILD_ID
from ...storage.stores.checkpoints import CheckpointStore
from .allocator import configure_allocator
from .progress import ProgressCallback
from .serialisation import deserialise_function, serialise_function

if TYPE_CHECKING:
    from distributed import Client

_RETRY_DELAYS = (0.5, 2)  # seconds
_EVENT_SECONDS = 2  # between a task's progress events, each of which the client must handle

TaskFunction = Callable[[Any], Any]
SaveFunction = Callable[[str, Any], Any]  # checkpoints a task's result, and returns its substitute


class Round(NamedTuple):
    function: TaskFunction
    tasks: Mapping[str, object]  # the keys by task name, in the order in which they start
    save: SaveFunction | None = None


class Outcome(NamedTuple):
    result: Any
    seconds: float  # of computation


def run_on_threads(
    round_: Round, callback: ProgressCallback, thread_count: int
) -> dict[str, Outcome]:
    def run_task(task: str) -> Outcome:
        report = partial(callback, task)
        outcome = _run_task(round_.function, round_.save, report, task, round_.tasks[task])
        report(1)
        return outcome

    pool = concurrent.futures.ThreadPoolExecutor(thread_count)
    try:
        futures = {pool.submit(run_task, task): task for task in round_.tasks}
        return {futures[x]: x.result() for x in concurrent.futures.as_completed(futures)}
    finally:  # After an error, a running task stops when it next reports progress.
        pool.shutdown(wait=False, cancel_futures=True)


def run_on_workers(
    round_: Round, callback: ProgressCallback, client: "Client", checkpoints: CheckpointStore
) -> dict[str, Outcome]:
    """The function's large arrays go through ``checkpoints``, and not through the scheduler."""
    from distributed import KilledWorker, as_completed

    def handle_event(event: tuple[float, tuple[str, float]]) -> None:
        with suppress(InterruptedError):
            callback(*event[1])

    topic, tasks = f"gapmend-{uuid.uuid4().hex}", list(round_.tasks)
    serialised = serialise_function(round_.function, checkpoints)
    run_task = partial(_run_worker_task, checkpoints, serialised, round_.save, topic, BUILD_ID)
    keys = [pickle.dumps(key) for key in round_.tasks.values()]  # Dask would traverse them.
    # Dask starts independent tasks in descending order of their keys' text.
    names: dict[Any, str] = {(topic, f"{len(tasks) - n:09}"): x for n, x in enumerate(tasks)}
    futures, outcomes = [], {}
    try:
        client.subscribe_topic(topic, handle_event)
        # A large cohort's keys take some megabytes, and a user cannot act on the warning.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
            futures = client.map(run_task, tasks, keys, key=list(names))
        for batch in as_completed(futures, loop=client.loop).batches():
            for future, outcome in zip(batch, client.gather(batch), strict=True):
                outcomes[names[future.key]] = pickle.loads(outcome)
                callback(names[future.key], 1)
                future.release()
        return outcomes
    except KilledWorker as error:  # Dask has by then tried it on several workers.
        cause = "each worker that ran it died, perhaps for lack of memory"
        raise TaskError(f"task {names[error.task]} failed on every attempt: {cause}") from None
    except (InputError, TaskError):
        raise
    except Exception as error:  # Dask reports a lost scheduler with many exception types.
        is_task_error = client.status == "running" and any(x.status == "error" for x in futures)
        cause = "a worker failed" if is_task_error else "the Dask scheduler was lost"
        raise TaskError(f"{cause} ({error!r:.200})") from error
    finally:
        with suppress(Exception):
            if client.status == "running":
                if unfinished := [x for x in futures if names[x.key] not in outcomes]:
                    client.cancel(unfinished)
                client.unsubscribe_topic(topic)


def check_build(worker: str, build_id: object, expected: str) -> None:
    if build_id != expected:
        installed = (
            f"gapmend {build_id}" if isinstance(build_id, str) else "another gapmend or none"
        )
        raise SetupError(f"the worker at {worker} has {installed}, and this is gapmend {expected}")


def _run_task(
    function: TaskFunction,
    save: SaveFunction | None,
    report: Callable[[float], None],
    task: str,
    key: object,
) -> Outcome:
    delays = iter(_RETRY_DELAYS)
    while True:
        try:
            start = time.perf_counter()
            with use_progress_callback(report):
                result = function(key)
            seconds = time.perf_counter() - start
            return Outcome(save(task, result) if save else result, seconds)
        except (InputError, InterruptedError):
            raise
        except Exception as error:
            if (delay := next(delays, None)) is None:
                cause = str(error) if isinstance(error, OSError) else repr(error)
                cause = "not enough memory" if isinstance(error, MemoryError) else cause
                raise TaskError(f"task {task} failed on every attempt: {cause}") from error
            time.sleep(delay)


def _run_worker_task(
    checkpoints: CheckpointStore,
    serialised: bytes,
    save: SaveFunction | None,
    topic: str,
    build_id: str,
    task: str,
    key: bytes,
) -> bytes:
    """Return the pickled outcome, whose arrays are then writable in the client."""
    from distributed import get_worker

    configure_allocator()
    limit_blas_threads()  # Never restored: the worker's other threads may still be running tasks.
    worker, last_event = get_worker(), time.monotonic()
    check_build(worker.address, BUILD_ID, build_id)  # It may have joined after the first check.

    def call_function(key: bytes) -> object:
        return deserialise_function(serialised, checkpoints)(pickle.loads(key))

    def report(fraction: float) -> None:
        nonlocal last_event
        if fraction and (now := time.monotonic()) - last_event >= _EVENT_SECONDS:
            last_event = now
            worker.log_event(topic, (task, fraction))

    return pickle.dumps(_run_task(call_function, save, report, task, key))

"""Where a job's tasks run: in this process, on workers started for it, or at a scheduler."""

import logging
import os
import signal
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import dask.config
import numpy as np

from ...imputation.errors import SetupError
from ...imputation.resources import get_memory_limit
from ...storage.build import BUILD_ID
from ...storage.filesystem.streams import redact_url
from ...storage.stores.checkpoints import CheckpointStore
from .forkserver import get_start_method
from .rounds import check_build
from .runner import DaskRunner

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_SECONDS = 5
_LOOPBACK = "127.0.0.1"
_MANIFESTS_VARIABLE = "GAPMEND_DASK_MANIFESTS"  # The Helm chart sets it.
_LOCAL_CONFIG = {
    # The scheduler and the nannies run in the client, where Dask's polling takes 3% of a core each.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.cycle": "10s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.client.scheduler-info-interval": "60s",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "1s",
    # Results are in Zarr, so Dask has nothing to spill, and a paused worker would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    # No task waits at a busy worker while another is idle.
    "distributed.scheduler.worker-saturation": 1.0,
}


@contextmanager
def open_runner(
    checkpoints: CheckpointStore, workers: int, scheduler: str | None
) -> Iterator[DaskRunner]:
    with ExitStack() as stack:
        client = None
        if address := stack.enter_context(open_cluster(workers, scheduler)):
            client = stack.enter_context(_connect_client(address))
            _check_workers(client, checkpoints)
        yield DaskRunner(checkpoints, client)


def has_cluster(workers: int, scheduler: str | None) -> bool:
    return bool(workers or scheduler or os.environ.get(_MANIFESTS_VARIABLE))


def open_cluster(workers: int, scheduler: str | None) -> AbstractContextManager[str | None]:
    """Yield the address of a scheduler, or None if tasks are to run in this process."""
    manifests = os.environ.get(_MANIFESTS_VARIABLE)
    if has_cluster(workers, scheduler):
        import distributed  # noqa: F401 (sets the level of its log as it loads)

        for log in ("distributed", "distributed.client"):  # Errors are reported as one line.
            logging.getLogger(log).setLevel(logging.CRITICAL)
    if workers:
        return _start_local_cluster(workers)
    if manifests and not scheduler:
        from .kubernetes import open_operator_cluster

        return open_operator_cluster(manifests)
    return nullcontext(scheduler)


@contextmanager
def _start_local_cluster(workers: int) -> Iterator[str]:
    from distributed import Client, LocalCluster

    # Dask serves HTTP even without a dashboard, by default on every interface.
    any_port = f"{_LOOPBACK}:0"
    config = _LOCAL_CONFIG | {"distributed.worker.multiprocessing-method": get_start_method()}
    with (
        dask.config.set(config),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=get_memory_limit() // workers,
            env=dict(os.environ),  # The fork server has the environment of its first job.
            host=_LOOPBACK,
            dashboard_address=any_port,
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": False},
            scheduler_sync_interval=60,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        # Ctrl-C reaches every process, and the client shuts the workers down.
        with Client(cluster, set_as_default=False) as client:
            client.run(_ignore_interrupts)
        yield cluster.scheduler_address


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _connect_client(scheduler: str) -> "Client":
    from distributed import Client

    try:
        return Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise SetupError(f"no Dask scheduler answers at {redact_url(scheduler)}: {error}") from None


def _check_workers(client: "Client", checkpoints: CheckpointStore) -> None:
    if not client.nthreads():
        print("Waiting for the scheduler to get a worker.")
        client.wait_for_workers(1)
    # A standard library function, since a worker may have no gapmend.
    build_ids = _query_workers(client, resolve_name, "gapmend.storage.build:BUILD_ID")
    for worker, build_id in build_ids.items():
        check_build(worker, build_id, BUILD_ID)
    checkpoints.write_arrays(probe := f"probe-{uuid.uuid4().hex}", np.ones(1))
    for worker, is_visible in _query_workers(client, checkpoints.has_key, probe).items():
        if is_visible is not True:
            raise SetupError(
                f"the worker at {worker} must see the output directory at the same path or URL, "
                "with credentials of its own"
            )


def _query_workers(
    client: "Client", function: Callable[[str], object], argument: str
) -> dict[str, object]:
    """Return each worker's result or exception. A worker that dies meanwhile is omitted."""
    from distributed.comm import CommClosedError

    results, live = client.run(function, argument, on_error="return"), client.nthreads()
    return {k: x for k, x in results.items() if k in live and not isinstance(x, CommClosedError)}

"""A run's lock and cluster, which start when a stage first needs them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import cached_property

from ...imputation.context import set_variable
from ...storage.filesystem.state_directory import StateDirectory
from ...storage.stores.checkpoints import CheckpointStore
from ...storage.stores.shared_input_store import SharedInputStore
from .cluster import has_cluster, open_runner
from .runner import DaskRunner

ClusterOpener = Callable[[int, str | None], str | None]  # (workers, scheduler) to an address
_current: ContextVar["Workspace"] = ContextVar("workspace")


class Workspace:
    """``get_scheduler`` supplies a cluster that outlives the run, as in a batch."""

    def __init__(
        self,
        output: str,
        workers: int,
        scheduler: str | None,
        get_scheduler: ClusterOpener | None = None,
    ) -> None:
        self._output, self._cluster_options = output, (workers, scheduler)
        self._get_scheduler = get_scheduler
        self._lock_stack, self._cluster_stack = ExitStack(), ExitStack()
        self._first_runner: DaskRunner | None = None
        self.has_cluster = has_cluster(workers, scheduler)

    @cached_property
    def state_directory(self) -> StateDirectory:
        return StateDirectory(self._output)

    def acquire_lock(self) -> None:
        """Lock the output directory until ``close``."""
        self._lock_stack.enter_context(self.state_directory.acquire_lock())

    @cached_property
    def input_store(self) -> SharedInputStore:
        """The first access locks the output directory and starts the cluster."""
        self.acquire_lock()
        url = self.state_directory.input_url
        return SharedInputStore(url, self._create_runner(CheckpointStore(url)))

    @contextmanager
    def open_runner(self, checkpoints: CheckpointStore) -> Iterator[DaskRunner]:
        """The cluster stops on exit, so that no task of its own writes during the clean-up."""
        with self._cluster_stack:
            yield self._create_runner(checkpoints)

    def close(self) -> None:
        with self._lock_stack:
            self._cluster_stack.close()

    def _create_runner(self, checkpoints: CheckpointStore) -> DaskRunner:
        if self._first_runner:
            return DaskRunner(checkpoints, self._first_runner.client)
        options = self._cluster_options
        if self._get_scheduler:
            options = 0, self._get_scheduler(*options)
        self._first_runner = self._cluster_stack.enter_context(open_runner(checkpoints, *options))
        return self._first_runner


def use_workspace(workspace: Workspace) -> AbstractContextManager[object]:
    return set_variable(_current, workspace)


def get_cluster_workspace() -> Workspace | None:
    """Return the workspace of the running read stage, if its job has workers."""
    workspace = _current.get(None)
    return workspace if workspace and workspace.has_cluster else None

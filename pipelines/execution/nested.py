"""Computations that use a runner themselves, and whose intermediate checkpoints are temporary."""

from collections.abc import Callable

import numpy as np

from ...imputation.execution import Runner
from ...storage.filesystem.operations import delete_tree
from ...storage.filesystem.streams import resolve_filesystem, wrap_io_errors
from ...storage.stores.checkpoints import CheckpointStore
from .runner import DaskRunner


def run_nested(runner: Runner, name: str, compute: Callable[[Runner], np.ndarray]) -> np.ndarray:
    """Return ``compute(runner)``, and keep only that result in the scratch directory.

    ``name`` must be unique within the job. An interrupted computation resumes from its own tasks.
    """
    if not isinstance(runner, DaskRunner):
        return compute(runner)
    key, url = f"nested/{name}", f"{runner.checkpoints.url}/nested-tasks/{name}"
    if runner.checkpoints.has_key(key):
        runner.reused_count += 1
        return runner.checkpoints.read_array(key)
    nested = DaskRunner(CheckpointStore(url), runner.client)
    nested.seconds = runner.seconds
    runner.checkpoints.write_arrays(key, result := compute(nested))
    runner.run_count += nested.run_count
    runner.reused_count += nested.reused_count
    with wrap_io_errors(url):
        delete_tree(*resolve_filesystem(url))
    return result

"""The write stage: the exports and the report, rendered from the result store.

For a large store, one round of tasks renders each file, or each part of a ``PartitionedFile``.
A second round joins the parts and hashes the store.
"""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import dask.config
import xarray as xr

from ...imputation.execution import Runner, declare_rounds
from ...storage.filesystem import manifest, staging
from ...storage.filesystem.manifest import STORE
from ...storage.filesystem.output_directory import OutputDirectory
from ...storage.filesystem.streams import resolve_filesystem, wrap_io_errors
from ...storage.formats.writers import PartitionedFile
from ...storage.stores.result_store import has_large_variables, list_chunked, reopen_store
from ..execution.progress import measure_time
from ..reporting.report import REPORT, render_file
from .report_process import submit_report

_HASH_BATCH_SIZE = 128  # of the store's files, in one task


class _Part(NamedTuple):
    name: str
    number: int = 0
    rows: slice | None = None  # None for a whole file


class _FileWriter:
    """Its pickle omits the store, which a worker opens from ``directory_url`` instead."""

    def __init__(self, store: xr.DataTree, directory: OutputDirectory) -> None:
        self._store: xr.DataTree | None = store
        self._label, self._url = directory.name, directory.staging_url
        self._chunked_names = {x: list_chunked(y.to_dataset()) for x, y in store.children.items()}
        self._is_copy = False

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_store": None, "_is_copy": True}

    def write_part(self, part: _Part) -> list[str]:
        """Return the checksum of a whole file."""
        url = f"{self._url}/{part.name}"
        with wrap_io_errors(self._label), self._open_store() as store:
            file = render_file(store, part.name)
            if part.rows is None or not isinstance(file, PartitionedFile):
                return [staging.write_file(url, file)]
            staging.write_part(url, part.number, file.format_part(part.rows))
        return []

    def join_parts(self, name: str, part_count: int) -> list[str]:
        with wrap_io_errors(self._label):
            return [staging.join_parts(f"{self._url}/{name}", part_count)]

    def hash_store_files(self, names: list[str]) -> list[str]:
        with wrap_io_errors(self._label):
            return manifest.hash_files(*resolve_filesystem(f"{self._url}/{STORE}"), names)

    @contextmanager
    def _open_store(self) -> Iterator[xr.DataTree]:
        if self._store is None:
            self._store = reopen_store(f"{self._url}/{STORE}", self._chunked_names)
        # On a worker, Dask's default is to submit to the cluster, which would deadlock.
        with dask.config.set({"scheduler": "synchronous"} if self._is_copy else {}):
            yield self._store


def write_files(store: xr.DataTree, directory: OutputDirectory, runner: Runner) -> dict[str, float]:
    """Stage the exports and the report, and return the seconds that each took, in all tasks."""
    if any(has_large_variables(x.to_dataset()) for x in store.children.values()):
        # Libraries' own filters would otherwise be restored out of order by concurrent threads.
        with warnings.catch_warnings(action="ignore"):
            return _write_in_tasks(store, directory, runner)
    seconds: dict[str, float] = {}
    report = submit_report(store)
    for name in store.attrs["files"]:
        with measure_time(seconds, name):
            directory.stage_file(name, report if name == REPORT else render_file(store, name))
    return seconds


def _write_in_tasks(
    store: xr.DataTree, directory: OutputDirectory, runner: Runner
) -> dict[str, float]:
    writer, seconds = _FileWriter(store, directory), dict.fromkeys(store.attrs["files"], 0.0)
    ranges = {name: _get_row_ranges(store, name) for name in seconds}
    partitioned = [name for name in ranges if len(ranges[name]) > 1]
    # Whole files come first, since they may take longest. The report is the last file.
    parts = [_Part(name) for name in reversed(ranges) if name not in partitioned]
    parts += [_Part(name, *x) for name in partitioned for x in enumerate(ranges[name])]
    declare_rounds([("write", 6), ("join", 1)])
    results = runner.map_transient("write", partial(_time_call, writer.write_part), parts)

    with wrap_io_errors(directory.name):
        names = manifest.list_store_files(*resolve_filesystem(directory.staged_store_url))
    batches = [names[x : x + _HASH_BATCH_SIZE] for x in range(0, len(names), _HASH_BATCH_SIZE)]
    calls = [partial(writer.join_parts, name, len(ranges[name])) for name in partitioned]
    calls += [partial(writer.hash_store_files, batch) for batch in batches]
    results += runner.map_transient("join", _time_call, calls)

    outputs = [*(part.name for part in parts), *partitioned, *[STORE] * len(batches)]
    checksums: dict[str, list[str]] = {name: [] for name in [*seconds, STORE]}
    for name, (task_checksums, task_seconds) in zip(outputs, results, strict=True):
        checksums[name] += task_checksums
        if name != STORE:
            seconds[name] = round(seconds[name] + task_seconds, 3)
    checksums[STORE] = [manifest.combine_checksums(names, checksums[STORE])]
    directory.add_checksums({name: checksum for name, (checksum,) in checksums.items()})
    return seconds


def _get_row_ranges(store: xr.DataTree, name: str) -> Sequence[slice]:
    file = render_file(store, name)
    return file.row_ranges if isinstance(file, PartitionedFile) else []


def _time_call(function: Callable[..., list[str]], *arguments: object) -> tuple[list[str], float]:
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start

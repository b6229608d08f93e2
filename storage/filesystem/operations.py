"""Filesystem operations on literal paths.

fsspec's ``rm``, ``mv``, ``copy`` and ``cat`` expand ``*``, ``?`` and ``[]``, and its ``makedirs``
creates buckets. Use these functions instead.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from ...imputation.errors import SetupError
from .local import revalidate_path

FileInfo = dict[str, Any]  # the result of fsspec's ``info``
Result = TypeVar("Result")
_OBJECT_STORE_PROTOCOLS = {"s3", "gs", "gcs", "abfs"}
_THREAD_COUNT = 8


def is_local(filesystem: AbstractFileSystem) -> bool:
    return isinstance(filesystem, LocalFileSystem)


def is_object_store(filesystem: AbstractFileSystem) -> bool:
    protocol = filesystem.protocol
    protocols = [protocol] if isinstance(protocol, str) else protocol
    return not _OBJECT_STORE_PROTOCOLS.isdisjoint(protocols)


def format_url(filesystem: AbstractFileSystem, path: str) -> str:
    return path if is_local(filesystem) else filesystem.unstrip_protocol(path)


def to_timestamp(time: datetime | float) -> float:
    return time.timestamp() if isinstance(time, datetime) else time


def check_bucket(filesystem: AbstractFileSystem, path: str) -> None:
    """Raise if the bucket of ``path`` is absent. Some servers would create it on the first write.

    Lists only a prefix under ``path``, since the user may have no access to the bucket's root.
    """
    try:
        filesystem.find(f"{path}/.gapmend-probe")
    except FileNotFoundError:
        raise SetupError(f"the bucket {path.partition('/')[0]!r} does not exist") from None


def create_directory(filesystem: AbstractFileSystem, path: str) -> None:
    if is_object_store(filesystem):
        check_bucket(filesystem, path)
    else:
        filesystem.makedirs(path, exist_ok=True)


def list_directory(filesystem: AbstractFileSystem, path: str) -> dict[str, FileInfo]:
    """Return the current entries by name. An absent directory has none."""
    filesystem.invalidate_cache()
    try:
        entries = filesystem.ls(path, detail=True)
    except FileNotFoundError:
        return {}
    return {name: x for x in entries if (name := x["name"].removeprefix(path).strip("/"))}


def list_files(filesystem: AbstractFileSystem, path: str) -> list[str]:
    """Return the sorted relative paths of all files and links under ``path``. Follow no link."""
    if is_local(filesystem):  # fsspec's ``find`` would stat each entry.
        revalidate_path(path)
        return sorted(_iter_local_files(path, ""))
    filesystem.invalidate_cache()
    prefix, names = f"{path}/", sorted(filesystem.find(path, detail=True))
    return [x.removeprefix(prefix) for x in names if x.startswith(prefix) and not x.endswith("/")]


def _iter_local_files(directory: str, prefix: str) -> Iterator[str]:
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _iter_local_files(entry.path, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name


def map_paths(function: Callable[[str], Result], paths: Iterable[str]) -> list[Result]:
    """Map on a thread pool, to overlap an object store's round trips."""
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:
        return list(executor.map(function, paths))


def delete_file(filesystem: AbstractFileSystem, path: str) -> None:
    with suppress(FileNotFoundError):
        filesystem.rm_file(path)


def delete_tree(filesystem: AbstractFileSystem, path: str) -> None:
    """Delete a directory and its contents. A symbolic link is deleted, but not its target."""
    if is_local(filesystem):
        if filesystem.lexists(path):
            filesystem.rm(path, recursive=True)  # The local implementation expands no pattern.
        return
    map_paths(lambda name: delete_file(filesystem, f"{path}/{name}"), list_files(filesystem, path))
    if not is_object_store(filesystem):
        for directory in sorted({path, *filesystem.find(path, withdirs=True)}, reverse=True):
            with suppress(FileNotFoundError):
                filesystem.rmdir(directory)


def move_file(filesystem: AbstractFileSystem, source: str, target: str) -> None:
    if is_local(filesystem):
        filesystem.mv(source, target)  # The local implementation expands no pattern.
    else:
        filesystem.cp_file(source, target)
        filesystem.rm_file(source)

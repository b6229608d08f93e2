"""Writing of staged files by tasks, any of which may be repeated or killed."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO

from ...imputation.chunks import prefetch_map
from .manifest import hash_file
from .operations import delete_file, is_local, is_object_store, map_paths, move_file
from .streams import resolve_filesystem

_LOCAL_READ_BYTES = 2**20  # It stays in the processor's cache for the hash and the write.


def write_file(url: str, chunks: Iterable[bytes]) -> str:
    """Write a file atomically, and return its SHA-256."""
    digest = hashlib.sha256()
    with _open_atomically(url) as file:
        for chunk in chunks:
            file.write(chunk)
            digest.update(chunk)
    return digest.hexdigest()


def write_part(url: str, index: int, chunks: Iterable[bytes]) -> None:
    """Write a part of the file at ``url`` atomically, for ``join_parts``."""
    with _open_atomically(_get_part_location(url, index)) as file:
        for chunk in chunks:
            file.write(chunk)


def join_parts(url: str, part_count: int) -> str:
    """Concatenate a file's parts, delete them, and return the file's SHA-256."""
    filesystem, path = resolve_filesystem(url)
    part_paths = [_get_part_location(path, index) for index in range(part_count)]
    filesystem.invalidate_cache()
    if filesystem.exists(path):  # An earlier attempt may have deleted some of the parts.
        checksum = hash_file(filesystem, path)
    else:
        checksum = write_file(url, _read_parts(url, part_paths))
    map_paths(partial(delete_file, filesystem), part_paths)
    return checksum


def _get_part_location(location: str, index: int) -> str:
    return f"{location}.part{index}"


def _read_parts(url: str, paths: Sequence[str]) -> Iterator[bytes]:
    filesystem = resolve_filesystem(url)[0]
    if not is_local(filesystem):  # Downloads overlap the hashing and the upload.
        yield from prefetch_map(filesystem.cat_file, paths)
        return
    for path in paths:
        with filesystem.open(path, "rb") as file:
            yield from iter(partial(file.read, _LOCAL_READ_BYTES), b"")


@contextmanager
def _open_atomically(url: str) -> Iterator[IO[bytes]]:
    """The file appears only when it is complete, so a stale worker cannot truncate it."""
    filesystem, path = resolve_filesystem(url)
    if not is_object_store(filesystem):
        with filesystem.open(temporary := f"{path}.{uuid.uuid4().hex[:8]}.partial", "wb") as file:
            yield file
        move_file(filesystem, temporary, path)
        return
    with filesystem.open(path, "wb") as file:
        try:
            yield file
        except BaseException:
            file.closed = True  # Closing would otherwise complete the upload.
            with suppress(Exception):
                file.discard()
            raise

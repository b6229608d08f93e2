"""An input file as workers read it: at its own location if they see it, or else as a copy."""

import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from ...imputation.errors import SetupError
from . import operations
from .local import revalidate_path
from .streams import Location, open_input_chunks, redact_url, resolve_filesystem, wrap_io_errors

_BLOCK_BYTES = 2**21  # of a remote file with random access; fsspec caches 32 blocks


class UnreachableFileError(SetupError):
    """A worker has no such file, no access to it, or another file at its path."""


class SharedFile(NamedTuple):
    url: str
    size: int
    modification_time: float | None = None  # None for a copy in the output directory

    @classmethod
    def from_location(cls, location: Location) -> "SharedFile":
        """A URL that may hold a secret is never sent to a worker."""
        if redact_url(location) == str(location) and "::" not in str(location):
            with suppress(Exception):  # Each filesystem has its own exception types.
                filesystem, path = resolve_filesystem(location)
                filesystem.invalidate_cache()
                time = operations.to_timestamp(filesystem.modified(path))
                return cls(operations.format_url(filesystem, path), filesystem.size(path), time)
        raise UnreachableFileError(f"{redact_url(location)} cannot be shared with workers")

    @classmethod
    def from_copy(cls, location: Location, directory: str, decompress: bool) -> "SharedFile":
        suffix = "" if decompress else PurePosixPath(redact_url(location)).suffix
        url = f"{directory}/{uuid.uuid4().hex}{suffix if suffix[1:].isalnum() else ''}"
        with open_input_chunks(location, decompress=decompress) as chunks:
            return cls(url, _write_chunks(url, chunks))

    def get_url(self) -> str:
        """Raise unless this process sees the same file as the client."""
        if self.modification_time is not None and self.from_location(self.url) != self:
            raise UnreachableFileError(f"a worker sees another file at {self.url}")
        return self.url

    def read_range(self, start: int, stop: int) -> bytes:
        filesystem, path = resolve_filesystem(self.get_url())
        with wrap_io_errors(self.url):
            return filesystem.cat_file(path, start=start, end=stop)

    def open_seekable(self) -> IO[bytes]:
        filesystem, path = resolve_filesystem(self.get_url())
        if operations.is_local(filesystem):
            revalidate_path(path)
            return Path(path).open("rb")
        return filesystem.open(path, block_size=_BLOCK_BYTES, cache_type="blockcache")


def get_file_size(location: Location) -> int:
    """Return 0 if the size is unknown. The reader reports why a file cannot be read."""
    with suppress(Exception):
        filesystem, path = resolve_filesystem(location)
        return filesystem.size(path) or 0
    return 0


def _write_chunks(url: str, chunks: Iterable[bytes]) -> int:
    filesystem, path = resolve_filesystem(url)
    with wrap_io_errors(url):
        operations.create_directory(filesystem, path.rpartition("/")[0])
        with filesystem.open(path, "wb") as file:
            return sum(map(file.write, chunks))

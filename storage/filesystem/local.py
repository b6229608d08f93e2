"""Local paths on a network filesystem, where another host may have just created an entry.

An NFS client caches a failed lookup until it sees that the parent directory has changed, which
by default takes up to a minute. Opening a directory fetches its attributes (close-to-open
consistency), so a lookup that is repeated after ``revalidate_path`` reaches the server.
"""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

from fsspec.implementations.local import LocalFileSystem


def revalidate_path(path: str | os.PathLike[str]) -> None:
    """Discard the cached lookups of ``path``, and of each ancestor that appears absent."""
    child = os.fspath(path)
    if (parent := os.path.dirname(child)) not in (child, "") and not _open_directory(parent):  # noqa: PTH120
        revalidate_path(parent)
        _open_directory(parent)


def _open_directory(path: str) -> bool:
    """Return False if the directory appears absent."""
    try:
        os.scandir(path).close()
    except (OSError, ValueError) as error:
        return not isinstance(error, FileNotFoundError)
    return True


def _retry_failed_lookup(method: Callable[..., Any]) -> Callable[..., Any]:
    """Repeat a call that reports its path absent. A successful call makes no extra request."""

    @wraps(method)
    def call_method(self: LocalFileSystem, path: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            if (result := method(self, path, *args, **kwargs)) is not False:
                return result
        except (FileNotFoundError, FileExistsError):  # ``makedirs`` may raise either.
            pass
        revalidate_path(self._strip_protocol(os.fspath(path)))
        return method(self, path, *args, **kwargs)

    return call_method


class RevalidatingFileSystem(LocalFileSystem):
    """fsspec implements ``exists``, ``ls``, ``size``, ``cat_file`` and others with these."""

    _open = _retry_failed_lookup(LocalFileSystem._open)
    info = _retry_failed_lookup(LocalFileSystem.info)
    isdir = _retry_failed_lookup(LocalFileSystem.isdir)
    isfile = _retry_failed_lookup(LocalFileSystem.isfile)
    lexists = _retry_failed_lookup(LocalFileSystem.lexists)
    makedirs = _retry_failed_lookup(LocalFileSystem.makedirs)
    rm_file = _retry_failed_lookup(LocalFileSystem.rm_file)

    def mv(self, path1: str, path2: str, *args: Any, **kwargs: Any) -> None:
        """``shutil.move`` would copy after a failed rename, which is not atomic."""
        revalidate_path(path1)
        revalidate_path(path2)
        super().mv(path1, path2, *args, **kwargs)

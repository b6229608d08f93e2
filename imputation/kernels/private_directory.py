"""The cache directory of a user who can write neither to the installation nor to a home."""

import atexit
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import cache


def get_private_directory() -> str:
    """Return a directory in the temporary directory that no other user can write to.

    Caches contain pickles and machine code, so write access to one is code execution. The
    directory is ``gapmend-UID``, which persists between runs, unless another user could control
    that path. It then has a random name, and is deleted on exit.
    """
    if hasattr(os, "geteuid"):  # absent on Windows
        with suppress(OSError):
            path = os.path.join(tempfile.gettempdir(), f"gapmend-{os.geteuid()}")
            with suppress(FileExistsError):
                os.mkdir(path, 0o700)
            if _is_private(path):
                return path
    return _create_process_directory()


def _is_private(path: str) -> bool:
    status, parent = os.lstat(path), os.stat(os.path.dirname(path))
    is_parent_shared = parent.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return (
        stat.S_ISDIR(status.st_mode)
        and status.st_uid == os.geteuid()
        and stat.S_IMODE(status.st_mode) & 0o777 == 0o700
        # Without the sticky bit, a user who can write to the parent can rename its entries.
        and (not is_parent_shared or bool(parent.st_mode & stat.S_ISVTX))
    )


@cache
def _create_process_directory() -> str:
    atexit.register(shutil.rmtree, path := tempfile.mkdtemp(prefix="gapmend-"), ignore_errors=True)
    return path

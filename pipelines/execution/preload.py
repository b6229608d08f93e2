"""What the fork server imports. ``forkserver.start_forkserver`` sets ``PRELOAD_VARIABLE``."""

import os
from importlib import import_module

from .allocator import pause_gc
from .forkserver import PRELOAD_VARIABLE


def _preload_modules(names: list[str]) -> None:
    """The objects are frozen, since a worker's collector would copy every page that has one."""
    with pause_gc():
        for name in names:
            import_module(name)


if _names := os.environ.pop(PRELOAD_VARIABLE, "").split():
    _preload_modules(_names)

"""The memory management of the command and its workers. A library call leaves it alone."""

import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


@cache
def configure_allocator() -> None:
    """Keep glibc from unmapping each freed array: the page faults take a third of a task's time.

    These are the thresholds that glibc reaches by itself after it frees one large array.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**26)
        # Each of Zarr's I/O threads would otherwise retain freed chunks in an arena of its own.
        mallopt(_M_ARENA_MAX, len(os.sched_getaffinity(0)))


@contextmanager
def pause_gc() -> Iterator[None]:
    """Objects created by imports are never garbage, and scanning them takes half a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class TeardownSkipper:
    """Freeing the libraries' objects at exit would take 0.2 s."""

    has_succeeded = False

    def exit_process(self) -> None:
        if self.has_succeeded:
            with suppress(OSError):  # A normal exit then reports it.
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(0)

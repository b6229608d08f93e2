"""The memory and the CPUs that this process may use, within the limits of its cgroups."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import psutil
from joblib import cpu_count

from .errors import SetupError

_CGROUP_ROOT, _MEMBERSHIP_FILE = "/sys/fs/cgroup", "/proc/self/cgroup"
# By controller: its mount point, its limit's file, and the key of anonymous memory in memory.stat.
_HIERARCHIES = {
    "memory": ("/memory", "memory.limit_in_bytes", "total_rss"),  # cgroup v1
    "": ("", "memory.max", "anon"),  # cgroup v2
}


class _Cgroup(NamedTuple):
    limit: int
    used: int  # without the page cache, which the kernel reclaims


@cache
def get_cpu_count() -> int:
    """Return the number of CPUs, within the affinity mask and the cgroup's quota."""
    return cpu_count()


def get_memory_limit() -> int:
    """Return the bytes of physical memory, or a cgroup's lower limit."""
    return min([psutil.virtual_memory().total, *(x.limit for x in _iter_cgroups())])


def get_available_memory() -> int:
    """Return the bytes that can be allocated now without swapping or exceeding a limit."""
    unused = (max(0, x.limit - x.used) for x in _iter_cgroups())
    return min([psutil.virtual_memory().available, *unused])


def check_memory(required_bytes: float, subject: str, advice: str = "") -> None:
    """Raise if ``required_bytes``, a lower bound on the peak, exceed the memory limit.

    ``subject`` starts the message, as in "a matrix of 20,000 taxa", and ``advice`` ends it.
    """
    if required_bytes > (limit := get_memory_limit()):
        raise SetupError(
            f"{subject} needs at least {format_bytes(required_bytes)} of memory, and the limit "
            f"here is {format_bytes(limit)}{f'; {advice}' if advice else ''}"
        )


def format_bytes(byte_count: float) -> str:
    """
    >>> format_bytes(3 * 2**29), format_bytes(2**28)
    ('1.5 GiB', '256 MiB')
    """
    if byte_count < 2**30:
        return f"{byte_count / 2**20:,.0f} MiB"
    return f"{byte_count / 2**30:,.1f} GiB"


def _iter_cgroups() -> Iterator[_Cgroup]:
    """Yield this process's cgroup and its ancestors, where they have a memory limit.

    Dask reads only the root of the mount, which misses the limit of a Slurm job or a systemd unit.
    """
    for line in _read_text(_MEMBERSHIP_FILE).splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in _HIERARCHIES.keys() & controllers.split(","):
            mount, limit_file, used_key = _HIERARCHIES[controller]
            names = [name for name in path.split("/") if name]
            for depth in range(len(names) + 1):
                directory = posixpath.join(_CGROUP_ROOT + mount, *names[:depth])
                if (limit := _read_text(f"{directory}/{limit_file}").strip()).isdigit():
                    fields = _read_text(f"{directory}/memory.stat").split()
                    statistics = dict(zip(fields[::2], fields[1::2], strict=False))
                    yield _Cgroup(int(limit), int(statistics.get(used_key, 0)))


def _read_text(path: str) -> str:
    with suppress(OSError), open(path) as file:  # noqa: PTH123
        return file.read()
    return ""

"""The command's fork server, which imports gapmend once for all local workers.

It imports while the command does, so that workers are ready as soon as they are forked.
A library call spawns its workers instead, since a process has only one fork server.
"""

import multiprocessing
import signal
import sys

from .environment import set_environment

PRELOAD_VARIABLE = "GAPMEND_PRELOAD"  # module names, separated by spaces
_MODULES = ["distributed", "dask.array"]
# As Dask sets them for a spawned worker. Libraries read them on import.
_THREAD_VARIABLES = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"
_start_method = "spawn"


def start_forkserver(*jobs: str) -> None:
    """Start importing the modules of ``jobs`` in the background. Call it on the main thread."""
    global _start_method
    if sys.platform != "linux":  # Other systems' libraries may not survive a fork.
        return
    from multiprocessing.forkserver import ensure_running

    package = __name__.rsplit(".", 2)[0]
    modules = [*_MODULES, f"{package}.execution.cluster"] + [
        f"{package}.jobs.{job.split()[-1]}.{'study' if job.startswith('study') else 'job'}"
        for job in jobs
    ]
    variables = dict.fromkeys(_THREAD_VARIABLES, "1") | {PRELOAD_VARIABLE: " ".join(modules)}
    multiprocessing.set_forkserver_preload([f"{__package__}.preload"])
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # inherited: no traceback on Ctrl-C
    try:
        with set_environment(variables):
            ensure_running()
        _start_method = "forkserver"
    finally:
        signal.signal(signal.SIGINT, handler)


def get_start_method() -> str:
    return _start_method

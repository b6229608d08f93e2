"""The command's second process, which imports matplotlib and draws a small job's report.

That takes a quarter of such a job's time, during which a second core would otherwise be idle.
"""

import multiprocessing
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection

import xarray as xr

from ...imputation.resources import get_cpu_count
from ..reporting.report import REPORT, import_renderer, render_file

_connections: list[Connection] = []  # to the process, until it receives its one store


def start_report_process(job: str) -> None:
    # Only Linux's libraries survive a fork, and only one without other threads.
    if sys.platform == "linux" and get_cpu_count() > 1 and threading.active_count() == 1:
        own_end, child_end = multiprocessing.Pipe()
        _connections.append(own_end)
        context = multiprocessing.get_context("fork")
        context.Process(target=_serve_report, args=(job, child_end), daemon=True).start()
        child_end.close()


def submit_report(store: xr.DataTree) -> Iterator[bytes]:
    """Start to render the report of a store that is in memory, and return its contents.

    If the process is absent or fails, iteration renders the report here, which raises any error.
    """
    connection = _connections.pop() if _connections else None
    if connection:
        with suppress(OSError):
            connection.send(store.to_dict())

    def iter_report() -> Iterator[bytes]:
        if connection:
            with connection, suppress(EOFError, OSError):
                return (yield connection.recv_bytes())
        yield from render_file(store, REPORT)

    return iter_report()


def _serve_report(job: str, connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _connections.pop().close()  # so that ``recv`` fails if the command is killed
    with suppress(Exception):
        import_renderer(job, "figures")
        from ..reporting.figures.style import create_panels, render_svg

        render_svg(create_panels(2)[0])  # loads the fonts and the backend
        store = xr.DataTree.from_dict(connection.recv())
        connection.send_bytes(b"".join(render_file(store, REPORT)))

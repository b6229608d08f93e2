"""The Prefect server of one run. Call ``flows.configure_prefect`` before importing this module.

Prefect's own temporary server imports its modules twice, in the client and in a new interpreter,
and blocks the client meanwhile. This one is forked, and starts while the client imports the job.
"""

import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import wait
from typing import Any

from prefect.context import refresh_global_settings_context
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

from ..execution.allocator import pause_gc
from ..execution.environment import set_environment

_LOOPBACK = "127.0.0.1"
_STOP_TIMEOUT = 5  # seconds
_SERVER_SETTINGS = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    # gapmend uses no block type, and a dedicated server registers them when it starts.
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
}


@contextmanager
def open_temporary_server() -> Iterator[None]:
    """Start a server without waiting for it, and point this process's clients at it.

    Its socket already listens, so the first request blocks until the server is ready.
    """
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    stop_reader, stop_writer = context.Pipe(duplex=False)
    with socket.create_server((_LOOPBACK, 0)) as listener:
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
        process = context.Process(target=_run_server, args=(listener, stop_reader), daemon=True)
        process.start()
    try:
        print(f"Starting temporary server on {address}", file=sys.stderr)
        with set_environment({"PREFECT_API_URL": f"{address}/api", "PREFECT_UI_URL": ""}):
            refresh_global_settings_context()  # Prefect's background threads read that one.
            try:
                yield
            finally:
                APILogWorker.drain_all(_STOP_TIMEOUT)
                EventsWorker.drain_all(_STOP_TIMEOUT)
    finally:
        stop_writer.send(None)
        process.join(_STOP_TIMEOUT)
        process.kill()
        process.join()


def _run_server(listener: socket.socket, stop_reader: Any) -> None:
    """Serve until the parent sends to ``stop_reader`` or dies.

    The server ignores the signals that stop the run, so that it records the run's final state.
    """
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    os.environ.update(_SERVER_SETTINGS)
    with pause_gc():
        refresh_global_settings_context()
        import uvicorn
        from prefect.server.api.server import create_app

        app = create_app(ephemeral=True, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on"))

    def stop_on_request() -> None:
        parent: Any = multiprocessing.parent_process()
        wait([stop_reader, parent.sentinel])
        server.should_exit = True

    threading.Thread(target=stop_on_request, daemon=True).start()
    # On the main thread, uvicorn would install its own signal handlers.
    (thread := threading.Thread(target=server.run, args=([listener],))).start()
    thread.join()

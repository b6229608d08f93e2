"""Mutual exclusion of runs in a directory, on any filesystem, with no cleanup after a crash."""

import os
import re
import socket
import threading
import time
import uuid
import zlib
from contextlib import suppress

import psutil
from fsspec import AbstractFileSystem

from ...imputation.errors import SetupError
from .local import revalidate_path
from .operations import create_directory, delete_file, is_local, list_directory

HEARTBEAT_SECONDS, STALE_SECONDS = 1, 15
_ACQUIRING = b"acquiring "  # the prefix of a heartbeat, until the run holds the lease
_LEASE_NAME = re.compile(r"[0-9a-f]{8}-\d+-[0-9a-f]{32}")  # host id, process id, UUID


class Lease:
    """Each run rewrites its own file as a heartbeat, and proceeds only if no other file changes.

    No clocks are compared. ``verify_ownership`` detects an expired lease by its deleted file.
    """

    def __init__(
        self, filesystem: AbstractFileSystem, directory: str, stale_seconds: float | None = None
    ) -> None:
        self.directory, self._filesystem = directory, filesystem
        self._stale_seconds, self._prefix = stale_seconds or STALE_SECONDS, _ACQUIRING
        self._name = f"{_get_host_id()}-{os.getpid()}-{uuid.uuid4().hex}"
        self._path = f"{directory}/{self._name}"
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._send_heartbeats, daemon=True)

    def acquire(self) -> None:
        if not self.try_acquire():
            raise SetupError("another run is using the directory; wait, or change the output")

    def try_acquire(self) -> bool:
        """Of several runs that start together, the one with the smallest name proceeds."""
        is_acquired = False
        try:
            create_directory(self._filesystem, self.directory)
            self._filesystem.pipe_file(self._path, self._prefix)
            self._thread.start()
            is_acquired = self._expire_competing_leases()
        finally:
            if is_acquired:
                self._prefix = b""
            else:
                self.release()
        return is_acquired

    def verify_ownership(self) -> None:
        if not self._has_lease_file():
            raise OSError("lease expired: this run stalled, and another run locked the directory")

    def release(self) -> None:
        self._released.set()
        if self._thread.is_alive():
            self._thread.join(STALE_SECONDS)
        with suppress(Exception):  # A file that remains expires.
            self._filesystem.rm_file(self._path)

    def _expire_competing_leases(self) -> bool:
        """Return False if a live run holds the lease, or has priority."""
        previous, deadline = self._read_competing_leases(), time.monotonic() + self._stale_seconds
        while (competing := self._read_competing_leases()) and not all(map(_has_exited, competing)):
            for name, heartbeat in competing.items() - previous.items():
                # A file is empty while it is rewritten.
                if heartbeat and (name < self._name or not heartbeat.startswith(_ACQUIRING)):
                    return False
                deadline = time.monotonic() + self._stale_seconds
            if time.monotonic() > deadline:
                break
            previous = competing
            time.sleep(HEARTBEAT_SECONDS / 2)
        for name in competing:
            delete_file(self._filesystem, f"{self.directory}/{name}")
        return True

    def _has_lease_file(self) -> bool:
        if is_local(self._filesystem):  # NFS also caches a successful lookup.
            revalidate_path(self._path)
        self._filesystem.invalidate_cache()
        return bool(self._filesystem.exists(self._path))

    def _send_heartbeats(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):  # The main thread reports filesystem failures.
                if self._has_lease_file():
                    self._filesystem.pipe_file(self._path, self._prefix + uuid.uuid4().hex.encode())

    def _read_competing_leases(self) -> dict[str, bytes]:
        leases = {}
        for name in list_directory(self._filesystem, self.directory):
            if name != self._name and _LEASE_NAME.fullmatch(name):
                with suppress(FileNotFoundError):
                    leases[name] = self._filesystem.cat_file(f"{self.directory}/{name}")
        return leases


def _get_host_id() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def _has_exited(name: str) -> bool:
    """Whether the lease's process ran on this host and has exited, which avoids the timeout."""
    host, pid, _ = name.split("-")
    return host == _get_host_id() and not psutil.pid_exists(int(pid))

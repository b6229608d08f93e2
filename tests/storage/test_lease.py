"""Mutual exclusion of runs that start together."""

import threading
from concurrent.futures import ThreadPoolExecutor

from gapmend.storage.filesystem import lease
from gapmend.storage.filesystem.streams import resolve_filesystem


def test_exactly_one_of_simultaneous_runs_acquires_lease(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.02)
    barrier, expire_leases = threading.Barrier(3), lease.Lease._expire_competing_leases

    def expire_leases_together(self):
        barrier.wait(30)  # Each run has written its file.
        return expire_leases(self)

    leases = [lease.Lease(*resolve_filesystem(tmp_path)) for _ in range(4)]
    with monkeypatch.context() as patch, ThreadPoolExecutor(3) as pool:
        patch.setattr(lease.Lease, "_expire_competing_leases", expire_leases_together)
        results = list(pool.map(lease.Lease.try_acquire, leases[:3]))
    assert sum(results) == 1 and not leases[3].try_acquire()
    (holder := leases[results.index(True)]).verify_ownership()
    holder.release()
    assert not list(tmp_path.iterdir())

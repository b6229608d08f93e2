"""Jobs and storage on a filesystem that caches failed lookups, as an NFS client does."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from network_filesystem import NegativeLookupCache

from gapmend.pipelines import run_job
from gapmend.pipelines.execution import rounds
from gapmend.storage import open_store, read_layer
from gapmend.storage.filesystem import discovery, operations, staging
from gapmend.storage.filesystem.shared_files import SharedFile
from gapmend.storage.filesystem.streams import resolve_filesystem
from gapmend.storage.stores.checkpoints import CheckpointStore
from gapmend.storage.stores.result_store import write_store


@pytest.fixture
def cache(tmp_path, monkeypatch):
    return NegativeLookupCache(tmp_path, monkeypatch)


def test_simulation_hides_file_until_its_directory_is_opened(cache):
    (path := cache.root / "file").write_text("x")
    assert path.exists()
    cache.switch_host()
    assert not path.exists()
    assert list(cache.root.iterdir()) == [path] and path.exists()


@pytest.mark.parametrize("protocol", ["", "file://"])
def test_other_host_finds_checkpoints(cache, protocol):
    store = CheckpointStore(f"{protocol}{cache.root}/scratch")
    for index in range(2):
        store.write_arrays(f"round/{index}", np.arange(5.0) + index)
        cache.switch_host()
    assert store.find_keys(["round/0", "round/1", "round/2"]) == {"round/0", "round/1"}
    cache.switch_host()
    np.testing.assert_array_equal(store.read_array("round/1"), np.arange(5.0) + 1)


def test_other_host_reads_stored_chunks_and_not_fill_values(cache):
    values = np.arange(6.0).reshape(2, 3)
    write_store(
        url := f"{cache.root}/a/store.zarr", {"x": xr.Dataset({"v": (["i", "j"], values)})}, {}
    )
    cache.switch_host()
    variable = open_store(url)["x/v"]
    cache.switch_host()
    np.testing.assert_array_equal(variable.values, values)


def test_other_host_finds_parts_copies_and_records(cache):
    filesystem, directory = resolve_filesystem(cache.root / "a/b")
    discovery.write_record(f"{directory}/status.json", state="done")
    for index in range(2):
        cache.switch_host()
        staging.write_part(f"{directory}/file", index, [b"%d" % index])
    cache.switch_host()
    staging.join_parts(f"{directory}/file", 2)
    cache.switch_host()
    assert operations.list_files(filesystem, directory) == ["file", "status.json"]
    cache.switch_host()
    copy = SharedFile.from_copy(f"{directory}/file", f"{directory}/copies", decompress=False)
    cache.switch_host()
    with copy.open_seekable() as file:
        assert file.read() == b"01"
    cache.switch_host()
    assert discovery.read_record(f"{directory}/status.json") == {"state": "done"}
    cache.switch_host()
    operations.delete_tree(filesystem, directory)
    assert not operations.list_directory(filesystem, f"{cache.root}/a")


def test_job_with_each_task_on_another_host_matches_local_run(
    demo, threaded_scheduler, tiny_limits, monkeypatch
):
    read_layer("mrna.tsv").to_pandas().iloc[:110, :20].to_csv("large.csv")
    tiny_limits()
    settings = {"layers": {"x": "large.csv"}, "method": "knn"}
    expected = run_job("omics", output="local", **settings)
    Path("mount").mkdir()
    cache, run_task = NegativeLookupCache(demo / "mount", monkeypatch), rounds._run_task

    def run_task_on_another_host(*arguments):
        cache.switch_host()
        try:
            return run_task(*arguments)
        finally:
            cache.switch_host()

    monkeypatch.setattr(rounds, "_run_task", run_task_on_another_host)
    monkeypatch.setattr(rounds, "_RETRY_DELAYS", ())
    monkeypatch.setattr("gapmend.pipelines.execution.runner.get_cpu_count", lambda: 1)
    actual = run_job("omics", output="mount/out", scheduler=threaded_scheduler, **settings)
    assert cache.stale_lookup_count and actual["key"] == expected["key"]
    for name in ("x.tsv", "x.imputed.tsv"):
        assert actual["gapmend_checksums"][name] == expected["gapmend_checksums"][name]
    assert ".gapmend" not in operations.list_directory(*resolve_filesystem("mount/out"))

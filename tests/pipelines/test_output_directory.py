import json
from pathlib import Path

import numpy as np
import pytest
from job_files import read_files

from gapmend.storage.filesystem import lease, output_directory
from gapmend.storage.filesystem.output_directory import OutputDirectory
from gapmend.storage.stores.checkpoints import CheckpointStore

pytestmark = pytest.mark.usefixtures("demo", "no_figures")
PHYLO = "phylo matrix.phy -o out --method lsq"


def test_results_of_another_job_require_overwrite(gapmend):
    gapmend(PHYLO + " --export csv")
    gapmend(PHYLO)
    assert Path("out/distances.csv").exists()
    Path("out/notes.txt").write_text("user data")
    expected = read_files()
    assert "--overwrite" in gapmend(PHYLO + " --seed 1", status=2)
    assert "--overwrite" in gapmend("omics x=mirna.tsv -o out", status=2)
    assert read_files() == expected
    gapmend("omics x=mirna.tsv -o out --method knn --overwrite")
    assert not [*Path().glob("out/tree*"), *Path().glob("out/distances*")]
    assert Path("out/notes.txt").read_text() == "user data"


def test_changed_input_changes_run_key(gapmend):
    gapmend(PHYLO)
    Path("matrix.phy").write_text(Path("matrix.phy").read_text().replace("t01", "first"))
    assert "another job" in gapmend(PHYLO, status=2)


def test_user_files_and_inputs_are_not_replaced(gapmend):
    Path("out").mkdir()
    Path("out/tree.nwk").write_text("user data")
    assert "'tree.nwk'" in gapmend(PHYLO, status=2)
    expected = read_files(".")
    assert "replace the input" in gapmend("omics mirna=mirna.tsv -o . --overwrite", status=2)
    assert "must be a directory" in gapmend("phylo matrix.phy -o mrna.tsv --overwrite", status=2)
    assert read_files(".") == expected


def test_manifest_cannot_delete_files_outside_directory(gapmend):
    Path("out").mkdir()
    Path("out/summary.json").write_text('{"key": "x", "files": ["../mrna.tsv", "..", "*"]}')
    gapmend(PHYLO + " --overwrite")
    assert Path("mrna.tsv").exists()


def test_failed_run_preserves_previous_results_and_resumes_from_checkpoints(gapmend, monkeypatch):
    command = "omics x=mirna.tsv y=mrna.tsv --method ensemble --base knn -o "
    write_checkpoint, written_keys, failing_key = CheckpointStore.write_arrays, [], None

    def write_or_fail(self, key, array):
        if key == failing_key:
            raise OSError("the disk is full")
        written_keys.append(key)
        write_checkpoint(self, key, array)

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointStore, "write_arrays", write_or_fail)
        gapmend(command + "uninterrupted")
    failing_key = written_keys[len(written_keys) // 2]
    gapmend(PHYLO)
    expected = read_files()

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointStore, "write_arrays", write_or_fail)
        assert "the disk is full" in gapmend(command + "out --overwrite", status=1)
    assert expected.items() <= read_files().items()
    gapmend(command + "out --overwrite")
    resumed, uninterrupted = (
        json.loads(Path(name, "summary.json").read_text())["shards"]
        for name in ("out", "uninterrupted")
    )
    assert 0 < resumed["run"] < resumed["run"] + resumed["reused"] == uninterrupted["run"]
    assert Path("out/y.tsv").read_bytes() == Path("uninterrupted/y.tsv").read_bytes()


def test_run_resumes_after_failed_publication(gapmend, monkeypatch):
    move_file = output_directory.move_file

    def move_unless_summary(filesystem, source, target):
        if target.endswith("summary.json"):
            raise OSError("the disk is full")
        move_file(filesystem, source, target)

    with monkeypatch.context() as patch:
        patch.setattr(output_directory, "move_file", move_unless_summary)
        gapmend(PHYLO, status=1)
    assert Path("out/tree.nwk").exists()
    assert not Path("out/summary.json").exists()
    gapmend(PHYLO)
    assert Path("out/summary.json").exists()


def test_concurrent_run_is_rejected(gapmend):
    with OutputDirectory("out", "0" * 16).acquire_lock():
        assert "another run is using the directory" in gapmend(PHYLO + " --overwrite", status=2)
    gapmend(PHYLO)
    assert not Path("out/.gapmend").exists()


def test_stalled_run_loses_lease_and_writes_nothing(gapmend, monkeypatch):
    monkeypatch.setattr(lease, "STALE_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(lease.Lease, "_send_heartbeats", lambda self: None)
        with (stalled := OutputDirectory("out", "0" * 16)).acquire_lock():
            gapmend(PHYLO)
            expected = read_files()
            with pytest.raises(OSError, match="lease expired"):
                stalled.publish_results({"files": ["summary.json"]})
    assert read_files() == expected


def test_late_attempt_does_not_corrupt_checkpoint(monkeypatch):
    checkpoints = CheckpointStore("checkpoints")
    checkpoints.write_arrays("a", np.ones(3))
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr("fsspec.implementations.local.LocalFileSystem.pipe_file", None)
        checkpoints.write_arrays("a", np.zeros(5))
    assert checkpoints.read_array("a").tolist() == [1, 1, 1] and not checkpoints.has_key("b")

"""No run destroys an input, an edited output, or a file that gapmend did not write."""

import errno
import hashlib
import json
import os
import shutil
import tarfile
from itertools import product
from pathlib import Path

import pytest
import zarr
from job_files import read_files

from gapmend.imputation.errors import SetupError
from gapmend.pipelines import run_job
from gapmend.storage import open_store
from gapmend.storage.filesystem import lease, output_directory
from gapmend.storage.filesystem.output_directory import OutputDirectory
from gapmend.storage.filesystem.streams import resolve_filesystem
from gapmend.storage.stores.result_store import write_store

pytestmark = pytest.mark.usefixtures("demo", "no_figures")
KEY, OTHER_KEY = "a" * 16, "b" * 16
PHYLO = "phylo matrix.phy --method lsq -o"


def publish_placeholders(
    key=KEY, files=("x.tsv",), output="out", during_run=lambda: None, **options
):
    """Publish placeholder results, and return the names of the retained previous outputs."""
    directory = OutputDirectory(output, key, [*files, "store.zarr", "summary.json"], **options)
    with directory.acquire_lock():
        during_run()
        for name in files:
            directory.stage_file(name, [key.encode()])
        write_store(directory.staged_store_url, {}, {"key": key})
        return directory.publish_results({"key": key})[1]


def write_file(path, text="user data"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_input_with_case_variant_is_not_replaced(gapmend):
    Path("b").mkdir()
    for name in ("mrna.tsv", "mRNA.tsv"):
        shutil.copy("mirna.tsv", f"b/{name}")
    expected = read_files("b")
    for name in ("mrna", "mRNA"):
        error = gapmend(f"omics {name}=b/{name}.tsv -o b --overwrite", status=2)
        assert "replace the input" in error
    assert read_files("b") == expected


@pytest.mark.parametrize(
    "location",
    [
        *("symlink", "hardlink", "alias/x.tsv", "out/../out/x.tsv", "file://{}/out/x.tsv"),
        *("simplecache::file://{}/out/x.tsv", "out/store.zarr/zarr.json", "out/.gapmend/y.tsv"),
    ],
)
def test_input_is_protected_through_any_path_or_link(demo, location):
    publish_placeholders()
    write_file("out/.gapmend/y.tsv")
    Path("symlink").symlink_to("out/x.tsv")
    Path("hardlink").hardlink_to("out/x.tsv")
    Path("alias").symlink_to("out")
    with pytest.raises(SetupError, match="replace the input"):
        publish_placeholders(OTHER_KEY, inputs=[location.format(demo)], overwrite=True)


def test_link_target_of_gene_directory_is_protected(gapmend):
    write_file("out/distances.phy", Path("genes.fasta").read_text())
    Path("genes").mkdir()
    Path("genes/a.fasta").symlink_to("../out/distances.phy")
    assert "replace the input" in gapmend("phylo genes -o out --overwrite", status=2)


def test_link_with_output_name_is_replaced_but_not_its_target():
    publish_placeholders(output="other")
    expected = read_files("other")
    Path("out").mkdir()
    for name in ("x.tsv", "store.zarr"):
        Path("out", name).symlink_to(f"../other/{name}")
    Path("out/summary.json").symlink_to("absent")
    with pytest.raises(SetupError, match="already has"):
        publish_placeholders(OTHER_KEY)
    publish_placeholders(OTHER_KEY, overwrite=True)
    assert read_files("other") == expected and Path("out/x.tsv").read_text() == OTHER_KEY


@pytest.mark.parametrize("key", ["x", KEY])
def test_foreign_summary_deletes_nothing(key):
    paths = ["out/notes.txt", "out/tree.nwk", "out/data/raw.tsv", "out/.gapmend/leases/notes.txt"]
    for path in paths:
        write_file(path)
    summary = {"key": key, "files": ["notes.txt", "tree.nwk", "data"]}
    write_file("out/summary.json", json.dumps(summary))
    with pytest.raises(SetupError, match=r"already has 'summary\.json'"):
        publish_placeholders()
    publish_placeholders(overwrite=True)
    publish_placeholders(OTHER_KEY, overwrite=True)
    assert all(Path(path).read_text() == "user data" for path in paths)


@pytest.mark.parametrize("path", ["x.tsv/notes.txt", "store.zarr/zarr.json"])
def test_directory_with_output_name_is_not_deleted(path):
    write_file(f"out/{path}")
    with pytest.raises(SetupError, match=f"did not write: '{path}'"):
        publish_placeholders(overwrite=True)


def test_user_file_inside_store_is_not_deleted():
    publish_placeholders()
    write_file("out/store.zarr/.DS_Store")
    publish_placeholders()
    write_file("out/store.zarr/notes.txt")
    with pytest.raises(SetupError, match=r"did not write: 'store\.zarr/notes\.txt'"):
        publish_placeholders(overwrite=True)


def test_overwrite_retains_modified_outputs_and_inputs():
    publish_placeholders(files=["edited.tsv", "input.tsv", "obsolete.tsv"])
    write_file("out/edited.tsv")
    retained = publish_placeholders(OTHER_KEY, inputs=["out/input.tsv"], overwrite=True)
    assert retained == ["edited.tsv", "input.tsv"]
    assert {path.name for path in Path("out").glob("*.tsv")} == {*retained, "x.tsv"}


def test_edited_outputs_require_overwrite(gapmend):
    summary = run_job("phylo", input="matrix.phy", output="out", method="lsq")
    assert summary == json.loads(Path("out/summary.json").read_text())
    tree = Path("out/tree.nwk").read_bytes()
    assert summary["gapmend_checksums"]["tree.nwk"] == hashlib.sha256(tree).hexdigest()
    Path("out/tree.nwk").write_bytes(tree.replace(b"t01", b"cat"))
    zarr.open_array("out/store.zarr/distances/distance")[0, 1] = 9
    write_file("out/summary.json", json.dumps(summary | {"note": "checked"}))
    expected = read_files("out")
    error = gapmend(PHYLO, "out", status=2)
    assert "'tree.nwk', 'store.zarr', 'summary.json' changed" in error
    assert read_files("out") == expected
    gapmend(PHYLO, "out", "--overwrite")
    assert Path("out/tree.nwk").read_bytes() == tree


def test_edit_during_run_is_not_replaced():
    publish_placeholders()
    with pytest.raises(SetupError, match=r"'x\.tsv' changed"):
        publish_placeholders(during_run=lambda: write_file("out/x.tsv"))
    assert Path("out/x.tsv").read_text() == "user data"


@pytest.mark.parametrize("key", [KEY, OTHER_KEY])
@pytest.mark.parametrize("output", ["out", "memory://interrupted"])
def test_publication_resumes_after_failure_at_any_operation(monkeypatch, output, key):
    def wrap_with_call_limit(function):
        def call_until_limit(*arguments):
            next(operations)
            function(*arguments)

        return call_until_limit

    filesystem, path = resolve_filesystem(output)
    for limit in range(100):
        publish_placeholders(files=["x.tsv", "y.tsv"], output=output, overwrite=True)
        operations = iter(range(limit))
        with monkeypatch.context() as patch:
            for name in ("move_file", "delete_file", "delete_tree"):
                function = getattr(output_directory, name)
                patch.setattr(output_directory, name, wrap_with_call_limit(function))
            try:
                publish_placeholders(key, output=output, overwrite=key != KEY)
                break
            except (OSError, SetupError):
                pass
        publish_placeholders(key, output=output, overwrite=key != KEY)
        assert filesystem.exists(f"{path}/y.tsv") == (key == KEY)
    assert 8 < limit < 99


def test_results_without_checksums_require_overwrite():
    with tarfile.open(Path(__file__).parents[1] / "storage/stores/format-1.tar.gz") as archive:
        archive.extractall(filter="data")
    key = open_store("omics/store.zarr").attrs["key"]
    write_file("omics/notes.tsv")
    os.utime("omics/notes.tsv", (0, 0))
    write_file("omics/network.tsv", "edited")
    files = ["mirna.tsv", "network.tsv", "notes.tsv", "store.zarr", "summary.json"]
    write_file("omics/summary.json", json.dumps({"key": key, "files": files}))
    with pytest.raises(SetupError, match="has no checksums"):
        publish_placeholders(key, output="omics")
    assert publish_placeholders(output="omics", overwrite=True) == ["network.tsv"]
    assert {x.name for x in Path("omics").glob("*.tsv")} == {"network.tsv", "notes.tsv", "x.tsv"}


@pytest.mark.parametrize(
    ("root", "name"),
    [*product([".", "memory://literal"], ["res [2027]", "res ?", "res *"]), (".", "res::2")],
)
def test_output_path_is_literal_after_kill(monkeypatch, root, name):
    monkeypatch.setattr(lease, "STALE_SECONDS", 0)
    publish_placeholders(output=f"{root}/res 2", overwrite=True)
    with monkeypatch.context() as patch:
        patch.setattr(lease.Lease, "_send_heartbeats", lambda self: None)
        patch.setattr(lease.Lease, "release", lambda self: None)
        publish_placeholders(output=f"{root}/{name}", overwrite=True)
    publish_placeholders(OTHER_KEY, output=f"{root}/{name}", overwrite=True)
    assert open_store(f"{root}/{name}/store.zarr").attrs["key"] == OTHER_KEY
    assert open_store(f"{root}/res 2/store.zarr").attrs["key"] == KEY


def test_job_runs_without_hard_links(gapmend, monkeypatch):
    def raise_permission_error(*arguments, **keywords):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", raise_permission_error)
    gapmend(PHYLO, "out")
    assert open_store("out/store.zarr")["distances"]["distance"].notnull().all()

"""The setting ``previous``: finding, protecting and following an earlier result."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from job_files import read_files

from gapmend.imputation import registry
from gapmend.imputation.errors import InputError
from gapmend.pipelines.config import read_job_file
from gapmend.pipelines.orchestration.batch import run_batch
from gapmend.storage import read_distances

pytestmark = pytest.mark.usefixtures("demo")


def write_matrix(taxon_count, path="current.csv"):
    read_distances("matrix.phy").to_pandas().iloc[:taxon_count, :taxon_count].to_csv(path)


def read_summary(directory):
    if (latest := Path(directory, "latest.json")).exists():
        directory = Path(directory, json.loads(latest.read_text())["key"])
    return json.loads(Path(directory, "summary.json").read_text())


@pytest.mark.parametrize(("max_whole_taxa", "path"), [(26, "whole"), (10, "sharded")])
def test_update_keeps_its_path_and_the_earlier_result(gapmend, monkeypatch, max_whole_taxa, path):
    monkeypatch.setattr(registry, "MAX_WHOLE_TAXA", max_whole_taxa)
    write_matrix(26)
    gapmend("phylo current.csv -o first")
    files = read_files("first")
    gapmend("phylo matrix.phy -o second --previous first")
    assert read_files("first") == files
    summary = read_summary("second")
    assert summary["path"] == path and summary["previous"]["reused"]
    assert len(summary["previous"]["added"]) == 4 and not summary["previous"]["changed"]

    for output in ("first", "first/store.zarr/x"):
        error = gapmend(f"phylo matrix.phy -o {output} --previous first --overwrite", status=2)
        assert "would replace the previous result" in error
    error = gapmend("omics x=mrna.tsv -o third --previous first", status=2)
    assert "result of gapmend phylo; expected gapmend omics" in error
    assert "no store.zarr here" in gapmend("phylo matrix.phy -o third --previous x", status=2)
    assert read_files("first") == files
    shutil.rmtree("first/store.zarr/distances/distance/c")
    assert "incomplete" in gapmend("phylo matrix.phy -o third --previous first", status=2)
    Path("first/summary.json").unlink()
    assert "cannot be verified" in gapmend("phylo matrix.phy -o third --previous first", status=2)


def test_job_follows_its_last_good_result(gapmend):
    command = "phylo current.csv -o out --previous out --method lsq"
    write_matrix(10)
    gapmend(command)
    first = read_summary("out")
    assert "previous" not in first
    Path("current.csv").write_text("not a matrix")
    gapmend(command, status=2)
    write_matrix(12)
    assert "Since the previous run: 2 taxa added" in gapmend(command)
    assert len(gapmend("query out t01").splitlines()) == 1 + 12
    files = read_files("out")
    assert "has not changed" in gapmend(command, "--overwrite")
    assert read_files("out") == files
    expected = {"latest.json", first["key"], read_summary("out")["key"]}
    assert {x.name for x in Path("out").iterdir()} == expected


def test_each_item_follows_its_own_result():
    Path("in").mkdir()
    job = 'job = "phylo"\nmethod = "lsq"\neach = "in/*"\noutput = "out"\nsettle_seconds = 0\n'
    Path("job.toml").write_text(job)
    for count in (10, 11):
        write_matrix(count, "in/a.csv")
        [status] = run_batch(read_job_file("job.toml", {"previous": "./out"}))
        assert status.state == "done"
    assert len(read_summary("out/a.csv")["previous"]["added"]) == 1
    with pytest.raises(InputError, match="with each, it must be the same path as output"):
        read_job_file("job.toml", {"previous": "other"})


def test_released_store_leads_to_a_full_fit(gapmend):
    with tarfile.open(Path(__file__).parents[1] / "storage/stores/format-1-release.tar.gz") as tar:
        tar.extractall("old", filter="data")
    stdout = gapmend("phylo matrix.phy -o out --previous old/phylo")
    assert "Fitted from scratch: the previous result has no saved model." in stdout

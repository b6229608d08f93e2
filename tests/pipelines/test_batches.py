"""Jobs with an `each` pattern, without Prefect."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

from gapmend.imputation.errors import InputError
from gapmend.pipelines.config import read_job_file
from gapmend.pipelines.jobs.stages import StageExecutor
from gapmend.pipelines.orchestration import batch

PHYLO_JOB = 'job = "phylo"\nmethod = "lsq"\neach = "in/*"\noutput = "in/out"\nsettle_seconds = 0\n'
OMICS_JOB = """
job = "omics"
each = "in/*"
output = "out"
settle_seconds = 0
targets = "targets.tsv"
samples = "{item}/sheet.csv"
layers = {mrna = "mrna.tsv", mirna = "mirna.tsv"}
"""


class BatchRunner:
    """Runs a job file's text, and records the items read and the clusters opened."""

    def __call__(self, text, **overrides):
        Path("job.toml").write_text(text)
        self.clusters, self.read_items = [], (read_items := [])

        class RecordingExecutor(StageExecutor):
            def run_stage(self, name, function, *arguments):
                if name == "read":
                    read_items.append(self.item_name)
                return super().run_stage(name, function, *arguments)

        self.statuses = batch.run_batch(read_job_file("job.toml", overrides), RecordingExecutor)
        return {item: state for item, state, _ in self.statuses}


@pytest.fixture
def run_batch(demo, no_figures, monkeypatch):
    Path("in").mkdir()
    runner = BatchRunner()
    monkeypatch.setattr(batch, "open_cluster", lambda *x: nullcontext(runner.clusters.append(x)))
    return runner


def get_latest_output(directory):
    return Path(json.loads(Path(directory, "latest.json").read_text())["folder"])


def test_batch_runs_only_new_or_changed_items(run_batch):
    assert run_batch(PHYLO_JOB) == {}
    for name in ("a", "b", ".hidden", "c.phy.part"):
        shutil.copy("matrix.phy", f"in/{name}")
    assert run_batch(PHYLO_JOB) == {"a": "done", "b": "done"} and len(run_batch.clusters) == 1
    assert run_batch(PHYLO_JOB) == {"a": "unchanged", "b": "unchanged"}
    assert not run_batch.clusters and not run_batch.read_items

    first_output = get_latest_output("in/out/a")
    shutil.copy("matrix.phy", "in/a")  # The same contents need no cluster.
    assert (
        run_batch(PHYLO_JOB)["a"] == "done"
        and run_batch.read_items == ["a"]
        and not run_batch.clusters
    )
    shutil.copy("genes.fasta", "in/a")
    assert run_batch(PHYLO_JOB) == {"a": "done", "b": "unchanged"}
    assert get_latest_output("in/out/a") != first_output and (first_output / "tree.nwk").exists()
    shutil.rmtree(get_latest_output("in/out/b"))
    assert (
        run_batch(PHYLO_JOB) == {"a": "unchanged", "b": "done"}
        and get_latest_output("in/out/b").is_absolute()
    )
    assert run_batch(PHYLO_JOB + "seed = 1") == {"a": "done", "b": "done"}


def test_invalid_item_fails_once_without_blocking_others(run_batch, capsys):
    Path("in/a").write_text("3\nA\n")
    shutil.copy("matrix.phy", "in/b")
    assert run_batch(PHYLO_JOB) == {"a": "bad", "b": "done"}
    with pytest.raises(InputError, match=r"no result for 'a': .*1 lines follow"):
        batch.report_statuses(read_job_file("job.toml", {}), run_batch.statuses)
    assert run_batch(PHYLO_JOB) == {"a": "still bad", "b": "unchanged"} and not run_batch.read_items
    batch.report_statuses(read_job_file("job.toml", {}), run_batch.statuses)
    assert "a: still bad" in capsys.readouterr().out
    shutil.copy("matrix.phy", "in/a")
    assert run_batch(PHYLO_JOB)["a"] == "done"


def test_setup_failure_is_retried_last(run_batch, monkeypatch):
    shutil.copy("matrix.phy", "in/a")
    with monkeypatch.context() as patch:
        patch.setattr(batch, "open_cluster", lambda *x: nullcontext("nowhere://x"))
        assert run_batch(PHYLO_JOB) == {"a": "failed"}
    shutil.copy("matrix.phy", "in/b")
    assert run_batch(PHYLO_JOB) == {"a": "done", "b": "done"} and run_batch.read_items == ["b", "a"]


def test_incomplete_or_changing_item_waits(run_batch, monkeypatch):
    Path("in/x").mkdir()
    Path("in/notes.txt").write_text("not a directory")
    Path("in/x/sheet.csv").write_text(
        "mrna,mirna\n" + "".join(f"sample{n},sample{n}\n" for n in range(1, 51))
    )
    shutil.copy("mrna.tsv", "in/x")
    assert run_batch(OMICS_JOB) == {"x": "waiting"} and "mirna.tsv" in run_batch.statuses[0].detail
    Path("in/x/mirna.tsv").write_text("id\tsample1")
    with monkeypatch.context() as patch:
        patch.setattr(batch.time, "sleep", lambda _: shutil.copy("mirna.tsv", "in/x"))
        assert (
            run_batch(OMICS_JOB, settle_seconds=60) == {"x": "waiting"} and not run_batch.read_items
        )
    assert (
        run_batch(OMICS_JOB) == {"x": "done"}
        and (get_latest_output("out/x") / "mirna.tsv").exists()
    )
    Path("targets.tsv").unlink()
    with pytest.raises(InputError, match=r"targets\.tsv: no such file"):
        run_batch(OMICS_JOB)


def test_item_is_overdue_once_for_each_long_wait(run_batch):
    Path("in/x").mkdir()
    shutil.copy("matrix.phy", "in/x/a.phy.part")
    job = PHYLO_JOB + 'input = "a.phy"\n'
    for _ in range(2):
        assert run_batch(job, max_wait_hours=1e-9) == {"x": "waiting"}
        assert run_batch(job) == {"x": "waiting"}
        assert run_batch(job, max_wait_hours=1e-9) == {"x": "overdue"}
        with pytest.raises(InputError, match=r"'x': waiting longer than max_wait_hours.*a\.phy"):
            batch.report_statuses(read_job_file("job.toml", {}), run_batch.statuses)
        assert run_batch(job, max_wait_hours=1e-9) == {"x": "waiting"}
        Path("in/x").rename("x")
        assert run_batch(job) == {}
        Path("x").rename("in/x")


def test_gene_directory_waits_for_partial_files_and_ignores_lock_files(run_batch):
    Path("in/x").mkdir()
    Path("in/x/~$a.fasta").write_text("junk")
    for name in ("a.fasta", "b.fasta.part"):
        shutil.copy("genes.fasta", f"in/x/{name}")
    assert run_batch(PHYLO_JOB) == {"x": "waiting"}
    Path("in/x/b.fasta.part").rename("in/x/b.fasta")
    assert run_batch(PHYLO_JOB) == {"x": "done"}


def test_pattern_rejects_absent_directory(run_batch):
    with pytest.raises(InputError, match="elsewhere"):
        run_batch(PHYLO_JOB.replace("in/*", "elsewhere/*"))


def test_existing_directory_with_brackets_is_literal(run_batch):
    for directory in ("run [12]", "run 1"):
        Path(directory).mkdir()
    shutil.copy("matrix.phy", "run [12]/a [1].phy")
    shutil.copy("matrix.phy", "run 1/b.phy")
    assert run_batch(PHYLO_JOB.replace("in/*", "run [12]/*.phy")) == {"a [1].phy": "done"}
    assert run_batch(PHYLO_JOB.replace("in/*", "run [13]/*.phy")) == {"run 1/b.phy": "done"}
    assert run_batch(PHYLO_JOB.replace("in/*", "**/b.phy"))["run 1/b.phy"] == "unchanged"


def test_foreign_status_file_is_not_replaced(run_batch):
    shutil.copy("matrix.phy", "in/a")
    Path("in/out/a").mkdir(parents=True)
    Path("in/out/a/status.json").write_text('{"state": "sequenced"}')
    assert (
        run_batch(PHYLO_JOB) == {"a": "failed"} and "did not write" in run_batch.statuses[0].detail
    )
    assert Path("in/out/a/status.json").read_text() == '{"state": "sequenced"}'


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cron", "nightly"], "invalid cron expression"),
        (["--cron", "0 2 * * *", "--timezone", "Paris"], "unknown time zone"),
        (["--cron", "0 2 * * *", "--time-limit", "0"], "positive number of hours"),
        (["--cron", "0 2 * * *", "--wait-limit", "0"], "wait limit must be a positive"),
        (["--cron", "0 2 * * *", "--webhook", "example"], "http or https"),
    ],
)
def test_schedule_rejects_invalid_options(demo, gapmend, options, message):
    assert message in gapmend("schedule phylo.toml", *options, status=2)

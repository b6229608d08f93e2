"""Jobs on separate Dask processes that share only S3, and what happens when any of them dies.

GAPMEND_TRIALS sets the number of seeded fault injections.
"""

import json
import os
import resource
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import s3fs
from distributed import LocalCluster
from fork_server import JOB_MODULES, ForkServer
from servers import BIN, LOOPBACK, SECRET, DaskCluster, start_s3_server, wait_until

from gapmend.imputation import simulate_cohort
from gapmend.imputation.errors import InputError, TaskError
from gapmend.imputation.evaluation.pair_simulation import simulate_pairs
from gapmend.imputation.omics.blocks import plan
from gapmend.pipelines import run_job
from gapmend.pipelines.config import read_job_file
from gapmend.pipelines.demo import write_demo
from gapmend.pipelines.execution import cluster as cluster_module
from gapmend.pipelines.execution.runner import DaskRunner
from gapmend.pipelines.orchestration.batch import run_batch
from gapmend.storage import open_store
from gapmend.storage.stores.checkpoints import CheckpointStore

JOBS = {
    "omics": "omics a={0}/mrna.tsv b={0}/mirna.tsv --network b:a --draws 1",
    "sharded": "phylo {0}/pairs.tsv --cluster-thresholds 0.01",
    "study": "study omics a={0}/mirna.tsv --methods auto,knn --replicates 4",
    "blocks": "omics a={0}/large.tsv b={0}/mirna.tsv",
    "phylo": "phylo {0}/matrix.phy",
}
FAULTS = ["client", "scheduler", "worker", "writes", "s3"]
# The command, with a limit that shards pairs.tsv. Only the client consults it.
CLIENT_SCRIPT = """
from gapmend.imputation import registry
from gapmend.pipelines.cli import main
registry.MAX_WHOLE_TAXA = 100
main()
"""


class Deployment:
    def __init__(self, directory, fork_server):
        self.start_process = fork_server.start_process
        self.directory, (self.s3, keys) = directory, start_s3_server(directory)
        self.environment = os.environ | keys
        self.filesystem = s3fs.S3FileSystem(
            key="test",
            secret=SECRET,
            endpoint_url=keys["AWS_ENDPOINT_URL"],
            use_listings_cache=False,
        )
        self.expected_results = {}
        write_demo(directory / "in")
        large = simulate_cohort(6, mrna=plan.MAX_IN_MEMORY_FEATURES, missing=0.02).layers["mrna"]
        large.iloc[np.arange(len(large)) % 5 > 0] = np.nan  # The modelled fifth makes three blocks.
        padding = " " * 700  # Workers parse a file of this size.
        large.round(2).to_csv(directory / "in/large.tsv", sep="\t", lineterminator=padding + "\n")
        pairs = simulate_pairs(400, nearest=10, random=4, sites=256).pairs
        taxa = [pairs["taxon"].values[pairs[x].values] for x in ("pair_taxon", "pair_taxon_b")]
        distances = pd.Series(pairs["pair_distance"].values, taxa)
        distances.to_csv(directory / "in/pairs.tsv", sep="\t", header=False)
        self.filesystem.mkdir("data")
        self.filesystem.put(str(directory / "in"), "data/in", recursive=True)
        self.cluster = DaskCluster(directory, self.environment, self.start_process)

    def start_job(self, job, output, start_process=None):
        arguments = f"{JOBS[job].format('s3://data/in')} -o {output}".split()
        arguments += ["--scheduler", self.cluster.address] * output.startswith("s3://")
        options = {"env": self.environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = [sys.executable, "-c", CLIENT_SCRIPT, *arguments]
        return (start_process or self.start_process)(command, **options)

    def wait_for_exit(self, process):
        stdout = process.communicate(timeout=300)[0]
        assert "Traceback" not in stdout and SECRET not in stdout, stdout
        return stdout

    def run_command(self, job, output):
        stdout = self.wait_for_exit(process := self.start_job(job, output))
        assert process.returncode == 0 and "after an error" not in stdout, stdout
        assert ("was sharded into" in stdout) == (job == "sharded")
        return self.read_results(output)

    def read_results(self, output):
        """Return the files and the store's groups, without a study's timings."""
        if output.startswith("s3://"):
            self.filesystem.get(
                output, output := str(self.directory / Path(output).name), recursive=True
            )
        store, summary = open_store(f"{output}/store.zarr"), Path(output, "summary.json")
        assert not any(
            SECRET.encode() in x.read_bytes() for x in Path(output).rglob("*") if x.is_file()
        )
        names = set(json.loads(summary.read_text())["files"])
        assert names <= {path.name for path in Path(output).iterdir()}
        names -= {"store.zarr", "summary.json", "report.html", "results.tsv", "means.tsv"}
        groups = {k: x.to_dataset().drop_vars("seconds", errors="ignore") for k, x in store.items()}
        return {name: Path(output, name).read_bytes() for name in names}, groups

    def check_results(self, job, results):
        if job not in self.expected_results:
            self.expected_results[job] = self.run_command(job, str(self.directory / f"local-{job}"))
        (files, groups), (expected_files, expected_groups) = results, self.expected_results[job]
        assert files == expected_files and groups.keys() == expected_groups.keys()
        assert all(groups[name].equals(expected_groups[name]) for name in groups)

    def has_started(self, output):
        if output.startswith("s3://"):
            return self.filesystem.exists(f"{output}/.gapmend")
        return Path(output, ".gapmend").exists()

    def has_checkpoint(self, output):
        return any(x.endswith(".done") for x in self.filesystem.find(f"{output}/.gapmend"))


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with ForkServer([*JOB_MODULES, "s3fs"]) as fork_server:
        deployment = Deployment(tmp_path_factory.mktemp("deployment"), fork_server)
        yield deployment
        deployment.cluster.kill()
        deployment.s3.kill()


@pytest.mark.parametrize("job", ["sharded", "blocks", "phylo"])  # The first trials run the others.
def test_distributed_job_on_s3_matches_local_run(deployment, job):
    deployment.check_results(job, deployment.run_command(job, output := f"s3://data/{job}"))
    assert not deployment.filesystem.du(
        f"{output}/.gapmend"
    )  # SeaweedFS may still list the empty directory.


@pytest.mark.parametrize("seed", range(int(os.environ.get("GAPMEND_TRIALS", 3))))
def test_resumed_run_matches_uninterrupted_run(deployment, seed):
    rng, fault = np.random.default_rng(seed), FAULTS[seed % len(FAULTS)]
    job, output = list(JOBS)[(seed + seed // len(FAULTS)) % len(JOBS)], f"s3://data/fault{seed}"
    if fault == "writes":
        output, limit = str(deployment.directory / f"fault{seed}"), int(2 ** rng.uniform(5, 15))
        set_limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (limit, limit))
        start_process = partial(subprocess.Popen, preexec_fn=set_limit, text=True)
        process = deployment.start_job(job, output, start_process)
    else:
        process = deployment.start_job(job, output)
        wait_until(lambda: deployment.has_started(output))
        if job == "sharded":
            wait_until(lambda: deployment.has_checkpoint(output), interval=0.5)
        time.sleep(rng.uniform(0, 12 if job == "blocks" else 4))
        servers = {
            "worker": deployment.cluster.workers[0],
            "scheduler": deployment.cluster.scheduler,
        }
        (servers | {"client": process, "s3": deployment.s3})[fault].kill()
    stdout = deployment.wait_for_exit(process)
    print(f"{fault}, {job}: exit {process.returncode}: {stdout.splitlines()[-1:]}")
    assert process.returncode == 0 if fault == "worker" else process.returncode or fault != "writes"
    if fault == "s3":
        deployment.s3.start()
        deployment.s3.wait_until_listening()
    deployment.cluster.restore_processes()
    is_complete = process.returncode == 0
    results = (
        deployment.read_results(output) if is_complete else deployment.run_command(job, output)
    )
    deployment.check_results(job, results)


def test_invalid_credentials_give_one_redacted_line(deployment):
    environment = deployment.environment | {"AWS_SECRET_ACCESS_KEY": SECRET + "!"}
    for arguments in ("s3://data/in/matrix.phy -o unused", "in/matrix.phy -o s3://data/refused"):
        command = [BIN / "gapmend", "phylo", *arguments.split()]
        process = deployment.start_process(command, environment, deployment.directory)
        (error,) = process.communicate()[1].splitlines()
        assert process.returncode == 2 and "s3://data" in error and SECRET not in error


def test_absent_bucket_is_rejected_and_not_created(deployment):
    process = deployment.start_job("phylo", "s3://dtaa/results")
    assert "the bucket 'dtaa' does not exist" in deployment.wait_for_exit(process)
    assert process.returncode == 2 and deployment.filesystem.ls("") == ["data"]


def test_batch_with_prefix_limited_user_and_bracketed_paths(deployment, monkeypatch):
    for name, value in (deployment.environment | {"AWS_ACCESS_KEY_ID": "team"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(PermissionError):
        s3fs.S3FileSystem().ls("data")
    deployment.filesystem.pipe_file(
        "data/team/in [1]/a.phy", (deployment.directory / "in/matrix.phy").read_bytes()
    )
    job_file = deployment.directory / "team.toml"
    job_file.write_text(
        'job = "phylo"\nmethod = "lsq"\nsettle_seconds = 0\n'
        'each = "s3://data/team/in [1]/*.phy"\noutput = "s3://data/team/res [2027]"'
    )
    (status,) = run_batch(read_job_file(str(job_file), {}))
    assert status.state == "done", status.detail
    output = status.detail
    assert open_store(f"{output}/store.zarr")["distances"]["distance"].notnull().all()

    settings = {"input": "s3://data/team/in [1]/a.phy", "output": output, "method": "lsq"}
    deployment.filesystem.pipe_file(f"{output}/tree.nwk", b"edited")
    with pytest.raises(InputError, match=r"/\w+: 'tree\.nwk' changed"):
        run_job("phylo", **settings)
    run_job("phylo", overwrite=True, **settings)
    assert deployment.filesystem.cat_file(f"{output}/tree.nwk").endswith(b";\n")
    assert not deployment.filesystem.du(f"{output}/.gapmend")


def test_failing_task_is_retried_and_reported(tmp_path):
    attempts = []

    def run_task(key):
        attempts.append(key)
        if attempts.count(key) <= key:
            raise ZeroDivisionError("simulated")
        return np.array([key])

    assert DaskRunner(CheckpointStore(str(tmp_path / "a"))).map("x", run_task, [0, 1]) == [[0], [1]]
    with pytest.raises(TaskError, match=r"x: task x-1/0 failed on every attempt: .*simulated"):
        DaskRunner(CheckpointStore(str(tmp_path / "b"))).map("x", run_task, [9])


def test_killed_worker_and_build_mismatch_are_reported(tmp_path, monkeypatch):
    checkpoints = CheckpointStore(str(tmp_path))
    loopback = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"}
    with LocalCluster(n_workers=1, scheduler_kwargs={"allowed_failures": 0}, **loopback) as cluster:
        with (
            pytest.raises(
                TaskError, match="x-1/0 failed on every attempt: each worker that ran it died"
            ),
            cluster_module.open_runner(checkpoints, 0, cluster.scheduler_address) as runner,
        ):
            runner.map("x", os._exit, [1])
        monkeypatch.setattr(cluster_module, "BUILD_ID", "0.0.1")
        with pytest.raises(InputError, match=r"has gapmend .*, and this is gapmend 0\.0\.1"):
            cluster_module.open_runner(checkpoints, 0, cluster.scheduler_address).__enter__()

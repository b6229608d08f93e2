"""One seed gives one result, however a job is run. The tests start every server."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import LocalCluster
from fork_server import JOB_MODULES, ForkServer
from servers import BIN, PrefectServer, wait_until

from gapmend.pipelines.execution.cluster import open_runner
from gapmend.storage import open_store, read_distances, read_layer
from gapmend.storage.stores.checkpoints import CheckpointStore

JOBS = {
    "phylo": ("phylo matrix.phy --reference true_tree.nwk", "distances/distance"),
    "omics": (
        "omics mrna=mrna.tsv mirna=mirna.tsv methylation=methylation.tsv --network mirna:mrna",
        "mrna/value",
    ),
}


def read_variable(output, variable):
    return open_store(f"{output}/store.zarr")[variable].values


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT")}
    no_telemetry = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    return inherited | no_telemetry | {"PREFECT_HOME": str(tmp_path_factory.mktemp("prefect"))}


@pytest.fixture(scope="module")
def start_process(environment):
    prefect_modules = ["gapmend.pipelines.orchestration.tasks", "prefect.server.api.server"]
    with ForkServer([*JOB_MODULES, *prefect_modules], environment) as fork_server:
        yield fork_server.start_process


@pytest.fixture(scope="module")
def server(tmp_path_factory, environment, start_process):
    """It starts from the temporary servers' database, if any, whose migration is slow."""
    directory = tmp_path_factory.mktemp("server")
    for path in Path(environment["PREFECT_HOME"]).glob("prefect.db*"):
        shutil.copy(path, directory)
    yield (started := PrefectServer(directory, start_process))
    started.kill()


def run_flow(start_process, job_file, environment, status=0, paths=()):
    process = start_process([BIN / "gapmend", "run", job_file, *paths], env=environment)
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == status, stderr
    assert "Traceback" not in stderr + stdout
    return stderr


def get_latest_flow_run(server):
    (run,) = server.send_request("flow_runs/filter", sort="START_TIME_DESC", limit=1)
    return run


def read_latest_states(environment):
    """Return the latest flow run's state and its tasks' states, from a temporary server."""
    with closing(sqlite3.connect(Path(environment["PREFECT_HOME"], "prefect.db"))) as database:
        query = "SELECT id, state_type FROM flow_run ORDER BY start_time DESC"
        run_id, state = database.execute(query).fetchone()
        query = "SELECT state_type FROM task_run WHERE flow_run_id = ?"
        return state, [row[0] for row in database.execute(query, [run_id])]


FLOW_LOADING_SCRIPT = """
import os, sys
before = dict(os.environ)
from gapmend.pipelines import flows
assert os.environ == before and "prefect" not in sys.modules

from prefect.settings import get_current_settings  # A Prefect worker imports Prefect first.
assert get_current_settings().server.analytics_enabled
assert (flows.scheduled_flow.name, flows.scheduled_flow.__module__) == ("gapmend", flows.__name__)
settings = get_current_settings()
assert not settings.server.analytics_enabled and not settings.cloud.enable_orchestration_telemetry
assert os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] == "false"
"""


def test_telemetry_is_disabled_on_flow_loading_and_not_on_import(environment):
    enabled = environment | {"PREFECT_SERVER_ANALYTICS_ENABLED": "true"}  # DO_NOT_TRACK is set.
    subprocess.run([sys.executable, "-c", FLOW_LOADING_SCRIPT], env=enabled, check=True)


@pytest.mark.parametrize("job", JOBS)
def test_threads_workers_and_flow_agree(demo, gapmend, environment, start_process, job):
    if job == "phylo":  # One flow starts as a user's does, in a new interpreter.
        start_process = partial(subprocess.Popen, stdout=PIPE, stderr=PIPE, text=True)
    arguments, variable = JOBS[job]
    gapmend(arguments + " -o local")
    gapmend(arguments + " -o workers --workers 2")
    stderr = run_flow(start_process, demo / f"{job}.toml", environment)
    assert "Starting temporary server" in stderr and "View at" not in stderr
    assert read_latest_states(environment) == ("COMPLETED", ["COMPLETED"] * 7)
    for output in ("workers", job):
        np.testing.assert_allclose(
            read_variable(output, variable), read_variable("local", variable), atol=1e-6
        )


def test_study_flow_on_workers_creates_artifacts(demo, gapmend, start_process, server):
    gapmend("study omics x=mirna.tsv -o local --methods auto,knn --replicates 2")
    Path("study.toml").write_text(
        'job = "study omics"\nmethods = ["auto", "knn"]\nreplicates = 2\nworkers = 2\n'
    )
    paths = "layers.x=mirna.tsv", "output=flow"
    run_flow(start_process, "study.toml", server.environment, paths=paths)
    local, flow = (
        pd.read_table(f"{x}/results.tsv").drop(columns="seconds") for x in ("local", "flow")
    )
    pd.testing.assert_frame_equal(local, flow, check_exact=True)
    run = get_latest_flow_run(server)
    artifacts = {x["key"]: x for x in server.list_run_objects("artifacts", run)}
    assert "Use auto" in artifacts["answer"]["data"]
    assert len(json.loads(artifacts["means-standard-errors"]["data"])) == 4


def test_external_scheduler_matches_local_run(demo, gapmend):
    read_distances("matrix.phy").to_pandas().iloc[:10, :10].to_csv("small.csv")
    assert read_distances("small.csv").isnull().any()
    variables = {
        "phylo small.csv --method ae --replicates 2": "distances/distance",
        "phylo genes.fasta --bootstrap 3": "branches/stability",
        "phylo gene_trees.nwk": "branches/stability",
        "phylo profiles.tsv --cluster-thresholds 4": "clusters/probability",
        "omics x=mirna.tsv y=methylation.tsv --method ensemble --base bpca": "x/value",
        "omics x=mirna.tsv y=mrna.tsv --draws 2 --set x.gaps=low": "x/draws",
        "omics x=mrna.tsv --method ills": "x/value",
    }
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster:
        address = cluster.scheduler_address
        for arguments, variable in variables.items():
            gapmend(arguments + " -o local --overwrite")
            gapmend(arguments + f" -o remote --overwrite --scheduler {address}")
            np.testing.assert_allclose(
                read_variable("remote", variable), read_variable("local", variable), atol=1e-6
            )
        error = gapmend(f"phylo matrix.phy -o memory://unshared --scheduler {address}", status=2)
        assert "must see the output directory" in error
    assert "no Dask scheduler" in gapmend(f"phylo matrix.phy -o x --scheduler {address}", status=2)


def test_local_workers_listen_only_on_loopback(tmp_path):
    with open_runner(CheckpointStore(str(tmp_path)), workers=1, scheduler=None):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [x for process in processes for x in process.net_connections()]
    assert {x.laddr.ip for x in sockets if x.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "arguments", ["run job.toml", "phylo matrix.phy -o out --method mf --replicates 999"]
)
def test_signal_stops_all_processes_without_traceback(
    demo, environment, start_process, arguments, signal_number
):
    Path("job.toml").write_text(
        'job = "phylo"\ninput = "matrix.phy"\noutput = "out"\nmethod = "mf"\nreplicates = 999'
    )
    command = [BIN / "gapmend", *arguments.split(), "--workers", "2"]
    process = start_process(command, environment)  # in a new session
    try:
        while process.poll() is None and not list(Path().glob("out/.gapmend/*/*-1/*/*.done")):
            time.sleep(0.1)
        children = psutil.Process(process.pid).children(recursive=True)
        (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
        stderr, is_flow = process.communicate(timeout=120)[1], arguments.startswith("run")
        assert "Traceback" not in stderr
        assert "resumes the run" in stderr or (is_flow and signal_number == signal.SIGTERM)
        assert process.returncode in (1, -signal.SIGTERM)
        assert not psutil.wait_procs(children, timeout=30)[1]
        assert not is_flow or read_latest_states(environment)[0] == "CRASHED"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def test_server_records_stages_and_failures(demo, start_process, server):
    def list_task_states(run):
        tasks = server.list_run_objects("task_runs", run)
        return {(task["name"].partition("-")[0], task["state_type"]) for task in tasks}

    Path("job.toml").write_text('job = "phylo"\ninput = "matrix.phy"\noutput = "out"')
    assert "temporary server" not in run_flow(start_process, "job.toml", server.environment)
    completed_run = get_latest_flow_run(server)
    Path("matrix.phy").write_text("3\nA\n")
    stderr = run_flow(start_process, "job.toml", server.environment, status=2)
    assert stderr.endswith("1 lines follow\n")
    failed_run = get_latest_flow_run(server)
    assert failed_run["state_type"] == "FAILED"
    expected = {(name, "COMPLETED") for name in ("read", "impute", "tree", "write", "publish")}
    # The server records tasks in batches.
    wait_until(lambda: expected <= list_task_states(completed_run), 30, 0.5)
    wait_until(lambda: ("read", "FAILED") in list_task_states(failed_run), 30, 0.5)


def test_flow_on_real_matrix(data, tmp_path, start_process, server):
    case = data / "phylo/paper/sim201/rep01"
    (tmp_path / "job.toml").write_text(
        f'job = "phylo"\ninput = "{case}/TN93_missing01024.dis.gz"\noutput = "out"\n'
        f'reference = "{case}/reference.nwk"\nworkers = 2'
    )
    run_flow(start_process, tmp_path / "job.toml", server.environment)
    (tree,) = open_store(tmp_path / "out/store.zarr").attrs["summary"]["trees"]
    assert tree["robinson_foulds"]["shared_taxa"] == 201
    assert tree["robinson_foulds"]["normalised"] < 0.4


def test_flow_on_real_cohort_with_masked_values(data, tmp_path, start_process, server):
    rng, priors = np.random.default_rng(0), data / "omics/priors"
    ground_truth = {
        n: read_layer(data / f"omics/cohorts/gbm100/{n}.tsv.gz") for n in ("mirna", "mrna")
    }
    for name, layer in ground_truth.items():
        layer.where(rng.random(layer.shape) > 0.05).to_pandas().to_csv(tmp_path / f"{name}.csv")
    (tmp_path / "job.toml").write_text(
        f'job = "omics"\noutput = "out"\nworkers = 2\nnetwork = "mirna:mrna"\n'
        f'prior = "{priors}/string_links.tsv.gz"\ntargets = "{priors}/mirtarbase.tsv.gz"\n'
        '[layers]\nmirna = "mirna.csv"\nmrna = "mrna.csv"'
    )
    run_flow(start_process, tmp_path / "job.toml", server.environment)
    for name, layer in ground_truth.items():
        result = open_store(tmp_path / "out/store.zarr")[name]
        error = np.sqrt(np.mean((result["value"] - layer).values[result["imputed"]] ** 2))
        assert error == pytest.approx(result.attrs["rmse"], rel=0.25)
        assert error < 0.75 * result.attrs["row_mean_rmse"]
    assert len(pd.read_csv(tmp_path / "out/network.tsv", sep="\t")) > 0

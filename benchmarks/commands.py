"""The time, memory, tasks and store requests of any gapmend command, locally or on S3."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import fsspec
import pandas as pd
import psutil
from distributed import Client
from measuring import GAPMEND

GIB = 2**30
_SAMPLE_SECONDS = 0.5
_REQUEST_COLUMNS = ["reads", "read bytes", "writes", "write bytes", "others"]
_DATED_FILES = "summary.json", "report.html", "store.zarr/zarr.json"


class Measurement(NamedTuple):
    totals: dict[str, float]
    stages: pd.DataFrame  # the client's wall time, CPU time and requests
    tasks: pd.DataFrame  # by name
    processes: pd.DataFrame
    digests: dict[str, str]  # of the output files

    def print_tables(self) -> None:
        for table in (self.stages, self.tasks, self.processes):
            print(table.round(2).to_string(), end="\n\n", flush=True)


class S3Cluster(NamedTuple):
    address: str
    environment: dict[str, str]
    filesystem: fsspec.AbstractFileSystem
    pids: dict[int, str]  # each server's role


def measure_command(arguments: Sequence[object], output: Path, worker_count: int) -> Measurement:
    """Run ``gapmend ARGUMENTS -o OUTPUT --workers N``, whose client also hosts the scheduler."""
    shutil.rmtree(output, ignore_errors=True)
    options = ["--workers", worker_count] if worker_count else []
    with _create_probe_environment() as environment:
        return _run_command([*arguments, *options], str(output), environment, {})


def measure_on_s3(arguments: Sequence[object], directory: Path) -> Measurement:
    """Run on two workers that share only a loopback SeaweedFS, to which the inputs are copied.

    ``weed`` must be on the PATH.
    """
    with _start_s3_cluster(directory) as cluster:
        remote_arguments = []
        for argument in map(str, arguments):
            name, equals, path = argument.rpartition("=")
            if Path(path).is_file():
                cluster.filesystem.put_file(path, path := f"s3://data/in/{Path(path).name}")
            remote_arguments.append(name + equals + path)
        remote_arguments += ["--scheduler", cluster.address]
        options = cluster.environment, cluster.pids, cluster.filesystem
        return _run_command(remote_arguments, "s3://data/out", *options)


@contextmanager
def _create_probe_environment() -> Iterator[dict[str, str]]:
    paths = [str(Path(__file__).absolute().with_name("probe")), os.environ.get("PYTHONPATH")]
    with tempfile.TemporaryDirectory() as directory:
        python_path = os.pathsep.join(filter(None, paths))
        yield os.environ | {"GAPMEND_PROBE": directory, "PYTHONPATH": python_path}


@contextmanager
def _start_s3_cluster(directory: Path) -> Iterator[S3Cluster]:
    sys.path.append(str(Path(__file__).absolute().parents[1] / "tests"))
    import servers

    with (
        tempfile.TemporaryDirectory(dir=directory) as name,
        _create_probe_environment() as environment,
        ExitStack() as stack,
    ):
        server, keys = servers.start_s3_server(Path(name))
        stack.callback(server.kill)
        credentials = {"key": keys["AWS_ACCESS_KEY_ID"], "secret": keys["AWS_SECRET_ACCESS_KEY"]}
        options = {"endpoint_url": keys["AWS_ENDPOINT_URL"], "use_listings_cache": False}
        (filesystem := fsspec.filesystem("s3", **credentials, **options)).mkdir("data")
        cluster = servers.DaskCluster(Path(name), environment | keys)
        stack.callback(cluster.kill)
        with Client(cluster.address) as client:
            client.wait_for_workers(len(cluster.workers))
        pids = {server.process.pid: "s3", cluster.scheduler.process.pid: "scheduler"}
        pids |= {worker.process.pid: "worker" for worker in cluster.workers}
        yield S3Cluster(cluster.address, environment | keys, filesystem, pids)


def _run_command(
    arguments: Sequence[object],
    output: str,
    environment: dict[str, str],
    roles: dict[int, str],
    filesystem: fsspec.AbstractFileSystem | None = None,
) -> Measurement:
    initial = {pid: _sample_process(pid)["cpu"] for pid in roles}
    command, samples = [GAPMEND, *map(str, arguments), "-o", output], {}
    start, initial_disk, disk = time.perf_counter(), _get_used_disk(output), 0
    with psutil.Popen(command, env=environment) as client:
        while client.poll() is None:
            with suppress(psutil.Error):
                for pid in [client.pid, *roles, *(x.pid for x in client.children(recursive=True))]:
                    with suppress(psutil.Error, OSError, LookupError):  # It has exited.
                        samples[pid] = _sample_process(pid)
            disk = max(disk, _get_used_disk(output) - initial_disk)
            _wait_for_exit(client, _SAMPLE_SECONDS)
    seconds = time.perf_counter() - start
    if client.returncode:
        raise subprocess.CalledProcessError(client.returncode, command)

    records = pd.DataFrame(
        json.loads(line) | {"pid": int(path.stem)}
        for path in Path(environment["GAPMEND_PROBE"]).iterdir()
        for line in path.read_text().splitlines()
    )
    tasks = records[records["kind"] == "task"]
    roles = dict.fromkeys(tasks["pid"], "worker") | roles | {client.pid: "client"}
    processes = pd.DataFrame.from_dict(samples, orient="index")
    processes["cpu"] -= [initial.get(pid, 0) for pid in processes.index]
    processes.insert(0, "role", [roles.get(pid, "other") for pid in processes.index])
    processes.loc[client.pid, "cpu"] = records[records["kind"] == "exit"]["cpu"].max()
    cpu, peaks = (processes.groupby("role")[x] for x in ("cpu", "peak GiB"))
    start_up = records[records["kind"] == "start-up"]["cpu"].sum()
    client_cpu, all_cpu = cpu.sum()["client"], cpu.sum().drop("s3", errors="ignore").sum()
    totals = {
        "seconds": seconds,
        "all cpu": all_cpu,
        "worker cpu": cpu.sum().get("worker", 0.0),
        "client start-up cpu": start_up,
        "client later cpu": client_cpu - start_up,
        "client share": (client_cpu - start_up) / (all_cpu - start_up),
        "client GiB": peaks.max()["client"],
        "worker GiB": peaks.max().get("worker", 0.0),
        "disk GiB": disk / GIB,
    }
    stages = _sum_records(records[records["kind"] == "stage"], "client stage")
    digests = _hash_outputs(filesystem or fsspec.filesystem("file"), output)
    return Measurement(totals, stages, _sum_records(tasks, "task"), processes, digests)


def _sample_process(pid: int) -> dict[str, float]:
    status = dict(x.split(":", 1) for x in Path(f"/proc/{pid}/status").read_text().splitlines())
    peak_bytes = 1024 * int(status["VmHWM"].split()[0])
    return {"cpu": sum(psutil.Process(pid).cpu_times()[:2]), "peak GiB": peak_bytes / GIB}


def _wait_for_exit(process: psutil.Popen, timeout: float) -> None:
    with suppress(psutil.TimeoutExpired):
        process.wait(timeout)


def _get_used_disk(output: str) -> int:
    return 0 if "://" in output else psutil.disk_usage(str(Path(output).parent)).used


def _sum_records(records: pd.DataFrame, title: str) -> pd.DataFrame:
    """``others`` counts listings and, on S3, requests for metadata, copies and deletions."""
    groups = records.reindex(columns=["name", "wall", "cpu", *_REQUEST_COLUMNS]).groupby(
        "name", sort=False
    )
    table = groups.sum().rename_axis(title).astype({"reads": int, "writes": int, "others": int})
    table.insert(0, "count", groups.size())
    table.insert(2, "longest", groups["wall"].max())
    table[["read bytes", "write bytes"]] /= 2**20
    return table.rename(columns={"read bytes": "read MiB", "write bytes": "write MiB"})


def _hash_outputs(filesystem: fsspec.AbstractFileSystem, output: str) -> dict[str, str]:
    """Include each chunk of the store, and omit the files that have a date or a duration."""
    root, digests = filesystem.info(output)["name"].rstrip("/"), {}
    for path in filesystem.find(root):
        if (name := path.removeprefix(f"{root}/")) not in _DATED_FILES and not name.endswith("/"):
            digest = hashlib.sha256()
            with filesystem.open(path) as file:
                while chunk := file.read(2**24):
                    digest.update(chunk)
            digests[name] = digest.hexdigest()
    return digests

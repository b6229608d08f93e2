"""Servers that the tests start on loopback, and may kill."""

import json
import os
import shutil
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from subprocess import Popen

import httpx
import psutil
import pytest

BIN = Path(sys.executable).parent
LOOPBACK = "127.0.0.1"
YEARLY_CRON = "0 0 1 1 *"  # It does not trigger during a test.
SECRET = "a-secret-that-must-not-leak"


def find_free_port():
    with socket.create_server((LOOPBACK, 0)) as probe_socket:
        return probe_socket.getsockname()[1]


def wait_until(condition, timeout=120, interval=0.05):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(interval)
    return result


def wait_until_remote(condition, timeout=600):
    """Wait for a condition that is slow to evaluate, such as an API request."""
    return wait_until(condition, timeout, 1)


def is_listening(port):
    with socket.socket() as probe_socket:
        return not probe_socket.connect_ex((LOOPBACK, port))


class Server:
    """A subprocess that runs and logs in ``directory``. See also ``fork_server``."""

    def __init__(self, command, directory, environment=None, port=None, start_process=Popen):
        self.command, self.port, self.start_process = list(map(str, command)), port, start_process
        self.directory, self.environment = directory, environment
        directory.mkdir(exist_ok=True)
        self.start()

    def start(self):
        with (self.directory / "log").open("ab") as log:
            options = {"cwd": self.directory, "env": self.environment, "stdout": log, "stderr": log}
            self.process = self.start_process(self.command, **options)

    def wait_until_listening(self):
        wait_until(lambda: is_listening(self.port), 300)

    def restore_process(self):
        """Restart the process if it has exited."""
        if self.process.poll() is not None:
            self.start()
        self.wait_until_listening()

    def kill(self):
        if self.process.poll() is None:
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            self.process.kill()
        self.process.wait()


def start_s3_server(directory):
    """Return an S3 server and its clients' environment. SeaweedFS is optional, except in CI.

    The access key ``team`` is limited to the prefix ``data/team/``.
    """
    if not (weed := shutil.which("weed")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("SeaweedFS is not installed")
    actions = {"test": ["Admin"], "team": [f"{x}:data/team/*" for x in ("Read", "Write", "List")]}
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": SECRET}], "actions": x}
        for name, x in actions.items()
    ]
    (directory / "s3.json").write_text(json.dumps({"identities": identities}))
    components = "master", "volume", "filer", "s3"
    ports = {f"{x}.port{kind}": find_free_port() for x in components for kind in ("", ".grpc")}
    command = [weed, "server", "-dir=.", f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", "-s3"]
    command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=256", "-master.raftHashicorp", "-volume.max=100"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    server = Server(command, directory, port=ports["s3.port"])
    server.wait_until_listening()
    return server, {
        "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class DaskCluster:
    """A Dask scheduler and two workers, each a process with its own working directory."""

    def __init__(self, directory, environment, start_process=Popen):
        port = find_free_port()
        self.address = f"tcp://{LOOPBACK}:{port}"
        options = ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
        command = [BIN / "dask", "scheduler", "--port", port, *options]
        self.scheduler = Server(command, directory / "scheduler", environment, port, start_process)
        command = [BIN / "dask", "worker", self.address, "--nthreads", 1, "--no-nanny", *options]
        self.workers = [
            Server(command, directory / f"worker{n}", environment, None, start_process)
            for n in range(2)
        ]
        self.restore_processes()

    def restore_processes(self):
        """Restart the processes that have exited."""
        if self.scheduler.process.poll() is not None:
            self.kill()
        for server in (self.scheduler, *self.workers):
            if server.process.poll() is not None:
                server.start()
        self.scheduler.wait_until_listening()

    def kill(self):
        for server in (self.scheduler, *self.workers):
            server.kill()


class PrefectServer(Server):
    """A Prefect server that requires authentication. ``environment`` configures its clients."""

    def __init__(self, directory, start_process=Popen):
        port = find_free_port()
        self.url, self.password = f"http://{LOOPBACK}:{port}/api", f"admin:{SECRET}"
        environment = {k: x for k, x in os.environ.items() if not k.startswith("PREFECT")} | {
            "DO_NOT_TRACK": "1",
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_HOME": str(directory),
            "PREFECT_API_URL": self.url,
            "PREFECT_API_AUTH_STRING": self.password,
        }
        command = [BIN / "prefect", "server", "start", "--no-ui", "--host", LOOPBACK]
        server_environment = environment | {"PREFECT_SERVER_API_AUTH_STRING": self.password}
        super().__init__(
            [*command, "--port", port], directory, server_environment, port, start_process
        )
        self.environment = environment
        self.wait_until_listening()

    def send_request(self, path, method="POST", **body):
        auth = tuple(self.password.split(":"))
        for _ in range(10):  # Like Prefect's client, retry on 503 (the database is busy).
            response = httpx.request(method, f"{self.url}/{path}", json=body, auth=auth, timeout=60)
            if response.status_code != 503:
                break
            time.sleep(1)
        return response.raise_for_status().content and response.json()

    def list_flow_runs(self, deployment, *states):
        """Return the deployment's flow runs in ``states``, oldest first."""
        filters = {"deployments": {"name": {"like_": deployment}}}
        filters["flow_runs"] = {"state": {"type": {"any_": states}}}
        return self.send_request("flow_runs/filter", sort="EXPECTED_START_TIME_ASC", **filters)

    def list_run_objects(self, kind, run):
        """List the flow run's objects of ``kind``: task_runs, logs or artifacts."""
        return self.send_request(f"{kind}/filter", **{kind: {"flow_run_id": {"any_": [run["id"]]}}})

    def read_log(self, run):
        return "\n".join(line["message"] for line in self.list_run_objects("logs", run))

    def create_flow_run(self, deployment, **fields):
        (match,) = self.send_request(
            "deployments/filter", deployments={"name": {"like_": deployment}}
        )
        return self.send_request(f"deployments/{match['id']}/create_flow_run", **fields)

    def set_state(self, run, state_type):
        self.send_request(f"flow_runs/{run['id']}/set_state", state={"type": state_type})

    def wait_for_state(self, run, name):
        wait_until_remote(lambda: self.get_state(run) == name)

    def get_state(self, run):
        (flow_run,) = self.send_request("flow_runs/filter", flow_runs={"id": {"any_": [run["id"]]}})
        return flow_run["state_name"]

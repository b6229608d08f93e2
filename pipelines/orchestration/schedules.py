"""Job files as Prefect deployments. Call ``flows.configure_prefect`` before importing this."""

import json
import os
import re
import signal
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from prefect import get_client
from prefect.client.schemas.actions import DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.filters import WorkPoolFilter, WorkPoolFilterName
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from ...imputation.errors import InputError
from ...storage.filesystem.streams import redact_url
from .. import flows
from ..config import BatchConfig, read_job_file
from .alerts import AlertPolicy, create_automations, delete_automations
from .batch import find_pending_items
from .dispatcher import Dispatcher
from .monitor import Monitor, get_poll_seconds

# One run works, and the other finds the lease taken and is cancelled. A work queue counts the
# runs in the database, so unlike a deployment's limit, this one survives a restart of the server.
_QUEUE_CONCURRENCY_LIMIT = 2
# Without a pull step, Prefect would copy a pod's whole working directory before each run.
_PULL_STEPS = [{"prefect.deployments.steps.set_working_directory": {"directory": "/tmp"}}]
_LIVENESS_FILE = "gapmend-monitor"  # in the temporary directory; the chart's probe reads its age


class Schedule(NamedTuple):
    job_file: str
    overrides: dict[str, object]
    cron: str
    timezone: str
    hours: float
    webhook: str | None
    wait_hours: float = 0.5

    @property
    def policy(self) -> AlertPolicy:
        return AlertPolicy(self.hours, self.wait_hours, self.webhook)

    def validate_settings(self) -> None:
        read_job_file(self.job_file, self.overrides)
        if redact_url(self.job_file) != self.job_file:
            raise InputError("Prefect would store the job file's URL, so it must not hold a secret")
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            message = f"unknown time zone {self.timezone!r}; use a name like Europe/Paris"
            raise InputError(message) from None
        try:
            CronSchedule(cron=self.cron)
        except ValueError:
            message = f"invalid cron expression {self.cron!r}; an example is '0 2 * * *'"
            raise InputError(message) from None
        for name, hours in {"time limit": self.hours, "wait limit": self.wait_hours}.items():
            if not 0 < hours < 1e6:
                raise InputError(f"the {name} must be a positive number of hours")
        if self.webhook and not re.match("https?://.", self.webhook):
            raise InputError("the webhook must be an http or https URL")
        if not get_current_settings().api.url:
            raise InputError(
                "a schedule needs a Prefect server: run `prefect server start`, and set "
                "PREFECT_API_URL=http://127.0.0.1:4200/api"
            )
        flows.check_server()

    def get_name(self, pool: str | None) -> str:
        """The name has the file's stem, and a suffix that differs between files with that stem."""
        stem = re.sub(r"[^\w.-]", "-", PurePath(self.job_file).stem)
        return f"{stem}-{pool or format(zlib.crc32(self.job_file.encode()), '08x')}"

    def register_deployment(self, pool: str | None) -> UUID:
        """It has no concurrency limit, whose leases the server keeps in memory by default."""
        name = self.get_name(pool)
        parameters = {"job_file": self.job_file, "overrides": self.overrides, "hours": self.hours}
        deployment_id: Any = RunnerDeployment.from_flow(
            flows.scheduled_flow,
            name=name,
            schedules=[CronSchedule(cron=self.cron, timezone=self.timezone)],
            paused=False,
            parameters=parameters,
            work_pool_name=pool,
            work_queue_name=pool and f"job-{name}",
            entrypoint_type=EntrypointType.MODULE_PATH,
        ).apply()
        with get_client(sync_client=True) as client:
            if (deployment := client.read_deployment(deployment_id)).global_concurrency_limit:
                # Remove the limit that an earlier version of gapmend set.
                client.update_deployment(deployment_id, DeploymentUpdate(concurrency_limit=None))
            if pool:
                client.update_deployment(deployment_id, DeploymentUpdate(pull_steps=_PULL_STEPS))
                assert deployment.work_queue_id
                client.update_work_queue(
                    deployment.work_queue_id, concurrency_limit=_QUEUE_CONCURRENCY_LIMIT
                )
        create_automations(deployment_id, name, self.policy)
        return deployment_id


def serve_schedule(schedule: Schedule) -> None:
    """Execute the runs on this machine, until stopped."""
    config = read_job_file(schedule.job_file, schedule.overrides)
    if isinstance(config, BatchConfig):
        find_pending_items(config)  # Report an invalid path now, and not at the first run.
    schedule.validate_settings()
    deployment_id, name = schedule.register_deployment(None), schedule.get_name(None)
    print(
        f"Scheduled gapmend/{name} at '{schedule.cron}', {schedule.timezone} time. "
        "It runs for as long as this command does.",
        flush=True,
    )
    monitor = Monitor([name], schedule.policy)
    dispatcher = Dispatcher(deployment_id, schedule.policy)
    try:
        with suppress(KeyboardInterrupt):
            while True:
                monitor.poll_server(dispatcher.dispatch_runs)
                time.sleep(get_poll_seconds())
        with get_client(sync_client=True) as client:
            client.pause_deployment(deployment_id)
            dispatcher.cancel_active_run(client)
    except Exception as error:
        cause = type(error).__name__
        raise ConnectionError(f"gapmend/{name} stopped, but may not be paused ({cause})") from None
    finally:
        dispatcher.kill_processes()


def register_release(directory: Path) -> None:
    release, schedules = _read_release(directory)
    for schedule in schedules:
        schedule.validate_settings()
    pool = release["pool"]
    with get_client(sync_client=True) as client:
        spec = WorkPoolCreate(name=pool, type="kubernetes", base_job_template=release["template"])
        client.create_work_pool(spec, overwrite=True)
        current_ids = set()
        for schedule in schedules:
            current_ids.add(schedule.register_deployment(pool))
            print(f"Scheduled gapmend/{schedule.get_name(pool)}.")
        in_pool = WorkPoolFilter(name=WorkPoolFilterName(any_=[pool]))
        for existing in client.read_deployments(work_pool_filter=in_pool):
            if existing.id not in current_ids:
                delete_automations(existing.name)
                client.delete_deployment(existing.id)


def monitor_release(directory: Path) -> None:
    """Report the stuck runs of a Helm release, and outages of its server, until stopped."""
    release, schedules = _read_release(directory)
    monitor = Monitor([x.get_name(release["pool"]) for x in schedules], schedules[0].policy)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Process 1 would ignore it.
    with suppress(KeyboardInterrupt):
        while True:
            Path(tempfile.gettempdir(), _LIVENESS_FILE).touch()
            monitor.poll_server()
            time.sleep(get_poll_seconds())


def _read_release(directory: Path) -> tuple[dict[str, Any], list[Schedule]]:
    release = json.loads((directory / "release.json").read_text())
    policy = release["hours"], os.getenv("GAPMEND_WEBHOOK"), release["wait_hours"]
    return release, [
        Schedule(str(directory / f"{name}.toml"), {}, x["cron"], x["timezone"], *policy)
        for name, x in release["jobs"].items()
    ]

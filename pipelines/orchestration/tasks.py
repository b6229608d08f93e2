"""Stages as Prefect tasks. Call ``flows.configure_prefect`` before importing this module."""

import re
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import PurePath
from typing import Any

import httpx
from prefect import State, flow, get_client, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run
from prefect.states import Cancelled
from prefect.utilities.annotations import quote
from prefect.utilities.timeout import timeout

from ...imputation.errors import OutputConflictError, SetupError
from ...storage.filesystem.lease import Lease
from ...storage.filesystem.state_directory import StateDirectory
from ..config import BatchConfig, JobConfig, read_job_file
from ..jobs.stages import JobRun, Result, StageExecutor
from ..reporting.results import ReportText
from .batch import ITEM_STAGE, is_invalid_input, report_statuses, run_batch

OVERLAP_MESSAGE = "A previous run of this schedule is still active."
_JOB_STAGE = "job"  # contains all the stages of a job without ``each``
_RETRY_DELAYS = [10.0, 60.0]  # seconds
_SCHEDULE_LEASE_SECONDS = 60  # without a heartbeat, after which the next run takes the lease
_HEALTH_CHECK_SECONDS, _HEALTH_CHECK_TIMEOUT = 5, 30
_Table = tuple[list[dict[str, Any]], str, str]  # the rows, key and description of an artifact


def _format_run_name() -> str:
    name = PurePath(flow_run.parameters["job_file"]).stem
    return f"{name} {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"


create_flow = partial(
    flow, name="gapmend", flow_run_name=_format_run_name, log_prints=True, persist_result=False
)


def run_scheduled_job(job_file: str, overrides: dict[str, object], hours: float) -> State | None:
    """Return only when the server is available, since Prefect then records the final state."""
    try:
        with timeout(3600 * hours):
            config = read_job_file(job_file, overrides)
            lease = _acquire_schedule_lease(job_file, config.output)
            if lease:
                try:
                    run_tasks(config)
                finally:
                    lease.release()
    except Exception:
        _wait_for_server()
        raise
    _wait_for_server()
    return None if lease else Cancelled(message=OVERLAP_MESSAGE)


def run_tasks(config: JobConfig | BatchConfig) -> None:
    if not isinstance(config, BatchConfig):
        PrefectExecutor().run_stage(_JOB_STAGE, _run_job, config)
        return
    statuses = run_batch(config, PrefectExecutor)
    if changed := [x._asdict() for x in statuses if x.state != "unchanged"]:
        _create_tables([(changed, "items", "The items whose state is not 'unchanged'")])
    report_statuses(config, statuses)


class PrefectExecutor(StageExecutor):
    def run_stage(self, name: str, function: Callable[..., Result], *arguments: object) -> Result:
        """Prefect neither hashes, traverses nor stores the arguments or the result."""
        options: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}
        if self.item_name:  # Prefect would treat a string as a template.
            options["task_run_name"] = lambda: f"{name} {self.item_name}"
        if name in (ITEM_STAGE, _JOB_STAGE):
            options |= {"retries": len(_RETRY_DELAYS), "retry_delay_seconds": _RETRY_DELAYS}
            options["retry_condition_fn"] = _should_retry
        return task(name=name, **options)(function)(*map(quote, arguments))

    def create_artifacts(self, report: ReportText) -> None:
        """All are tables, since a Markdown artifact would interpret the user's labels."""
        findings = [{"finding": text} for text in report["findings"] + report["warnings"]]
        tables: list[_Table] = [(findings, self._format_key("answer"), "The answer")]
        for table in report["tables"]:
            rows = [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]
            tables.append((rows, self._format_key(table["caption"]), table["caption"]))
        _create_tables(tables)

    def _format_key(self, text: str) -> str:
        return "-".join(re.findall("[a-z0-9]+", f"{self.item_name} {text}".lower()))


def _run_job(config: JobConfig) -> None:
    JobRun(config, PrefectExecutor()).run_stages()


def _should_retry(_task: object, _task_run: object, state: State) -> bool:
    return not (is_invalid_input(state.data) or isinstance(state.data, OutputConflictError))


def _acquire_schedule_lease(job_file: str, output: str) -> Lease | None:
    """Return None if another run of ``job_file`` holds the lease, which is in ``output``."""
    state, delays = StateDirectory(output), iter(_RETRY_DELAYS)
    directory = f"{state.path}/schedule-{zlib.crc32(job_file.encode()):08x}"
    while True:
        lease = Lease(state.filesystem, directory, _SCHEDULE_LEASE_SECONDS)
        try:
            with state.wrap_errors():
                return lease if lease.try_acquire() else None
        except SetupError:
            if (delay := next(delays, None)) is None:
                raise
            time.sleep(delay)


def _create_tables(tables: list[_Table]) -> None:
    """An unavailable server neither fails nor delays a job."""
    with suppress(httpx.HTTPError):
        if _is_server_available():
            for table in tables:
                create_table_artifact(*table)
            return
    print("The Prefect server is unavailable, so some artifacts were not created.")


def _is_server_available() -> bool:
    """With ``httpx_settings``, the client is a new one. The run's own would retry for a minute."""
    settings = {"timeout": _HEALTH_CHECK_TIMEOUT}
    with suppress(Exception), get_client(httpx_settings=settings, sync_client=True) as client:
        return client.api_healthcheck() is None
    return False


def _wait_for_server() -> None:
    while not _is_server_available():
        time.sleep(_HEALTH_CHECK_SECONDS)

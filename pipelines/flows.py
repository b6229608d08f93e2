"""The entry points to Prefect. Each calls ``configure_prefect`` before it imports Prefect."""

import logging
import os
import sys
from contextlib import ExitStack
from functools import cache
from typing import TYPE_CHECKING

from ..imputation.errors import InputError, TaskError
from ..storage.filesystem.streams import redact_url
from .config import BatchConfig, JobConfig
from .execution.allocator import pause_gc
from .execution.forkserver import start_forkserver

if TYPE_CHECKING:
    from prefect import Flow

_TELEMETRY_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
_DEFAULT_SETTINGS = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30"}


def configure_prefect() -> None:
    """Disable telemetry, which ``import prefect`` would send, in this process and its children."""
    os.environ.update(_DEFAULT_SETTINGS | dict(os.environ) | _TELEMETRY_SETTINGS)
    if context := sys.modules.get("prefect.context"):  # It reads the settings once, on import.
        context.refresh_global_settings_context()
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_should_log)


def __getattr__(name: str) -> "Flow[..., object]":
    """Deployments store the path of ``scheduled_flow``. Loading it is their only start-up hook."""
    if name != "scheduled_flow":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _create_scheduled_flow()


@cache
def _create_scheduled_flow() -> "Flow[..., object]":
    configure_prefect()
    from .orchestration.tasks import create_flow, run_scheduled_job

    def scheduled_flow(job_file: str, overrides: dict[str, object], hours: float) -> object:
        """Run the job file's current contents, with a timeout of ``hours``."""
        return run_scheduled_job(job_file, overrides, hours)

    return create_flow(scheduled_flow)


def run_flow(job_file: str, config: JobConfig | BatchConfig) -> None:
    """The fork server and a temporary Prefect server start while this process imports the job."""
    with ExitStack() as stack:
        with pause_gc():
            if not isinstance(config, BatchConfig) and config.workers:
                start_forkserver(config.job)
            configure_prefect()
            from prefect.settings import get_current_settings

            from .orchestration.temporary_server import open_temporary_server

            if not get_current_settings().api.url:
                stack.enter_context(open_temporary_server())
            from .jobs.stages import load_stages
            from .orchestration.tasks import create_flow, run_tasks
            from .reporting.report import import_renderer

            if not isinstance(config, BatchConfig):
                load_stages(config)
                import_renderer(config.job, "figures")
        check_server()
        # Prefect stores a flow's parameters, so ``config``, which may hold a secret, is not one.
        create_flow(lambda job_file: run_tasks(config))(redact_url(job_file))


def check_server() -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        url = redact_url(str(client.api_url))
        if error := client.api_healthcheck():
            raise ConnectionError(f"no Prefect server at {url}: {error}")
        try:
            client.read_flows(limit=1)
        except Exception as error:
            raise ConnectionError(
                f"the Prefect server at {url} refused ({error!s:.60}); "
                "check PREFECT_API_AUTH_STRING or PREFECT_API_KEY"
            ) from None


def _should_log(record: logging.LogRecord) -> bool:
    """Omit the traceback of invalid input, a failed task or an I/O error."""
    expected = InputError | TaskError | OSError
    return not (record.exc_info and isinstance(record.exc_info[1], expected))

"""Execution of a deployment's runs on this machine, one at a time, each in a subprocess.

Prefect's ``Runner`` exits after three failed polls, and kills its active run.
"""

import os
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from uuid import UUID

import psutil
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.responses import SetStateStatus
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed, Pending

from .alerts import AlertPolicy
from .tasks import OVERLAP_MESSAGE

_MAX_START_ATTEMPTS = 3  # A process exits if the server is unavailable as it starts.


class _RunProcess:
    def __init__(self, run_id: UUID, attempt: int = 1) -> None:
        self.run_id, self.attempt, self.start_time = run_id, attempt, datetime.now(UTC)
        self.process = subprocess.Popen(
            [sys.executable, "-m", "prefect.engine"],
            env=os.environ | {"PREFECT__FLOW_RUN_ID": str(run_id)},
            start_new_session=True,  # Ctrl-C reaches only the dispatcher, which cancels the run.
        )

    def kill_processes(self) -> None:
        """SIGKILL, since Prefect would report a SIGTERM as a crash. The checkpoints remain."""
        descendants = []
        with suppress(psutil.Error):
            if self.process.poll() is None:
                descendants = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        self.process.wait()
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()


class Dispatcher:
    """Any request may raise. A run is tracked until the server has recorded its final state."""

    def __init__(self, deployment_id: UUID, policy: AlertPolicy) -> None:
        self._deployment_id, self._policy = deployment_id, policy
        self._active: _RunProcess | None = None

    def dispatch_runs(self, client: SyncPrefectClient) -> None:
        if self._active and self._is_exiting(client, self._active):
            return
        due = {
            "deployment_id": {"any_": [self._deployment_id]},
            "state": {"type": {"any_": [StateType.SCHEDULED]}},
            "next_scheduled_start_time": {"before_": datetime.now(UTC)},
        }
        for run in client.read_flow_runs(
            flow_run_filter=FlowRunFilter.model_validate(due),
            sort=FlowRunSort.EXPECTED_START_TIME_ASC,
        ):
            if self._active:
                client.set_flow_run_state(run.id, Cancelled(message=OVERLAP_MESSAGE))
            elif client.set_flow_run_state(run.id, Pending()).status == SetStateStatus.ACCEPT:
                self._active = _RunProcess(run.id)

    def cancel_active_run(self, client: SyncPrefectClient) -> None:
        if (active := self._active) and not _is_final(client, active.run_id):
            active.kill_processes()
            client.set_flow_run_state(active.run_id, Cancelled(message="The schedule was stopped."))

    def kill_processes(self) -> None:
        if self._active:
            self._active.kill_processes()

    def _is_exiting(self, client: SyncPrefectClient, active: _RunProcess) -> bool:
        """Reconcile the run's state with its process. Return True if only the process remains."""
        exit_status = active.process.poll()  # before the request, which then sees its last state
        try:
            state = client.read_flow_run(active.run_id).state
        except ObjectNotFound:
            state = Cancelled()
        assert state
        is_overdue = datetime.now(UTC) - active.start_time > self._policy.running_timeout
        is_cancelled = state.is_cancelling() or state.is_cancelled()
        if exit_status is None and not (is_overdue or is_cancelled):
            # A run that missed its heartbeats during an outage is Crashed, and yet continues.
            return state.is_completed() or state.is_failed()
        if exit_status is not None and state.is_pending() and active.attempt < _MAX_START_ATTEMPTS:
            self._active = _RunProcess(active.run_id, active.attempt + 1)
            return False
        active.kill_processes()
        if state.is_cancelling():
            client.set_flow_run_state(active.run_id, Cancelled())
        elif not state.is_final() and not _is_final(client, active.run_id):
            exited = f"The run's process exited with status {exit_status}."
            message = self._policy.running_message if exit_status is None else exited
            client.set_flow_run_state(active.run_id, Crashed(message=message))
        self._active = None
        return False


def _is_final(client: SyncPrefectClient, run_id: UUID) -> bool:
    state = client.read_flow_run(run_id).state
    return bool(state and state.is_final())

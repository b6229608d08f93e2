"""A polling loop that outlasts the Prefect server, and reports outages and stuck runs."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, get_current_settings, temporary_settings
from prefect.states import Crashed

from .alerts import AlertPolicy, repeat_state_event, send_alert

_ACTIVE_RUNS = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}
_ENDED_RUNS = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]}}}
_RECENT_RUN_COUNT = 10
_AUTOMATION_DELAY = timedelta(minutes=1)  # An automation acts first, so that a run alerts once.


class Monitor:
    """Reads the runs' states, since automations rely on events, which a killed server can lose."""

    def __init__(self, deployment_names: Sequence[str], policy: AlertPolicy) -> None:
        self._names, self._policy = list(deployment_names), policy
        self._active_run_ids: list[UUID] = []
        self._start_time = datetime.now(UTC)
        self._repeated_state_ids: set[UUID] = set()
        self._outage_start: float | None = None
        self._is_outage_reported = False

    def poll_server(self, callback: Callable[[SyncPrefectClient], None] | None = None) -> None:
        """Check the runs, and call ``callback``. The next call repeats a failed request."""
        try:
            with (
                temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 1}),
                get_client(sync_client=True) as client,
            ):
                if callback:
                    callback(client)
                self._check_runs(client)
        except Exception as error:  # Prefect wraps some transport errors in its own types.
            self._report_outage(type(error).__name__)
        else:
            if self._outage_start is not None:
                print("The Prefect server is available again.", flush=True)
            self._outage_start, self._is_outage_reported = None, False

    def _check_runs(self, client: SyncPrefectClient) -> None:
        def read_runs(conditions: Mapping[str, object], limit: int | None = None) -> list[FlowRun]:
            return client.read_flow_runs(
                deployment_filter=DeploymentFilter.model_validate({"name": {"any_": self._names}}),
                flow_run_filter=FlowRunFilter.model_validate(conditions),
                sort=FlowRunSort.EXPECTED_START_TIME_DESC,
                limit=limit,
            )

        active, ended = read_runs(_ACTIVE_RUNS), read_runs(_ENDED_RUNS, _RECENT_RUN_COUNT)
        if absent_ids := set(self._active_run_ids) - {run.id for run in active + ended}:
            ended += read_runs({**_ENDED_RUNS, "id": {"any_": list(absent_ids)}})
        for run in ended:
            assert run.state
            is_new = run.state.timestamp > self._start_time - _AUTOMATION_DELAY
            if is_new and run.state.id not in self._repeated_state_ids:
                repeat_state_event(client, run)
                self._repeated_state_ids.add(run.state.id)
        self._active_run_ids = [run.id for run in active]
        for run in active:
            if message := self._get_stuck_message(run):
                client.set_flow_run_state(run.id, Crashed(message=message), force=True)

    def _get_stuck_message(self, run: FlowRun) -> str | None:
        assert run.state
        policy, age = self._policy, datetime.now(UTC) - run.state.timestamp - _AUTOMATION_DELAY
        if run.state.is_pending():
            return policy.pending_message if age > policy.pending_timeout else None
        return policy.running_message if age > policy.running_timeout else None

    def _report_outage(self, cause: str) -> None:
        if self._outage_start is None:
            self._outage_start = time.monotonic()
            print(f"The Prefect server is unavailable ({cause}). Retrying.", flush=True)
        hours, webhook = self._policy.wait_hours, self._policy.webhook
        is_overdue = time.monotonic() - self._outage_start > 3600 * hours
        if webhook and is_overdue and not self._is_outage_reported:
            message = (
                f"the Prefect server has been unavailable for over {hours:g} hours ({cause}), "
                f"so no run of {', '.join(self._names)} can start."
            )
            run_id = next(iter(self._active_run_ids), None)
            self._is_outage_reported = send_alert(webhook, message, run_id)


def get_poll_seconds() -> float:
    return get_current_settings().runner.poll_frequency

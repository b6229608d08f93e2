"""Alerts, and the Prefect automations that raise them when no gapmend process is left to."""

import json
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple
from uuid import UUID, uuid4

import httpx
from prefect import get_client
from prefect.blocks.webhook import Webhook
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.events.actions import ActionTypes, CallWebhook, ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.settings import get_current_settings
from pydantic import SecretStr

from ...storage.filesystem.manifest import hash_json
from ...storage.filesystem.streams import redact_url

_MAX_MISSED_HEARTBEATS = 4  # in a row, after which a run is marked as crashed
_AUTOMATION_KINDS = "silence", "pending", "running", "failure", "late"
_FAILURE_EVENTS = {"Failed", "Crashed", "TimedOut"}
_END_EVENTS = {*_FAILURE_EVENTS, "Completed", "Cancelled", "AwaitingRetry"}
_DEDUPLICATION_WINDOW = timedelta(minutes=20)  # in which a run raises one failure alert


class AlertPolicy(NamedTuple):
    hours: float  # the time limit of a run
    wait_hours: float  # of a run that has not started, or has passed its time limit
    webhook: str | None

    @property
    def pending_timeout(self) -> timedelta:
        return timedelta(hours=self.wait_hours)

    @property
    def running_timeout(self) -> timedelta:
        return timedelta(hours=self.hours + self.wait_hours)

    @property
    def pending_message(self) -> str:
        return f"The run was Pending for over {self.wait_hours:g} hours."

    @property
    def running_message(self) -> str:
        return f"The run was still active {self.wait_hours:g} hours after its time limit."


def get_run_url(run_id: object | None) -> str:
    """Return the address of a run in Prefect's UI or, for None, of the list of runs."""
    runs_url = f"{redact_url(get_current_settings().ui_url or '').rstrip('/')}/runs"
    return f"{runs_url}/flow-run/{run_id}" if run_id else runs_url


def send_alert(webhook: str, message: str, run_id: UUID | None) -> bool:
    """Call the webhook without the Prefect server. Return whether it accepted the alert."""
    url = get_run_url(run_id)
    body = {"text": f"gapmend: {message} {url}", "flow_run_id": run_id and str(run_id), "url": url}
    with suppress(httpx.HTTPError, httpx.InvalidURL):  # The message would contain the secret URL.
        return httpx.post(webhook, json=body, timeout=30).is_success
    return False


def repeat_state_event(client: SyncPrefectClient, run: FlowRun) -> None:
    """Send the automations a copy of the run's last state change.

    A killed server can lose the original. A restarted one withholds it for 15 minutes if it
    follows an event from before the restart.
    """
    assert run.state
    deployment = f"prefect.deployment.{run.deployment_id}"
    event = {
        "id": str(uuid4()),
        "event": f"gapmend.flow-run.{run.state.name}",
        "occurred": run.state.timestamp.isoformat(),
        "resource": {"prefect.resource.id": f"prefect.flow-run.{run.id}"},
        "related": [{"prefect.resource.id": deployment, "prefect.resource.role": "deployment"}],
    }
    client.request("POST", "/events", json=[event])


def create_automations(deployment_id: UUID, name: str, policy: AlertPolicy) -> None:
    """An unchanged automation is retained, since its replacement would lose the active timers."""
    rules = _build_rules(deployment_id, policy)
    with get_client(sync_client=True) as client:
        for kind in _AUTOMATION_KINDS:
            title, rule = f"gapmend {name}: {kind}", rules.get(kind)
            digest = rule and hash_json([_sort_sets(x.model_dump()) for x in rule])[:16]
            description = f"Managed by gapmend. Settings digest: {digest}"
            for automation in client.read_automations_by_name(title):
                if rule and automation.description == description:
                    rule = None
                else:
                    client.delete_automation(automation.id)
            if rule:
                client.create_automation(
                    AutomationCore(
                        name=title, description=description, trigger=rule[0], actions=[rule[1]]
                    )
                )


def delete_automations(name: str) -> None:
    with get_client(sync_client=True) as client:
        for kind in _AUTOMATION_KINDS:
            for automation in client.read_automations_by_name(f"gapmend {name}: {kind}"):
                client.delete_automation(automation.id)


def _build_rules(
    deployment_id: UUID, policy: AlertPolicy
) -> dict[str, tuple[EventTrigger, ActionTypes]]:
    """A run that is stuck after it was submitted becomes Crashed, which the webhook reports."""

    def build_trigger(expected: set[str], **options: Any) -> EventTrigger:
        return EventTrigger(
            match={"prefect.resource.id": "prefect.flow-run.*"},
            match_related={"prefect.resource.id": f"prefect.deployment.{deployment_id}"},
            for_each={"prefect.resource.id"},
            expect={
                f"{source}.flow-run.{x}" for x in expected for source in ("prefect", "gapmend")
            },
            **options,
        )

    def build_timeout(start: str, expected: set[str], within: timedelta) -> EventTrigger:
        after, within = {f"prefect.flow-run.{start}"}, max(within, timedelta(seconds=10))
        return build_trigger(
            expected | _END_EVENTS, after=after, posture=Posture.Proactive, within=within
        )

    def build_crash(message: str) -> ChangeFlowRunState:
        return ChangeFlowRunState(state=StateType.CRASHED, name=None, message=message, force=False)

    interval = timedelta(seconds=get_current_settings().flows.heartbeat_frequency or 0)
    started = {"Running", "heartbeat"}
    rules: dict[str, tuple[EventTrigger, ActionTypes]] = {
        "silence": (
            build_timeout("heartbeat", {"heartbeat"}, _MAX_MISSED_HEARTBEATS * interval),
            build_crash("The run sent no heartbeat."),
        ),
        "pending": (
            build_timeout("Pending", started, policy.pending_timeout),
            build_crash(policy.pending_message),
        ),
        "running": (
            build_timeout("Running", set(), policy.running_timeout),
            build_crash(policy.running_message),
        ),
    }
    if policy.webhook:
        headers = {"Content-Type": "application/json"}
        block = Webhook(url=SecretStr(policy.webhook), headers=headers)  # type: ignore[arg-type]
        block_id = block.save(f"gapmend-{deployment_id}", overwrite=True)
        ended = '" ended as " ~ flow_run.state.name ~ ": " ~ flow_run.state.message'
        late = f'" has been Late for over {policy.wait_hours:g} hours: no worker has started it."'
        for kind, trigger, text in (
            ("failure", build_trigger(_FAILURE_EVENTS, within=_DEDUPLICATION_WINDOW), ended),
            ("late", build_timeout("Late", {"Pending", *started}, policy.pending_timeout), late),
        ):
            call = CallWebhook(block_document_id=block_id, payload=_build_payload(text))  # type: ignore[arg-type]
            rules[kind] = trigger, call
    return rules


def _build_payload(text: str) -> str:
    """Return the Jinja template of ``send_alert``'s body. ``text`` is a Jinja expression."""
    url = f"{json.dumps(get_run_url('ID').removesuffix('ID'))} ~ flow_run.id"
    fields = {
        "text": f'"gapmend: " ~ flow_run.name ~ {text} ~ " " ~ {url}',
        "flow_run_id": "flow_run.id|string",
        "url": url,
    }
    return "{" + ", ".join(f'"{key}": {{{{ ({x})|tojson }}}}' for key, x in fields.items()) + " }"


def _sort_sets(fields: dict[str, object]) -> dict[str, object]:
    return {key: sorted(x) if isinstance(x, set) else x for key, x in fields.items()}

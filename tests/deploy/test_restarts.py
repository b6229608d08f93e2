"""Schedules whose Prefect server is killed and restarted, with its default in-memory leases."""

import re
import shutil
import time

import pytest
from schedules import JOB, read_latest_summary, serve_schedule
from servers import YEARLY_CRON, wait_until, wait_until_remote

from gapmend.storage import read_distances
from gapmend.storage.formats.writers import format_phylip

SHORT_WAIT = "--cron", YEARLY_CRON, "--wait-limit", 0.004


@pytest.fixture(autouse=True)
def running_server(prefect):
    prefect.restore_process()


def test_items_are_processed_once_across_restarts(prefect, workspace):
    shutil.copy(workspace / "matrix.phy", workspace / "in/b.phy")
    with serve_schedule(prefect, workspace, "batch", JOB, "--cron", "* * * * *"):
        wait_until(lambda: (workspace / "out/a.phy/status.json").exists(), 600)
        (first,) = prefect.list_flow_runs("batch", "RUNNING")
        prefect.kill()
        assert not (workspace / "out/b.phy/latest.json").exists()
        wait_until_remote(lambda: "2 done" in (workspace / "log").read_text())
        prefect.restore_process()
        prefect.wait_for_state(first, "Completed")
        completion_time = time.monotonic()
        time.sleep(6)  # The scheduler polls three times.

        prefect.kill()  # between firings
        shutil.copy(workspace / "matrix.phy", workspace / "in/c.phy")
        prefect.restore_process()
        wait_until_remote(
            lambda: any(
                run["auto_scheduled"] and "2 unchanged, 1 done" in prefect.read_log(run)
                for run in prefect.list_flow_runs("batch", "COMPLETED")
            )
        )
    items = re.findall(r"Results are in .*/out/(\w)\.phy", (workspace / "log").read_text())
    assert items == list("abc")
    assert all(read_latest_summary(workspace / f"out/{item}.phy") for item in items)
    # The restarted server withholds the Completed event, so the heartbeat timer would expire.
    time.sleep(max(0, completion_time + 140 - time.monotonic()))
    assert prefect.get_state(first) == "Completed"


def test_schedule_follows_its_own_output_across_restarts(prefect, workspace):
    matrix, output = read_distances(workspace / "matrix.phy"), workspace / "out"
    taxa = list(matrix["taxon"].values)

    def write_input(taxon_count):
        subset = matrix[:taxon_count, :taxon_count]
        (workspace / "growing.phy").write_bytes(b"".join(format_phylip(subset)))

    job = 'job = "phylo"\ninput = "growing.phy"\noutput = "out"\nprevious = "out"'
    write_input(len(taxa) - 2)
    with serve_schedule(prefect, workspace, "growing", job, "--cron", YEARLY_CRON):
        prefect.wait_for_state(prefect.create_flow_run("growing"), "Completed")
        first = read_latest_summary(output)
        write_input(len(taxa))
        run = prefect.create_flow_run("growing")
        wait_until(lambda: list(output.glob(".gapmend/leases/*")), 600)
        prefect.kill()
        wait_until_remote(lambda: read_latest_summary(output) != first)
        prefect.restore_process()
        prefect.wait_for_state(run, "Completed")
        second = read_latest_summary(output)
        prefect.wait_for_state(prefect.create_flow_run("growing"), "Completed")
    assert second["previous"]["reused"] and set(second["previous"]["added"]) == set(taxa[-2:])
    assert read_latest_summary(output) == second
    assert {x.parent.name for x in output.glob("*/summary.json")} == {first["key"], second["key"]}


def test_lost_concurrency_lease_of_earlier_version_does_not_block_runs(prefect, workspace):
    def list_automation_ids():
        return {automation["id"] for automation in prefect.send_request("automations/filter")}

    (workspace / "in/a.phy").unlink()
    with serve_schedule(prefect, workspace, "upgraded", JOB, "--cron", YEARLY_CRON):
        automation_ids = list_automation_ids()
    stuck = prefect.create_flow_run("upgraded")
    limit = {"concurrency_limit": 1, "concurrency_options": {"collision_strategy": "CANCEL_NEW"}}
    prefect.send_request(f"deployments/{stuck['deployment_id']}", "PATCH", **limit)
    prefect.set_state(stuck, "PENDING")
    prefect.kill()
    prefect.restore_process()
    prefect.set_state(blocked := prefect.create_flow_run("upgraded"), "PENDING")
    assert prefect.get_state(blocked) == "Cancelled"
    with serve_schedule(prefect, workspace, "upgraded", JOB, "--cron", YEARLY_CRON):
        prefect.wait_for_state(prefect.create_flow_run("upgraded"), "Completed")
    assert list_automation_ids() == automation_ids  # with their timers


def test_server_reports_late_and_pending_runs_without_scheduler(prefect, workspace, webhook):
    with serve_schedule(prefect, workspace, "absent", JOB, *SHORT_WAIT, "--webhook", webhook.url):
        pass
    prefect.kill()
    prefect.restore_process()
    late, pending = (prefect.create_flow_run("absent") for _ in range(2))
    prefect.set_state(pending, "PENDING")
    webhook.wait_for_alert(prefect, pending, "was Pending for over 0.004 hours")
    webhook.wait_for_alert(prefect, late, "has been Late for over 0.004 hours")


def test_scheduler_reports_outage_and_run_whose_event_was_lost(prefect, workspace, webhook):
    options = *SHORT_WAIT, "--webhook", webhook.url
    with serve_schedule(prefect, workspace, "outage", JOB, *options) as scheduler:
        for automation in prefect.send_request("automations/filter"):
            if re.fullmatch("gapmend outage-.*: pending", automation["name"]):
                prefect.send_request(f"automations/{automation['id']}", "DELETE")
        run = prefect.create_flow_run("outage", state={"type": "PENDING"})
        time.sleep(6)  # The scheduler polls three times, and so learns of the run.
        prefect.kill()
        webhook.wait_for_alert(prefect, run, "unavailable for over 0.004 hours")
        prefect.restore_process()
        webhook.wait_for_alert(prefect, run, "was Pending for over 0.004 hours")
        assert scheduler.process.poll() is None
    assert sum("unavailable" in alert["text"] for alert in webhook.messages) == 1

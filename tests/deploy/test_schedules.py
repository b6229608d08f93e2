"""`gapmend schedule` against a real Prefect server."""

import json
import shutil
import signal
import subprocess

from schedules import JOB, SLEEPING_JOB, list_descendants, read_latest_summary, serve_schedule
from servers import BIN, SECRET, YEARLY_CRON, DaskCluster, Server, wait_until, wait_until_remote


def wait_for_tasks(prefect, run, names):
    wait_until_remote(
        lambda: {x["name"] for x in prefect.list_run_objects("task_runs", run)} == names, 30
    )


def test_scheduled_runs_process_only_new_items(prefect, workspace):
    shutil.copy(workspace / "matrix.phy", workspace / "in/b.phy")
    with serve_schedule(prefect, workspace, "nightly", JOB, "--cron", "* * * * *") as scheduler:
        wait_until_remote(lambda: len(prefect.list_flow_runs("nightly", "COMPLETED")) == 2)
        shutil.copy(workspace / "matrix.phy", workspace / "in/c.phy")
        wait_until_remote(lambda: len(prefect.list_flow_runs("nightly", "COMPLETED")) == 3)
        scheduler.process.send_signal(signal.SIGTERM)
        assert scheduler.process.wait(60) == 0
    first, second, third = runs = prefect.list_flow_runs("nightly", "COMPLETED")
    assert all(run["auto_scheduled"] and run["name"].startswith("nightly 20") for run in runs)
    stages = "item", "read", "impute", "tree", "store", "write", "publish"
    for run, items in ((first, "ab"), (second, ""), (third, "c")):
        wait_for_tasks(prefect, run, {f"{stage} {item}.phy" for stage in stages for item in items})
    assert "2 unchanged" in prefect.read_log(second) and "Imputed" in prefect.read_log(third)
    assert {"items", "c-phy-answer"} <= {
        x["key"] for x in prefect.list_run_objects("artifacts", third)
    }
    for item in "abc":
        key = read_latest_summary(workspace / f"out/{item}.phy")["key"]
        assert (workspace / f"out/{item}.phy/{key}/tree.nwk").exists()


def test_invalid_item_fails_one_run_and_calls_webhook(prefect, workspace, webhook):
    (workspace / 'in/0 "bad".phy').write_text("3\nA\n")
    options = "--cron", YEARLY_CRON, "--webhook", webhook.url
    with serve_schedule(prefect, workspace, "mixed", JOB, *options):
        run = prefect.create_flow_run("mixed")
        webhook.wait_for_alert(prefect, run, '0 "bad".phy')
        assert prefect.get_state(run) == "Failed"
        assert (workspace / "out/a.phy/latest.json").exists()
        second_run = prefect.create_flow_run("mixed")
        wait_until_remote(lambda: prefect.get_state(second_run) == "Completed")
    assert not prefect.list_run_objects(
        "task_runs", second_run
    ) and "Traceback" not in prefect.read_log(run)
    stored = [
        prefect.send_request(f"{x}/filter")
        for x in ("deployments", "automations", "block_documents")
    ]
    assert SECRET not in json.dumps(stored)


def test_item_that_waits_too_long_raises_alert(prefect, workspace, webhook):
    (workspace / "in/incomplete").mkdir()
    job = 'job = "omics"\neach = "in/*"\noutput = "out"\nmax_wait_hours = 1e-6\nlayers.x = "x.tsv"'
    options = "--cron", YEARLY_CRON, "--webhook", webhook.url
    with serve_schedule(prefect, workspace, "waiting", job, *options):
        prefect.wait_for_state(prefect.create_flow_run("waiting"), "Completed")
        webhook.wait_for_alert(prefect, prefect.create_flow_run("waiting"), "incomplete/x.tsv")


def test_runs_do_not_overlap_and_end_on_kill_timeout_or_cancellation(prefect, workspace, webhook):
    def start_run():
        run = prefect.create_flow_run("slow")
        wait_until_remote(lambda: "Waiting" in prefect.read_log(run))
        return run

    options = "--cron", YEARLY_CRON, "--webhook", webhook.url
    with serve_schedule(prefect, workspace, "slow", SLEEPING_JOB, *options) as scheduler:
        killed = start_run()
        prefect.wait_for_state(overlapping := prefect.create_flow_run("slow"), "Cancelled")
        list_descendants(scheduler)[0].kill()
        webhook.wait_for_alert(prefect, killed, "Crashed")
        timed_out = prefect.create_flow_run("slow", parameters={"hours": 0.001})
        webhook.wait_for_alert(prefect, timed_out, "TimedOut")
        prefect.set_state(cancelled := start_run(), "CANCELLING")
        wait_until_remote(lambda: not list_descendants(scheduler))
        stopped = start_run()
        (process,) = list_descendants(scheduler)
        scheduler.process.send_signal(signal.SIGTERM)
        assert scheduler.process.wait(60) == 0 and not process.is_running()
    for run in (overlapping, cancelled, stopped):
        assert prefect.get_state(run) == "Cancelled"
        assert run["id"] not in json.dumps(webhook.messages)
    assert prefect.send_request(f"deployments/{stopped['deployment_id']}", "GET")["paused"]


def test_hung_run_is_killed_and_raises_alert(prefect, workspace, webhook):
    options = "--cron", YEARLY_CRON, "--webhook", webhook.url
    limits = "--time-limit", 0.004, "--wait-limit", 0.015
    with serve_schedule(prefect, workspace, "hung", SLEEPING_JOB, *options, *limits) as scheduler:
        prefect.wait_for_state(run := prefect.create_flow_run("hung"), "Running")
        list_descendants(scheduler)[0].suspend()
        webhook.wait_for_alert(prefect, run, "still active 0.015 hours after its time limit")
        wait_until_remote(lambda: not list_descendants(scheduler))


def test_run_on_dead_host_crashes_and_does_not_block_next_run(prefect, workspace):
    with serve_schedule(prefect, workspace, "lost", SLEEPING_JOB, "--cron", YEARLY_CRON):
        lost = prefect.create_flow_run("lost")
        wait_until_remote(lambda: "Waiting" in prefect.read_log(lost))
    with serve_schedule(prefect, workspace, "lost", JOB, "--cron", YEARLY_CRON):
        prefect.wait_for_state(prefect.create_flow_run("lost"), "Completed")
    wait_until_remote(lambda: prefect.get_state(lost) == "Crashed", 300)


def test_job_without_items_resumes_after_failure_but_not_invalid_input(prefect, workspace, request):
    def start_job(settings):
        (workspace / "job.toml").write_text(f'job = "phylo"\noutput = "out/1"\n{settings}')
        (workspace / "log").unlink(missing_ok=True)
        job = Server([BIN / "gapmend", "run", "job.toml"], workspace, prefect.environment)
        request.addfinalizer(job.kill)
        return job.process

    def count_retries():
        return (workspace / "log").read_text().count("will start")

    request.addfinalizer((cluster := DaskCluster(workspace, prefect.environment)).kill)
    settings = f'method = "mf"\nreplicates = 150\nscheduler = "{cluster.address}"'
    process = start_job(f'input = "matrix.phy"\n{settings}')
    wait_until(lambda: list(workspace.glob("out/1/.gapmend/*/mf-1/*/*.done")), 600)
    cluster.kill()
    cluster.restore_processes()
    assert process.wait(600) == 0 and count_retries()
    assert json.loads((workspace / "out/1/summary.json").read_text())["shards"]["reused"]

    (workspace / "invalid.phy").write_text("3\nA\n")
    for name, cause in {"invalid": "1 lines follow", "matrix": "another job's results"}.items():
        assert start_job(f'input = "{name}.phy"').wait(600) == 2
        assert cause in (workspace / "log").read_text() and not count_retries()


def test_invalid_credentials_give_one_error_line(prefect, workspace):
    environment = prefect.environment | {"PREFECT_API_AUTH_STRING": "admin:wrong"}
    command = [BIN / "gapmend", "schedule", workspace / "phylo.toml", "--cron", YEARLY_CRON]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=100)
    (line,) = process.stderr.splitlines()
    assert process.returncode == 1 and "check PREFECT_API_AUTH_STRING" in line

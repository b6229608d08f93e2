"""`gapmend schedule` as a subprocess, and a webhook that records its alerts."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
from servers import BIN, LOOPBACK, SECRET, Server, wait_until_remote

JOB = 'job = "phylo"\neach = "in/*.phy"\noutput = "out"\nsettle_seconds = 1\nworkers = 1\n'
SLEEPING_JOB = JOB.replace("settle_seconds = 1", "settle_seconds = 3600")


class WebhookServer(HTTPServer):
    def __init__(self):
        self.messages = messages = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(204)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        super().__init__((LOOPBACK, 0), Handler)
        self.url = f"http://{LOOPBACK}:{self.server_port}/{SECRET}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def wait_for_alert(self, prefect, run, text):
        """Wait for an alert that contains ``text``, and check that it links to ``run``."""

        def find_alerts():
            return [x for x in self.messages if x["flow_run_id"] == run["id"] and text in x["text"]]

        (alert,) = wait_until_remote(find_alerts)
        url = f"{prefect.url.removesuffix('/api')}/runs/flow-run/{run['id']}"
        assert alert["url"] == url and alert["text"].endswith(f" {url}")


@contextmanager
def serve_schedule(prefect, workspace, name, job, *options):
    (workspace / f"{name}.toml").write_text(job)
    (log_path := workspace / "log").unlink(missing_ok=True)
    environment = prefect.environment | {"PREFECT_RUNNER_POLL_FREQUENCY": "2"}
    scheduler = Server(
        [BIN / "gapmend", "schedule", f"{name}.toml", *options], workspace, environment
    )
    try:
        wait_until_remote(lambda: "Scheduled" in log_path.read_text() or scheduler.process.poll())
        assert scheduler.process.poll() is None
        yield scheduler
    finally:
        scheduler.kill()
        print(log := log_path.read_text())
    assert SECRET not in log


def list_descendants(scheduler):
    return psutil.Process(scheduler.process.pid).children(recursive=True)


def read_latest_summary(directory):
    key = json.loads((directory / "latest.json").read_text())["key"]
    return json.loads((directory / key / "summary.json").read_text())

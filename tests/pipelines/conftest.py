import os
import shutil

import pytest
from distributed import LocalCluster
from playwright.sync_api import sync_playwright
from servers import LOOPBACK

from gapmend.pipelines.cli import main


@pytest.fixture
def demo(tmp_path, monkeypatch, demo_source):
    """Copy the demo inputs to tmp_path, and make it the working directory."""
    shutil.copytree(demo_source, tmp_path, copy_function=shutil.copyfile, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def no_figures(monkeypatch):
    """Omit the report's figures, which take half of a small job, where other tests draw them."""
    for job in ("phylo", "omics", "studies"):
        monkeypatch.setattr(f"gapmend.pipelines.reporting.{job}.figures.draw_figures", lambda _: [])


@pytest.fixture
def gapmend(capsys):
    """Return a function that runs the CLI in this process, and checks its exit status.

    The function returns stdout, or stderr if ``status`` is not 0.
    """

    def run_command(command, *arguments, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main([*command.split(), *map(str, arguments)])
        stdout, stderr = capsys.readouterr()
        assert exit_info.value.code == status, stderr
        return stderr if status else stdout

    return run_command


@pytest.fixture(scope="module")
def threaded_scheduler():
    """Return the address of a cluster whose worker is a thread, and so sees patched constants."""
    options = {"host": LOOPBACK, "protocol": "tcp", "dashboard_address": f"{LOOPBACK}:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)

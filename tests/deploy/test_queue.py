"""The manual's recipe for an HPC queue, with dask-jobqueue's LocalCluster instead of Slurm."""

import os
import re
import subprocess
from pathlib import Path

from servers import BIN, LOOPBACK

from gapmend.pipelines.demo import write_demo

LOOPBACK_OPTIONS = {
    "cores": 1,
    "memory": "2GiB",
    "interface": "lo",
    "scheduler_options": {"dashboard_address": f"{LOOPBACK}:0"},
    "worker_extra_args": ["--dashboard-address", f"{LOOPBACK}:0"],
}


def test_documented_queue_script_completes_job(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/clusters.md").read_text()
    script = re.search(r"```sh\n(openssl.*?)```", manual, re.DOTALL)[1]
    script = script.replace(" import SLURMCluster", ".local import LocalCluster as SLURMCluster")
    script = re.sub("options = .*", f"options = {LOOPBACK_OPTIONS}", script)
    script = re.sub(r"maximum_jobs=\d+", "maximum_jobs=1", script)
    write_demo(tmp_path)
    environment = os.environ | {"HOME": str(tmp_path), "PATH": f"{BIN}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, check=True, timeout=300)
    assert (tmp_path / "results/mrna.imputed.tsv").exists()

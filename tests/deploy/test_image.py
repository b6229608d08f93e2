"""The container image, if buildah is available. GAPMEND_BASE overrides its base image."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
JOB_SCRIPT = """
test "$(id -u)" = 10001 && test ! -w /opt/gapmend
gapmend demo
NUMBA_DEBUG_CACHE=1 gapmend omics a=demo/mrna.tsv -o out
"""


def run_buildah(*arguments):
    environment = os.environ | {"BUILDAH_ISOLATION": "chroot"}
    process = subprocess.run(
        ["buildah", *arguments], env=environment, capture_output=True, text=True
    )
    assert not process.returncode, process.stderr
    return process.stdout.strip()


def test_image_runs_job_as_non_root_user_without_compiling():
    dockerfile = ROOT / "deploy/Dockerfile"
    base = os.environ.get("GAPMEND_BASE") or re.search(r"BASE=(\S+)", dockerfile.read_text())[1]
    inspect = ["buildah", "inspect", "--type=image", base]
    if not shutil.which("buildah") or subprocess.run(inspect, capture_output=True).returncode:
        pytest.skip(f"requires buildah and the base image: buildah pull {base}")
    run_buildah(
        "build", "-f", dockerfile, "--build-arg", f"BASE={base}", "-t", "gapmend-test", ROOT
    )
    container = run_buildah("from", "gapmend-test")
    try:
        stdout = run_buildah(
            "run", container, "--", "/opt/gapmend/bin/enter", "sh", "-ec", JOB_SCRIPT
        )
    finally:
        run_buildah("rm", container)
        run_buildah("rmi", "gapmend-test")
    assert "Results are in out" in stdout
    assert "data loaded" in stdout and "data saved" not in stdout

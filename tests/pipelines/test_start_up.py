"""What a small job loads, its report process, and compiling in advance."""

import subprocess
import sys
from pathlib import Path

import pytest

from gapmend.imputation.resources import get_cpu_count
from gapmend.pipelines.reporting.report import render_file
from gapmend.storage import open_store

pytestmark = pytest.mark.usefixtures("demo")
SCRIPT = """
import contextlib, multiprocessing, sys
from gapmend.pipelines import cli
from gapmend.pipelines.jobs import stages

def kill_children(*arguments, read_inputs=stages.read_inputs):
    for process in multiprocessing.active_children():
        process.kill()
    return read_inputs(*arguments)

if sys.argv[1] == "kill":
    stages.read_inputs = kill_children
with contextlib.suppress(SystemExit):
    cli.main(sys.argv[2:])
print(*sys.modules)
"""
UNUSED_MODULES = {"skbio", "scipy.stats", "sklearn", "tensorflow", "dask.array", "prefect"}


@pytest.mark.skipif(sys.platform != "linux" or get_cpu_count() < 2, reason="no report process")
@pytest.mark.parametrize(
    ("mode", "arguments"), [("run", "phylo matrix.phy"), ("kill", "omics x=mirna.tsv")]
)
def test_small_job_writes_report_with_few_imports(mode, arguments):
    command = [sys.executable, "-c", SCRIPT, mode, *arguments.split(), "-o", "out"]
    modules = set(subprocess.check_output(command, text=True).splitlines()[-1].split())
    assert "xarray" in modules and not UNUSED_MODULES & modules
    assert ("matplotlib" in modules) == (mode == "kill")
    expected = b"".join(render_file(open_store("out/store.zarr"), "report.html"))
    assert Path("out/report.html").read_bytes() == expected


def test_compile_leaves_working_directory_unchanged(gapmend, caplog):
    caplog.set_level("WARNING", "gapmend")  # restores the level that the command sets
    names = set(Path().iterdir())
    steps = gapmend("compile").splitlines()
    assert {"Compiling for large cohorts", "Compiling for allele profiles"} <= set(steps)
    assert set(Path().iterdir()) == names

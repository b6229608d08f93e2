import gc
import os
import sys
from importlib.metadata import entry_points
from pathlib import Path

import absl.logging
import pytest
from hypothesis import HealthCheck, settings

from gapmend.pipelines.execution.allocator import configure_allocator

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("GAPMEND_EXAMPLES", 50)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
gc.set_threshold(200_000, 50, 100)  # Imports and numba's compiler allocate millions of objects.
configure_allocator()  # As the command does; the numerical tests take a fifth less time.

# Prefect's logging setup closes every handler, and TensorFlow's would close pytest's capture file.
absl.logging.get_absl_handler().python_handler.setStream(sys.__stderr__)


def pytest_collection_modifyitems(items):
    """One pytest worker compiles most kernels in test_docs.py, while the other tests the readers.

    In the default order, both would compile the same kernels at the same time.
    """
    items.sort(key=lambda x: (x.path.name != "test_docs.py", x.path.parent.name != "storage"))


@pytest.fixture(scope="session")
def data():
    """Return the directory of the real data sets, which are not in the repository."""
    directory = Path(os.environ.get("GAPMEND_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no real data at {directory}")
    return directory


@pytest.fixture(scope="session")
def demo_source(tmp_path_factory):
    from gapmend.pipelines.demo import write_demo

    write_demo(directory := tmp_path_factory.mktemp("demo"))
    return directory


@pytest.fixture
def tiny_limits(monkeypatch):
    """Return a function that lowers the size limits, so that the demo cohort is split in blocks."""

    def set_limits():
        monkeypatch.setattr("gapmend.imputation.chunks.CHUNK_CELLS", 700)
        monkeypatch.setattr("gapmend.storage.filesystem.streams.CHUNK_BYTES", 3000)
        monkeypatch.setattr("gapmend.storage.stores.arrays.STORED_CHUNK_CELLS", 1100)
        monkeypatch.setattr("gapmend.imputation.omics.blocks.plan.MAX_IN_MEMORY_CELLS", 1400)
        monkeypatch.setattr("gapmend.imputation.omics.blocks.plan.BLOCK_ROWS", (100, 100))
        monkeypatch.setattr("gapmend.imputation.omics.blocks.plan.CANDIDATE_ROWS", (200, 200))

    return set_limits


@pytest.fixture
def file(tmp_path):
    """Return a function that writes text or bytes to a file in tmp_path, and returns its path."""

    def write_file(contents, name="input.txt"):
        path = tmp_path / name
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return path

    return write_file


@pytest.fixture
def install_plugins(tmp_path_factory, monkeypatch):
    """Return a function that installs a single-module package for one test."""
    module_names = []

    def install_package(module_name, source, entry_points_text):
        directory = tmp_path_factory.mktemp("site-packages")
        (directory / f"{module_name}.py").write_text(source)
        (metadata := directory / f"{module_name}-1.0.dist-info").mkdir()
        (metadata / "METADATA").write_text(f"Name: {module_name}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(entry_points_text)
        monkeypatch.syspath_prepend(directory)
        scanned = entry_points()
        monkeypatch.setattr("gapmend.imputation.plugins._scan_entry_points", lambda: scanned)
        module_names.append(module_name)

    yield install_package
    for module_name in module_names:
        sys.modules.pop(module_name, None)

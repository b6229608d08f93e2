"""Caches of a user who can write neither to the installation nor to a home directory."""

import os
import stat
import tempfile
from pathlib import Path

import numba
import pytest

from gapmend.imputation.kernels.jit import kernel
from gapmend.imputation.kernels.private_directory import (
    _create_process_directory,
    get_private_directory,
)
from gapmend.pipelines.execution.home import configure_home

VARIABLES = "HOME", "XDG_CACHE_HOME", "MPLCONFIGDIR", "PREFECT_HOME", "PREFECT_PROFILES_PATH"


@pytest.fixture
def private_path(tmp_path, monkeypatch):
    """Simulate a user id without a home, and return the expected private directory."""

    def raise_key_error(user_id):
        raise KeyError(user_id)

    (temporary := tmp_path / "tmp").mkdir()
    temporary.chmod(0o1777)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(os, "environ", {k: x for k, x in os.environ.items() if k not in VARIABLES})
    monkeypatch.setattr("pwd.getpwuid", raise_key_error)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.chdir(tmp_path)
    _create_process_directory.cache_clear()
    yield temporary / f"gapmend-{os.geteuid()}"
    _create_process_directory.cache_clear()


@pytest.fixture
def create_kernel(tmp_path):
    """Return a factory of a kernel whose ``__pycache__`` cannot be created, even by root."""
    (source := tmp_path / "module.py").write_text("def increment(x):\n    return x + 1\n")
    (tmp_path / "__pycache__").touch()
    exec(compile(source.read_text(), source, "exec"), namespace := {"__name__": "builtins"})
    return lambda: kernel(namespace["increment"])


def test_kernel_is_cached_in_private_directory_on_first_call(private_path, create_kernel):
    first, second = create_kernel(), create_kernel()
    assert not private_path.exists()
    assert first(1) == second(1) == 2
    assert (len(first.stats.cache_hits), len(second.stats.cache_hits)) == (0, 1)
    assert stat.S_IMODE(private_path.stat().st_mode) == 0o700 and not Path("~").exists()

    private_path.chmod(0o777)
    assert (third := create_kernel())(1) == 2 and not third.stats.cache_hits


def test_kernel_runs_without_any_writable_directory(private_path, create_kernel):
    private_path.parent.rmdir()
    assert create_kernel()(1) == 2


@pytest.mark.parametrize("fault", ["mode", "symlink", "file", "owner", "parent"])
def test_directory_that_another_user_could_control_is_not_used(private_path, monkeypatch, fault):
    assert get_private_directory() == str(private_path)
    if fault == "mode":
        private_path.chmod(0o770)
    elif fault == "parent":
        private_path.parent.chmod(0o777)
    elif fault == "owner":
        other_id = os.geteuid() + 1
        private_path = private_path.rename(private_path.with_name(f"gapmend-{other_id}"))
        monkeypatch.setattr(os, "geteuid", lambda: other_id)
    else:
        target = private_path.rename(private_path.with_name("target"))
        private_path.symlink_to(target) if fault == "symlink" else private_path.touch(0o700)
    fallback = Path(get_private_directory())
    assert fallback != private_path and stat.S_IMODE(fallback.stat().st_mode) == 0o700


def test_undefined_home_is_replaced(private_path):
    configure_home()
    assert os.environ["HOME"] == str(private_path)


def test_writable_home_changes_nothing(private_path, tmp_path):
    os.environ["HOME"] = str(tmp_path)
    expected = dict(os.environ)
    configure_home()
    assert os.environ == expected and not private_path.exists()


def test_read_only_home_keeps_profiles_and_explicit_settings(private_path, tmp_path, monkeypatch):
    (profiles := tmp_path / ".prefect/profiles.toml").parent.mkdir()
    profiles.touch()
    os.environ.update(HOME=str(tmp_path), MPLCONFIGDIR="explicit")
    monkeypatch.setattr(os, "access", lambda path, mode: mode == os.R_OK)
    configure_home()
    expected = str(tmp_path), None, "explicit", f"{private_path}/prefect", str(profiles)
    assert tuple(map(os.environ.get, VARIABLES)) == expected

"""Memory limits, read from a simulated cgroup filesystem."""

import pytest

from gapmend.imputation import InputError, resources
from gapmend.imputation.execution import get_max_threads

MIB = 2**20
HIERARCHIES = {
    "v1": ("4:memory:/job/step\n1:cpu:/", "memory", "memory.limit_in_bytes", "total_rss", 2**63),
    "v2": ("0::/job/step", "", "memory.max", "anon", "max"),
}


@pytest.mark.parametrize("version", HIERARCHIES)
def test_limit_of_ancestor_cgroup_applies(tmp_path, monkeypatch, version):
    membership, mount, limit_file, used_key, unlimited = HIERARCHIES[version]
    (step := tmp_path / mount / "job/step").mkdir(parents=True)
    (tmp_path / "cgroup").write_text(membership)
    (step / limit_file).write_text(f"{unlimited}\n")
    (step.parent / limit_file).write_text(f"{64 * MIB}\n")
    (step.parent / "memory.stat").write_text(f"cache {50 * MIB}\n{used_key} {10 * MIB}\n")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", str(tmp_path))
    monkeypatch.setattr(resources, "_MEMBERSHIP_FILE", str(tmp_path / "cgroup"))
    assert (resources.get_memory_limit(), resources.get_available_memory()) == (64 * MIB, 54 * MIB)
    assert get_max_threads(8) == 1
    resources.check_memory(64 * MIB, "the job")
    with pytest.raises(InputError, match=r"the job needs at least 1\.5 GiB .* is 64 MiB; split it"):
        resources.check_memory(1536 * MIB, "the job", "split it")

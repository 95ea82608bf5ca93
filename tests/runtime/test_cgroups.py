import pytest

from fastml._runtime.cgroups import get_available_memory, get_cpu_quotas
from fastml.evaluation import _budget


def write_cgroup_files(root, files):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    contents["proc/self/cgroup"] = "4:memory:/jobs/current_job\n2:cpu,cpuacct:/jobs/current_job\n0::/jobs/current_job\n"
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, []),
        ({"cpu.max": "max 100000"}, []),
        ({"cpu.max": "150000 100000"}, [2]),
        ({"jobs/cpu.max": "300000 100000", "jobs/current_job/cpu.max": "max 100000"}, [3]),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, [1]),
        ({"cpu/jobs/cpu.cfs_quota_us": "200000", "cpu/jobs/cpu.cfs_period_us": "100000"}, [2]),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_cpu_quotas(tmp_path, files, expected):
    write_cgroup_files(tmp_path, files)
    assert get_cpu_quotas(tmp_path) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, []),
        ({"memory.max": "max", "memory.current": "700"}, []),
        ({"memory.max": "1000", "memory.current": "700"}, [300]),
        ({"memory.max": "1000", "memory.current": "1001"}, [0]),
        ({"memory.max": "1000", "memory.current": "900", "memory.stat": "anon 700\ninactive_file 200\n"}, [300]),
        ({"jobs/memory.max": "1000", "jobs/memory.current": "950", "jobs/current_job/memory.max": "500"}, [50, 500]),
        (
            {
                "memory/jobs/memory.limit_in_bytes": "1000",
                "memory/jobs/memory.usage_in_bytes": "900",
                "memory/jobs/memory.stat": "active_file 1\ntotal_active_file 50\n",
            },
            [150],
        ),
    ],
)
def test_available_memory_excludes_usage_but_not_the_page_cache(tmp_path, files, expected):
    write_cgroup_files(tmp_path, files)
    assert get_available_memory(tmp_path) == expected


def test_the_default_budget_is_half_of_what_the_container_has_left(monkeypatch):
    monkeypatch.setattr(_budget, "get_available_memory", lambda: [10**12, 400_000_000])
    assert _budget.Budget(None, 2).available_bytes == 200_000_000

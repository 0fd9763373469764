"""The limits of a container or a job, read from folders that are laid out as Linux lays out its cgroups."""

import os

import psutil
import pytest

from fmfm_keras import limits
from tests.support import written

VERSION_1 = "4:memory:/slurm/job\n3:cpu,cpuacct:/slurm/job\n1:name=systemd:/other\n0::/"
CASES = {
    "no cgroups": (None, {}, None, 64),
    "version 2, at the root": ("0::/", {"memory.max": "5000", "cpu.max": "200000 100000"}, 5000, 2),
    "version 2, no limit": ("0::/job", {"job/memory.max": "max", "job/cpu.max": "max 100000"}, None, 64),
    "version 2, the least of the parents' limits": (
        "0::/slice/job/step",
        {
            "slice/memory.max": "9000",
            "slice/job/memory.max": "7000",
            "slice/job/step/memory.max": "max",
            "slice/other/memory.max": "10",
            "slice/cpu.max": "250000 100000",
            "slice/job/step/cpu.max": "400000 50000",
        },
        7000,
        3,
    ),
    "version 1, nested": (
        VERSION_1,
        {
            "memory/memory.limit_in_bytes": "9223372036854771712",
            "memory/slurm/job/memory.limit_in_bytes": "6000",
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100000",
            "cpu/slurm/cpu.cfs_quota_us": "50000",
            "cpu/slurm/cpu.cfs_period_us": "100000",
        },
        6000,
        1,
    ),
    "version 1, with the container's own group as the root": (
        VERSION_1,
        {"memory/memory.limit_in_bytes": "4000", "cpu/cpu.cfs_quota_us": "12800000", "cpu/cpu.cfs_period_us": "100000"},
        4000,
        64,
    ),
}


@pytest.mark.parametrize(("own_groups", "files", "memory", "cores"), CASES.values(), ids=list(CASES))
def test_the_tightest_limit_counts(own_groups, files, memory, cores, tmp_path, monkeypatch):
    if own_groups:
        written(tmp_path / "own", f"{own_groups}\n")
    for name, text in files.items():
        written(tmp_path / "cgroup" / name, f"{text}\n")
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path / "cgroup")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert (limits.machine_memory(), limits.usable_cores()) == (memory or psutil.virtual_memory().total, cores)

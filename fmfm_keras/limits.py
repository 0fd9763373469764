"""The stated limits. Input past one is refused before the work begins."""

import math
import os
from pathlib import Path, PurePosixPath

import psutil

MAX_FIELDS = 1_000
MAX_CELL_BYTES = 1 << 20
MAX_LIST_LENGTH = 10_000
MAX_VOCABULARY = 2**31 - 2  # ids are int32

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def machine_memory() -> int:
    """Bytes of memory in this machine, or the limit of this container or job if that is less."""
    names = ("memory.max", "memory.limit_in_bytes")  # in versions 2 and 1 of cgroups
    stated = [_text_of(folder / name) for folder in _cgroup_folders("memory") for name in names]
    return min([psutil.virtual_memory().total, *(int(text) for text in stated if text.isdigit())])


def usable_cores() -> int:
    """The cores that this process may run on, or the CPU quota of its container or job if that is less."""
    cores = os.process_cpu_count() or 1
    for folder in _cgroup_folders("cpu"):
        in_version_1 = [_text_of(folder / "cpu.cfs_quota_us"), _text_of(folder / "cpu.cfs_period_us")]
        quota, period = _text_of(folder / "cpu.max").split() or in_version_1
        if quota.isdigit():  # "max" and -1 stand for no quota
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def _cgroup_folders(controller: str) -> list[Path]:
    """Of this process's cgroup and all those above it, whose limits hold too. A container sees only some of them."""
    folders = []
    for line in _text_of(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 has one tree, and names none
            root = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT
            own = PurePosixPath(path.lstrip("/"))
            folders += [root / group for group in (own, *own.parents)]
    return folders


def _text_of(path: Path) -> str:
    """Empty if the system has no such file, or hides it."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def require_memory(size: float, what: str, ways_out: str, device: tuple[str, int] | None = None) -> None:
    """Raise MemoryError if `size` bytes cannot fit, before anything is allocated.

    `device` is a name and its bytes of memory, where they are not the machine's.
    """
    name, memory = device or ("this machine", machine_memory())
    if size > memory:
        raise MemoryError(f"{what} would take {size / 1e9:,.1f} GB, and {name} has {memory / 1e9:,.1f} GB. {ways_out}")

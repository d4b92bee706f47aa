"""How many cores and how much memory this process can use."""

from __future__ import annotations

import math
import os
import sys
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # Versions 2 and 1.


def usable_cores() -> int:
    if sys.platform == "win32":
        from .._win32 import win_processes

        return win_processes.usable_cores()
    elif sys.platform == "linux":
        return min([len(os.sched_getaffinity(0)), *filter(None, map(_container_limit, _QUOTA_FILES))])
    else:
        return os.cpu_count() or 1


def _container_limit(names: tuple[str, ...]) -> int | None:
    """Return the cores' worth of CPU time that a container's quota allows, or None. It sees all cores."""
    try:
        quota, period = map(int, b" ".join((_CGROUP / name).read_bytes() for name in names).split())
    except (OSError, ValueError):  # No such file, or the quota is "max".
        return None
    return math.ceil(quota / period) if quota > 0 else None


def own_memory() -> int:
    if sys.platform == "win32":
        from .._win32 import win_memory

        return win_memory.own_memory()
    elif sys.platform == "linux":  # Its `ru_maxrss` would include the parent's, from before the exec.
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def free_memory() -> int:
    """Return the bytes that new processes can have, swap included. macOS tells only its total."""
    if sys.platform == "win32":
        from .._win32 import win_memory

        return win_memory.free_commit()
    elif sys.platform == "linux":
        with open("/proc/meminfo", encoding="ascii") as file:
            fields = {name: int(size) for name, size, *_ in map(str.split, file)}
        return (fields["MemAvailable:"] + fields["SwapFree:"]) * 1024
    else:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

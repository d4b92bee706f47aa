"""How many cores this process can really use."""

from __future__ import annotations

import math
import os
import sys
from pathlib import Path

__all__ = ["usable_cores"]

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # Versions 2 and 1.


def usable_cores() -> int:
    if sys.platform == "win32":
        from .. import _win32

        return _win32.usable_cores()
    elif sys.platform == "linux":
        return min([len(os.sched_getaffinity(0)), *filter(None, map(_container_limit, _QUOTA_FILES))])
    else:
        return os.cpu_count() or 1


def _container_limit(names: tuple[str, ...]) -> int | None:
    """A container sees every core of its host, and may be allowed the time of only a few."""
    try:
        quota, period = map(int, b" ".join((_CGROUP / name).read_bytes() for name in names).split())
    except (OSError, ValueError):  # No such file, or the quota is "max".
        return None
    return math.ceil(quota / period) if quota > 0 else None

"""How much memory this process holds, and how much the machine has left."""

from __future__ import annotations

import os
import sys

__all__ = ["free_memory", "own_memory"]


def own_memory() -> int:
    if sys.platform == "win32":
        from .. import _win32

        return _win32.own_memory()
    elif sys.platform == "linux":  # Its `ru_maxrss` would include the parent's, from before the exec.
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def free_memory() -> int:
    """Return the bytes that new processes can have, swap included. macOS tells only its total."""
    if sys.platform == "win32":
        from .. import _win32

        return _win32.free_commit()
    elif sys.platform == "linux":
        with open("/proc/meminfo", encoding="ascii") as file:
            fields = {name: int(size) for name, size, *_ in map(str.split, file)}
        return (fields["MemAvailable:"] + fields["SwapFree:"]) * 1024
    else:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

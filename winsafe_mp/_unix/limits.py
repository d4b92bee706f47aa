"""The module `resource`: the limits of this process, and what it has used."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes
import mmap
import os
from collections.abc import Iterable
from ctypes import byref, c_size_t
from typing import NamedTuple

from .._base.settings import settings
from .._win32 import win_memory

_LIMITS = ("CPU", "FSIZE", "DATA", "STACK", "CORE", "RSS", "NPROC", "NOFILE", "MEMLOCK", "AS")  # As numbered.


_UNLIMITED, _MOST_FILES, _MOST_HANDLES = -1, 8192, 1 << 24


RESOURCE_CONSTANTS = {f"RLIMIT_{name}": number for number, name in enumerate(_LIMITS)}


RESOURCE_CONSTANTS |= {"RLIM_INFINITY": _UNLIMITED, "RUSAGE_SELF": 0, "RUSAGE_CHILDREN": -1}


error = OSError


def getrlimit(which: int, /) -> tuple[int, int]:
    if which not in range(len(_LIMITS)):
        raise ValueError("invalid resource specified")
    if _LIMITS[which] == "STACK":
        low, high = c_size_t(), c_size_t()
        ctypes.WinDLL("kernel32").GetCurrentThreadStackLimits(byref(low), byref(high))
        return high.value - low.value, high.value - low.value
    known = {"NOFILE": settings.open_files or (_MOST_FILES, _MOST_HANDLES), "CORE": (0, 0)}
    return known.get(_LIMITS[which], (_UNLIMITED, _UNLIMITED))


def setrlimit(which: int, limits: Iterable[int], /) -> None:
    (soft, hard), now = limits, getrlimit(which)
    if _LIMITS[which] == "NOFILE":
        if not 0 <= soft <= hard:
            raise ValueError("current limit exceeds maximum limit")
        if hard > now[1]:
            raise ValueError("not allowed to raise maximum limit")
        # Only the files of C libraries have a limit that can be set. It begins at 512.
        ctypes.CDLL("ucrtbase")._setmaxstdio(min(max(soft, 512), _MOST_FILES))
        settings.open_files = soft, hard
    elif soft != now[0]:
        raise OSError(f"Windows cannot set RLIMIT_{_LIMITS[which]}. Remove this call, or skip it on Windows.")


class Usage(NamedTuple):
    """The first fields of `resource.struct_rusage`. Windows does not count the others."""

    ru_utime: float
    ru_stime: float
    ru_maxrss: int  # In kilobytes, as on Linux.


def getrusage(who: int, /) -> Usage:
    if who != RESOURCE_CONSTANTS["RUSAGE_SELF"]:
        raise OSError("Windows keeps no account of what a process's children have used. Use psutil.")
    return Usage(*os.times()[:2], win_memory.own_memory(peak=True) // 1024)


def getpagesize() -> int:
    return mmap.PAGESIZE

"""Niceness and the choice of cores."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import errno
import os
from collections.abc import Callable, Iterable
from ctypes import c_size_t
from ctypes.wintypes import HANDLE
from typing import Any

from .. import _win32
from .._base.own_code import is_called_by_own_code
from .._base.settings import settings
from .._win32 import win_processes
from .._win32.win_processes import opened_process

_SET_INFORMATION = 0x200
# Each class of priority, with the least niceness that gives it and the niceness that it stands for.
_CLASSES = {0x40: (15, 19), 0x4000: (1, 10), 0x20: (0, 0), 0x8000: (-14, -5), 0x80: (-20, -20)}


def _class_for(niceness: int) -> int:
    return next(each for each, (least, _) in _CLASSES.items() if niceness >= least)


def _niceness(pid: int, new: int | None = None) -> int:
    """Return the niceness of `pid`, after setting it to `new` if that is given.

    Windows has only five classes, so the exact number is remembered for this process and its workers.
    """
    is_me = pid in (0, os.getpid())
    with opened_process(pid, 0 if new is None else _SET_INFORMATION) as process:
        if new is not None:
            win_processes.set_priority_class(process, _class_for(new))
            settings.niceness = new if is_me else settings.niceness
        found = win_processes.priority_class(process)
    return settings.niceness if found == _class_for(settings.niceness) else _CLASSES.get(found, (0, -20))[1]


def inherit_niceness() -> None:
    """Set the parent's niceness again, since Windows passes on only a lowered priority."""
    if settings.niceness:
        _niceness(0, settings.niceness)


def nice(increment: int, /) -> int:
    return _niceness(0, min(max(_niceness(0) + increment, -20), 19) if increment else None)


def psutil_nice(stock: Callable[..., Any]) -> Callable[..., Any]:
    sets_classes = False  # The program uses Windows's own constants, which are all above 19.

    def nice(self: Any, value: int | None = None) -> Any:
        nonlocal sets_classes
        if not is_called_by_own_code():
            return stock(self, value)
        sets_classes = sets_classes if value is None else value > 19
        if sets_classes:
            return stock(self, value)
        found = _niceness(self.pid, value)
        return found if value is None else None

    return nice


def sched_getaffinity(pid: int, /) -> set[int]:
    with opened_process(pid) as process:
        own, system = win_processes.affinity(process)
    if own in (0, system):  # A mask covers only 64 cores.
        return set(range(os.cpu_count() or 1))
    return {core for core in range(64) if own >> core & 1}


def sched_setaffinity(pid: int, cores: Iterable[int], /) -> None:
    chosen = set(cores) & set(range(os.cpu_count() or 1))
    if not chosen:
        raise OSError(errno.EINVAL, "Invalid argument")
    if max(chosen) >= 64:
        raise OSError("Windows can tie a process only to the first 64 cores.")
    with opened_process(pid, _SET_INFORMATION) as process:
        _win32.call("SetProcessAffinityMask", HANDLE(process), c_size_t(sum(1 << core for core in chosen)))

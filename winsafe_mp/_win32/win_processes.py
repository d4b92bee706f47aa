"""Processes: their priority, their cores and their parent."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import ctypes
import errno
import os
from collections.abc import Iterator
from ctypes import byref, c_size_t, sizeof
from ctypes.wintypes import DWORD, HANDLE

from . import ERROR_INVALID_PARAMETER, kernel32, ntdll, succeeded


def priority_class(process: int) -> int:
    return int(succeeded(kernel32.GetPriorityClass(HANDLE(process))))


def set_priority_class(process: int, value: int) -> None:
    succeeded(kernel32.SetPriorityClass(HANDLE(process), DWORD(value)))


def affinity(process: int) -> tuple[int, int]:
    """Return the masks of the cores that a process may run on, and of all that there are."""
    own, system = c_size_t(), c_size_t()
    succeeded(kernel32.GetProcessAffinityMask(HANDLE(process), byref(own), byref(system)))
    return own.value, system.value


# Lets another thread that is ready have this core, if there is one.
give_way = kernel32.SwitchToThread


def parent_of(process: int) -> int:
    basic_information = (c_size_t * 6)()
    ntdll.NtQueryInformationProcess(HANDLE(process), 0, basic_information, sizeof(basic_information), None)
    return int(basic_information[5])


def resume(process: int) -> None:
    if status := ntdll.NtResumeProcess(HANDLE(process)):
        raise ctypes.WinError(ntdll.RtlNtStatusToDosError(status))


def usable_cores() -> int:
    """Count the cores that this process may run on."""
    own, system = affinity(_winapi.GetCurrentProcess())
    # A mask covers one group of 64 cores, so it counts only where it was narrowed.
    return own.bit_count() if own not in (0, system) else os.cpu_count() or 1


_QUERY = 0x1000


@contextlib.contextmanager
def opened_process(pid: int, access: int = 0) -> Iterator[int]:
    """Yield a handle of the process `pid`. As on Linux, 0 means this process."""
    try:
        process = _winapi.OpenProcess(_QUERY | access, False, pid or os.getpid())
    except OSError as problem:
        if problem.winerror == ERROR_INVALID_PARAMETER:
            raise ProcessLookupError(errno.ESRCH, "No such process") from None
        raise
    try:
        yield process
    finally:
        _winapi.CloseHandle(process)


def take_handle(pid: int, handle: int) -> int:
    """Move another process's handle here, with the access that it has. For a file, Windows refuses more."""
    process = _winapi.OpenProcess(_winapi.PROCESS_DUP_HANDLE, False, pid)
    try:
        how = _winapi.DUPLICATE_SAME_ACCESS | _winapi.DUPLICATE_CLOSE_SOURCE
        return _winapi.DuplicateHandle(process, handle, _winapi.GetCurrentProcess(), 0, False, how)
    finally:
        _winapi.CloseHandle(process)

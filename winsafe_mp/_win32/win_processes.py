"""Processes: their priority, their cores, their parent and their end."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import ctypes
import errno
import os
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_void_p, sizeof
from ctypes.wintypes import DWORD, HANDLE, LONG

from . import ERROR_INVALID_PARAMETER, SYNCHRONIZE, declare, kernel32, ntdll, succeeded

_CREATE_SUSPENDED = 0x4


def end_after(pid: int, seconds: float) -> None:
    """End this process `seconds` after that one has ended, from a thread that never needs the GIL."""
    create = declare(kernel32, "CreateThread", HANDLE, *[c_void_p] * 4, DWORD, c_void_p)
    queue_call = declare(ntdll, "NtQueueApcThread", LONG, *[c_void_p] * 5)
    other = _winapi.OpenProcess(SYNCHRONIZE, False, pid)
    thread = succeeded(create(None, 0, kernel32.ExitThread, 0, _CREATE_SUSPENDED, None))
    # A new thread first makes the calls that are queued for it, in their order.
    for function, first, second in (
        (kernel32.WaitForSingleObject, other, _winapi.INFINITE),
        (kernel32.Sleep, int(seconds * 1000), 0),
        (kernel32.TerminateProcess, _winapi.GetCurrentProcess(), 1),
    ):
        if status := queue_call(thread, function, first, second, None):
            raise ctypes.WinError(ntdll.RtlNtStatusToDosError(status))
    kernel32.ResumeThread(HANDLE(thread))
    _winapi.CloseHandle(thread)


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
    """As on Linux, 0 means this process."""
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

"""Processes: their priority, their cores, their program and their relatives."""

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

from . import ERROR_INVALID_PARAMETER, declare, kernel32, ntdll, succeeded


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


def own_parent() -> int:
    """Be `os.getppid`, whose fallback in newer Pythons crashes under Wine."""
    return parent_of(_winapi.GetCurrentProcess())


def program_of(process: int) -> str:
    path = ctypes.create_unicode_buffer(1 << 15)
    succeeded(kernel32.QueryFullProcessImageNameW(HANDLE(process), 0, path, byref(DWORD(len(path)))))
    return str(path.value)


def descendants(pid: int) -> list[int]:
    """List the children of a process, theirs, and so on. One whose parent has ended cannot be traced."""
    pids, size, parents, births = (DWORD * (1 << 16))(), DWORD(), {}, {}
    succeeded(kernel32.K32EnumProcesses(pids, sizeof(pids), byref(size)))
    for each in filter(None, pids[: size.value // sizeof(DWORD)]):
        with contextlib.suppress(OSError), opened_process(each) as process:  # Unless it is another user's.
            times = [ctypes.c_uint64() for _ in range(4)]
            succeeded(kernel32.GetProcessTimes(HANDLE(process), *map(byref, times)))
            parents[each], births[each] = parent_of(process), times[0].value
    found = [pid] if pid in births else []
    for parent in found:  # A "child" that is older belongs to an ended process that had the same pid.
        found += [each for each in parents if parents[each] == parent and births[each] > births[parent]]
    return found[1:]


def environment() -> dict[str, str]:
    """Return the variables that a child would inherit. `os.environ` lacks what native code has set."""
    block = at = succeeded(declare(kernel32, "GetEnvironmentStringsW", ctypes.c_void_p)())
    found = {}
    while entry := ctypes.wstring_at(at):
        name, _, value = entry[1:].partition("=")  # The folder of a drive is named like "=C:".
        found[entry[0] + name] = value
        at += len(entry.encode("utf-16-le", "surrogatepass")) + 2
    kernel32.FreeEnvironmentStringsW(ctypes.c_void_p(block))
    return found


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

"""Shared memory, and how much memory is in use."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
from ctypes import byref, c_size_t, c_ulonglong, c_void_p, sizeof
from ctypes.wintypes import BOOL, DWORD, HANDLE, LONG, LPCWSTR

from . import INVALID_HANDLE, PAGE_READWRITE, declare, kernel32, succeeded

_GlobalMemoryStatusEx = declare(kernel32, "GlobalMemoryStatusEx", BOOL, c_void_p)


_GetProcessMemoryInfo = declare(kernel32, "K32GetProcessMemoryInfo", BOOL, HANDLE, c_void_p, DWORD)


def create_mapping(size: int) -> int:
    """Return a handle of new shared memory with no name, which the paging file backs."""
    create = declare(kernel32, "CreateFileMappingW", HANDLE, HANDLE, c_void_p, DWORD, DWORD, DWORD, LPCWSTR)
    return int(succeeded(create(INVALID_HANDLE, None, PAGE_READWRITE, size >> 32, size & 0xFFFFFFFF, None)))


def unmap_view(address: int) -> None:
    kernel32.UnmapViewOfFile(c_void_p(address))


class _MemoryStatus(ctypes.Structure):
    _fields_ = (
        ("size", DWORD),
        ("load", DWORD),
        ("physical", c_ulonglong * 2),
        ("commit_limit", c_ulonglong),
        ("commit_free", c_ulonglong),
        ("virtual", c_ulonglong * 3),
    )


class _ProcessMemory(ctypes.Structure):
    _fields_ = (
        ("size", DWORD),
        ("faults", LONG),
        ("peak_working_set", c_size_t),
        ("working_set", c_size_t),
        ("pools", c_size_t * 4),
        ("commit", c_size_t),
        ("peak_commit", c_size_t),
    )


def free_commit() -> int:
    """Return the bytes that can still be committed: RAM plus paging file, less what is promised."""
    status = _MemoryStatus(size=sizeof(_MemoryStatus))
    succeeded(_GlobalMemoryStatusEx(byref(status)))
    return int(status.commit_free)


def own_memory(*, peak: bool = False) -> int:
    """Return the larger of this process's commit and working set in bytes, or the working set's `peak`."""
    counters = _ProcessMemory(size=sizeof(_ProcessMemory))
    succeeded(_GetProcessMemoryInfo(_winapi.GetCurrentProcess(), byref(counters), sizeof(counters)))
    return int(counters.peak_working_set if peak else max(counters.commit, counters.working_set))

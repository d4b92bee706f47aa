"""Job objects, which hold a process and all that it starts."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes
from ctypes import byref, c_int, c_size_t, c_ulonglong, c_void_p, sizeof
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR

from . import declare, kernel32, succeeded

_JOB_EXTENDED_LIMITS, _JOB_BREAKAWAY_OK = 9, 0x800
_CreateJobObjectW = declare(kernel32, "CreateJobObjectW", HANDLE, c_void_p, LPCWSTR)
_SetInformationJobObject = declare(kernel32, "SetInformationJobObject", BOOL, HANDLE, c_int, HANDLE, DWORD)
_AssignProcessToJobObject = declare(kernel32, "AssignProcessToJobObject", BOOL, HANDLE, HANDLE)


class _JobBasicLimits(ctypes.Structure):
    _fields_ = (
        ("times", c_ulonglong * 2),
        ("flags", DWORD),
        ("working_set", c_size_t * 2),
        ("processes", DWORD),
        ("affinity", c_size_t),
        ("classes", DWORD * 2),
    )


class _JobLimits(ctypes.Structure):
    _fields_ = (("basic", _JobBasicLimits), ("io", c_ulonglong * 6), ("memory", c_size_t * 4))


def create_job(name: str) -> int:
    job: int = succeeded(_CreateJobObjectW(None, name))
    limits = _JobLimits()
    limits.basic.flags = _JOB_BREAKAWAY_OK
    succeeded(_SetInformationJobObject(job, _JOB_EXTENDED_LIMITS, byref(limits), sizeof(limits)))
    return job


def add_to_job(job: int, process: int) -> None:
    succeeded(_AssignProcessToJobObject(job, process))

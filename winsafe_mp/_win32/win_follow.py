"""End this process after another has ended, even while native code keeps the GIL."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
from ctypes import c_void_p
from ctypes.wintypes import DWORD, HANDLE, LONG

from . import SYNCHRONIZE, declare, kernel32, ntdll, succeeded

_CREATE_SUSPENDED = 0x4


def end_after(pid: int, seconds: float) -> None:
    """End this process `seconds` after process `pid` has ended, from a thread that never needs the GIL."""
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

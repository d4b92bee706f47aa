"""Events, mutexes and timers, and waits for them."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
from collections.abc import Sequence
from ctypes import byref, c_void_p
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR

from . import FAILED, WAIT_TIMEOUT, declare, kernel32, succeeded

_CreateEventW = declare(kernel32, "CreateEventW", HANDLE, c_void_p, BOOL, BOOL, LPCWSTR)
_CreateMutexW = declare(kernel32, "CreateMutexW", HANDLE, c_void_p, BOOL, LPCWSTR)
release_mutex = declare(kernel32, "ReleaseMutex", BOOL, HANDLE)  # False if this thread does not hold it.
_SetEvent = declare(kernel32, "SetEvent", BOOL, HANDLE)
_CreateTimer = declare(kernel32, "CreateTimerQueueTimer", BOOL, *[c_void_p] * 4, DWORD, DWORD, DWORD)
_DeleteTimer = declare(kernel32, "DeleteTimerQueueTimer", BOOL, HANDLE, HANDLE, HANDLE)
_IN_TIMER_THREAD = 0x20
_SignalObjectAndWait = declare(kernel32, "SignalObjectAndWait", DWORD, HANDLE, HANDLE, DWORD, BOOL)


def create_event(*, manual_reset: bool, name: str | None = None) -> int:
    """Make an event, or open the one that has this `name`."""
    return int(succeeded(_CreateEventW(None, manual_reset, False, name)))


def create_mutex(name: str) -> int:
    return int(succeeded(_CreateMutexW(None, False, name)))


def set_event(event: int) -> None:
    succeeded(_SetEvent(event))


def start_timer(function: object, argument: int, seconds: float, period: float) -> int:
    """Have a thread of Windows call a native function after `seconds`, and then each `period`, unless 0."""
    timer, times = HANDLE(), (int(min(each * 1000, FAILED - 1)) for each in (seconds, period))
    succeeded(_CreateTimer(byref(timer), None, function, int(argument), *times, _IN_TIMER_THREAD))
    return timer.value or 0


def cancel_timer(timer: int) -> None:
    _DeleteTimer(None, timer, None)  # During a call it reports a failure, and takes effect after that call.


def signal_and_wait(to_signal: int, to_await: int, milliseconds: int) -> bool:
    """Set one event and wait for another in a single system call. Return False on a timeout."""
    result = _SignalObjectAndWait(to_signal, to_await, milliseconds, False)
    succeeded(result != FAILED)
    return bool(result != WAIT_TIMEOUT)


def wait_any(handles: Sequence[int], milliseconds: int) -> int | None:
    """Return the index of the first signalled handle, or None on a timeout. Ctrl-C ends the wait."""
    result = _winapi.WaitForMultipleObjects(handles, False, milliseconds)
    return None if result == WAIT_TIMEOUT else result % _winapi.WAIT_ABANDONED_0

"""The locks of the module `fcntl`."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes
import errno
import msvcrt
import time
from ctypes import byref, c_void_p
from ctypes.wintypes import DWORD, HANDLE
from typing import Any

from .. import _win32

LOCK_SH, LOCK_EX, LOCK_NB, LOCK_UN = 1, 2, 4, 8


_AT_ONCE, _EXCLUSIVE, _NOT_LOCKED, _LOCK_VIOLATION = 1, 2, 158, 33


class _Overlapped(ctypes.Structure):
    _fields_ = (("internal", c_void_p * 2), ("low", DWORD), ("high", DWORD), ("event", HANDLE))


def flock(file: Any, operation: int, /) -> None:
    """Windows keeps readers out of a locked range, so this locks one byte far beyond the end of any file."""
    kind = operation & ~LOCK_NB
    if kind not in (LOCK_SH, LOCK_EX, LOCK_UN):
        raise OSError(errno.EINVAL, "Invalid argument")
    handle = HANDLE(msvcrt.get_osfhandle(file if isinstance(file, int) else file.fileno()))

    def attempt(function: str, refusal: int, *flags: int) -> bool:
        try:
            return bool(_win32.call(function, handle, *flags, 0, 1, 0, byref(_Overlapped(high=1 << 30))))
        except OSError as problem:
            if problem.winerror not in (refusal, _LOCK_VIOLATION):
                raise
            return False

    attempt("UnlockFileEx", _NOT_LOCKED)  # A new lock takes the place of the old one.
    while kind != LOCK_UN and not attempt(
        "LockFileEx", _LOCK_VIOLATION, _AT_ONCE | _EXCLUSIVE * (kind == LOCK_EX)
    ):
        if operation & LOCK_NB:
            raise BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")
        time.sleep(0.005)  # A wait inside Windows would be deaf to Ctrl-C and to an alarm.


def lockf(file: Any, operation: int, length: int = 0, start: int = 0, whence: int = 0, /) -> None:
    if length or start or whence:
        raise OSError("Windows cannot lock part of a file without keeping readers out. Lock the whole file.")
    flock(file, operation)

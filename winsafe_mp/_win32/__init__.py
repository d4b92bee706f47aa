"""The calls into Windows that Python does not wrap, by subject. Import this package on Windows only."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import POINTER, c_void_p
from typing import Any

ERROR_ACCESS_DENIED, ERROR_INVALID_PARAMETER, ERROR_MORE_DATA, ERROR_DELETE_PENDING = 5, 87, 234, 303
WAIT_TIMEOUT, SYNCHRONIZE, PAGE_READWRITE = 258, 0x100000, 0x4

MAX_WAIT = 63  # WaitForMultipleObjects takes 64 handles, and Python adds one for Ctrl-C.
INVALID_HANDLE = c_void_p(-1).value
FAILED = 0xFFFFFFFF

# Our own DLL objects: the signatures on `ctypes.windll` are shared with every other library.
kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
ntdll = ctypes.WinDLL("ntdll")


def declare(dll: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = dll[name]
    function.restype, function.argtypes = result, arguments
    return function


def succeeded(result: Any) -> Any:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def call(name: str, *arguments: object, dll: ctypes.CDLL = kernel32) -> int:
    """Call a function that returns 0 if it fails, and else a handle or a truth value."""
    return int(succeeded(dll[name](*arguments)))


def under_wine() -> bool:
    return hasattr(ntdll, "wine_get_version")


_doserrno = declare(ctypes.CDLL("ucrtbase"), "__doserrno", POINTER(ctypes.c_ulong))


@contextlib.contextmanager
def keeping_crt_error() -> Iterator[None]:
    code = last_crt_error()
    yield
    _doserrno()[0] = code


def last_crt_error() -> int:
    """Return the Windows code behind this thread's last failed `open()`, which keeps only `errno`."""
    return int(_doserrno()[0])

"""The Windows calls for the console and for sleep. Import it on Windows only."""

# ruff: noqa: E402
from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes
from ctypes import byref, c_void_p
from ctypes.wintypes import BOOL, DWORD

__all__ = [
    "CTRL_BREAK",
    "CTRL_CLOSE",
    "CTRL_SHUTDOWN",
    "ConsoleHandler",
    "keep_awake",
    "set_console_handler",
    "sleep_timeouts",
]

CTRL_BREAK, CTRL_CLOSE, CTRL_SHUTDOWN = 1, 2, 6

_ES_CONTINUOUS, _ES_SYSTEM_REQUIRED = 0x80000000, 0x1
_SLEEP_SUBGROUP = "238c9fa8-0aad-41ed-83f4-97be242c8f20"
_STANDBY_TIMEOUT = "29f6c1db-86da-48c5-9fdb-f2b67b1f44da"

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
ConsoleHandler = ctypes.WINFUNCTYPE(BOOL, DWORD)


def set_console_handler(handler: object, on: bool) -> None:
    """Add or remove a `ConsoleHandler`. Windows calls the newest first, in a thread of its own."""
    _kernel32.SetConsoleCtrlHandler(handler, on)


def keep_awake() -> bool:
    """Keep the system, but not the display, from idle sleep until this thread ends. False if refused."""
    return bool(_kernel32.SetThreadExecutionState(DWORD(_ES_CONTINUOUS | _ES_SYSTEM_REQUIRED)))


def sleep_timeouts() -> tuple[int, int]:
    """Return the idle seconds before sleep, plugged in and on battery. 0 means never."""
    from uuid import UUID

    setting = UUID(_SLEEP_SUBGROUP).bytes_le, UUID(_STANDBY_TIMEOUT).bytes_le
    power, scheme = ctypes.WinDLL("powrprof"), c_void_p()
    if code := power.PowerGetActiveScheme(None, byref(scheme)):
        raise ctypes.WinError(code)
    try:
        plugged, battery = DWORD(), DWORD()
        for read, value in ((power.PowerReadACValueIndex, plugged), (power.PowerReadDCValueIndex, battery)):
            if code := read(None, scheme, *setting, byref(value)):
                raise ctypes.WinError(code)
        return plugged.value, battery.value
    finally:
        _kernel32.LocalFree(scheme)

"""Keep the machine awake, and read its power plan."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes
from ctypes import byref, c_void_p
from ctypes.wintypes import DWORD

from . import kernel32

_ES_CONTINUOUS, _ES_SYSTEM_REQUIRED = 0x80000000, 0x1


_SLEEP_SUBGROUP = "238c9fa8-0aad-41ed-83f4-97be242c8f20"


_STANDBY_TIMEOUT = "29f6c1db-86da-48c5-9fdb-f2b67b1f44da"


def keep_awake(on: bool) -> bool:
    """Keep the system, but not the display, from idle sleep until this thread ends. False if refused."""
    return bool(kernel32.SetThreadExecutionState(DWORD(_ES_CONTINUOUS | _ES_SYSTEM_REQUIRED * on)))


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
        kernel32.LocalFree(scheme)

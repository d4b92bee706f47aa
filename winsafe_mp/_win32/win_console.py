"""Learn that the console is being closed."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes
from collections.abc import Callable
from ctypes import byref, c_size_t, c_void_p
from ctypes.wintypes import BOOL, DWORD

from . import PAGE_READWRITE, kernel32

CTRL_BREAK, CTRL_CLOSE, CTRL_SHUTDOWN = 1, 2, 6


_MEM_COMMIT, _PAGE_EXECUTE_READ = 0x1000, 0x20


# For x86-64: `if (event != CTRL_C_EVENT) return handler(event); return FALSE;`
_UNLESS_CTRL_C = (
    b"\x85\xc9"  # test ecx, ecx
    b"\x74\x0c"  # jz to the xor
    b"\x48\xb8%b"  # mov rax, the address of the handler
    b"\xff\xe0"  # jmp rax
    b"\x31\xc0"  # xor eax, eax
    b"\xc3"  # ret
)


class ConsoleHandler:
    """Has Windows call `function` with a console event, in a thread of its own, the newest handler first.

    A function written in Python needs the GIL. So Ctrl-C must go past it in native code, or it would never
    reach C code that keeps the GIL and checks for signals, as a regular expression does.
    """

    def __init__(self, function: Callable[[int], bool]) -> None:
        import sysconfig

        self._callback = ctypes.WINFUNCTYPE(BOOL, DWORD)(function)
        self._entry = ctypes.cast(self._callback, c_void_p)
        if sysconfig.get_platform() == "win-amd64":
            code = _UNLESS_CTRL_C % bytes(self._entry)
            size = c_size_t(len(code))
            kernel32.VirtualAlloc.restype = c_void_p
            page = c_void_p(kernel32.VirtualAlloc(None, size, _MEM_COMMIT, PAGE_READWRITE))
            if page and ctypes.memmove(page, code, len(code)):
                runs = kernel32.VirtualProtect(page, size, _PAGE_EXECUTE_READ, byref(DWORD()))
                self._entry = page if runs else self._entry

    def listen(self, on: bool) -> None:
        kernel32.SetConsoleCtrlHandler(self._entry, False)  # Remove it first, so it is never listed twice.
        if on:
            kernel32.SetConsoleCtrlHandler(self._entry, True)

"""Who has a file open: this process, or other programs."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
import threading
import time
from ctypes import POINTER, byref, c_int, c_void_p
from ctypes.wintypes import BOOL, DWORD, FILETIME, HANDLE, LPCWSTR, UINT, WCHAR

from . import ERROR_MORE_DATA, INVALID_HANDLE, declare, kernel32
from .win_files import open_existing

_FILE_TYPE_DISK = 1
_VOLUME_NAMES = (2, 0)  # By device, else by letter. Some virtual drives have no letter, and Wine's no device.
_LONGEST_HANDLE_GAP = 256
_ANSWER_SECONDS, _SEARCH_SECONDS = 0.25, 5.0  # For one handle, and for all.
# Its calls keep the GIL. Beside a busy thread, each of a thousand would wait 5 ms to get it back.
_quick_kernel32 = ctypes.PyDLL("kernel32")


_GetFinalPathNameByHandleW = declare(
    kernel32, "GetFinalPathNameByHandleW", DWORD, HANDLE, c_void_p, DWORD, DWORD
)
_GetHandleInformation = declare(_quick_kernel32, "GetHandleInformation", BOOL, HANDLE, POINTER(DWORD))
_GetFileType = declare(kernel32, "GetFileType", DWORD, HANDLE)


def has_open(path: str) -> bool:
    """Has this process a handle, Python's or a native library's, on `path` or on something under it?

    A question about a handle waits for any call that is pending on it, such as a folder watcher's or a read
    of a pipe, which may never end. So a thread asks, and a handle that does not answer is left out.
    """
    handle = open_existing(path, 0)
    if handle == INVALID_HANDLE:
        return False
    wanted = _path_of(handle)
    _winapi.CloseHandle(handle)
    pending, deadline = _own_handles() if wanted else [], time.monotonic() + _SEARCH_SECONDS
    while pending and time.monotonic() < deadline:
        search = _Search(wanted, pending)
        try:
            search.start()
        except RuntimeError:  # The interpreter is exiting.
            return False
        asking = None
        while search.is_alive() and asking != (asking := search.asking) and time.monotonic() < deadline:
            search.join(_ANSWER_SECONDS)
        if search.found:
            return True
        if search.is_alive():
            _unanswered[search.asking] = search
        pending, search.pending = search.pending, []
    return False


_unanswered: dict[int, threading.Thread] = {}  # By handle: the thread that still waits for its answer.


class _Search(threading.Thread):
    def __init__(self, wanted: str, pending: list[int]) -> None:
        super().__init__(name="winsafe_mp handles", daemon=True)
        self._wanted, self.pending, self.asking, self.found = wanted, pending, 0, False

    def run(self) -> None:
        while (pending := self.pending) and not self.found:
            handle = self.asking = pending.pop()
            if _GetFileType(handle) == _FILE_TYPE_DISK:
                self.found = f"{_path_of(handle)}\\".startswith(f"{self._wanted}\\")


def _own_handles() -> list[int]:
    """List this process's handles. They are small multiples of four and get reused, so a long gap ends it."""
    found, flags = [], DWORD()
    handle = last = 0
    while (handle := handle + 4) - last <= 4 * _LONGEST_HANDLE_GAP:
        if _GetHandleInformation(handle, byref(flags)):  # This reads only the table of handles.
            last = handle
            if not (handle in _unanswered and _unanswered[handle].is_alive()):
                found.append(handle)
    return found


def _path_of(handle: int) -> str:
    buffer = ctypes.create_unicode_buffer(32768)
    found = any(_GetFinalPathNameByHandleW(handle, buffer, len(buffer), each) for each in _VOLUME_NAMES)
    return buffer.value.lower() if found else ""


class _RmProcessInfo(ctypes.Structure):
    _fields_ = (
        ("pid", DWORD),
        ("started", FILETIME),
        ("name", WCHAR * 256),
        ("service", WCHAR * 64),
        ("kind", c_int),
        ("status", DWORD),
        ("session", DWORD),
        ("restartable", BOOL),
    )


def programs_using(path: str) -> list[tuple[int, str]]:
    """Ask the Restart Manager which programs use `path`. It is slow: call it once, for a message."""
    dll = ctypes.WinDLL("rstrtmgr")
    start = declare(dll, "RmStartSession", DWORD, POINTER(DWORD), DWORD, c_void_p)
    register = declare(dll, "RmRegisterResources", DWORD, DWORD, *[UINT, c_void_p] * 3)
    get_list = declare(dll, "RmGetList", DWORD, DWORD, POINTER(UINT), POINTER(UINT), c_void_p, c_void_p)
    end = declare(dll, "RmEndSession", DWORD, DWORD)
    session, needed = DWORD(), UINT(0)
    if code := start(byref(session), 0, ctypes.create_unicode_buffer(64)):
        raise ctypes.WinError(code)
    try:
        if code := register(session, 1, (LPCWSTR * 1)(path), 0, None, 0, None):
            raise ctypes.WinError(code)
        for _ in range(3):  # The list can grow between two calls.
            found = (_RmProcessInfo * (needed.value + 8))()
            count, needed = UINT(len(found)), UINT(0)
            code = get_list(session, byref(needed), byref(count), found, byref(DWORD()))
            if code == 0:
                return [(entry.pid, entry.name) for entry in found[: min(count.value, needed.value)]]
            if code != ERROR_MORE_DATA:
                break
        raise ctypes.WinError(code)
    finally:
        end(session)

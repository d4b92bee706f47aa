"""Every call into the Windows API that Python does not wrap. Import it on Windows only."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
import msvcrt
import os
from collections.abc import Sequence
from ctypes import POINTER, byref, c_int, c_size_t, c_ulonglong, c_void_p, sizeof
from ctypes.wintypes import BOOL, DWORD, FILETIME, HANDLE, LONG, LPCWSTR, UINT, WCHAR
from typing import Any

GENERIC_READ, GENERIC_WRITE, DELETE = 0x80000000, 0x40000000, 0x10000
FILE_ADD_FILE, FILE_APPEND_DATA, FILE_READ_ATTRIBUTES, SYNCHRONIZE = 0x2, 0x4, 0x80, 0x100000
ERROR_ACCESS_DENIED, ERROR_INVALID_PARAMETER, ERROR_MORE_DATA, ERROR_DELETE_PENDING = 5, 87, 234, 303
WAIT_TIMEOUT = 258
MAX_WAIT = 63  # WaitForMultipleObjects takes 64 handles, and Python adds one for Ctrl-C.

SHARE_DATA, _SHARE_ALL = 3, 7  # Reading and writing, as `open()` shares; and deleting too.
_OPEN_EXISTING, _OPEN_ALWAYS = 3, 4
_BACKUP_SEMANTICS = 0x02000000  # Lets CreateFileW open a folder.
_OPEN_NO_RECALL = 0x00100000  # A probe must not download a cloud file.
_INVALID_HANDLE = c_void_p(-1).value
_FAILED = 0xFFFFFFFF
_STATUS_DELETE_PENDING = 0xC0000056
_DACL_SECURITY_INFORMATION = 4
_DRIVE_REMOTE = 4
_FILE_TYPE_DISK = 1
_VOLUME_NAMES = (2, 0)  # By device, else by letter. Some virtual drives have no letter, and Wine's no device.
_LONGEST_HANDLE_GAP = 256
_JOB_EXTENDED_LIMITS, _JOB_SILENT_BREAKAWAY_OK, _JOB_KILL_ON_CLOSE = 9, 0x1000, 0x2000

# Our own DLL objects: the signatures on `ctypes.windll` are shared with every other library.
_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_ntdll = ctypes.WinDLL("ntdll")
# Keeps the GIL. Beside a busy thread, each of a thousand quick calls would wait 5 ms to get it back.
_quick_kernel32 = ctypes.PyDLL("kernel32")


def _declare(dll: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = dll[name]
    function.restype, function.argtypes = result, arguments
    return function


def _checked(result: Any) -> Any:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


_CreateFileW = _declare(_kernel32, "CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, HANDLE, DWORD, DWORD, HANDLE)
_GetFileAttributesW = _declare(_kernel32, "GetFileAttributesW", DWORD, LPCWSTR)
_SetFileAttributesW = _declare(_kernel32, "SetFileAttributesW", BOOL, LPCWSTR, DWORD)
_GetFinalPathNameByHandleW = _declare(
    _kernel32, "GetFinalPathNameByHandleW", DWORD, HANDLE, c_void_p, DWORD, DWORD
)
_GetHandleInformation = _declare(_quick_kernel32, "GetHandleInformation", BOOL, HANDLE, POINTER(DWORD))
_GetFileType = _declare(_quick_kernel32, "GetFileType", DWORD, HANDLE)
_GetDriveTypeW = _declare(_kernel32, "GetDriveTypeW", UINT, LPCWSTR)
_CreateJobObjectW = _declare(_kernel32, "CreateJobObjectW", HANDLE, c_void_p, LPCWSTR)
_SetInformationJobObject = _declare(_kernel32, "SetInformationJobObject", BOOL, HANDLE, c_int, HANDLE, DWORD)
_AssignProcessToJobObject = _declare(_kernel32, "AssignProcessToJobObject", BOOL, HANDLE, HANDLE)
_CreateEventW = _declare(_kernel32, "CreateEventW", HANDLE, c_void_p, BOOL, BOOL, LPCWSTR)
_SetEvent = _declare(_kernel32, "SetEvent", BOOL, HANDLE)
_SignalObjectAndWait = _declare(_kernel32, "SignalObjectAndWait", DWORD, HANDLE, HANDLE, DWORD, BOOL)
_GlobalMemoryStatusEx = _declare(_kernel32, "GlobalMemoryStatusEx", BOOL, c_void_p)
_GetProcessMemoryInfo = _declare(_kernel32, "K32GetProcessMemoryInfo", BOOL, HANDLE, c_void_p, DWORD)
_RtlGetLastNtStatus = _declare(_ntdll, "RtlGetLastNtStatus", DWORD)
_doserrno = _declare(ctypes.CDLL("ucrtbase"), "__doserrno", POINTER(DWORD))


def under_wine() -> bool:
    return hasattr(_ntdll, "wine_get_version")


# Files


def last_crt_error() -> int:
    """Return the Windows code behind this thread's last failed `open()`, which keeps only `errno`."""
    return int(_doserrno()[0])


def probe(path: str, access: int, share: int = _SHARE_ALL) -> int:
    """Open and close `path`. Return 0, or the code of the refusal."""
    handle = _CreateFileW(
        path, access, share, None, _OPEN_EXISTING, _BACKUP_SEMANTICS | _OPEN_NO_RECALL, None
    )
    if handle != _INVALID_HANDLE:
        _winapi.CloseHandle(handle)
        return 0
    code = ctypes.get_last_error()
    # Windows folds "is being deleted" into "access denied"; only the native status tells them apart.
    if code == ERROR_ACCESS_DENIED and _RtlGetLastNtStatus() == _STATUS_DELETE_PENDING:
        return ERROR_DELETE_PENDING
    return code


def own_open_files(path: str) -> dict[int, str]:
    """Map to its path each handle, Python's or a native library's, that we have on `path` or under it."""
    handle = _CreateFileW(
        path, 0, _SHARE_ALL, None, _OPEN_EXISTING, _BACKUP_SEMANTICS | _OPEN_NO_RECALL, None
    )
    if handle == _INVALID_HANDLE:
        return {}
    wanted = _path_of(handle)
    _winapi.CloseHandle(handle)
    paths = {each: _path_of(each) for each in _own_file_handles()} if wanted else {}
    return {each: name for each, name in paths.items() if f"{name}\\".startswith(f"{wanted}\\")}


def _own_file_handles() -> list[int]:
    """Handles are small multiples of four, and freed ones are used again, so a long gap is the end."""
    found, flags = [], DWORD()
    handle = last = 0
    while (handle := handle + 4) - last <= 4 * _LONGEST_HANDLE_GAP:
        if _GetHandleInformation(handle, byref(flags)):
            last = handle
            if _GetFileType(handle) == _FILE_TYPE_DISK:  # Asking for the name of a pipe could block.
                found.append(handle)
    return found


def _path_of(handle: int) -> str:
    buffer = ctypes.create_unicode_buffer(32768)
    found = any(_GetFinalPathNameByHandleW(handle, buffer, len(buffer), each) for each in _VOLUME_NAMES)
    return buffer.value.lower() if found else ""


def attributes(path: str) -> int | None:
    """Return the attributes of `path` itself, or None if it cannot be seen. Far cheaper than `os.lstat`."""
    found: int = _GetFileAttributesW(path)
    return None if found == _FAILED else found


def set_attributes(path: str, value: int) -> None:
    _checked(_SetFileAttributesW(path, value))


def copy_access_list(source: str, target: str) -> None:
    """Give `target` the access control list of `source`."""
    advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)
    read = _declare(advapi32, "GetFileSecurityW", BOOL, LPCWSTR, DWORD, c_void_p, DWORD, POINTER(DWORD))
    write = _declare(advapi32, "SetFileSecurityW", BOOL, LPCWSTR, DWORD, c_void_p)
    descriptor = ctypes.create_string_buffer(0x10100)  # A list has at most 64 KiB.
    _checked(read(source, _DACL_SECURITY_INFORMATION, descriptor, len(descriptor), byref(DWORD())))
    _checked(write(target, _DACL_SECURITY_INFORMATION, descriptor))


def open_for_append(path: str) -> int:
    """Open `path` so that the kernel appends. The C runtime's O_APPEND seeks first, which races."""
    access = FILE_APPEND_DATA | FILE_READ_ATTRIBUTES | SYNCHRONIZE
    handle = _CreateFileW(path, access, _SHARE_ALL, None, _OPEN_ALWAYS, 0, None)
    if handle == _INVALID_HANDLE:
        code = ctypes.get_last_error()
        raise OSError(0, ctypes.FormatError(code), path, code)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def is_network_drive(root: str) -> bool:
    return bool(_GetDriveTypeW(root) == _DRIVE_REMOTE)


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
    start = _declare(dll, "RmStartSession", DWORD, POINTER(DWORD), DWORD, c_void_p)
    register = _declare(dll, "RmRegisterResources", DWORD, DWORD, *[UINT, c_void_p] * 3)
    get_list = _declare(dll, "RmGetList", DWORD, DWORD, POINTER(UINT), POINTER(UINT), c_void_p, c_void_p)
    end = _declare(dll, "RmEndSession", DWORD, DWORD)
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


# Processes


def process_exists(pid: int) -> bool:
    try:
        handle = _winapi.OpenProcess(SYNCHRONIZE, False, pid)
    except OSError as error:
        return error.winerror != ERROR_INVALID_PARAMETER  # Any other refusal comes from a live process.
    try:
        return _winapi.WaitForSingleObject(handle, 0) == WAIT_TIMEOUT
    finally:
        _winapi.CloseHandle(handle)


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


def create_job() -> int:
    """Make a job whose members die when its handle closes. Their own children stay out of it."""
    job: int = _checked(_CreateJobObjectW(None, None))
    limits = _JobLimits()
    limits.basic.flags = _JOB_KILL_ON_CLOSE | _JOB_SILENT_BREAKAWAY_OK
    _checked(_SetInformationJobObject(job, _JOB_EXTENDED_LIMITS, byref(limits), sizeof(limits)))
    return job


def add_to_job(job: int, process: int) -> None:
    _checked(_AssignProcessToJobObject(job, process))


def create_event(*, manual_reset: bool) -> int:
    return int(_checked(_CreateEventW(None, manual_reset, False, None)))


def set_event(event: int) -> None:
    _checked(_SetEvent(event))


def signal_and_wait(to_signal: int, to_await: int, milliseconds: int) -> bool:
    """Set one event and wait for another in a single system call. Return False on a timeout."""
    result = _SignalObjectAndWait(to_signal, to_await, milliseconds, False)
    _checked(result != _FAILED)
    return bool(result != WAIT_TIMEOUT)


def wait_any(handles: Sequence[int], milliseconds: int) -> int | None:
    """Return the index of the first signalled handle, or None on a timeout. Ctrl-C ends the wait."""
    result = _winapi.WaitForMultipleObjects(handles, False, milliseconds)
    return None if result == WAIT_TIMEOUT else result % _winapi.WAIT_ABANDONED_0


# Memory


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
    _checked(_GlobalMemoryStatusEx(byref(status)))
    return int(status.commit_free)


def own_memory() -> int:
    """Return the larger of this process's commit and its working set, in bytes."""
    counters = _ProcessMemory(size=sizeof(_ProcessMemory))
    _checked(_GetProcessMemoryInfo(_winapi.GetCurrentProcess(), byref(counters), sizeof(counters)))
    return int(max(counters.commit, counters.working_set))


# Cores


def usable_cores() -> int:
    """Count the cores that this process may run on."""
    read = _declare(_kernel32, "GetProcessAffinityMask", BOOL, HANDLE, POINTER(c_size_t), POINTER(c_size_t))
    own, system = c_size_t(), c_size_t()
    _checked(read(_winapi.GetCurrentProcess(), byref(own), byref(system)))
    # A mask covers one group of 64 cores, so it counts only where it was narrowed.
    return own.value.bit_count() if own.value not in (0, system.value) else os.cpu_count() or 1

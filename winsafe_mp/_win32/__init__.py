"""Every call into the Windows API that Python does not wrap. Import it on Windows only."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
import msvcrt
import os
import threading
import time
from collections.abc import Callable, Sequence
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
_ANSWER_SECONDS, _SEARCH_SECONDS = 0.25, 5.0  # For one handle, and for all.
_JOB_EXTENDED_LIMITS, _JOB_BREAKAWAY_OK = 9, 0x800
_CREATE_SUSPENDED = 0x4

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
_GetFileType = _declare(_kernel32, "GetFileType", DWORD, HANDLE)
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


def call(name: str, *arguments: object, dll: ctypes.CDLL = _kernel32) -> int:
    """Call a function that returns 0 if it fails, and else a handle or a truth value."""
    return int(_checked(dll[name](*arguments)))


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


def has_open(path: str) -> bool:
    """Has this process a handle, Python's or a native library's, on `path` or on something under it?

    A question about a handle waits for any call that is pending on it, such as a folder watcher's or a read
    of a pipe, which may never end. So a thread asks, and a handle that does not answer is left out.
    """
    handle = _CreateFileW(
        path, 0, _SHARE_ALL, None, _OPEN_EXISTING, _BACKUP_SEMANTICS | _OPEN_NO_RECALL, None
    )
    if handle == _INVALID_HANDLE:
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
    """Handles are small multiples of four, and freed ones are used again, so a long gap is the end."""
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


def end_after(pid: int, seconds: float) -> None:
    """End this process `seconds` after that one has ended, from a thread that never needs the GIL."""
    create = _declare(_kernel32, "CreateThread", HANDLE, *[c_void_p] * 4, DWORD, c_void_p)
    queue_call = _declare(_ntdll, "NtQueueApcThread", LONG, *[c_void_p] * 5)
    other = _winapi.OpenProcess(SYNCHRONIZE, False, pid)
    thread = _checked(create(None, 0, _kernel32.ExitThread, 0, _CREATE_SUSPENDED, None))
    # A new thread first makes the calls that are queued for it, in their order.
    for function, first, second in (
        (_kernel32.WaitForSingleObject, other, _winapi.INFINITE),
        (_kernel32.Sleep, int(seconds * 1000), 0),
        (_kernel32.TerminateProcess, _winapi.GetCurrentProcess(), 1),
    ):
        if status := queue_call(thread, function, first, second, None):
            raise ctypes.WinError(_ntdll.RtlNtStatusToDosError(status))
    _kernel32.ResumeThread(HANDLE(thread))
    _winapi.CloseHandle(thread)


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
    job: int = _checked(_CreateJobObjectW(None, name))
    limits = _JobLimits()
    limits.basic.flags = _JOB_BREAKAWAY_OK
    _checked(_SetInformationJobObject(job, _JOB_EXTENDED_LIMITS, byref(limits), sizeof(limits)))
    return job


def add_to_job(job: int, process: int) -> None:
    _checked(_AssignProcessToJobObject(job, process))


def create_mapping(size: int) -> int:
    """Return a handle of new shared memory with no name, which the paging file backs."""
    create = _declare(_kernel32, "CreateFileMappingW", HANDLE, HANDLE, c_void_p, DWORD, DWORD, DWORD, LPCWSTR)
    return int(_checked(create(_INVALID_HANDLE, None, _PAGE_READWRITE, size >> 32, size & 0xFFFFFFFF, None)))


def unmap_view(address: int) -> None:
    _kernel32.UnmapViewOfFile(c_void_p(address))


def priority_class(process: int) -> int:
    return int(_checked(_kernel32.GetPriorityClass(HANDLE(process))))


def set_priority_class(process: int, value: int) -> None:
    _checked(_kernel32.SetPriorityClass(HANDLE(process), DWORD(value)))


def affinity(process: int) -> tuple[int, int]:
    """Return the masks of the cores that a process may run on, and of all that there are."""
    own, system = c_size_t(), c_size_t()
    _checked(_kernel32.GetProcessAffinityMask(HANDLE(process), byref(own), byref(system)))
    return own.value, system.value


# Lets another thread that is ready have this core, if there is one.
give_way = _kernel32.SwitchToThread


def parent_of(process: int) -> int:
    basic_information = (c_size_t * 6)()
    _ntdll.NtQueryInformationProcess(HANDLE(process), 0, basic_information, sizeof(basic_information), None)
    return int(basic_information[5])


def resume(process: int) -> None:
    if status := _ntdll.NtResumeProcess(HANDLE(process)):
        raise ctypes.WinError(_ntdll.RtlNtStatusToDosError(status))


def create_event(*, manual_reset: bool, name: str | None = None) -> int:
    """Make an event, or open the one that has this `name`."""
    return int(_checked(_CreateEventW(None, manual_reset, False, name)))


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


def own_memory(*, peak: bool = False) -> int:
    """Return the larger of this process's commit and its working set, in bytes. Or the latter's peak."""
    counters = _ProcessMemory(size=sizeof(_ProcessMemory))
    _checked(_GetProcessMemoryInfo(_winapi.GetCurrentProcess(), byref(counters), sizeof(counters)))
    return int(counters.peak_working_set if peak else max(counters.commit, counters.working_set))


# Cores


def usable_cores() -> int:
    """Count the cores that this process may run on."""
    own, system = affinity(_winapi.GetCurrentProcess())
    # A mask covers one group of 64 cores, so it counts only where it was narrowed.
    return own.bit_count() if own not in (0, system) else os.cpu_count() or 1


# The console, and sleep

CTRL_BREAK, CTRL_CLOSE, CTRL_SHUTDOWN = 1, 2, 6

_ES_CONTINUOUS, _ES_SYSTEM_REQUIRED = 0x80000000, 0x1
_SLEEP_SUBGROUP = "238c9fa8-0aad-41ed-83f4-97be242c8f20"
_STANDBY_TIMEOUT = "29f6c1db-86da-48c5-9fdb-f2b67b1f44da"


_MEM_COMMIT, _PAGE_READWRITE, _PAGE_EXECUTE_READ = 0x1000, 0x4, 0x20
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
            _kernel32.VirtualAlloc.restype = c_void_p
            page = c_void_p(_kernel32.VirtualAlloc(None, size, _MEM_COMMIT, _PAGE_READWRITE))
            if page and ctypes.memmove(page, code, len(code)):
                runs = _kernel32.VirtualProtect(page, size, _PAGE_EXECUTE_READ, byref(DWORD()))
                self._entry = page if runs else self._entry

    def listen(self, on: bool) -> None:
        _kernel32.SetConsoleCtrlHandler(self._entry, False)  # Or it would be in the list twice.
        if on:
            _kernel32.SetConsoleCtrlHandler(self._entry, True)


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

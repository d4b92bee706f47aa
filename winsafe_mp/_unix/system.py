"""What `resource`, `fcntl`, `pwd` and `os` tell and set on Linux: limits, locks, the user, and scheduling."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import ctypes
import errno
import mmap
import msvcrt
import os
import time
from collections.abc import Callable, Iterable, Iterator
from ctypes import byref, c_size_t, c_void_p
from ctypes.wintypes import DWORD, HANDLE
from typing import Any, NamedTuple

from .. import _win32
from .._base.own_code import is_called_by_own_code
from .._base.settings import settings

_QUERY, _SET_INFORMATION = 0x1000, 0x200


@contextlib.contextmanager
def opened_process(pid: int, access: int = 0) -> Iterator[int]:
    """As on Linux, 0 means this process."""
    try:
        process = _winapi.OpenProcess(_QUERY | access, False, pid or os.getpid())
    except OSError as problem:
        if problem.winerror == _win32.ERROR_INVALID_PARAMETER:
            raise ProcessLookupError(errno.ESRCH, "No such process") from None
        raise
    try:
        yield process
    finally:
        _winapi.CloseHandle(process)


# resource

_LIMITS = ("CPU", "FSIZE", "DATA", "STACK", "CORE", "RSS", "NPROC", "NOFILE", "MEMLOCK", "AS")  # As numbered.
_UNLIMITED, _MOST_FILES, _MOST_HANDLES = -1, 8192, 1 << 24
RESOURCE_CONSTANTS = {f"RLIMIT_{name}": number for number, name in enumerate(_LIMITS)}
RESOURCE_CONSTANTS |= {"RLIM_INFINITY": _UNLIMITED, "RUSAGE_SELF": 0, "RUSAGE_CHILDREN": -1}
error = OSError


def getrlimit(which: int, /) -> tuple[int, int]:
    if which not in range(len(_LIMITS)):
        raise ValueError("invalid resource specified")
    if _LIMITS[which] == "STACK":
        low, high = c_size_t(), c_size_t()
        ctypes.WinDLL("kernel32").GetCurrentThreadStackLimits(byref(low), byref(high))
        return high.value - low.value, high.value - low.value
    known = {"NOFILE": settings.open_files or (_MOST_FILES, _MOST_HANDLES), "CORE": (0, 0)}
    return known.get(_LIMITS[which], (_UNLIMITED, _UNLIMITED))


def setrlimit(which: int, limits: Iterable[int], /) -> None:
    (soft, hard), now = limits, getrlimit(which)
    if _LIMITS[which] == "NOFILE":
        if not 0 <= soft <= hard:
            raise ValueError("current limit exceeds maximum limit")
        if hard > now[1]:
            raise ValueError("not allowed to raise maximum limit")
        # Only the files of C libraries have a limit that can be set. It begins at 512.
        ctypes.CDLL("ucrtbase")._setmaxstdio(min(max(soft, 512), _MOST_FILES))
        settings.open_files = soft, hard
    elif soft != now[0]:
        raise OSError(f"Windows cannot set RLIMIT_{_LIMITS[which]}. Remove this call, or skip it on Windows.")


class Usage(NamedTuple):
    """The first fields of `resource.struct_rusage`. Windows does not count the others."""

    ru_utime: float
    ru_stime: float
    ru_maxrss: int  # In kilobytes, as on Linux.


def getrusage(who: int, /) -> Usage:
    if who != RESOURCE_CONSTANTS["RUSAGE_SELF"]:
        raise OSError("Windows keeps no account of what a process's children have used. Use psutil.")
    return Usage(*os.times()[:2], _win32.own_memory(peak=True) // 1024)


def getpagesize() -> int:
    return mmap.PAGESIZE


# fcntl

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


# The user and the machine


class User(NamedTuple):
    pw_name: str
    pw_passwd: str
    pw_uid: int
    pw_gid: int
    pw_gecos: str
    pw_dir: str
    pw_shell: str


class Machine(NamedTuple):
    sysname: str
    nodename: str
    release: str
    version: str
    machine: str


def _account_number(kind: int) -> int:
    """Return the last part of the security identifier of this process's user (1) or first group (5)."""
    security, token, answer = ctypes.WinDLL("advapi32", use_last_error=True), HANDLE(), (c_void_p * 32)()
    _win32.call("OpenProcessToken", HANDLE(_winapi.GetCurrentProcess()), 8, byref(token), dll=security)
    try:
        _win32.call(
            "GetTokenInformation", token, kind, answer, ctypes.sizeof(answer), byref(DWORD()), dll=security
        )
    finally:
        _winapi.CloseHandle(token.value or 0)
    identifier = answer[0] or 0
    parts = ctypes.c_ubyte.from_address(identifier + 1).value
    return DWORD.from_address(identifier + 4 + 4 * parts).value


def getuid() -> int:
    return _account_number(1)


geteuid = getuid


def getpwuid(uid: int, /) -> User:
    if uid != getuid():
        raise KeyError(f"getpwuid(): on Windows only this user is known, and not {uid}")
    home, shell = os.path.expanduser("~"), os.environ.get("COMSPEC", "")
    return User(os.getlogin(), "x", uid, _account_number(5), "", home, shell)


def getpwnam(name: str, /) -> User:
    if name != os.getlogin():
        raise KeyError(f"getpwnam(): on Windows only this user is known, and not {name!r}")
    return getpwuid(getuid())


def uname() -> Machine:
    import platform

    return Machine(*platform.uname()[:5])


# Scheduling

# Each class of priority, with the least niceness that gives it and the niceness that it stands for.
_CLASSES = {0x40: (15, 19), 0x4000: (1, 10), 0x20: (0, 0), 0x8000: (-14, -5), 0x80: (-20, -20)}


def _class_for(niceness: int) -> int:
    return next(each for each, (least, _) in _CLASSES.items() if niceness >= least)


def _niceness(pid: int, new: int | None = None) -> int:
    """Windows has five classes, so the exact number is remembered for this process and its workers."""
    is_me = pid in (0, os.getpid())
    with opened_process(pid, 0 if new is None else _SET_INFORMATION) as process:
        if new is not None:
            _win32.set_priority_class(process, _class_for(new))
            settings.niceness = new if is_me else settings.niceness
        found = _win32.priority_class(process)
    return settings.niceness if found == _class_for(settings.niceness) else _CLASSES.get(found, (0, -20))[1]


def inherit_niceness() -> None:
    """Windows passes only a lowered priority on to a new process."""
    if settings.niceness:
        _niceness(0, settings.niceness)


def nice(increment: int, /) -> int:
    return _niceness(0, min(max(_niceness(0) + increment, -20), 19) if increment else None)


def psutil_nice(stock: Callable[..., Any]) -> Callable[..., Any]:
    sets_classes = False  # The program uses Windows's own constants, which are all above 19.

    def nice(self: Any, value: int | None = None) -> Any:
        nonlocal sets_classes
        if not is_called_by_own_code():
            return stock(self, value)
        sets_classes = sets_classes if value is None else value > 19
        if sets_classes:
            return stock(self, value)
        found = _niceness(self.pid, value)
        return found if value is None else None

    return nice


def sched_getaffinity(pid: int, /) -> set[int]:
    with opened_process(pid) as process:
        own, system = _win32.affinity(process)
    if own in (0, system):  # A mask covers only 64 cores.
        return set(range(os.cpu_count() or 1))
    return {core for core in range(64) if own >> core & 1}


def sched_setaffinity(pid: int, cores: Iterable[int], /) -> None:
    chosen = set(cores) & set(range(os.cpu_count() or 1))
    if not chosen:
        raise OSError(errno.EINVAL, "Invalid argument")
    if max(chosen) >= 64:
        raise OSError("Windows can tie a process only to the first 64 cores.")
    with opened_process(pid, _SET_INFORMATION) as process:
        _win32.call("SetProcessAffinityMask", HANDLE(process), c_size_t(sum(1 << core for core in chosen)))

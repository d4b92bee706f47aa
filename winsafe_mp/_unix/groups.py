"""Process groups, as Windows job objects. A job is named after the pid of the process that leads it.

Every process that a member starts is a member too, so ending a job ends a simulator's whole tree.
"""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import ctypes
import os
import signal
from collections.abc import Callable, Iterator
from ctypes.wintypes import BOOL, HANDLE
from typing import Any

from .. import _win32
from .._base import log
from .._base.machine import is_running
from .._base.own_code import is_called_by_own_code
from .._base.settings import settings
from .._patches.kills import note_signal
from .._win32 import win_jobs, win_processes
from .._win32.win_processes import opened_process
from .signals import as_ours, send_to_handler

_JOB_ALL_ACCESS, _PID_LIST, _QUERY_INFORMATION, _TERMINATE = 0x1F001F, 3, 0x400, 0x1
_MOST_MEMBERS = 4096
_SUSPENDED, _DEAF_TO_CTRL_C = 0x4, 0x200  # CREATE_SUSPENDED and CREATE_NEW_PROCESS_GROUP.

_made: dict[int, int] = {}  # The jobs made here, by leader. A job keeps its name only while it is open.


def _name(leader: int) -> str:
    return f"winsafe_mp-group-{leader}"


def _make(leader: int, process: int) -> int:
    for each in [each for each, job in list(_made.items()) if each == leader or not _members(job)]:
        if job := _made.pop(each, None):
            _winapi.CloseHandle(job)
    job = win_jobs.create_job(_name(leader))
    win_jobs.add_to_job(job, process)
    _made[leader] = job
    return job


def _members(job: int) -> list[int]:
    answer = (ctypes.c_uint64 * (1 + _MOST_MEMBERS))()  # Two counts of 32 bits, and then the pids.
    _win32.call("QueryInformationJobObject", HANDLE(job), _PID_LIST, answer, ctypes.sizeof(answer), None)
    pids = (ctypes.c_size_t * (answer[0] >> 32)).from_buffer(answer, 8)
    return [pid for pid in pids if is_running(pid)]


@contextlib.contextmanager
def _opened(leader: int) -> Iterator[int | None]:
    try:
        job = _win32.call("OpenJobObjectW", _JOB_ALL_ACCESS, False, _name(leader))
    except FileNotFoundError:
        job = None
    try:
        yield job
    finally:
        if job:
            _winapi.CloseHandle(job)


def begin() -> None:
    """Make the program a group, as a shell does. A worker is in its parent's already."""
    if settings.process_group is None:
        try:
            _make(os.getpid(), _winapi.GetCurrentProcess())
            settings.process_group = os.getpid()
        except OSError as error:  # A sandbox may forbid jobs, which matters only if groups are used.
            log.info(f"this program is no process group: {error}")


def setsid() -> None:
    if settings.process_group != os.getpid():
        me = _winapi.GetCurrentProcess()
        job, settings.process_group = _make(os.getpid(), me), os.getpid()
        # With a handle in the parent, the group can still be ended after its leader has.
        with contextlib.suppress(OSError), opened_process(os.getppid(), _winapi.PROCESS_DUP_HANDLE) as parent:
            _winapi.DuplicateHandle(me, job, parent, 0, False, _winapi.DUPLICATE_SAME_ACCESS)


def setpgrp() -> None:
    setsid()


def setpgid(pid: int, group: int, /) -> None:
    if not {pid, group} <= {0, os.getpid()}:
        raise OSError("On Windows a process can only begin a group of its own: os.setpgid(0, 0).")
    setsid()


def getpgrp() -> int:
    return getpgid(0)


def getpgid(pid: int) -> int:
    pid = pid or os.getpid()
    if pid in _made:  # Even if that leader has ended, as on Linux before it is collected.
        return pid
    with opened_process(pid, _QUERY_INFORMATION) as process:
        for leader in (pid, *reversed(_made), settings.process_group or pid):
            with _opened(leader) as job:
                is_member = BOOL()
                if job:
                    _win32.call("IsProcessInJob", HANDLE(process), HANDLE(job), ctypes.byref(is_member))
                if is_member and (leader != settings.process_group or _is_near(pid, process)):
                    return leader
    if not is_running(pid):
        raise ProcessLookupError(3, "No such process")
    raise OSError(f"Windows knows no group of process {pid}, because another program has started it.")


def _is_near(pid: int, process: int) -> bool:
    """Is `pid` this process, its leader, parent or child? Another may have asked for a group in vain."""
    return (
        pid in (os.getpid(), os.getppid(), settings.process_group)
        or win_processes.parent_of(process) == os.getpid()
    )


def killpg(group: int, sent: int, /) -> None:
    number = signal.SIGTERM if sent == signal.SIGTERM else as_ours(sent)
    if sent and number is None:
        raise OSError(f"Windows cannot send {sent!r} to a group of processes. Use SIGTERM.")
    with _opened(group or getpgrp()) as job:
        if not job or not (members := _members(job)):
            if job and sent and group in _made:  # On Linux its leader would be there until it is collected.
                return
            raise ProcessLookupError(3, "No such process")
        if number is None:
            return
        members.sort(key=lambda pid: pid == os.getpid())
        for pid in members:
            note_signal(pid, number)
        to_end = [pid for pid in members if not send_to_handler(pid, number)]
        if to_end == members:  # This also gets the processes that they are starting just now.
            _win32.call("TerminateJobObject", HANDLE(job), int(number))
    for pid in to_end:
        with (
            contextlib.suppress(ProcessLookupError, PermissionError),
            opened_process(pid, _TERMINATE) as process,
        ):
            _winapi.TerminateProcess(process, number)  # It is refused if the process has ended already.


def start_program(stock: Callable[..., None]) -> Callable[..., None]:
    def __init__(self: Any, *args: Any, **options: Any) -> None:
        if (options.get("text") or options.get("universal_newlines")) and not options.get("encoding"):
            options["encoding"] = "utf-8"
        by_function = options.get("preexec_fn") in (setsid, setpgrp)
        by_option = options.get("start_new_session") or options.get("process_group") == 0
        if not (by_function or (by_option and is_called_by_own_code("subprocess", "asyncio"))):
            return stock(self, *args, **options)
        if by_function:
            del options["preexec_fn"]
        # Start it suspended: it must be in its job before it can start anything.
        options["creationflags"] = options.get("creationflags", 0) | _SUSPENDED | _DEAF_TO_CTRL_C
        stock(self, *args, **options)
        try:
            _make(self.pid, int(self._handle))
            win_processes.resume(int(self._handle))
        except BaseException:
            self.kill()
            raise

    return __init__

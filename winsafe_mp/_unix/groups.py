"""Process groups, as Windows job objects. A job is named after the pid of the process that leads it.

Every process that a member starts is a member too, so ending a job ends a simulator's whole tree.

The first process of a program stays outside its job, and adds each process that it starts. For it may be in
the job of a launcher, such as the `python.exe` of a venv, which kills its members at the end. Children leave
that job by themselves, but not once their parent has joined another.
"""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import ctypes
import os
import signal
from collections.abc import Iterator
from ctypes.wintypes import BOOL, HANDLE

from .. import _win32
from .._base import log
from .._base.machine import is_running
from .._base.settings import settings
from .._patches.kills import note_signal
from .._win32 import win_jobs, win_processes
from .._win32.win_processes import opened_process, own_parent
from . import notices
from .signals import as_ours, receiver, send_to_handler

_JOB_ALL_ACCESS, _PID_LIST, _QUERY_INFORMATION, _TERMINATE = 0x1F001F, 3, 0x400, 0x1
_MOST_MEMBERS = 4096
_OUTSIDE = "outside"  # The notice of a leader that is outside its job.

_made: dict[int, int] = {}  # The jobs made here, by leader. A job keeps its name only while it is open.
_notices: list[object] = []


def _name(leader: int) -> str:
    return f"winsafe_mp-group-{leader}"


def make(leader: int, process: int | None) -> int:
    """Begin a group. `process` is a handle of the leader, unless that is to stay outside the job."""
    for each, job in list(_made.items()):
        is_over = each == leader or not (each == os.getpid() or _members(job))
        if is_over and _made.pop(each, 0):
            _winapi.CloseHandle(job)
    job = win_jobs.create_job(_name(leader))
    if process:
        win_jobs.add_to_job(job, process)
    _made[leader] = job
    return job


def needs_adding() -> bool:
    """Must a new child be added to our group, because it does not get there by itself?"""
    return bool(_notices)


def add(process: int) -> None:
    try:
        win_jobs.add_to_job(_made[os.getpid()], process)
    except OSError as error:  # A program from the Microsoft Store may refuse.
        log.info(f"a new process is in no group: {error}")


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
            make(os.getpid(), None)
            _notices.append(notices.post(_OUTSIDE))
            settings.process_group = os.getpid()
        except OSError as error:  # A sandbox may forbid jobs, which matters only if groups are used.
            log.info(f"this program is no process group: {error}")


def setsid() -> None:
    if settings.process_group != os.getpid():
        me = _winapi.GetCurrentProcess()
        job, settings.process_group = make(os.getpid(), me), os.getpid()
        # With a handle in the parent, the group can still be ended after its leader has.
        with contextlib.suppress(OSError), opened_process(own_parent(), _winapi.PROCESS_DUP_HANDLE) as parent:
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
    if outside := notices.poster(_OUTSIDE, pid):
        return outside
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
        pid in (os.getpid(), own_parent(), settings.process_group)
        or win_processes.parent_of(process) == os.getpid()
    )


def killpg(group: int, sent: int, /) -> None:
    number = signal.SIGTERM if sent == signal.SIGTERM else as_ours(sent)
    if sent and number is None:
        raise OSError(f"Windows cannot send {sent!r} to a group of processes. Use SIGTERM.")
    group = group or getpgrp()
    outside = notices.poster(_OUTSIDE, group)
    with _opened(group) as own_job, _opened(outside or group) as launched_job:
        job = own_job or launched_job
        inside = _members(job) if job else []
        # What native code has started in a leader that is outside its job, nobody has added.
        others = {outside, *win_processes.descendants(outside)}.difference(inside) if outside else set()
        if not (job and (members := [*inside, *filter(is_running, others)])):
            if job and sent and group in _made:  # On Linux its leader would be there until it is collected.
                return
            raise ProcessLookupError(3, "No such process")
        if number is None:
            return
        for pid in members:
            note_signal(pid, number)
        receivers = {pid: receiver(pid, number) for pid in members}
        to_end = [pid for pid in members if not receivers[pid] and pid != os.getpid()]
        for pid in {*receivers.values()} - {0, os.getpid()}:
            send_to_handler(pid, number)
        _end([pid for pid in to_end if pid in others], number)
        if not any(receivers.values()):  # This also gets the processes that they are starting just now.
            _win32.call("TerminateJobObject", HANDLE(job), int(number))
    _end(to_end, number)
    if os.getpid() in members and not send_to_handler(os.getpid(), number):
        _end([os.getpid()], number)


def _end(pids: list[int], code: int) -> None:
    for pid in pids:
        with (
            contextlib.suppress(ProcessLookupError, PermissionError),
            opened_process(pid, _TERMINATE) as process,
        ):
            _winapi.TerminateProcess(process, code)  # It is refused if the process has ended already.

"""What a process with `like_linux` tells all others about itself, such as that it handles a signal.

A notice is a named piece of memory that holds the pid. It is gone once it is dropped, or the process ends.
A launcher is a small program that starts Python and waits for it, as the `python.exe` of a venv and
`winsafe-mp.exe` do. Others know the launcher's pid, so a notice is posted under that too.
"""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import functools
import os
from contextlib import suppress
from mmap import mmap

from .._win32 import win_processes


def post(topic: str) -> object:
    """Post a notice, which stands for as long as the result is kept."""
    notices = [_memory(topic, pid) for pid in (os.getpid(), *_launchers())]
    for each in notices:
        each[:] = os.getpid().to_bytes(4, "little")
    return notices


def poster(topic: str, pid: int) -> int:
    """Return `pid`, or the pid of the Python that it has launched, if that has posted this notice. Else 0."""
    with _memory(topic, pid) as notice:
        return int.from_bytes(notice[:], "little")


def _memory(topic: str, pid: int) -> mmap:
    return mmap(-1, 4, f"winsafe_mp-notice-{topic}-{pid}")


@functools.cache
def _launchers() -> list[int]:
    # The launcher of an installed command gives Python its own file as the script.
    programs = {*map(_real, [sys.executable, *sys.orig_argv[1:2]])} - {_real(base_python())}
    found, pid = list[int](), win_processes.own_parent()
    with suppress(OSError):  # The parent has ended, or is another user's.
        while pid and pid not in found:
            with win_processes.opened_process(pid) as process:
                if _real(win_processes.program_of(process)) not in programs:
                    break
                found.append(pid)
                pid = win_processes.parent_of(process)
    return found


def base_python() -> str:
    """Return the interpreter itself. In a venv, `sys.executable` is its launcher."""
    return str(getattr(sys, "_base_executable", sys.executable))


def _real(path: str) -> str:
    return os.path.normcase(os.path.abspath(path))

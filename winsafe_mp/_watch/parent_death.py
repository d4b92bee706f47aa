"""Make a worker end with its parent, even when the parent is killed outright."""

from __future__ import annotations

import math
import os
import signal
import sys
import time

from .._base import log
from .._base.background import background
from .._base.machine import is_running

_PR_SET_PDEATHSIG, _KILL = 1, 9


def follow_parent(parent_pid: int, seconds: int, *, from_main_thread: bool) -> None:
    """In the child: arrange to be killed when the parent has ended. `seconds` is 0 or 5."""
    deadline = math.inf

    def check() -> None:
        nonlocal deadline
        if not is_running(parent_pid):  # Not the parent's sentinel: forked siblings keep that open.
            deadline = min(deadline, time.monotonic() + seconds)
        if time.monotonic() >= deadline:
            os.kill(os.getpid(), _KILL)

    background.when_awake(check)
    # The background thread cannot run while native code keeps the GIL, so have the system kill us too.
    if sys.platform == "win32":
        from .._win32 import win_follow

        try:
            win_follow.end_after(parent_pid, seconds)
        except OSError as error:  # The parent is dead already.
            log.debug(f"only its background thread ends this worker with its parent: {error}")
    # The kernel's signal comes when the starting *thread* ends, or a fork server does.
    elif sys.platform == "linux" and os.getppid() == parent_pid and from_main_thread:
        from .._base import linux

        try:
            libc = linux.libc()
            if seconds:  # A handler gets its signal's number, 5 for SIGTRAP. So this calls `alarm(5)`: fatal.
                libc.signal(signal.SIGTRAP, libc.alarm)
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGTRAP if seconds else signal.SIGKILL, 0, 0, 0)
        except Exception as error:  # ctypes is missing, or an audit hook forbids it.
            log.debug(f"only its background thread ends this worker with its parent: {error!r}")

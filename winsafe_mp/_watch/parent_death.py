"""Make a worker end with its parent, even when the parent is killed outright."""

from __future__ import annotations

import math
import os
import signal
import sys
import time

from .._base import background, log
from .._base.machine import is_running

CLEANUP_SECONDS = 5  # For a daemon worker to finish a write, after Ctrl-C or its parent's death.

_PR_SET_PDEATHSIG = 1


def follow_parent(parent_pid: int, *, at_once: bool, from_main_thread: bool) -> None:
    """In the child: arrange to be killed when the parent has ended, `at_once` or `CLEANUP_SECONDS` later."""
    seconds, deadline = 0 if at_once else CLEANUP_SECONDS, math.inf

    def check() -> None:
        nonlocal deadline
        if not is_running(parent_pid):  # Its sentinel would not do: forked siblings keep that open.
            deadline = min(deadline, time.monotonic() + seconds)
        if time.monotonic() >= deadline:
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    background.when_awake(check)
    # That thread never gets a turn while native code keeps the GIL, so the system is asked too.
    if sys.platform == "win32":
        from .._win32 import win_processes

        try:
            win_processes.end_after(parent_pid, seconds)
        except OSError as error:  # The parent is dead already.
            log.debug(f"only its background thread ends this worker with its parent: {error}")
    # The kernel's signal comes when the starting *thread* ends, or a fork server does.
    elif sys.platform == "linux" and os.getppid() == parent_pid and from_main_thread:
        import ctypes

        libc = ctypes.CDLL(None)
        if not at_once:
            # A handler is given its signal's number. So this one calls `alarm(5)`, whose signal is fatal.
            libc.signal(signal.SIGTRAP, libc.alarm)
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL if at_once else signal.SIGTRAP, 0, 0, 0)

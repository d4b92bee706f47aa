"""Make a worker die with its parent, even when the parent is killed outright."""

from __future__ import annotations

import os
import signal
import sys

from ... import _log
from ..._machine import is_running
from .. import monitor

__all__ = ["follow_parent", "tie"]

_PR_SET_PDEATHSIG = 1
_job: list[int] = []  # Never closed: the system does that when this process ends, which kills its members.


def tie(process_handle: int) -> None:
    """In the parent, on Windows: put a child in the job that ends with this process."""
    if sys.platform == "win32":
        from ... import _win32

        try:
            if not _job:
                _job.append(_win32.create_job())
            _win32.add_to_job(_job[0], process_handle)
        except OSError as error:  # The child is dead already, or a sandbox forbids nested jobs.
            _log.info(f"a worker is in no job, so it ends with this process only by watching it: {error}")


def follow_parent(parent_pid: int, *, from_main_thread: bool) -> None:
    """In the child: arrange to be killed when the parent has ended."""
    # The kernel's signal needs no GIL, but it comes when the starting *thread* ends, or a fork server does.
    if sys.platform == "linux" and os.getppid() == parent_pid and from_main_thread:
        import ctypes

        if ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0) == 0 and is_running(
            parent_pid
        ):
            return

    def check() -> None:
        if not is_running(parent_pid):  # Its sentinel would not do: forked siblings keep that open.
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    monitor.when_awake(check)

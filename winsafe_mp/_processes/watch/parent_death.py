"""Make a worker die with its parent, even when the parent is killed outright."""

from __future__ import annotations

import _thread
import os
import signal
import sys
import time

from ... import _log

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
            _log.warning(f"a worker may outlive this process if it is killed: {error}")


def follow_parent(parent_pid: int, *, from_main_thread: bool) -> None:
    """In the child, outside Windows: arrange to be killed when the parent has ended."""
    if sys.platform == "win32":
        return
    direct = os.getppid() == parent_pid  # Not so under a fork server, or if the parent is gone already.
    # The kernel's signal needs no GIL, but it comes when the starting *thread* ends.
    if sys.platform == "linux" and direct and from_main_thread:
        import ctypes

        if ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0) == 0:
            if os.getppid() == parent_pid:
                return
            os.kill(os.getpid(), signal.SIGKILL)

    def watch() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # Signals are the main thread's.
        while os.getppid() == parent_pid if direct else _running(parent_pid):
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)

    _thread.start_new_thread(watch, ())  # Unknown to `threading`, so nothing lists or joins it.


def _running(pid: int) -> bool:
    """Look a process up by its id. Its sentinel would not do: forked siblings keep that open."""
    try:
        os.kill(pid, 0)
        if sys.platform == "linux" and os.path.isdir("/proc/self"):
            with open(f"/proc/{pid}/stat", "rb") as file:
                return file.read().rpartition(b") ")[2][:1] != b"Z"  # Dead, but not yet collected.
    except (ProcessLookupError, FileNotFoundError):
        return False
    except OSError as error:
        _log.debug(f"cannot tell whether the parent lives, so assuming that it does: {error}")
    return True

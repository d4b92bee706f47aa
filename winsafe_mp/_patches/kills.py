"""Note the signals that the program itself sends, so that a worker which one of them ends is no crash."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from .._base.this_process import this_process
from .._crash import children
from .._crash.report import Notice


def kill(stock: Callable[..., None]) -> Callable[..., None]:
    """Wrap `os.kill`, `os.killpg`, or psutil's call for Windows, which takes no signal."""
    finalizing = sys.is_finalizing  # A `__del__` may call this after the globals of this module are gone.

    def kill(*args: int) -> None:
        if not finalizing() and args and all(isinstance(each, int) for each in args):
            is_group = getattr(stock, "__name__", "") == "killpg" or args[0] <= 0
            for pid in _workers_in(abs(args[0])) if is_group else args[:1]:
                note_signal(pid, *args[1:2])
        stock(*args)

    return kill


def _workers_in(group: int) -> list[int]:
    """Return the leader of a process group, and our workers in it. The group 0 is our own."""
    found = [group]
    for worker in children.living():
        if sys.platform != "win32" and worker.pid:
            with suppress(ProcessLookupError):  # It has ended.
                found += [worker.pid] * (os.getpgid(worker.pid) == (group or os.getpgrp()))
    return found


def note_signal(pid: int, number: int = signal.SIGTERM) -> None:
    """Call this before the signal is sent. If `pid` is no child of ours, it may be a sibling."""
    recorder = this_process.recorder
    for worker in children.living():
        if worker.pid == pid:
            worker.refresh()  # If it is dead already, that is not from this signal.
    if number and not children.note_signal(pid, int(number)) and recorder and pid != os.getpid():
        recorder.say(Notice.SIGNALLED, int(number), pid)

"""Signals in a worker. Those that users send stay theirs; `close()` has a way of its own to end a call."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Callable

from .._processes import each_tick

__all__ = ["accept_signals", "interrupt"]


def interrupt(pid: int) -> None:
    """In the parent: have a worker look whether its call is still wanted. On Windows it looks by itself."""
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGURG)  # Nobody else sends this, and by default it is ignored.


def accept_signals(unwanted: Callable[[], bool], abandon: Callable[[], None]) -> None:
    """In a worker: outlive Ctrl-C, and call `abandon` in the main thread once `unwanted()`."""

    def look(*signal_and_frame: object) -> None:
        if unwanted():
            abandon()

    signal.signal(signal.SIGINT, look)
    if sys.platform == "win32":  # SIGINT alone ends a sleep there. It does not leave this process.
        each_tick(lambda: signal.raise_signal(signal.SIGINT) if unwanted() else None)
    else:
        signal.signal(signal.SIGURG, look)

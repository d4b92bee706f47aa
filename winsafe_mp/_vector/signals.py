"""Signals in a worker. Those that users send keep their meaning, so `close()` ends a call by another."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from _signal import default_int_handler, getsignal  # type: ignore[import-not-found, unused-ignore]
from collections.abc import Iterable

from .._base.background import background
from .._crash.record import Worker
from .._crash.report import Question
from .control import CTRL_C_IS_HANDLED, Control

# What terminals and job schedulers send to every process of a job.
_FOR_ALL = ("SIGHUP", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_SIGINT = int(signal.SIGINT)


class Abandoned(BaseException):
    """The parent is closing, and no longer wants the result of this call."""


def ctrl_c_bit() -> int:
    """In the parent: return `CTRL_C_IS_HANDLED` if the program has its own Ctrl-C handler, else 0.

    This runs for each order, and the public `signal.getsignal` would take a tenth of a light step.
    """
    return 0 if getsignal(_SIGINT) is default_int_handler else CTRL_C_IS_HANDLED


def handled_signals() -> list[int]:
    """In the parent: the signals that its program means to outlive, so its workers must too."""
    handlers = {int(each): signal.getsignal(each) for name in _FOR_ALL if (each := getattr(signal, name, 0))}
    return [
        number
        for number, handler in handlers.items()
        if callable(handler) and not str(getattr(handler, "__module__", "")).startswith("winsafe_mp.")
    ]


def interrupt(worker: Worker) -> None:
    """In the parent: interrupt a worker, so that it sees that its running call has been abandoned."""
    if sys.platform == "win32":
        # Any answer will do: the question keeps its background thread, which checks, awake for a while.
        worker.ask(Question.THREADS_AFTER_RETRY)
    elif worker.pid:
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker.pid, signal.SIGURG)  # Nobody else sends this, and by default it is ignored.


class Interrupts:
    """In a worker. Ctrl-C interrupts a running env as in a stock worker, but leaves an idle worker alive.

    The parent gets Ctrl-C too, and may want to save, and then to close every env in good order. Nothing is
    set to be ignored, since the env's own children would inherit that. A script's handler is left in place.
    """

    def __init__(self, control: Control, worker: int, handled: Iterable[int]) -> None:
        self._control, self._worker = control, worker
        self.allowed = False  # True while an exception would reach the caller as a failed call.
        self._handler = self._on_signal
        for number in handled:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda *_: None)
        if sys.platform == "win32":
            background.when_awake(self._look)
        else:
            signal.signal(signal.SIGURG, self._handler)
        if getsignal(_SIGINT) is default_int_handler:
            signal.signal(signal.SIGINT, self._handler)

    def _look(self) -> None:
        if self.allowed and self._control.abandoned[self._worker] and getsignal(_SIGINT) is self._handler:
            # Only SIGINT ends a sleep on Windows. `raise_signal` sends it to no other process.
            signal.raise_signal(signal.SIGINT)

    def _on_signal(self, number: int, frame: object) -> None:
        if self.allowed:
            self.stop_if_abandoned()
            if number == _SIGINT and not self._control.asked[self._worker] & CTRL_C_IS_HANDLED:
                raise KeyboardInterrupt

    def stop_if_abandoned(self) -> None:
        if self._control.abandoned[self._worker]:
            self.allowed = False  # The env's `finally` blocks must not be interrupted in turn.
            raise Abandoned

"""The parent's record of each child: whether it lives, how it ended, and what it left to say."""

from __future__ import annotations

import enum
import json
import os
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from ... import _log
from ..._errors import WorkerDied
from . import exit_codes
from .report import STACK_SIGNAL, Report

__all__ = ["Printing", "Worker", "living", "remembered"]

# The kinds of record that carry a traceback. "released" is the end of a wait that this process called off.
_ENDINGS = ("error", "guard", "hangup", "interrupt", "exit", "released")
_MOST_REMEMBERED = 64

_living: dict[Worker, None] = {}
_remembered: dict[Worker, None] = {}


class Printing(enum.Enum):
    """Who prints a worker's failure."""

    CHILD = "the child, if it has anything to say"
    CALLER = "the caller that started it, in its own way; else this process, at exit"
    PARENT = "this process, in a moment, unless Python prints an error that carries it"
    DONE = "nobody: it is on the screen"


# For each event, the states that it changes. Whatever leads to DONE by "print" or "exit" is printed.
_NEXT = {
    "take": {Printing.CHILD: Printing.CALLER},
    "fail": {Printing.CHILD: Printing.PARENT},
    "raise": {Printing.CHILD: Printing.PARENT, Printing.CALLER: Printing.PARENT},
    "print": {Printing.PARENT: Printing.DONE},
    "exit": {Printing.PARENT: Printing.DONE, Printing.CALLER: Printing.DONE},
    "seen": dict.fromkeys(Printing, Printing.DONE),
}


class Handle(Protocol):
    pid: int

    def collect(self) -> None:
        """Call `Worker.ended` if the process is gone."""


class Worker:
    def __init__(self, name: str, *, daemon: bool, explicit: bool) -> None:
        self.name, self.daemon = name, daemon
        self.explicit = explicit  # Started through our own classes, not merely under `install()`.
        self.role = ""  # What it does, such as "env 3".
        self.pid: int | None = None
        self.exitcode: int | None = None
        self.forked_at = 0  # If it is a fork: it has a copy of every end whose token is lower.
        self.ends: list[Any] = []  # Kept while it lives: it may wait on one that this process has dropped.
        self.locks: list[object] = []  # Kept while it lives: a lock that is collected loses its name.
        self.proxies: list[object] = []  # Kept while it lives, and so their managers are.
        self.stopped = False  # This process called terminate(), kill() or interrupt() on it.
        self.stopped_at_exit = self._stopped_first = False
        self.raised = False
        self.printing = Printing.CHILD
        self._handle: Handle | None = None
        self._held_ends = False
        self._lock = threading.RLock()
        try:
            self.report = Report.create()
        except OSError as error:  # No temp folder, or no descriptor to spare: the child prints for itself.
            _log.warning(f"{name} starts without a crash report: {error}")
            self.report = Report()

    def started(self, handle: Handle) -> None:
        self.pid, self._handle = handle.pid, handle
        self.report.close_place()
        _living[self] = None

    def ended(self, exitcode: int) -> None:
        with self._lock:
            if self.exitcode is not None:
                return
            self.report.refresh()
            self.exitcode, self._handle = exitcode, None
            self._held_ends = bool(self.ends)
            _remember(self)
            _living.pop(self, None)
        self.ends, self.locks, self.proxies = [], [], []
        if self.failed:
            _log.info(f"crash report: {self.error()}")

    def left_forks(self) -> bool:
        """Has it ended, while a process that it forked lives on?"""
        if self.exitcode is None or self.report.in_use():
            return self.exitcode is not None
        self.report.close()
        return False

    def still_matters(self) -> bool:
        return self.left_forks() or (self.failed and (self._held_ends or not self.shown))

    def stopping(self, *, at_exit: bool) -> None:
        if not self.stopped:
            self.stopped, self.stopped_at_exit, self._stopped_first = True, at_exit, self.ending is None

    def refresh(self) -> None:
        if handle := self._handle:
            handle.collect()
            self.report.refresh()

    def wait(self, seconds: float, enough: Callable[[], object] = lambda: False) -> None:
        """Wait for an exit that is due any moment. If the child fails, it leaves the printing to us."""
        deadline, pause = time.monotonic() + seconds, 0.0005
        while True:
            self.refresh()
            if self.ending in ("error", "hangup"):
                self.advance("fail")
            if self.exitcode is not None or (enough() and not self.ending) or time.monotonic() > deadline:
                return
            time.sleep(pause)
            pause = min(pause * 2, 0.02)

    # How it ended

    def said(self, kind: str) -> bool:
        return kind in self.report.records

    @property
    def ending(self) -> str | None:
        """The kind of failure that the child has reported, if any."""
        return next(filter(self.said, _ENDINGS), None)

    @property
    def failed(self) -> bool:
        if self.ending in ("exit", "interrupt"):
            return not self._stopped_first  # Else it did as it was told.
        return self.ending is not None or (bool(self.exitcode) and not self.stopped)

    @property
    def traceback(self) -> str:
        if ending := self.ending:
            return self.report.records[ending]
        return exit_codes.fatal_dump(self.report.dumps, self.exitcode or 0)

    def label(self) -> str:
        return f"Worker {self.name!r} ({self.role and f'{self.role}, '}pid {self.pid})"

    def error(self, during: str = "") -> WorkerDied:
        code = self.exitcode
        if self.ending and (code is None or (self.stopped and code < 0)):
            code = 1  # What it was about to exit with.
        summary = f"{self.label()} died{during and f' {during}'} with {exit_codes.describe(code or 0)}"
        if self.ending == "guard":
            summary += ": the script has no main guard."
            advice = exit_codes.GUARD_ADVICE
        else:
            summary += f": {exit_codes.last_line(self.traceback)}" if self.ending else "."
            advice = exit_codes.advise(
                code or 0, self.traceback, native=bool(self.traceback) and not self.ending
            )
        return WorkerDied(self.name, self.pid, code, self.traceback, summary, advice)

    # Who prints that

    def advance(self, event: str) -> bool:
        """Return whether `event` changed the state."""
        with self._lock:
            before = self.printing
            self.printing = _NEXT[event].get(before, before)
            if self.printing is not before is Printing.CHILD:
                self.report.count_up("taken")
            return self.printing is not before

    def take(self) -> None:
        """Note that the caller will report this worker's failure."""
        self.advance("take")

    @property
    def shown(self) -> bool:
        return self.printing is Printing.DONE

    # Questions to a living child

    def ask(self, question: str) -> int:
        """Return the number under which to look for the answer."""
        return self.report.count_up(question)

    def answer(self, question: str, number: int) -> Any:
        self.report.refresh()
        answered, answer = json.loads(self.report.records.get(question, "[0, null]"))
        return answer if answered >= number else None

    def signal_for_stack(self) -> bool:
        """For a child that holds the GIL, and so cannot answer: have its stack written to `report.dumps`."""
        self.refresh()
        if not (STACK_SIGNAL and self.pid and self.exitcode is None and self.said("listening")):
            return False
        self.report.dumps = ""
        os.kill(self.pid, STACK_SIGNAL)
        return True

    def stack(self) -> str:
        """Ask a hanging child where it is."""
        number = self.ask("stack")
        self.wait(3, lambda: not self.said("listening") or self.answer("stack", number))
        if answer := self.answer("stack", number):
            return str(answer["text"])
        if self.signal_for_stack():
            self.wait(1, lambda: bool(self.report.dumps))
            time.sleep(0.1)  # It is written line by line.
            self.refresh()
            return self.report.dumps.strip()
        return ""


def living() -> list[Worker]:
    return list(_living)


def remembered() -> list[Worker]:
    """Return the ended workers that still matter: those that failed, or left forks behind."""
    return list(_remembered)


def _remember(worker: Worker) -> None:
    _remembered[worker] = None
    for age, each in enumerate(reversed(remembered())):
        if not each.still_matters() or (age >= _MOST_REMEMBERED and not each.left_forks()):
            _remembered.pop(each, None)


def _forget_after_fork() -> None:
    for worker in (*_living, *_remembered):
        worker.report.close_after_fork()
    _living.clear()
    _remembered.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)

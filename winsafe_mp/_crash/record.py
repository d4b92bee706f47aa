"""The parent's `Worker` object for each child: whether it lives, how it ended, and what it reported."""

from __future__ import annotations

import enum
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from .._advice.table import GUARD_ADVICE
from .._base import log
from .._base.errors import WorkerDied
from .._base.wake_up import wake
from . import children, exit_codes
from .report import STACK_SIGNAL, Ending, Kind, Notice, Question, Report

_ENDINGS = tuple(Ending)

_ENDS_WITHIN = 10.0  # A worker that lives longer after a signal has not been ended by it.


class Printing(enum.Enum):
    """Who prints a worker's failure."""

    CHILD = "the child, if it has anything to say"
    CALLER = "the caller that started it, in its own way; else this process, once that is overdue"
    PARENT = "this process, in a moment, unless Python prints an error that carries it"
    DONE = "nobody: it is on the screen"


class Event(enum.Enum):
    """What changes who prints a failure. Only `printing` and this file cause one."""

    TAKEN_BY_CALLER = enum.auto()
    FAILED = enum.auto()
    RAISED = enum.auto()
    TIME_TO_PRINT = enum.auto()
    OVERDUE = enum.auto()
    SEEN = enum.auto()


# For each event: old state to new state. A change to DONE prints the failure, except after SEEN.
_NEXT = {
    Event.TAKEN_BY_CALLER: {Printing.CHILD: Printing.CALLER},
    Event.FAILED: {Printing.CHILD: Printing.PARENT},
    Event.RAISED: {Printing.CHILD: Printing.PARENT, Printing.CALLER: Printing.PARENT},
    Event.TIME_TO_PRINT: {Printing.PARENT: Printing.DONE},
    Event.OVERDUE: {Printing.PARENT: Printing.DONE, Printing.CALLER: Printing.DONE},
    Event.SEEN: dict.fromkeys(Printing, Printing.DONE),
}


class Handle(Protocol):
    pid: int

    def collect(self) -> None:
        """Call `Worker.ended` if the process is gone."""


class Worker:
    def __init__(self, name: str, *, daemon: bool) -> None:
        self.name, self.daemon = name, daemon
        self.is_manager = False  # A `Manager`'s server, which the exit must not wait for.
        self.role = ""  # What it does, such as "env 3".
        self.pid: int | None = None
        self.exitcode: int | None = None
        self.ready_by = 0.0  # If it starts like a fork: until when that does not count in time limits.
        self.forked_at = 0  # If it is a fork: it has a copy of every pipe end and lock with a lower `token`.
        self.ends: list[Any] = []  # Its pipe ends and locks, kept: it may wait on one that we dropped.
        self.kept: list[object] = []  # While it lives: shared data, and locks, which would lose their names.
        self.proxies: list[object] = []  # Kept while it lives, which keeps their managers alive.
        self.answer_request: Callable[[], None] | None = None  # Sends what it has asked for, if anything.
        self.stopped = False  # This process called terminate(), kill() or interrupt() on it.
        self.stopped_at_exit = False
        self.signals: dict[int, float] = {}  # What this process or a sibling has sent to it, and when.
        self._stopped_first = False  # It was stopped before it had reported any failure.
        self.raised = False  # A `WorkerDied` has been made for it.
        self.notes: dict[int, float] = {}  # When each of its notes for the user was first seen.
        self.told_wait_goes_on = False  # The user has been told that a wait goes on in spite of its failure.
        self.printing = Printing.CHILD
        self._handle: Handle | None = None
        self._held_ends = False
        self._lock = threading.RLock()
        try:
            self.report = Report.create()
        except OSError as error:  # No temp folder, or no descriptor to spare: the child prints for itself.
            log.warning(f"{name} starts without a crash report: {error}")
            self.report = Report()

    def started(self, handle: Handle) -> None:
        self.pid, self._handle = handle.pid, handle
        self.report.close_place()
        children.add(self)

    def ended(self, exitcode: int) -> bool:
        """Note its exit code. Return whether that is new."""
        for each in children.living() if exitcode and not self.stopped else [self]:
            each._read_report()  # A sibling may have killed it.
        with self._lock:
            if self.exitcode is not None:
                return False
            self.exitcode, self._handle = exitcode, None
            recent = time.monotonic() - _ENDS_WITHIN
            self.signals = {
                key: at for key, at in self.signals.items() if at > recent or key == abs(exitcode)
            }
            self._held_ends = bool(self.ends)
            children.note_end(self)
        self.ends, self.kept, self.proxies, self.answer_request = [], [], [], None
        return True

    def _read_report(self) -> None:
        self.report.refresh()
        for (kind, pid), number in list(self.report.records.items()):
            if kind is Notice.SIGNALLED:
                children.note_signal(pid, number)
                self.report.records.pop((kind, pid), None)  # A later worker may get the same pid.

    def left_forks(self) -> bool:
        """Has it ended, while a process that it forked lives on?"""
        if self.exitcode is None or self.report.in_use():
            return self.exitcode is not None
        self.report.close()
        return False

    def still_matters(self) -> bool:
        """For a worker that has ended: may it yet explain a blocked call, or is its failure unprinted?"""
        return self.left_forks() or (self.failed and (self._held_ends or not self.shown))

    def stopping(self, *, at_exit: bool) -> None:
        if not self.stopped:
            self.stopped, self.stopped_at_exit, self._stopped_first = True, at_exit, self.ending is None

    @property
    def sentinel(self) -> int:
        return getattr(self._handle, "sentinel", -1)

    def refresh(self) -> None:
        if handle := self._handle:
            handle.collect()
            self._read_report()

    def wait(self, seconds: float, enough: Callable[[], object] = lambda: False) -> None:
        """Wait for an exit that is due any moment. If the child fails, it leaves the printing to us."""
        deadline, pause = time.monotonic() + seconds, 0.0005
        while True:
            self.refresh()
            if self.ending in (Ending.ERROR, Ending.PIPE_CLOSED):
                self.advance(Event.FAILED)
            if self.exitcode is not None or (enough() and not self.ending) or time.monotonic() > deadline:
                return
            time.sleep(pause)
            pause = min(pause * 2, 0.02)

    def said(self, kind: Kind, number: int = 0) -> bool:
        return (kind, number) in self.report.records

    @property
    def ending(self) -> Ending | None:
        """The kind of failure that the child has reported, if any."""
        return next(filter(self.said, _ENDINGS), None)

    @property
    def failed(self) -> bool:
        if self.ending in (Ending.EXIT, Ending.INTERRUPT):
            return not self._stopped_first  # After our own `terminate()` or `interrupt()`, it is no failure.
        return self.ending is not None or (bool(self.exitcode) and not self.stopped)

    @property
    def killed_by_program(self) -> bool:
        """Has the program ended it by its pid? That is not reported, but it still ends a hopeless wait."""
        code = abs(self.exitcode or 0)
        return (
            bool(code) and not self.traceback and not self.signals.keys().isdisjoint({code, signal.SIGTERM})
        )

    @property
    def traceback(self) -> str:
        if ending := self.ending:
            return str(self.report.value(ending))
        return exit_codes.fatal_dump(self.report.dumps, self.exitcode or 0)

    def label(self) -> str:
        return f"Worker {self.name!r} ({self.role and f'{self.role}, '}pid {self.pid})"

    def error(self, during: str = "") -> WorkerDied:
        code = self.exitcode
        if self.ending and (code is None or (self.stopped and code < 0)):
            code = 1  # What it was about to exit with.
        summary = f"{self.label()} died{during and f' {during}'} with {exit_codes.describe(code or 0)}"
        if self.ending is Ending.NO_GUARD:
            summary += ": the script has no main guard."
            advice = GUARD_ADVICE
        elif self.killed_by_program:
            summary, advice = f"{summary}: the program itself has killed it.", ""
        else:
            summary += f": {exit_codes.last_line(self.traceback)}" if self.ending else "."
            advice = self.report.value(Notice.ADVICE) or exit_codes.advise(
                code or 0, self.traceback, native=bool(self.traceback) and not self.ending
            )
        return WorkerDied(self.name, self.pid, code, self.traceback, summary, advice)

    def advance(self, event: Event) -> bool:
        """Apply `event` to `printing`, which says who prints the failure. Return whether that changed."""
        with self._lock:
            before = self.printing
            self.printing = _NEXT[event].get(before, before)
            has_changed = self.printing is not before
            if has_changed and before is Printing.CHILD:
                self.report.count_up(Question.SILENCE)
            return has_changed

    @property
    def shown(self) -> bool:
        return self.printing is Printing.DONE

    def ask(self, question: Question) -> int:
        """Put `question` to the child, and wake it. Return the number to pass to `answer`."""
        number = self.report.count_up(question)
        self.report.refresh()
        if self.exitcode is None and (address := self.report.value(Notice.LISTENING)):
            wake(address)
        return number

    def answer(self, question: Question, number: int) -> Any:
        self.report.refresh()
        answered, answer = self.report.value(question) or (0, None)
        return answer if answered >= number else None

    def signal_for_stack(self) -> bool:
        """For a child that holds the GIL, and so cannot answer: have its stack written to `report.dumps`."""
        self.refresh()
        if not (STACK_SIGNAL and self.pid and self.exitcode is None and self.said(Notice.LISTENING)):
            return False
        self.report.dumps = ""
        os.kill(self.pid, STACK_SIGNAL)
        return True

    def stack(self) -> str:
        """Ask a hanging child where it is."""
        number = self.ask(Question.STACK)
        self.wait(3, lambda: not self.said(Notice.LISTENING) or self.answer(Question.STACK, number))
        if answer := self.answer(Question.STACK, number):
            return str(answer["text"])
        if self.signal_for_stack():
            self.wait(1, lambda: bool(self.report.dumps))
            time.sleep(0.1)  # It is written line by line.
            self.refresh()
            return self.report.dumps.strip()
        return ""

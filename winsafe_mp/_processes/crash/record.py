"""The parent's record of each child: whether it lives, how it ended, and what it left to say."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable

from ... import _log
from ..._errors import WorkerDied
from . import exit_codes
from .report import BLOCKED, ENDINGS, HUNG_UP, INTERRUPT, LEASE, REQUEST, STACK, TAKEN, Report

__all__ = ["Worker", "living", "renew_leases"]

_EXIT_GRACE = 2.0  # Seconds for a child that has reported its failure to exit as well.

_living: dict[Worker, None] = {}


class Worker:
    def __init__(self, name: str, *, daemon: bool, explicit: bool) -> None:
        self.name, self.daemon = name, daemon
        self.explicit = explicit  # Started through our own classes, not merely under `install()`.
        self.pid: int | None = None
        self.exitcode: int | None = None
        self.awaited = False  # It holds a pipe or queue on which its failure can be raised.
        self.stopped = False  # This process called terminate() or kill() on it.
        self.stopped_at_exit = self._stopped_first = False
        self.raised = False
        self.shown = False
        self._poll: Callable[[], object] | None = None
        self._on_end: Callable[[Worker], None] | None = None
        self._lock = threading.RLock()
        self._lease = 0
        self._ending_since: float | None = None
        try:
            self.report = Report.create()
        except OSError as error:  # No temp folder, or no descriptor to spare: the child prints for itself.
            _log.warning(f"{name} starts without a crash report: {error}")
            self.report = Report(None)

    def started(self, pid: int, poll: Callable[[], object], on_end: Callable[[Worker], None]) -> None:
        """`poll` must lead to `ended` once the process is gone."""
        self.pid, self._poll, self._on_end = pid, poll, on_end
        _living[self] = None

    def ended(self, exitcode: int) -> None:
        with self._lock:
            if self.exitcode is not None:
                return
            self.report.refresh()
            self.report.close()
            self.exitcode, self._poll = exitcode, None
            _living.pop(self, None)
        if self.failed:
            _log.info(f"crash report: {self.error()}")
        if self._on_end:
            self._on_end(self)

    def stopping(self, *, at_exit: bool) -> None:
        if not self.stopped:
            self.stopped, self.stopped_at_exit, self._stopped_first = True, at_exit, self.ending is None

    def refresh(self) -> None:
        if poll := self._poll:
            poll()
            self.report.refresh()
            if self._ending_since is None and self.ending:
                self._ending_since = time.monotonic()

    def wait(self, seconds: float, enough: Callable[[], bool] = lambda: False) -> None:
        """Wait for an exit that is due any moment, taking over the failure if there is one."""
        deadline, pause = time.monotonic() + seconds, 0.0005
        while True:
            self.refresh()
            if self.ending:
                self.take()
            if self.over or (enough() and not self.ending) or time.monotonic() > deadline:
                return
            time.sleep(pause)
            pause = min(pause * 2, 0.02)

    @property
    def ending(self) -> str | None:
        """The kind of failure that the child has reported, if any."""
        return next((kind for kind, _ in self.report.records if kind in ENDINGS), None)

    @property
    def over(self) -> bool:
        """It has exited, or it has failed and is stuck on its way out."""
        since = self._ending_since
        return self.exitcode is not None or (since is not None and time.monotonic() - since > _EXIT_GRACE)

    @property
    def failed(self) -> bool:
        if self.ending == "exit":
            return not self._stopped_first  # Else a SIGTERM handler did as it was told.
        return self.ending is not None or (bool(self.exitcode) and not self.stopped)

    @property
    def blocked(self) -> bool:
        return bool(self.report.flag(BLOCKED)) and not self.said("passed")

    @property
    def traceback(self) -> str:
        python = next((text for kind, text in self.report.records if kind in ENDINGS), "")
        return python or self.report.native

    def said(self, kind: str, text: object = None) -> bool:
        records = self.report.records
        return any(each == kind for each, _ in records) if text is None else (kind, str(text)) in records

    def take(self) -> None:
        """Tell the child not to print its traceback: this process will."""
        self._set_lease(TAKEN)

    def give_back(self) -> None:
        self._set_lease(0)

    def _set_lease(self, value: int) -> None:
        with self._lock:
            self._lease = value
            self.report.set_flag(LEASE, value)

    def renew_lease(self) -> None:
        with self._lock:
            if self._lease != TAKEN:
                self._set_lease(self._lease % (TAKEN - 1) + 1)

    def hang_up(self) -> None:
        self.report.set_flag(HUNG_UP, 1)

    def stack(self) -> str:
        """Ask a hanging child where it is. It must have been started with `Options(stacks=True)`."""
        self.refresh()
        if self.exitcode is not None or not self.pid or not self.said("stacks"):
            return ""
        if sys.platform == "win32":
            self.report.set_flag(REQUEST, STACK)
        else:
            os.kill(self.pid, signal.SIGUSR2)
        self.wait(3, lambda: bool(self.report.stack))
        time.sleep(0.1)  # It is written line by line.
        self.refresh()
        threads = self.report.stack.strip().split("\n\n")
        return "\n\n".join(each for each in threads if " in watch" not in each or "recorder.py" not in each)

    def interrupt(self) -> None:
        """Run the handler that the child gave to `Recorder.accept_interrupts`, if it has."""
        self.refresh()
        if self.exitcode is None and self.pid and self.said("interruptible"):
            if sys.platform == "win32":
                self.report.set_flag(REQUEST, INTERRUPT)
            else:
                os.kill(self.pid, signal.SIGUSR1)

    def label(self) -> str:
        return f"Worker {self.name!r} (pid {self.pid})"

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


def living() -> list[Worker]:
    return list(_living)


def renew_leases() -> None:
    """Ask failing children to hold their tracebacks back a little longer: this process is listening."""
    for worker in living():
        worker.refresh()
        if worker.ending:
            worker.renew_lease()


def _forget_after_fork() -> None:
    for worker in _living:
        worker.report.close_after_fork()
    _living.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)

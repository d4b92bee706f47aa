"""In a child: write how it fails into its report, and print that only if the parent does not."""

from __future__ import annotations

import _thread
import faulthandler
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable

from ... import _log
from . import exit_codes, printing
from .report import BLOCKED, HUNG_UP, LEASE, REQUEST, STACK, TAKEN, Report

__all__ = ["Recorder", "current", "each_tick", "format_error"]

_LEASE_SECONDS = 1.0
_LONGEST_HOLD = 10.0
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep

current: Recorder | None = None


class Recorder:
    def __init__(self, name: str, place: int | str | None, *, awaited: bool, first: bool) -> None:
        """`first` is true for the first child that its parent spawned."""
        global current
        current = self
        self.name, self.awaited, self.first = name, awaited, first
        self.parent_alive: Callable[[], bool] = lambda: True
        self.report = Report(None)
        self.log: int | None = None
        if place is not None:
            try:
                self.report, self.log = Report.join(place)
            except OSError as error:  # The parent is gone already, or a scanner holds the file.
                _log.info(f"{name} runs without a crash report: {error}")
            else:
                faulthandler.enable(self.log)
                # Tells the parent of Ctrl-C at once, even from native code, and leaves the handler alone.
                signal.set_wakeup_fd(self.log, warn_on_full_buffer=False)

    def say(self, kind: str, text: object = "") -> bool:
        if self.log is None:
            return False
        data = Report.encode(kind, str(text))
        try:
            return os.write(self.log, data) == len(data)
        except OSError as error:
            _log.info(f"{self.name} cannot write its crash report: {error}")
            return False

    def answer_stack_requests(self) -> None:
        """Let `Worker.stack` see where this process is."""
        if (log := self.log) is None:
            return
        if sys.platform == "win32":  # No signals there, so a hang that holds the GIL gets no answer.

            def watch() -> None:
                while True:
                    time.sleep(0.5)
                    if request := self.report.flag(REQUEST):
                        self.report.set_flag(REQUEST, 0)
                        faulthandler.dump_traceback(log) if request == STACK else signal.raise_signal(
                            signal.SIGINT
                        )

            _thread.start_new_thread(watch, ())
        else:
            faulthandler.register(signal.SIGUSR2, log)
        self.say("stacks")

    def accept_interrupts(self, handler: Callable[..., None]) -> None:
        """Ignore Ctrl-C from now on, and run `handler` in the main thread at `Worker.interrupt`."""
        if sys.platform == "win32":
            from ... import _win32

            _win32.ignore_ctrl_c()
            signal.signal(signal.SIGINT, handler)  # The one signal that ends a sleep there.
        else:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGUSR1, handler)
        self.say("interruptible")

    def set_blocked(self, blocked: bool) -> None:
        self.report.set_flag(BLOCKED, blocked)

    def hung_up(self) -> bool:
        return bool(self.report.flag(HUNG_UP))

    def abandoned(self) -> bool:
        return self.hung_up() or not self.parent_alive()

    def exiting(self, error: SystemExit) -> None:
        if error.code not in (None, 0):
            self.say("exit", format_error(error))

    def failing(self, error: BaseException) -> None:
        """Report the exception that ends this process. The caller must not print it."""
        kind, text = _kind(error), format_error(error)
        if kind == "guard":  # The stock text is long, and names `freeze_support`, which misleads.
            text = text.rpartition("RuntimeError")[0] + "RuntimeError: this line starts a process on import\n"
        if self.say(kind, text) and self._someone_else_tells(kind):
            return
        self.say("printed")
        advice = exit_codes.GUARD_ADVICE if kind == "guard" else exit_codes.advise(1, text, native=False)
        _log.to_stderr(f"Process {self.name}:\n{text}{advice and chr(10) + advice}")

    def _someone_else_tells(self, kind: str) -> bool:
        if kind == "interrupt":
            return True  # Ctrl-C reaches the parent too.
        if kind == "guard" and not self.first:
            return True  # Every sibling fails alike, and the parent makes sure that one is shown.
        if kind == "hangup" and self.abandoned():
            return True
        if not self.awaited:
            return False
        lease, started = self.report.flag(LEASE), time.monotonic()
        renewed = started
        try:
            while lease != TAKEN:
                now = time.monotonic()
                if now - renewed > _LEASE_SECONDS or now - started > _LONGEST_HOLD:
                    return False
                time.sleep(0.01)
                if (latest := self.report.flag(LEASE)) != lease:
                    lease, renewed = latest, now
        except KeyboardInterrupt:
            return False
        return True


def each_tick(action: Callable[[], object]) -> None:
    """In a child: call `action` twice a second, from a thread that `threading` does not know."""

    def repeat() -> None:
        while True:
            time.sleep(0.5)
            action()

    _thread.start_new_thread(repeat, ())


def format_error(error: BaseException) -> str:
    """Format a traceback, less our own frames at its top."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    printing.mark_shown(error)  # A grandchild's failure travels on inside this text.
    try:
        return "".join(traceback.format_exception(type(error), error, frames))
    except MemoryError:
        return f"{type(error).__name__}\n"


def _kind(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupt"
    if isinstance(error, RuntimeError) and "bootstrapping phase" in "".join(map(str, error.args[:1])):
        return "guard"
    return "hangup" if getattr(error, "_winsafe_hangup", False) else "error"


def _stop_after_fork() -> None:
    global current
    if current and current.log is not None:
        faulthandler.disable()
        if sys.platform != "win32":
            faulthandler.unregister(signal.SIGUSR2)
        if (theirs := signal.set_wakeup_fd(-1)) != current.log:
            signal.set_wakeup_fd(theirs)
        current.report.close_after_fork()
    current = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_after_fork)

"""In a child: write how it fails into its report, and print that only if the parent does not."""

from __future__ import annotations

import faulthandler
import os
import sys
import time
import zlib
from collections.abc import Callable

from .._base import log
from .._base.background import background
from .._base.import_hook import NO_IMPORT
from .._base.machine import is_running
from .._base.stack import without_our_frames
from .._base.this_process import this_process
from .._state.differences import comparison
from .report import STACK_SIGNAL, Ending, Kind, Notice, Question, Report

_HOLD_SECONDS = 1.5  # How long a child waits for its parent, which looks once a second, to print for it.


when_formatted: list[Callable[[BaseException], object]] = []


class Recorder:
    def __init__(
        self, name: str, place: int | str | None, parent_pid: int, screen: str, awaited: bool
    ) -> None:
        """`screen` names the parent's stderr. `awaited`: the parent is likely to raise our failure."""
        this_process.recorder = self
        self.name, self.parent_pid, self._screen, self._awaited = name, parent_pid, screen, awaited
        self.report = Report()
        self.has_begun = False  # Whether it has imported the script, and unpickled its target.
        self._users_faulthandler = faulthandler.is_enabled()
        if place is not None:
            try:
                self.report = Report.join(place)
            except OSError as error:  # The parent is gone already, or a scanner holds the file.
                log.info(f"{name} runs without a crash report: {error}")
        self._dumps_to = self.report.descriptor
        if self._dumps_to is not None:
            faulthandler.enable(self._dumps_to)
            if sys.platform != "win32" and STACK_SIGNAL:
                faulthandler.register(STACK_SIGNAL, self._dumps_to)
            background.when_awake(self._keep_dumps_readable)

    def _keep_dumps_readable(self) -> None:
        """Send a crash's stack to stderr once the program has closed the report, or nobody is to read it."""
        assert self._dumps_to is not None
        if self.report.usable() is not None:
            if not self._users_faulthandler or is_running(self.parent_pid):
                return
            self.report.close()
        background.stop_calling(self._keep_dumps_readable)
        try:
            os.fstat(self._dumps_to)
        except OSError:  # The number is free. Take it, before one of the program's files does.
            os.dup2(2, self._dumps_to, inheritable=False)

    def say(self, kind: Kind, value: object = "", number: int = 0) -> bool:
        try:
            return self.report.append(kind, value, number)
        except OSError as error:
            log.info(f"{self.name} cannot write its crash report: {error}")
            return False

    def note(self, key: str, text: str) -> bool:
        return self.say(Notice.NOTE, text, zlib.crc32(ascii(key).encode()))

    def keeps_rows(self, path: str) -> None:
        self.say(Notice.KEEPS_ROWS, path, zlib.crc32(ascii(path).encode()))

    def exiting(self, error: SystemExit) -> None:
        if error.code not in (None, 0):
            self.say(Ending.EXIT, format_error(error))

    def failing(self, error: BaseException) -> None:
        """Report the exception that ends this process. The caller must not print it."""
        kind, text = _kind(error), format_error(error)
        if kind is Ending.NO_GUARD:  # The stock text is long, and names `freeze_support`, which misleads.
            text = text.rpartition("RuntimeError")[0] + "RuntimeError: this line starts a process on import\n"
        if fix := _advice_for(error, kind, text):
            self.say(Notice.ADVICE, fix)
        recorded, parent_lives = self.say(kind, text), is_running(self.parent_pid)
        if kind is Ending.RELEASED or (kind is Ending.PIPE_CLOSED and not parent_lives):
            if summary := getattr(error, "summary", ""):  # The failed worker's own traceback has been shown.
                log.to_stderr(f"Process {self.name} cannot go on: {summary}")
            return
        # A child whose stderr goes elsewhere, such as to a log of its own, prints there in any case.
        if recorded and parent_lives and log.screen() == self._screen and self._parent_prints(kind):
            return
        self.say(Notice.PRINTED, log.screen())
        log.to_stderr(f"Process {self.name}:\n{text}{fix and chr(10) + fix}")

    def _parent_prints(self, kind: Ending) -> bool:
        if kind in (Ending.NO_GUARD, Ending.INTERRUPT):
            return True  # The other workers are likely to end alike, and the parent shows one at most.
        deadline = time.monotonic() + _HOLD_SECONDS * self._awaited
        try:
            while not self.report.counters()[Question.SILENCE]:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.01)
        except KeyboardInterrupt:
            return False
        return True

    def after_fork(self) -> None:
        """In a fork: restore `faulthandler`. The report stays open, to tell the parent that a fork lives."""
        if self._dumps_to is not None:
            faulthandler.enable(2) if self._users_faulthandler else faulthandler.disable()
            if sys.platform != "win32" and STACK_SIGNAL:
                faulthandler.unregister(STACK_SIGNAL)


def format_error(error: BaseException) -> str:
    """Format a traceback, less our own frames at its top."""
    frames = without_our_frames(error.__traceback__)
    for listener in when_formatted:
        listener(error)
    try:
        import traceback

        return "".join(traceback.format_exception(type(error), error, frames))
    except NO_IMPORT:
        lines = ["Traceback (most recent call last):"]
        while frames:
            code, number, frames = frames.tb_frame.f_code, frames.tb_lineno, frames.tb_next
            lines.append(f'  File "{code.co_filename}", line {number}, in {code.co_name}')
        return "\n".join([*lines, f"{type(error).__name__}: {error}\n"])


def _advice_for(error: BaseException, kind: Ending, text: str) -> str:
    try:
        from .._advice import for_error, for_last_command, look_up, table
        from .exit_codes import last_line
    except NO_IMPORT:  # The parent then looks for advice from the traceback's text.
        return ""
    if kind is not Ending.ERROR:
        return table.GUARD_ADVICE if kind is Ending.NO_GUARD else ""
    fix = for_error(error) or comparison.advice(text) or look_up(table.WORKER_ERROR, last_line(text))[1]
    return fix or for_last_command(error)


def _kind(error: BaseException) -> Ending:
    if isinstance(error, KeyboardInterrupt):
        return Ending.INTERRUPT
    if isinstance(error, RuntimeError) and "bootstrapping phase" in "".join(map(str, error.args[:1])):
        return Ending.NO_GUARD
    return Ending(vars(error).get("_winsafe_ending", Ending.ERROR))

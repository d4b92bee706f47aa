"""Every exception and warning of the package. All of them survive pickling."""

from __future__ import annotations

import errno
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

PIPE_ERRORS = (BrokenPipeError, ConnectionResetError)


class WorkerDied(EOFError):
    """A worker process failed.

    At the end of a pipe, where the stock call raises `EOFError`, it is only that. Anywhere else it is a
    `BrokenPipeError` and a `ConnectionResetError` too. So existing handlers keep working.

    Attributes:
        name: The name of the worker's `Process`.
        pid: Its process id.
        exitcode: Its exit code, as `Process.exitcode` gives it.
        traceback: Its traceback, or its stack at a native crash; empty if it left neither.
    """

    __module__ = "winsafe_mp"

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        kind = died_class(*PIPE_ERRORS) if cls is WorkerDied else cls
        return OSError.__new__(kind) if issubclass(kind, OSError) else EOFError.__new__(kind)

    def __init__(
        self,
        name: str = "worker",
        pid: int | None = None,
        exitcode: int | None = None,
        traceback: str = "",
        summary: str = "",
        advice: str = "",
    ) -> None:
        # Libraries re-raise a worker's error as `type(error)(text)`; the text is then the message.
        self.summary = summary or (name if pid is None else f"{name} (pid {pid}) ended with {exitcode}.")
        self.errno: Any = errno.EPIPE
        self.strerror: Any = self.summary
        self.args = (self.errno, self.summary) if isinstance(self, OSError) else (self.summary,)
        self.name, self.pid, self.exitcode = name, pid, exitcode
        self.traceback, self.advice = traceback, advice
        self._brief = False  # Set while Python prints an error whose traceback is on the screen already.

    def __str__(self) -> str:
        if self._brief:
            return f"{self.summary}\nIts traceback is printed above."
        trace = f"The worker's own traceback:\n{self.traceback.rstrip()}" if self.traceback else ""
        return "\n\n".join(part for part in (self.summary, trace, self.advice) if part)

    def _fields(self) -> tuple[Any, ...]:
        return self.name, self.pid, self.exitcode, self.traceback, self.summary, self.advice

    def __reduce__(self) -> tuple[Any, ...]:
        if "_also" in vars(kind := type(self)):  # Pickle cannot find a class from `died_class` by its name.
            return _died_as, (vars(kind)["_also"], *self._fields())
        return kind, self._fields()


@functools.cache
def died_class(*also: Any) -> type[WorkerDied]:
    """Return a subclass of `WorkerDied` that also has the exception classes `also` as its bases."""
    return type("WorkerDied", (WorkerDied, *also), {"__module__": "winsafe_mp", "_also": also})


def _died_as(also: Any, *fields: Any) -> WorkerDied:
    return died_class(*also)(*fields)


class WorkerTimeout(WorkerDied, BrokenPipeError, ConnectionResetError, TimeoutError):
    """A worker took too long and was killed. Its `traceback` is its stack at that moment."""

    __module__ = "winsafe_mp"


class WorkerTraceback(Exception):
    """The `__cause__` of an exception that came from a worker: its traceback there, as text."""


class FileBusyError(PermissionError):
    """A file stayed held by some program for longer than the timeout.

    Attributes:
        filename: The file.
        holders: The programs that hold it, where Windows can tell, such as `"EXCEL.EXE (pid 812)"`.
        saved_as: Where the new content was kept instead, or None if there was none to keep.
    """

    __module__ = "winsafe_mp"

    def __init__(
        self,
        message: str,
        filename: str | None = None,
        holders: Sequence[str] = (),
        saved_as: str | None = None,
        winerror: int | None = None,
    ) -> None:
        super().__init__(errno.EACCES, message, filename)
        self.holders, self.saved_as = list(holders), saved_as
        self.winerror: Any = winerror

    def __str__(self) -> str:
        return str(self.strerror)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.strerror, self.filename, self.holders, self.saved_as, self.winerror)


class LockTimeout(FileBusyError, TimeoutError):
    """Another writer kept the lock of `locked()` or `append()` for longer than the timeout."""


class FileBusyWarning(RuntimeWarning):
    """Droppable data was not written, because its file is held by some program."""

    __module__ = "winsafe_mp"


class UnsafeNameError(ValueError, OSError):
    """A path holds a name that Windows would refuse, or would store somewhere else."""


class Fault(NamedTuple):
    """One reason why a factory cannot work in a worker."""

    path: str
    problem: str
    fix: str
    where: str = ""

    def __str__(self) -> str:
        lines = (self.path, self.problem, self.where, self.fix and f"Fix: {self.fix}")
        return "\n".join(filter(None, lines)).replace("\n", "\n    ")


class FactoryError(Exception):
    """An env factory cannot work in a worker process.

    Attributes:
        stage: Where it failed: "pickle", "start", "unpickle", "build", "reset", "step", "send" or "close";
            from the command line, "import" too.
        path: The way from the factory to the first object at fault.
        faults: Every fault found, each with `path`, `problem`, `fix` and `where`.
        traceback: The worker's traceback or stack, if the fault showed there.
    """

    __module__ = "winsafe_mp"

    def __init__(self, stage: str, faults: Sequence[Fault], traceback: str = "") -> None:
        super().__init__(stage, list(faults), traceback)
        self.stage, self.faults, self.traceback = stage, list(faults), traceback
        self.path = self.faults[0].path

    def __str__(self) -> str:
        if self.stage == "import":  # No worker was involved.
            parts = ["The env factory could not be loaded.", self.traceback.rstrip(), f"  {self.faults[0]}"]
            return "\n\n".join(filter(None, parts))
        count = f" ({len(self.faults)} faults)" if len(self.faults) > 1 else ""
        parts = [f"The env factory will not work in a worker: it fails at stage {self.stage!r}{count}."]
        if self.traceback:
            parts.append(f"In the worker:\n{self.traceback.rstrip()}")
        return "\n\n".join([*parts, *(f"  {fault}" for fault in self.faults)])


class SettingsLost(RuntimeError):
    """A worker that starts like a fork lacks a setting that its parent has made in an installed package."""

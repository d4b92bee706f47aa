"""Carry an env's exception from its worker to the parent, keeping its type where that is possible."""

from __future__ import annotations

import pickle
import sys
import time
from typing import NamedTuple

from .._base import log
from .._base.errors import WorkerDied, WorkerTraceback
from .._crash.exit_codes import advise, last_line
from .._crash.recorder import format_error
from .._pickling.messages import dumps
from .._pickling.substitutes import Call


class RemoteError(NamedTuple):
    candidates: list[bytes]  # Pickles of ever plainer versions of the exception.
    traceback: str
    needs_new_process: bool

    def rebuild(self, who: str, doing: str, *, interrupt_is_death: bool) -> BaseException:
        error: BaseException = RuntimeError(last_line(self.traceback))
        for data in self.candidates:
            try:
                error = pickle.loads(data)
                break
            except Exception as trouble:
                log.debug(f"an env's exception does not unpickle here: {trouble!r}")
        if sys.platform == "win32" and isinstance(error, KeyboardInterrupt):
            # Ctrl-C reaches processes one by one. Wait for ours here, or it would hit the caller's clean-up.
            time.sleep(1)
        if interrupt_is_death and isinstance(error, KeyboardInterrupt):
            error = WorkerDied(f"A KeyboardInterrupt stopped {who} during {doing}.")
        origin, advice = f"raised by {who} during {doing}", advise(1, self.traceback, native=False)
        note = f"[{origin}]{advice and chr(10) + advice}"
        if not error.args or (len(error.args) == 1 and str(error) == error.args[0]):
            error.args = (f"{error} {note}".lstrip(),)
        if note not in str(error):  # Its arguments are data, as a KeyError's are, or it has a `__str__`.
            vars(error).setdefault("__notes__", []).append(note)
        error.__cause__ = WorkerTraceback(f"{origin}, in its worker:\n{self.traceback.rstrip()}")
        return error


def _bare(kind: type[BaseException], message: str) -> BaseException:
    """Make an exception without its `__init__`, whose arguments we do not know."""
    error = kind.__new__(kind)
    error.args = (message,)
    str(error)  # Refuse it now if its text needs attributes that it lacks.
    return error


def capture(error: BaseException, *, needs_new_process: bool) -> RemoteError:
    text, candidates = format_error(error), []
    line = last_line(text)
    message = line.partition(": ")[2]
    builtin = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    for candidate in (error, Call(_bare, type(error), message), Call(_bare, builtin, line)):
        try:
            data = dumps(candidate)
            # An exception with its own `__init__` often comes back with another message, or not at all.
            if candidate is not error or str(pickle.loads(data)) == str(error):
                candidates.append(data)
        except Exception as trouble:
            log.debug(f"an env's exception does not survive pickling: {trouble!r}")
    return RemoteError(candidates, text, needs_new_process)

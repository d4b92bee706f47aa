"""Write the start of a run and the way it ended into the file of the option `log`."""

from __future__ import annotations

import atexit
import faulthandler
import multiprocessing
import os
import platform
import shlex
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from importlib import metadata

from .. import __version__
from .._base import log
from .._base.backend import get_backend
from .._base.settings import settings
from .._base.stack import callers, uncaught_error, without_our_frames
from .._base.this_process import this_process
from .signals import before_being_ended

_GOOD = _SUCCESS, _NO_ERROR = "with success", "with no uncaught error"
_PACKAGES = ("numpy", "torch", "gymnasium", "gym", "stable_baselines3")


class _RunLog:
    def __init__(self) -> None:
        self._pid, self._started = 0, time.time()
        self._good_ending = ""  # How the script ended, if `run` has said so and it was not by an error.
        self._has_ended = False

    def begin(self, command: Sequence[str]) -> None:
        assert settings.log
        if get_backend("multiprocessing").is_importing_script():
            return  # A fork server only repeats the parent's line.
        line = subprocess.list2cmdline(command) if sys.platform == "win32" else shlex.join(command)
        log.info(f"run started: {line}\n  in {os.getcwd()}\n  with {', '.join(_versions())}")
        if self._pid != os.getpid():  # On a later call, the program has only chosen another file.
            self._pid, self._has_ended = os.getpid(), False
            _log_thread_errors()
            self._log_ctrl_c_during_exit()
            if not faulthandler.is_enabled():
                faulthandler.enable(log.open_log(settings.log))
            stop_listening = before_being_ended(lambda reason: self._write(f"by {reason}"))
            # The ending comes after multiprocessing has joined the workers, which its own exit hook does.
            if util := sys.modules.get("multiprocessing.util"):
                util.Finalize(None, self._at_exit, (stop_listening,), exitpriority=-300)
            else:  # Exit hooks run from the newest to the oldest.
                atexit.register(self._at_exit, stop_listening)

    def script_ended(self, error: BaseException | None) -> None:
        """Log a failure at once. Leave a good end for the exit: threads and workers may go on for hours."""
        if error is None or isinstance(error, SystemExit):
            code = error and error.code
            self._good_ending = _SUCCESS if code in (None, 0) else f"by sys.exit({code!r})"
        else:
            self._write(f"by {_kind(error)}:\n{_format(error)}")

    def _log_ctrl_c_during_exit(self) -> None:
        """Python raises no error from its wait for threads and workers, and only hands it to this hook."""
        theirs = sys.unraisablehook

        def hook(failure: sys.UnraisableHookArgs) -> None:
            # A `__del__` in the middle of the run comes here too, but it has a caller.
            if isinstance(failure.exc_value, KeyboardInterrupt) and not self._has_ended:
                frames = failure.exc_traceback
                if frames and list(callers(frames.tb_frame)) == [frames.tb_frame]:
                    self.script_ended(uncaught_error() or failure.exc_value)
            theirs(failure)

        sys.unraisablehook = hook

    def _at_exit(self, stop_listening: Callable[[], None]) -> None:
        if not (self._has_ended or self._good_ending) and (error := uncaught_error()):
            self.script_ended(error)
        # Only `run` learns the code of a `sys.exit()`, and multiprocessing catches a worker's error.
        is_worker = multiprocessing.parent_process()
        self._write(self._good_ending or ("as this worker exited" if is_worker else _NO_ERROR))
        stop_listening()

    def _write(self, how: str) -> None:
        """Write the ending, unless there is one. A child of `os.fork()` gets here too, and writes none."""
        if os.getpid() == self._pid and not self._has_ended:
            self._has_ended = True
            if count := this_process.failed_workers:
                failed, (kind, colon, trace) = (
                    f"with {count} failed worker{'s' * (count > 1)}",
                    how.partition(":\n"),
                )
                how = failed if how in _GOOD else f"{kind}, {failed}{colon}{trace}"
            log.info(f"run ended after {timedelta(seconds=round(time.time() - self._started))} {how}")


run_log = _RunLog()


def _versions() -> Iterator[str]:
    yield f"winsafe_mp {__version__}, Python {platform.python_version()} on {sys.platform}"
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            yield f"{name} {metadata.version(name)}"


def _kind(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Ctrl-C"
    return "a timeout" if isinstance(error, TimeoutError) else "an uncaught error"


def _format(error: BaseException) -> str:
    frames = without_our_frames(error.__traceback__)
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _log_thread_errors() -> None:
    theirs = threading.excepthook

    def hook(failure: threading.ExceptHookArgs) -> None:
        if failure.exc_value is not None and not isinstance(failure.exc_value, SystemExit):
            name = getattr(failure.thread, "name", "?")
            log.info(f"uncaught error in the thread {name!r}:\n{_format(failure.exc_value)}")
        theirs(failure)

    threading.excepthook = hook

"""Write the start of a run and the way it ended into the file of `run --log`."""

from __future__ import annotations

import atexit
import faulthandler
import os
import platform
import shlex
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from importlib import metadata

from .. import __version__
from .._base import log
from .._base.errors import without_our_frames
from .._base.settings import settings
from .signals import before_being_ended

_PACKAGES = ("numpy", "torch", "gymnasium", "gym", "stable_baselines3")


@contextmanager
def logged(command: Sequence[str]) -> Iterator[None]:
    """Record the run that is this block, and the exit that follows it."""
    assert settings.log_file
    pid, started = os.getpid(), time.time()

    def ended(how: str) -> None:
        if os.getpid() == pid:  # A child of `os.fork()` leaves through this block too.
            log.info(f"run ended after {timedelta(seconds=round(time.time() - started))} {how}")

    line = subprocess.list2cmdline(command) if sys.platform == "win32" else shlex.join(command)
    log.info(f"run started: {line}\n  in {os.getcwd()}\n  with {', '.join(_versions())}")
    _log_thread_errors()
    if not faulthandler.is_enabled():
        faulthandler.enable(log.open_log(settings.log_file))
    # Threads and workers may go on for hours after the script's last line, so these wait for the exit.
    at_exit = ExitStack()
    atexit.register(at_exit.close)
    at_exit.callback(before_being_ended(lambda reason: ended(f"by {reason}")))
    try:
        yield
    except SystemExit as stop:
        at_exit.callback(ended, "with success" if stop.code in (None, 0) else f"by sys.exit({stop.code!r})")
        raise
    except BaseException as error:
        ended(f"by {_kind(error)}:\n{_format(error)}")
        raise
    at_exit.callback(ended, "with success")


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

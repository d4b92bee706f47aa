"""What a call that `install()` protects does about a hold: wait, drop its data, or fail."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from .._base import log
from .._base.errors import FileBusyError
from .._base.settings import settings
from .._base.stack import callers, package_of
from . import holds, known, retry, temps
from .classify import Judge, diagnose

T = TypeVar("T")

_CLEAN_UP = 0.5
# By package and function: the callers that expect a failure and deal with it, and the most seconds to wait
# for them. They are looked for on the stack, once a call has failed.
_LIMITS = {
    # A file lock retries by itself, and deletes a file that the next owner may have open.
    **{("filelock", name): 0.0 for name in ("acquire", "release", "_acquire", "_release")},
    ("portalocker", "release"): 0.0,
    ("joblib", "delete_folder"): 0.0,  # It retries by itself.
    ("logging", "doRollover"): 2.0,
    ("tempfile", "_cleanup"): _CLEAN_UP,  # A `TemporaryDirectory` that was left to the garbage collector.
}
_MAY_IGNORE_ERRORS = {("shutil", "rmtree"), ("tempfile", "_rmtree")}
_FORGET_AFTER = 60.0
_no_wait_until: dict[str | None, float] = {}  # For files that a caller who expects failure gave up on.


def wait_or_drop(
    again: Callable[[], T],
    error: OSError,
    written: str | None,
    drop: Callable[[], T],
    judge: Judge = diagnose,
) -> T:
    """Repeat a call that has just raised `error`. It changes the file `written`, if any."""
    if written and retry.is_droppable(written):
        return retry.try_or_drop(again, error, written, None, drop, judge)
    limit, waits, started = _callers_limit(), holds.time_waited(), time.perf_counter()
    failure_is_expected, left = limit < math.inf, max(min(limit, settings.file_timeout) - sum(waits), 0)
    # A log that cannot rotate tries again for each record, and must not wait each time.
    gave_up = failure_is_expected and started < _no_wait_until.get(error.filename, 0)
    try:
        return retry.keep_trying(again, error, 0 if gave_up else left, judge)
    except retry.StillHeld as held:
        if not failure_is_expected:
            held.waited += sum(waits)
            held.give_up()
        if len(_no_wait_until) > 1000:
            _no_wait_until.clear()
        _no_wait_until[error.filename] = time.perf_counter() + _FORGET_AFTER
    finally:
        waits.append(time.perf_counter() - started)
    raise error


def _callers_limit() -> float:
    limit = math.inf
    for frame in callers():
        caller = package_of(frame), frame.f_code.co_name
        ignores_errors = caller in _MAY_IGNORE_ERRORS and frame.f_locals.get("ignore_errors")
        limit = min(limit, _CLEAN_UP if ignores_errors else _LIMITS.get(caller, math.inf))
    return limit


def protected(
    action: Callable[[], T], written: str | None, drop: Callable[[], T], judge: Judge = diagnose
) -> T:
    """Run `action`. If its file is held, wait or drop the write, as the patched `open()` does."""
    try:
        result = action()
    except OSError as error:
        if holds.bypassed():
            raise
        first = error
    else:
        if written:
            known.mark_free(written)
        return result
    return wait_or_drop(action, first, written, drop, judge)


def is_file(path: object) -> bool:
    """Is `path` the name of a regular file? On Windows, a look at a named pipe would connect to it."""
    if not isinstance(path, (str, os.PathLike)):
        return False
    return not os.fsdecode(path).replace("/", "\\").startswith("\\\\.\\") and os.path.isfile(path)


def ready_to_write(path: T) -> T | str:
    """Wait for `path` on behalf of a native writer. Return it, or a scratch path if its data is dropped."""
    if sys.platform == "win32" and is_file(path):
        name = os.fsdecode(path)  # type: ignore[arg-type]

        def try_to_open() -> T | str:
            with holds.bypass():
                os.close(os.open(name, os.O_WRONLY | os.O_BINARY))
            return path

        try:
            return protected(try_to_open, name, partial(temps.scratch_path, name))
        except FileBusyError:
            raise
        except OSError as error:
            log.debug(f"cannot open {name}, which its writer will report in its own way: {error}")
    return path
